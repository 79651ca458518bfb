"""Each way to sample or integrate random effects gives the posterior that their marginal density does."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import jagsbridge as jb
from jagsbridge.optimize import sequence

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning", "ignore:.*presses against")


def assert_moments(draws, values, weights, slack=0.1):
    values, weights = np.broadcast_arrays(values, weights)
    mean = np.average(values, weights=weights)
    sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
    assert float(draws.mean()) == pytest.approx(mean, abs=slack * sd)
    assert float(draws.std()) == pytest.approx(sd, rel=slack)


SIZES = np.array([3, 8, 20, 60, 5, 200, 12, 40])
EVENTS = np.array([1, 2, 9, 14, 0, 71, 3, 19])
TRIALS = """model {
  for (j in 1:8) { y[j] ~ dbin(ilogit(a + u[j]), n[j]); u[j] ~ dnorm(0, sigma^-2) }
  a ~ dnorm(0, 0.25); sigma ~ dexp(2)
}"""


@pytest.fixture
def with_effects(monkeypatch):
    """A function that has later fits take their random effects in that form, whatever the data say."""

    def insist(form):
        monkeypatch.setattr(sequence, "are_weakly_informed", lambda *_: form != "centred")
        if form == "non-centred":
            monkeypatch.setattr(sequence, "conditionals_of", lambda *_: {})
            monkeypatch.setattr(sequence, "integrate_normal_effects", lambda plan, _: plan)

    return insist


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("centred", "Centred u hier"),
        ("partly centred", "partly centred"),
        ("non-centred", "8 effect(s) non-"),
    ],
)
def test_binomial_effects_have_their_posterior_in_any_coordinates(with_effects, form, note):
    with_effects(form)
    fit = jb.jags({"y": EVENTS, "n": SIZES}, "a sigma", model_code=TRIALS, seed=1, n_iter=30_000)
    assert note in fit.explain()
    a, sigma = np.linspace(-3, 2, 76)[:, None], np.arange(0.015, 3, 0.03)
    nodes, masses = np.polynomial.hermite_e.hermegauss(120)
    chances = expit(a[..., None] + sigma[:, None] * nodes)
    groups = [(chances**y * (1 - chances) ** (n - y)) @ masses for y, n in zip(EVENTS, SIZES, strict=True)]
    weights = np.prod(groups, axis=0) * stats.norm.pdf(a, 0, 2) * np.exp(-2 * sigma)
    slack = 0.2 if form == "centred" else 0.1
    assert_moments(fit.idata.posterior["a"], a, weights, slack)
    assert_moments(fit.idata.posterior["sigma"], sigma, weights, slack)
    deviance = -2 * fit.log_likelihood()["y"].sum("y_dim_0")
    np.testing.assert_allclose(fit.idata.posterior["deviance"], deviance, atol=1e-6)


def test_groups_that_do_not_differ_mix_well_under_a_prior_that_says_so():
    y = np.random.default_rng(1).poisson(4, (20, 5))
    code = """model {
      for (j in 1:20) { u[j] ~ dnorm(0, tau); for (i in 1:5) { y[j, i] ~ dpois(exp(a + u[j])) } }
      a ~ dnorm(0, 0.001); tau ~ dgamma(1, 5.0E-5)
    }"""
    table = jb.jags({"y": y}, "a tau", model_code=code, seed=1).summary(["a", "tau"])
    assert table["ess_bulk"].min() > 1000
    assert table.loc["a", "sd"] == pytest.approx(y.sum() ** -0.5, rel=0.1)


def test_an_effect_that_no_datum_informs_leaves_jags():
    y = np.r_[EVENTS[:6], np.nan, np.nan]
    fit = jb.jags({"y": y, "n": SIZES}, "u sigma", model_code=TRIALS, seed=1)
    samplers = fit.explain().partition("Rewrites")[0]
    assert "(8 nodes)" not in samplers and "(7 nodes)" not in samplers
    draws = fit.idata.posterior
    assert stats.kstest((draws["u"][..., 7] / draws["sigma"]).values.ravel(), "norm").pvalue > 0.01


def test_an_effect_beyond_the_reach_of_its_quantile_is_not_cut_off(with_effects, fallback_reasons):
    with_effects("non-centred")
    code = """model {
      for (j in 1:4) { y[j] ~ dpois(exp(u[j])); u[j] ~ dnorm(0, tau) }; tau ~ dunif(99, 101)
    }"""
    fit = jb.jags({"y": [1, 0, 2, 130]}, "u", model_code=code, seed=1)
    assert "came near the limit" in fallback_reasons()[0]
    u = np.linspace(0.5, 2, 1000)
    assert_moments(fit.idata.posterior["u"][..., 3], u, np.exp(130 * u - np.exp(u) - 50 * u**2 - 100))


SERIES = np.array([5.1, 5.3, np.nan, 5.0, 4.6, 4.9, 5.4, 5.6, 5.2, 5.9, 6.1, 5.8])
WALK = """model {{
  x[1] ~ dnorm(5, 1)
  for (t in 2:12) {{ x[t] ~ dnorm({} * x[t - 1] + drift, sigma^-2) }}
  for (t in 1:12) {{ y[t] ~ dnorm(x[t], noise^-2) }}
  drift ~ dnorm(0, 1); sigma ~ dunif(0.02, 1); noise ~ dunif(0.02, 1)
}}"""


@pytest.mark.parametrize("persistence", [1, 0.9])
@pytest.mark.parametrize("form", ["integrated", "non-centred"])
def test_a_normal_series_has_the_posterior_of_its_joint_normal_density(with_effects, form, persistence):
    with_effects(form)
    n_iter = 4000 if form == "integrated" else 40_000
    fit = jb.jags({"y": SERIES}, "x sigma", model_code=WALK.format(persistence), seed=1, n_iter=n_iter)
    assert ("Integrated out 11 normal cells of x" in fit.explain()) == (form == "integrated")
    lags = np.subtract.outer(np.arange(12), np.arange(12))
    carried = np.where(lags >= 0, float(persistence) ** np.abs(lags), 0)
    first, steps, is_seen = carried[:, 0], carried[:, 1:], ~np.isnan(SERIES)
    grid = np.linspace(0.03, 0.99, 49)
    weights, means, variances = np.empty((3, 49, 49))
    for at in np.ndindex(49, 49):
        sigma, noise = grid[list(at)]
        prior = np.outer(first, first) + steps @ (1 + sigma**2 * np.eye(11)) @ steps.T
        seen = prior[is_seen][:, is_seen] + noise**2 * np.eye(11)
        residuals, gain = (SERIES - 5 * first)[is_seen], np.linalg.solve(seen, prior[is_seen, 2])
        weights[at] = np.exp(-residuals @ np.linalg.solve(seen, residuals) / 2) / np.linalg.det(seen) ** 0.5
        means[at], variances[at] = 5 * first[2] + gain @ residuals, prior[2, 2] - gain @ prior[is_seen, 2]
    draws, slack = fit.idata.posterior, 0.1 if form == "integrated" else 0.25
    assert_moments(draws["sigma"], grid[:, None], weights, slack)
    # Two points, one sd to either side, have a normal's mean and variance.
    assert_moments(draws["x"][..., 2], means + np.sqrt(variances) * [[[-1]], [[1]]], weights, slack)


def test_the_effects_of_a_meta_analysis_are_integrated_out_and_survive_an_update(tmp_path):
    y, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    code = """model {
      for (j in 1:8) { y[j] ~ dnorm(theta[j], se[j]^-2); theta[j] ~ dnorm(mu, tau^-2) }
      mu ~ dnorm(0, 0.04); tau ~ dt(0, 0.04, 1) T(0,)
    }"""
    jb.jags({"y": y, "se": se}, "tau theta", model_code=code, seed=1).save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc").update(2000)
    assert "Integrated out 8 normal cells of theta" in fit.explain()
    mu, tau = np.linspace(-20, 30, 201)[:, None], np.linspace(0.02, 80, 2000)
    groups = stats.norm.pdf(y, mu[..., None], np.hypot(tau[:, None], se)).prod(axis=2)
    weights = groups * stats.norm.pdf(mu, 0, 5) * stats.cauchy.pdf(tau, 0, 5)
    assert_moments(fit.idata.posterior["tau"], tau, weights)
    variance = 1 / (tau**-2 + 15.0**-2)
    mean = variance * (mu / tau**2 + 28 / 15**2)
    assert_moments(fit.idata.posterior["theta"][..., 0], mean + np.sqrt(variance) * [[[-1]], [[1]]], weights)


def test_a_series_stays_centred_where_other_effects_do_not():
    code = """model {
      for (i in 1:30) { z[i] ~ dbern(0.5); for (t in 1:6) { y[i, t] ~ dbern(z[i] * ilogit(u[i] + x[t])) } }
      for (i in 1:30) { u[i] ~ dnorm(0, sigma^-2) }
      x[1] ~ dnorm(0, 1); for (t in 2:6) { x[t] ~ dnorm(x[t - 1], sigma^-2) }; sigma ~ dexp(2) }"""
    y = np.random.default_rng(0).binomial(1, 0.4, (30, 6))
    explanation = jb.jags({"y": y}, "sigma", model_code=code, seed=1, n_iter=20).explain()
    assert "Sampled u in units" in explanation
    assert "Sampled x in units" not in explanation
