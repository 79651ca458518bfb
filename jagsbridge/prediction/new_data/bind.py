"""A fit's model, bound to new data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.random import Generator

from jagsbridge.arrays import Cells
from jagsbridge.bugs.tree import Program, ancestors_of, defining, targets_in, variables_in
from jagsbridge.data.variable import Variable, is_label
from jagsbridge.errors import DataError
from jagsbridge.model.axes import Axis
from jagsbridge.model.binding import bind, rebind
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.checks.values import check_values
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.labels import continued
from jagsbridge.model.model import Model
from jagsbridge.prediction.new_data.align_inputs import matched_inputs
from jagsbridge.prediction.new_data.fitted_statistics import FittedStatistic, frozen_statistics
from jagsbridge.prediction.new_data.given import (
    check_shape,
    formulas_of_data_block,
    given_nodes,
    source_of,
    statements_of,
    with_given_values,
    with_nodes_as_inputs,
)
from jagsbridge.prediction.new_data.layout import NewLayout, overlap
from jagsbridge.prediction.new_data.loops import resized
from jagsbridge.prediction.new_data.refusals import (
    check_grids,
    check_lengths,
    check_rows_are_read,
    check_series,
    check_singled_out_rows,
)


@dataclass(frozen=True, eq=False)
class NewData:
    """A fitted model that is bound to new data, with what is needed to carry the fit's draws over to it."""

    # The part of the model that leads to the wanted nodes. The fitted model is the layout's.
    model: Model
    layout: NewLayout
    # The responses that are drawn afresh, and the nodes that the new data give values for.
    predicted: set[str]
    given: list[str]
    # The statistics of the fit that differ from draw to draw, by their names in `model`.
    statistics: dict[str, FittedStatistic]
    # For an effect's grid: the cells that get other values at each point, and the variables that lose their
    # fitted draws, as if all their cases and groups were new.
    varied: Cells | None
    renewed: frozenset[str]


def bind_new_data(
    model: Model,
    offered: Mapping[str, Variable],
    wanted: list[str],
    rng: Generator,
    varied: Cells | None = None,
    renewed: frozenset[str] = frozenset(),
) -> NewData:
    """Bind the model of the wanted nodes to the offered variables, or raise a DataError if they do not suit.

    With `varied`, the offered arrays must already have the fit's own rows and coding.
    """
    predicted = _predicted_responses(model, wanted)
    given = given_nodes(model, offered.keys(), wanted)
    layout = _layout(
        with_nodes_as_inputs(model, given), offered, wanted, given, predicted, varied is not None
    )
    if varied is None:
        check_lengths(layout)

    program, constants, statistics = frozen_statistics(model, layout, renewed)
    values = {name: layout.in_full(name) for name in given}
    for name, variable in values.items():
        check_shape(name, variable, tuple(map(layout.new_length, layout.axes_of(name))))
    scalars = [name for name in given if not layout.supplied[name].values.ndim]
    program, node_data = with_given_values(program, values, scalars)
    program = _leading_to(wanted, program, layout, predicted)
    check_series(layout)
    check_singled_out_rows(layout, program)
    check_grids(layout, model.data.keys() - predicted - set(given))

    read = variables_in(program) - targets_in(program.data)
    data = {name: _input(name, layout, predicted) for name in model.data if name in read - set(given)}
    data |= {name: variable for name, variable in (constants | node_data).items() if name in read}
    if varied is None:
        new = _bind_checked(program, data, layout, rng)
    else:
        new = _bind_for_grid(program, data, layout, predicted, varied)
    return NewData(new, layout, predicted, given, statistics, varied, renewed)


def _predicted_responses(model: Model, wanted: list[str]) -> set[str]:
    """The responses that are drawn afresh. Those that other needed nodes read keep their given values."""
    needed = ancestors_of(wanted, model.program.model)
    plates = (plate for plate in model.graph_for("Prediction").plates if plate.name in needed)
    return set(model.responses) - inputs_to(plates)


