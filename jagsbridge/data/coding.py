"""Whatever a user passes as one input, turned into a Variable or refused."""

import datetime
import numbers
import re
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import infer_dtype

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.data.levels import LEVELS_ATTRIBUTE, ORDER_ATTRIBUTE, as_factor, as_numbers, factorize
from jagsbridge.data.variable import LevelOrder, Variable, place_text
from jagsbridge.errors import DataError, either, listing, passing

type Axes = tuple[pd.Index | None, ...]
# The values, and for a factor the levels that they stand for.
type Coded = tuple[FloatArray, pd.Index | None]

_NUMERIC_KINDS = "biuf"
_PLAIN_TYPES = {float, int, bool, str, type(None), np.float64, np.int64}
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)
# Numbers as people dress them: 1,5 or 1 200 or <0.1 or 12% or $3 or (4.5).
DRESSED_NUMBER = re.compile(
    r"[-+\u2212\u2013<>=~$€£¥('\s]*[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-%$€£¥)*]*"
)
# 1,234 or 1.234: the mark may be a decimal or a thousands separator.
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
DATE_TEXT = re.compile(
    r"(?:\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})"
    r"(?:[ T]\d{1,2}:.*)?|\d{1,2}:\d\d(?::\d\d)?"
)


@dataclass(frozen=True)
class Unusable:
    """Stands for an entry of a file that cannot be data. It is an error only if the model uses it."""

    reason: str


@dataclass(frozen=True)
class _CellLabels:
    """What a message needs to point at a cell."""

    name: str
    shape: tuple[int, ...]
    axes: Axes

    def cell(self, flat_position: int) -> str:
        return place_text(self.axes, self.shape, flat_position) or self.name


def to_variable(name: str, value: object) -> Variable:
    """The value as floats with its labels. Text and categories become the codes 1..K."""
    if isinstance(value, Variable):
        return value
    cells, shape, axes, title = _unpack(name, value)
    if 0 in shape:
        raise DataError(f"`{name}` is empty (shape {shape}). Check any filter that produced it.")
    values, levels = _code(cells, _CellLabels(name, shape, axes))
    # R's NA is a signalling NaN, which `np.fmax` does not always pass over.
    values[np.isnan(values)] = np.nan
    if levels is None:
        return Variable(values.reshape(shape), axes)
    levels = levels.rename(title if isinstance(title, str) and title else name)
    return Variable(values.reshape(shape), axes, levels, _level_order(value, cells, levels))


def _level_order(value: Any, cells: Any, levels: pd.Index) -> LevelOrder:
    if not isinstance(cells, pd.Categorical):
        return LevelOrder.TEXT
    if is_xarray(value, "DataArray") and isinstance(value.dtype, np.dtype):
        return LevelOrder(value.attrs.get(ORDER_ATTRIBUTE, LevelOrder.STATED))
    if cells.ordered or infer_dtype(levels) != "string":
        return LevelOrder.STATED
    texts = levels.tolist()
    # pandas sorts capitals first, and R does not.
    is_sorted = texts in (sorted(texts), sorted(texts, key=str.casefold))
    return LevelOrder.ALPHABETICAL if is_sorted else LevelOrder.STATED


def is_xarray(value: object, kind: str) -> bool:
    """Whether the value is of xarray's class `kind`, found without importing xarray."""
    # No value can be of a library that was never imported.
    return isinstance(value, getattr(sys.modules.get("xarray"), kind, ()))


def to_pandas(value: Any) -> Any:
    """The pandas form of a polars or Arrow table or column."""
    converted = value.to_pandas()
    if not type(value).__module__.startswith("polars"):
        return converted
    if isinstance(converted, pd.Series):
        return _forget_accidental_order(converted)
    return pd.DataFrame({name: _forget_accidental_order(column) for name, column in converted.items()})


def _forget_accidental_order(column: pd.Series) -> pd.Series:
    # A polars Categorical lists levels as it first met them. Only an Enum, which arrives ordered, means it.
    accidental = isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered
    return column.astype(object) if accidental else column


