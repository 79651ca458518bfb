"""Long tables to labelled arrays."""

import math
import numbers
import re
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import BoolArray, IntArray
from jagsbridge.data.coding import DATE_TEXT, to_pandas, to_variable
from jagsbridge.data.levels import LEVELS_ATTRIBUTE, ORDER_ATTRIBUTE, factorize, skipped_labels, with_levels
from jagsbridge.data.variable import LevelOrder, Variable, row_text
from jagsbridge.errors import DataError, did_you_mean, either, listing, option, warn

# 8 GB of floats. A larger grid is all but surely a measurement mistaken for a key.
_MOST_CELLS = 10**9
_YEAR_FIRST = re.compile(r"\d{4}|\d{1,2}:")


def wide(
    frame: pd.DataFrame,
    index: str,
    columns: str | Sequence[str] | None = None,
    values: str | None = None,
    *,
    fill: float | str | None = None,
) -> xr.DataArray:
    """Reshape a long table into a labelled array, with one row for each individual.

    Parameters
    ----------
    frame : DataFrame
        The long table. A polars or Arrow table serves too.
    index : str
        The column that identifies individuals.
    columns : str or sequence of str, optional
        Columns that each add an axis. With none, the result has one value for each individual.
    values : str, optional
        The column of values. It may be left out when only one other column remains.
    fill : float or str, optional
        The value of every combination that has no row, such as 0 in a log of captures. By default these
        are missing. If the values are a factor, it must be one of the levels.

    Returns
    -------
    xarray.DataArray
        Its dimensions are `index` and then `columns`. Each is ordered as a factor's levels are: numbers
        and dates sorted, text in natural order (ID2 before ID10), and a Categorical in its own order.

    Raises
    ------
    DataError
        If a key is missing, or two rows give one cell different values (with `fill`, any values).

    Examples
    --------
    >>> import jagsbridge as jb
    >>> roots = jb.example_data("growth")
    >>> dict(jb.wide(roots, index="plant", columns="week", values="root").sizes)
    {'plant': 12, 'week': 5}
    >>> jb.wide(roots, index="plant", values="fertilizer").shape
    (12,)
    """
    if not isinstance(frame, pd.DataFrame):
        frame = to_pandas(frame) if hasattr(frame, "to_pandas") else pd.DataFrame(frame)
    keys: list[Any] = [index]
    if columns is not None:
        keys += [columns] if np.isscalar(columns) else list(columns)
    if values is None:
        values = _only_other_column(frame, keys)
    if not all(map(np.isscalar, [*keys, values])) or len({*keys, values}) <= len(keys):
        raise ValueError(
            "wide() needs one column as `index`, one as `values`, and others as `columns`; "
            f"got index={index!r}, columns={columns!r}, values={values!r}."
        )
    if not len(frame):
        raise DataError("The table given to wide() is empty. Check any filter that produced it.")

    codes, axes = zip(*(_key(_column(frame, key)) for key in keys), strict=True)
    shape = tuple(axis.size for axis in axes)
    if math.prod(shape) > _MOST_CELLS:
        sizes = " x ".join(f"{size:,} {key}" for size, key in zip(shape, keys, strict=True))
        raise DataError(f"{_name()} would make {sizes} cells. Check the keys, or keep the table long.")
    cells = np.ravel_multi_index(codes, shape)
    column = _column(frame, values)
    variable = to_variable(str(values), column)
    grid = np.full(math.prod(shape), np.nan)
    # A covariate is often written in an individual's first row only.
    known = ~np.isnan(variable.values)
    grid[cells[known]] = variable.values[known]
    clashes = known & (grid[cells] != variable.values)
    if fill is not None and len(keys) > 1:
        # In a log each row is an event, so two alike may have to be added up.
        clashes = pd.Index(cells).duplicated()
    if clashes.any():
        _refuse_repeats(frame, keys, column, cells == cells[clashes.argmax()])

    if fill is not None:
        grid[np.bincount(cells, minlength=grid.size) == 0] = _fill_code(str(values), variable, fill)
        for key, axis in zip(keys[1:], axes[1:], strict=True):
            _warn_of_skipped(_column(frame, key), axis)

    attributes: dict[str, Any] = {}
    if variable.levels is not None:
        if variable.level_order != LevelOrder.STATED:
            attributes[ORDER_ATTRIBUTE] = variable.level_order.value
        attributes[LEVELS_ATTRIBUTE] = variable.levels.tolist()
        grid = np.array([None, *variable.levels], dtype=object)[np.nan_to_num(grid).astype(np.intp)]
    coordinates = dict(zip(keys, axes, strict=True))
    return xr.DataArray(grid.reshape(shape), coordinates, keys, name=values, attrs=attributes)