def _layout(
    model: Model,
    offered: Mapping[str, Variable],
    wanted: list[str],
    given: list[str],
    predicted: set[str],
    is_grid: bool,
) -> NewLayout:
    """Match the offered variables to the model's inputs, and return the layout that they give its axes."""
    statements = statements_of(model)
    supplied = offered if is_grid else matched_inputs(model, _relevant(model, offered, wanted), predicted)
    fully_given = {name for name in given if not np.isnan(supplied[name].values).any()}
    still_defined = defining(statements, targets_in(statements) - fully_given)
    return NewLayout(model, supplied, ancestors_of(wanted, still_defined) - fully_given, is_grid)


def _relevant(model: Model, offered: Mapping[str, Variable], wanted: list[str]) -> dict[str, Variable]:
    """The offered variables, without those that are not needed and merely share an input's name."""
    needed = ancestors_of(wanted, statements_of(model))
    return {
        name: new
        for name, new in offered.items()
        if name in needed or name not in model.data or new.values.ndim in (0, len(model.shapes[name]))
    }


def _leading_to(wanted: list[str], program: Program, layout: NewLayout, predicted: set[str]) -> Program:
    """The part of the program that leads to the wanted nodes, with its loops resized.

    The rest needs no new data. Nor does a response that the data block made, since it is now drawn.
    """
    made = defining(program.data, targets_in(program.data) - predicted)
    needed = ancestors_of(wanted, made + program.model)
    data, model = (resized(defining(block, needed), layout) for block in (made, program.model))
    return replace(program, data=data, model=model)


def _input(name: str, layout: NewLayout, predicted: set[str]) -> Variable:
    """One of the fit's inputs as the new model gets it: supplied, blanked, resized or unchanged."""
    old = layout.model.data[name]
    if name in layout.supplied and name not in predicted:
        return layout.in_full(name)
    if name in layout.model.responses:
        new = layout.filled(name, replace(old, values=np.array(np.nan)))
        if name not in predicted and not layout.has_new_cases(name):
            shared = overlap(new.values.shape, old.values.shape)
            new.values[shared] = old.values[shared]
        return new
    if name in layout.limits:
        return replace(old, values=np.array(layout.limit(layout.limits[name], old.values.item())))
    for axis in layout.extents.keys() & layout.axes_of(name):
        if axis in layout.cases or layout.extents[axis].length != layout.old_length(axis):
            raise DataError(f"new_data lacks `{name}`, which the model needs for each new case. Add it.")
    return old


def _bind_checked(program: Program, data: dict[str, Variable], layout: NewLayout, rng: Generator) -> Model:
    """Bind the program to the data, label its axes, and check it as the fitted model was checked."""
    new = bind(layout.model.source, program, data, rng)
    new.graph_for("Prediction")
    new = replace(new, axes=replace(new.axes, fallback=_labels(new, layout)))
    check_rows_are_read(layout, new)
    check_structure(new)
    check_values(new)
    return new


def _bind_for_grid(
    program: Program, data: dict[str, Variable], layout: NewLayout, predicted: set[str], varied: Cells
) -> Model:
    """Bind the program with NaN in the varied cells, and the data block's formulas in the model block."""
    formulas = formulas_of_data_block(layout.model)
    statements = defining(program.data, formulas) + program.model
    data = {name: _input(name, layout, predicted) for name in targets_in(program.data) - formulas} | data
    for name, cells in varied.items():
        for holder in data.keys() & {name, source_of(name)}:
            data[holder] = data[holder].without(cells)
    return rebind(layout.model.source, replace(program, data=(), model=statements), data)


def _labels(new: Model, layout: NewLayout) -> dict[Axis, pd.Index]:
    """Labels for the new model's axes, which may have lost the variables that labelled them."""
    old = layout.model.labels
    labels = {axis: found for axis, found in old.items() if axis not in layout.extents}
    for axis, extent in layout.extents.items():
        if axis[0] not in new.shapes:
            continue
        if extent.labels is not None and is_label(extent.labels):
            labels[axis] = extent.labels
        elif axis in layout.steps and axis in old:
            labels[axis] = continued(old[axis], extent.length)
    return labels
