"""A fit's model, bound to new data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.random import Generator

from jagsbridge.arrays import Cells
from jagsbridge.bugs.tree import Program, ancestors_of, defining, targets_in, variables_in
from jagsbridge.data.variable import Variable, is_label
from jagsbridge.errors import DataError
from jagsbridge.model.axes import Axis
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.checks.values import check_values
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.labels import continued
from jagsbridge.model.model import Model
from jagsbridge.model.reading import bind, rebind
from jagsbridge.prediction.new_data import given, refusals
from jagsbridge.prediction.new_data.align_inputs import matched_inputs
from jagsbridge.prediction.new_data.fitted_statistics import Frozen, frozen_statistics
from jagsbridge.prediction.new_data.layout import Layout, overlap
from jagsbridge.prediction.new_data.loops import resized


@dataclass(frozen=True, eq=False)
class NewData:
    """A fitted model, the variables that new data offer it, and the nodes to predict."""

    model: Model
    offered: Mapping[str, Variable]
    wanted: list[str]
    # For a grid: the cells that get other values at each of its points. The offered arrays then have the
    # fit's own rows and coding.
    varied: Cells | None = None
    # The variables that lose their fitted draws, as if all their cases and groups were new.
    renewed: frozenset[str] = frozenset()

    def bound(self, rng: Generator) -> Model:
        """The model of the wanted nodes, bound to the new data."""
        scalars = [name for name in self._nodes if not self.layout.supplied[name].values.ndim]
        program, node_data = given.with_given_values(self.frozen.program, self.node_values, scalars)
        program = self._for_wanted(program)
        refusals.check_series(self.layout)
        refusals.check_singled_out_rows(self.layout, program)
        refusals.check_grids(self.layout, self.model.data.keys() - self.predicted - set(self._nodes))
        read = variables_in(program) - targets_in(program.data)
        data = {name: self._variable(name) for name in self.model.data if name in read - set(self._nodes)}
        data |= {name: found for name, found in (self.frozen.data | node_data).items() if name in read}
        if self.varied is not None:
            return self._with_open_cells(program, data, self.varied)
        new = bind(self.model.source, program, data, rng)
        new.graph_for("Prediction")
        new = replace(new, axes=replace(new.axes, fallback=self._labels(new)))
        refusals.check_rows_are_read(self.layout, new)
        check_structure(new)
        check_values(new)
        return new

    def _with_open_cells(self, program: Program, data: dict[str, Variable], varied: Cells) -> Model:
        """The model with NaN in the varied cells, and the data block's formulas as part of it."""
        formulas = given.formulas_of_data_block(self.model)
        statements = defining(program.data, formulas) + program.model
        data = {name: self._variable(name) for name in targets_in(program.data) - formulas} | data
        for name, cells in varied.items():
            for holder in data.keys() & {name, given.source_of(name)}:
                data[holder] = data[holder].without(cells)
        return rebind(self.model.source, replace(program, data=(), model=statements), data)

    @cached_property
    def predicted(self) -> set[str]:
        """The responses that are drawn afresh. Those that others depend on keep their given values."""
        needed = ancestors_of(self.wanted, self.model.program.model)
        plates = (plate for plate in self.model.graph_for("Prediction").plates if plate.name in needed)
        return set(self.model.responses) - inputs_to(plates)

    @cached_property
    def _nodes(self) -> list[str]:
        return given.given_nodes(self.model, self.offered.keys(), self.wanted)

    @cached_property
    def layout(self) -> Layout:
        model = given.with_nodes_as_inputs(self.model, self._nodes)
        is_grid = self.varied is not None
        supplied = self.offered if is_grid else matched_inputs(model, self._relevant(model), self.predicted)
        fully_given = {name for name in self._nodes if not np.isnan(supplied[name].values).any()}
        statements = given.statements_of(model)
        still_defined = defining(statements, targets_in(statements) - fully_given)
        return Layout(model, supplied, ancestors_of(self.wanted, still_defined) - fully_given, is_grid)

    def _relevant(self, model: Model) -> dict[str, Variable]:
        """The offered variables, but for those that are not needed and merely share an input's name."""
        needed = ancestors_of(self.wanted, given.statements_of(model))
        return {
            name: new
            for name, new in self.offered.items()
            if name in needed or name not in model.data or new.values.ndim in (0, len(model.shapes[name]))
        }

    @cached_property
    def node_values(self) -> dict[str, Variable]:
        """The values that are given for nodes of the model, with NaN for the cells that are left to it."""
        values = {name: self._supplied(name) for name in self._nodes}
        for name, variable in values.items():
            given.check_shape(name, variable, tuple(map(self.layout.new_length, self.layout.axes_of(name))))
        return values

    @cached_property
    def frozen(self) -> Frozen:
        return frozen_statistics(self.model, self.layout, self.renewed)

    def _for_wanted(self, program: Program) -> Program:
        """The part of the program that leads to the wanted nodes, with its loops resized.

        The rest needs no new data. Nor does a response that the data block made, since it is now drawn.
        """
        made = defining(program.data, targets_in(program.data) - self.predicted)
        needed = ancestors_of(self.wanted, made + program.model)
        data, model = (resized(defining(block, needed), self.layout) for block in (made, program.model))
        return replace(program, data=data, model=model)

    def _labels(self, new: Model) -> dict[Axis, pd.Index]:
        """Labels for the new model's axes, which may have lost the variables that labelled them."""
        extents = self.layout.extents
        labels = {axis: found for axis, found in self.model.labels.items() if axis not in extents}
        for axis, extent in extents.items():
            if axis[0] not in new.shapes:
                continue
            if extent.labels is not None and is_label(extent.labels):
                labels[axis] = extent.labels
            elif axis in self.layout.steps and axis in self.model.labels:
                labels[axis] = continued(self.model.labels[axis], extent.length)
        return labels

    def _supplied(self, name: str) -> Variable:
        """A supplied variable, with a scalar spread over all its cells."""
        new = self.layout.supplied[name]
        return new if new.values.ndim else self.layout.filled(name, new)

    def _variable(self, name: str) -> Variable:
        """One of the fit's inputs as the new model gets it: supplied, blanked, resized or unchanged."""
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
        """A response with the shape and labels of the new data, and NaN wherever it is to be drawn."""
        new = self.layout.filled(name, replace(old, values=np.array(np.nan)))
        if name not in self.predicted and self.layout.cases.isdisjoint(self.layout.axes_of(name)):
            shared = overlap(new.values.shape, old.values.shape)
            new.values[shared] = old.values[shared]
        return new
