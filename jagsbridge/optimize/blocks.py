"""Where the glm module's block sampler, which draws many normal coefficients at once, does best."""

from dataclasses import replace

from jagsbridge.model.evaluate import Plate
from jagsbridge.plan.plan import Plan
from jagsbridge.plan.samplers.choice import block_sampler_is_exact, likely_samplers
from jagsbridge.plan.samplers.table import BLOCK_FACTORY, NORMALS
from jagsbridge.structure.latent import random_normals
from jagsbridge.structure.regression import Predictors


def suits_block_sampler(plan: Plan, predictors: Predictors) -> bool:
    """Whether the plan is a linear model for the block sampler, which needs no new coordinates."""
    if plan.conditional_draws and not plan.outputs.keys() >= {
        plate.name for plate in random_normals(predictors.graph)
    }:
        return False
    is_taken = is_linear_model(predictors) and likely_samplers(plan.graph, (BLOCK_FACTORY,))
    return bool(is_taken) and block_sampler_is_exact(plan.graph)


def is_linear_model(predictors: Predictors) -> bool:
    """Whether all coefficients are normal, and the outcomes too unless the effects are vectors."""
    graph = predictors.graph
    masks = predictors.coefficients
    coefficients = [plate for plate in graph.parameters if masks[plate.name][plate.target].any()]
    has_vectors = any(plate.family == "dmnorm" and plate.size > 1 for plate in coefficients)
    return bool(coefficients) and _are_normal(coefficients) and (has_vectors or _are_normal(graph.observed))


def _are_normal(plates: list[Plate]) -> bool:
    return all(plate.family in NORMALS and not plate.stochastic.bounds_letter for plate in plates)


def with_block_sampler_if_needed(plan: Plan, written: Plan) -> Plan:
    """Turn the block sampler off in a rewritten plan, unless it has multivariate normal parameters."""
    if plan.graph is written.graph:
        return plan
    has_vectors = any(plate.family == "dmnorm" for plate in plan.graph.parameters)
    return replace(plan, uses_block_sampler=has_vectors)
