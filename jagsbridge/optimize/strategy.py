"""Which rewrites a model gets, and which samplers then suit it."""

import numpy as np
from numpy.random import Generator

from jagsbridge.model.samplers import BLOCK_SAMPLERS, MOST_EXACT_TRIALS, samplers_to_avoid
from jagsbridge.optimize.coefficients import Coefficients, find_coefficients
from jagsbridge.optimize.compress import compress_normals
from jagsbridge.optimize.counts import rewrite_counts
from jagsbridge.optimize.curvature import Curvature, approximate
from jagsbridge.optimize.decorrelate import decorrelate
from jagsbridge.optimize.defer import drop_unneeded
from jagsbridge.optimize.draft import Version
from jagsbridge.optimize.merge import merge_rows
from jagsbridge.optimize.verify import N_PROBES

# What glm::Generic spends on one binary trial, over what slice sampling spends on one pooled row for one coefficient.
_TRIAL_COST = 2.0


def rewritten(original: Version, chosen: frozenset[str], rng: Generator) -> tuple[Version, tuple[str, ...]]:
    """The fastest equivalent model that we know, and the samplers that it should not use."""
    has_blocks = samplers_to_avoid(original.program, original.graph) != BLOCK_SAMPLERS
    version = compress_normals(merge_rows(original))
    coefficients = find_coefficients(version.graph)
    if coefficients and not (has_blocks and _needs_blocks(coefficients)):
        curvature = approximate(coefficients)
        if not (has_blocks and _blocks_are_cheaper(coefficients, curvature)):
            n_draws = len(next(iter(version.point.values())))
            is_free = all(prior.block.name in chosen for prior in coefficients.priors)
            movable = is_free | (np.arange(n_draws) >= n_draws - N_PROBES)
            version = decorrelate(version, coefficients, curvature, movable, rng)
            return drop_unneeded(rewrite_counts(compress_normals(version))), BLOCK_SAMPLERS
    if has_blocks and samplers_to_avoid(version.program, version.graph) == BLOCK_SAMPLERS:
        version = compress_normals(merge_rows(original, MOST_EXACT_TRIALS))
    version = drop_unneeded(version)
    return version, samplers_to_avoid(version.program, version.graph)


def _has_normal_priors(coefficients: Coefficients) -> bool:
    relations = (prior.block.stochastic for prior in coefficients.priors)
    return all(
        relation.distribution in ("dnorm", "dmnorm") and not (relation.lower or relation.upper)
        for relation in relations
    )


def _needs_blocks(coefficients: Coefficients) -> bool:
    """Whether the glm module would remove correlations that a change of coordinates leaves."""
    if not coefficients.is_whole_story:
        return _has_normal_priors(coefficients) or not _has_only_other_priors(coefficients)
    if not any(regression.family == "dnorm" for regression in coefficients.regressions):
        return len(coefficients.grouped) > 1
    # With one precision, the directions that decorrelate a normal regression do not depend on its value.
    precisions = {regression.block.stochastic.arguments[-1] for regression in coefficients.regressions}
    is_single = len(precisions) == 1 and all(
        np.ptp(cells) == 0
        for r in coefficients.regressions
        for ref, cells in r.block.reads
        if ref in precisions
    )
    is_fixed = all(prior.is_fixed_normal for prior in coefficients.priors) or not _has_normal_priors(
        coefficients
    )
    return bool(coefficients.grouped) or not (is_single and is_fixed)


def _has_only_other_priors(coefficients: Coefficients) -> bool:
    return not any(
        block.stochastic.distribution.startswith(("dnorm", "dmnorm"))
        for block in coefficients.graph.parameters
    )


def _blocks_are_cheaper(coefficients: Coefficients, curvature: Curvature) -> bool:
    """Compare the time for one effective draw. Polya-Gamma augmentation mixes worse the rarer the events."""
    if not _has_normal_priors(coefficients) or any(r.family == "dnorm" for r in coefficients.regressions):
        return False
    trials = np.concatenate([regression.trials for regression in coefficients.regressions])
    eta = np.abs(np.concatenate(curvature.predictors)) + 1e-6
    efficiency = (trials / np.cosh(np.minimum(eta, 50) / 2) ** 2 / 4).sum() / (
        trials * np.tanh(eta / 2) / (2 * eta)
    ).sum()
    is_pooled = (
        all(regression.inverse_link == "ilogit" for regression in coefficients.regressions)
        and len(trials) > 4 * coefficients.count
    )
    slices = (
        len(trials) * (coefficients.is_global.sum() + len(coefficients.grouped)) * (1 if is_pooled else 3)
    )
    return bool(_TRIAL_COST * trials.sum() * (2 - efficiency) / efficiency < slices)
