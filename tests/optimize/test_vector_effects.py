"""Normal vectors that are sampled one cell at a time have the posterior that importance sampling gives."""

import numpy as np
import pytest
from scipy import stats

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning", "ignore:.*presses against")

COUNTS = np.array([[0, 1, 4], [5, 3, 0], [2, 2, 1], [0, 0, 3]])
# The three correlations are free, so many of their values give no positive definite matrix.
MATRIX = """for (k in 1:3) { S[k, k] <- 1; r[k] ~ dunif(-1, 1); m[k] <- a * (k - 1) }
  for (k in 1:2) { for (l in (k + 1):3) { S[k, l] <- r[k + l - 2]; S[l, k] <- S[k, l] } }
  a ~ dnorm(0, 4)"""


def fit_of(prior, others, params="u", **options):
    rows = f"for (i in 1:4) {{ u[i, 1:3] ~ {prior}; for (k in 1:3) {{ y[i, k] ~ dpois(exp(u[i, k])) }} }}"
    data = {"y": COUNTS, "P": np.linalg.inv([[1, 0.7, -0.4], [0.7, 2, 0.3], [-0.4, 0.3, 0.5]])}
    return jb.jags(data, params, model_code=f"model {{ {rows}\n{others} }}", seed=1, **options), data


def assert_posterior(fit, others, means, covariances):
    """Weigh draws from the prior by their likelihood. Each has 100 draws of the effects."""
    assert "one cell at a time" in fit.explain()
    noise = np.random.default_rng(0).normal(size=(len(means), 100, 3))
    effects = means[:, None] + noise @ np.linalg.cholesky(covariances).mT
    likelihoods = np.array([stats.poisson.pmf(row, np.exp(effects)).prod(axis=2) for row in COUNTS])
    marginals = likelihoods.mean(axis=2)
    cases = [(name, own, marginals.prod(axis=0)) for name, own in others.items()]
    of_first_row = likelihoods[0] * marginals[1:].prod(axis=0)[:, None]
    cases += [(f"u[1,{k + 1}]", effects[..., k], of_first_row) for k in range(3)]
    summary = fit.summary()
    for name, values, weights in cases:
        mean = np.average(values, weights=weights)
        sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
        assert summary.loc[name, "mean"] == pytest.approx(mean, abs=0.12 * sd), name
        assert summary.loc[name, "sd"] == pytest.approx(sd, rel=0.1), name


def test_a_covariance_matrix_of_free_correlations_stays_positive_definite():
    fit, _ = fit_of("dmnorm.vcov(m, S)", MATRIX, "a r u", n_iter=20_000)
    rng = np.random.default_rng(1)
    r = rng.uniform(-1, 1, (20_000, 3))
    matrices = np.c_[np.ones(len(r)), r][:, [[0, 1, 2], [1, 0, 3], [2, 3, 0]]]
    is_valid = np.linalg.eigvalsh(matrices)[:, 0] > 0
    a = rng.normal(0, 0.5, is_valid.sum())
    others = {"a": a} | {f"r[{k + 1}]": r[is_valid, k] for k in range(3)}
    assert_posterior(fit, others, a[:, None] * np.arange(3), matrices[is_valid])


def test_a_scaled_precision_matrix():
    others = "Q <- t * P; t ~ dgamma(4, 4); a ~ dnorm(0, 4); for (k in 1:3) { m[k] <- a * (k - 1) }"
    fit, data = fit_of("dmnorm(m, Q)", others, "a t u", n_iter=20_000)
    rng = np.random.default_rng(1)
    a = rng.normal(0, 0.5, 12_000)
    t = rng.gamma(4, 1 / 4, 12_000)
    covariances = np.linalg.inv(data["P"]) / t[:, None, None]
    assert_posterior(fit, {"a": a, "t": t}, a[:, None] * np.arange(3), covariances)


def test_vectors_under_a_wishart_prior_stay_whole():
    fit, _ = fit_of("dmnorm(m, Q)", "Q ~ dwish(P, 4); for (k in 1:3) { m[k] ~ dnorm(0, 1) }", n_iter=20)
    assert "ConjugateWishart" in fit.explain()
    assert "one cell at a time" not in fit.explain()
