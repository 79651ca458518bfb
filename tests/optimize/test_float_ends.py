"""New coordinates keep the mass that lies beyond where a float can tell a node from its bound."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import jagsbridge as jb
from jagsbridge.optimize import float_ends

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.JagsBridgeWarning")


def fit_of(code, data, params, **options):
    return jb.jags(data, params, model_code=f"model {{ {code} }}", n_jobs=1, **{"seed": 1} | options)


def beta_mean(shape, polynomial):
    """The posterior mean under dbeta(shape, shape), for a likelihood that is a polynomial."""
    moments = special.beta(shape + np.arange(len(polynomial.coef) + 1), shape)
    return (polynomial.coef @ moments[1:]) / (polynomial.coef @ moments[:-1])


W = np.polynomial.Polynomial([0, 1])
SPIKES = {
    "states": (
        "w ~ dbeta(.01, .01); for (i in 1:3) { z[i] ~ dbern(w); y[i] ~ dpois(2.5 * z[i]) }",
        [0, 0, 1],
        W * (1 - W + np.exp(-2.5) * W) ** 2,
    ),
    "a probability": ("w ~ dbeta(.01, .01); y ~ dbin(.6 + .3 * w, 5)", 5, (0.6 + 0.3 * W) ** 5),
}


@pytest.mark.parametrize("kind", SPIKES)
def test_both_spikes_of_a_beta_keep_their_mass(seeds, kind):
    code, y, likelihood = SPIKES[kind]
    for seed in seeds(2):
        fit = fit_of(code, {"y": y}, "w", seed=seed, n_iter=20_000)
        assert fit.summary().loc["w", "mean"] == pytest.approx(beta_mean(0.01, likelihood), abs=0.035)


@pytest.mark.parametrize(
    ("prior", "share"),
    [
        ("dgamma(.001, 1)", stats.gamma.cdf(1e-100, 0.001)),
        ("dgamma(.001, 1) T(, 1)", stats.gamma.cdf(1e-100, 0.001) / stats.gamma.cdf(1, 0.001)),
        ("dchisqr(.002)", stats.chi2.cdf(1e-100, 0.002)),
        ("dweib(.002, 1)", stats.weibull_min.cdf(1e-100, 0.002)),
        ("dlnorm(-500, 4e-6)", stats.norm.cdf(np.log(1e-100), -500, 500)),
    ],
)
def test_a_positive_prior_goes_on_below_the_smallest_float(prior, share):
    fit = fit_of(f"s ~ {prior}; y ~ dnorm(step(s), 1)", {"y": 1}, "s", n_iter=10_000)
    assert (fit.to_dataframe()["s"] < 1e-100).mean() == pytest.approx(share, abs=0.035)


def test_sparse_proportions_converge_with_their_classes_summed_out(seeds):
    y, means = np.array([0, 0.5, 1, 2, 0.2]), np.arange(3.0)
    code = "w ~ ddirch(c(.1, .1, .1)); for (i in 1:5) { z[i] ~ dcat(w); y[i] ~ dnorm(m[z[i]], 1) }"
    classes = np.array(list(product(range(3), repeat=5)))
    shapes = 0.1 + (classes[..., None] == np.arange(3)).sum(axis=1)
    weights = special.softmax(special.gammaln(shapes).sum(1) + stats.norm.logpdf(y, means[classes]).sum(1))
    for seed in seeds(2):
        summary = fit_of(code, {"y": y, "m": means}, "w", seed=seed).summary("w")
        np.testing.assert_allclose(summary["mean"], weights @ shapes / 5.3, atol=0.05)
        assert summary["ess_bulk"].min() > 300


def test_many_sparse_proportions_keep_their_conjugate_sampler():
    code = "w ~ ddirch(rep(.1, 12)); for (i in 1:5) { z[i] ~ dcat(w); y[i] ~ dnorm(z[i], 1) }"
    assert "ConjugateDirichlet" in fit_of(code, {"y": np.arange(5)}, "w", n_iter=20).explain()


@pytest.mark.parametrize("formulas", [{}, {"dbeta": "a * min(x - v, 0) - 2 * b * max(x - v, 0)"}])
def test_the_verifier_measures_what_a_rewrite_loses(monkeypatch, fallback_reasons, formulas):
    monkeypatch.setattr(float_ends, "_BEYOND", formulas)
    code, y, _ = SPIKES["states"]
    fit_of(code, {"y": y}, "w", n_iter=20)
    assert "of the mass is beyond its floats" in fallback_reasons()[0]


def test_a_likelihood_that_still_changes_at_the_end_is_not_flattened(fallback_reasons):
    code = "s ~ dgamma(.001, 1); y ~ dnorm(log(s), 1e-5)"
    fit_of(code, {"y": -600}, "s", n_iter=2)
    assert "of the mass is beyond its floats" in fallback_reasons()[0]
