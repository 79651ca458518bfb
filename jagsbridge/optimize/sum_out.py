"""Give JAGS the model with its discrete latent states summed out. They are drawn afterwards."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import select
from jagsbridge.modes.mode import Mode
from jagsbridge.optimize import quantiles
from jagsbridge.optimize.cost import sampling_time
from jagsbridge.optimize.sticks import needs_conjugate_sampler
from jagsbridge.optimize.vectors.layout import LARGEST_LOG_DENSITY, Vectors
from jagsbridge.optimize.vectors.terms import Terms
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.plan.samplers.choice import likely_samplers
from jagsbridge.structure.dependencies import parents
from jagsbridge.structure.elimination.circuit import bits
from jagsbridge.structure.elimination.factors import CONSTANT
from jagsbridge.structure.elimination.summation import Summation, summed_out
from jagsbridge.structure.latent import is_random_effect, state_variables

# How many times slower an iteration may get, for what it gains in mixing. Counts mix much the worst.
_AFFORDABLE = 4
_AFFORDABLE_FOR_COUNTS = 15
# Where many random effects stay in JAGS, they limit the mixing whatever is summed out.
_AFFORDABLE_WITH_EFFECTS = 1.5
# A variable with up to this many cells is taken to be whitened later.
_MOST_WHITENED = 30
# A larger sum could not be afforded, so it is given up before it is built.
_ENTRIES_IN_ANY_CASE = 50_000
_ENTRIES_PER_INSTANCE = 300
# Of some thousand draws, the furthest lies about this many standard deviations out.
_TAIL = 3.5


def sum_out(plan: Plan, n_doublings: int) -> Plan:
    """Sum out the discrete latent states, unless that would cost more than it gains in mixing."""
    graph = plan.graph
    n_instances = sum(plate.size for plate in graph.plates if plate.is_random)
    most_entries = _ENTRIES_IN_ANY_CASE + _ENTRIES_PER_INSTANCE * n_instances
    summation, reasons = summed_out(graph, state_variables(graph), n_doublings, most_entries)
    if summation:
        vectors = _vectors_of(summation)
        if reason := _why_not(summation, vectors):
            reasons |= dict.fromkeys(summation.ranges, reason)
        else:
            plan = _with_sum(plan, summation, vectors)
    return replace(plan, left_to_jags=tuple(f"{name}, since {reason}." for name, reason in reasons.items()))


def _with_sum(plan: Plan, summation: Summation, vectors: Vectors) -> Plan:
    draft = Draft(plan, Kind.SUM)
    names = list(summation.ranges)
    draft.conditional_draw = summation
    draft.outputs = {name: cells for name, cells in plan.outputs.items() if name not in names}
    for plate in summation.plates:
        draft.remove(plate)
    vectors.write(draft, names[0], summation.plates[0].relation.line)
    n_states = sum(len(own.cells) for own in summation.ranges.values())
    draft.notes.append(
        f"Summed out the {n_states:,} states of {listing(names)}, in {len(vectors.ceilings):,} distinct "
        "terms. They are drawn afterwards, given each draw of the rest."
    )
    return draft.finish()


def _vectors_of(summation: Summation) -> Vectors:
    """Return the sum as vectors, with a row for each distinct term.

    A row's ceiling is that of its densities, less their constants.
    """
    is_node = np.isnan(summation.log_terms)
    distinct, rows, counts = np.unique(
        bits(summation.log_terms[is_node]), return_inverse=True, return_counts=True
    )
    is_continuous = np.concatenate([np.full(p.size, not p.distribution.discrete) for p in summation.plates])
    ceilings = -np.bincount(rows, summation.terms.weights[is_node, CONSTANT])
    if is_continuous.any():
        n_continuous = np.bincount(summation.components, is_continuous)[summation.components]
        ceilings += LARGEST_LOG_DENSITY * np.bincount(rows, n_continuous[summation.terms.origins[is_node]])
    terms = Terms(np.arange(len(distinct)), counts.astype(float), distinct.view(float))
    return Vectors(summation.graph, summation.circuit, terms, ceilings, _whitened_later(summation))


def _large_parameters(summation: Summation) -> list[Plate]:
    """Return the parameters that stay in JAGS, and have too many cells to be whitened."""
    graph = summation.graph
    staying = (plate for plate in graph.parameters if plate.name not in summation.ranges)
    return [plate for plate in staying if len(graph.parameter_cells[plate.name]) > _MOST_WHITENED]


def _whitened_later(summation: Summation) -> dict[str, float]:
    """Return the evaluations per update of the variables that `whiten` is likely to take."""
    large = _large_parameters(summation)
    if any(plate.family != "dnorm" for plate in large):
        return {}
    others = summation.ranges.keys() | {plate.name for plate in large}
    return dict.fromkeys(summation.graph.parameter_cells.keys() - others, quantiles.EVALUATIONS)


def _why_not(summation: Summation, vectors: Vectors) -> str:
    """Return the reason to leave the states to JAGS, or an empty string."""
    if not vectors.is_usable:
        return "the sum would depend on no parameter"
    graph = summation.graph
    for plate in select(graph.parameters, parents(graph, summation.plates)):
        if needs_conjugate_sampler(graph, plate):
            return f"{plate.name} has weights below 1, and would lose its conjugate sampler"
    as_written = sampling_time(graph, likely_samplers(graph), summation.plates)
    ratio = vectors.time / as_written
    if ratio > _affordable(summation):
        return f"the sum would make each iteration about {ratio:,.0f} times slower"
    return ""


def _affordable(summation: Summation) -> float:
    """Return how many times slower the sum may make an iteration."""
    graph = summation.graph
    if any(is_random_effect(graph, graph.priors_of(plate.name)) for plate in _large_parameters(summation)):
        return _AFFORDABLE_WITH_EFFECTS
    return _AFFORDABLE_FOR_COUNTS if summation.has_caps else _AFFORDABLE


def check_caps(plan: Plan, mode: Mode | None, rng: Generator) -> None:
    """Raise `CapTooLow` now, and not after the run, if a cap is too low in the posterior's tails."""
    has_sum = any(rewrite.kind == Kind.SUM for rewrite in plan.rewrites)
    if has_sum and mode and mode.is_usable and len(mode.basis) and not mode.surface.held:
        tails = mode.at(mode.position + _TAIL * np.vstack([mode.basis, -mode.basis]))
        if np.isfinite(plan.graph.log_densities(tails)).all():
            plan.draw_marginalized(tails, rng)
