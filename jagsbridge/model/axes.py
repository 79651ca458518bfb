"""Which axes of which arrays run over the same things: the source of labels and of loop limits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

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
    children_of,
    inputs_of,
    names_in,
    parts_of,
    relations_in,
)
from jagsbridge.data.variable import Variable
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.order import components

# A variable and one of its axes, counted from 0.
type Axis = tuple[str, int]
# Stands for the axis that a variable's values are positions on, as `g`'s are in `alpha[g[i]]`.
LEVELS = -1
# Functions whose result has the axes of their arguments.
_CELL_BY_CELL = (
    *("+", "-", "*", "/", "^", "neg", "pow", "abs", "sqrt", "exp", "log", "ifelse", "inverse"),
    *("==", "!=", "<", "<=", ">", ">=", "&&", "||"),
)


def is_label(index: pd.Index) -> bool:
    """Unnamed integers are pandas' row numbers, perhaps shuffled or filtered, and would mislead as labels."""
    return index.name is not None or not pd.api.types.is_integer_dtype(index.dtype)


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


def _is_span(subscript: Expression | None) -> bool:
    return subscript is None or (isinstance(subscript, Call) and subscript.function == ":")


@dataclass(frozen=True, eq=False)
class Axes:
    program: Program
    data: Mapping[str, Variable]
    # Labels for axes that get none from the data.
    fallback: Mapping[Axis, pd.Index] = field(default_factory=dict)

    @cached_property
    def ties(self) -> list[tuple[Expression | None, list[Axis]]]:
        """Axes that one relation runs along together, each group with the range that it covers if stated."""
        ties: list[tuple[Expression | None, list[Axis]]] = []
        for relation, loops in relations_in(self.program.data + self.program.model):
            counted: dict[str, tuple[Loop, list[Axis]]] = {loop.counter: (loop, []) for loop in loops}
            parts = parts_of(relation)
            for reference in (part for part in parts if isinstance(part, Name)):
                for position, subscript in enumerate(reference.subscripts):
                    axis = (reference.text, position)
                    if isinstance(subscript, Name) and subscript.text in counted:
                        counted[subscript.text][1].append(axis)
                    elif isinstance(subscript, Name) and subscript.subscripts:
                        ties.append((None, [axis, (subscript.text, LEVELS)]))
                    elif subscript is not None and _is_span(subscript):
                        ties.append((subscript, [axis]))
            ties += [(loop.values, axes) for loop, axes in counted.values()]
            for part in parts:
                if isinstance(part, Call) and part.function in ("inprod", "%*%"):
                    left, right = map(self._spans, part.arguments)
                    ties.append((None, left[-1:] + right[:1]))
            ties.append((None, self._across(relation)))
        return ties

    def _across(self, relation: Relation) -> list[Axis]:
        """The tie between a target and the vector that gives its probabilities or means."""
        first, target = inputs_of(relation)[0], relation.target
        if not isinstance(relation, Stochastic):
            is_product = isinstance(first, Call) and first.function == "%*%"
            return self._spans(target)[:1] + self._spans(children_of(first)[0])[:-1] if is_product else []
        if relation.distribution == "dcat":
            return [(target.text, LEVELS), *self._spans(first)]
        return (
            self._spans(target) + self._spans(first)
            if getattr(DISTRIBUTIONS.get(relation.distribution), "rank", 0) == 1
            else []
        )

    def _spans(self, expression: Expression) -> list[Axis]:
        """The axes that a reference takes whole, or from their start."""
        if not isinstance(expression, Name):
            return []
        name = expression.text
        rank = self.data[name].values.ndim if name in self.data else 1
        return [
            (name, position)
            for position, part in enumerate(expression.subscripts or (None,) * rank)
            if part is None or (_is_span(part) and children_of(part)[0] == Number(1))
        ]

    @cached_property
    def neighbours(self) -> dict[Axis, set[Axis]]:
        found: dict[Axis, set[Axis]] = defaultdict(set)
        for _, axes in self.ties:
            for axis in axes:
                found[axis].update(axes)
        return found

    @cached_property
    def families(self) -> list[list[Axis]]:
        """Sets of axes that are tied, directly or through others."""
        return list(components(self.neighbours))

    def paired(self, with_shifts: bool) -> list[list[Axis]]:
        """Sets of axes whose cells JAGS pairs by position: the families, joined by ties that carry no labels.

        `with_shifts` also joins `x[t - 1]` to `y[t]`, which must be in one order but may start apart.
        """
        groups = [*self.families, *self._paired_in_vectors]
        for relation, loops in relations_in(self.program.data + self.program.model):
            counted: dict[str, list[Axis]] = {loop.counter: [] for loop in loops}
            for reference in (part for part in parts_of(relation, loops) if isinstance(part, Name)):
                for position, subscript in enumerate(reference.subscripts):
                    index = (shifted_name(subscript) if with_shifts else None) or subscript
                    if isinstance(index, Name) and index.text in counted:
                        counted[index.text].append((reference.text, position))
                    elif isinstance(index, Name) and index.subscripts:
                        groups.append([(reference.text, position), (index.text, LEVELS)])
            groups += counted.values()
        neighbours: dict[Axis, set[Axis]] = defaultdict(set)
        for group in groups:
            for axis in group:
                neighbours[axis].add(group[0])
                neighbours[group[0]].add(axis)
        return list(components(neighbours))

    @cached_property
    def _paired_in_vectors(self) -> list[list[Axis]]:
        """The axes that arithmetic on whole arrays pairs, as in `mu <- a + b * x`, or a distribution does."""
        relations = [relation for relation, _ in relations_in(self.program.data + self.program.model)]
        arrays = {name for name, variable in self.data.items() if variable.values.ndim}
        for relation in relations:
            arrays |= {part.text for part in parts_of(relation) if isinstance(part, Name) and part.subscripts}
        groups: list[list[Axis]] = []

        def pair(*operands: list[Axis]) -> list[Axis]:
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
            elif getattr(DISTRIBUTIONS.get(relation.distribution), "rank", 0) == 1:
                groups.append([axis for axes in (axes_of(relation.target), *inputs) for axis in axes])
        return groups

    def family(self, axis: Axis) -> list[Axis]:
        return next((family for family in self.families if axis in family), [axis])

    def own_labels(self) -> Iterator[tuple[Axis, pd.Index]]:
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
        """Whatever helps to find a row in the user's table, pandas' row numbers included."""
        return self._carry(self.labels | dict(self.own_labels()))

    def _carry(self, labels: dict[Axis, pd.Index]) -> dict[Axis, pd.Index]:
        """Each axis takes the labels nearest to it, unless the nearest disagree."""
        seen, frontier = set(labels), list(labels)
        while frontier:
            offers: dict[Axis, list[pd.Index]] = defaultdict(list)
            for axis in frontier:
                for other in sorted(self.neighbours.get(axis, set()) - seen):
                    offers[other].append(labels[axis])
            seen.update(offers)
            agreed = {axis: first for axis, (first, *rest) in offers.items() if all(map(first.equals, rest))}
            labels, frontier = labels | agreed, list(agreed)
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

    def ending_at(self, limit: str) -> set[Axis]:
        return {
            axis
            for span, axes in self.ties
            if isinstance(span, Call) and span.function == ":" and span.arguments[1] == Name(limit)
            for axis in axes
        }

    def goes_on_after(self, limit: str) -> set[Axis]:
        """The axes of ranges such as `(limit + 1):N`, for which the limit is not the end."""
        return {
            axis
            for span, axes in self.ties
            if isinstance(span, Call) and span.function == ":" and span.arguments[1] != Name(limit)
            if limit in names_in(span.arguments[0])
            for axis in axes
        }

    def _length(self, axis: Axis) -> int:
        name, position = axis
        if (variable := self.data.get(name)) is None:
            return 0
        if position != LEVELS:
            return variable.values.shape[position] if position < variable.values.ndim else 0
        if variable.levels is not None:
            return len(variable.levels)
        return round(np.nan_to_num(variable.values, posinf=0).max(initial=0))
