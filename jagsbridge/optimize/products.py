"""Write a multinomial whose probabilities are products of shared factors in terms of those factors.

An m-array's cells are products such as s[1] q[1] s[2] p[2], so a move of one s recomputes hundreds of them.
But the likelihood is just each factor to the power of its total count, and `n ~ dbin(x, n)` has the density
x^n. What is left is the last cell, 1 less a sum of products, which Horner's rule makes a short recursion.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from jagsbridge.arrays import Values
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, Stochastic, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.optimize.cost import sampling_time
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.plan.samplers.choice import likely_samplers
from jagsbridge.structure.elimination.circuit import (
    INPUT,
    NODE,
    CannotSum,
    Circuit,
    Symbols,
    has_tag,
    is_undefined,
    numbers,
)
from jagsbridge.structure.elimination.tracing import traced_as_written

_ARITHMETIC = ("+", "-", "*")
# A shorter sum gains nothing from Horner's rule, and would lose the products that it shares with others.
_FEWEST_TERMS = 4
# The factors must be counted as this much quicker.
_LEAST_GAIN = 1.3
# A polynomial that is this near 1 at a random point is 1 everywhere.
_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class _Node:
    """A function of other nodes and constants; or, with no arguments, a cell of the model."""

    function: str
    arguments: tuple["_Node | float", ...]
    # Creation order, which puts a product's factors in one order wherever it occurs.
    number: int
    low: float = -np.inf
    high: float = np.inf
    # The variable's name, and the cell, of a node that the model already has.
    cell: tuple[str, int] | None = None


type _Operand = _Node | float
# A product, as its factors in order, with any repeats.
type _Monomial = tuple[_Operand, ...]


def collect_factors(plan: Plan) -> Plan:
    """Replace multinomial rows by a count on each of their factors, if that is counted as quicker."""
    graph = plan.graph
    plates = [plate for plate in graph.observed if plate.family == "dmulti" and _has_known_total(plan, plate)]
    if not plates:
        return plan
    try:
        circuit, scopes = traced_as_written(graph, plates)
    except CannotSum:
        return plan
    algebra = _Algebra(circuit, scopes[0].values)
    counts: dict[_Node, float] = {}
    collected = [scope.plate for scope in scopes if _add_counts(algebra, scope, counts)]
    if not counts:
        return plan

    draft = Draft(plan, Kind.FACTOR)
    for plate in collected:
        draft.remove(plate)
    first = collected[0]
    name = _write(draft, first, [algebra.factored(node) for node in counts], list(counts.values()))
    names = listing(list(dict.fromkeys(plate.name for plate in collected)))
    draft.notes.append(f"Wrote the likelihood of {names} as powers of {len(counts):,} factors.")
    new = draft.finish()
    samplers = likely_samplers(graph)
    powers = [plate for plate in new.graph.observed if plate.name == name]
    before = sampling_time(graph, samplers, collected, plan.untuned)
    return new if _LEAST_GAIN * sampling_time(new.graph, samplers, powers, plan.untuned) < before else plan


def _has_known_total(plan: Plan, plate: Plate) -> bool:
    return not np.isnan(plan.graph.scope(plate).parameters()[0][1]).any()


def _add_counts(algebra: "_Algebra", scope: Scope, counts: dict[_Node, float]) -> bool:
    """Add a plate's counts to those of its factors. Return False, and add none, unless its rows sum to 1."""
    shape = scope.plate.target.shape
    weights = np.broadcast_to(scope.parameters()[0][0][0], shape)
    if is_undefined(weights).any():
        return False
    rows = [algebra.operands(row) for row in weights]
    if any(abs(sum(map(algebra.at_random, row)) - 1) > _ROUNDING for row in rows):
        return False
    for row, outcomes in zip(rows, np.broadcast_to(scope.outcome()[0], shape).tolist(), strict=True):
        for cell, count in zip(row, outcomes, strict=True):
            if isinstance(cell, float) or (count == 0 and cell.low >= 0):
                continue
            factors = [factor for factor in algebra.monomial(cell) if isinstance(factor, _Node)]
            if cell.low < 0 or not all(factor.low >= 0 and factor.high <= 1 for factor in factors):
                # Even with a count of 0, the cell's binomial rules out negative values, as the row did.
                factors = [cell]
            for factor in factors:
                counts[factor] = counts.get(factor, 0) + count
    return True