def _unpack(name: str, value: Any) -> tuple[Any, tuple[int, ...], Axes, Hashable]:
    """The cells as a flat array in C order, their shape and labels, and the value's own name."""
    if isinstance(value, pd.Series | pd.Index):
        cells = value.to_numpy() if isinstance(value.dtype, np.dtype) else value.array
        return cells, value.shape, (value.index if isinstance(value, pd.Series) else None,), value.name
    if isinstance(value, ExtensionArray):
        return value, value.shape, (None,), None
    if isinstance(value, pd.DataFrame):
        return _frame_cells(name, value), value.shape, (value.index, value.columns), None
    if is_xarray(value, "DataArray"):
        axes = tuple(_axis(value, dimension) for dimension in value.dims)
        return _labelled_cells(value), value.shape, axes, value.name
    if hasattr(value, "to_pandas") and not is_xarray(value, "Dataset"):
        return _unpack(name, to_pandas(value))
    array = _array(name, value)
    return array.ravel(), array.shape, (None,) * array.ndim, None


def _axis(array: Any, dimension: str) -> pd.Index | None:
    index = array.indexes.get(dimension)
    return index if index is None or isinstance(index, pd.MultiIndex) else index.rename(dimension)


def _labelled_cells(array: Any) -> Any:
    """A DataArray's cells, flat. They are a Categorical if its attributes list their levels."""
    if not isinstance(array.dtype, np.dtype):
        return array.to_series().array
    cells = array.to_numpy().ravel()
    if LEVELS_ATTRIBUTE in array.attrs and cells.dtype.kind in "OU":
        levels = pd.Index(array.attrs[LEVELS_ATTRIBUTE])
        codes = levels.get_indexer(cells)
        # Attributes outlive edits to the values, after which they no longer describe them.
        if pd.isna(cells[codes < 0]).all():
            return pd.Categorical.from_codes(codes, levels)
    return cells


def _frame_cells(name: str, frame: pd.DataFrame) -> Any:
    """The cells of a table that is used as a matrix, flat. Its columns must be of one kind."""
    dtypes = frame.dtypes.tolist()
    if all(dtype.kind in _NUMERIC_KINDS for dtype in dtypes):
        return frame.to_numpy(np.float64, na_value=np.nan).ravel()
    declared = [isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes]
    if all(declared) and all(dtype.categories.equals(dtypes[0].categories) for dtype in dtypes):
        codes = np.column_stack([column.cat.codes for _, column in frame.items()])
        return pd.Categorical.from_codes(codes.ravel(), dtype=dtypes[0])
    variables = (to_variable(f"{name}[{label!r}]", column) for label, column in frame.items())
    is_factor = [variable.levels is not None for variable in variables]
    has_values = frame.notna().any().to_numpy()
    if any(declared) or len(set(np.compress(has_values, is_factor))) > 1:
        factors = [repr(label) for label in frame.columns[is_factor]]
        raise DataError(
            f"`{name}` is a table used as a matrix, but its columns are of different kinds: these hold text "
            f"or categories: {listing(factors)}. Keep only columns of numbers "
            f"{either('(set_index() turns a column into row labels)', 'there')}, or give every column the "
            "same categories."
        )
    return frame.to_numpy(object).ravel()


def _array(name: str, value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray) and not np.ma.is_masked(value):
        return np.asarray(value)
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in _NUMERIC_KINDS:
        return np.asarray(value.astype(np.float64).filled(np.nan))
    try:
        return np.array(_nested_lists(value), dtype=object)
    except ValueError:
        _refuse_ragged(name)


def _nested_lists(value: Any) -> Any:
    """The value with every array in it as a list.

    Left as arrays, NumPy would drop their masks and turn their dates into integers.
    """
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "mM":
            return np.full(value.shape, datetime.date.min).tolist()
        return value.tolist()
    if isinstance(value, list | tuple) and not set(map(type, value)) <= _PLAIN_TYPES:
        return [_nested_lists(item) for item in value]
    return value


def _code(cells: Any, layout: _CellLabels) -> Coded:
    """Return the cells as floats, and their levels if they are a factor."""
    if cells.dtype.kind in _NUMERIC_KINDS:
        if isinstance(cells, np.ndarray):
            return cells.astype(np.float64), None
        return np.array(cells.to_numpy(np.float64, na_value=np.nan)), None
    if cells.dtype.kind in "mM":
        _refuse_times(layout.name)
    if isinstance(cells, pd.Categorical):
        return _code_factor(layout.name, pd.Series(cells))
    if not isinstance(cells.dtype, pd.StringDtype):
        cells = np.asarray(cells, dtype=object)
        if infer_dtype(cells) != "string" and not _holds_text(layout.name, cells):
            return _floats(layout.name, cells), None
    return _code_text(pd.Series(cells, dtype=cells.dtype), layout)


