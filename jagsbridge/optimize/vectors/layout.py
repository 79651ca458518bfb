"""Write a circuit's log-likelihood for JAGS, in vector nodes.

JAGS spends most of its time going from node to node, so each layer of the circuit becomes one vector.
But it recomputes a vector whole, so a layer is cut into parts where each random effect touches only a few.
The sum enters through the zeros trick: `0 ~ dpois(ceiling - x)` has the log density x - ceiling.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.tree import Name, Stochastic, call
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.cost import NODE_TIME, SLICE_EVALUATIONS, element_time
from jagsbridge.optimize.vectors.terms import Terms, expanded
from jagsbridge.optimize.vectors.writer import Writer
from jagsbridge.plan.draft import Draft
from jagsbridge.structure.dependencies import largest_among_parents
from jagsbridge.structure.elimination.circuit import (
    COMBINATION,
    INPUT,
    VECTOR,
    Circuit,
    Layer,
    Symbols,
    numbers,
)
from jagsbridge.structure.equal_rows import group_rows

# No continuous datum has a larger log density, unless its scale is below 1e-43.
LARGEST_LOG_DENSITY = 100
# The sizes from which a variable's cells may get parts of their own. The cheapest choice is used.
_SIZES_OF_EFFECTS = (np.inf, 40, 8, 2)
# A part's total takes this many nodes, and this long for each term.
_NODES_PER_TOTAL = 10
_TERM_TIME = 1
# A vector takes a node for its function, often one more to gather its arguments, and each is slow to begin.
_NODES_PER_PART = 3
_ROUNDING_MARGIN = 1e-6
_LONG = 3000
_NOWHERE = np.iinfo(np.int32).max


def _element_time(function: str) -> float:
    """Return the nanoseconds per element of a function, in the form that the writer gives it."""
    if function.startswith(COMBINATION):
        return element_time(COMBINATION) * (int(function.removeprefix(COMBINATION)) + 2)
    spellings = {"exp": ["^"], "ilogit": ["^", "+", "/"], "icloglog": ["^", "^", "-"], "phi": ["pnorm"]}
    return sum(map(element_time, spellings.get(function, [function])))


@dataclass(frozen=True, eq=False)
class _Layout:
    # For an iteration, in nanoseconds.
    time: float
    # Each node's part, each row's, and the terms of the rows' parts, in order.
    parts: IntArray
    row_parts: IntArray
    totals: Terms


@dataclass(frozen=True, eq=False)
class Vectors:
    """A log-likelihood as a circuit's terms, and its cheapest division into vector nodes."""

    graph: Graph
    circuit: Circuit
    # The sum of the terms is the log-likelihood, up to a constant, and no row's sum can exceed its ceiling.
    terms: Terms
    ceilings: FloatArray
    # For each variable, how often a slice sampler evaluates what depends on a cell, if not as often as usual.
    evaluations: Mapping[str, float]

    @cached_property
    def _expansion(self) -> tuple[Terms, FloatArray]:
        return expanded(self.circuit, self.terms, len(self.ceilings))

    @property
    def _symbols(self) -> Symbols:
        return self._expansion[0].symbols

    @property
    def is_usable(self) -> bool:
        """Whether the log-likelihood depends on a parameter, and is not plainly impossible."""
        return bool(len(self._symbols) and np.isfinite(self._expansion[1]).all())

    @cached_property
    def _names(self) -> list[str]:
        """The parameters that the circuit may depend on."""
        has_deterministic_inputs = not self.circuit.inputs.keys() <= self.graph.parameter_cells.keys()
        return [
            name
            for name in self.graph.parameter_cells
            if has_deterministic_inputs or name in self.circuit.inputs
        ]

    @cached_property
    def _spans(self) -> tuple[IntArray, IntArray]:
        """The first and the last cell that each node depends on, as (nodes, variables), counted from 1."""
        layers = self.circuit.layers(self._symbols)
        graph = self.graph
        shape = (self.circuit.nodes.size, len(self._names))
        first, last = np.full(shape, _NOWHERE, np.int32), np.zeros(shape, np.int32)
        for column, name in enumerate(self._names):
            cells = np.arange(1.0, graph.known[name].size + 1)
            if (nodes := self.circuit.inputs.get(name)) is not None:
                first[nodes[nodes >= 0], column] = last[nodes[nodes >= 0], column] = cells[nodes >= 0]
            plates = [plate for source in self.circuit.inputs for plate in graph.definitions.get(source, ())]
            if not plates:
                continue
            rising, falling = (
                largest_among_parents(graph, name, own, plates) for own in (cells, _NOWHERE - cells)
            )
            for plate, latest, earliest in zip(plates, rising, falling, strict=True):
                nodes = self.circuit.inputs[plate.name][plate.target]
                instances = np.nonzero(nodes >= 0)[0]
                last[nodes[nodes >= 0], column] = latest[instances]
                first[nodes[nodes >= 0], column] = _NOWHERE - earliest[instances]
        for layer in layers:
            for read in (numbers(argument) for argument in layer.arguments if np.isnan(argument[0])):
                first[layer.nodes] = np.minimum(first[layer.nodes], first[read])
                last[layer.nodes] = np.maximum(last[layer.nodes], last[read])
        return first, last  # type: ignore[return-value]

    @cached_property
    def _kinds(self) -> IntArray:
        """A number for each node, equal for those that depend on the same variables."""
        return group_rows(*(self._spans[1] > 0).T)[0]

    @cached_property
    def _vector_kinds(self) -> IntArray:
        """The kinds, divided further so that each matrix product has one vector."""
        vectors = np.zeros(len(self._kinds), np.intp)
        for layer in (layer for layer in self._layers if layer.function.startswith(COMBINATION)):
            vectors[layer.nodes] = 1 + numbers(layer.arguments[1])
        return group_rows(self._kinds, vectors)[0]

    @cached_property
    def _layers(self) -> list[Layer]:
        return [
            layer
            for layer in self.circuit.layers(self._symbols, self._kinds)
            if layer.function not in (INPUT, VECTOR)
        ]

    @cached_property
    def _cheapest(self) -> _Layout:
        sizes = np.array([len(self.graph.parameter_cells[name]) for name in self._names])
        choices = np.unique([sizes >= least for least in _SIZES_OF_EFFECTS], axis=0)
        return min((self._layout(is_effect, sizes) for is_effect in choices), key=lambda layout: layout.time)

    @property
    def time(self) -> float:
        """The nanoseconds that an iteration of slice samplers would take."""
        return self._cheapest.time

    @cached_property
    def _row_spans(self) -> tuple[IntArray, IntArray]:
        terms = self._expansion[0]
        (first, last) = self._spans
        shape = (len(self.ceilings), first.shape[1])
        row_first, row_last = np.full(shape, _NOWHERE, np.int32), np.zeros(shape, np.int32)
        for column in range(shape[1]):
            np.minimum.at(row_first[:, column], terms.rows, first[numbers(terms.symbols), column])
            np.maximum.at(row_last[:, column], terms.rows, last[numbers(terms.symbols), column])
        return row_first, row_last  # type: ignore[return-value]

    def _layout(self, is_effect: np.ndarray, sizes: IntArray) -> _Layout:
        """Divide nodes and rows into parts that span the same effects, and count what that would cost."""
        evaluations = np.array([self.evaluations.get(name, SLICE_EVALUATIONS) for name in self._names])

        def parts_and_moves(kinds: IntArray, first: IntArray, last: IntArray) -> tuple[IntArray, FloatArray]:
            parts, firsts = group_rows(kinds, *first[:, is_effect].T, *last[:, is_effect].T)
            # A part is recomputed for each cell of a coefficient, but only for the effects in its span.
            n_cells = np.where(is_effect, np.minimum(last[firsts] - first[firsts] + 1, sizes), sizes)
            return parts, np.where(last[firsts] > 0, n_cells, 0) @ evaluations

        parts, n_moves = parts_and_moves(self._vector_kinds, *self._spans)
        time = 0.0
        for layer in self._layers:
            own = parts[layer.nodes]
            time += _element_time(layer.function) * n_moves[own].sum()
            time += _NODES_PER_PART * NODE_TIME * n_moves[np.unique(own)].sum()
        row_kinds = group_rows(*(self._row_spans[1] > 0).T)[0]
        row_parts, n_moves = parts_and_moves(row_kinds, *self._row_spans)
        totals = replace(self._expansion[0], rows=row_parts[self._expansion[0].rows]).merged()
        totals = totals.take(np.lexsort((numbers(totals.symbols), totals.rows)))
        time += _TERM_TIME * n_moves[totals.rows].sum() + _NODES_PER_TOTAL * NODE_TIME * n_moves.sum()
        return _Layout(time, parts, row_parts, totals)

    def _pieces(self, totals: Terms) -> list[Terms]:
        """Divide a lone total so that each long layer is a piece, as JAGS is slow to gather a long vector."""
        long = [
            layer.nodes for layer in self._layers if len(layer.nodes) >= _LONG and not np.ptp(totals.rows)
        ]
        members = [np.isin(numbers(totals.symbols), nodes) for nodes in long]
        members.append(~np.logical_or.reduce([np.zeros(len(totals.rows), bool), *members]))
        return [totals.take(own) for own in members if own.any()]

    def write(self, draft: Draft, name: str, line: int) -> int:
        """Add the terms to the likelihood. Returns the number of parts."""
        layout = self._cheapest
        totals = self._cheapest.totals
        writer = Writer(draft, draft.fresh(f"{name}.sum"), self.circuit, layout.parts, line)
        writer.define(self._layers, totals)
        cut = writer.cut(totals.rows)
        products = []
        for terms in self._pieces(totals):
            own = writer.cut(terms.rows)
            weights = Name(draft.table(f"{name}.count", terms.weights), (own.span,))
            products.append(call("inprod", weights, writer.read(terms.symbols, own)))
        total = call("+", *products) if len(products) > 1 else products[0]
        ceilings = np.bincount(layout.row_parts, self.ceilings - self._expansion[1])[totals.rows[cut.starts]]
        ceiling = draft.numbers(f"{name}.ceiling", ceilings + 1 + _ROUNDING_MARGIN * np.abs(ceilings))
        zero = draft.column(f"{name}.zero", np.zeros(len(cut.starts)))
        draft.add(len(cut.starts), Stochastic(zero, "dpois", (call("-", ceiling, total),), line=line))
        draft.vectorised |= {zero.text}
        return len(cut.starts)
