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
ONES = "d[i] ~ dbern(dnorm(y[i], mu, 1 / s^2) / C)"


def text_of(rows, rest=""):
    return f"model {{ for (i in 1:N) {{ {rows} }}; {PRIORS}; {rest} }}"


def fitted(rows, constant, y=Y):
    data = {"y": y, "d": np.full(len(y), int("dbern" in rows)), "C": constant}
    return jb.jags(data, ["mu", "s"], model_code=text_of(rows), n_iter=4000, seed=1, n_jobs=1)


def found_in(rows):
    code = text_of(rows, "p ~ dbeta(1, 1)")
    data = {"d": np.full(30, int("dpois" not in rows))} | ({"y": np.abs(Y)} if "y[i]" in rows else {})
    return tricks_in(read_model(Source(code), data, (), np.random.default_rng(0))[0])


@pytest.fixture(scope="module")
def zeros():
    return fitted(ZEROS, 10_000)


@pytest.mark.parametrize(
    ("rows", "log_constant"),
    [
        (f"d[i] ~ dpois(3 - ll[i]); {LOG_L}", 3),
        (f"d[i] ~ dpois(-ll[i]); {LOG_L}", 0),
        ("d[i] ~ dpois(-a[i]); a[i] <- logdensity.norm(y[i], mu, s) - 10^4", 10_000),
        ("d[i] ~ dpois(log(s) + 0.9189 + 0.5 * pow((y[i] - mu) / s, 2) + 100)", 100),
        ("d[i] ~ dpois(1000 + (y[i] - mu)^2)", 1000),
        ("d[i] ~ dpois(exp(mu) - y[i] * mu + logfact(y[i]) + 5)", 5),
        ("d[i] ~ dbern(q[i]); q[i] <- L[i] / 1000; L[i] <- s * exp(-s * y[i])", np.log(1000)),
        ("d[i] ~ dbern(0.5 / s * exp(-abs(y[i] - mu) / s))", 0),
        ("d[i] ~ dbin(1e-4 * dnorm(y[i], mu, s), 1)", np.log(1e4)),
        (f"d[i] ~ dbern(exp(ll[i] - 7)); {LOG_L}", 7),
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


@pytest.mark.parametrize(("rows", "constant"), [(ZEROS, 0), (ZEROS, 1), (ONES, 1)])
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
