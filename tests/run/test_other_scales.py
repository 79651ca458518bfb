"""A prior that `sensitivity` moves to another scale gives the posterior of the model written that way."""

import numpy as np
import pytest
from scipy import stats

import jagsbridge as jb

Y = np.array([1.2, -0.7, 2.9, 0.4, -1.8])
ROWS = "for (i in 1:5) { y[i] ~ dnorm(0, tau) }"
SDS = np.linspace(0.001, 4, 4000)


def fitted(code, params):
    return jb.jags({"y": Y}, params, model_code=f"model {{ {code} }}", seed=1)


def mean_sd(prior):
    weights = prior * stats.norm.pdf(Y[:, None], 0, SDS).prod(axis=0)
    return SDS @ weights / weights.sum()


@pytest.mark.parametrize(
    "lines",
    [
        "tau ~ dgamma(3, 1); sigma <- 1 / sqrt(tau)",
        "tau ~ dgamma(3, 1); sigma <- pow(tau, -0.5)",
        "tau ~ dgamma(3, 1); v <- 1 / tau; sigma <- sqrt(v)",
        "u ~ dnorm(0, 4); log(tau) <- 2 * u + 1; sigma <- exp(-(2 * u + 1) / 2)",
        "for (k in 1:2) { t[k] ~ dgamma(3, 1); s[k] <- sqrt(1 / t[k]) }; tau <- t[2]; sigma <- s[2]",
    ],
)
def test_a_prior_moves_to_the_sd(lines):
    key = "s" if "s[k]" in lines else "sigma"
    table = fitted(f"{lines}; {ROWS}", "sigma").sensitivity({"flat": {key: "dunif(0, 4)"}}).table
    assert table.loc[("flat", "sigma"), "mean"] == pytest.approx(mean_sd(1), abs=0.06)


@pytest.mark.parametrize("formula", ["1 / (sigma * sigma)", "1 / sigma / sigma", "sigma^-2"])
def test_a_prior_moves_to_the_precision_of_a_loaded_fit(formula, tmp_path):
    fitted(f"sigma ~ dunif(0, 20); tau <- {formula}; {ROWS}", "tau").save(tmp_path / "fit.nc")
    table = jb.load(tmp_path / "fit.nc").sensitivity({"gamma": {"tau": "dgamma(2, 1)"}}).table
    assert table.loc[("gamma", "tau"), "mean"] == pytest.approx(4.5 / (1 + Y @ Y / 2), rel=0.04)


@pytest.mark.filterwarnings("ignore::jagsbridge.JagsBridgeWarning")
@pytest.mark.parametrize(
    ("lines", "priors", "message"),
    [
        ("a ~ dexp(1); b ~ dexp(1); tau <- a + b", ["tau"], "no one-to-one function"),
        ("a ~ dexp(1); tau <- a + sqrt(a)", ["tau"], "no one-to-one function"),
        ("a ~ dunif(-3, -0.1); tau <- a^2", ["tau"], "no one-to-one function"),
        ("tau ~ dexp(1); s <- 1 / sqrt(tau)", ["s", "tau"], "two priors"),
        ("tau ~ dexp(1); s <- 1 / sqrt(tau); v <- 1 / tau", ["s", "v"], "two priors"),
        ("for (k in 1:2) { t[k] ~ dexp(1) }; tau <- 2 * t[1]", ["tau"], "do not pair off"),
        ("for (k in 1:2) { t[k] ~ dexp(1); s[k] <- 1 / t[k] }; tau <- t[1]", ["s[1]"], "whole variable"),
    ],
)
def test_a_prior_that_cannot_be_moved_is_refused(lines, priors, message):
    with pytest.raises(jb.ModelError, match=message):
        fitted(f"{lines}; {ROWS}", "tau").sensitivity({"other": dict.fromkeys(priors, "dunif(0, 4)")})