class _Algebra:
    """A circuit's arithmetic as nodes, of which each distinct one is made once."""

    def __init__(self, circuit: Circuit, values: Values) -> None:
        self._circuit = circuit
        self._made: dict[tuple[object, ...], _Node] = {}
        self._rng = np.random.default_rng(0)
        # A cell of the model that holds each of the circuit's nodes, where any does.
        self._cells: dict[int, tuple[str, int]] = {}
        for name, symbols in values.items():
            cells = np.flatnonzero(has_tag(symbols[0], NODE))
            for node, cell in zip(numbers(symbols[0, cells]).tolist(), cells.tolist(), strict=True):
                self._cells.setdefault(node, (name, cell))
        for name, nodes in circuit.inputs.items():
            self._cells |= {int(nodes[cell]): (name, int(cell)) for cell in np.flatnonzero(nodes >= 0)}
        self._nodes: list[_Node] = []
        self.at_random = cache(self._at_random)
        self.monomial = cache(self._monomial)
        self.factored = cache(self._factored)
        self._horner = cache(self._by_horners_rule)
        self._read_circuit()

    def _read_circuit(self) -> None:
        """Make a node for each of the circuit's. One that is no arithmetic stays the model's, if it can."""
        columns = self._circuit.nodes
        rows = zip(
            self._circuit.function_names(),
            columns["arity"].tolist(),
            columns["arguments"].tolist(),
            numbers(columns["arguments"]).tolist(),
            columns["low"].tolist(),
            columns["high"].tolist(),
            strict=True,
        )
        for number, (function, arity, constants, others, low, high) in enumerate(rows):
            pairs = zip(constants[:arity], others, strict=False)
            arguments = tuple(self._nodes[other] if math.isnan(value) else value for value, other in pairs)
            if function == "/" and (quotient := self._quotient(*arguments)):
                self._nodes.append(replace(quotient, low=low, high=high))
            elif function not in _ARITHMETIC and number in self._cells:
                self._nodes.append(_Node(INPUT, (), number, low, high, self._cells[number]))
            else:
                self._nodes.append(_Node(function, arguments, number, low, high))

    def _quotient(self, dividend: _Operand, divisor: _Operand) -> _Node | None:
        """Return the quotient without its division, if the divisor cancels from each term of the dividend."""
        terms = [self._cancelled(term, divisor) for term in self._terms(dividend)]
        if not all(terms):
            return None
        total = reduce(lambda a, b: self._make("+", a, b), (self._make("*", *term) for term in terms))
        # A lone factor would no longer be recognised, once it was copied to take the quotient's bounds.
        return total if isinstance(total, _Node) and len(terms[0]) + len(terms) > 2 else None

    def _cancelled(self, dividend: _Operand, divisor: _Operand) -> _Monomial:
        """Return the factors of a quotient, if its divisor is a constant or cancels; otherwise none."""
        if isinstance(divisor, float):
            return (1 / divisor, dividend) if divisor else ()
        above, below = (Counter(self.monomial(operand)) for operand in (dividend, divisor))
        return _in_order((above - below).elements()) if below < above else ()

    def operands(self, symbols: Symbols) -> list[_Operand]:
        pairs = zip(symbols.tolist(), numbers(symbols).tolist(), strict=True)
        return [self._nodes[number] if math.isnan(value) else value for value, number in pairs]

    def _at_random(self, operand: _Operand) -> float:
        """Return the operand's value where all that is not arithmetic has some random value."""
        if isinstance(operand, float):
            return operand
        if operand.function not in _ARITHMETIC:
            return self._rng.uniform(0.2, 0.8)
        values = [self.at_random(argument) for argument in operand.arguments]
        if operand.function == "-":
            return values[0] - values[1]
        return sum(values) if operand.function == "+" else math.prod(values)

    def _monomial(self, operand: _Operand) -> _Monomial:
        """Return the factors of a product, or the operand alone if it is none."""
        if isinstance(operand, float) or operand.function != "*":
            return (operand,)
        return _in_order([factor for part in operand.arguments for factor in self.monomial(part)])

    def _terms(self, operand: _Operand) -> list[_Operand]:
        """Return the terms of a sum, or the operand alone if it is none."""
        terms = []
        while isinstance(operand, _Node) and operand.function == "+":
            first, second = sorted(operand.arguments, key=_is_sum)
            terms.append(first)
            operand = second
        return [*terms, operand]

    def _factored(self, operand: _Operand) -> _Operand:
        """Return the operand with each of its long sums factored by Horner's rule."""
        if isinstance(operand, float) or operand.cell:
            return operand
        if len(terms := self._terms(operand)) >= _FEWEST_TERMS:
            return self._horner(_as_polynomial([self.monomial(term) for term in terms]))
        return self._make(operand.function, *map(self.factored, operand.arguments))

    def _by_horners_rule(self, monomials: tuple[_Monomial, ...]) -> _Operand:
        """Return a sum of products, with each factor taken out of as many of them as possible."""
        powers = [Counter(monomial) for monomial in monomials]
        common = reduce(Counter.__and__, powers)
        if common or len(monomials) == 1:
            factors = [self.factored(factor) for factor in common.elements()]
            if len(monomials) > 1:
                quotients = [_in_order((own - common).elements()) for own in powers]
                factors.append(self._horner(_as_polynomial(quotients)))
            return self._make("*", *factors) if factors else 1.0
        frequencies = Counter(factor for own in powers for factor in own)
        commonest = max(frequencies, key=frequencies.__getitem__, default=None)
        having = tuple(monomial for monomial in monomials if commonest in monomial)
        others = tuple(monomial for monomial in monomials if commonest not in monomial)
        if not having:
            return float(len(others))
        return self._make("+", self._horner(others), self._horner(having))

    def _make(self, function: str, *arguments: _Operand) -> _Operand:
        if function == "*" and len(arguments) == 1:
            return arguments[0]
        key = (function, *arguments)
        if key not in self._made:
            self._made[key] = _Node(function, arguments, self._circuit.nodes.size + len(self._made))
        return self._made[key]


