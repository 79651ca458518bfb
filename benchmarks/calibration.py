"""Simulation-based calibration: when NumPy draws the truth from the prior, its rank among the posterior
draws is uniform. Exits with status 1 if it is not.

python -m benchmarks.calibration [CASE ...] [--replicates N] [--seed N]
"""

import argparse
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
OCCUPANCY = """model {
  mean.psi ~ dbeta(3, 3); beta ~ dnorm(0, 1); mean.p ~ dbeta(3, 3); alpha ~ dnorm(0, 1)
  for (i in 1:M) {
    z[i] ~ dbern(psi[i])
    logit(psi[i]) <- logit(mean.psi) + beta * forest[i]
    for (j in 1:J) {
      y[i, j] ~ dbern(z[i] * p[i, j])
      logit(p[i, j]) <- logit(mean.p) + alpha * wind[i, j]
    }
  }
  N.occ <- sum(z[])
}"""
CJS = """model {
  mean.phi ~ dbeta(6, 3); sigma ~ dunif(0.2, 1); mean.p ~ dbeta(4, 4)
  for (t in 1:(T - 1)) {
    epsilon[t] ~ dnorm(0, pow(sigma, -2))
    logit(phi[t]) <- logit(mean.phi) + epsilon[t]
  }
  for (i in 1:nind) {
    z[i, f[i]] <- 1
    for (t in (f[i] + 1):T) {
      z[i, t] ~ dbern(mu1[i, t])
      mu1[i, t] <- phi[t - 1] * z[i, t - 1]
      y[i, t] ~ dbern(mu2[i, t])
      mu2[i, t] <- mean.p * z[i, t]
    }
    years[i] <- sum(z[i, f[i]:T])
  }
  n.alive <- sum(z[, T]); n.years <- sum(years[])
}"""
N_MIXTURE = """model {
  beta0 ~ dnorm(1, 4); beta1 ~ dnorm(0, 4); mean.p ~ dbeta(5, 5); alpha ~ dnorm(0, 1)
  for (i in 1:M) {
    N[i] ~ dpois(lambda[i])
    log(lambda[i]) <- beta0 + beta1 * cover[i]
    for (j in 1:J) {
      C[i, j] ~ dbin(p[i, j], N[i])
      logit(p[i, j]) <- logit(mean.p) + alpha * wind[i, j]
    }
  }
  Ntotal <- sum(N[])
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


def occupancy(rng: Generator, sites: int = 40, visits: int = 3) -> tuple[dict, dict]:
    mean_psi, beta, mean_p, alpha = rng.beta(3, 3), rng.normal(), rng.beta(3, 3), rng.normal()
    forest, wind = rng.normal(size=sites), rng.uniform(-1, 1, (sites, visits))
    z = rng.binomial(1, special.expit(special.logit(mean_psi) + beta * forest))
    y = rng.binomial(1, z[:, None] * special.expit(special.logit(mean_p) + alpha * wind)).astype(float)
    y[::5, -1] = np.nan
    truth = {"mean.psi": mean_psi, "beta": beta, "mean.p": mean_p, "alpha": alpha, "N.occ": z.sum()}
    return truth, {"y": y, "forest": forest, "wind": wind, "M": sites, "J": visits}


def cjs(rng: Generator, marked: int = 10, occasions: int = 5) -> tuple[dict, dict]:
    mean_phi, sigma, mean_p = rng.beta(6, 3), rng.uniform(0.2, 1), rng.beta(4, 4)
    epsilon = rng.normal(0, sigma, occasions - 1)
    phi = special.expit(special.logit(mean_phi) + epsilon)
    first = np.repeat(np.arange(occasions - 1), marked)
    is_first = np.arange(occasions) == first[:, None]
    z = is_first.copy()
    for t in range(1, occasions):
        z[:, t] |= z[:, t - 1] & (rng.random(len(first)) < phi[t - 1])
    y = is_first | (z & (rng.random(z.shape) < mean_p))
    truth = {"mean.phi": mean_phi, "sigma": sigma, "mean.p": mean_p, "epsilon[1]": epsilon[0]}
    truth |= {"n.alive": z[:, -1].sum(), "n.years": z.sum()}
    return truth, {"y": y, "f": first + 1, "nind": len(first), "T": occasions}


def n_mixture(rng: Generator, sites: int = 25, visits: int = 3) -> tuple[dict, dict]:
    beta0, beta1, mean_p, alpha = rng.normal(1, 0.5), rng.normal(0, 0.5), rng.beta(5, 5), rng.normal()
    cover, wind = rng.uniform(-1, 1, sites), rng.uniform(-1, 1, (sites, visits))
    abundance = rng.poisson(np.exp(beta0 + beta1 * cover))
    counts = rng.binomial(abundance[:, None], special.expit(special.logit(mean_p) + alpha * wind))
    truth = {"beta0": beta0, "beta1": beta1, "mean.p": mean_p, "alpha": alpha, "Ntotal": abundance.sum()}
    return truth, {"C": counts, "cover": cover, "wind": wind, "M": sites, "J": visits}


CASES = {
    "normal": (normal, NORMAL),
    "poisson": (poisson, POISSON),
    "binomial": (binomial, BINOMIAL),
    "occupancy": (occupancy, OCCUPANCY),
    "cjs": (cjs, CJS),
    "n_mixture": (n_mixture, N_MIXTURE),
}


def rank(truth: float, draws: np.ndarray, rng: Generator) -> int:
    """A count ties with its draws, and its rank is uniform only if the ties are broken at random."""
    return int((draws < truth).sum() + rng.integers((draws == truth).sum() + 1))


def ranks_of(
    code: str, simulations: list[tuple[dict, dict]], rng: Generator, seed: int
) -> dict[str, np.ndarray]:
    truths, datasets = zip(*simulations, strict=True)
    with warnings.catch_warnings():
        # A failed fit would bias the ranks. So few draws always have a low ESS.
        warnings.simplefilter("error", jb.JagsBridgeWarning)
        warnings.simplefilter("ignore", jb.ConvergenceWarning)
        fits = jb.jags_many(datasets, list(truths[0]), model_code=code, seed=seed, **SETTINGS)
    draws = [fit.to_dataframe() for fit in fits]
    return {
        node: np.array(
            [rank(truth[node], own[node].to_numpy(), rng) for own, truth in zip(draws, truths, strict=True)]
        )
        for node in truths[0]
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--replicates", type=int, default=500, help="fits per case; default: 500")
    parser.add_argument("--seed", type=int, default=1, help="of the data and the fits; default: 1")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    p_values = []
    for name in arguments.cases or CASES:
        # Each case has its own stream, so that it gives the same ranks when run alone.
        (simulate, code), rng = CASES[name], np.random.default_rng([arguments.seed, *name.encode()])
        simulations = [simulate(rng) for _ in range(arguments.replicates)]
        for node, ranks in ranks_of(code, simulations, rng, arguments.seed).items():
            counts = np.bincount(ranks * N_BINS // N_RANKS, minlength=N_BINS)
            p_values.append(stats.chisquare(counts).pvalue)
            print(f"{name:9} {node:10} p = {p_values[-1]:.3f}  ranks by tenth: {counts}")
    is_uniform = min(p_values) > FALSE_ALARM / len(p_values)
    print("The ranks are uniform." if is_uniform else "The ranks are NOT uniform.")
    return int(not is_uniform)


if __name__ == "__main__":
    sys.exit(main())
