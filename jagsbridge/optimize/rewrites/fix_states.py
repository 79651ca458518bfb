"""Give JAGS, as data, the binary latent states that the observations leave no doubt about.

A count above 0 rules out a 0 among the factors of its probability or mean: a site with a detection is
occupied, and a caught animal was alive, then and before. Such states need no updates, and their rows merge.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Call, Expression, Name
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, select, where
from jagsbridge.optimize.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import definitions_of


@dataclass(frozen=True, eq=False)
class _FixedStates:
    # Each variable as one draw, with NaN for the cells that are still unknown.
    known: Values

    def draw(self, values: Values, rng: Generator) -> tuple[Values, FloatArray]:
        filled = {name: np.fmax(known, values.get(name, known)) for name, known in self.known.items()}
        return values | filled, np.zeros(1)


def fix_states(plan: Plan) -> Plan:
    graph = plan.graph
    binary = [plate for plate in graph.parameters if plate.family == "dbern"]
    if not binary:
        return plan
    unsettled, settled = graph.masks(binary), graph.masks()
    counts = (plate for plate in graph.observed if plate.family in ("dbern", "dbin", "dpois"))
    positive = where(counts, lambda plate: graph.scope(plate).outcome()[0] > 0)
    while positive:
        fresh = graph.masks()
        for plate in positive:
            for name, cells in _factors(graph, plate, plate.stochastic.arguments[0]):
                fresh[name][cells] = unsettled[name][cells]
        positive = select(binary, fresh)
        for plate in positive:
            unsettled[plate.name][plate.target], settled[plate.name][plate.target] = False, True
    names = [name for name, flags in settled.items() if flags.any()]
    if not names:
        return plan
    draft = Draft(plan, Kind.FIX)
    known = {name: np.where(settled[name], 1.0, graph.known[name]) for name in names}
    for name in names:
        draft.data[name] = np.where(
            settled[name].reshape(graph.shapes[name]), 1.0, plan.data.get(name, np.nan)
        )
    draft.recovery = _FixedStates(known)
    count = sum(settled[name].sum() for name in names)
    draft.notes.append(f"Fixed the {count:,} states of {listing(names)} that the data settle.")
    return draft.finish_with(plan.program.model)


def _factors(graph: Graph, plate: Plate, expression: Expression) -> Iterator[tuple[str, IntArray]]:
    """The cells that the expression is a multiple of."""
    match expression:
        case Call("*", factors):
            for factor in factors:
                yield from _factors(graph, plate, factor)
        case Name(name) if expression in plate.cells:
            yield name, plate.cells[expression]
            read = {name: np.zeros(graph.known[name].shape[1], dtype=bool)}
            read[name][plate.cells[expression]] = True
            for source in select(definitions_of(graph, name), read):
                if source.target.shape[1] == 1:
                    yield from _factors(graph, source, source.expression)