def _is_sum(operand: _Operand) -> bool:
    return isinstance(operand, _Node) and operand.function == "+"


def _rank(operand: _Operand) -> tuple[int, float]:
    return (0, operand) if isinstance(operand, float) else (1, operand.number)


def _in_order(factors: Iterable[_Operand]) -> _Monomial:
    return tuple(sorted(factors, key=_rank))


def _as_polynomial(monomials: list[_Monomial]) -> tuple[_Monomial, ...]:
    """Return the products in one order, so that equal sums are recognised."""
    return tuple(sorted(monomials, key=lambda monomial: (len(monomial), [*map(_rank, monomial)])))


def _write(draft: Draft, plate: Plate, factors: list[_Operand], counts: list[float]) -> str:
    """Add the nodes that the factors need to one array, and a binomial for each. Return the counts' name."""
    array = draft.fresh(f"{plate.name}.factor")
    line = plate.relation.line
    slots: dict[_Operand, int] = {}
    # Nodes of one kind have the same function, and constants in the same places, and share a loop.
    kinds: dict[tuple[object, ...], list[_Node]] = {}
    waiting = list(factors)
    while waiting:
        node = waiting.pop()
        if isinstance(node, _Node) and node not in slots:
            slots[node] = len(slots) + 1
            kind = (node.cell[0],) if node.cell else (node.function, *map(type, node.arguments))
            kinds.setdefault(kind, []).append(node)
            waiting += node.arguments

    def read(operands: Sequence[_Operand]) -> Expression:
        if isinstance(operands[0], float):
            return draft.numbers(f"{array}.constant", np.array(operands))
        return Name(array, (draft.numbers(f"{array}.at", np.array([slots[own] for own in operands])),))

    for nodes in kinds.values():
        first = nodes[0]
        if first.cell:
            cells = np.array([node.cell[1] for node in nodes if node.cell])
            value: Expression = draft.cell(first.cell[0], cells)
            if first.cell[0] in draft.graph.parameter_cells:
                # A plain copy would be another name for the parameter, by which JAGS might then report it.
                value = call("+", value, Number(0))
        else:
            columns = zip(*(node.arguments for node in nodes), strict=True)
            value = Call(first.function, tuple(map(read, columns)))
        slot = draft.numbers(f"{array}.at", np.array([slots[node] for node in nodes]))
        draft.add(len(nodes), Deterministic(Name(array, (slot,)), value, line=line))
    power = draft.column(f"{plate.name}.power", np.array(counts))
    trials = draft.numbers(f"{plate.name}.trials", np.array(counts))
    draft.add(len(counts), Stochastic(power, "dbin", (read(factors), trials), line=line))
    return power.text
