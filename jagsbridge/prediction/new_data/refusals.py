"""Refusals of new data that could be met only in part, or only with a mixture of old and new."""

import numpy as np

from jagsbridge.bugs.tree import Name, Number, inputs_of, names_in, parts_of, relations_in
from jagsbridge.errors import DataError, listing
from jagsbridge.model.axes import LEVELS, Axis, is_label
from jagsbridge.model.checks.values import used_as_numbers
from jagsbridge.model.model import Model
from jagsbridge.prediction.new_data.layout import Layout


def check_series(layout: Layout) -> None:
    """Where a position means a time, the new data must start where the fit's did."""
    for axis in sorted((layout.steps | _counted_axes(layout)) & layout.extents.keys()):
        is_cut = axis in layout.steps and layout.extents[axis].length < layout.old_length(axis)
        if layout.old_length(axis) and (is_cut or _labels_agree(layout, axis) is False):
            raise _series_error(layout, axis, "")


def check_singled_out_rows(layout: Layout) -> None:
    """`alpha[1] <- 0` is about the fit's first row, and must not pass to whichever now comes first."""
    for relation, _ in relations_in(layout.model.program.model):
        for position, subscript in enumerate(relation.target.subscripts):
            axis = (relation.target.text, position)
            if not isinstance(subscript, Number) or axis not in layout.cases or axis[0] not in layout.needed:
                continue
            before, after = layout.model.axes.labels.get(axis), layout.extents[axis].labels
            row = int(subscript.value)
            if before is None or after is None or not is_label(after):
                continue
            if (label := before[row - 1 : row].tolist()) != after[row - 1 : row].tolist():
                raise DataError(
                    f"{layout.model.source.at(relation.line)}: this singles out position {row}, which in "
                    f"the fit is {listing(label)}. Put that at position {row} of new_data too."
                )


def check_grids(layout: Layout, inputs: set[str]) -> None:
    """A grid of values along steps or groups would meet fitted effects in its first rows and not after."""
    for name in sorted(inputs & layout.supplied.keys() & layout.needed):
        old, new = layout.model.data[name].values, layout.supplied[name].values
        if not new.ndim or layout.cases.intersection(layout.axes_of(name)):
            continue
        shared = tuple(map(slice, np.minimum(old.shape, new.shape)))
        if np.allclose(new[shared], old[shared], atol=0, equal_nan=True):
            continue
        for axis, length in zip(layout.axes_of(name), new.shape, strict=True):
            effects = _effects_along(layout, axis)
            if length == layout.old_length(axis) or not effects or _labels_agree(layout, axis) is not None:
                continue
            if axis in layout.steps:
                raise _series_error(layout, axis, ", but it begins with other values")
            if layout.is_of_groups(axis):
                raise DataError(
                    f"`{name}` has a value for each group, and in new_data it has {length:,} but does not "
                    f"begin with the {layout.old_length(axis):,} fitted ones, whose groups have their own "
                    f"{_quoted(effects)}. Give the fitted values, followed by those of new groups. For a "
                    f"grid of values instead, ask in `var_names` for nodes that do not depend on "
                    f"{_quoted(effects)}."
                )


def _counted_axes(layout: Layout) -> set[Axis]:
    """The axes whose loop counter is itself a covariate, as in `b * t`."""
    axes: set[Axis] = set()
    for relation, loops in relations_in(layout.model.axes.program.data + layout.model.program.model):
        numbers = {name for part in inputs_of(relation) for name in used_as_numbers(part)}
        counters = numbers & {loop.counter for loop in loops}
        if relation.target.text in layout.needed:
            for position, subscript in enumerate(relation.target.subscripts):
                if isinstance(subscript, Name) and subscript.text in counters:
                    axes.add((relation.target.text, position))
    return axes


def _labels_agree(layout: Layout, axis: Axis) -> bool | None:
    """Whether the old and the new labels are the same as far as both go. None if either has none."""
    before, after = layout.model.axes.labels.get(axis), layout.extents[axis].labels
    if before is None or after is None or not is_label(after):
        return None
    return bool(before[: len(after)].equals(after[: len(before)]))


def _effects_along(layout: Layout, axis: Axis) -> set[str]:
    """The parameters that have a fitted value at each position, which the prediction would use."""
    parameters = layout.model.graph_for("Prediction").parameter_cells.keys() & layout.needed
    along = {name for name, position in layout.family(axis) if position != LEVELS}
    effects = along & parameters - set(layout.model.responses)
    return {name for name in effects if layout.cases.isdisjoint(layout.axes_of(name))}


def _series_error(layout: Layout, axis: Axis, finding: str) -> DataError:
    given = (other for other in sorted(layout.family(axis)) if other[0] in layout.supplied)
    axis = next((other for other in given if layout.old_length(other)), axis)
    message = (
        f"`{axis[0]}` runs along a series, or other rows whose position matters, so new_data must begin "
        f"with the {layout.old_length(axis):,} fitted steps{finding}. Give those, followed by the steps to "
        "forecast."
    )
    graph = layout.model.graph_for("Prediction")
    along = {name for name, _ in layout.family(axis)} & layout.needed
    states = along & {name for stage in graph.stages if stage.is_recursive for name in stage.names}
    if states := states - set(layout.model.responses):
        message += (
            f" For a grid of values instead, also give a value for {_quoted(states)} in new_data, or ask in "
            "`var_names` for nodes that do not depend on the series."
        )
    return DataError(message)


def check_rows_are_read(layout: Layout, new: Model) -> None:
    """A loop whose limit could not follow the new data would give a short result."""
    for name in sorted(layout.supplied.keys() & new.data.keys()):
        rows = (name, 0)
        if rows not in layout.extents or layout.is_of_groups(rows):
            continue
        before, after = _rows_left_over(layout.model, name), _rows_left_over(new, name)
        if before < after < (count := len(new.data[name].values)):
            loops = (
                loop
                for relation, around in relations_in(new.program.model)
                if name in names_in(*parts_of(relation))
                for loop in around
            )
            limits = names_in(*(loop.values for loop in loops)) & new.data.keys()
            remedy = (
                f"Give {_quoted(limits)} too, to reach them all"
                if limits
                else f"Give {count - after:,} at a time"
            )
            raise DataError(
                f"`{name}` has {count:,} rows in new_data, but the model's loops read only the first "
                f"{count - after:,}. {remedy}."
            )


def _rows_left_over(model: Model, name: str) -> int:
    """How many rows come after the last one that the model reads or defines."""
    graph = model.graph_for("Prediction")
    used = graph.masks(graph.plates)[name]
    for plate in graph.plates:
        for reference, cells in plate.reads:
            if reference.text == name:
                used[cells] = True
    rows = used.reshape(graph.shapes[name][0], -1).any(axis=1)
    return len(np.trim_zeros(rows, "f")) - len(np.trim_zeros(rows)) if rows.any() else len(rows)


def _quoted(names: set[str]) -> str:
    return listing([f"`{name}`" for name in sorted(names)])