def _floats(name: str, cells: np.ndarray) -> FloatArray:
    try:
        return np.where(pd.isna(cells), np.nan, cells).astype(np.float64)
    except OverflowError:
        raise DataError(f"`{name}` holds a number too large for JAGS. Rescale it.") from None


def _code_factor(name: str, cells: pd.Series) -> Coded:
    codes, levels = factorize(name, cells)
    # pandas counts from 0 and marks missing as -1; BUGS counts from 1.
    return np.where(codes < 0, np.nan, codes + 1.0), levels


def _holds_text(name: str, cells: np.ndarray) -> bool:
    """Whether any of these Python objects is text. All the others must be real numbers."""
    kinds = set(map(type, cells[~pd.isna(cells)]))
    if Unusable in kinds:
        reason = next(cell.reason for cell in cells if isinstance(cell, Unusable))
        raise DataError(f"`{name}` cannot be used as data: {reason}")
    for kind in sorted(kinds, key=str):
        if issubclass(kind, _TIME_TYPES):
            _refuse_times(name)
        if issubclass(kind, list | tuple | np.ndarray | pd.Series | range):
            _refuse_ragged(name)
        if not issubclass(kind, str | numbers.Real | Decimal | np.bool_):
            raise DataError(
                f"`{name}` holds values of type {kind.__name__}. Data must be real numbers, booleans, "
                "text or categories, alone or in an array."
            )
    return any(issubclass(kind, str) for kind in kinds)


def _code_text(cells: pd.Series, layout: _CellLabels) -> Coded:
    """Numbers if every text spells one, and otherwise a factor. Dates and spoilt numbers are refused."""
    codes, found = pd.factorize(cells)
    texts = [str(text).strip() for text in found.tolist()]
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    present = np.array([text != "" for text in texts], dtype=bool)

    def mostly(mask: BoolArray) -> bool:
        """Whether the mask covers at least half of the distinct texts, or of the cells that hold them."""
        return bool(2 * mask.sum() >= present.sum() or 2 * counts[mask].sum() >= counts[present].sum())

    values = as_numbers(texts)
    stray = present & np.isnan(values)
    if not stray.any():
        return np.append(values, np.nan)[codes], None
    if mostly(np.array([bool(DATE_TEXT.fullmatch(text)) for text in texts])):
        _refuse_times(layout.name)
    if mostly(~np.isnan(values) | [bool(DRESSED_NUMBER.fullmatch(text)) for text in texts]):
        positions = np.flatnonzero((codes >= 0) & stray[codes]).tolist()
        shown = [f"{layout.cell(at)} ({cells.iloc[at]!r})" for at in positions[:5]]
        where = listing(shown, total=len(positions))
        if doubtful := [text for text in np.compress(stray, texts) if AMBIGUOUS_NUMBER.fullmatch(text)]:
            raise DataError(f"`{layout.name}` has text in {where}. {two_readings(doubtful[0])}")
        raise DataError(
            f"`{layout.name}` looks like numbers, but has text that is not a plain number in {where}. "
            "Correct those cells, and leave a missing one empty. If they are labels, "
            f"{as_factor(layout.name)}."
        )
    return _code_factor(layout.name, cells)


def two_readings(number: str) -> str:
    """Return a message that gives both readings of a number such as 1,234."""
    mark, other = (",", ".") if "," in number else (".", ",")
    return (
        f"{number} could have a decimal mark or a thousands separator. Pass {passing('decimal', mark)} to "
        f"read {float(number.replace(',', '.'))}, or {passing('decimal', other)} to read "
        f"{number.replace(mark, '')}."
    )


def _refuse_times(name: str) -> NoReturn:
    example = either(
        "(dates - dates.min()) / pd.Timedelta(days=1) (after pd.to_datetime() for text)",
        "a column of days since the start",
    )
    raise DataError(
        f"`{name}` holds dates, times or durations, which have no unit as numbers. Choose one, as in "
        f"{example}. To use them as groups, {as_factor(name)}."
    )


def _refuse_ragged(name: str) -> NoReturn:
    raise DataError(
        f"`{name}` is ragged: its rows are not all of one length. Put {either('None', 'null')} in the place "
        f"of each value that a row lacks, or build it from a long table with {either('wide()', '--wide')}."
    ) from None
