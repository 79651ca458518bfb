"""Give JAGS the model with its discrete latent states summed out. They are drawn afterwards."""

from dataclasses import replace

import numpy as np

from jagsbridge.errors import listing
from jagsbridge.optimize.draft import Draft
from jagsbridge.optimize.vectors import Vectors
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.elimination.circuit import bits
from jagsbridge.structure.elimination.summation import Summation, summed_out
from jagsbridge.structure.elimination.weights import CONSTANT
from jagsbridge.structure.latent import state_variables

# As written, one stochastic instance and the nodes that lead to it take JAGS about this many nanoseconds.
_INSTANCE_TIME = 60
# A variable with more cells is taken for effects, of which each instance has one.
_MOST_COEFFICIENTS = 8
# How many times slower an iteration may get, for what it gains in mixing. Counts mix much the worst.
_AFFORDABLE, _AFFORDABLE_FOR_COUNTS = 3, 10
# A larger sum could not be afforded, so it is given up before it is built.
_ENTRIES_IN_ANY_CASE, _ENTRIES_PER_INSTANCE = 50_000, 300
# No continuous datum has a larger log density, unless its scale is below 1e-43.
_LARGEST_LOG_DENSITY = 100


def sum_out(plan: Plan, widening: int) -> Plan:
    graph = plan.graph
    n_instances = sum(plate.size for plate in graph.plates if plate.is_random)
    most_entries = _ENTRIES_IN_ANY_CASE + _ENTRIES_PER_INSTANCE * n_instances
    summation, reasons = summed_out(graph, state_variables(graph), widening, most_entries)
    if summation:
        vectors = _vectors_of(summation)
        if reason := _why_not(summation, vectors):
            reasons |= dict.fromkeys(summation.ranges, reason)
        else:
            plan = _with_sum(plan, summation, vectors)
    return replace(plan, left_to_jags=tuple(f"{name}, since {reason}." for name, reason in reasons.items()))


def _with_sum(plan: Plan, summation: Summation, vectors: Vectors) -> Plan:
    draft, names = Draft(plan, Kind.SUM), list(summation.ranges)
    draft.recovery = summation
    draft.outputs = {name: cells for name, cells in plan.outputs.items() if name not in names}
    for plate in summation.plates:
        draft.remove(plate)
    # A term's ceiling is that of the density, less the constant that it leaves out.
    is_node = np.isnan(summation.log_terms)
    positions = bits(vectors.terms).searchsorted(bits(summation.log_terms[is_node]))
    n_continuous = sum(plate.size for plate in summation.plates if not plate.distribution.discrete)
    counts = np.bincount(positions).astype(float)
    ceilings = -np.bincount(positions, summation.terms.weights[is_node, CONSTANT]) / counts
    room = _LARGEST_LOG_DENSITY * n_continuous
    vectors.write(draft, names[0], counts, ceilings, room, summation.plates[0].relation.line)
    n_states = sum(len(own.cells) for own in summation.ranges.values())
    draft.notes.append(
        f"Summed out the {n_states:,} states of {listing(names)}, in {len(counts):,} distinct terms. "
        "They are drawn afterwards, given each draw of the rest."
    )
    return draft.finish()


def _vectors_of(summation: Summation) -> Vectors:
    terms = summation.log_terms
    return Vectors(summation.graph, summation.circuit, np.unique(bits(terms[np.isnan(terms)])).view(float))


def _why_not(summation: Summation, vectors: Vectors) -> str:
    if not len(vectors.terms):
        return "the sum would depend on no parameter"
    parameters = summation.graph.parameter_cells
    sizes = [len(cells) for name, cells in parameters.items() if name in summation.circuit.inputs]
    n_moves = sum(size if size <= _MOST_COEFFICIENTS else 1 for size in sizes)
    # A parameter reaches about half the instances, and the states' own updates cost about one move.
    as_written = _INSTANCE_TIME * sum(plate.size for plate in summation.plates) * (n_moves / 2 + 1)
    ratio = vectors.time / as_written
    if ratio > (_AFFORDABLE_FOR_COUNTS if summation.has_caps else _AFFORDABLE):
        return f"the sum would make each iteration about {ratio:,.0f} times slower"
    return ""
