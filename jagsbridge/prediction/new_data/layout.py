"""What new data make of a fit's axes: their lengths and labels, and which of them hold new things."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations

import numpy as np
import pandas as pd

from jagsbridge.bugs.tree import (
    Call,
    Expression,
    Name,
    Number,
    Relation,
    inputs_of,
    names_in,
    parts_of,
    relations_in,
    walk,
)
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.model import Model
from jagsbridge.model.order import components
from jagsbridge.prediction.new_data.given import nodes_of

# The functions that make one number of many.
REDUCTIONS = ("sum", "prod", "mean", "sd", "max", "min", "inprod", "%*%", "length")


@dataclass(frozen=True)
class Extent:
    length: int
    labels: pd.Index | None = None


def spanned_axes(model: Model, reference: Name) -> list[Axis]:
    """The axes of which a reference takes a range, or the whole."""
    subscripts = reference.subscripts or (None,) * len(model.shapes.get(reference.text, ()))
    return [
        (reference.text, position)
        for position, part in enumerate(subscripts)
        if part is None or (isinstance(part, Call) and part.function == ":")
    ]


def _cellwise_terms(expression: Expression) -> Iterator[Name]:
    if isinstance(expression, Name):
        yield expression
    elif isinstance(expression, Call) and expression.function not in REDUCTIONS:
        for argument in expression.arguments:
            yield from _cellwise_terms(argument)


def _offsets_from(counter: str, relation: Relation) -> Iterator[tuple[Axis, float]]:
    for reference in (part for part in parts_of(relation) if isinstance(part, Name)):
        for position, subscript in enumerate(reference.subscripts):
            match subscript:
                case Name(text, ()) if text == counter:
                    yield (reference.text, position), 0
                case Call("+" | "-" as sign, (Name(text, ()), Number(lag))) if text == counter:
                    yield (reference.text, position), lag if sign == "+" else -lag


def _lagged_axes(plate: Plate) -> Iterator[Axis]:
    """The axes on which the plate reads at an offset from its counter, or up to it."""
    for reference in plate.cells:
        for position, part in enumerate(reference.subscripts):
            if isinstance(part, Call) and part.function in ("+", "-", ":"):
                is_looked_up = any(isinstance(term, Name) and term.subscripts for term in walk(part))
                if names_in(part) & plate.counters.keys() and not is_looked_up:
                    yield reference.text, position


@dataclass(frozen=True, eq=False)
class Layout:
    model: Model
    # In the fit's coding. A scalar has yet to be spread over its rows.
    supplied: Mapping[str, Variable]
    # The variables that the prediction has to read or work out.
    needed: set[str]

    def old_length(self, axis: Axis) -> int:
        name, position = axis
        shape = self.model.shapes.get(name, ())
        return shape[position] if 0 <= position < len(shape) else 0

    def axes_of(self, name: str) -> list[Axis]:
        return [(name, position) for position in range(len(self.model.shapes.get(name, ())))]

    @cached_property
    def _families(self) -> dict[Axis, list[Axis]]:
        neighbours = defaultdict(set, {axis: set(tied) for axis, tied in self.model.axes.neighbours.items()})
        for one, other in (*self._vector_ties(), *self._lag_ties):
            neighbours[one].add(other)
            neighbours[other].add(one)
        return {axis: family for family in components(neighbours) for axis in family}

    def _vector_ties(self) -> Iterator[tuple[Axis, Axis]]:
        """The axes that arithmetic on whole vectors pairs, as in `u <- raw - mean(raw)`."""
        program = self.model.axes.program
        for relation, _ in relations_in(program.data + program.model):
            own = spanned_axes(self.model, relation.target)
            for term in _cellwise_terms(inputs_of(relation)[0]):
                others = spanned_axes(self.model, term)
                if list(map(self.old_length, own)) == list(map(self.old_length, others)):
                    yield from zip(own, others, strict=True)

    @cached_property
    def _lag_ties(self) -> list[tuple[Axis, Axis]]:
        """The axes that one counter runs along a fixed distance apart, as in `y[t] ~ dpois(x[t - 1])`."""
        program, ties = self.model.axes.program, []
        for relation, loops in relations_in(program.data + program.model):
            for loop in loops:
                offsets = _offsets_from(loop.counter, relation)
                for (one, offset), (other, other_offset) in combinations(offsets, 2):
                    if offset != other_offset:
                        ties.append((one, other))
        return ties

    def family(self, axis: Axis) -> list[Axis]:
        """Where there is no tie to follow, as in `a + X %*% b`, a response of equal length stands in."""
        family = self._families.get(axis, [axis])
        if len(family) == 1 and axis[1] == 0 and axis[0] not in self.model.responses:
            rows = self.as_long_as(self.old_length(axis), ((name, 0) for name in self.model.responses))
            return family + self._families.get(min(rows, default=axis), [])
        return family

    def as_long_as(self, length: float, axes: Iterable[Axis]) -> set[Axis]:
        return {axis for axis in axes if self.old_length(axis) == length > 0}

    def is_of_groups(self, axis: Axis) -> bool:
        return any(position == LEVELS for _, position in self.family(axis))

    def is_of_observations(self, axis: Axis) -> bool:
        has_response = any(name in self.model.responses for name, _ in self.family(axis))
        return has_response and not self.is_of_groups(axis)

    @cached_property
    def limits(self) -> dict[str, set[Axis]]:
        """The numbers in the data that say how far loops run, each with the axes that it measures."""
        limits: dict[str, set[Axis]] = {}
        for name, variable in self.model.data.items():
            if not variable.values.ndim:
                spanned = (axes for span, axes in self.model.axes.ties if span and name in names_in(span))
                alike = self.as_long_as(variable.values.item(), chain.from_iterable(spanned))
                if measured := alike | self.model.axes.ending_at(name):
                    limits[name] = measured
        return limits

    @cached_property
    def constrained(self) -> set[Axis]:
        """The axes of observations where one cell is made from the rest, as by `u[1] <- -sum(u[2:N])`."""
        axes: set[Axis] = set()
        for plate in self.model.graph_for("Prediction").plates:
            if plate.name in self.needed and not plate.is_random:
                own = (reference for reference in plate.cells if reference.text == plate.name)
                spanned = {axis for reference in own for axis in spanned_axes(self.model, reference)}
                spanned -= {*spanned_axes(self.model, plate.relation.target), *_lagged_axes(plate)}
                axes.update(*map(self.family, filter(self.is_of_observations, spanned)))
        return axes

    @cached_property
    def steps(self) -> set[Axis]:
        """The axes whose positions stay the fit's, since a needed node depends on its own past."""
        graph, steps = self.model.graph_for("Prediction"), set(self.constrained)
        for stage in (stage for stage in graph.stages if stage.names <= self.needed):
            for plate in stage.plates:
                for axis in _lagged_axes(plate):
                    # As in a moving average, or a random walk that is written as `sum(shock[1:t])`.
                    is_of_shocks = axis[0] in graph.parameter_cells.keys() & self.needed
                    is_of_shocks &= axis[0] not in self.model.responses and self.is_of_observations(axis)
                    if axis[0] in stage.names or is_of_shocks:
                        steps.update(self.family(axis))
        return steps

    @cached_property
    def extents(self) -> dict[Axis, Extent]:
        """The axes that the new data replace, with all that are tied to them."""
        self._check_lengths_agree()
        stated = {
            axis: Extent(int(self.supplied[name].values))
            for name, axes in self.limits.items()
            if name in self.supplied and self.supplied[name].values != self.model.data[name].values
            for axis in sorted(axes)
        }
        for name, new in self.supplied.items():
            for position, (length, labels) in enumerate(zip(new.values.shape, new.axes, strict=True)):
                if not self._is_fitted_axis(name, position):
                    stated[name, position] = Extent(length, labels)
            if self._is_single_case(name):
                stated[name, 0] = Extent(1)
        extents: dict[Axis, Extent] = {}
        # Labelled axes come last, so that their labels prevail.
        for axis, extent in sorted(stated.items(), key=lambda item: item[1].labels is not None):
            is_lagged = any(one in self.family(axis) for one, _ in self._lag_ties)
            for other in self.family(axis):
                # A series has one more state than it has transitions, however long it grows.
                surplus = self.old_length(other) - self.old_length(axis) if is_lagged else 0
                extents[other] = Extent(max(1, extent.length + surplus)) if surplus else extent
        return extents

    @cached_property
    def _stated_lengths(self) -> list[tuple[Axis, int, str]]:
        """Each length that the new data state, with its axis and how to say it."""
        stated = []
        for name, new in self.supplied.items():
            for position, length in enumerate(new.values.shape):
                unit = "column" if position else "row"
                stated.append(((name, position), length, f"`{name}` has {length:,} {unit}(s)"))
            if name in self.limits:
                limit = new.values.item()
                if not (limit >= 1 and limit.is_integer()):
                    raise DataError(
                        f"`{name}` is {limit:g} in new_data, but it is a loop's limit. Give a whole number "
                        "of at least 1, or leave it out."
                    )
                measured = self.as_long_as(self.model.data[name].values.item(), self.limits[name])
                stated += [(axis, int(limit), f"`{name}` is {limit:g}") for axis in sorted(measured)]
        return stated

    def _check_lengths_agree(self) -> None:
        for (one, length, said), (other, other_length, other_said) in combinations(self._stated_lengths, 2):
            were_alike = other in self.family(one) and self.old_length(one) == self.old_length(other)
            if were_alike and length != other_length:
                raise DataError(
                    f"In new_data, {said} but {other_said}, and the model runs along them together. Make "
                    "them agree. A single value, not in a list, fills every row, and a loop's limit may be "
                    "left out."
                )

    def _is_single_case(self, name: str) -> bool:
        """Whether it is a scalar, and so is every other input along its rows."""
        rows, nodes = (name, 0), nodes_of(self.model)
        if self.supplied[name].values.ndim or not self.old_length(rows) or name in nodes:
            return False
        family = self.family(rows)
        is_stated = any(axis in family for axis, _, _ in self._stated_lengths)
        if is_stated or rows in self.steps or self.is_of_groups(rows):
            return False
        along_rows = {other for other, _ in family} & self.needed
        parameters = self.model.graph_for("Prediction").parameter_cells
        if not self.is_of_observations(rows) and not along_rows.isdisjoint(parameters):
            return False
        return along_rows - nodes - set(self.model.responses) <= self.supplied.keys()

    def _is_fitted_axis(self, name: str, position: int) -> bool:
        """With no labels, it is one that keeps its length while the table grows or shrinks along another."""
        new, old_shape = self.supplied[name], self.model.data[name].values.shape
        before, after = self.model.axes.labels.get((name, position)), new.axes[position]
        if after is not None:
            return before is not None and before.equals(after)
        if new.values.shape == old_shape:
            # Values for a node's cells do not say that the cases are others.
            return name in nodes_of(self.model)
        return new.values.shape[position] == old_shape[position]

    @cached_property
    def cases(self) -> set[Axis]:
        """The replaced axes that run over observations, so that their positions are new things."""
        return {axis for axis in self.extents.keys() - self.steps if self.is_of_observations(axis)}

    def limit(self, axes: set[Axis], old: float) -> float:
        """It follows its axes' new length, and a number of groups grows to take in new ones."""
        lengths = [
            float(self.extents[axis].length)
            for axis in axes & self.extents.keys()
            if axis in self.cases or self.extents[axis].length != self.old_length(axis)
        ]
        tied = {other for axis in axes for other in self.family(axis)}
        codes = [new.values for code, new in self.supplied.items() if (code, LEVELS) in tied]
        return max([*(lengths or [old]), *(np.nan_to_num(values).max() for values in codes)])

    def new_length(self, axis: Axis) -> int:
        return int(self.limit({axis}, self.old_length(axis)))

    def filled(self, name: str, value: Variable) -> Variable:
        """A scalar in every cell of the variable, with the shape and labels of the new data."""
        lengths, labels = [], []
        for axis, old_labels in zip(self.axes_of(name), self.model.data[name].axes, strict=True):
            extent = self.extents.get(axis, Extent(self.old_length(axis), old_labels))
            lengths.append(self.new_length(axis))
            labels.append(extent.labels if extent.length == lengths[-1] else None)
        return replace(value, values=np.full(lengths, value.values), axes=tuple(labels))
