"""A fit's model, bound to new data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.random import Generator

from jagsbridge.bugs.tree import Program, ancestors_of, defining, targets_in, variables_in
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError
from jagsbridge.model.axes import Axis, is_label
from jagsbridge.model.binding import bind
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.checks.values import check_values
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.prediction.new_data.align_inputs import matched_inputs
from jagsbridge.prediction.new_data.fitted_statistics import Frozen, frozen_statistics
from jagsbridge.prediction.new_data.given import (
    check_shape,
    given_nodes,
    with_given_values,
    with_nodes_as_inputs,
)
from jagsbridge.prediction.new_data.layout import Layout
from jagsbridge.prediction.new_data.loops import resized
from jagsbridge.prediction.new_data.refusals import (
    check_grids,
    check_rows_are_read,
    check_series,
    check_singled_out_rows,
)


@dataclass(frozen=True, eq=False)
class NewData:
    model: Model
    offered: Mapping[str, Variable]
    wanted: list[str]

    def bound(self, rng: Generator) -> Model:
        check_series(self.layout)
        check_singled_out_rows(self.layout)
        check_grids(self.layout, self.model.data.keys() - self.predicted - set(self._nodes))
        program, node_values = with_given_values(self.frozen.program, self.given)
        program = self._leading_to_wanted(program)
        program = replace(
            program, data=resized(program.data, self.layout), model=resized(program.model, self.layout)
        )
        read = variables_in(program) - targets_in(program.data)
        data = {name: self._variable(name) for name in self.model.data if name in read - self.given.keys()}
        data |= {name: found for name, found in (self.frozen.data | node_values).items() if name in read}
        new = bind(self.model.source, program, data, rng)
        new.graph_for("Prediction")
        new = replace(new, axes=replace(new.axes, fallback=self._labels(new)))
        check_rows_are_read(self.layout, new)
        check_structure(new)
        check_values(new)
        return new

    @cached_property
    def predicted(self) -> set[str]:
        """The responses that are drawn afresh. Those that others depend on keep their given values."""
        needed = ancestors_of(self.wanted, self.model.program.model)
        plates = (plate for plate in self.model.graph_for("Prediction").plates if plate.name in needed)
        return set(self.model.responses) - inputs_to(plates)

    @cached_property
    def _nodes(self) -> list[str]:
        return given_nodes(self.model, self.offered.keys(), self.wanted)

    @cached_property
    def layout(self) -> Layout:
        model = with_nodes_as_inputs(self.model, self._nodes)
        supplied = matched_inputs(model, self.offered, self.predicted)
        settled = {name for name in self._nodes if not np.isnan(supplied[name].values).any()}
        statements = model.axes.program.data + model.program.model
        unsettled = defining(statements, targets_in(statements) - settled)
        return Layout(model, supplied, ancestors_of(self.wanted, unsettled) - settled)

    @cached_property
    def given(self) -> dict[str, Variable]:
        """The values for nodes of the model, with NaN for the cells that are left to it."""
        given = {name: self._supplied(name) for name in self._nodes}
        for name, variable in given.items():
            check_shape(name, variable, tuple(map(self.layout.new_length, self.layout.axes_of(name))))
        return given

    @cached_property
    def frozen(self) -> Frozen:
        return frozen_statistics(self.model, self.layout)

    def _leading_to_wanted(self, program: Program) -> Program:
        """The rest needs no new data. Nor does a response that the data block made, since it is now drawn."""
        made = defining(program.data, targets_in(program.data) - self.predicted)
        needed = ancestors_of(self.wanted, made + program.model)
        return replace(program, model=defining(program.model, needed), data=defining(made, needed))

    def _labels(self, new: Model) -> dict[Axis, pd.Index]:
        """The variable that labelled an axis may be gone from the program."""
        extents = self.layout.extents
        labels = {axis: found for axis, found in self.model.axes.labels.items() if axis not in extents}
        for axis, extent in extents.items():
            if axis[0] in new.shapes and extent.labels is not None and is_label(extent.labels):
                labels[axis] = extent.labels
        return labels

    def _supplied(self, name: str) -> Variable:
        new = self.layout.supplied[name]
        return new if new.values.ndim else self.layout.filled(name, new)

    def _variable(self, name: str) -> Variable:
        old, layout = self.model.data[name], self.layout
        if name in layout.supplied and name not in self.predicted:
            return self._supplied(name)
        if name in self.model.responses:
            return self._response(name, old)
        if name in layout.limits:
            return replace(old, values=np.array(layout.limit(layout.limits[name], old.values.item())))
        for axis in layout.extents.keys() & layout.axes_of(name):
            if axis in layout.cases or layout.extents[axis].length != layout.old_length(axis):
                raise DataError(f"new_data lacks `{name}`, which the model needs for each new case. Add it.")
        return old

    def _response(self, name: str, old: Variable) -> Variable:
        """Missing wherever it is to be drawn, with the shape and labels of the new data."""
        new = self.layout.filled(name, replace(old, values=np.array(np.nan)))
        if name not in self.predicted and self.layout.cases.isdisjoint(self.layout.axes_of(name)):
            shared = tuple(map(slice, np.minimum(new.values.shape, old.values.shape)))
            new.values[shared] = old.values[shared]
        return new
