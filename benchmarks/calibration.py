"""Simulation-based calibration: when NumPy draws the truth from the prior, its rank among the posterior
draws is uniform. Exits with status 1 if it is not.

python -m benchmarks.calibration [N_FITS_PER_MODEL]
"""

import sys
import warnings

import numpy as np
from numpy.random import Generator
from scipy import special, stats

import jagsbridge as jb

# 3 chains of 33 draws give 100 possible ranks. Thinning makes the draws nearly independent.
SETTINGS = {"n_chains": 3, "n_iter": 500 + 33 * 30, "n_burnin": 500, "n_thin": 30}
N_RANKS, N_BINS = 100, 10
# The chance that a correct sampler fails the whole run.
FALSE_ALARM = 0.01

NORMAL = """model {
  a ~ dnorm(1, 1 / 4); b ~ dnorm(0, 1); tau ~ dgamma(3, 2)
  for (i in 1:N) { y[i] ~ dnorm(a + b * x[i], tau) }
}"""
POISSON = """model {
  a ~ dnorm(1, 4); b ~ dunif(-0.5, 0.5)
  for (i in 1:N) { y[i] ~ dpois(exp(a + b * x[i])) }
}"""
BINOMIAL = """model {
  a ~ dnorm(0, 1); b ~ dnorm(0, 4); sigma ~ dunif(0.2, 1.5)
  for (j in 1:6) { u[j] ~ dnorm(0, 1 / sigma^2) }
  for (i in 1:N) { y[i] ~ dbin(ilogit(a + b * x[i] + u[group[i]]), 25) }
}"""


def normal(rng: Generator) -> tuple[dict, dict]:
    a, b, tau = rng.normal(1, 2), rng.normal(), rng.gamma(3, 1 / 2)
    x = rng.normal(2, 1, 20)
    return {"a": a, "b": b, "tau": tau}, {"x": x, "y": rng.normal(a + b * x, tau**-0.5)}


def poisson(rng: Generator) -> tuple[dict, dict]:
    a, b = rng.normal(1, 0.5), rng.uniform(-0.5, 0.5)
    x = rng.normal(2, 1, 20)
    return {"a": a, "b": b}, {"x": x, "y": rng.poisson(np.exp(a + b * x))}


def binomial(rng: Generator) -> tuple[dict, dict]:
    a, b, sigma = rng.normal(), rng.normal(0, 0.5), rng.uniform(0.2, 1.5)
    u, x, group = rng.normal(0, sigma, 6), rng.normal(1, 1, 18), np.repeat(np.arange(6), 3)
    y = rng.binomial(25, special.expit(a + b * x + u[group]))
    return {"a": a, "b": b, "sigma": sigma, "u[1]": u[0]}, {"x": x, "group": group + 1, "y": y}


def ranks_of(code: str, simulations: list[tuple[dict, dict]]) -> dict[str, np.ndarray]:
    truths, datasets = zip(*simulations, strict=True)
    with warnings.catch_warnings():
        # A failed fit would bias the ranks. So few draws always have a low ESS.
        warnings.simplefilter("error", jb.JagsBridgeWarning)
        warnings.simplefilter("ignore", jb.ConvergenceWarning)
        fits = jb.jags_many(datasets, list(truths[0]), model_code=code, seed=1, **SETTINGS)
    draws = [fit.to_dataframe() for fit in fits]
    return {
        node: np.array([(own[node] < truth[node]).sum() for own, truth in zip(draws, truths, strict=True)])
        for node in truths[0]
    }


def main(n_fits: int = 500) -> int:
    rng, p_values = np.random.default_rng(1), []
    for simulate, code in ((normal, NORMAL), (poisson, POISSON), (binomial, BINOMIAL)):
        for node, ranks in ranks_of(code, [simulate(rng) for _ in range(n_fits)]).items():
            counts = np.bincount(ranks * N_BINS // N_RANKS, minlength=N_BINS)
            p_values.append(stats.chisquare(counts).pvalue)
            print(f"{simulate.__name__:9} {node:6} p = {p_values[-1]:.3f}  ranks by tenth: {counts}")
    is_uniform = min(p_values) > FALSE_ALARM / len(p_values)
    print("The ranks are uniform." if is_uniform else "The ranks are NOT uniform.")
    return int(not is_uniform)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
