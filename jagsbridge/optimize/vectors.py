"""Write a circuit's log-likelihood for JAGS, in vector nodes.

JAGS spends most of its time going from node to node, so each layer of the circuit becomes one vector.
But it recomputes a vector whole, so a layer is cut into parts where each random effect touches only a few.
The sum enters through the zeros trick: `0 ~ dpois(ceiling - x)` has the log density x - ceiling.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, Stochastic, call
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.draft import Draft
from jagsbridge.structure.dependencies import largest_among_parents
from jagsbridge.structure.elimination.circuit import INPUT, Circuit, Layer, Symbols, numbers
from jagsbridge.structure.equal_rows import group_rows

# Rough times in JAGS, in nanoseconds: to visit a node, and for one element of a vector.
_NODE_TIME, _ARITHMETIC_TIME, _DENSITY_TIME = 25, 3, 60
_TIMES = {"log": 7, "^": 11, "exp": 11, "ilogit": 15, "icloglog": 25, "phi": 25, "loggam": 40, "logfact": 40}
# The sizes from which a variable may be taken for random effects. The cheapest choice is used.
_SIZES_OF_EFFECTS = (np.inf, 40, 8)
# Python's parser, and the evaluator, recurse into nested expressions.
_DEEPEST_NESTING = 24
_NOWHERE = np.iinfo(np.int32).max


def _element_time(function: str) -> int:
    return _DENSITY_TIME if function.startswith("logdensity") else _TIMES.get(function, _ARITHMETIC_TIME)


@dataclass(frozen=True, eq=False)
class Vectors:
    graph: Graph
    circuit: Circuit
    # Distinct nodes, whose weighted sum is the log-likelihood.
    terms: Symbols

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
        """As (nodes, variables): the first and the last cell that a node depends on, counted from 1."""
        graph, shape = self.graph, (self.circuit.nodes.size, len(self._names))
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
        for layer in self.circuit.layers(self.terms):
            for read in (numbers(argument) for argument in layer.arguments if np.isnan(argument[0])):
                first[layer.nodes] = np.minimum(first[layer.nodes], first[read])
                last[layer.nodes] = np.maximum(last[layer.nodes], last[read])
        return first, last  # type: ignore[return-value]

    @cached_property
    def _kinds(self) -> IntArray:
        """Equal for the nodes that depend on the same variables."""
        return group_rows(*(self._spans[1] > 0).T)[0]

    @cached_property
    def _layers(self) -> list[Layer]:
        return [layer for layer in self.circuit.layers(self.terms, self._kinds) if layer.function != INPUT]

    @cached_property
    def _cheapest(self) -> tuple[float, IntArray]:
        sizes = np.array([len(self.graph.parameter_cells[name]) for name in self._names])
        choices = np.unique([sizes >= least for least in _SIZES_OF_EFFECTS], axis=0)
        return min((self._cut(is_effect, sizes) for is_effect in choices), key=lambda cut: cut[0])

    @property
    def time(self) -> float:
        """For one evaluation after a move of each parameter's cell, in nanoseconds."""
        return self._cheapest[0]

    def _cut(self, is_effect: np.ndarray, sizes: IntArray) -> tuple[float, IntArray]:
        """The time, and each node's part, if nodes share a part only when they span the same effects."""
        first, last = self._spans
        parts = group_rows(self._kinds, *first[:, is_effect].T, *last[:, is_effect].T)[0]
        # A node is recomputed for each cell of a coefficient, but only for the effects in its span.
        n_cells = np.where(is_effect, np.minimum(last - first + 1, sizes), sizes)
        n_moves = np.where(last > 0, n_cells, 0).sum(axis=1)
        steps = [("+", numbers(self.terms))] + [(layer.function, layer.nodes) for layer in self._layers]
        time = 0.0
        for function, nodes in steps:
            one_of_each_part = nodes[group_rows(parts[nodes])[1]]
            in_elements = _element_time(function) * n_moves[nodes].sum()
            # A part takes a node for the function, and about one more to gather its arguments.
            in_nodes = 2 * _NODE_TIME * n_moves[one_of_each_part].sum()
            time += in_elements + in_nodes
        return time, parts

    def write(
        self, draft: Draft, name: str, counts: FloatArray, ceilings: FloatArray, room: float, line: int
    ) -> None:
        """Add sum(counts * terms) to the likelihood. They exceed their ceilings by `room` at most."""
        writer = _Writer(draft, draft.fresh(f"{name}.sum"), self.circuit, self._cheapest[1], line)
        order = np.argsort(writer.parts[numbers(self.terms)], kind="stable")
        terms = self.terms[order]
        writer.define(self._layers, terms)
        cut = writer.cut(numbers(terms))
        weights = Name(draft.table(f"{name}.count", counts[order]), (cut.span,))
        total = call("inprod", weights, writer.read(terms, cut))
        part_ceilings = np.add.reduceat((counts * ceilings)[order], cut.starts)
        ceiling = draft.numbers(f"{name}.ceiling", part_ceilings + room + 1)
        zero = draft.column(f"{name}.zero", np.zeros(len(cut.starts)))
        draft.add(len(cut.starts), Stochastic(zero, "dpois", (call("-", ceiling, total),), line=line))


@dataclass(frozen=True, eq=False)
class _Cut:
    """A vector in parts, one for each value of the draft's counter."""

    starts: IntArray
    lengths: IntArray
    # The part's positions in the vector.
    span: Expression


