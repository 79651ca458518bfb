"""Scalar arithmetic on parameters, recorded once so that NumPy or JAGS can carry it out in vectors.

A symbol is a float: either a constant, or a NaN whose spare bits hold a node's number. The evaluator
takes NaN for "not known" and moves it about unchanged, so its indexing works on symbols as it is.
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

# The leading bits of a quiet NaN, and two more that tell a circuit's nodes from tables.
NODE, TABLE = 0x7FFC << 48, 0x7FFE << 48
_NUMBER_BITS = (1 << 48) - 1
INPUT = "input"
# A node of the first joins two into a vector. One of the second, followed by that vector's length, has as
# its arguments the number of a row of weights, which ends in an offset, and the vector.
VECTOR, COMBINATION = "c", "%*%"
MOST_ARGUMENTS = 4
# Beyond this many nodes, recording takes seconds and JAGS would gain nothing.
_MOST_NODES = 3_000_000
_INTO_UNIT_INTERVAL = ("ilogit", "phi", "icloglog", "step", "equals", "==", "!=", "<", "<=", ">", "&&", "||")


class CannotSum(Exception):
    """Its text completes "... was not summed out, since"."""


def symbols(kind: int, numbers: IntArray) -> Symbols:
    return np.asarray(numbers.astype(np.int64) | kind).view(float)


def bits(values: Symbols) -> IntArray:
    """Equal for equal symbols, which NaN never is."""
    return np.ascontiguousarray(values, dtype=float).view(np.int64).reshape(np.shape(values))


def is_kind(values: Symbols, kind: int) -> BoolArray:
    return np.asarray(bits(values) & ~_NUMBER_BITS == kind)


def is_undefined(values: Symbols) -> BoolArray:
    """Of a circuit's symbols, those that are the NaN of a failed calculation or a missing value."""
    return np.asarray(np.isnan(values) & ~is_kind(values, NODE))


def numbers(values: Symbols) -> IntArray:
    return np.asarray(bits(values) & _NUMBER_BITS)


class Rows:
    """Columns that grow at the end."""

    def __init__(self, **empty: np.ndarray) -> None:
        self._columns, self.size = empty, 0

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: self.size]

    def append(self, count: int, **values: Any) -> IntArray:
        """Returns the new rows' numbers."""
        start, self.size = self.size, self.size + count
        for name, column in self._columns.items():
            if len(column) < self.size:
                room = np.empty((2 * self.size - len(column), *column.shape[1:]), column.dtype)
                self._columns[name] = column = np.concatenate([column, room])
            column[start : self.size] = values[name]
        return np.arange(start, self.size)


