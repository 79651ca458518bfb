"""Generated regression models give one posterior with and without the rewrites."""

import numpy as np
import pytest
from hypothesis import settings
from scipy.special import expit

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

OUTCOMES = {
    "normal": "y[i] ~ dnorm({eta}, tau)",
    "weighted": "y[i] ~ dnorm(mu[i], tau * n[i]); mu[i] <- {eta}",
    "two variances": "y[i] ~ dnorm({eta}, pow(spread[side[i]], -2))",
    "lognormal": "y[i] ~ dlnorm({eta}, tau)",
    "poisson": "y[i] ~ dpois(mu[i]); log(mu[i]) <- {eta}",
    "exposure": "y[i] ~ dpois(n[i] * exp({eta}))",
    "bernoulli": "y[i] ~ dbern(1 / (1 + exp(-({eta}))))",
    "binomial": "y[i] ~ dbin(mu[i], n[i]); logit(mu[i]) <- {eta}",
    "probit": "y[i] ~ dbin(phi({eta}), n[i])",
}
SLOPES = [
    "inprod(X[i, ], b)",
    "b[1] * X[i, 1] + X[i, 2] * b[2] + b[3] * X[i, 3]",
    "sum(X[i, ] * b[])",
    "Xb[i]",
]
PRIORS = [
    "for (k in 1:3) { b[k] ~ dnorm(0, 0.5) }",
    "for (k in 1:3) { b[k] ~ dnorm(k / 4, 30 * k) }",
    "for (k in 1:3) { b[k] ~ dunif(-1, 1.5) }",
    "b[1] ~ dnorm(0, 1) T(0.1,); b[2] ~ dt(0, 1, 6); b[3] ~ ddexp(0.2, 2)",
    "for (k in 1:3) { b[k] ~ dnorm(0, ridge) }; ridge ~ dgamma(4, 2)",
    "b ~ dmnorm(b0, B0)",
]
INTERCEPTS = {
    "a": "a ~ dnorm(0, 1)",
    "a + shift[i]": "a ~ dunif(-3, 3)",
    "a + u[group[i]]": "a ~ dnorm(0, 1); for (j in 1:J) { u[j] ~ dnorm(0, tau.u) }; tau.u ~ dgamma(4, 1)",
    "u[group[i]]": "a ~ dnorm(0, 1); for (j in 1:J) { u[j] ~ dnorm(a, tau.u) }; tau.u ~ dgamma(4, 1)",
    "a - u[group[i]]": "a ~ dnorm(0, 1); u[1] <- 0; for (j in 2:J) { u[j] ~ dnorm(0, 2) }",
}


def regression(seed):
    """From NumPy's generator, so that the cases stay the same under any version of the test tools."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    kind, intercept = pick(list(OUTCOMES)), pick(list(INTERCEPTS))
    rows = pick([30, 60, 3])
    x = rng.integers(2, size=(rows, 3)) * 1.0 if pick([True, False]) else rng.normal(0.5, 0.7, (rows, 3))
    if pick([True, False]):
        x[:, 2] = x[:, 0] + x[:, 1]
    n, eta = rng.integers(1, pick([5, 30]), rows), x @ [0.4, -0.3, 0.2]
    y = {
        "lognormal": rng.lognormal(eta),
        "poisson": rng.poisson(np.exp(eta)),
        "exposure": rng.poisson(n * np.exp(eta)),
        "bernoulli": rng.binomial(1, expit(eta)),
        "binomial": rng.binomial(n, expit(eta)),
        "probit": rng.binomial(n, expit(eta)),
    }.get(kind, rng.normal(eta)) * 1.0
    if pick([True, False]):
        y[::7] = np.nan
    eta_text = f"{intercept} + {pick(SLOPES)}"
    code = f"""model {{
      for (i in 1:N) {{ {OUTCOMES[kind].format(eta=eta_text)} }}
      {pick(PRIORS)}
      {INTERCEPTS[intercept]}
      Xb <- X %*% b
      tau ~ dgamma(3, 3); for (s in 1:2) {{ spread[s] ~ dunif(0.3, 3) }}
      contrast <- a + b[1] - b[2]
    }}"""
    data = {"y": y, "X": x, "n": n, "N": rows, "J": 3, "shift": rng.normal(size=rows) / 3}
    data |= {"group": np.arange(rows) % 3 + 1, "side": np.arange(rows) % 2 + 1}
    return code, data | {"b0": [0, 0.1, 0.2], "B0": 2 * np.eye(3) + 0.7}


@pytest.mark.parametrize("seed", range(settings().max_examples // 2))
@pytest.mark.filterwarnings(
    "ignore:.*presses against", "ignore:.*is far from the data", "ignore:.*not identified"
)
def test_the_posterior_does_not_depend_on_optimize(seed):
    code, data = regression(seed)
    fast, plain = (
        jb.jags(
            data,
            ["a", "b", "tau", "contrast"],
            model_code=code,
            n_iter=3000,
            n_burnin=500,
            n_thin=1,
            seed=1,
            optimize=choice,
        )
        for choice in (True, False)
    )
    # Every case has nodes to leave out, and all but the smallest have more to gain.
    rewrites = fast.explain().partition("Rewrites:\n")[2].partition("BUGS code")[0].splitlines()
    assert "none" not in rewrites[0]
    one, other = fast.summary(), plain.summary()
    error = other["sd"] * np.sqrt(1 / one["ess_bulk"] + 1 / other["ess_bulk"])
    assert ((one["mean"] - other["mean"]).abs() < 5 * error).all()
    assert ((one["sd"] - other["sd"]).abs() < 7 * error).all()
    assert one["ess_bulk"].min() > 0.5 * other["ess_bulk"].min()
    deviance = -2 * fast.log_likelihood()["y"].sum("y_dim_0")
    np.testing.assert_allclose(fast.idata.posterior["deviance"], deviance, atol=1e-6)


@pytest.mark.parametrize(("case", "seed"), [(44, 4), (57, 5)])
@pytest.mark.filterwarnings("ignore:.*not identified")
def test_a_mode_at_the_peak_of_a_double_exponential_prior_mixes_well(case, seed):
    code, data = regression(case)
    assert "ddexp" in code
    fit = jb.jags(data, "b", model_code=code, seed=seed)
    assert fit.summary().loc["b[3]", "ess_bulk"] > 1000
