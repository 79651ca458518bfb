"""Fits a case, and says what is wrong with its draws."""

import re
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from arviz_stats.base import array_stats

import jagsbridge as jb
from benchmarks.sweep.case import CONSTANTS, Case, statements
from benchmarks.sweep.reference import Points, reference, run_model

SAMPLERS_BY_MODULE = {
    "base": "Finite RealSlicer DiscreteSlicer MSlicer",
    "bugs": "BinomSlicer Censored ConjugateBeta ConjugateDirichlet ConjugateGamma ConjugateNormal "
    "ConjugateMNormal ConjugateWishart ShiftedCount ShiftedMultiNomial DirichletMetropolis "
    "MNormalMetropolis RealDSum DiscreteDSum DMultiDSum Sum",
    "glm": "Generic Generic-Gibbs ScaledGamma ScaledWishart",
    "mix": "DirichletCat",
}
ALLOWED = [f"{module}::{name}" for module, names in SAMPLERS_BY_MODULE.items() for name in names.split()]
# Each way of fitting, and its value of `optimize`.
WAYS = {"optimized": True, "as-written": False}

# A right sampler exceeds this once in 26 million comparisons.
LARGEST_Z = 5.5
# A fit is lengthened until it has the ESS wanted, at which a shift of 0.12 sd fails.
N_CHAINS, DRAWS_PER_CHAIN, THINNING = 2, 3000, (1, 5, 25, 125)
WANTED_ESS, LEAST_ESS = 2000, 300


@dataclass(frozen=True)
class Verdict:
    case: Case
    way: str
    samplers: set[str]
    faults: list[str]
    is_refused: bool = False

    def __str__(self) -> str:
        heading = f"  {self.way}, by {', '.join(sorted(self.samplers)) or 'no sampler'}"
        return "\n    ".join([f"{self.case.name}\n{heading}", *self.faults])


def samplers_in(fit: jb.Fit) -> set[str]:
    indented = re.match(r".*\n((?: .*\n)*)", fit.explain())[1]
    return set(re.findall(r"^ +(\w+::[\w-]+):", indented, re.MULTILINE))


def fit_case(case: Case, way: str, data: dict, **settings) -> jb.Fit:
    needs_mix = case.group == "mix" or "dbetabin" in case.model or "dnormmix" in case.model
    with warnings.catch_warnings(action="ignore", category=jb.JagsBridgeWarning):
        return jb.jags(
            CONSTANTS | data,
            [name for name in case.nodes if name not in data],
            model_code=case.code,
            optimize=WAYS[way],
            modules="mix" if needs_mix else (),
            dic=False,
            n_jobs=1,
            progress=False,
            **settings,
        )


def posterior_draws(case: Case, way: str, seed: int, thin: int) -> tuple[jb.Fit, dict]:
    """The draws of each node, with chains and draws as the last two axes."""
    burn_in = 500 * thin
    length = {"n_iter": burn_in + DRAWS_PER_CHAIN * thin, "n_burnin": burn_in, "n_thin": thin}
    fit = fit_case(case, way, case.observed, n_chains=N_CHAINS, inits=case.inits, seed=seed, **length)
    return fit, {name: np.moveaxis(v.values, (0, 1), (-2, -1)) for name, v in fit.idata.posterior.items()}


def joint_draws(case: Case, way: str, seed: int) -> tuple[jb.Fit, dict]:
    """Geweke's test: replicates that start in the joint distribution must stay in it. Each is a chain."""
    truth = run_model(case.model, {}, case.replicates, np.random.default_rng(seed)).values
    inits = {s.name: np.moveaxis(truth[s.name], -1, 0) for s in statements(case.model) if s.family}
    data = {name: inits.pop(name) for name in case.observed}
    # While a sampler is being tuned, it need not preserve the distribution.
    fit = fit_case(case, way, data, n_chains=1, inits=inits, seed=seed, n_iter=100, n_burnin=0, n_adapt=0)
    draws = {name: node.values[0] for name, node in fit.idata.posterior.items()}
    draws |= {name: np.array([y] * fit.idata.posterior.sizes["draw"]) for name, y in data.items()}
    return fit, {name: np.moveaxis(own, (1, 0), (-2, -1)) for name, own in draws.items()}


