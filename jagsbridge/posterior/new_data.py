"""A fit's model, bound to new data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
from numpy.random import Generator

from jagsbridge.bugs.tree import (
    Call,
    Expression,
    Loop,
    Name,
    Number,
    Program,
    Statement,
    ancestors_of,
    defining,
    names_in,
    parts_of,
    relations_in,
    targets_in,
    variables_in,
)
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.binding import bind, plain
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.checks.values import check_values
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.posterior.frozen import with_frozen_statistics
from jagsbridge.posterior.matching import matched_inputs


@dataclass(frozen=True)
class _Extent:
    """What the new data make of an axis."""

    length: int
    labels: pd.Index | None = None


@dataclass(frozen=True, eq=False)
class NewData:
    model: Model
    offered: Mapping[str, Variable]
    wanted: list[str]

    def bound(self, rng: Generator) -> Model:
        program, constants = with_frozen_statistics(self.model, self.cases | self._series)
        program = self._leading_to_wanted(program)
        program = replace(program, data=self._resized(program.data), model=self._resized(program.model))
        used, made = variables_in(program), targets_in(program.data)
        data = {name: self._variable(name) for name in self.model.data if name in used - made}
        data |= plain({name: value for name, value in constants.items() if name in used})
        new = bind(self.model.source, program, data, rng)
        # The response that labelled an axis may be gone from the program.
        labels = {axis: found for axis, found in self.model.axes.labels.items() if axis not in self._extents}
        new = replace(new, axes=replace(new.axes, fallback=labels))
        new.followed("Prediction")
        check_structure(new)
        check_values(new)
        return new

    def _leading_to_wanted(self, program: Program) -> Program:
        """The rest needs no new data. Nor does a response that the data block made, since it is now drawn."""
        made = defining(program.data, targets_in(program.data) - self.predicted)
        needed = ancestors_of(self.wanted, made + program.model)
        return replace(program, model=defining(program.model, needed), data=defining(made, needed))

    def _resized(self, statements: tuple[Statement, ...]) -> tuple[Statement, ...]:
        """A loop limit that is written as a number follows the new data too."""
        return tuple(
            replace(found, values=self._range(found), body=self._resized(found.body))
            if isinstance(found, Loop)
            else found
            for found in statements
        )

    def _range(self, loop: Loop) -> Expression:
        match loop.values:
            case Call(":", (first, Number(last))):
                parts = (part for found in relations_in(loop.body) for part in parts_of(*found))
                axes = {
                    (part.text, position)
                    for part in parts
                    if isinstance(part, Name)
                    for position, subscript in enumerate(part.subscripts)
                    if subscript == Name(loop.counter)
                }
                return Call(":", (first, Number(self._limit(self._as_long_as(last, axes), last))))
        return loop.values

    def _as_long_as(self, length: float, axes: Iterable[Axis]) -> set[Axis]:
        return {axis for axis in axes if self._old_length(axis) == length}

    @cached_property
    def predicted(self) -> set[str]:
        """The responses that are drawn afresh. Those that others depend on keep their given values."""
        needed = ancestors_of(self.wanted, self.model.program.model)
        blocks = (block for block in self.model.followed("Prediction").blocks if block.name in needed)
        return set(self.model.responses) - inputs_to(blocks)

    @cached_property
    def _supplied(self) -> dict[str, Variable]:
        return matched_inputs(self.model, self.offered, self.predicted)

    def _family(self, axis: Axis) -> list[Axis]:
        """Vector arithmetic, as in `mu <- a + b * x`, leaves no tie to follow, so equal lengths stand in."""
        axes, length = self.model.axes, self._old_length(axis)
        family = axes.family(axis)
        if len(family) == 1 and axis[1] == 0 and axis[0] not in self.model.responses:
            rows = ((name, 0) for name in self.model.responses if self._old_length((name, 0)) == length)
            return family + axes.family(next(rows, axis))
        return family

    def _old_length(self, axis: Axis) -> int | None:
        name, position = axis
        shape = self.model.shapes.get(name, ())
        return shape[position] if 0 <= position < len(shape) else None

    @cached_property
    def _limits(self) -> dict[str, set[Axis]]:
        """The numbers in the data that say how far loops run, each with the axes that it measures."""
        limits: dict[str, set[Axis]] = {}
        for name, variable in self.model.data.items():
            if not variable.values.ndim:
                spanned = (axes for span, axes in self.model.axes.ties if span and name in names_in(span))
                alike = self._as_long_as(variable.values.item(), chain.from_iterable(spanned))
                limits[name] = alike | self.model.axes.ending_at(name)
        return limits

    @cached_property
    def _extents(self) -> dict[Axis, _Extent]:
        """The axes that the new data replace, with all that are tied to them."""
        stated = {
            axis: _Extent(int(self._supplied[name].values))
            for name, axes in self._limits.items()
            if name in self._supplied and 1 <= self._supplied[name].values != self.model.data[name].values
            for axis in sorted(axes)
        }
        for name, new in self._supplied.items():
            for position, (length, labels) in enumerate(zip(new.values.shape, new.axes, strict=True)):
                if not self._is_fitted_axis(name, position):
                    stated[name, position] = _Extent(length, labels)
        extents: dict[Axis, _Extent] = {}
        # Labelled axes come last, so that their labels prevail.
        for axis, extent in sorted(stated.items(), key=lambda item: item[1].labels is not None):
            extents |= dict.fromkeys(self._family(axis), extent)
        return extents

    def _is_fitted_axis(self, name: str, position: int) -> bool:
        """With no labels, it is one that keeps its length while the table grows or shrinks along another."""
        new, old_shape = self._supplied[name], self.model.data[name].values.shape
        before, after = self.model.axes.labels.get((name, position)), new.axes[position]
        if after is not None:
            return before is not None and before.equals(after)
        return new.values.shape != old_shape and new.values.shape[position] == old_shape[position]

    @cached_property
    def _series(self) -> set[Axis]:
        """The replaced axes along which a node depends on its own past: times, not cases."""
        stepped = {
            (reference.text, position)
            for stage in self.model.followed("Prediction").stages
            if stage.is_recursive
            for block in stage.blocks
            for reference in block.cells
            if reference.text in stage.names
            for position, part in enumerate(reference.subscripts)
            if isinstance(part, Call) and part.function in ("+", "-") and names_in(part) & set(block.counters)
            if not any(isinstance(term, Name) and term.subscripts for term in part.arguments)
        }
        series = {axis for found in stepped for axis in self._family(found)} & self._extents.keys()
        for axis in sorted(series):
            new, length = self._extents[axis], self._old_length(axis) or 0
            before = self.model.axes.labels.get(axis)
            is_shifted = before is not None and new.labels is not None and new.labels[0] != before[0]
            if new.length < length or is_shifted:
                raise DataError(
                    f"`{axis[0]}` runs along a series, in which each step depends on the last, "
                    f"so new_data must begin with the {length:,} fitted steps. "
                    "Give those, followed by the steps to forecast."
                )
        return series

    @cached_property
    def cases(self) -> set[Axis]:
        """The replaced axes that run over observations, so that their positions are new things."""
        return {
            axis
            for axis in self._extents.keys() - self._series
            if any(name in self.model.responses for name, _ in self._family(axis))
            and all(at != LEVELS for _, at in self._family(axis))
        }

    def _variable(self, name: str) -> Variable:
        old = self.model.data[name]
        if name in self._supplied and name not in self.predicted:
            return self._supplied[name]
        if name in self.model.responses:
            return self._response(name, old)
        if self._limits.get(name):
            return replace(old, values=np.array(self._limit(self._limits[name], old.values.item())))
        for position, length in enumerate(old.values.shape):
            extent = self._extents.get((name, position), _Extent(length))
            if (name, position) in self.cases or extent.length != length:
                raise DataError(f"new_data lacks `{name}`, which the model needs for each new case. Add it.")
        return old

    def _response(self, name: str, old: Variable) -> Variable:
        """Missing wherever it is to be drawn, with the shape and labels of the new data."""
        axes = [(name, position) for position in range(old.values.ndim)]
        extents = [
            self._extents.get(axis, _Extent(length, labels))
            for axis, length, labels in zip(axes, old.values.shape, old.axes, strict=True)
        ]
        values = np.full([extent.length for extent in extents], np.nan)
        if name not in self.predicted and not self.cases.intersection(axes):
            shared = tuple(map(slice, np.minimum(values.shape, old.values.shape)))
            values[shared] = old.values[shared]
        return Variable(values, tuple(extent.labels for extent in extents), old.levels)

    def _limit(self, axes: set[Axis], old: float) -> float:
        """It follows its axes' new length, and a number of groups grows to take in new ones."""
        lengths = [
            float(self._extents[axis].length)
            for axis in axes & self._extents.keys()
            if axis in self.cases or self._extents[axis].length != self._old_length(axis)
        ]
        tied = {other for axis in axes for other in self._family(axis)}
        codes = [new.values for code, new in self._supplied.items() if (code, LEVELS) in tied]
        return max([*(lengths or [old]), *(np.nan_to_num(values).max() for values in codes)])
