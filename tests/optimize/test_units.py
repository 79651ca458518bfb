"""The posterior follows the data through any change of their units and origins."""

from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

RNG = np.random.default_rng(3)
# Multiples of 1 / 64 survive a shift by 1e12 exactly.
X = np.rint(64 * RNG.normal(size=(60, 2))) / 64
GROUP = np.arange(60) % 6
ETA = 0.3 + X @ [0.8, -0.5] + np.linspace(-1, 1, 6)[GROUP]
OUTCOMES = {
    "normal": ("dnorm(eta[i], tau)", np.rint(64 * RNG.normal(ETA)) / 64),
    "poisson": ("dpois(exp(eta[i]))", RNG.poisson(np.exp(ETA))),
    "logistic": ("dbern(ilogit(eta[i]))", RNG.binomial(1, expit(ETA))),
}
# Each is flat in effect, however far a shift takes the intercept.
PRIORS = {"normal": "dnorm(0, {0}^-2)", "uniform": "dunif(-{0}, {0})"}
GROUPS = {
    "none": "for (j in 1:6) { u[j] <- 0 }",
    "gamma": "for (j in 1:6) { u[j] ~ dnorm(0, tau.u) }; tau.u ~ dgamma(2, unit^2)",
    "uniform": "for (j in 1:6) { u[j] ~ dnorm(0, sd.u^-2) }; sd.u ~ dunif(0, 2 * unit)",
}


def standard_draws(outcome, prior, groups, scales=(1, 1, 1), shifts=(0, 0, 0)):
    """Fit the data in other units, and bring the draws back. The last scale and shift are the response's."""
    likelihood, y = OUTCOMES[outcome]
    (*x_scales, unit), (*x_shifts, origin) = scales, shifts
    code = f"""model {{
      for (i in 1:N) {{ y[i] ~ {likelihood}; eta[i] <- a + b[1] * x1[i] + b[2] * x2[i] + u[group[i]] }}
      a ~ {PRIORS[prior].format("reach")}
      for (k in 1:2) {{ b[k] ~ {PRIORS[prior].format("widths[k]")} }}
      tau ~ dgamma(1, unit^2); {GROUPS[groups]}
    }}"""
    data = {f"x{k + 1}": X[:, k] * x_scales[k] + x_shifts[k] for k in (0, 1)}
    data |= {"y": y * unit + origin, "group": GROUP + 1, "unit": unit}
    data["widths"] = 100 * unit / np.array(x_scales)
    data["reach"] = 100 * (unit + abs(origin) + np.abs(x_shifts) @ data["widths"])
    draws = jb.jags(data, ["a", "b", "tau", "u"], model_code=code, seed=1, n_iter=2400).idata.posterior
    a, b = draws["a"].values, draws["b"].values
    return {
        "a": (a + b @ x_shifts - origin) / unit,
        "b1": b[..., 0] * x_scales[0] / unit,
        "b2": b[..., 1] * x_scales[1] / unit,
        "tau": draws["tau"].values * unit**2,
        "u": draws["u"].values[..., 0] / unit,
    }


plain_draws = cache(standard_draws)


@st.composite
def units(draw):
    """A scale, and a shift that leaves the values at least three digits of their spread."""
    power = draw(st.integers(-15, 15))
    shift_power = draw(st.none() | st.integers(power, min(15, power + 12)))
    return 10.0**power, 0 if shift_power is None else draw(st.sampled_from([-1, 1])) * 10.0**shift_power


