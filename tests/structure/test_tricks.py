import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jagsbridge as jb
from jagsbridge.bugs.source import Source
from jagsbridge.model.reading import read_model
from jagsbridge.structure.tricks import tricks_in

Y = np.random.default_rng(0).normal(0, 1, 30)
PRIORS = "mu ~ dnorm(0, 0.01); s ~ dunif(0.01, 10)"
LOG_L = "ll[i] <- -0.5 * log(2 * 3.141592653589793) - log(s) - (y[i] - mu)^2 / (2 * s^2)"
ZEROS = f"d[i] ~ dpois(phi[i]); phi[i] <- -ll[i] + C; {LOG_L}"
NAMED = ZEROS.replace("d[i]", "zeros[i]")
ONES = "d[i] ~ dbern(dnorm(y[i], mu, 1 / s^2) / C)"


def text_of(rows, rest=""):
    return f"model {{ for (i in 1:N) {{ {rows} }}; {PRIORS}; {rest} }}"


def fitted(rows, constant, y=Y):
    data = {"y": y, rows.split("[")[0]: np.full(len(y), int("dbern" in rows)), "C": constant}
    return jb.jags(data, ["mu", "s"], model_code=text_of(rows), n_iter=4000, seed=1, n_jobs=1)


def found_in(rows):
    code = text_of(rows, "p ~ dbeta(1, 1)")
    data = {rows.split("[")[0]: np.full(30, int("~ dpois" not in rows))}
    data |= {"y": np.abs(Y)} if "y[i]" in rows else {}
    return tricks_in(read_model(Source(code), data, (), np.random.default_rng(0))[0])


@pytest.fixture(scope="module")
def zeros():
    return fitted(ZEROS, 10_000)


@pytest.mark.parametrize(
    ("rows", "log_constant"),
    [
        (f"zeros[i] ~ dpois(3 - ll[i]); {LOG_L}", 3),
        (f"zeros[i] ~ dpois(10.5 - ll[i]); {LOG_L}", 10.5),
        (f"zeros[i] ~ dpois(-ll[i]); {LOG_L}", 0),
        (f"d[i] ~ dpois(1000 - ll[i]); {LOG_L}", 1000),
        ("d[i] ~ dpois(-a[i]); a[i] <- logdensity.norm(y[i], mu, s) - 10^4", 10_000),
        ("d[i] ~ dpois(log(s) + log(2 * 3.14159) / 2 + 0.5 * pow((y[i] - mu) / s, 2) + 100)", 100),
        ("zeros[i] ~ dpois(1000 + (y[i] - mu)^2)", 1000),
        ("zeros[i] ~ dpois(-log(L[i] / 1000)); L[i] <- s * exp(-s * y[i])", np.log(1000)),
        ("ones[i] ~ dbern(q[i]); q[i] <- L[i] / 1000; L[i] <- s * exp(-s * y[i])", np.log(1000)),
        ("ones[i] ~ dbern(L[i] / 5); L[i] <- 0.5 / s * exp(-abs(y[i] - mu) / s)", np.log(5)),
        ("ones[i] ~ dbern(exp(-((y[i] - mu) / s)^2 / 2) / (s * (2 * 3.14159)^0.5) / 1000)", np.log(1000)),
        ("d[i] ~ dbin(1e-4 * dnorm(y[i], mu, s), 1)", np.log(1e4)),
        ("d[i] ~ dbern(L[i] / 100 / 10); L[i] <- dexp(y[i], s)", np.log(1000)),
        (f"ones[i] ~ dbern(exp(ll[i] - 7)); {LOG_L}", 7),
    ],
)
def test_a_trick_and_its_constant_are_found_however_they_are_spelt(rows, log_constant):
    [trick] = found_in(rows)
    assert trick.log_constant == pytest.approx(log_constant)


@pytest.mark.parametrize(
    "rows",
    [
        "d[i] ~ dpois(m[i]); log(m[i]) <- mu + s * log(y[i]) - 50",
        "d[i] ~ dpois(1000 * s * y[i])",
        "d[i] ~ dpois(3 + s)",
        "d[i] ~ dpois(log(1 + exp(mu)))",
        "d[i] ~ dpois(-log(1 - p) * y[i])",
        "d[i] ~ dpois(s * (2020 - y[i]))",
        "d[i] ~ dbern(s / 100)",
        "d[i] ~ dbern(p)",
        "d[i] ~ dbern(p / 2)",
        "d[i] ~ dbern(q[i]); logit(q[i]) <- mu + y[i] / 100",
        "d[i] ~ dbern(exp(mu) / (1 + exp(mu)))",
        "d[i] ~ dbern(o[i] / (1 + o[i])); o[i] <- exp(mu * y[i])",
        "d[i] ~ dbern(p * exp(-y[i]^2 / (200 * s^2)))",
        "d[i] ~ dbern(1 - exp(-s * y[i]))",
        "d[i] ~ dbern(pow(p, y[i] / 365))",
    ],
)
def test_a_real_response_of_all_zeros_or_ones_is_no_trick(rows):
    assert found_in(rows) == []