class Register:
    """Gives each distinct call one number."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[object, ...], int] = {}

    def look_up(self, function: str, arguments: Sequence[Symbols], start: int) -> tuple[IntArray, IntArray]:
        """Each call's number, and the positions of the calls that got new ones, from `start` on."""
        columns = [bits(argument) for argument in arguments]
        groups, firsts = group_rows(*columns)
        keys = list(
            zip([function] * len(firsts), *(column[firsts].tolist() for column in columns), strict=True)
        )
        found = np.array([self._numbers.get(key, -1) for key in keys], dtype=np.intp)
        new = np.flatnonzero(found < 0)
        found[new] = start + np.arange(len(new))
        self._numbers.update(zip((keys[at] for at in new.tolist()), found[new].tolist(), strict=True))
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
        self._register = Register()
        # `low` and `high` bound a node's value, and `n_factors` counts the numbers multiplied in it.
        self.nodes = Rows(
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
        self._weights: dict[str, Rows] = {}

    def add_inputs(self, name: str, size: int, cells: IntArray, low: Any, high: Any) -> Symbols:
        nodes = self.nodes.append(
            len(cells), function=0, arguments=0, arity=0, depth=0, low=low, high=high, n_factors=1
        )
        self.inputs.setdefault(name, np.full(size, -1))[cells] = nodes
        return symbols(NODE, nodes)

    def column(self, name: str, values: Symbols, of_constants: Any) -> np.ndarray:
        """A property of each symbol's node."""
        is_node = is_kind(values, NODE)
        found = np.array(np.broadcast_to(of_constants, values.shape), dtype=self.nodes[name].dtype)
        found[is_node] = self.nodes[name][numbers(values[is_node])]
        return found

    def combine(self, weights: FloatArray, members: Symbols) -> Symbols:
        """For each row, the weighted sum of its nodes, plus the last weight. JAGS does it in one product."""
        vectors = reduce(lambda vector, member: self._record(VECTOR, [vector, member]), members.T)
        return self._combination(f"{COMBINATION}{members.shape[1]}", weights, vectors)

    def _combination(self, function: str, weights: FloatArray, vectors: Symbols) -> Symbols:
        rows = self._weights.setdefault(function, Rows(weights=np.empty((0, weights.shape[1]))))
        found, new = self._register.look_up(f"{function} weights", list(weights.T + 0.0), rows.size)
        rows.append(len(new), weights=weights[new])
        return self._record(function, [found.astype(float), np.broadcast_to(vectors, len(found))])

    @property
    def combinations(self) -> list[str]:
        return list(self._weights)

    def parts_of(self, function: str, rows: FloatArray, vectors: Symbols) -> tuple[FloatArray, Symbols]:
        """The weights and the members of combinations with these arguments."""
        weights, members = self._weights[function]["weights"][rows.astype(np.intp)], []
        for _ in range(weights.shape[1] - 2):
            vectors, last = self.nodes["arguments"][numbers(vectors), :2].T
            members.append(last)
        return weights, np.column_stack([vectors, *members[::-1]])

    def _folded(self, function: str, a: Symbols, b: Symbols) -> Iterator[tuple[BoolArray, Symbols]]:
        """Arithmetic on a combination and a constant gives another combination."""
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

    def is_call(self, function: str, values: Symbols) -> BoolArray:
        if function not in self._functions:
            return np.zeros(values.shape, dtype=bool)
        return np.asarray(self.column("function", values, -1) == self._functions[function])

    def apply(self, function: str, *operands: Symbols | float) -> Symbols:
        """A function of single numbers, cell by cell."""
        shape = np.broadcast_shapes(*map(np.shape, operands))
        arguments = [np.broadcast_to(np.asarray(operand, dtype=float), shape).ravel() for operand in operands]
        if function == "^" and (arguments[1] == 2).all():
            function, arguments = "*", [arguments[0], arguments[0]]
        is_open = np.logical_or.reduce([np.isnan(argument) for argument in arguments])
        result = np.empty(len(is_open))
        if not is_open.all():
            constants = FUNCTIONS[function].apply(*(argument[~is_open][None] for argument in arguments))[0]
            # Adding 0 turns -0 into 0, and a failed calculation must not pass for a symbol.
            result[~is_open] = np.where(np.isnan(constants), np.nan, constants + 0.0)
        if is_open.any():
            for applies, shortcut in self._shortcuts(function, *arguments):
                if (applies := applies & is_open).any():
                    result[applies] = np.broadcast_to(shortcut, len(result))[applies]
                    is_open &= ~applies
        if is_open.any():
            result[is_open] = self._record(function, [argument[is_open] for argument in arguments])
        return result.reshape(shape)

    def _shortcuts(self, function: str, *arguments: Symbols) -> Iterator[tuple[BoolArray, Symbols | float]]:
        """Where a call needs no node, and its value there."""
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
            case ">=" if not is_kind(a, TABLE).any():
                yield self._bounds(a)[0] >= self._bounds(b)[1], 1.0
            case "log" if "exp" in self._functions:
                is_exp = self.is_call("exp", a)
                yield is_exp, self.nodes["arguments"][np.where(is_exp, numbers(a), 0), 0]
        if function in ("+", "-", "*"):
            yield from self._folded(function, a, b)

    def _over_one_divisor(self, a: Symbols, b: Symbols) -> Iterator[tuple[BoolArray, Symbols]]:
        """x / d + y / d is (x + y) / d, so that shares of a total add up to that total over itself."""
        if (applies := self.is_call("/", a) & self.is_call("/", b)).any():
            first, second = (
                self.nodes["arguments"][np.where(applies, numbers(own), 0), :2] for own in (a, b)
            )
            if (applies := applies & (bits(first[:, 1]) == bits(second[:, 1]))).any():
                result = np.zeros(len(a))
                total = self.apply("+", first[applies, 0], second[applies, 0])
                result[applies] = self.apply("/", total, first[applies, 1])
                yield applies, result

    def _record(self, function: str, arguments: list[Symbols]) -> Symbols:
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
        return symbols(NODE, found)

    def _bounds(self, values: Symbols) -> tuple[FloatArray, FloatArray]:
        return self.column("low", values, values), self.column("high", values, values)

    def layers(self, results: Symbols, kinds: IntArray | None = None) -> list[Layer]:
        """The nodes that the results need, each layer after those that it reads, and the inputs first.

        Nodes of different `kinds` share no layer.
        """
        nodes, names = self.nodes, list(self._functions)
        is_needed = np.zeros(nodes.size, dtype=bool)
        frontier = numbers(results[np.isnan(results)])
        while len(frontier):
            frontier = np.unique(frontier[~is_needed[frontier]])
            is_needed[frontier] = True
            arguments = nodes["arguments"][frontier]
            frontier = numbers(arguments[np.isnan(arguments)])
        needed = np.flatnonzero(is_needed)
        if not len(needed):
            return []
        needed = needed[np.argsort(nodes["depth"][needed], kind="stable")]
        pattern = np.isnan(nodes["arguments"][needed]) @ 2 ** np.arange(MOST_ARGUMENTS)
        keys = [nodes["depth"][needed], nodes["function"][needed], pattern]
        groups, _ = group_rows(*keys, *([] if kinds is None else [kinds[needed]]))
        layers = []
        for own in np.split(needed[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1]):
            first = int(own[0])
            arity = int(nodes["arity"][first])
            columns = list(nodes["arguments"][own, :arity].T)
            layers.append(Layer(names[nodes["function"][first]], own, columns))
        return layers


def _range_of(function: str, ranges: list[tuple[FloatArray, FloatArray]]) -> tuple[Any, Any]:
    """Interval arithmetic, as far as it shows that a probability or a rate is valid."""
    (low, high), (other_low, other_high) = ranges[0], ranges[-1]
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
    return (0, 1) if function in (*_INTO_UNIT_INTERVAL, ">=") else (-np.inf, np.inf)


class Evaluation:
    """Works out some of a circuit's symbols in NumPy, for many draws at once."""

    def __init__(self, circuit: Circuit, results: Symbols) -> None:
        layers = circuit.layers(results)
        self._slots = np.full(circuit.nodes.size, -1)
        self.size = sum(len(layer.nodes) for layer in layers)
        self._slots[np.concatenate([[], *(layer.nodes for layer in layers)]).astype(np.intp)] = range(
            self.size
        )
        self._layers = [
            (
                layer.function,
                slice(self._slots[layer.nodes[0]], self._slots[layer.nodes[-1]] + 1),
                layer.arguments,
            )
            for layer in layers
            if layer.function not in (INPUT, VECTOR)
        ]
        self._circuit = circuit
        # For each variable that is read, its cells and their slots.
        self.inputs: dict[str, tuple[IntArray, IntArray]] = {}
        for name, nodes in circuit.inputs.items():
            if len(cells := np.flatnonzero((nodes >= 0) & (self._slots[nodes] >= 0))):
                self.inputs[name] = cells, self._slots[nodes[cells]]

    def at(self, values: Values, n_draws: int) -> FloatArray:
        """Every node's value, as (slots, draws), for `read`."""
        held = np.empty((self.size, n_draws))
        for name, (cells, slots) in self.inputs.items():
            held[slots] = values[name][:, cells].T
        for function, slots_of_layer, arguments in self._layers:
            if function.startswith(COMBINATION):
                held[slots_of_layer] = self._combined(held, *self._circuit.parts_of(function, *arguments))
            else:
                held[slots_of_layer] = FUNCTIONS[function].apply(
                    *(self.read(held, part) for part in arguments)
                )
        return held

    def _combined(self, held: FloatArray, weights: FloatArray, members: Symbols) -> FloatArray:
        slots = self._slots[numbers(members)]
        if (slots == slots[0]).all():
            return np.asarray(np.einsum("nk,kd->nd", weights[:, :-1], held[slots[0]]) + weights[:, -1:])
        return sum((weights[:, [at]] * held[own] for at, own in enumerate(slots.T)), weights[:, -1:])

    def read(self, held: FloatArray, values: Symbols) -> FloatArray:
        """As (symbols, draws or 1)."""
        is_node = np.isnan(values)
        if is_node.all():
            return held[self._slots[numbers(values)]]
        if not is_node.any():
            return values[:, None]
        found = np.repeat(values[:, None], held.shape[1], axis=1)
        found[is_node] = held[self._slots[numbers(values[is_node])]]
        return found