@settings(max_examples=settings().max_examples // 15, phases=[Phase.explicit, Phase.generate])
@given(prior=st.sampled_from(list(PRIORS)), changes=st.tuples(units(), units(), units()))
@example(prior="normal", changes=((1e-15, 0), (1e15, 1e15), (1e-15, 1e-13)))
@example(prior="uniform", changes=((1e3, 1e15), (1e-15, 0), (1e15, 0)))
@example(prior="uniform", changes=((1e-15, 1e-3), (1e15, 0), (1e-15, 0)))
@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_the_posterior_transforms_with_the_data(outcome, groups, prior, changes):
    if outcome != "normal":
        changes = (*changes[:2], (1, 0))
    expected = plain_draws(outcome, prior, groups)
    found = standard_draws(outcome, prior, groups, *zip(*changes, strict=True))
    for node, draws in expected.items():
        if np.ptp(draws):
            sizes = np.array([array_stats.ess(draws), array_stats.ess(found[node])])
            assert sizes.min() > 100, node
            error = draws.std() * np.sqrt((1 / sizes).sum())
            assert found[node].mean() == pytest.approx(draws.mean(), abs=5 * error), node
            assert found[node].std() == pytest.approx(draws.std(), abs=7 * error), node


VAGUE = """model {
  for (i in 1:N) { y[i] ~ dnorm(inprod(X[i, ], b), tau) }
  for (k in 1:K) { b[k] ~ dnorm(0, 1e-6) }; tau ~ dgamma(.001, .001)
}"""
WIDE, YEARS, STEPS = np.linspace(1e3, 1e5, 100), np.linspace(1980, 2020, 100), np.arange(30.0)
NOISE = RNG.normal(0, 0.1, 100)
DESIGNS = {
    "a raw cubic": (np.vander(WIDE, 4, increasing=True), 1.75 + (WIDE / 5e4) ** 3 + NOISE),
    "a quartic in years": (np.vander(YEARS, 5, increasing=True), ((YEARS - 2000) / 20) ** 2 + NOISE),
    "a huge covariate": (np.vander(WIDE * 1e10, 2, increasing=True), WIDE / 5e4 + NOISE),
    "an exact line": (np.vander(STEPS, 2, increasing=True), 3 + 2 * STEPS),
    "two covariates near 1e12": (np.c_[np.ones(60), 1e12 * (2 + X)], ETA),
    "two covariates just above 1e12": (np.c_[np.ones(60), 1e12 + X], ETA),
    "a response near 1e-15": (np.c_[np.ones(60), X], 1e-15 * ETA),
}


def exact_moments(design, y):
    """Given tau the posterior is normal. Rational arithmetic keeps every digit of it."""
    exact = np.vectorize(Fraction, otypes=[object])
    design, y = exact(design), exact(y)
    squares, products, n_columns = design.T @ design, design.T @ y, design.shape[1]
    logs, means, variances = [], [], []
    for tau in exact(np.exp(np.arange(-2, 13, 0.1))):
        identity = exact(np.eye(n_columns))
        table, log_determinant = np.hstack([tau * squares + identity / 10**6, identity]), 0
        for k in range(n_columns):
            log_determinant += np.log(float(table[k, k]))
            table[k] /= table[k, k]
            table -= np.outer(table[:, k] - identity[k], table[k])
        mean = table[:, n_columns:] @ (tau * products)
        misfit = float(tau * (y @ y - mean @ products))
        logs.append((len(y) / 2 + 0.001) * np.log(float(tau)) - 0.001 * tau - (log_determinant + misfit) / 2)
        means.append(mean.astype(float))
        variances.append(table[:, n_columns:].diagonal().astype(float))
    weights = np.exp(np.array(logs) - max(logs))
    mean = np.average(means, 0, weights)
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))


@pytest.mark.parametrize("case", DESIGNS)
@pytest.mark.filterwarnings("ignore:.*is far from the data")
def test_an_awkward_regression_has_its_exact_posterior(case):
    design, y = DESIGNS[case]
    fit = jb.jags({"X": design, "y": y}, "b", model_code=VAGUE, seed=1)
    table, (means, sds) = fit.summary("b"), exact_moments(design, y)
    np.testing.assert_array_less(np.abs(table["mean"] - means) / sds, 0.1)
    np.testing.assert_allclose(table["sd"], sds, rtol=0.08)
    pointwise = fit.log_likelihood()["y"].sum("y_dim_0")
    np.testing.assert_allclose(fit.idata.posterior["deviance"], -2 * pointwise, atol=0.03)


def test_equals_allows_what_jags_allows():
    code = """model {
      for (i in 1:2) { y[i] ~ dnorm(a + b * equals(x[i], .3), 1) }; a ~ dnorm(0, .01); b ~ dnorm(0, .01)
    }"""
    fit = jb.jags({"x": [0, 0.1 + 0.2], "y": [0, 5]}, "b", model_code=code, seed=1)
    covariance = np.linalg.inv([[2.01, 1], [1, 1.01]])
    expected = [(covariance @ [5, 5])[1], np.sqrt(covariance[1, 1])]
    np.testing.assert_allclose(fit.summary().loc["b", ["mean", "sd"]], expected, atol=0.1)
