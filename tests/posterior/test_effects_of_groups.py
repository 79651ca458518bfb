"""With `by`, the effects that belong to one group alone are integrated out."""

import re

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import jagsbridge as jb

RNG = np.random.default_rng(2)
J = 12
ID = np.repeat(np.arange(J), np.arange(J) % 4 + 1)
X = RNG.normal(size=len(ID))
Y = RNG.normal(1 + 2 * RNG.normal(size=J)[ID], 0.5)
COUNTS = RNG.poisson(np.exp(Y / 2))
ROWS = {"y": Y, "id": ID + 1, "J": J}
# A plain grid for a standard normal, which shares nothing with the product's rule.
GRID = np.linspace(-7, 7, 281)
WEIGHTS = stats.norm.pdf(GRID) * (GRID[1] - GRID[0])


def model(row, group, rest=""):
    priors = "m ~ dnorm(0, 0.1); s ~ dunif(0.5, 3)"
    return f"for (i in 1:N) {{ {row} }}; for (j in 1:J) {{ {group} }}; {priors}; {rest}"


def last(fit, *names):
    return [fit.idata.posterior[name].values[-1, -1] for name in names]


def by_id(fit):
    [found] = fit.log_likelihood(by="id").values()
    return found.values[-1, -1]


def joint_normal(y, mean, covariance):
    return [stats.multivariate_normal.logpdf(y[own], mean[own], covariance[own][:, own]) for own in masks()]


def masks():
    return [j == ID for j in range(J)]


def test_loo_of_normal_intercepts_matches_the_closed_form(run):
    code = "for (i in 1:N) { y[i] ~ dnorm(u[id[i]], 4) }; for (j in 1:J) { u[j] ~ dnorm(m, 0.25) }"
    loo = run(f"{code}; m ~ dnorm(0, 0.1)", ROWS, "m", n_iter=4000, n_thin=1).loo(by="id")
    covariance = 10 + 4 * (ID[:, None] == ID) + np.eye(len(ID)) / 4

    def evidence(rows):
        return stats.multivariate_normal.logpdf(Y[rows], cov=covariance[rows][:, rows])

    expected = [evidence(ID >= 0) - evidence(~own) for own in masks()]
    assert loo.elpd_i.values == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("row", "group", "variance"),
    [
        ("y[i] ~ dnorm(u[id[i]], 4)", "u[j] ~ dnorm(m, 1 / s^2)", 0.25),
        ("y[i] ~ dnorm(m + s * u[id[i]], 4)", "u[j] ~ dnorm(0, 1)", 0.25),
        ("y[i] ~ dnorm(u[id[i]], 4)", "u[j] ~ dnorm(v[j], 2 / s^2); v[j] ~ dnorm(m, 2 / s^2)", 0.25),
        ("y[i] ~ dnorm(e[i], 4); e[i] ~ dnorm(u[id[i]], 1)", "u[j] ~ dnorm(m, 1 / s^2)", 1.25),
    ],
    ids=["centred", "scaled", "two levels", "rows within groups"],
)
def test_normal_effects_give_a_joint_normal_however_they_are_written(run, row, group, variance):
    fit = run(model(row, group), ROWS, ["m", "s"], n_iter=60)
    m, s = last(fit, "m", "s")
    assert by_id(fit) == pytest.approx(joint_normal(Y, 0 * Y + m, s**2 + variance * np.eye(len(Y))))


