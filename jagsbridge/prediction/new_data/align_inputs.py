"""New inputs, put in the layout and coding that a fit's had."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.data.levels import as_numbers
from jagsbridge.data.variable import Variable, is_label
from jagsbridge.errors import DataError, did_you_mean, listing
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.model import Model
from jagsbridge.prediction.new_data.given import nodes_of


def matched_inputs(model: Model, offered: Mapping[str, Variable], predicted: set[str]) -> dict[str, Variable]:
    """The offered variables that the model reads, each put in the fit's rank, order and coding."""
    names = [name for name in model.data if name in offered]
    if not names:
        hints = (did_you_mean(name, model.data) for name in offered)
        raise DataError(
            f"new_data has none of the model's inputs, which are {listing(list(model.data), 10)}."
            f"{next(filter(None, hints), '')}"
        )
    ranked = {name: _with_old_rank(model, name, _as_scalar(model, name, offered[name])) for name in names}
    shaped = {name: _with_old_columns(model, name, new) for name, new in ranked.items()}
    coded = {name: new if name in predicted else _recoded(model, name, new) for name, new in shaped.items()}
    matched = {name: _by_group(model, name, coded) for name in names}
    for name in sorted(nodes_of(model).intersection(names)):
        _check_node_is_covered(model, name, matched[name])
    return matched


def _as_scalar(model: Model, name: str, new: Variable) -> Variable:
    """A node's column as a scalar if it repeats one value; any other variable as it is.

    Such a column, as `assign(u=0)` makes, is the only way for a table to set a parameter.
    """
    if name not in nodes_of(model) or new.values.ndim != 1 or (new.values != new.values[0]).any():
        return new
    is_column = new.axes[0] is not None and not is_label(new.axes[0])
    if not model.data[name].values.ndim or (is_column and not _is_per_row(model, (name, 0))):
        return replace(new, values=np.array(new.values[0]), axes=())
    return new


def _check_node_is_covered(model: Model, name: str, new: Variable) -> None:
    """Refuse values for a node in another shape than the fit's, unless for other cases or more groups."""
    shape = model.data[name].values.shape
    for position, length in enumerate(new.values.shape):
        has_more_groups = length > shape[position] and _can_grow(model, (name, position))
        if length != shape[position] and not _is_per_row(model, (name, position)) and not has_more_groups:
            raise DataError(
                f"`{name}` has the shape {shape} in the fit, but {new.values.shape} in new_data. Give a "
                "value for each cell, with NaN to keep the fitted draws, or a single value for all."
            )


def _by_group(model: Model, name: str, coded: Mapping[str, Variable]) -> Variable:
    """A variable with a labelled row per group, in the order of the factor's levels; others unchanged.

    A fitted group that is left out keeps its fitted row.
    """
    old, new = model.data[name], coded[name]
    if not new.axes or new.axes[0] is None or name in model.responses:
        return new
    is_node = name in nodes_of(model)
    sources = {**model.data, **coded} if is_node else coded
    factors = (sources.get(factor) for factor, at in model.axes.family((name, 0)) if at == LEVELS)
    levels = next((factor.levels for factor in factors if factor and factor.levels is not None), None)
    if levels is None and is_node and not _can_grow(model, (name, 0)):
        levels = old.axes[0]
    if levels is None or not is_label(new.axes[0]) or not new.axes[0].is_unique:
        return new
    rows = new.axes[0].get_indexer(levels)
    count = min(len(old.values), len(levels))
    if is_node and (strays := new.axes[0].difference(levels, sort=False).tolist()):
        raise DataError(
            f"`{name}` in new_data has a value for {listing(strays)}, but its labels are "
            f"{listing(levels.tolist())}. Check the spelling, or drop those values."
        )
    if not is_node and (lacking := levels[count:][rows[count:] < 0].tolist()):
        raise DataError(f"`{name}` in new_data has no row for the new group(s) {listing(lacking)}. Add them.")
    values = new.values[rows]
    unchanged = np.flatnonzero(rows[:count] < 0)
    values[rows < 0] = np.nan
    values[unchanged] = old.values[unchanged]
    return replace(new, values=values, axes=(levels, *new.axes[1:]))


