"""The rewrites in their order. Each applies by a rule of its own, or returns the plan as it was."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.modes.mode import Mode
from jagsbridge.optimize.approximation import is_all_fitted, whiten_scalars
from jagsbridge.optimize.blocks import left_to_blocks, suits_block_sampler
from jagsbridge.optimize.compress import compress_normals
from jagsbridge.optimize.integrate import integrate_censored, integrate_thinned
from jagsbridge.optimize.merge import merge_rows, merge_vectors
from jagsbridge.optimize.normal_effects import integrate_normal_effects
from jagsbridge.optimize.probes import locate
from jagsbridge.optimize.random_effects import reparameterize_effects
from jagsbridge.optimize.sticks import break_sticks
from jagsbridge.optimize.sum_out import sum_out
from jagsbridge.optimize.units import (
    has_tiny_weights,
    is_ill_conditioned,
    rescale,
    restate_predictors,
    without_needless_tuning,
)
from jagsbridge.optimize.vectorise import vectorise
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Kind, Plan, searched, well_started
from jagsbridge.plan.prune import prune
from jagsbridge.settings import Settings, Stream
from jagsbridge.structure.elimination.summation import CapTooLow
from jagsbridge.structure.regression import Predictors

# Of some thousand draws, the furthest lies about this many standard deviations out.
_TAIL = 3.5


def optimized(written: Plan, settings: Settings, widening: int, progress: bool | None) -> Plan:
    """A plan with the same posterior that JAGS samples faster, with its chains starting near its modes.

    `widening` is the number of times that the caps on summed counts have proved too low.
    """
    if not written.starts.complete or not written.graph.parameters:
        return written
    verifier = Verifier(settings.rng(Stream.REWRITES))
    anchored = replace(written, graph=replace(written.graph, anchors=written.outputs))
    try:
        with np.errstate(all="ignore"):
            plan = _rewritten(anchored, verifier, settings, widening, progress)
    except CapTooLow:
        raise
    except Exception as error:
        # The model as written is always right, so no trouble with a rewrite may cost the user a fit.
        verifier.setbacks.append(f"Choosing rewrites failed with {error!r}.")
        plan = well_started(written, settings, progress)
    return replace(plan, setbacks=(*plan.setbacks, *verifier.setbacks))


def _rewritten(
    written: Plan, verifier: Verifier, settings: Settings, widening: int, progress: bool | None
) -> Plan:
    predictors = Predictors(written.graph)
    # The smallest model is much the quickest to search, so its rewrites are verified after the search.
    while True:
        plan = _marginalized(written, verifier, predictors, widening)
        plan, mode = searched(plan, predictors, settings, progress)
        verifier.relocate(written, locate(written, mode, verifier.rng))
        if verifier.confirm():
            break
    _check_caps(plan, mode, verifier.rng)

    loses_digits = is_ill_conditioned(plan, predictors, verifier.location(plan))
    all_fitted = is_all_fitted(plan, mode, predictors)
    if loses_digits or not suits_block_sampler(plan, predictors):
        marginal = plan
        plan = reparameterize_effects(plan, mode, predictors, verifier, all_fitted)
        plan = verifier.apply(break_sticks, plan)
        blocked = frozenset() if loses_digits else left_to_blocks(plan, predictors)
        plan = whiten_scalars(
            plan, mode if plan is marginal else None, predictors, verifier, all_fitted, blocked
        )
        if plan.graph is not marginal.graph:
            plan = verifier.apply(compress_normals, plan)
        scalar = plan
        plan = verifier.apply(vectorise, plan)
        if plan.graph is not written.graph:
            has_vectors = any(plate.family == "dmnorm" for plate in plan.graph.parameters)
            plan = replace(plan, uses_block_sampler=bool(blocked) or has_vectors)
        if plan.graph is scalar.graph and (loses_digits or has_tiny_weights(predictors)):
            plan = verifier.apply(restate_predictors, plan)
    elif has_tiny_weights(predictors):
        plan = verifier.apply(restate_predictors, plan)
    plan = verifier.apply(prune, plan)
    plan = verifier.apply(rescale, plan, verifier.location(plan))
    return without_needless_tuning(plan, verifier.location(plan) if all_fitted else None)


def _marginalized(plan: Plan, verifier: Verifier, predictors: Predictors, widening: int) -> Plan:
    """The plan without the nodes that can be summed or integrated out, and with equal rows merged."""
    apply = verifier.apply_on_trust
    for rewrite in (integrate_censored, integrate_thinned):
        while (smaller := apply(rewrite, plan)) is not plan:
            plan = smaller
    plan = apply(sum_out, plan, widening)
    plan = apply(merge_rows, plan)
    plan = apply(merge_vectors, plan)
    plan = apply(compress_normals, plan)
    if (smaller := apply(integrate_normal_effects, plan, predictors)) is not plan:
        plan = apply(compress_normals, smaller)
    return plan


def _check_caps(plan: Plan, mode: Mode | None, rng: Generator) -> None:
    """Raise `CapTooLow` now, and not after the run, if a cap is too low in the posterior's tails."""
    has_sum = any(rewrite.kind == Kind.SUM for rewrite in plan.rewrites)
    if has_sum and mode and mode.is_usable and len(mode.basis) and not mode.surface.held:
        tails = mode.at(mode.position + _TAIL * np.vstack([mode.basis, -mode.basis]))
        if np.isfinite(plan.graph.log_densities(tails)).all():
            plan.recover(tails, rng)
