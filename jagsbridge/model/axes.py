"""Which axes of which arrays run over the same things: the source of labels and of loop limits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeGuard

import numpy as np
import pandas as pd

from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Expression,
    Loop,
    Name,
    Number,
    Program,
    Relation,
    Stochastic,
    inputs_of,
    names_in,
    parts_of,
    relations_in,
)
from jagsbridge.data.variable import Variable, is_label
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.order import components

# A variable and one of its axes, counted from 0.
type Axis = tuple[str, int]
# Axes that one relation runs along together, with the range that they cover if it is stated.
type Tie = tuple[Expression | None, list[Axis]]
# Stands for the axis that a variable's values are positions on, as `g`'s are in `alpha[g[i]]`.
LEVELS = -1
# Functions whose result has the axes of their arguments.
_CELL_BY_CELL = (
    *("+", "-", "*", "/", "^", "neg", "pow", "abs", "sqrt", "exp", "log", "ifelse", "inverse"),
    *("logit", "ilogit", "probit", "phi", "cloglog", "icloglog", "step", "equals", "round", "rank"),
    *("==", "!=", "<", "<=", ">", ">=", "&&", "||"),
)


def describe(axis: Axis) -> str:
    name, position = axis
    kind = {LEVELS: "levels", 0: "rows", 1: "columns"}.get(position, f"cells on axis {position + 1}")
    return f"the {kind} of `{name}`"


def shifted_name(subscript: Expression | None) -> Name | None:
    """The `t` of `t - 1` or `t + 1`."""
    match subscript:
        case Call("+" | "-", (Name() as name, Number())) | Call("+", (Number(), Name() as name)):
            return name
    return None


def is_range(expression: Expression | None) -> TypeGuard[Call]:
    return isinstance(expression, Call) and expression.function == ":"


def _defines_vector(relation: Stochastic) -> bool:
    return relation.distribution in DISTRIBUTIONS and DISTRIBUTIONS[relation.distribution].rank == 1


def subscripts_in(parts: Iterable[Expression]) -> Iterator[tuple[Axis, Expression]]:
    """Each subscript of the references among the parts, with the axis that it indexes."""
    for part in parts:
        if isinstance(part, Name):
            yield from (((part.text, at), found) for at, found in enumerate(part.subscripts) if found)


def _subscript_ties(parts: list[Expression], loops: tuple[Loop, ...], with_shifts: bool) -> list[Tie]:
    """The ties that subscripts make: by a shared counter, by an index as in `a[g[i]]`, or to a range."""
    ties: list[Tie] = []
    by_counter: dict[str, Tie] = {loop.counter: (loop.values, []) for loop in loops}
    for axis, subscript in subscripts_in(parts):
        if with_shifts:
            subscript = shifted_name(subscript) or subscript
        if isinstance(subscript, Name) and subscript.text in by_counter:
            by_counter[subscript.text][1].append(axis)
        elif isinstance(subscript, Name) and subscript.subscripts:
            ties.append((None, [axis, (subscript.text, LEVELS)]))
        elif is_range(subscript):
            ties.append((subscript, [axis]))
    return [*ties, *by_counter.values()]


def _neighbours(groups: Iterable[list[Axis]]) -> dict[Axis, set[Axis]]:
    """For each axis, the axes that share a group with it."""
    found: dict[Axis, set[Axis]] = defaultdict(set)
    for group in groups:
        for axis in group:
            found[axis].update(group)
    return found


@dataclass(frozen=True, eq=False)
class Axes:
    """Finds which axes the model ties together, and carries labels and lengths along the ties."""

    program: Program
    data: Mapping[str, Variable]
    # Labels for axes that get none from the data.
    fallback: Mapping[Axis, pd.Index] = field(default_factory=dict)

    @cached_property
    def ties(self) -> list[Tie]:
        """The ties along which labels and lengths carry."""
        ties: list[Tie] = []
        for relation, loops in relations_in(self.program.data + self.program.model):
            parts = parts_of(relation)
            ties += _subscript_ties(parts, loops, with_shifts=False)
            for part in parts:
                if isinstance(part, Call) and part.function in ("inprod", "%*%"):
                    left, right = map(self._spans, part.arguments)
                    ties.append((None, left[-1:] + right[:1]))
            ties.append((None, self._across(relation)))
        return ties

    def _across(self, relation: Relation) -> list[Axis]:
        """The tie between a target and the vector that gives its probabilities or means."""
        target = relation.target
        match relation:
            case Deterministic(_, Call("%*%", (left, _))):
                return self._spans(target)[:1] + self._spans(left)[:-1]
            case Stochastic(_, "dcat", (probabilities, *_)):
                return [(target.text, LEVELS), *self._spans(probabilities)]
            case Stochastic(_, _, (first, *_)) if _defines_vector(relation):
                return self._spans(target) + self._spans(first)
        return []

    def _spans(self, expression: Expression) -> list[Axis]:
        """The axes that a reference takes whole, or from their start."""
        if not isinstance(expression, Name):
            return []
        name = expression.text
        rank = self.data[name].values.ndim if name in self.data else 1
        return [
            (name, position)
            for position, part in enumerate(expression.subscripts or (None,) * rank)
            if part is None or (is_range(part) and part.arguments[0] == Number(1))
        ]

    @cached_property
    def neighbours(self) -> dict[Axis, set[Axis]]:
        return _neighbours(axes for _, axes in self.ties)

    @cached_property
    def families(self) -> list[list[Axis]]:
        """Sets of axes that are tied, directly or through others."""
        return list(components(self.neighbours))

    def paired(self, with_shifts: bool) -> list[list[Axis]]:
        """Sets of axes whose cells JAGS pairs by position: the families, joined by ties that carry no labels.

        `with_shifts` also joins `x[t - 1]` to `y[t]`, which must be in one order but may start apart.
        """
        groups = [*self.families, *self.paired_in_vectors]
        for relation, loops in relations_in(self.program.data + self.program.model):
            groups += [axes for _, axes in _subscript_ties(parts_of(relation, loops), loops, with_shifts)]
        return list(components(_neighbours(groups)))

    @cached_property
    def paired_in_vectors(self) -> list[list[Axis]]:
        """The axes that arithmetic on whole arrays pairs, as in `mu <- a + b * x`, or a distribution does."""
        relations = [relation for relation, _ in relations_in(self.program.data + self.program.model)]
        arrays = {name for name, variable in self.data.items() if variable.values.ndim}
        for relation in relations:
            arrays |= {part.text for part in parts_of(relation) if isinstance(part, Name) and part.subscripts}
        groups: list[list[Axis]] = []

        def pair(*operands: list[Axis]) -> list[Axis]:
            """Pair the axes of the operands that have the most, and return those of the result."""
            longest = max(operands, key=len)
            alike = (axes for axes in operands if len(axes) == len(longest))
            groups.extend(map(list, zip(*alike, strict=True)))
            return longest

        def axes_of(expression: Expression) -> list[Axis]:
            if isinstance(expression, Name):
                return self._spans(expression) if expression.text in arrays else []
            if not isinstance(expression, Call):
                return []
            operands = [axes_of(argument) for argument in expression.arguments]
            if expression.function in ("inprod", "%*%"):
                left, right = operands
                pair(left[-1:], right[:1])
                return left[:-1] + right[1:] if expression.function == "%*%" else []
            return pair(*operands) if expression.function in _CELL_BY_CELL else []

        for relation in relations:
            inputs = [axes_of(expression) for expression in inputs_of(relation)]
            if isinstance(relation, Deterministic):
                if inputs[0]:
                    arrays.add(relation.target.text)
                pair(axes_of(relation.target), inputs[0])
            elif _defines_vector(relation):
                groups.append([axis for axes in (axes_of(relation.target), *inputs) for axis in axes])
        return groups

    @cached_property
    def series(self) -> set[Axis]:
        """The axes along which a variable is defined from its own past, and all that are tied to them."""
        found: set[Axis] = set()
        for relation, _ in relations_in(self.program.model):
            own = relation.target.text
            for axis, subscript in subscripts_in(parts_of(relation)):
                if axis[0] == own and shifted_name(subscript):
                    found.update(self.family(axis))
        return found

    def family(self, axis: Axis) -> list[Axis]:
        """Return the axes that are tied to this one, itself included."""
        return next((family for family in self.families if axis in family), [axis])

    def own_labels(self) -> Iterator[tuple[Axis, pd.Index]]:
        """Each axis that has an index in the data, with that index."""
        for name, variable in self.data.items():
            for position, index in (*enumerate(variable.axes), (LEVELS, variable.levels)):
                if index is not None:
                    yield (name, position), index

    @cached_property
    def labels(self) -> dict[Axis, pd.Index]:
        """The labels that name an axis's nodes."""
        own = {axis: index for axis, index in self.own_labels() if axis[1] == LEVELS or is_label(index)}
        return {**self.fallback, **self._carry(own)}

    @cached_property
    def rows(self) -> dict[Axis, pd.Index]:
        """The labels by which messages point to a row of the user's table, pandas' row numbers included."""
        return self._carry(self.labels | dict(self.own_labels()))

    def _carry(self, labels: dict[Axis, pd.Index]) -> dict[Axis, pd.Index]:
        """Carry the labels along the ties. Each axis takes the nearest, unless the nearest disagree."""
        seen = set(labels)
        frontier = list(labels)
        while frontier:
            offers: dict[Axis, list[pd.Index]] = defaultdict(list)
            for axis in frontier:
                for other in sorted(self.neighbours.get(axis, set()) - seen):
                    offers[other].append(labels[axis])
            seen.update(offers)
            agreed = {axis: first for axis, (first, *rest) in offers.items() if all(map(first.equals, rest))}
            labels = labels | agreed
            frontier = list(agreed)
        return labels

    def lengths_for(self, limit: str) -> dict[Axis, int]:
        """The lengths of the data's axes nearest to the ranges that end at `limit`."""
        frontier = self.ending_at(limit)
        seen: set[Axis] = set()
        while frontier:
            if found := {axis: length for axis in sorted(frontier) if (length := self._length(axis))}:
                return found
            seen |= frontier
            frontier = set().union(*(self.neighbours[axis] for axis in frontier)) - seen
        return {}

    @cached_property
    def ranges(self) -> list[tuple[tuple[Expression, ...], Axis]]:
        """Each range's first and last position, paired with each axis that it covers."""
        return [(span.arguments, axis) for span, axes in self.ties if is_range(span) for axis in axes]

    def ending_at(self, limit: str) -> set[Axis]:
        """The axes of ranges such as `1:limit`."""
        return {axis for (_, last), axis in self.ranges if last == Name(limit)}

    def goes_on_after(self, limit: str) -> set[Axis]:
        """The axes of ranges such as `(limit + 1):N`, for which the limit is not the end."""
        end = Name(limit)
        return {axis for (first, last), axis in self.ranges if last != end and limit in names_in(first)}

    def _length(self, axis: Axis) -> int:
        """The axis's length in the data; 0 if they do not give it."""
        name, position = axis
        if (variable := self.data.get(name)) is None:
            return 0
        if position != LEVELS:
            return variable.values.shape[position] if position < variable.values.ndim else 0
        if variable.levels is not None:
            return len(variable.levels)
        return round(np.nan_to_num(variable.values, posinf=0).max(initial=0))
