"""Default settings give the right posterior, by quadrature, where JAGS's glm module does not."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import jagsbridge as jb


def moments(log_density, *axes):
    """Means and sds on a grid."""
    grid = np.meshgrid(*axes, indexing="ij")
    logs = log_density(*grid)
    weights = np.exp(logs - logsumexp(logs))
    assert max(np.take(weights, [0, -1], axis).sum() for axis in range(len(axes))) < 1e-3
    means = [(weights * values).sum() for values in grid]
    return means, [
        np.sqrt((weights * (values - mean) ** 2).sum()) for values, mean in zip(grid, means, strict=True)
    ]


def assert_matches(fit, names, means, sds):
    table = fit.summary().loc[names]
    np.testing.assert_array_less(np.abs(table["mean"] - means) / sds, 0.1)
    np.testing.assert_allclose(table["sd"], sds, rtol=0.08)


def around(fit, name, count=121):
    row = fit.summary().loc[name]
    return np.linspace(-8, 8, count) * row["sd"] + row["mean"]


REGRESSION = "model {{ for (i in 1:N) {{ {} }}; a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01) }}"


@pytest.mark.parametrize("optimize", [True, False])
def test_an_overdispersed_poisson_regression_is_unbiased(optimize):
    rng = np.random.default_rng(1)
    x = rng.normal(size=100)
    y = rng.poisson(np.exp(4 + 0.3 * x + rng.normal(size=100)))
    code = REGRESSION.format("y[i] ~ dpois(mu[i]); log(mu[i]) <- a + b * x[i]")
    fit = jb.jags({"x": x, "y": y}, ["a", "b"], model_code=code, seed=1, optimize=optimize)

    def log_density(a, b):
        eta = a[..., None] + b[..., None] * x
        return (y * eta - np.exp(eta)).sum(-1) - (a**2 + b**2) / 200

    assert_matches(fit, ["a", "b"], *moments(log_density, around(fit, "a"), around(fit, "b")))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("trials", [19, 20, 400])
def test_an_overdispersed_binomial_regression_is_unbiased(trials, optimize):
    rng = np.random.default_rng(2)
    x = rng.normal(size=60)
    y = rng.binomial(trials, expit(-0.7 + 0.5 * x + rng.normal(0, 1.3, 60)))
    code = REGRESSION.format("y[i] ~ dbin(p[i], n); logit(p[i]) <- a + b * x[i]")
    fit = jb.jags({"x": x, "y": y, "n": trials}, ["a", "b"], model_code=code, seed=1, optimize=optimize)

    def log_density(a, b):
        eta = a[..., None] + b[..., None] * x
        return (y * eta - trials * np.logaddexp(0, eta)).sum(-1) - (a**2 + b**2) / 200

    assert_matches(fit, ["a", "b"], *moments(log_density, around(fit, "a"), around(fit, "b")))
    if not optimize:
        assert ("glm::Generic:" in fit.explain()) == (trials == 19)


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_separated_data_keep_the_far_tail_of_a_vague_prior():
    # Every outcome is 1, so the posterior is the half of the prior above 0, however far out.
    x = np.linspace(1, 5, 40)
    code = "model { for (i in 1:N) { y[i] ~ dbin(ilogit(b * x[i]), 25) }; b ~ dnorm(0, 1.0E-6) }"
    fit = jb.jags({"x": x, "y": np.full(40, 25)}, "b", model_code=code, n_iter=6000, seed=1)
    assert "vector node" in fit.explain()
    assert_matches(fit, ["b"], [stats.halfnorm.mean(scale=1000)], [stats.halfnorm.std(scale=1000)])


@pytest.mark.filterwarnings("ignore:.*presses against")
def test_a_uniform_prior_that_cuts_the_likelihood_still_cuts_it_after_centring():
    rng = np.random.default_rng(3)
    x = rng.normal(10, 2, 50)
    y = rng.poisson(np.exp(0.5 + 0.1 * x))
    code = "model { for (i in 1:N) { y[i] ~ dpois(exp(a + b * x[i])) }; a ~ dunif(0.6, 5); b ~ dunif(-1, 1) }"
    fit = jb.jags({"x": x, "y": y}, ["a", "b"], model_code=code, n_iter=6000, seed=1)
    assert "along uncorrelated directions" in fit.explain()

    def log_density(a, b):
        eta = a[..., None] + b[..., None] * x
        return np.where(a > 0.6, (y * eta - np.exp(eta)).sum(-1), -np.inf)

    assert fit.to_dataframe()["a"].min() > 0.6
    assert_matches(
        fit, ["a", "b"], *moments(log_density, np.arange(0.5975, 2.5, 0.005), around(fit, "b", 301))
    )


@pytest.mark.parametrize("optimize", [True, False])
def test_a_variance_component_matches_its_marginal_likelihood(optimize):
    rng = np.random.default_rng(4)
    group = np.repeat(np.arange(8), 6)
    y = rng.normal(2 + rng.normal(size=8)[group])
    code = """model {
      for (i in 1:N) { y[i] ~ dnorm(mu + u[group[i]], 1) }
      for (j in 1:J) { u[j] ~ dnorm(0, tau) }
      mu ~ dnorm(0, 0.01); tau ~ dgamma(2, 2); log.tau <- log(tau)
    }"""
    fit = jb.jags(
        {"y": y, "group": group + 1},
        ["mu", "log.tau"],
        model_code=code,
        n_iter=6000,
        seed=1,
        optimize=optimize,
    )

    def log_density(mu, log_tau):
        spread = np.sqrt(np.exp(-log_tau) + 1 / 6)
        means = stats.norm.logpdf(y.reshape(8, 6).mean(1), mu[..., None], spread[..., None]).sum(-1)
        return means - mu**2 / 200 + 2 * log_tau - 2 * np.exp(log_tau)

    assert_matches(fit, ["mu", "log.tau"], *moments(log_density, around(fit, "mu"), around(fit, "log.tau")))