def _name() -> str:
    return either("wide()", "--wide")


def _fill_code(name: str, variable: Variable, fill: object) -> float:
    """The number that stands for `fill` among the variable's values."""
    if variable.levels is None:
        if isinstance(fill, numbers.Real | np.bool_):
            return float(fill)
        raise ValueError(f"`{name}` holds numbers, so `{option('fill')}` must be a number; got {fill!r}.")
    levels = variable.levels.tolist()
    if fill not in levels:
        raise ValueError(
            f"`{option('fill')}` is {fill!r}, which is not among the levels of `{name}` ({listing(levels)}). "
            f"List it in its place among them, with {with_levels(name, '...')}."
        )
    return levels.index(fill) + 1.0


def _warn_of_skipped(key: pd.Series, axis: xr.Variable) -> None:
    """Warn if the key skips a step. An occasion with no row at all is not on the axis to be filled."""
    if isinstance(key.dtype, pd.CategoricalDtype):
        return
    if skipped := skipped_labels(pd.Index(axis.values)):
        warn(
            f"`{key.name}` skips {listing(skipped)}, and an occasion with no row is left out, not filled. "
            f"List every occasion that was surveyed, with {with_levels(str(key.name), '...')}."
        )


def _only_other_column(frame: pd.DataFrame, keys: list[Any]) -> str:
    others = [name for name in frame.columns if name not in keys]
    if not others:
        raise ValueError(
            "wide() needs a column of values. If each row is a sighting, add one with "
            "`frame.assign(seen=1)`, and pass fill=0."
        )
    if len(others) != 1:
        raise ValueError(
            f"Tell wide() which column holds the values, with values=. It has: {listing(others)}."
        )
    return others[0]


def _column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    if name in frame.columns:
        column = frame[name]
        if isinstance(column, pd.DataFrame):
            raise DataError(f"The table has more than one column named `{name}`. Drop or rename one.")
        return column
    if name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), index=frame.index)
    known = [str(other) for other in (*frame.columns, *frame.index.names) if other is not None]
    raise DataError(
        f"The table has no column `{name}`; it has {listing(known, 12)}.{did_you_mean(str(name), known)}"
    )


def _key(column: pd.Series) -> tuple[IntArray, xr.Variable]:
    """Each row's position along the key's axis, and the labels of that axis."""
    codes, levels = factorize(str(column.name), column)
    if (missing := codes < 0).any():
        raise DataError(
            f"`{column.name}` is missing in {_rows(column.index, missing)}, so {_name()} cannot place the "
            "values there. Fill it in or drop those rows."
        )
    attributes = {}
    if isinstance(levels[0], str):
        if isinstance(column.dtype, pd.CategoricalDtype):
            attributes[LEVELS_ATTRIBUTE] = levels.tolist()
        elif all(map(DATE_TEXT.fullmatch, levels)) and not all(map(_YEAR_FIRST.match, levels)):
            raise DataError(
                f"`{column.name}` holds dates as text, such as {levels[0]!r}, which do not sort by time. "
                + either("Convert them with pd.to_datetime(..., format=...).", "Write them as 2024-01-31.")
            )
    # Plain NumPy labels: nullable and Arrow indexes do not survive much of xarray.
    return codes, xr.Variable((column.name,), levels.to_numpy(), attributes)


def _refuse_repeats(frame: pd.DataFrame, keys: list[Any], column: pd.Series, in_cell: BoolArray) -> NoReturn:
    cell = ", ".join(f"{key} {_column(frame, key).iloc[in_cell.argmax()]}" for key in keys)
    found = listing([repr(value) for value in column[in_cell].dropna().unique().tolist()])
    raise DataError(
        f"{cell} occurs more than once, in {_rows(frame.index, in_cell)}, where `{column.name}` is {found}. "
        "A cell holds one value: correct the rows, add the column that tells them apart to the keys, or "
        "combine them as the model needs: add up counts, and keep one of several sightings."
    )


def _rows(index: pd.Index, mask: BoolArray) -> str:
    rows = np.flatnonzero(mask)
    shown = listing([row_text(index, row) for row in rows[:5].tolist()], total=len(rows))
    return f"row {shown}" if len(rows) == 1 else f"rows {shown}"
