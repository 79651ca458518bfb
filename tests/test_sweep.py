"""A quick part of benchmarks/sweep, and checks of the sweep itself."""

import numpy as np
import pytest

from benchmarks.sweep.case import Case
from benchmarks.sweep.crosses import CROSSES
from benchmarks.sweep.edges import EDGES
from benchmarks.sweep.judge import ALLOWED, compare, judge
from benchmarks.sweep.reference import reference
from benchmarks.sweep.structures import STRUCTURES

# Each text picks the first case whose name holds it.
REACHED_BY = {
    "base::Finite": "plain: a ~ dbin(0.5, 15); y[i] ~ dpois",
    "base::RealSlicer": "plain: a ~ dt(0.5, 1, 4); y[i] ~ dt",
    "base::DiscreteSlicer": "plain: a ~ dpois(6); y[i] ~ dbin",
    "base::MSlicer": "regression: b[1:2] ~ dmt",
    "bugs::BinomSlicer": "plain: a ~ dt(0.5, 1, 4); y[i] ~ dbin(ilogit(a), 5)",
    "bugs::Censored": "censored: t ~ dnorm(0, 1); y ~ dinterval(t, 12)",
    "bugs::ConjugateBeta": "plain: a ~ dbeta(2, 3); y[i] ~ dnegbin",
    "bugs::ConjugateDirichlet": "dirichlet: p[1:3] ~ ddirch(c(1, 2, 0.7)); y[i] ~ dcat",
    "bugs::ConjugateGamma": "plain: a ~ dgamma(2, 1); y[i] ~ dpois(exposure",
    "bugs::ConjugateNormal": "plain: a ~ dnorm(0.5, 1); y[i] ~ dnorm",
    "bugs::ConjugateMNormal": "vector: a ~ dnorm(0, 1)",
    "bugs::ConjugateWishart": "matrix: W[1:2, 1:2] ~ dwish",
    "bugs::ShiftedCount": "thinned: n ~ dpois(6); y ~ dbin(0.5, n); y = 3",
    "bugs::ShiftedMultiNomial": "multinomial: n[1:3]",
    "bugs::DirichletMetropolis": "y[i] ~ dbin(p[group[i]], 5)",
    "bugs::MNormalMetropolis": "regression: b[1:2] ~ dmnorm(c(0.5, 0), R); y[i] ~ dt",
    "bugs::RealDSum": "sum: a ~ dgamma(2, 1); b ~ dnorm(3, 1); y ~ dsum",
    "bugs::DiscreteDSum": "sum: a ~ dpois(2); b ~ dnegbin(0.5, 3); y ~ dsum",
    "bugs::DMultiDSum": "sum: a[1:3] ~ dmulti",
    "bugs::Sum": "sum: a ~ dgamma(2, 1); b ~ dnorm(3, 1); y ~ sum",
    "glm::Generic": "regression: b[k] ~ dnorm(0.5, 1); y[i] ~ dbin(ilogit(b[1] + b[2] * x[i]), 5)",
    "glm::Generic-Gibbs": "regression: b[k] ~ dnorm(0.5, 1) T(0,); y[i] ~ dbern(phi",
    "glm::ScaledGamma": "scale: tau ~ dscaled.gamma(1, 3); y[i]",
    "glm::ScaledWishart": "matrix: W[1:2, 1:2] ~ dscaled.wishart",
    "mix::DirichletCat": "z[i] ~ dcat(c(1, 2)); y[i] ~ dcat(w",
}
# Left to choose its own samplers, JAGS 4.3.2 gets each of these wrong.
TRAPS = [
    "n ~ dnegbin(0.4, 5); y ~ dbin(0.5, n); y = 3",
    "n ~ dbin(1, 10); y ~ dbin(1, n)",
    "a ~ dbeta(2, 3); y[i] ~ dbin(a, 5) T(1,)",
    "range: a ~ dnorm(0.5, 1); y[i] ~ dbin(exp(a - 1), 2); y = [2",
    "a ~ dexp(3) T(2,); y[i] ~ dnorm(a, 2)",
    "a ~ dexp(3) T(,0.9); z ~ dbern(0.5); m[1] <- 0.5; m[2] <- a; y[i] ~ dnorm(m",
    "a ~ dgamma(2, 1) T(30,); y[i] ~ dnorm(1, a)",
    "a ~ dbeta(2, 3) T(0.999,); y[i] ~ dnegbin(a, 2)",
    "a ~ dgamma(2, 1); y[i] ~ dpois(a) T(0.5,",
    "t ~ ddexp(0, 1); y ~ dinterval(t, 50)",
    "y[i] ~ dbin(0.5, n[group[i]])",
    "regression: b[k] ~ dnorm(0.5, 1); y[i] ~ dlogis",
    "regression: b[k] ~ dnorm(0.5, 1); y[i] ~ dbin(ilogit(b[1] + b[2] * x[i]), trials[i])",
    "outlying: b[k] ~ dnorm(0, 0.5); y[i] ~ dpois",
    "intercepts: tau ~ dgamma(1, 0.5)",
    "intercepts: tau ~ dgamma(1, 1) T(2,)",
    "intercepts: tau ~ dscaled.gamma(1, 3); b[1:2]",
    "slopes: W[1:2, 1:2] ~ dscaled.wishart",
    "joint: tau ~ dgamma(1, 0.5)",
    "scale: z ~ dbern(0.5); tau ~ dscaled.gamma(0.2",
    "matrix: d ~ dunif(1, 9)",
    "z[i] ~ dcat(p[side[i], 1:2])",
    "y ~ dsum(a + 1, b)",
    "b ~ dpois(a + 1); y ~ sum(a, b)",
    "walk:",
    "ragged: b[k] ~ dnorm(0, 1); u[1:2]",
    "zeros: a ~ dpois(0.02); b ~ dpois(1); y ~ sum",
    "c(1, 1), c(1, z))",
    "spike: a ~ dbeta(0.1, 0.1); y ~ dbin(a, 5)",
    "limit: a ~ dnorm(0, 1); y[i] ~ dinterval",
]


