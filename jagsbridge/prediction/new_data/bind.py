"""A fit's model, bound to new data. Data that could be met only in part are refused."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, Cells
from jagsbridge.bugs.tree import (
    Name,
    Number,
    Program,
    ancestors_of,
    defining,
    inputs_of,
    names_in,
    parts_of,
    relations_in,
    targets_in,
    variables_in,
)
from jagsbridge.data.variable import Variable, is_label
from jagsbridge.errors import DataError, listing
from jagsbridge.model.axes import LEVELS, Axis, subscripts_in
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.checks.values import check_values, used_as_numbers
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.labels import continued
from jagsbridge.model.model import Model
from jagsbridge.model.reading import bind, rebind
from jagsbridge.prediction.new_data.fitted_statistics import FittedStatistic, frozen_statistics
from jagsbridge.prediction.new_data.inputs import (
    check_shape,
    formulas_of_data_block,
    given_nodes,
    matched_inputs,
    source_of,
    statements_of,
    with_given_values,
    with_nodes_as_inputs,
)
from jagsbridge.prediction.new_data.layout import NewLayout, overlap, resized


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
        _check_lengths(layout)

    program, constants, statistics = frozen_statistics(model, layout, renewed)
    values = {name: layout.in_full(name) for name in given}
    for name, variable in values.items():
        check_shape(name, variable, tuple(map(layout.new_length, layout.axes_of(name))))
    scalars = [name for name in given if not layout.supplied[name].values.ndim]
    program, node_data = with_given_values(program, values, scalars)
    program = _leading_to(wanted, program, layout, predicted)
    _check_series(layout)
    _check_singled_out_rows(layout, program)
    _check_grids(layout, model.data.keys() - predicted - set(given))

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
    _check_rows_are_read(layout, new)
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


def _check_lengths(layout: NewLayout) -> None:
    """Refuse a loop's limit that is not a count, and lengths that differ though they agreed in the fit."""
    for name in sorted(layout.limits.keys() & layout.supplied.keys()):
        limit = layout.supplied[name].values.item()
        if not (limit >= 1 and limit.is_integer()):
            raise DataError(
                f"`{name}` is {limit:g} in new_data, but it is a loop's limit. Give a whole number of at "
                "least 1, or leave it out."
            )
    for (one, length, said), (other, other_length, other_said) in combinations(layout.stated_lengths, 2):
        were_alike = other in layout.family(one) and layout.old_length(one) == layout.old_length(other)
        if were_alike and length != other_length:
            raise DataError(
                f"In new_data, {said} but {other_said}, and the model runs along them together. Make them "
                "agree. A single value, not in a list, fills every row, and a loop's limit may be left out."
            )


def _check_series(layout: NewLayout) -> None:
    """Refuse a series that does not begin with the fitted steps, since a position in it means a time."""
    for axis in sorted(layout.steps.union(_counted_axes(layout)) & layout.extents.keys()):
        is_shorter = axis in layout.steps and layout.extents[axis].length < layout.n_fitted(axis)
        states = layout.variables_along(axis) & {*layout.effects, *layout.model.responses}
        is_cut = is_shorter and any(_has_fitted_cases(layout, name) for name in states)
        labels = _old_and_new_labels(layout, axis)
        is_relabelled = labels and not labels[0][: len(labels[1])].equals(labels[1][: len(labels[0])])
        if layout.old_length(axis) and (is_cut or is_relabelled):
            raise _series_error(layout, axis)


def _check_singled_out_rows(layout: NewLayout, program: Program) -> None:
    """Refuse new data with another row at a position that the model names, as in `alpha[1] <- 0`."""
    for relation, _ in relations_in(program.model):
        for axis, subscript in subscripts_in(parts_of(relation)):
            labels = _old_and_new_labels(layout, axis) if axis in layout.cases else None
            if labels is None or not isinstance(subscript, Number):
                continue
            row = int(subscript.value)
            label, new_label = (index[row - 1 : row].tolist() for index in labels)
            if label != new_label:
                raise DataError(
                    f"{layout.model.source.at(relation.line)}: this singles out position {row}, which in "
                    f"the fit is {listing(label)}. Put that at position {row} of new_data too."
                )


