"""Which rewrites a model gets, and which samplers then suit it.

The main choice is between the glm module's block sampler, where it is exact, and one-at-a-time
samplers in decorrelated coordinates.
"""

import numpy as np

from jagsbridge.bugs.tree import ancestors_of
from jagsbridge.model.graph import inputs_to
from jagsbridge.optimize.coefficients import Coefficients, find_coefficients
from jagsbridge.optimize.curvature import Curvature, approximate
from jagsbridge.optimize.draft import Version
from jagsbridge.optimize.rewrites.choices import spell_out_choices
from jagsbridge.optimize.rewrites.compress import compress_normals
from jagsbridge.optimize.rewrites.counts import LEAST_ROWS_PER_GROUP, rewrite_counts
from jagsbridge.optimize.rewrites.decorrelate import decorrelate
from jagsbridge.optimize.rewrites.merge import drop_empty_rows, merge_rows
from jagsbridge.optimize.rewrites.prune import drop_unneeded
from jagsbridge.optimize.rewrites.restate import has_tiny_weights, restate_predictors
from jagsbridge.optimize.rewrites.units import rescale, with_starts_at_scale
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.samplers.choice import blocks_are_exact
from jagsbridge.plan.samplers.table import MOST_EXACT_TRIALS, NORMALS

_BLOCK_OUTCOMES = ("dnorm", "dmnorm", "dbern", "dbin", "dordered.probit")
# Measured times for one effective draw, in units of slice sampling one coefficient over one pooled row.
_BLOCK_TRIAL_COST = 1.3
_UNPOOLED_ROW_COST = 3


def rewritten(original: Version, chosen: frozenset[str], verifier: Verifier) -> tuple[Version, bool]:
    """The fastest equivalent model that we know, and whether the block sampler suits it."""
    apply = verifier.apply
    original = apply(drop_empty_rows, apply(spell_out_choices, original))
    has_blocks = _can_use_blocks(original)
    version, coefficients = _condensed(original, np.inf, chosen, verifier)
    if coefficients:
        curvature = approximate(coefficients, verifier.location(version).centre)
        is_awkward = curvature.is_ill_conditioned or any(map(has_tiny_weights, coefficients.regressions))
        suits_blocks = _needs_blocks(coefficients) or _blocks_are_cheaper(coefficients, curvature)
        if not (has_blocks and suits_blocks) or curvature.is_ill_conditioned:
            version = apply(decorrelate, version, coefficients, curvature, chosen, verifier.rng)
            version = apply(restate_predictors, version) if is_awkward else version
            version = apply(rewrite_counts, apply(compress_normals, version))
            return _tidied(version, verifier), not coefficients.is_whole_story
    if has_blocks and not _can_use_blocks(version):
        version, coefficients = _condensed(original, MOST_EXACT_TRIALS, chosen, verifier)
    if coefficients and coefficients.other_predictors and not coefficients.grouped:
        # The block sampler may not reach these predictors, and is none the worse for new coordinates.
        curvature = approximate(coefficients, verifier.location(version).centre)
        version = apply(decorrelate, version, coefficients, curvature, chosen, verifier.rng)
    if coefficients and any(map(has_tiny_weights, coefficients.regressions)):
        version = apply(restate_predictors, version)
    return _tidied(version, verifier), True


def _condensed(
    version: Version, most_trials: float, chosen: frozenset[str], verifier: Verifier
) -> tuple[Version, Coefficients | None]:
    """The model with as few rows as it can have, and its regression coefficients."""
    version = verifier.apply(compress_normals, verifier.apply(merge_rows, version, most_trials))
    version = with_starts_at_scale(version, verifier.location(version), chosen)
    return version, find_coefficients(version.graph)


def _tidied(version: Version, verifier: Verifier) -> Version:
    version = verifier.apply(drop_unneeded, version)
    return verifier.apply(rescale, version, verifier.location_in(version))


def _can_use_blocks(version: Version) -> bool:
    graph = version.graph
    latent = (block for block in graph.parameters if block.distribution.discrete)
    outcomes = [block for block in (*graph.observed, *latent) if block.family in _BLOCK_OUTCOMES]
    parents = ancestors_of(inputs_to(outcomes), version.program.model, through_random=False)
    has_normals = any(block.family in NORMALS and block.name in parents for block in graph.parameters)
    return has_normals and blocks_are_exact(graph)


def _fit_one_block(coefficients: Coefficients) -> bool:
    blocks = (prior.block for prior in coefficients.priors)
    return all(block.family in NORMALS and not block.stochastic.bounds_letter for block in blocks)


def _needs_blocks(coefficients: Coefficients) -> bool:
    """Whether the block sampler would remove correlations that a fixed change of coordinates leaves."""
    if not coefficients.is_whole_story or len(coefficients.grouped) > 1:
        return True
    normal = [found.block for found in coefficients.regressions if found.family == "dnorm"]
    if not normal:
        return False
    # The best directions move with the unknown precisions, unless one of them scales every row.
    precisions = {block.stochastic.arguments[1] for block in normal}
    cells = [cells for block in normal for reference, cells in block.reads if reference in precisions]
    is_single = (
        len(normal) == len(coefficients.regressions) and len(precisions) == 1 and not any(map(np.ptp, cells))
    )
    can_rotate = all(prior.is_fixed_normal for prior in coefficients.priors)
    return _fit_one_block(coefficients) and (bool(coefficients.grouped) or not is_single or not can_rotate)


def _blocks_are_cheaper(coefficients: Coefficients, curvature: Curvature) -> bool:
    """The block sampler's time goes with the trials, and it mixes worse the rarer the events."""
    regressions = coefficients.regressions
    if not _fit_one_block(coefficients) or any(found.family != "dbin" for found in regressions):
        return False
    if any(found.inverse_link == "icloglog" for found in regressions):
        return False
    trials = np.concatenate([found.trials for found in regressions])
    half = np.clip(np.abs(np.concatenate(curvature.predictors)) / 2, 1e-6, 50)
    efficiency = (trials / np.cosh(half) ** 2).sum() / (trials * np.tanh(half) / half).sum()
    n_groups = max(1, int((~coefficients.is_global).sum()))
    is_pooled = all(found.inverse_link == "ilogit" for found in regressions)
    row_cost = 1 if is_pooled and len(trials) >= LEAST_ROWS_PER_GROUP * n_groups else _UNPOOLED_ROW_COST
    slicing = row_cost * len(trials) * (coefficients.is_global.sum() + len(coefficients.grouped))
    return bool(_BLOCK_TRIAL_COST * trials.sum() * (2 - efficiency) / efficiency < slicing)
