"""Which rewrites a model gets, and which samplers then suit it.

The main choice is between the glm module's block sampler, where it is exact, and one-at-a-time
samplers in decorrelated coordinates.
"""

import numpy as np
from numpy.random import Generator

from jagsbridge.bugs.tree import ancestors_of
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.samplers import BLOCK_SAMPLERS, MOST_EXACT_TRIALS, family, is_normal, samplers_to_avoid
from jagsbridge.optimize.choices import spell_out_choices
from jagsbridge.optimize.coefficients import Coefficients, find_coefficients
from jagsbridge.optimize.compress import compress_normals
from jagsbridge.optimize.counts import LEAST_ROWS_PER_GROUP, rewrite_counts
from jagsbridge.optimize.curvature import Curvature, approximate
from jagsbridge.optimize.decorrelate import decorrelate
from jagsbridge.optimize.defer import drop_unneeded
from jagsbridge.optimize.draft import Version
from jagsbridge.optimize.merge import merge_rows

_BLOCK_OUTCOMES = ("dnorm", "dmnorm", "dlogis", "dbern", "dbin", "dordered.logit", "dordered.probit")
# Measured times for one effective draw, in units of slice sampling one coefficient over one pooled row.
_BLOCK_TRIAL_COST = 1.3
_UNPOOLED_ROW_COST = 3


def rewritten(original: Version, chosen: frozenset[str], rng: Generator) -> tuple[Version, tuple[str, ...]]:
    """The fastest equivalent model that we know, and the samplers that it should not use."""
    original = spell_out_choices(original)
    has_blocks = _can_use_blocks(original)
    version = compress_normals(merge_rows(original))
    coefficients = find_coefficients(version.graph)
    if coefficients and not (has_blocks and _needs_blocks(coefficients)):
        curvature = approximate(coefficients)
        if not (has_blocks and _blocks_are_cheaper(coefficients, curvature)):
            version = decorrelate(version, coefficients, curvature, chosen, rng)
            version = drop_unneeded(rewrite_counts(compress_normals(version)))
            return version, BLOCK_SAMPLERS if coefficients.is_whole_story else _inexact_samplers(version)
    if has_blocks and not _can_use_blocks(version):
        version = compress_normals(merge_rows(original, MOST_EXACT_TRIALS))
        coefficients = find_coefficients(version.graph)
    if coefficients and coefficients.other_predictors and not coefficients.grouped:
        # The block sampler may not reach these predictors, and is none the worse for new coordinates.
        version = decorrelate(version, coefficients, approximate(coefficients), chosen, rng)
    version = drop_unneeded(version)
    return version, _inexact_samplers(version)


def _inexact_samplers(version: Version) -> tuple[str, ...]:
    return samplers_to_avoid(version.program, version.graph)


def _can_use_blocks(version: Version) -> bool:
    graph = version.graph
    latent = (block for block in graph.parameters if block.distribution.discrete)
    outcomes = [block for block in (*graph.observed, *latent) if family(block.stochastic) in _BLOCK_OUTCOMES]
    parents = ancestors_of(inputs_to(outcomes), version.program.model, through_random=False)
    has_normals = any(is_normal(block.stochastic) and block.name in parents for block in graph.parameters)
    return has_normals and _inexact_samplers(version) != BLOCK_SAMPLERS


def _fit_one_block(coefficients: Coefficients) -> bool:
    relations = (prior.block.stochastic for prior in coefficients.priors)
    return all(is_normal(relation) and not (relation.lower or relation.upper) for relation in relations)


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
    return bool(coefficients.grouped) or not is_single or (_fit_one_block(coefficients) and not can_rotate)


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
