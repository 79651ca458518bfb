"""K-fold cross-validation, against closed forms."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln

import jagsbridge as jb

RNG = np.random.default_rng(1)
COUNTS = RNG.poisson(4, 8)
POISSON = "m ~ dgamma(2, 0.5); for (i in 1:N) { y[i] ~ dpois(m) }"


def fitted(code, data, **options):
    return jb.jags(data, "deviance", model_code=f"model {{ {code} }}", **{"seed": 1} | options)


def poisson_scores(y, folds):
    rest = folds[:, None] != folds
    rate = 0.5 + rest.sum(axis=1)
    return stats.nbinom.logpmf(y, 2 + rest @ y, rate / (1 + rate))


def test_a_fold_for_each_row_is_exact_leave_one_out(tmp_path):
    fitted(POISSON, {"y": COUNTS}).save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc")
    found = fit.kfold()
    exact = poisson_scores(COUNTS, np.arange(8))
    assert found.elpd_i.values == pytest.approx(exact, abs=0.05)
    assert (found.elpd, found.se) == pytest.approx((exact.sum(), np.sqrt(8 * exact.var(ddof=1))), abs=0.08)
    assert found.p == pytest.approx(fit.loo().p, abs=0.1)
    assert found.elpd_i.dims == fit.loo().elpd_i.dims


def test_missing_rows_are_no_units():
    found = fitted(POISSON, {"y": np.insert(1.0 * COUNTS, 2, np.nan)}).kfold(3)
    assert found.elpd_i.values == pytest.approx(poisson_scores(COUNTS, found.folds.values), abs=0.05)
    assert "y[3]" not in found.elpd_i["observation"]


@pytest.mark.parametrize("effect", ["dnorm(m, 0.25)", "dcat(w)"])
def test_groups_that_are_left_out_get_new_effects(effect):
    group = np.arange(18) % 6
    y = RNG.normal(np.array([1, 3, 1, 2, 4, 2])[group])
    code = f"""m ~ dnorm(0, 0.1); for (j in 1:6) {{ a[j] ~ {effect} }}
        for (i in 1:18) {{ y[i] ~ dnorm(a[g[i]], 1) }}"""
    found = fitted(code, {"y": y, "g": [f"g{at}" for at in group], "w": np.ones(4)}).kfold(3, by="g")
    covariance = 10 + 4 * (group[:, None] == group) + np.eye(18)

    def log_marginal(rows):
        return stats.multivariate_normal.logpdf(y[rows], cov=covariance[np.ix_(rows, rows)])

    for at, fold in enumerate(found.folds.values):
        rest = found.folds.values[group] != fold
        exact = log_marginal(rest | (group == at)) - log_marginal(rest)
        if effect == "dcat(w)":
            exact = np.log(stats.norm.pdf(y[group == at, None], [1, 2, 3, 4]).prod(axis=0).mean())
        assert found.elpd_i.sel(g=f"g{at}") == pytest.approx(exact, abs=0.04)


def test_effects_that_cannot_be_integrated_out_are_drawn():
    y = np.array([[3, 1, 2], [0, 4, 2], [2, 2, 2], [5, 0, 1]])
    code = "for (i in 1:4) { p[i, 1:3] ~ ddirch(a); y[i, ] ~ dmulti(p[i, ], 6) }"
    found = fitted(code, {"y": y, "a": [2, 2, 2]}).kfold(2, by="y_dim_0")
    assert found.elpd_i.values == pytest.approx(stats.dirichlet_multinomial.logpmf(y, [2, 2, 2], 6), abs=0.1)


def test_a_time_is_left_out_with_its_censoring():
    times = RNG.exponential(2, 12)
    is_over = times > 2
    code = "r ~ dgamma(2, 3); for (i in 1:N) { t[i] ~ dexp(r); over[i] ~ dinterval(t[i], 2) }"
    found = fitted(code, {"t": np.where(is_over, np.nan, times), "over": 1 * is_over}).kfold(3)

    def log_marginal(rows):
        shape = 2 + rows @ (1 * ~is_over)
        return gammaln(shape) - shape * np.log(3 + rows @ times.clip(max=2))

    rest = found.folds.values[:, None] != found.folds.values
    assert found.elpd_i.values == pytest.approx(
        log_marginal(rest | np.eye(12, dtype=bool)) - log_marginal(rest), abs=0.04
    )


@pytest.mark.parametrize("name", ["occupancy", "capture_recapture"])
def test_units_with_latent_states_agree_with_loo(example, name):
    fit = jb.jags(*example(name), seed=1)
    found = fit.kfold(4)
    assert np.abs(found.elpd_i - fit.loo().elpd_i).mean() < 0.1
    assert found.elpd == pytest.approx(fit.loo().elpd, abs=4)


def test_states_that_are_given_as_data_are_left_out_with_their_animal(example):
    data, params, model = example("capture_recapture")
    seen = data["y"].to_numpy() == 1
    is_known = (seen[:, ::-1].cumsum(axis=1)[:, ::-1] > 0) & (seen.cumsum(axis=1) - seen > 0)
    plain = jb.jags(data, params, model, seed=1).kfold(2)
    given = jb.jags(data | {"z": np.where(is_known, 1, np.nan)}, params, model, seed=1).kfold(2)
    assert given.elpd_i.values == pytest.approx(plain.elpd_i.values, abs=0.03)


def test_compare_gives_each_fit_the_same_folds():
    fits = {
        "free": fitted(POISSON, {"y": COUNTS}),
        "fixed": fitted(POISSON.replace("(m)", "(9)"), {"y": COUNTS}),
    }
    table = jb.compare(fits, kfold=2)
    free = poisson_scores(COUNTS, fits["free"].kfold(2).folds.values)
    differences = stats.poisson.logpmf(COUNTS, 9) - free
    assert table.columns.equals(jb.compare(fits).columns)
    assert table.loc["fixed", "elpd_diff"] == pytest.approx(differences.sum(), abs=0.1)
    assert table.loc["fixed", "se_diff"] == pytest.approx(np.sqrt(8 * differences.var(ddof=1)), abs=0.1)


def test_loo_offers_kfold_which_says_when_it_has_too_few_draws_itself():
    fit = fitted(POISSON, {"y": [*COUNTS, 90]})
    with pytest.warns(jb.JagsBridgeWarning, match="Pareto k.*Or use kfold"):
        fit.loo()
    with pytest.warns(jb.JagsBridgeWarning, match=r"unreliable.*y\[9\]"):
        assert fit.kfold(3).is_unreliable[8]


@pytest.mark.parametrize(
    ("code", "k", "error", "message"),
    [
        (
            "b ~ dnorm(0, 1); for (i in 2:8) { y[i] ~ dnorm(b * y[i - 1], 0.1) }",
            3,
            jb.ModelError,
            "reads its past",
        ),
        ("m ~ dexp(1); y[1] ~ dpois(m)", 3, jb.ModelError, "two or more"),
        (POISSON, 1, ValueError, "k must be a whole number"),
    ],
)
@pytest.mark.filterwarnings("ignore::jagsbridge.JagsBridgeWarning")
def test_what_cannot_be_left_out_is_refused(code, k, error, message):
    with pytest.raises(error, match=message):
        fitted(code, {"y": COUNTS}).kfold(k)