def _with_old_rank(model: Model, name: str, new: Variable) -> Variable:
    """The variable with as many dimensions as in the fit. A scalar stays one."""
    rank = model.data[name].values.ndim
    if new.values.ndim in (0, rank):
        return new
    if new.values.size == 1:
        return replace(new, values=new.values.reshape((1,) * rank), axes=(None,) * rank)
    raise DataError(
        f"`{name}` had {rank} dimension(s) in the fit, but has {new.values.ndim} in new_data. "
        "Give it the same layout."
    )


def _with_old_columns(model: Model, name: str, new: Variable) -> Variable:
    """A matrix with the fit's columns in the fit's order, since each has its own coefficient."""
    old = model.data[name]
    if new.values.ndim != 2 or _can_grow(model, (name, 1)):
        return new
    (rows, after) = new.axes
    before = model.axes.labels.get((name, 1))
    count = old.values.shape[1]
    order = np.arange(new.values.shape[1])
    if before is not None and after is not None and is_label(after) and after.is_unique:
        order = after.get_indexer(before)
    if len(order) != count or (order < 0).any():
        named = "" if before is None else f" ({listing(before.tolist())})"
        raise DataError(f"`{name}` in new_data must have the fit's {count} columns{named}.")
    return replace(new, values=new.values[:, order], axes=(rows, old.axes[1]))


def _recoded(model: Model, name: str, new: Variable) -> Variable:
    """A factor with the fit's codes, and further codes for the levels that the fit never saw."""
    levels = model.data[name].levels
    if levels is None and new.levels is None:
        return new
    if levels is None:
        raise DataError(f"`{name}` held numbers in the fit, but is a factor in new_data. Pass numbers.")
    known = ~np.isnan(new.values)
    if new.levels is not None:
        labels = new.levels[new.values[known].astype(int) - 1]
    elif not np.isnan(_numbers_in(levels)).all():
        labels = pd.Index(new.values[known])
        _refuse_codes(name, labels, levels)
    else:
        raise DataError(f"`{name}` has the levels {listing(levels.tolist())}. Pass those, not numbers.")
    labels = _written_as(levels, labels)
    unseen = labels[levels.get_indexer(labels) < 0].unique()
    if len(unseen):
        if len(model.axes.family((name, LEVELS))) == 1:
            raise unseen_error(name, [repr(level) for level in unseen.tolist()])
        levels = levels.append(unseen).rename(levels.name)
    codes = np.full(new.values.shape, np.nan)
    codes[known] = levels.get_indexer(labels) + 1
    return Variable(codes, new.axes, levels)


def _numbers_in(labels: pd.Index) -> FloatArray:
    if pd.api.types.is_numeric_dtype(labels):
        return np.asarray(labels, dtype=float)
    return as_numbers([str(label) for label in labels])


def _written_as(levels: pd.Index, labels: pd.Index) -> pd.Index:
    """The labels as the levels are written, so that 308 and "308" are one level however a file was read."""
    if pd.api.types.is_numeric_dtype(levels) == pd.api.types.is_numeric_dtype(labels):
        return labels
    by_number = dict(zip(_numbers_in(levels).tolist(), levels, strict=True))
    numbers = _numbers_in(labels).tolist()
    return pd.Index([by_number.get(number, label) for number, label in zip(numbers, labels, strict=True)])


def _refuse_codes(name: str, numbers: pd.Index, levels: pd.Index) -> None:
    """Refuse a number that is no level but is the code of one: it may mean that level or a new one."""
    is_code = numbers.isin(np.arange(1, len(levels) + 1)) & ~numbers.isin(_numbers_in(levels))
    if is_code.any():
        code = int(numbers[is_code][0])
        level = levels.tolist()[code - 1]
        raise DataError(
            f"`{name}` is {code} in new_data, which is not one of its levels ({listing(levels.tolist())}) "
            f"but is the code of {level!r}. To mean that level, pass {level!r}. To mean a new one called "
            f"{code}, make the column Categorical."
        )


def _is_per_row(model: Model, axis: Axis) -> bool:
    """Whether a response runs along the axis."""
    return any(name in model.responses for name, _ in model.axes.family(axis))


def _can_grow(model: Model, axis: Axis) -> bool:
    """Whether the axis runs over observations or groups, of which there can be more."""
    return _is_per_row(model, axis) or any(position == LEVELS for _, position in model.axes.family(axis))


def unseen_error(name: str, levels: list[str]) -> DataError:
    return DataError(
        f"new_data has {listing(levels)}, which the fit never saw, and `{name}` is a fixed effect, with no "
        "population to draw a new one from. Check the spelling, or drop those rows."
    )