class _Writer:
    """Every node that is read by position has a slot in one array, so that any of them can be gathered."""

    def __init__(self, draft: Draft, array: str, circuit: Circuit, parts: IntArray, line: int) -> None:
        self.draft, self.array, self.circuit, self.parts, self.line = draft, array, circuit, parts, line
        self._slots, self._n_slots = np.zeros(circuit.nodes.size, np.intp), 0
        # The layers that are written inside the one that reads them, by their first node.
        self._nested: dict[int, Layer] = {}

    def define(self, layers: list[Layer], terms: Symbols) -> None:
        ordered, is_read = self._in_order_of_use(layers, terms)
        for name, nodes in self.circuit.inputs.items():
            if len(cells := np.flatnonzero((nodes >= 0) & is_read[nodes])):
                slot = self.draft.numbers(f"{self.array}.at", self._take_slots(nodes[cells]))
                # A plain copy would be another name for the node, by which JAGS might then report it.
                value = call("+", self.draft.cell(name, cells), Number(0))
                self.draft.add(len(cells), Deterministic(Name(self.array, (slot,)), value, line=self.line))
        for layer in ordered:
            if layer.nodes[0] not in self._nested:
                cut, slots = self.cut(layer.nodes), self._take_slots(layer.nodes)
                target = Name(self.array, (self._range(slots[cut.starts], cut.lengths),))
                self.draft.add(len(cut.starts), Deterministic(target, self._call(layer, cut), line=self.line))

    def _in_order_of_use(self, layers: list[Layer], terms: Symbols) -> tuple[list[Layer], np.ndarray]:
        """Each layer in the order in which it is read, which spares JAGS gathering it; and the nodes read."""
        n_nodes = self.circuit.nodes.size
        n_reads, places, nesting = (np.zeros(n_nodes, np.intp) for _ in range(3))
        # What each argument reads, by its first node, with the depth at which it is nested.
        whole: dict[int, IntArray] = {}

        def note(argument: Symbols, depth: int) -> None:
            nodes = numbers(argument)
            places[nodes[::-1]] = n_reads.sum() + np.arange(len(nodes))[::-1]
            np.add.at(n_reads, nodes, 1)
            whole[nodes[0]], nesting[nodes] = nodes, depth

        note(terms, 1)
        ordered = []
        for layer in reversed(layers):
            order = np.lexsort((places[layer.nodes], self.parts[layer.nodes]))
            arguments = [argument[order] for argument in layer.arguments]
            layer = Layer(layer.function, layer.nodes[order], arguments)
            first, depth = layer.nodes[0], 0
            is_read_whole = np.array_equal(whole.get(first, ()), layer.nodes)
            is_read_once = is_read_whole and (n_reads[layer.nodes] == 1).all()
            if is_read_once and nesting[first] < _DEEPEST_NESTING:
                self._nested[first], depth = layer, nesting[first]
            for argument in layer.arguments:
                if np.isnan(argument[0]):
                    note(argument, depth + 1)
            ordered.append(layer)
        return ordered[::-1], n_reads > 0

    def _take_slots(self, nodes: IntArray) -> IntArray:
        self._slots[nodes] = self._n_slots + 1 + np.arange(len(nodes))
        self._n_slots += len(nodes)
        return np.asarray(self._slots[nodes])

    def cut(self, nodes: IntArray) -> _Cut:
        starts = np.flatnonzero(np.diff(self.parts[nodes], prepend=-1))
        lengths = np.diff(starts, append=len(nodes))
        return _Cut(starts, lengths, self._range(starts + 1, lengths))

    def _range(self, firsts: IntArray, lengths: IntArray) -> Expression:
        first = self.draft.numbers(f"{self.array}.from", firsts)
        if (lengths == 1).all():
            return first
        return call(":", first, self.draft.numbers(f"{self.array}.to", firsts + lengths - 1))

    def read(self, values: Symbols, cut: _Cut) -> Expression:
        if np.isnan(values[0]) and (layer := self._nested.get(numbers(values[:1]).item())):
            return self._call(layer, cut)
        is_node = bool(np.isnan(values[0]))
        held = self._slots[numbers(values)] if is_node else values
        steps = held - np.repeat(held[cut.starts], cut.lengths)
        hint = f"{self.array}.{'at' if is_node else 'data'}"
        if not steps.any():
            found = self.draft.numbers(hint, held[cut.starts])
        elif is_node and (steps == np.arange(len(held)) - np.repeat(cut.starts, cut.lengths)).all():
            found = self._range(held[cut.starts].astype(np.intp), cut.lengths)
        else:
            found = Name(self.draft.table(hint, held), (cut.span,))
        return Name(self.array, (found,)) if is_node else found

    def _call(self, layer: Layer, cut: _Cut) -> Expression:
        arguments = tuple(self.read(argument, cut) for argument in layer.arguments)
        # JAGS's link functions take no vectors.
        x, one = arguments[0], Number(1)
        match layer.function:
            case "exp":
                return call("^", Number(math.e), x)
            case "ilogit":
                return call("/", one, call("+", one, call("^", Number(1 / math.e), x)))
            case "icloglog":
                return call("-", one, call("^", Number(1 / math.e), call("^", Number(math.e), x)))
            case "phi":
                return call("pnorm", x, Number(0), one)
        return Call(layer.function, arguments)
