"""Write the layers of a circuit as vector nodes, in a few statements of BUGS."""

import math
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, call
from jagsbridge.optimize.vectors.terms import Terms
from jagsbridge.plan.draft import Draft, enlargement, finest_detail
from jagsbridge.structure.elimination.circuit import (
    COMBINATION,
    VECTOR,
    Circuit,
    Layer,
    Symbols,
    numbers,
)

# Python's parser, and the evaluator, recurse into nested expressions.
_DEEPEST_NESTING = 24


@dataclass(frozen=True, eq=False)
class Cut:
    """A vector in parts, one for each value of the draft's counter."""

    starts: IntArray
    lengths: IntArray
    # The part's positions in the vector.
    span: Expression


class Writer:
    """Writes layers into a draft. Each node that others read has a slot in one array."""

    def __init__(self, draft: Draft, array: str, circuit: Circuit, parts: IntArray, line: int) -> None:
        self.draft = draft
        self.array = array
        self.circuit = circuit
        self.parts = parts
        self.line = line
        self._slots = np.zeros(circuit.nodes.size, np.intp)
        self._n_slots = 0
        # The layers that are written inside the one that reads them, by their first node.
        self._nested: dict[int, Layer] = {}

    def define(self, layers: list[Layer], terms: Terms) -> None:
        """Add statements for the layers, and for the inputs that they or the terms read."""
        ordered, is_read = self._in_order_of_use(layers, terms)
        for name, nodes in self.circuit.inputs.items():
            if len(cells := np.flatnonzero((nodes >= 0) & is_read[nodes])):
                slot = self.draft.numbers(f"{self.array}.at", self._take_slots(nodes[cells]))
                # A plain copy would be another name for the node, by which JAGS might then report it.
                value = call("+", self.draft.cell(name, cells), Number(0))
                self.draft.add(len(cells), Deterministic(Name(self.array, (slot,)), value, line=self.line))
        for layer in ordered:
            if layer.nodes[0] not in self._nested:
                cut = self.cut(self.parts[layer.nodes])
                slots = self._take_slots(layer.nodes)
                target = Name(self.array, (self._range(slots[cut.starts], cut.lengths),))
                self.draft.add(len(cut.starts), Deterministic(target, self._call(layer, cut), line=self.line))

    def _in_order_of_use(self, layers: list[Layer], terms: Terms) -> tuple[list[Layer], np.ndarray]:
        """Sort each layer's nodes as they are read, which spares JAGS gathering. Also flag the nodes read."""
        n_nodes = self.circuit.nodes.size
        n_reads, places, nesting, readers = (np.zeros(n_nodes, np.intp) for _ in range(4))
        # What each argument reads, by its first node, with the depth at which it is nested.
        whole: dict[int, IntArray] = {}

        def note(argument: Symbols, depth: int, parts: IntArray) -> None:
            nodes = numbers(argument)
            readers[nodes] = parts
            places[nodes[::-1]] = n_reads.sum() + np.arange(len(nodes))[::-1]
            np.add.at(n_reads, nodes, 1)
            whole[nodes[0]] = nodes
            nesting[nodes] = depth

        note(terms.symbols, 1, terms.rows)
        ordered = []
        for layer in reversed(layers):
            order = np.lexsort((places[layer.nodes], self.parts[layer.nodes]))
            arguments = [argument[order] for argument in layer.arguments]
            layer = Layer(layer.function, layer.nodes[order], arguments)
            first = layer.nodes[0]
            depth = 0
            is_read_whole = np.array_equal(whole.get(first, ()), layer.nodes)
            is_read_once = is_read_whole and (n_reads[layer.nodes] == 1).all()
            if is_read_once and nesting[first] < _DEEPEST_NESTING and self._keeps_parts(layer, readers):
                self._nested[first] = layer
                depth = nesting[first]
            if layer.function.startswith(COMBINATION):
                # Its members are read by their slots, however few they are.
                n_reads[numbers(self.circuit.parts_of(layer.function, *layer.arguments)[1])] += 2
            else:
                for argument in (argument for argument in layer.arguments if np.isnan(argument[0])):
                    note(argument, depth + 1, readers[layer.nodes] if depth else self.parts[layer.nodes])
            ordered.append(layer)
        return ordered[::-1], n_reads > 0

    def _keeps_parts(self, layer: Layer, readers: IntArray) -> bool:
        """Whether each part of the layer's reader lies within one of its own, so that it can be nested."""
        return not ((np.diff(self.parts[layer.nodes]) != 0) & (np.diff(readers[layer.nodes]) == 0)).any()

    def _product(self, layer: Layer, cut: Cut) -> Expression:
        """Return an expression for a layer of linear combinations, as a matrix product."""
        weights, members = self.circuit.parts_of(layer.function, *layer.arguments)
        factor = (
            enlargement(np.array([finest_detail(column) for column in weights.T])).max()
            if len(cut.starts) > 1
            else 1
        )
        design = Name(self.draft.table(f"{self.array}.design", weights * factor), (cut.span, None))
        slots = self._slots[numbers(members[cut.starts])]
        vector = (Name(self.array, (self.draft.numbers(f"{self.array}.at", own),)) for own in slots.T)
        product = call(COMBINATION, design, call(VECTOR, *vector, Number(1)))
        return product if factor == 1 else call("/", product, Number(float(factor)))

    def _take_slots(self, nodes: IntArray) -> IntArray:
        self._slots[nodes] = self._n_slots + 1 + np.arange(len(nodes))
        self._n_slots += len(nodes)
        return np.asarray(self._slots[nodes])

    def cut(self, parts: IntArray) -> Cut:
        starts = np.flatnonzero(np.diff(parts, prepend=-1))
        lengths = np.diff(starts, append=len(parts))
        return Cut(starts, lengths, self._range(starts + 1, lengths))

    def _range(self, firsts: IntArray, lengths: IntArray) -> Expression:
        first = self.draft.numbers(f"{self.array}.from", firsts)
        if (lengths == 1).all():
            return first
        return call(":", first, self.draft.numbers(f"{self.array}.to", firsts + lengths - 1))

    def read(self, values: Symbols, cut: Cut) -> Expression:
        """Return an expression for each part of a vector of nodes or constants."""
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

    def _call(self, layer: Layer, cut: Cut) -> Expression:
        """Return an expression for each part of a layer, in functions that take vectors."""
        if layer.function.startswith(COMBINATION):
            return self._product(layer, cut)
        arguments = tuple(self.read(argument, cut) for argument in layer.arguments)
        # JAGS's link functions take no vectors.
        x = arguments[0]
        one = Number(1)
        match layer.function:
            case "exp" if isinstance(x, Call) and x.function == "neg":
                return call("^", Number(1 / math.e), x.arguments[0])
            case "+" | "*":
                # One node of three arguments is much quicker than two nodes.
                inner = (
                    part.arguments if isinstance(part, Call) and part.function == layer.function else (part,)
                    for part in arguments
                )
                return Call(layer.function, tuple(part for parts in inner for part in parts))
            case "exp":
                return call("^", Number(math.e), x)
            case "ilogit":
                return call("/", one, call("+", one, call("^", Number(1 / math.e), x)))
            case "icloglog":
                return call("-", one, call("^", Number(1 / math.e), call("^", Number(math.e), x)))
            case "phi":
                return call("pnorm", x, Number(0), one)
        return Call(layer.function, arguments)