@pytest.mark.parametrize(("rows", "constant"), [(NAMED, 0), (NAMED, 1), (ONES, 1)])
def test_a_constant_that_cuts_the_posterior_off_is_reported(rows, constant):
    with pytest.warns(jb.JagsBridgeWarning) as caught:
        fit = fitted(rows, constant, 0.1 * Y)
    assert any("trick cuts the posterior off" in str(warning.message) for warning in caught)
    assert fit.summary().loc["s", "mean"] > 0.13 and "posterior off" in " ".join(repr(fit).split())


def test_a_probability_that_cannot_pass_one_is_not_cut_off():
    code = "model { for (i in 1:N) { d[i] ~ dbern(dpois(y[i], m)) }; m ~ dexp(1) }"
    fit = jb.jags({"y": np.zeros(20), "d": np.ones(20)}, "m", model_code=code, n_iter=4000, seed=1)
    assert "ones trick" in str(fit.dic())


def test_criteria_are_those_of_the_likelihood_itself(zeros):
    draws = zeros.idata.posterior
    expected = stats.norm.logpdf(Y, draws["mu"].values[..., None], draws["s"].values[..., None])
    assert zeros.log_likelihood()["d"].values == pytest.approx(expected)
    assert zeros.dic().mean_deviance == pytest.approx(-2 * expected.sum(axis=2).mean())
    assert zeros.dic("plugin").penalty == pytest.approx(2, abs=0.4)
    assert "leaves out the constant in the zeros trick" in str(zeros.dic())
    with pytest.raises(jb.ModelError, match="zeros trick"):
        zeros.dic("plummer")


def test_the_constant_plays_no_part_in_a_comparison(zeros):
    assert jb.compare({"large": zeros, "small": fitted(ZEROS, 100)})["elpd_diff"].abs().max() < 0.5
    assert fitted(ONES, 50).loo().elpd == pytest.approx(zeros.loo().elpd, abs=0.5)


def test_a_constant_that_cannot_be_taken_out_refuses_the_criteria():
    fit = fitted(f"d[i] ~ dpois(0.5 * (C - ll[i])); {LOG_L}", 1000)
    for feature in (fit.dic, fit.loo):
        with pytest.raises(jb.ModelError, match="cannot be told from the likelihood"):
            feature()
    assert "DIC =" not in repr(fit)
    assert fit.frequentist(jb.lm("y ~ 1", pd.DataFrame({"y": Y})), {"mu": "Intercept"}).mean_deviance is None


def test_one_dummy_for_all_the_data_refuses_loo():
    code = text_of(LOG_L, "d ~ dpois(1000 - sum(ll))")
    fit = jb.jags({"y": Y, "d": 0}, "mu", model_code=code, seed=1)
    with pytest.raises(jb.ModelError, match="one term for all its data"):
        fit.loo()


def test_nothing_predicts_the_dummy(zeros):
    for feature in (zeros.predict, zeros.plot_ppc, lambda: zeros.predict({"y": [1, 2]}, "d")):
        with pytest.raises(jb.ModelError, match="`d` is the dummy of a zeros trick"):
            feature()
    assert list(zeros.predict(var_names="ll")) == ["ll"]
    assert set(zeros.prior_predictive(10)) == {"mu", "s", "ll", "phi"}


def test_a_trick_for_a_prior_is_no_observation():
    code = text_of("y[i] ~ dnorm(mu, 1 / s^2)", "d ~ dpois(100 + log(s))")
    fit = jb.jags({"y": Y, "d": 0}, "s", model_code=code, seed=1)
    assert list(fit.predict()) == list(fit.log_likelihood()) == ["y"]
    assert fit.dic().mean_deviance == pytest.approx(-2 * fit.log_likelihood()["y"].sum(axis=2).mean())
    assert {axes.get_title() for axes in fit.plot_ppc().axes} <= {"y", ""}
    plt.close("all")
    with pytest.raises(jb.ModelError, match="part of the prior"):
        fit.prior_predictive()


