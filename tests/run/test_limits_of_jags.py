"""Where a distribution goes on beyond JAGS's limit, no posterior is cut off in silence."""

import numpy as np
import pytest
from scipy import special, stats

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore:.*presses against")

RNG = np.random.default_rng(1)
HEAVY = stats.multivariate_t.rvs([0, 0], df=1.3, size=15, random_state=RNG)
MATRICES = stats.wishart.rvs(2.1, np.eye(2), 5, RNG)
STUDENT = "k ~ dunif({}, 30); for (i in 1:15) {{ y[i, 1:2] ~ dmt(c(0, 0), I, k) }}"
WISHART = "k ~ dunif({}, 10); for (i in 1:5) {{ y[i, 1:2, 1:2] ~ dwish(I, k) }}"


def assert_mean(fit, node, grid, log_likelihood):
    weights = special.softmax([log_likelihood(value) for value in grid])
    row = fit.summary().loc[node]
    assert row["ess_bulk"] > 100
    assert row["mean"] == pytest.approx(weights @ grid, abs=4.5 * row["sd"] / np.sqrt(row["ess_bulk"]))


def midpoints(low, high):
    return low + (high - low) * (np.arange(300) + 0.5) / 300


def student(y):
    return lambda k: stats.multivariate_t.logpdf(y, [0, 0], df=k).sum()


def test_few_degrees_of_freedom_of_dmt_are_refused_and_the_advice_works(run):
    data = {"y": HEAVY, "I": np.eye(2)}
    with pytest.raises(jb.ModelError, match=r"line 2.*2 degrees of freedom or more.*cut it off.*w \* T"):
        run(STUDENT.format(1), data, "k", optimize=True)
    code = """k ~ dunif(1, 30)
        for (i in 1:15) { y[i, 1:2] ~ dmnorm(c(0, 0), w[i] * I); w[i] ~ dgamma(k / 2, k / 2) }"""
    assert_mean(run(code, data, "k", n_iter=2000), "k", midpoints(1, 30), student(HEAVY))


def test_a_prior_may_pass_the_limit_if_the_posterior_does_not(run):
    y = stats.norm.ppf((np.arange(30) + 0.5) / 30).reshape(2, 15).T * 0.7
    fit = run(STUDENT.format(1), {"y": y, "I": np.eye(2)}, "k", n_iter=1000)
    assert_mean(fit, "k", midpoints(1, 30), student(y))


def test_few_degrees_of_freedom_of_dwish_are_refused_and_the_advice_works(run):
    data = {"y": MATRICES, "I": np.eye(2)}
    with pytest.raises(jb.ModelError, match=r"line 2.*as the matrix has rows.*cut it off.*dunif\(2, 10\)"):
        run(WISHART.format(1), data, "k")
    fit = run(WISHART.format(2), data, "k", n_iter=2000)
    assert_mean(fit, "k", midpoints(2, 10), lambda k: stats.wishart.logpdf(MATRICES.T, k, np.eye(2)).sum())


def test_a_large_non_centrality_is_refused_and_the_advice_works(run):
    with pytest.raises(jb.ModelError, match=r"line 2.*37\.62.*cut it off.*mu / sqrt\(w\)"):
        run("m ~ dunif(0, 80); y ~ dnt(m, 1, 30)", {"y": 36}, "m", inits={"m": 35})
    code = "m ~ dunif(0, 80); y ~ dnorm(m / sqrt(w), w); w ~ dgamma(15, 15)"
    fit = run(code, {"y": 36}, "m", n_iter=20_000)
    assert_mean(fit, "m", midpoints(15, 60), lambda m: stats.nct.logpdf(36, 30, m))


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("y ~ dnt(40, 1, 3)", "37.62"),
        ("y ~ dinterval(t, c(2, 2)); t ~ dnorm(0, 1)", "above the one before"),
        ("y ~ dordered.probit(t, c(2, 1)); t ~ dnorm(0, 1)", "above the one before"),
        ("u[1:3] ~ drw1(1, c(1, 2, 4)); y ~ dnorm(u[1], 1)", "steps of 1"),
        ("u[1:3] ~ dsample(c(1, 0, 4), 1); y ~ dnorm(u[1], 1)", "every probability to be above 0"),
        ("W ~ dscaled.wishart(1, 0.5); y ~ dmnorm(0, W)", "1 or more"),
    ],
)
def test_known_parameters_that_jags_would_refuse_are_named(check, code, needed):
    with pytest.raises(jb.JagsBridgeError, match=f"line 2.*{needed}"):
        check(code, {"y": 2})
