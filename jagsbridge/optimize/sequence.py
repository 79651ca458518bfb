"""The optimiser: every pass, in order. Each applies by a rule of its own, or returns the plan as it was."""

from dataclasses import replace

import numpy as np

from jagsbridge.optimize.approximation import Findings, findings_of
from jagsbridge.optimize.blocks import suits_block_sampler, with_block_sampler_if_needed
from jagsbridge.optimize.compress import compress_normals
from jagsbridge.optimize.conjugate_effects import integrate_conjugate_effects
from jagsbridge.optimize.integrate import integrate_censored, integrate_thinned
from jagsbridge.optimize.merge import merge_vectors
from jagsbridge.optimize.normal_effects import integrate_normal_effects
from jagsbridge.optimize.probes import locate
from jagsbridge.optimize.products import collect_factors
from jagsbridge.optimize.quantiles import skip_tuning
from jagsbridge.optimize.random_effects import (
    are_weakly_informed,
    centre_effects,
    conditionals_of,
    standardise_effects,
)
from jagsbridge.optimize.sticks import break_sticks
from jagsbridge.optimize.sum_out import check_caps, sum_out
from jagsbridge.optimize.units import has_tiny_weights, is_ill_conditioned, rescale, restate_predictors
from jagsbridge.optimize.vector_effects import split_vector_effects
from jagsbridge.optimize.vectorise import vectorise
from jagsbridge.optimize.verify import Verifier
from jagsbridge.optimize.whiten import whiten
from jagsbridge.plan.plan import Plan, searched, well_started
from jagsbridge.plan.prune import prune
from jagsbridge.settings import Settings, Stream
from jagsbridge.structure.elimination.summation import CapTooLow
from jagsbridge.structure.regression import Predictors


def optimized(written: Plan, settings: Settings, n_doublings: int, progress: bool | None) -> Plan:
    """Return a plan with the same posterior that JAGS samples faster, its chains starting near its modes.

    The caps on summed counts are doubled `n_doublings` times.
    """
    if not written.starts.complete or not written.graph.parameters:
        return written
    verifier = Verifier(settings.rng(Stream.REWRITES))
    anchored = replace(written, graph=replace(written.graph, anchors=written.outputs))
    try:
        with np.errstate(all="ignore"):
            plan = _after_every_pass(anchored, verifier, settings, n_doublings, progress)
    except CapTooLow:
        raise
    except Exception as error:
        # The model as written is always right, so no trouble with a rewrite may cost the user a fit.
        verifier.fallback_reasons.append(f"Choosing rewrites failed with {error!r}.")
        plan = well_started(written, settings, progress)
    return replace(plan, fallback_reasons=(*plan.fallback_reasons, *verifier.fallback_reasons))


def _after_every_pass(
    written: Plan, verifier: Verifier, settings: Settings, n_doublings: int, progress: bool | None
) -> Plan:
    """Marginalise, find the modes, reparameterise, vectorise and prune."""
    predictors = Predictors(written.graph)
    # The smallest model is much the quickest to search, so its rewrites are verified after the search.
    while True:
        plan = _marginalized(written, verifier, predictors, n_doublings)
        plan, mode = searched(plan, predictors, settings, progress)
        verifier.relocate(written, locate(written, mode, verifier.rng))
        if verifier.confirm():
            break
    check_caps(plan, mode, verifier.rng)

    findings = findings_of(plan, mode, predictors)
    loses_digits = is_ill_conditioned(plan, predictors, verifier.location(plan))
    if loses_digits or not suits_block_sampler(plan, predictors):
        plan = verifier.apply(split_vector_effects, plan)
        plan = _with_effects_reparameterized(plan, findings, verifier, loses_digits)
        plan = verifier.apply(break_sticks, plan)
        plan = verifier.apply(whiten, plan, findings, verifier.location(plan), verifier.rng)
        if plan.graph is not findings.graph:
            plan = verifier.apply(compress_normals, plan)
        plan = verifier.apply(collect_factors, plan)
        plan = verifier.apply(vectorise, plan)
        plan = with_block_sampler_if_needed(plan, written)
    if loses_digits or has_tiny_weights(predictors):
        plan = verifier.apply(restate_predictors, plan)
    plan = verifier.apply(prune, plan)
    plan = verifier.apply(rescale, plan, verifier.location(plan))
    return skip_tuning(plan, verifier.location(plan) if findings.is_complete else None)


def _marginalized(plan: Plan, verifier: Verifier, predictors: Predictors, n_doublings: int) -> Plan:
    """Return the plan without the nodes that can be summed or integrated out, and with equal rows merged."""
    apply = verifier.apply_on_trust
    for rewrite in (integrate_censored, integrate_thinned, integrate_conjugate_effects):
        while (smaller := apply(rewrite, plan)) is not plan:
            plan = smaller
    plan = apply(sum_out, plan, n_doublings)
    plan = apply(merge_vectors, plan)
    plan = apply(compress_normals, plan)
    if (smaller := apply(integrate_normal_effects, plan, predictors)) is not plan:
        plan = apply(compress_normals, smaller)
    return plan


def _with_effects_reparameterized(
    plan: Plan, findings: Findings, verifier: Verifier, loses_digits: bool
) -> Plan:
    """Return the plan with its measured random effects standardised if their data are weak, or else centred.

    Only centring cancels large terms exactly, so ill-conditioned models get that.
    """
    conditionals = conditionals_of(plan, findings)
    if are_weakly_informed(plan, conditionals) and not loses_digits:
        return verifier.apply(standardise_effects, plan, conditionals, findings.predictors)
    centred = verifier.apply(centre_effects, plan, conditionals, findings.predictors)
    # Only once it is restated does the likelihood lose what has cancelled.
    return plan if centred is plan else verifier.apply(restate_predictors, centred)
