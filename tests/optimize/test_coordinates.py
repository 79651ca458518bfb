"""New coordinates for summed-out models keep the posterior, which is found here by quadrature."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning", "ignore:.*presses against")


def assert_moments(fit, name, grid, weights):
    mean = np.average(grid, weights=weights)
    sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
    row = fit.summary(name).iloc[0]
    assert row["mean"] == pytest.approx(mean, abs=0.1 * sd)
    assert row["sd"] == pytest.approx(sd, rel=0.1)


def occupancy_likelihood(y, visits, psi, p):
    return psi * stats.binom.pmf(y, visits, p) + (1 - psi) * (y == 0)


def test_correlated_parameters_are_shifted_by_one_another():
    y = np.repeat([0, 1, 2, 3], [300, 70, 25, 5])
    code = """model {
      for (i in 1:N) { z[i] ~ dbern(psi); y[i] ~ dbin(z[i] * p, 3) }
      psi ~ dunif(0, 1); p ~ dbeta(2, 2)
    }"""
    fit = jb.jags({"y": y}, "psi p", model_code=code, seed=1)
    assert "Sampled psi, p along uncorrelated directions" in fit.explain()
    psi, p = np.meshgrid(*[np.linspace(0.005, 0.995, 200)] * 2)
    weights = p * (1 - p) * np.exp(sum(np.log(occupancy_likelihood(count, 3, psi, p)) for count in y))
    assert_moments(fit, "psi", psi, weights)
    assert_moments(fit, "p", p, weights)


@pytest.mark.parametrize(("visits", "spread", "kind"), [(2, 0.1, "standardise"), (60, 1.5, "centre")])
@pytest.mark.parametrize("bounds", ["", "T(-2, 2.5)"])
def test_effects_are_standardised_or_centred_as_the_data_inform_them(visits, spread, kind, bounds):
    rng = np.random.default_rng(2)
    chances = expit(spread * np.linspace(-1, 1, 8))
    y = rng.binomial(visits, chances[:, None], (8, 3)) * (rng.random((8, 3)) < 0.8)
    code = f"""model {{
      for (j in 1:8) {{
        u[j] ~ dnorm(0, sigma^-2) {bounds}
        for (i in 1:3) {{ z[j, i] ~ dbern(0.8); y[j, i] ~ dbin(z[j, i] * ilogit(a + u[j]), visits) }}
      }}
      a ~ dnorm(0, 1); sigma ~ dunif(0.05, 3)
    }}"""
    fit = jb.jags({"y": y, "visits": visits}, "a sigma", model_code=code, seed=1, n_iter=6000)
    assert f"  {kind}: " in fit.explain()
    a, sigma = np.linspace(-3, 3, 121), np.linspace(0.05, 3, 119)
    u = np.linspace(-2, 2.5, 451) if bounds else np.linspace(-10, 10, 2001)
    prior = stats.norm.pdf(u[:, None], 0, sigma)
    weights = stats.norm.pdf(a)[:, None]
    for row in y:
        likelihood = np.prod(
            [occupancy_likelihood(count, visits, 0.8, expit(a[:, None] + u)) for count in row], 0
        )
        weights = weights * (likelihood @ (prior / prior.sum(axis=0)))
    assert_moments(fit, "a", np.broadcast_to(a[:, None], weights.shape), weights)
    assert_moments(fit, "sigma", np.broadcast_to(sigma, weights.shape), weights)


def test_a_mixtures_proportions_are_sampled_as_shares():
    y = np.random.default_rng(1).poisson(np.repeat([1, 4, 9], [30, 20, 10]))
    code = """model {
      for (i in 1:N) { z[i] ~ dcat(w); y[i] ~ dpois(rate[z[i]]) }
      w ~ ddirch(c(1, 2, 3))
    }"""
    fit = jb.jags({"y": y, "rate": [1, 4, 9]}, "w", model_code=code, seed=1)
    assert "independent shares" in fit.explain()
    w = np.random.default_rng(0).dirichlet([1, 2, 3], 100_000)
    weights = (w @ stats.poisson.pmf(y, [[1], [4], [9]])).prod(axis=1)
    for category in range(3):
        assert_moments(fit, f"w[{category + 1}]", w[:, category], weights)


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_means_of_a_well_parted_mixture_are_not_tied_together(seed):
    rng = np.random.default_rng(1)
    y = rng.normal(np.where(rng.random(500) < 0.35, -1.5, 2), 1)
    code = """model {
      for (i in 1:N) { y[i] ~ dnorm(mu[z[i]], tau); z[i] ~ dcat(w[]) }
      for (k in 1:2) { mu0[k] ~ dnorm(0, 0.01) }
      mu <- sort(mu0); w ~ ddirch(ones); tau ~ dgamma(0.1, 0.1)
    }"""
    explained = jb.jags({"y": y, "ones": [1, 1]}, "mu", model_code=code, seed=seed, n_iter=20).explain()
    assert "Summed out" in explained
    assert "uncorrelated" not in explained
