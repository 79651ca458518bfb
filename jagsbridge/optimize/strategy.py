"""Which rewrites a model gets, and which samplers then suit it.

The main choice is between the glm module's block sampler, where it is exact, and one-at-a-time
samplers in decorrelated coordinates.
"""

from dataclasses import replace

import numpy as np

from jagsbridge.model.graph import inputs_to
from jagsbridge.optimize.coefficients import Coefficients, find_coefficients
from jagsbridge.optimize.curvature import Curvature, approximate
from jagsbridge.optimize.rewrites.compress import compress_normals
from jagsbridge.optimize.rewrites.coordinates import shear, standardise
from jagsbridge.optimize.rewrites.counts import LEAST_ROWS_PER_GROUP, vectorise_counts
from jagsbridge.optimize.rewrites.decorrelate import decorrelate
from jagsbridge.optimize.rewrites.merge import drop_empty_rows, merge_rows
from jagsbridge.optimize.rewrites.prune import prune
from jagsbridge.optimize.rewrites.restate import has_tiny_weights, restate_predictors
from jagsbridge.optimize.rewrites.sticks import break_sticks
from jagsbridge.optimize.rewrites.sum_out import sum_out
from jagsbridge.optimize.rewrites.units import rescale, with_starts_at_scale
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Plan
from jagsbridge.plan.samplers.choice import block_sampler_is_exact
from jagsbridge.plan.samplers.table import MOST_EXACT_TRIALS, NORMALS
from jagsbridge.structure.dependencies import parent_names

_BLOCK_OUTCOMES = ("dnorm", "dmnorm", "dbern", "dbin", "dordered.probit")
# Times for one effective draw, in units of slice sampling one coefficient over one row of a vector node.
# They are rough ratios from the logistic cases of benchmarks/speed_cases.py, run each way.
_BLOCK_TRIAL_COST = 1.3
_UNPOOLED_ROW_COST = 3


def rewritten(plan: Plan, verifier: Verifier, widening: int) -> Plan:
    """The fastest equivalent plan that we know."""
    plan = verifier.apply(sum_out, plan, widening)
    plan = verifier.apply(drop_empty_rows, plan)
    condensed = _condensed(plan, np.inf, verifier)
    if plan.recoveries and (moved := _for_a_sum(condensed, verifier)) is not condensed:
        return _tidied(moved, verifier)
    if coefficients := find_coefficients(condensed.graph):
        curvature = approximate(coefficients, verifier.location(condensed).centre)
        suits_blocks = _needs_blocks(coefficients) or _blocks_are_cheaper(coefficients, curvature)
        if curvature.is_ill_conditioned or not (suits_blocks and _can_use_blocks(plan)):
            return _tidied(_for_slicing(condensed, coefficients, curvature, verifier), verifier)
    if _can_use_blocks(plan) and not _can_use_blocks(condensed):
        condensed = _condensed(plan, MOST_EXACT_TRIALS, verifier)
        coefficients = find_coefficients(condensed.graph)
    return _tidied(_for_blocks(condensed, coefficients, verifier) if coefficients else condensed, verifier)


def _condensed(plan: Plan, most_trials: float, verifier: Verifier) -> Plan:
    """With as few rows as it can have."""
    plan = verifier.apply(merge_rows, plan, most_trials)
    plan = verifier.apply(compress_normals, plan)
    return with_starts_at_scale(plan, verifier.location(plan))


def _for_a_sum(plan: Plan, verifier: Verifier) -> Plan:
    """A sum over states hides the predictors, so the coordinates come from the log density."""
    plan = verifier.apply(break_sticks, plan)
    standardised = verifier.apply(standardise, plan, verifier.location_in(plan), verifier.rng)
    return verifier.apply(shear, plan, verifier.location_in(plan)) if standardised is plan else standardised


def _for_slicing(plan: Plan, coefficients: Coefficients, curvature: Curvature, verifier: Verifier) -> Plan:
    plan = verifier.apply(decorrelate, plan, coefficients, curvature, verifier.rng)
    if curvature.is_ill_conditioned or any(map(has_tiny_weights, coefficients.regressions)):
        plan = verifier.apply(restate_predictors, plan)
    plan = verifier.apply(compress_normals, plan)
    plan = verifier.apply(vectorise_counts, plan)
    return replace(plan, uses_block_sampler=not coefficients.is_exhaustive)


