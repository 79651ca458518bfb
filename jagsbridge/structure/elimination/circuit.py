"""Scalar arithmetic on parameters, recorded once so that NumPy or JAGS can carry it out in vectors.

A symbol is a constant, a node of a circuit, or a table. All are stored as floats, so that the evaluator's own
indexing and broadcasting work on arrays of them. A constant is itself. The other two are NaNs, which the
evaluator takes for "not known" and copies unchanged, with a tag and a number in their unused bits:

    7FF8 0000 0000 0000    an ordinary NaN: a missing value or a failed calculation
    7FFC 0000 0000 0005    node 5
    7FFE 0000 0000 0005    table 5

So compare symbols by their `bits`, and do arithmetic on them only through `apply`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.builtins.functions import FUNCTIONS
from jagsbridge.structure.equal_rows import group_rows

type Symbols = FloatArray

NODE = 0x7FFC << 48
TABLE = 0x7FFE << 48
_NUMBER_BITS = (1 << 48) - 1
INPUT = "input"
# A node that appends its second argument to its first, to make a vector.
VECTOR = "c"
# "%*%3" is a linear combination of three nodes. Its arguments are the number of a row of weights, which
# ends in an offset, and the vector of the nodes.
COMBINATION = "%*%"
MOST_ARGUMENTS = 4
# Beyond this many nodes, recording takes seconds and JAGS would gain nothing.
_MOST_NODES = 3_000_000
_FROM_0_TO_1 = ("ilogit", "phi", "icloglog", "step", "equals", "==", "!=", "<", "<=", ">", ">=", "&&", "||")


class CannotSum(Exception):
    """The states cannot be summed out. The text completes "... was not summed out, since"."""


def tagged(tag: int, numbers: IntArray) -> Symbols:
    """Return the symbols of the nodes or tables with these numbers. `tag` is NODE or TABLE."""
    return np.asarray(numbers.astype(np.int64) | tag).view(float)


def bits(values: Symbols) -> IntArray:
    """View symbols as integers, which compare equal for equal symbols, as NaNs never do."""
    return np.ascontiguousarray(values, dtype=float).view(np.int64).reshape(np.shape(values))


def has_tag(values: Symbols, tag: int) -> BoolArray:
    return np.asarray(bits(values) & ~_NUMBER_BITS == tag)


def is_undefined(values: Symbols) -> BoolArray:
    """Flag the NaNs that are not nodes: failed calculations and missing values."""
    return np.asarray(np.isnan(values) & ~has_tag(values, NODE))


def numbers(values: Symbols) -> IntArray:
    """Return the number of each node or table. It means nothing for a constant."""
    return np.asarray(bits(values) & _NUMBER_BITS)


def flattened(operands: Sequence[Symbols | float]) -> tuple[tuple[int, ...], list[Symbols]]:
    """Broadcast the operands together, and return their common shape and each as a flat array."""
    arrays = np.broadcast_arrays(*operands)
    return arrays[0].shape, [array.astype(float, copy=False).ravel() for array in arrays]


class GrowingColumns:
    """Named arrays of one length, to which rows can be appended cheaply."""

    def __init__(self, **empty: np.ndarray) -> None:
        self._columns = empty
        self.size = 0

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: self.size]

    def append(self, count: int, **values: Any) -> IntArray:
        """Add `count` rows, and return their numbers."""
        start = self.size
        self.size += count
        for name, column in self._columns.items():
            if len(column) < self.size:
                room = np.empty((2 * self.size - len(column), *column.shape[1:]), column.dtype)
                self._columns[name] = column = np.concatenate([column, room])
            column[start : self.size] = values[name]
        return np.arange(start, self.size)


class CallRegister:
    """Gives each distinct call of a function one number, so that nothing is recorded twice."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[bytes, int]] = {}

    def look_up(self, function: str, arguments: Sequence[Symbols], start: int) -> tuple[IntArray, IntArray]:
        """Return each call's number, and the positions of the new calls, which are numbered from `start`."""
        columns = [bits(argument) for argument in arguments]
        groups, firsts = group_rows(*columns)
        # As tuples, the keys would keep Python's garbage collector busy.
        keys = np.column_stack(columns)[firsts].view(f"V{8 * len(columns)}").ravel()
        known = self._numbers.setdefault(function, {})
        found = np.array([known.get(key, -1) for key in keys.tolist()], dtype=np.intp)
        new = np.flatnonzero(found < 0)
        found[new] = start + np.arange(len(new))
        known.update(zip(keys[new].tolist(), found[new].tolist(), strict=True))
        return found[groups], firsts[new]


