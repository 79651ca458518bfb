"""What new data make of a fit's axes and loops: their lengths and labels, and which hold new things."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from jagsbridge.arrays import Masks
from jagsbridge.bugs import tree
from jagsbridge.bugs.tree import (
    Call,
    Expression,
    Loop,
    Name,
    Number,
    Relation,
    Statement,
    call,
    names_in,
    parts_of,
    relations_in,
)
from jagsbridge.data.variable import Variable
from jagsbridge.model.axes import LEVELS, Axis, is_range, shifted_name, subscripts_in
from jagsbridge.model.checks.structure import any_at_each_position
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.prediction.new_data.inputs import nodes_of, statements_of


@dataclass(frozen=True)
class Extent:
    """The length and labels that an axis has in the new data."""

    length: int
    labels: pd.Index | None = None


def overlap(shape: tuple[int, ...], other: tuple[int, ...]) -> tuple[slice, ...]:
    """The index of the cells that arrays of the two shapes both have."""
    return tuple(map(slice, np.minimum(shape, other)))


def operands_of(expression: Expression) -> Iterator[Name]:
    """The references in an expression, without those in subscripts."""
    if isinstance(expression, Name):
        yield expression
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from operands_of(argument)


def _lagged_axes(plate: Plate) -> Iterator[Axis]:
    """The axes on which the plate reads at an offset from its counter, or up to it."""
    for axis, subscript in subscripts_in(plate.cells):
        if isinstance(subscript, Call) and subscript.function in ("+", "-", ":"):
            is_looked_up = any(operand.subscripts for operand in operands_of(subscript))
            if names_in(subscript) & plate.counters.keys() and not is_looked_up:
                yield axis


@dataclass(frozen=True, eq=False)
class NewLayout:
    """The fitted model's axes, and what the new data change in them.

    An axis runs over groups if codes are positions on it, and otherwise over observations if a response runs
    along it. It holds `steps` if its positions must stay the fit's, and `cases` if they are new things.
    """

    model: Model
    # The new variables, in the fit's coding. A scalar has yet to be repeated along its rows.
    supplied: Mapping[str, Variable]
    # The variables that the prediction has to read or work out.
    needed: set[str]
    # The supplied arrays have the fit's own rows, even without labels.
    keeps_rows: bool = False

    @property
    def graph(self) -> Graph:
        return self.model.graph_for("Prediction")

    @cached_property
    def relations(self) -> list[tuple[Relation, tuple[Loop, ...]]]:
        """Each relation of the data and model blocks, with the loops around it."""
        return list(tree.relations_in(statements_of(self.model)))

    def old_length(self, axis: Axis) -> int:
        """The axis's length in the fit; 0 if the variable has no such axis."""
        name, position = axis
        shape = self.model.shapes.get(name, ())
        return shape[position] if 0 <= position < len(shape) else 0

    @cached_property
    def informed(self) -> Masks:
        """The fit's observed cells, and all that they depend on."""
        return self.graph.ancestry(self.graph.masks(self.graph.observed), by_step=True)

    def n_fitted(self, axis: Axis) -> int:
        """The axis's length in the fit, without any last steps that the model only projects."""
        name, position = axis
        if not self.old_length(axis):
            return 0
        is_informed = any_at_each_position(self.informed[name].reshape(self.model.shapes[name]), position)
        return len(np.trim_zeros(is_informed, "b"))

    def axes_of(self, name: str) -> list[Axis]:
        return [(name, position) for position in range(len(self.model.shapes.get(name, ())))]

    def spanned_axes(self, reference: Name) -> list[Axis]:
        """The axes of which a reference takes a range, or the whole."""
        if not reference.subscripts:
            return self.axes_of(reference.text)
        subscripts = enumerate(reference.subscripts)
        return [(reference.text, position) for position, part in subscripts if part is None or is_range(part)]

    @cached_property
    def _families(self) -> dict[Axis, list[Axis]]:
        return {axis: family for family in self.model.axes.paired(with_shifts=True) for axis in family}

    def family(self, axis: Axis) -> list[Axis]:
        """The axes that run over the same things as this one, itself included."""
        return self._families.get(axis, [axis])

    @cached_property
    def _shifted(self) -> set[Axis]:
        """The axes that are read at an offset, as in `x[t - 1]`."""
        parts = (part for relation, _ in self.relations for part in tree.parts_of(relation))
        shifts = ((axis, shifted_name(subscript)) for axis, subscript in subscripts_in(parts))
        return {axis for axis, name in shifts if name and not name.subscripts}

    def as_long_as(self, length: float, axes: Iterable[Axis]) -> set[Axis]:
        """The axes, among those given, that had this length in the fit."""
        return {axis for axis in axes if self.old_length(axis) == length > 0}

    def is_of_groups(self, axis: Axis) -> bool:
        """Whether some variable's values are positions on the axis, as `g`'s are in `u[g[i]]`."""
        return any(position == LEVELS for _, position in self.family(axis))

    def is_of_observations(self, axis: Axis) -> bool:
        """Whether a response runs along the axis, and it is not one of groups."""
        return not (self.variables_along(axis).isdisjoint(self.model.responses) or self.is_of_groups(axis))

    def can_grow(self, axis: Axis) -> bool:
        """Whether the axis runs over observations, groups or steps, of which there could be others."""
        return self.is_of_observations(axis) or self.is_of_groups(axis) or axis in self.steps

    def variables_along(self, axis: Axis) -> set[str]:
        return {name for name, _ in self.family(axis)}

    @cached_property
    def limits(self) -> dict[str, set[Axis]]:
        """The numbers in the data that say how far loops run, each with the axes that it measures."""
        limits: dict[str, set[Axis]] = {}
        for name, variable in self.model.data.items():
            if not variable.values.ndim and name not in self._fixed_limits:
                spanned = (axes for span, axes in self.model.axes.ties if span and name in names_in(span))
                alike = self.as_long_as(variable.values.item(), chain.from_iterable(spanned))
                if measured := alike | self.model.axes.ending_at(name):
                    limits[name] = measured
        return limits

    @cached_property
    def _fixed_limits(self) -> set[str]:
        """The loop limits that keep their value, as T does in `1:(T + K)` when the new data change K."""
        changed = {
            name
            for name, new in self.supplied.items()
            if not new.values.ndim and (new.values != self.model.data[name].values).any()
        }
        ranges = (names_in(loop.values) for _, loops in self.relations for loop in loops)
        return {name for names in ranges if names & changed for name in names - self.supplied.keys()}

    @cached_property
    def constrained(self) -> set[Axis]:
        """The axes of observations where one cell is made from the rest, as by `u[1] <- -sum(u[2:N])`."""
        axes: set[Axis] = set()
        for plate in self.graph.plates:
            if plate.name in self.needed and not plate.is_random:
                own = (reference for reference in plate.cells if reference.text == plate.name)
                spanned = {axis for reference in own for axis in self.spanned_axes(reference)}
                spanned -= {*self.spanned_axes(plate.relation.target), *_lagged_axes(plate)}
                axes.update(*map(self.family, filter(self.is_of_observations, spanned)))
        return axes

    @cached_property
    def steps(self) -> set[Axis]:
        """The axes of series, whose positions stay the fit's since a needed node depends on its own past."""
        steps = set(self.constrained)
        for stage in self.graph.stages:
            if stage.names <= self.needed:
                for axis in chain.from_iterable(map(_lagged_axes, stage.plates)):
                    # As in a moving average, or a random walk that is written as `sum(shock[1:t])`.
                    is_of_shocks = axis[0] in self.effects and self.is_of_observations(axis)
                    if axis[0] in stage.names or is_of_shocks:
                        steps.update(self.family(axis))
        return steps

    @cached_property
    def effects(self) -> set[str]:
        """The parameters that the prediction needs, other than missing values of a response."""
        return (self.graph.parameter_cells.keys() & self.needed) - set(self.model.responses)

    @cached_property
    def extents(self) -> dict[Axis, Extent]:
        """The axes that the new data replace, with all that are tied to them."""
        if self.keeps_rows:
            return {}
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
            is_lagged = not self._shifted.isdisjoint(self.family(axis))
            for other in self.family(axis):
                # A series has one more state than it has transitions, however long it grows.
                surplus = self.old_length(other) - self.old_length(axis) if is_lagged else 0
                extents[other] = Extent(max(1, extent.length + surplus)) if surplus else extent
        unchanged = {axis for name in self._fixed_limits for axis in self.model.axes.ending_at(name)}
        unchanged = {axis for axis in unchanged if axis[0] in self.model.responses} - stated.keys()
        return {axis: extent for axis, extent in extents.items() if axis not in unchanged}

    @cached_property
    def stated_lengths(self) -> list[tuple[Axis, float, str]]:
        """Each length that the new data state: its axis, its value, and the words for it in a message."""
        stated: list[tuple[Axis, float, str]] = []
        for name, new in self.supplied.items():
            for position, length in enumerate(new.values.shape):
                unit = "column" if position else "row"
                stated.append(((name, position), length, f"`{name}` has {length:,} {unit}(s)"))
            if name in self.limits:
                limit = new.values.item()
                measured = self.as_long_as(self.model.data[name].values.item(), self.limits[name])
                stated += [(axis, limit, f"`{name}` is {limit:g}") for axis in sorted(measured)]
        return stated

    def _is_single_case(self, name: str) -> bool:
        """Whether a scalar stands for one new row, as it does if every input along its rows is a scalar."""
        rows = (name, 0)
        nodes = nodes_of(self.model)
        if self.supplied[name].values.ndim or not self.old_length(rows) or name in nodes:
            return False
        is_stated = any(axis in self.family(rows) for axis, _, _ in self.stated_lengths)
        if is_stated or rows in self.steps or self.is_of_groups(rows):
            return False
        along_rows = self.variables_along(rows) & self.needed
        if not self.is_of_observations(rows) and not along_rows.isdisjoint(self.effects):
            return False
        return along_rows - nodes - set(self.model.responses) <= self.supplied.keys()

    def _is_fitted_axis(self, name: str, position: int) -> bool:
        """Whether an axis of a supplied variable still runs over the same things as in the fit.

        Labels decide. An axis without them counts as fitted if it keeps its length while another axis of the
        array grows or shrinks.
        """
        new = self.supplied[name]
        old_shape = self.model.data[name].values.shape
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

    def has_new_cases(self, name: str) -> bool:
        return not self.cases.isdisjoint(self.axes_of(name))

    def has_steps(self, name: str) -> bool:
        return not self.steps.isdisjoint(self.axes_of(name))

    def limit(self, axes: set[Axis], old: float) -> float:
        """The new value of a loop's limit, which was `old` and measures the axes.

        It is their new length, or the largest group code in the new data if that is greater.
        """
        lengths = [
            float(self.extents[axis].length)
            for axis in (self.as_long_as(old, axes) or axes) & self.extents.keys()
            if axis in self.cases or self.extents[axis].length != self.old_length(axis)
        ]
        tied = {other for axis in axes for other in self.family(axis)}
        codes = [new.values for code, new in self.supplied.items() if (code, LEVELS) in tied]
        return max([*(lengths or [old]), *(np.nan_to_num(values).max() for values in codes)])

    def new_length(self, axis: Axis) -> int:
        return int(self.limit({axis}, self.old_length(axis)))

    def in_full(self, name: str) -> Variable:
        """A supplied variable, with a scalar repeated in all its cells."""
        new = self.supplied[name]
        return new if new.values.ndim else self.filled(name, new)

    def filled(self, name: str, value: Variable) -> Variable:
        """The variable with a scalar in every cell, and with the shape and labels of the new data."""
        lengths = []
        labels = []
        for axis, old_labels in zip(self.axes_of(name), self.model.data[name].axes, strict=True):
            extent = self.extents.get(axis, Extent(self.old_length(axis), old_labels))
            lengths.append(self.new_length(axis))
            labels.append(extent.labels if extent.length == lengths[-1] else None)
        return replace(value, values=np.full(lengths, value.values), axes=tuple(labels))


