"""A log-likelihood as a weighted sum of a circuit's nodes, with all that is linear moved into the weights.

So sufficient statistics need no rules of their own. In sum(y[i] * log(exp(a + b * x[i]))), the nodes
a and b are left, with the weights sum(y) and sum(y * x).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.structure.elimination.circuit import Circuit, Symbols, bits, numbers
from jagsbridge.structure.equal_rows import group_rows


@dataclass(frozen=True, eq=False)
class Terms:
    """Weighted nodes of a circuit. Those of one row add up to its log density."""

    rows: IntArray
    weights: FloatArray
    symbols: Symbols

    def take(self, chosen: BoolArray | IntArray) -> "Terms":
        return Terms(self.rows[chosen], self.weights[chosen], self.symbols[chosen])

    def with_symbols(self, symbols: Symbols, factors: FloatArray | float = 1.0) -> "Terms":
        return Terms(self.rows, self.weights * factors, symbols)

    def merged(self) -> "Terms":
        """Return the terms with those of equal row and symbol added up, and none of weight 0."""
        groups, firsts = group_rows(self.rows, bits(self.symbols))
        weights = np.bincount(groups, self.weights)
        return Terms(self.rows[firsts], weights, self.symbols[firsts]).take(weights != 0)


def joined(parts: Sequence[Terms]) -> Terms:
    columns = zip(*((part.rows, part.weights, part.symbols) for part in parts), strict=True)
    return Terms(*map(np.concatenate, columns))


def expanded(circuit: Circuit, terms: Terms, n_rows: int) -> tuple[Terms, FloatArray]:
    """Split the terms until none is linear in other nodes. Return those, and each row's constant."""
    constants = np.zeros(n_rows)
    finished = [terms.take(np.arange(0))]
    while len(terms.rows):
        terms = terms.merged()
        is_node = np.isnan(terms.symbols)
        constants += np.bincount(terms.rows[~is_node], (terms.weights * terms.symbols)[~is_node], n_rows)
        terms = terms.take(is_node)
        parts = [terms.take(np.arange(0))]
        is_split = np.zeros(len(terms.rows), dtype=bool)
        for chosen, pieces in (*_linear_parts(circuit, terms), *_split_logarithms(circuit, terms)):
            parts += pieces
            is_split |= chosen
        finished.append(terms.take(~is_split))
        terms = joined(parts)
    terms = joined(finished)
    return (terms.merged() if len(terms.rows) else terms), constants


type _Split = list[tuple[BoolArray, list[Terms]]]


def _linear_parts(circuit: Circuit, terms: Terms) -> _Split:
    """Split the terms that are sums, or constant multiples, into their parts."""
    first, second = circuit.nodes["arguments"][numbers(terms.symbols), :2].T
    one = np.ones(len(first))
    found = []
    rules = {
        "+": (True, [(first, one), (second, one)]),
        "-": (True, [(first, one), (second, -one)]),
        "neg": (True, [(first, -one)]),
        "*": (~np.isnan(first), [(second, first)]),
        "/": (~np.isnan(second), [(first, 1 / second)]),
    }
    for function, (is_linear, pieces) in rules.items():
        if (chosen := circuit.is_call(function, terms.symbols) & is_linear).any():
            own = terms.take(chosen)
            found.append(
                (chosen, [own.with_symbols(part[chosen], factor[chosen]) for part, factor in pieces])
            )
    for function in circuit.combinations:
        if (chosen := circuit.is_call(function, terms.symbols)).any():
            weights, members = circuit.parts_of(function, first[chosen], second[chosen])
            columns = zip((*members.T, np.ones(len(members))), weights.T, strict=True)
            found.append((chosen, [terms.take(chosen).with_symbols(*column) for column in columns]))
    return found


def _split_logarithms(circuit: Circuit, terms: Terms) -> _Split:
    """Split the logarithms of products and ratios, wherever that leaves no more logarithms to take."""
    is_log = circuit.is_call("log", terms.symbols)
    inner = np.where(is_log, circuit.nodes["arguments"][numbers(terms.symbols), 0], 1)
    found = []
    for function, sign in (("*", 1.0), ("/", -1.0)):
        chosen = circuit.is_call(function, inner)
        operands = circuit.nodes["arguments"][np.where(chosen, numbers(inner), 0), :2]
        # If one operand is negative, so must the other be.
        chosen &= (circuit.column("low", operands, operands) >= 0).any(axis=1)
        operands = operands[chosen]
        is_costly = np.isnan(operands) & ~circuit.is_call("exp", operands)
        if chosen.any() and len(np.unique(bits(operands[is_costly]))) <= len(np.unique(bits(inner[chosen]))):
            first, second = circuit.apply("log", operands).T
            own = terms.take(chosen)
            found.append((chosen, [own.with_symbols(first), own.with_symbols(second, sign)]))
    return found