def case_named(part):
    return next(case for case in STRUCTURES + CROSSES + EDGES if part in case.name)


def failures(verdicts):
    return "\n".join(str(verdict) for verdict in verdicts if verdict.faults)


@pytest.mark.parametrize("sampler", ALLOWED)
def test_each_allowed_sampler_is_reached_and_right(sampler):
    verdicts = judge(case_named(REACHED_BY[sampler]))
    assert failures(verdicts) == ""
    assert any(sampler in verdict.samplers for verdict in verdicts)


@pytest.mark.parametrize("part", TRAPS)
def test_models_that_trip_a_sampler_of_jags_get_the_right_posterior(part):
    assert failures(judge(case_named(part))) == ""


@pytest.mark.parametrize(
    ("model", "y", "mean"),
    [
        ("a ~ dgamma(2, 1); y[i] ~ dpois(a)", [1, 1, 2, 1, 4, 3], 14 / 7),
        ("a ~ dexp(1) T(50,); y ~ dexp(1)", 1, 51),
        ("a ~ dnegbin(0.2, 5); y ~ dbin(0.5, a)", 3, 25 / 3),
        ("b ~ dnorm(0, 1); a ~ dnorm(b, 1); y ~ dnorm(a, 1)", 3, 2),
        ("p[1:3] ~ ddirch(c(1, 2, 3)); a <- p[1]; y[1:3] ~ dmulti(p[1:3], 4)", [3, 0, 1], 4 / 10),
    ],
)
def test_the_reference_gives_closed_forms(model, y, mean):
    right = reference(Case("", model, {"y": y}))
    assert right.weights @ right.values["a"] == pytest.approx(mean, rel=0.01 if right.is_random else 1e-4)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda a, b: (a + 0.12, b), "for a:"),
        (lambda a, b: (a * 1.15, b), "for a * a:"),
        (lambda a, b: (a, 0.15 * a + 0.99 * b), "for a * b:"),
        (lambda a, b: (0 * a, b), "for a * a:"),
        (lambda a, b: (np.where(a > 3, np.inf, a), b), "draws of inf"),
    ],
)
def test_the_comparison_sees_small_faults(spoil, complaint):
    right = reference(Case("", "a ~ dnorm(0, 1); b ~ dnorm(0, 1)", {}))
    a, b = np.random.default_rng(1).normal(size=(2, 2, 3000))
    assert compare({"a": a, "b": b}, right)[0] == []
    faults, _ = compare(dict(zip("ab", spoil(a, b), strict=True)), right)
    assert complaint in faults[0]