@pytest.mark.parametrize(
    ("group", "correlation"),
    [
        ("u[j, 1] ~ dnorm(m, 1 / s^2); u[j, 2] ~ dnorm(0, 1 / s^2)", 0),
        ("u[j, 1:2] ~ dmnorm(c(m, 0), P / s^2)", 0.6),
    ],
    ids=["independent", "correlated"],
)
def test_a_logistic_intercept_and_slope_match_quadrature(run, group, correlation):
    y = 1 * (Y + X > 1)
    data = ROWS | {"y": y, "x": X, "P": np.linalg.inv([[1, correlation], [correlation, 1]])}
    code = model("y[i] ~ dbern(ilogit(u[id[i], 1] + u[id[i], 2] * x[i]))", group)
    fit = run(code, {name: data[name] for name in data if name in code}, ["m", "s"], n_iter=60)
    m, s = last(fit, "m", "s")
    intercept = m + s * GRID[:, None, None]
    slope = s * (correlation * GRID[:, None, None] + np.sqrt(1 - correlation**2) * GRID[:, None])
    chances = expit((2 * y - 1) * (intercept + slope * X))
    expected = [np.log(WEIGHTS @ chances[..., own].prod(axis=2) @ WEIGHTS) for own in masks()]
    assert by_id(fit) == pytest.approx(expected, abs=0.01)


def test_counts_with_an_effect_for_each_row_and_each_group_match_quadrature(run):
    code = model("y[i] ~ dpois(exp(u[id[i]] + e[i])); e[i] ~ dnorm(0, 4)", "u[j] ~ dnorm(m, 1 / s^2)")
    fit = run(code, ROWS | {"y": COUNTS}, ["m", "s"], n_iter=60)
    m, s = last(fit, "m", "s")
    given_u = stats.poisson.pmf(COUNTS[:, None, None], np.exp(m + s * GRID[:, None] + GRID / 2)) @ WEIGHTS
    assert by_id(fit) == pytest.approx([np.log(given_u[own].prod(0) @ WEIGHTS) for own in masks()], abs=0.01)


@pytest.mark.parametrize(
    ("row", "group", "law"),
    [
        ("y[i] ~ dpois(u[i])", "u[j] ~ dgamma(s, 1)", lambda s: stats.nbinom(s, 0.5)),
        ("y[i] ~ dbin(u[i], 40)", "u[j] ~ dbeta(s, 9)", lambda s: stats.betabinom(40, s, 9)),
    ],
    ids=["gamma", "beta"],
)
def test_bounded_effects_give_their_known_mixtures(run, row, group, law):
    fit = run(model(row, group), {"y": COUNTS, "J": len(COUNTS)}, "s", n_iter=60)
    found = fit.log_likelihood(by="y_dim_0")["y"][-1, -1]
    errors = np.abs(found.values - law(*last(fit, "s")).logpmf(COUNTS))
    assert errors.mean() < 0.004
    assert errors.max() < 0.03


def test_states_are_summed_out_within_the_integral(run):
    y = RNG.binomial(3, 0.5 * RNG.binomial(1, 0.6, len(ID)))
    row = "z[i] ~ dbern(ilogit(u[id[i]])); y[i] ~ dbin(z[i] / 2, 3)"
    fit = run(model(row, "u[j] ~ dnorm(m, 1 / s^2)"), ROWS | {"y": y}, ["m", "s"], n_iter=60)
    m, s = last(fit, "m", "s")
    psi = expit(m + s * GRID[:, None])
    sites = psi * stats.binom.pmf(y, 3, 0.5) + (1 - psi) * (y == 0)
    assert by_id(fit) == pytest.approx([np.log(WEIGHTS @ sites[:, own].prod(1)) for own in masks()], abs=0.01)


def test_a_frailty_is_integrated_out_of_censored_times(run):
    times = RNG.exponential(size=len(ID))
    data = ROWS | {"y": np.where(times > 1, np.nan, times), "c": 1 * (times > 1)}
    row = "c[i] ~ dinterval(y[i], 1); y[i] ~ dexp(exp(u[id[i]]))"
    fit = run(model(row, "u[j] ~ dnorm(m, 1 / s^2)"), data, ["m", "s"], n_iter=60)
    m, s = last(fit, "m", "s")
    rate = np.exp(m + s * GRID[:, None])
    terms = (times <= 1) * np.log(rate) - rate * np.minimum(times, 1)
    assert by_id(fit) == pytest.approx(
        [logsumexp(terms[:, own].sum(1), b=WEIGHTS) for own in masks()], abs=0.01
    )