@pytest.mark.parametrize(
    "rows",
    [
        "zeros[i] ~ dpois(-log(s) + s * y[i] + 10.5)",
        "zeros[i] ~ dpois(log(s) + 0.9189 + 0.5 * pow((y[i] - mu) / s, 2) + 100)",
        "zeros[i] ~ dpois(100 - ll[i]); ll[i] <- log(s) - s * y[i] - 50",
        "zeros[i] ~ dpois(a[i] + b[i] + 0.9189); a[i] <- log(s); b[i] <- ((y[i] - mu) / s)^2 / 2",
        "ones[i] ~ dbern(L[i] / 100 / 10); L[i] <- s * exp(-s * y[i])",
        "ones[i] ~ dbern(0.5 / s * exp(-abs(y[i] - mu) / s))",
        "d[i] ~ dbern(L[i] / 100); L[i] <- s * exp(-s * y[i])",
        "d[i] ~ dpois(1000 + (y[i] - mu)^2)",
    ],
)
def test_a_trick_or_a_constant_that_is_in_doubt_is_not_guessed(rows):
    [trick] = found_in(rows)
    assert trick.log_constant is None


@pytest.mark.parametrize(
    ("doubtful", "advised"),
    [
        (
            "zeros[i] ~ dpois(-log(r) + r * x[i] + 10.5)",
            "zeros[i] ~ dpois(10.5 - ll[i]); ll[i] <- log(r) - r * x[i]",
        ),
        ("ones[i] ~ dbern(L[i] / 100 / 10)", "ones[i] ~ dbern(L[i] / 1000)"),
        ("d[i] ~ dbern(L[i] / 1000)", "ones[i] ~ dbern(L[i] / 1000)"),
    ],
)
def test_the_advice_on_a_doubtful_trick_gives_the_exact_loo(run, doubtful, advised):
    x = np.abs(Y)

    def loo(row):
        code = f"r ~ dgamma(1, 1); for (i in 1:30) {{ {row}; L[i] <- r * exp(-r * x[i]) }}"
        return run(
            code, {"x": x, row.split("[")[0]: np.full(30, int("dbern" in row))}, "r", n_iter=2000
        ).loo()

    with pytest.raises(jb.ModelError, match="Write the trick as"):
        loo(doubtful)
    assert loo(advised).elpd == pytest.approx(stats.lomax.logpdf(x, 30, scale=1 + x.sum() - x).sum(), abs=0.2)


def test_a_percentage_with_twelve_successes_has_its_own_criteria(run):
    fit = run(
        "pct ~ dunif(0, 100); for (i in 1:12) { y[i] ~ dbern(pct / 100) }",
        {"y": [1] * 12},
        "pct",
        n_iter=8000,
    )
    # -log p is exponential with rate 13.
    assert fit.dic().value == pytest.approx(24 / 13 + (24 / 13) ** 2 / 2, abs=0.4)
    assert fit.loo().elpd == pytest.approx(12 * np.log(12 / 13), abs=0.08)


def test_counts_of_zero_over_years_of_exposure_are_ordinary(run):
    code = "rate ~ dexp(1); for (i in 1:3) { y[i] ~ dpois(rate * (2020 - start[i])) }"
    fit = run(code, {"y": [0, 0, 0], "start": [2001, 2010, 2015]}, "rate", n_iter=8000)
    assert fit.dic().mean_deviance == pytest.approx(2 * 34 / 35, abs=0.15)


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_compare_refuses_tricks_for_other_data_but_not_for_other_covariates(run, zeros):
    with pytest.raises(jb.DataError, match="read different data: `y` in one"):
        jb.compare({"a": zeros, "b": fitted(ZEROS, 100, 2 * Y)})

    def with_covariate(name, values):
        code = text_of(ZEROS.replace("y[i] - mu", f"y[i] - mu - {name}[i]"))
        return run(code, {"y": Y, name: values, "d": 0 * Y, "C": 100}, "mu", n_iter=1000)

    near = with_covariate("x", Y / 2)
    assert jb.compare({"none": zeros, "near": near}).index[0] == "near"
    with pytest.raises(jb.DataError, match="unlike names"):
        jb.compare({"near": near, "far": with_covariate("x", -Y)})
    with pytest.warns(jb.JagsBridgeWarning, match="only if those are covariates"):
        table = jb.compare({"near": near, "far": with_covariate("w", -Y)})
    assert table.loc["far", "elpd_diff"] == pytest.approx(-30 * np.log(4), abs=1.5)