def _for_blocks(plan: Plan, coefficients: Coefficients, verifier: Verifier) -> Plan:
    if coefficients.other_predictors and not coefficients.grouped:
        # The block sampler may not reach these predictors, and is none the worse for new coordinates.
        curvature = approximate(coefficients, verifier.location(plan).centre)
        plan = verifier.apply(decorrelate, plan, coefficients, curvature, verifier.rng)
    if any(map(has_tiny_weights, coefficients.regressions)):
        plan = verifier.apply(restate_predictors, plan)
    return plan


def _tidied(plan: Plan, verifier: Verifier) -> Plan:
    plan = verifier.apply(prune, plan)
    return verifier.apply(rescale, plan, verifier.location_in(plan))


def _can_use_blocks(plan: Plan) -> bool:
    graph = plan.graph
    latent = (plate for plate in graph.parameters if plate.distribution.discrete)
    outcomes = [plate for plate in (*graph.observed, *latent) if plate.family in _BLOCK_OUTCOMES]
    parents = parent_names(graph, inputs_to(outcomes))
    has_normals = any(plate.family in NORMALS and plate.name in parents for plate in graph.parameters)
    return has_normals and block_sampler_is_exact(graph)


def _fit_one_block(coefficients: Coefficients) -> bool:
    plates = (prior.plate for prior in coefficients.priors)
    return all(plate.family in NORMALS and not plate.stochastic.bounds_letter for plate in plates)


def _needs_blocks(coefficients: Coefficients) -> bool:
    """Whether the block sampler would remove correlations that a fixed change of coordinates leaves."""
    if not coefficients.is_exhaustive or len(coefficients.grouped) > 1:
        return True
    normal = [found.plate for found in coefficients.regressions if found.family == "dnorm"]
    if not normal:
        return False
    # The best directions move with the unknown precisions, unless one of them scales every row.
    precisions = {plate.stochastic.arguments[1] for plate in normal}
    cells = [cells for plate in normal for reference, cells in plate.reads if reference in precisions]
    is_one_node = len(precisions) == 1 and not any(map(np.ptp, cells))
    is_single = is_one_node and len(normal) == len(coefficients.regressions)
    can_rotate = all(prior.is_fixed_normal for prior in coefficients.priors)
    return _fit_one_block(coefficients) and (bool(coefficients.grouped) or not is_single or not can_rotate)


def _blocks_are_cheaper(coefficients: Coefficients, curvature: Curvature) -> bool:
    """The block sampler's time goes with the trials, and it mixes worse the rarer the events.

    It draws a Pólya-gamma variable for each trial. At the log odds 2 h, a trial holds the information
    sech(h)^2 / 4, where the sampler takes steps as if it held tanh(h) / (4 h). With the ratio e of the two,
    an effective draw takes (2 - e) / e iterations.
    """
    regressions = coefficients.regressions
    if not _fit_one_block(coefficients) or any(found.family != "dbin" for found in regressions):
        return False
    if any(found.inverse_link == "icloglog" for found in regressions):
        return False
    trials = np.concatenate([found.trials for found in regressions])
    half = np.clip(np.abs(np.concatenate(curvature.predictors)) / 2, 1e-6, 50)
    information = (trials / np.cosh(half) ** 2).sum()
    efficiency = information / (trials * np.tanh(half) / half).sum()
    blocking = _BLOCK_TRIAL_COST * trials.sum() * (2 - efficiency) / efficiency
    n_groups = max(1, int((~coefficients.is_global).sum()))
    is_pooled = all(found.inverse_link == "ilogit" for found in regressions)
    row_cost = 1 if is_pooled and len(trials) >= LEAST_ROWS_PER_GROUP * n_groups else _UNPOOLED_ROW_COST
    slicing = row_cost * len(trials) * (coefficients.is_global.sum() + len(coefficients.grouped))
    return bool(blocking < slicing)