def resized(statements: tuple[Statement, ...], layout: NewLayout) -> tuple[Statement, ...]:
    """The statements with their loops' ranges, and constraints on a last group, adjusted to the new data."""
    changed: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Loop):
            body = resized(statement.body, layout)
            changed.append(replace(statement, values=_range(statement, layout), body=body))
        else:
            target = statement.target
            subscripts = tuple(
                _fitted_last((target.text, position), part, layout) or part
                for position, part in enumerate(target.subscripts)
            )
            changed.append(replace(statement, target=replace(target, subscripts=subscripts)))
    return tuple(changed)


def _fitted_last(axis: Axis, subscript: Expression | None, layout: NewLayout) -> Number | None:
    """The number of fitted groups, if the subscript is their limit and there are now more; or None.

    A constraint on the last group, `u[J] <- ...`, thus stays with that group when others are added.
    """
    is_limit = isinstance(subscript, Name) and subscript.text in layout.limits
    is_of_groups = axis in layout.constrained or (layout.is_of_groups(axis) and axis not in layout.steps)
    if is_limit and is_of_groups and layout.new_length(axis) > layout.old_length(axis):
        return Number(layout.old_length(axis))
    return None


def _range(loop: Loop, layout: NewLayout) -> Expression:
    """The loop's values for the new data.

    `1:10` follows the axes of that length, and `1:(J - 1)` skips the last fitted group, not the last new one.
    """
    parts = (part for found in relations_in(loop.body) for part in parts_of(*found))
    axes = {axis for axis, subscript in subscripts_in(parts) if subscript == Name(loop.counter)}
    match loop.values:
        case Call(":", (first, Number(last))):
            return call(":", first, Number(layout.limit(layout.as_long_as(last, axes), last)))
        case Call(":", (first, Call("-", (limit, Number(1))))):
            for axis in sorted(axes):
                if last_fitted := _fitted_last(axis, limit, layout):
                    before = call(":", first, Number(last_fitted.value - 1))
                    return call("c", before, call(":", Number(last_fitted.value + 1), limit))
    return loop.values