@dataclass(frozen=True, eq=False)
class Layer:
    """Nodes that apply one function, to arguments that are each all constants or all earlier nodes."""

    function: str
    nodes: IntArray
    arguments: list[Symbols]


class Circuit:
    def __init__(self) -> None:
        self._functions = {INPUT: 0}
        self._register = CallRegister()
        # `low` and `high` bound a node's value, and `n_factors` counts the numbers multiplied in it.
        self.nodes = GrowingColumns(
            function=np.empty(0, np.intp),
            arguments=np.empty((0, MOST_ARGUMENTS)),
            arity=np.empty(0, np.intp),
            depth=np.empty(0, np.intp),
            low=np.empty(0),
            high=np.empty(0),
            n_factors=np.empty(0),
        )
        # For each variable that is read, the node of each of its cells, or -1.
        self.inputs: dict[str, IntArray] = {}
        # For each function of combinations, its rows of weights.
        self._weights: dict[str, GrowingColumns] = {}

    def add_inputs(self, name: str, size: int, cells: IntArray, low: Any, high: Any) -> Symbols:
        """Add a node for each of a variable's cells, with these bounds, and return their symbols."""
        nodes = self.nodes.append(
            len(cells), function=0, arguments=0, arity=0, depth=0, low=low, high=high, n_factors=1
        )
        self.inputs.setdefault(name, np.full(size, -1))[cells] = nodes
        return tagged(NODE, nodes)

    def column(self, name: str, values: Symbols, of_constants: Any) -> np.ndarray:
        """Look up a column of `nodes` for each symbol. Constants get `of_constants`."""
        is_node = has_tag(values, NODE)
        found = np.array(np.broadcast_to(of_constants, values.shape), dtype=self.nodes[name].dtype)
        found[is_node] = self.nodes[name][numbers(values[is_node])]
        return found

    def combine(self, weights: FloatArray, members: Symbols) -> Symbols:
        """Record each row's weighted sum of its members, plus the last weight, as one node."""
        vectors = reduce(lambda vector, member: self._record(VECTOR, [vector, member]), members.T)
        return self._combination(f"{COMBINATION}{members.shape[1]}", weights, vectors)

    def _combination(self, function: str, weights: FloatArray, vectors: Symbols) -> Symbols:
        rows = self._weights.setdefault(function, GrowingColumns(weights=np.empty((0, weights.shape[1]))))
        found, new = self._register.look_up(f"{function} weights", list(weights.T + 0.0), rows.size)
        rows.append(len(new), weights=weights[new])
        return self._record(function, [found.astype(float), np.broadcast_to(vectors, len(found))])

    @property
    def combinations(self) -> list[str]:
        return list(self._weights)

    def parts_of(self, function: str, rows: FloatArray, vectors: Symbols) -> tuple[FloatArray, Symbols]:
        """Return the weights and the members of the linear combinations with these arguments."""
        weights = self._weights[function]["weights"][rows.astype(np.intp)]
        members = []
        for _ in range(weights.shape[1] - 2):
            vectors, last = self.nodes["arguments"][numbers(vectors), :2].T
            members.append(last)
        return weights, np.column_stack([vectors, *members[::-1]])

    def _absorbed_constants(
        self, function: str, a: Symbols, b: Symbols
    ) -> Iterator[tuple[BoolArray, Symbols]]:
        """Yield where `a` and `b` are a linear combination and a constant, and the combination they make."""
        for combination in self.combinations:
            for node, constant in ((a, b), (b, a)):
                if not (applies := self.is_call(combination, node) & np.isfinite(constant)).any():
                    continue
                rows, vectors = self.nodes["arguments"][numbers(node[applies]), :2].T
                weights = self._weights[combination]["weights"][rows.astype(np.intp)]
                if function == "*":
                    weights *= constant[applies, None]
                else:
                    weights *= -1 if function == "-" and node is b else 1
                    weights[:, -1] += constant[applies] * (-1 if function == "-" and node is a else 1)
                result = np.zeros(len(a))
                result[applies] = self._combination(combination, weights, vectors)
                yield applies, result

    def function_names(self) -> list[str]:
        """Return the name of each node's function."""
        names = list(self._functions)
        return [names[function] for function in self.nodes["function"].tolist()]

    def is_call(self, function: str, values: Symbols) -> BoolArray:
        if function not in self._functions:
            return np.zeros(values.shape, dtype=bool)
        return np.asarray(self.column("function", values, -1) == self._functions[function])

    def apply(self, function: str, *operands: Symbols | float) -> Symbols:
        """Apply a scalar function element by element. Constants are computed, and the rest is recorded."""
        shape, arguments = flattened(operands)
        if function == "^" and (arguments[1] == 2).all():
            function = "*"
            arguments = [arguments[0], arguments[0]]
        is_pending = np.logical_or.reduce([np.isnan(argument) for argument in arguments])
        result = np.empty(len(is_pending))
        if not is_pending.all():
            constants = FUNCTIONS[function].apply(*(argument[~is_pending][None] for argument in arguments))[0]
            # Adding 0 turns -0 into 0, and a failed calculation must not pass for a symbol.
            result[~is_pending] = np.where(np.isnan(constants), np.nan, constants + 0.0)
        if is_pending.any():
            for applies, shortcut in self._shortcuts(function, *arguments):
                if (applies := applies & is_pending).any():
                    result[applies] = np.broadcast_to(shortcut, len(result))[applies]
                    is_pending &= ~applies
        if is_pending.any():
            result[is_pending] = self._record(function, [argument[is_pending] for argument in arguments])
        return result.reshape(shape)

    def _shortcuts(self, function: str, *arguments: Symbols) -> Iterator[tuple[BoolArray, Symbols | float]]:
        """Yield where a call simplifies, as x * 1 does, and its value there."""
        a, b = arguments[0], arguments[-1]
        match function:
            case "*":
                yield from (((a == 0) | (b == 0), 0.0), (a == 1, b), (b == 1, a))
            case "+":
                yield from ((a == 0, b), (b == 0, a), *self._over_one_divisor(a, b))
            case "-":
                yield from ((b == 0, a), (bits(a) == bits(b), 0.0))
            case "/":
                yield from ((b == 1, a), (a == 0, 0.0))
            case "^":
                yield from ((b == 0, 1.0), (b == 1, a))
            case "ifelse":
                yield from ((a == 0, b), (~np.isnan(a) | (bits(arguments[1]) == bits(b)), arguments[1]))
            case ">=" if not has_tag(a, TABLE).any():
                yield self._bounds(a)[0] >= self._bounds(b)[1], 1.0
            case "log" if "exp" in self._functions:
                is_exp = self.is_call("exp", a)
                yield is_exp, self.nodes["arguments"][np.where(is_exp, numbers(a), 0), 0]
        if function in ("+", "-", "*"):
            yield from self._absorbed_constants(function, a, b)

    def _over_one_divisor(self, a: Symbols, b: Symbols) -> Iterator[tuple[BoolArray, Symbols]]:
        """Simplify x / d + y / d to (x + y) / d, so that shares of a total add up to it over itself."""
        if (applies := self.is_call("/", a) & self.is_call("/", b)).any():
            first = self.nodes["arguments"][np.where(applies, numbers(a), 0)]
            second = self.nodes["arguments"][np.where(applies, numbers(b), 0)]
            if (applies := applies & (bits(first[:, 1]) == bits(second[:, 1]))).any():
                result = np.zeros(len(a))
                total = self.apply("+", first[applies, 0], second[applies, 0])
                result[applies] = self.apply("/", total, first[applies, 1])
                yield applies, result

    def _record(self, function: str, arguments: list[Symbols]) -> Symbols:
        """Return the node of each call, adding those that do not exist yet."""
        if any(is_undefined(argument).any() for argument in arguments):
            raise CannotSum("a density reads an undefined value")
        if function in ("+", "*"):
            # A constant comes first, and otherwise the earlier node.
            a, b = arguments
            is_swapped = np.isnan(a) & (~np.isnan(b) | (bits(b) < bits(a)))
            arguments = [np.where(is_swapped, b, a), np.where(is_swapped, a, b)]
        found, new = self._register.look_up(function, arguments, self.nodes.size)
        arguments = [argument[new] for argument in arguments]
        low, high = _range_of(function, [self._bounds(argument) for argument in arguments])
        if function == "*":
            low = np.where(bits(arguments[0]) == bits(arguments[1]), np.fmax(low, 0), low)
        n_factors = [self.column("n_factors", argument, 0) for argument in arguments]
        self.nodes.append(
            len(new),
            function=self._functions.setdefault(function, len(self._functions)),
            arguments=np.column_stack([*arguments, np.zeros((len(new), MOST_ARGUMENTS - len(arguments)))]),
            arity=len(arguments),
            depth=1 + np.max([self.column("depth", argument, 0) for argument in arguments], axis=0),
            low=low,
            high=high,
            n_factors=sum(n_factors) if function == "*" else np.maximum(*n_factors) if function == "+" else 1,
        )
        if self.nodes.size > _MOST_NODES:
            raise CannotSum(f"the sum would have more than {_MOST_NODES:,} terms")
        return tagged(NODE, found)

    def _bounds(self, values: Symbols) -> tuple[FloatArray, FloatArray]:
        return self.column("low", values, values), self.column("high", values, values)

    def layers(self, results: Symbols, kinds: IntArray | None = None) -> list[Layer]:
        """Group the nodes that the results need into layers, in an order in which they can be computed.

        Nodes of different `kinds` share no layer.
        """
        nodes = self.nodes
        needed = self._ancestors(results)
        if not len(needed):
            return []
        needed = needed[np.argsort(nodes["depth"][needed], kind="stable")]
        pattern = np.isnan(nodes["arguments"][needed]) @ 2 ** np.arange(MOST_ARGUMENTS)
        keys = [nodes["depth"][needed], nodes["function"][needed], pattern]
        groups, _ = group_rows(*keys, *([] if kinds is None else [kinds[needed]]))
        layers = []
        for own in np.split(needed[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1]):
            function = list(self._functions)[nodes["function"][own[0]]]
            arity = int(nodes["arity"][own[0]])
            layers.append(Layer(function, own, list(nodes["arguments"][own, :arity].T)))
        return layers

    def _ancestors(self, results: Symbols) -> IntArray:
        """Return the numbers of the results' nodes, and of all that they are computed from."""
        is_needed = np.zeros(self.nodes.size, dtype=bool)
        frontier = numbers(results[np.isnan(results)])
        while len(frontier):
            frontier = np.unique(frontier[~is_needed[frontier]])
            is_needed[frontier] = True
            arguments = self.nodes["arguments"][frontier]
            frontier = numbers(arguments[np.isnan(arguments)])
        return np.flatnonzero(is_needed)


