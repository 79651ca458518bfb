"""Effective draws per second beside PyMC with nutpie, whose models are summed out and non-centred by hand.

Set NUTPIE_PYTHON to a Python that has pymc, nutpie and numba. Both run 2 chains and keep 2,000 draws of each.
"""

import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from scipy.special import expit

import jagsbridge as jb
from benchmarks import general_cases, speed_cases
from benchmarks.speed import agree, measure, median_rate
from benchmarks.speed_cases import Case
from benchmarks.speed_peers import by_node

PYTHON = os.environ.get("NUTPIE_PYTHON", "python3")
PRIORS = "for (k in 1:2) { a[k] ~ dnorm(0, 0.1); b[k] ~ dnorm(0, 0.1) }"


def occupancy(rng, sites=400, visits=4):
    forest, wind = rng.normal(size=sites), rng.normal(size=(sites, visits))
    z = rng.binomial(1, expit(0.3 + forest))
    y = rng.binomial(1, z[:, None] * expit(-0.3 - 0.7 * wind))
    code = f"""model {{
      for (i in 1:N) {{
        z[i] ~ dbern(ilogit(b[1] + b[2] * forest[i]))
        for (j in 1:J) {{ y[i, j] ~ dbern(z[i] * ilogit(a[1] + a[2] * wind[i, j])) }}
      }}
      {PRIORS}
    }}"""
    return Case(code, {"y": y, "forest": forest, "wind": wind, "N": sites, "J": visits}, ["a", "b"])


def n_mixture(rng, sites=200, visits=3):
    forest, wind = rng.normal(size=sites), rng.normal(size=(sites, visits))
    y = rng.binomial(rng.poisson(np.exp(0.8 + 0.5 * forest))[:, None], expit(-0.1 - 0.7 * wind))
    code = f"""model {{
      for (i in 1:N) {{
        n[i] ~ dpois(exp(b[1] + b[2] * forest[i]))
        for (j in 1:J) {{ y[i, j] ~ dbin(ilogit(a[1] + a[2] * wind[i, j]), n[i]) }}
      }}
      {PRIORS}
    }}"""
    return Case(code, {"y": y, "forest": forest, "wind": wind, "N": sites, "J": visits}, ["a", "b"])


def cjs(rng, animals=400, occasions=7):
    mass, times = rng.normal(size=animals), np.arange(1, occasions + 1)
    first = rng.integers(1, occasions, animals)[:, None]
    alive = (times >= first) & (times < first + rng.geometric(1 - expit(1 + 0.6 * mass))[:, None])
    y = (times == first) | (alive & (rng.random(alive.shape) < 0.5))
    code = """model {
      for (i in 1:N) {
        logit(phi[i]) <- b[1] + b[2] * mass[i]
        z[i, first[i]] <- 1
        for (t in (first[i] + 1):T) { z[i, t] ~ dbern(phi[i] * z[i, t - 1]); y[i, t] ~ dbern(p * z[i, t]) }
      }
      for (k in 1:2) { b[k] ~ dnorm(0, 0.1) }
      p ~ dunif(0, 1)
    }"""
    return Case(code, {"y": y, "mass": mass, "first": first[:, 0], "N": animals, "T": occasions}, ["b", "p"])


def logistic_glmm(rng, n=5000, groups=50):
    group, x = rng.integers(groups, size=n), rng.normal(size=n)
    y = rng.binomial(1, expit(-0.4 + 0.6 * x + rng.normal(0, 0.7, groups)[group]))
    code = """model {
      for (i in 1:N) { y[i] ~ dbern(ilogit(b[1] + b[2] * x[i] + u[group[i]])) }
      for (j in 1:J) { u[j] ~ dnorm(0, sigma^-2) }
      for (k in 1:2) { b[k] ~ dnorm(0, 0.1) }
      sigma ~ dunif(0, 5)
    }"""
    return Case(code, {"y": y, "x": x, "group": group + 1, "N": n, "J": groups}, ["b", "sigma"])


CASES = [occupancy, n_mixture, cjs, general_cases.meta_analysis, logistic_glmm]


def run_jagsbridge(case, seed):
    began = time.perf_counter()
    fit = jb.jags(case.data, case.params, model_code=case.code, n_chains=2, n_iter=4000, n_thin=1, seed=seed)
    return time.perf_counter() - began, by_node(
        {name: fit.idata.posterior[name].values for name in case.params}
    )


def nutpie_runner(name, sampling_seconds):
    """Each run has a new process. Its imports do not count, and compilers' caches on disk stay warm."""

    def run(case, seed):
        with tempfile.TemporaryDirectory() as folder:
            data, result = Path(folder, "data.npz"), Path(folder, "result.npz")
            np.savez(data, **case.data)
            script = Path(__file__).with_name("nutpie_models.py")
            subprocess.run([PYTHON, script, name, data, result, str(seed)], check=True)
            found = dict(np.load(result))
        sampling_seconds.append(float(found["sampling_seconds"]))
        return float(found["seconds"]), by_node({param: found[param] for param in case.params})

    return run


def main():
    warnings.simplefilter("ignore", jb.JagsBridgeWarning)
    measure(run_jagsbridge, speed_cases.build(speed_cases.growth), 0)
    print(
        "| Model | jagsbridge | nutpie, whole | nutpie, sampling only | Ratio, whole | Ratio, sampling only |"
    )
    ratios = []
    for make in CASES:
        case, sampling_seconds = speed_cases.build(make), []
        ours = [measure(run_jagsbridge, case, seed) for seed in (1, 2, 3)]
        theirs = [measure(nutpie_runner(make.__name__, sampling_seconds), case, seed) for seed in (1, 2, 3)]
        sampling = median(
            result.ess / seconds for result, seconds in zip(theirs, sampling_seconds, strict=True)
        )
        rates = (median_rate(ours), median_rate(theirs), sampling)
        ratios.append((rates[0] / rates[1], rates[0] / rates[2]))
        cells = [
            make.__name__,
            *(f"{rate:,.0f}" for rate in rates),
            *(f"{ratio:.2f}" for ratio in ratios[-1]),
        ]
        print(f"| {' | '.join(cells)} |{'' if agree(theirs, ours) else ' The means differ.'}", flush=True)
    whole, sampling_only = map(geometric_mean, zip(*ratios, strict=True))
    print(f"Geometric means: {whole:.2f} and {sampling_only:.2f}")


if __name__ == "__main__":
    main()