def _check_grids(layout: NewLayout, inputs: set[str]) -> None:
    """Refuse a grid of values along steps or groups, of which only the first would get fitted effects."""
    for name in sorted(inputs & layout.supplied.keys() & layout.needed):
        old = layout.model.data[name].values
        new = layout.supplied[name].values
        if not new.ndim or layout.has_new_cases(name):
            continue
        shared = overlap(old.shape, new.shape)
        is_same = np.isclose(new[shared], old[shared], atol=0, equal_nan=True)
        if is_same[layout.informed[name].reshape(old.shape)[shared]].all():
            continue
        for axis, length in zip(layout.axes_of(name), new.shape, strict=True):
            effects = _effects_along(layout, axis)
            if length == layout.old_length(axis) or not effects or _old_and_new_labels(layout, axis):
                continue
            if axis in layout.steps:
                raise _series_error(layout, axis, ", but it begins with other values")
            if layout.is_of_groups(axis):
                raise DataError(
                    f"`{name}` has a value for each group, and in new_data it has {length:,} but does not "
                    f"begin with the {layout.old_length(axis):,} fitted ones, whose groups have their own "
                    f"{_quoted(effects)}. Give the fitted values, followed by those of new groups. For a "
                    "grid of values instead, ask in `var_names` for nodes that do not depend on "
                    f"{_quoted(effects)}."
                )


def _counted_axes(layout: NewLayout) -> Iterator[Axis]:
    """The axes whose loop counter is itself a covariate, as in `b * t`."""
    for relation, loops in layout.relations:
        numbers = {name for part in inputs_of(relation) for name in used_as_numbers(part)}
        counters = numbers & {loop.counter for loop in loops}
        for axis, subscript in subscripts_in([relation.target]):
            if axis[0] in layout.needed and isinstance(subscript, Name) and subscript.text in counters:
                yield axis


def _old_and_new_labels(layout: NewLayout, axis: Axis) -> tuple[pd.Index, pd.Index] | None:
    """The labels of a replaced axis in the fit and in the new data, or None unless both have labels."""
    before, after = layout.model.axes.labels.get(axis), layout.extents[axis].labels
    return None if before is None or after is None or not is_label(after) else (before, after)


def _has_fitted_cases(layout: NewLayout, name: str) -> bool:
    """Whether some of a variable's cells are fitted ones. None is in a row with a new label."""
    pairs = (_old_and_new_labels(layout, axis) for axis in layout.cases.intersection(layout.axes_of(name)))
    return all(pair and pair[1].isin(pair[0]).any() for pair in pairs)


def _effects_along(layout: NewLayout, axis: Axis) -> set[str]:
    """The parameters that have a fitted value at each position, which the prediction would use."""
    along = {name for name, position in layout.family(axis) if position != LEVELS}
    return {name for name in along & layout.effects if not layout.has_new_cases(name)}


def _series_error(layout: NewLayout, axis: Axis, finding: str = "") -> DataError:
    given = (other for other in sorted(layout.family(axis)) if other[0] in layout.supplied)
    axis = next((other for other in given if layout.n_fitted(other)), axis)
    message = (
        f"`{axis[0]}` runs along a series, or other rows whose position matters, so new_data must begin "
        f"with the {layout.n_fitted(axis):,} fitted steps{finding}. Give those, followed by the steps to "
        "forecast."
    )
    recursive = {name for stage in layout.graph.stages if stage.is_recursive for name in stage.names}
    states = (layout.variables_along(axis) & layout.needed & recursive) - set(layout.model.responses)
    if states:
        message += (
            f" For a grid of values instead, also give a value for {_quoted(states)} in new_data, or ask in "
            "`var_names` for nodes that do not depend on the series."
        )
    return DataError(message)


def _check_rows_are_read(layout: NewLayout, new: Model) -> None:
    """Refuse new data of which the loops leave more rows unread than they did in the fit."""
    defined = targets_in(new.program.model)
    old_used, new_used = (
        graph.ancestry(graph.masks(plate for plate in graph.plates if plate.name in defined))
        for graph in (layout.graph, new.graph_for("Prediction"))
    )
    for name in sorted(layout.supplied.keys() & new.data.keys()):
        if (name, 0) not in layout.extents or layout.is_of_groups((name, 0)):
            continue
        old_count = layout.model.shapes[name][0]
        count = new.shapes[name][0]
        old_read = _last_row(old_used[name], old_count)
        read = _last_row(new_used[name], count)
        if read and count - read > old_count - old_read:
            limits: set[str] = set()
            for relation, loops in relations_in(new.program.model):
                if name in names_in(*parts_of(relation)):
                    limits |= names_in(*(loop.values for loop in loops)) & new.data.keys()
            remedy = f"{_quoted(limits)} too, to reach them all" if limits else f"{read:,} at a time"
            raise DataError(
                f"`{name}` has {count:,} rows in new_data, but the model's loops read only the first "
                f"{read:,}. Give {remedy}."
            )


def _last_row(mask: BoolArray, n_rows: int) -> int:
    """The number, from 1, of the last row that has a flagged cell; 0 if none has."""
    return len(np.trim_zeros(mask.reshape(n_rows, -1).any(axis=1), "b"))


def _quoted(names: set[str]) -> str:
    return listing([f"`{name}`" for name in sorted(names)])