def _range_of(function: str, ranges: list[tuple[FloatArray, FloatArray]]) -> tuple[Any, Any]:
    """Bound a function's value by interval arithmetic, far enough to show a probability or a rate valid."""
    (low, high) = ranges[0]
    (other_low, other_high) = ranges[-1]
    match function:
        case "+":
            return low + other_low, high + other_high
        case "-":
            return low - other_high, high - other_low
        case "exp":
            return np.exp(low), np.exp(high)
        case "neg":
            return -high, -low
        case "sqrt" | "abs":
            return 0, np.inf
        case "ifelse":
            return np.minimum(ranges[1][0], other_low), np.maximum(ranges[1][1], other_high)
        case "*":
            # A bound of 0 times an infinite one is no nearer to infinity than the other products.
            products = np.array([end * other for end in (low, high) for other in (other_low, other_high)])
            ends = np.where(np.isnan(products), 0.0, products)
            return ends.min(axis=0), ends.max(axis=0)
        case "/":
            inverse = (
                np.where(other_low >= 0, 1 / other_high, -np.inf),
                np.where(other_low > 0, 1 / other_low, np.inf),
            )
            return _range_of("*", [ranges[0], inverse])
        case "^":
            is_shrinking = (low >= 0) & (high <= 1) & (other_low >= 0)
            return np.where(low >= 0, 0, -np.inf), np.where(is_shrinking, 1, np.inf)
    return (0, 1) if function in _FROM_0_TO_1 else (-np.inf, np.inf)


