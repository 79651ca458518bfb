"""How often `ppc` and `plot_ppc` reject true models, and how often `ppc` rejects wrong ones.

Exits with status 1 if over 10% of true models' p-values, or of their points, are outside their 95% limits.

python -m benchmarks.predictive_checks [--simulations N] [--seed N]
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.random import Generator
from scipy.special import expit

import jagsbridge as jb

MOST_OUTSIDE = 0.1
# Of each wrong model, there is one simulation for this many of the true ones.
TRUE_PER_WRONG = 5

PRIORS = "a ~ dnorm(0, 0.1); b ~ dnorm(0, 0.1); s ~ dunif(0, 10)"
NORMAL = "for (i in 1:N) { y[i] ~ dnorm(a + b * x[i], 1 / s^2) }"
POISSON = "for (i in 1:N) { y[i] ~ dpois(exp(a + b * x[i])) }"
BINOMIAL = "for (i in 1:N) { y[i] ~ dbin(ilogit(a + b * x[i]), 12) }"
BINARY = "for (i in 1:N) { y[i] ~ dbern(ilogit(a + b * x[i])) }"
CATEGORICAL = "for (i in 1:N) { y[i] ~ dcat(c(1, exp(a + b * x[i]), 1)) }"
MIXED = """for (i in 1:N) { y[i] ~ dbern(ilogit(a + u[id[i]])) }
    for (j in 1:J) { u[j] ~ dnorm(0, 1 / s^2) }"""
OCCUPANCY = """psi ~ dunif(0, 1); p ~ dunif(0, 1)
    for (i in 1:N) { z[i] ~ dbern(psi); for (j in 1:J) { y[i, j] ~ dbern(z[i] * p) } }"""
CENSORED = "for (i in 1:N) { late[i] ~ dinterval(y[i], limit[i]); y[i] ~ dexp(exp(a + b * x[i])) }"

X = np.linspace(-1.5, 1.5, 100)
MANY_X = np.linspace(-1.5, 1.5, 300)


def categories(rng: Generator, log_odds: np.ndarray) -> dict[str, Any]:
    """The second of three categories has these log odds against each of the others."""
    scores = np.outer(log_odds, [0, 1, 0]) + rng.gumbel(size=(len(log_odds), 3))
    return {"x": MANY_X, "y": scores.argmax(axis=1) + 1}


def subjects(rng: Generator) -> dict[str, Any]:
    subject = np.repeat(np.arange(60), 4)
    return {"id": subject + 1, "y": rng.binomial(1, expit(rng.normal(0, 2, 60)[subject]))}


def sites(rng: Generator, detection: Any) -> dict[str, Any]:
    return {"y": rng.binomial(1, rng.binomial(1, 0.7, (100, 1)) * detection, (100, 6))}


def censored(rng: Generator, times: np.ndarray) -> dict[str, Any]:
    """The limit of an event is its own time, as in most tables."""
    ends = rng.uniform(0, 3, len(times))
    late = times > ends
    return {"x": X, "y": np.where(late, np.nan, times), "late": late, "limit": np.minimum(times, ends)}


type Case = tuple[str, Callable[[Generator], dict[str, Any]]]

TRUE: dict[str, Case] = {
    "normal": (NORMAL, lambda rng: {"x": X, "y": rng.normal(1 + X)}),
    "Poisson": (POISSON, lambda rng: {"x": X, "y": rng.poisson(np.exp(1 + X / 2))}),
    "binomial": (BINOMIAL, lambda rng: {"x": X, "y": rng.binomial(12, expit(X))}),
    "categorical": (CATEGORICAL, lambda rng: categories(rng, MANY_X)),
    "binary mixed": (MIXED, subjects),
    "occupancy": (OCCUPANCY, lambda rng: sites(rng, 0.4)),
    "censored": (CENSORED, lambda rng: censored(rng, rng.exponential(np.exp(X / 2)))),
}
WRONG: dict[str, Case] = {
    "an outlier of 6 sds": (NORMAL, lambda rng: {"x": X, "y": np.append(rng.normal(X[:-1]), X[-1] + 6)}),
    "clumps 5 sds apart": (NORMAL, lambda rng: {"x": X, "y": rng.normal(X + 5 * rng.binomial(1, 0.5, 100))}),
    "a missed curve": (NORMAL, lambda rng: {"x": X, "y": rng.normal(X + X**2)}),
    "twice Poisson's variance": (POISSON, lambda rng: {"x": X, "y": rng.negative_binomial(3, 0.5, 100)}),
    "20% more zeros": (POISSON, lambda rng: {"x": X, "y": rng.poisson(3 * rng.binomial(1, 0.8, 100))}),
    "a missed curve, binary": (BINARY, lambda rng: {"x": MANY_X, "y": rng.binomial(1, expit(MANY_X**2 - 1))}),
    "a missed curve, categorical": (CATEGORICAL, lambda rng: categories(rng, MANY_X**2)),
    "uneven detection": (OCCUPANCY, lambda rng: sites(rng, rng.beta(1, 1, (100, 1)))),
    "a rising hazard": (CENSORED, lambda rng: censored(rng, rng.weibull(2, 100))),
}


def fitted(case: Case, rng: Generator) -> jb.Fit:
    code, simulate = case
    options = {"n_chains": 2, "n_iter": 600, "n_jobs": 1, "progress": False, "seed": int(rng.integers(2**31))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jb.ConvergenceWarning)
        return jb.jags(simulate(rng), "a", model_code=f"model {{ {code}; {PRIORS} }}", **options)


def is_outside(figure: Figure) -> np.ndarray:
    """For each point of the figure that has a bar, whether it lies beyond it."""
    found = []
    for panel in figure.axes:
        if panel.collections:
            low, high = np.array(panel.collections[0].get_segments())[:, :, 1].T
            points = np.asarray(panel.collections[-1].get_offsets())[:, 1]
            found.append((points < low) | (points > high))
    pyplot.close(figure)
    return np.concatenate(found)


def false_alarms(n_simulations: int, rng: Generator) -> pd.DataFrame:
    """For each true model, the numbers of p-values and of points, and of those outside their limits."""
    rows = []
    for number in range(n_simulations):
        name = list(TRUE)[number % len(TRUE)]
        fit = fitted(TRUE[name], rng)
        p_value, points = fit.ppc().p_value, is_outside(fit.plot_ppc())
        rows.append((name, 1, not 0.025 <= p_value <= 0.975, len(points), points.sum()))
    columns = ["model", "p-values", "p-values outside", "points", "points outside"]
    return pd.DataFrame(rows, columns=columns).groupby("model", sort=False).sum()


def power(n_simulations: int, rng: Generator) -> pd.DataFrame:
    """For each wrong model, the share of p-values below 0.05, by default and with Freeman-Tukey."""
    rows = []
    for name, case in WRONG.items():
        for _ in range(n_simulations):
            fit = fitted(case, rng)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*single outcomes")
                rows.append(
                    (name, fit.ppc().p_value < 0.05, fit.ppc(statistic="freeman-tukey").p_value < 0.05)
                )
    return pd.DataFrame(rows, columns=["data", "default", "freeman-tukey"]).groupby("data", sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    table = false_alarms(options.simulations, rng)
    shares = {kind: table[f"{kind} outside"].sum() / table[kind].sum() for kind in ("p-values", "points")}
    print(table, *(f"{share:.1%} of the {kind} are outside." for kind, share in shares.items()), sep="\n")
    print(power(max(1, options.simulations // TRUE_PER_WRONG), rng))
    sys.exit(int(max(shares.values()) > MOST_OUTSIDE))


if __name__ == "__main__":
    main()