def test_responses_that_share_an_effect_have_one_term_unless_one_stays_in(run):
    code = model("y[i] ~ dnorm(u[id[i]], 4)", "u[j] ~ dnorm(m, 1); w[j] ~ dnorm(u[j], 1)")
    fit = run(code, ROWS | {"w": np.zeros(J)}, "m", n_iter=60)
    [m] = last(fit, "m")
    given_w = joint_normal(Y, 0 * Y + m / 2, 0.5 + np.eye(len(Y)) / 4)
    assert list(fit.log_likelihood(by="id")) == ["w+y"]
    assert by_id(fit) == pytest.approx(given_w + stats.norm.logpdf(0, m, np.sqrt(2)))
    rows = fit.log_likelihood("y")["y"][-1, -1]
    assert fit.log_likelihood("y", by="id")["y"][-1, -1].values == pytest.approx(np.bincount(ID, rows))


def test_an_effect_that_groups_share_stays_at_its_draws(run):
    code = model(
        "y[i] ~ dnorm(u[id[i]] + v[day[i]], 4)", "u[j] ~ dnorm(m, 1)", "for (k in 1:2) { v[k] ~ dnorm(0, 1) }"
    )
    day = np.arange(len(Y)) % 2
    fit = run(code, ROWS | {"day": day + 1}, ["m", "v"], n_iter=60)
    m, v = last(fit, "m", "v")
    assert by_id(fit) == pytest.approx(joint_normal(Y, m + v[day], 1 + np.eye(len(Y)) / 4))


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
@pytest.mark.parametrize(
    ("row", "group", "reason"),
    [
        ("y[i] ~ dcat(u[id[i], ])", "u[j, 1:2] ~ ddirch(c(1, 1))", "constrained"),
        ("y[i] ~ dnorm(3 * step(u[id[i]]), 1)", "u[j] ~ dnorm(m, 1)", "does not settle"),
    ],
)
def test_effects_that_cannot_be_integrated_are_refused_and_rows_can_still_be_left_out(
    run, row, group, reason
):
    fit = run(model(row, group), ROWS | {"y": 1 + (Y > 1)}, "s")
    for feature in fit.loo, fit.waic, fit.log_likelihood:
        with pytest.raises(jb.ModelError, match=f"own values of `u`.*{reason}.*drop `by`"):
            feature(by="id")
    assert fit.loo().n_data_points == len(Y)


@pytest.mark.parametrize("criterion", ["loo", "waic"])
def test_the_advice_on_an_effect_for_each_row_gives_the_exact_answer(run, criterion):
    feature = getattr(
        run("for (i in 1:N) { y[i] ~ dnorm(u[i], 25); u[i] ~ dnorm(0, 0.2) }", {"y": Y}, "u"), criterion
    )
    with pytest.warns(jb.JagsBridgeWarning, match="unreliable.*known of their `u`") as caught:
        feature()
    [by] = re.findall(r"pass by='(\w+)'", str(caught[0].message))
    assert feature(by=by).elpd == pytest.approx(stats.norm.logpdf(Y, 0, np.sqrt(5.04)).sum())


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_an_imputed_covariate_is_ranked_by_loo_as_dic_advises(run):
    x, y = np.where(np.arange(len(X)) < 10, np.nan, X), RNG.normal(3 * X)
    line = run(
        "for (i in 1:N) { y[i] ~ dnorm(b * x[i], 1); x[i] ~ dnorm(0, 1) }; b ~ dnorm(3, 99)",
        {"x": x, "y": y},
        "b",
        n_iter=2000,
    )
    flat = run("for (i in 1:N) { y[i] ~ dnorm(b, 0.1) }; b ~ dnorm(0, 99)", {"y": y}, "b", n_iter=2000)
    assert "cannot rank models. LOO can, with `by` naming the rows" in str(line.dic())
    table = jb.compare({"flat": flat, "line": line}, by="y_dim_0")
    expected = np.where(np.isnan(x), stats.norm.logpdf(y, 0, np.sqrt(10)), stats.norm.logpdf(y, 3 * X)).sum()
    assert list(table.index) == ["line", "flat"]
    assert table.loc["line", "elpd_loo"] == pytest.approx(expected, abs=1)