def effective_size(series: np.ndarray) -> float:
    n_chains = len(series)
    if n_chains > N_CHAINS and np.ptp(series) > 0:
        # Replicates are independent but differ in their data, which ArviZ would take for poor mixing.
        return n_chains * series.var() / series.mean(axis=1).var()
    return float(array_stats.ess(series, method="mean"))


def cells(draws: dict, right: Points) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The label, the draws and the reference's values of every scalar."""
    for name, got in draws.items():
        values = np.asarray(right.values[name], float)
        for index in np.ndindex(got.shape[:-2]):
            yield name + (str([k + 1 for k in index]) if index else ""), got[index], values[index]


def compare(draws: dict, right: Points) -> tuple[list[str], float]:
    """The faults and the least ESS of each scalar's mean and square, and of the product of each pair."""
    weights = right.weights
    has_mass = weights > 1e-12
    weights, scores, figures = weights[has_mass], {}, {}
    for label, got, values in cells(draws, right):
        if not np.isfinite(got).all():
            return [f"{label} has draws of {got[~np.isfinite(got)][0]}"], np.inf
        values = values[has_mass]
        mean = weights @ values
        sd = np.sqrt(weights @ (values - mean) ** 2)
        figures[label] = f"{label} is {got.mean():.4g} ± {got.std():.3g}, not {mean:.4g} ± {sd:.3g}"
        # Scores are squashed, since a z-score needs moments that a long tail lacks.
        low, middle, high = np.quantile(values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
        scores[label] = [np.tanh((own - middle) / (high - low or 1)) for own in (got, values)]

    misses, least_ess = [], np.inf
    for labels in [*((label,) for label in scores), *combinations_with_replacement(scores, 2)]:
        got, values = (np.prod([scores[label][side] for label in labels], axis=0) for side in (0, 1))
        mean = weights @ values
        squares = (values - mean) ** 2
        ess = effective_size(got)
        # The larger variance is fair both to a stuck chain and to a rare count.
        variance = max(got.var(), weights @ squares, 1e-12) / ess + right.is_random * (weights**2 @ squares)
        least_ess = min(least_ess, ess)
        if not (z := abs(got.mean() - mean) / np.sqrt(variance)) <= LARGEST_Z:
            misses.append((z, labels))
    faults = [
        f"z = {z:.1f} for {' * '.join(labels)}: {'; '.join(map(figures.get, dict.fromkeys(labels)))}"
        for z, labels in sorted(misses, reverse=True)[:2]
    ]
    if right.is_random and (reference_ess := 1 / (weights @ weights)) < WANTED_ESS:
        faults.append(f"the reference's ESS of {reference_ess:.0f} is too low to judge")
    return faults, least_ess


def judge_way(case: Case, way: str, right: Points, seed: int) -> Verdict:
    for thin in THINNING:
        try:
            if case.replicates:
                fit, draws = joint_draws(case, way, seed)
            else:
                fit, draws = posterior_draws(case, way, seed, thin)
        except Exception as error:
            if case.may_be_refused and isinstance(error, jb.ModelError | jb.DataError):
                return Verdict(case, way, set(), [], is_refused=True)
            return Verdict(case, way, set(), [f"{type(error).__name__}: {error}"])
        faults, ess = compare(draws, right)
        if ess >= WANTED_ESS or case.replicates:
            break
    if ess < LEAST_ESS:
        faults.append(f"an ESS of {ess:.0f} is too low to judge")
    samplers = samplers_in(fit)
    faults += [f"{name} is not allowed" for name in sorted(samplers.difference(ALLOWED))]
    return Verdict(case, way, samplers, faults)


def judge(case: Case, ways=tuple(WAYS), seed: int = 1) -> list[Verdict]:
    right, ways = reference(case), [way for way in ways if WAYS[way] or not case.needs_rewrites]
    return [judge_way(case, way, right, zlib.crc32(f"{seed} {way} {case.name}".encode())) for way in ways]