class Evaluation:
    """Computes some of a circuit's symbols in NumPy, for many draws at once."""

    def __init__(self, circuit: Circuit, results: Symbols) -> None:
        self._circuit = circuit
        self._layers = circuit.layers(results)
        needed = np.concatenate([np.zeros(0, np.intp), *(layer.nodes for layer in self._layers)])
        self.size = len(needed)
        # Each node's row in the array that `at` returns, or -1. A layer's rows are consecutive.
        self._slots = np.full(circuit.nodes.size, -1)
        self._slots[needed] = np.arange(self.size)
        # For each variable that is read, its cells and their slots.
        self.inputs: dict[str, tuple[IntArray, IntArray]] = {}
        for name, nodes in circuit.inputs.items():
            if len(cells := np.flatnonzero((nodes >= 0) & (self._slots[nodes] >= 0))):
                self.inputs[name] = cells, self._slots[nodes[cells]]

    def at(self, values: Values, n_draws: int) -> FloatArray:
        """Compute every needed node at the draws, as (slots, draws). Pass the result to `read`."""
        node_values = np.empty((self.size, n_draws))
        for name, (cells, slots) in self.inputs.items():
            node_values[slots] = values[name][:, cells].T
        for layer in self._layers:
            rows = slice(self._slots[layer.nodes[0]], self._slots[layer.nodes[-1]] + 1)
            if layer.function.startswith(COMBINATION):
                weights, members = self._circuit.parts_of(layer.function, *layer.arguments)
                node_values[rows] = self._combined(node_values, weights, members)
            elif layer.function not in (INPUT, VECTOR):
                arguments = (self.read(node_values, argument) for argument in layer.arguments)
                node_values[rows] = FUNCTIONS[layer.function].apply(*arguments)
        return node_values

    def _combined(self, node_values: FloatArray, weights: FloatArray, members: Symbols) -> FloatArray:
        slots = self._slots[numbers(members)]
        if (slots == slots[0]).all():
            products = np.einsum("nk,kd->nd", weights[:, :-1], node_values[slots[0]])
            return np.asarray(products + weights[:, -1:])
        return sum((weights[:, [k]] * node_values[own] for k, own in enumerate(slots.T)), weights[:, -1:])

    def read(self, node_values: FloatArray, values: Symbols) -> FloatArray:
        """Return the symbols' values, as (symbols, draws), or (symbols, 1) if all are constants."""
        is_node = np.isnan(values)
        if is_node.all():
            return node_values[self._slots[numbers(values)]]
        if not is_node.any():
            return values[:, None]
        found = np.repeat(values[:, None], node_values.shape[1], axis=1)
        found[is_node] = node_values[self._slots[numbers(values[is_node])]]
        return found
