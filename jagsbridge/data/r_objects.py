"""R's objects as NumPy, pandas and xarray values. The text and the binary reader both end here."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from jagsbridge.data.coding import Unusable
from jagsbridge.errors import DataError

_TIME_CLASSES = {"Date", "POSIXct", "POSIXlt", "difftime"}


@dataclass(frozen=True)
class RVector:
    # Floats with NaN, or text with None. An R list holds a Python list. A bare scalar has no dimensions.
    cells: "np.ndarray | list[RObject]"
    attributes: "dict[str, RObject]" = field(default_factory=dict)
    order: Literal["C", "F"] = "F"
    # Whether it was spelled as R spells integers (2L, 2:3), which WinBUGS cannot read.
    r_integer: bool = False


type RObject = RVector | Unusable | None


def to_python(name: str, value: RObject) -> object:
    """An R object as a scalar, array, Categorical, DataArray, DataFrame or dict, or else an `Unusable`."""
    if value is None:
        return Unusable("it is NULL.")
    if isinstance(value, Unusable):
        return value
    classes = _texts(value.attributes.get("class"))
    if _TIME_CLASSES.intersection(classes):
        return Unusable("it holds dates or durations. Turn them into numbers in R, with as.numeric().")
    if "integer64" in classes:
        return Unusable("it holds 64-bit integers. Convert them in R, with as.numeric().")
    if isinstance(value.cells, list):
        return _data_frame(name, value) if "data.frame" in classes else _list(name, value)
    if "factor" in classes:
        return _factor(name, value.cells, value)
    return _array(name, value.cells, value)


def dimensions(value: RObject) -> tuple[int, ...] | None:
    """The sizes that a `dim` attribute gives, if it is a valid one."""
    if not isinstance(value, RVector) or isinstance(value.cells, list) or value.cells.dtype != np.float64:
        return None
    sizes = value.cells.ravel().tolist()
    # R's sizes are 32-bit integers, and parts of NumPy take at most 32 dimensions.
    valid = 0 < len(sizes) <= 32 and all(0 <= size < 2**31 and size.is_integer() for size in sizes)
    return tuple(map(int, sizes)) if valid else None


def _texts(value: RObject) -> list[str]:
    if isinstance(value, RVector) and isinstance(value.cells, np.ndarray) and value.cells.dtype == object:
        return [text or "" for text in value.cells.ravel()]
    return []


def _labels(value: RObject, size: int) -> list[str] | None:
    """The texts, if they can label an axis of `size`: complete, distinct, and not just R's numbering."""
    texts = _texts(value)
    if len(texts) != size or len(set(texts) - {""}) != size:
        return None
    return None if texts == [str(number) for number in range(1, size + 1)] else texts


def _members(value: RVector) -> list[tuple[str, RObject]]:
    names = _texts(value.attributes.get("names"))
    return list(zip(names, value.cells, strict=True)) if len(names) == len(value.cells) else []


def _list(name: str, value: RVector) -> object:
    members = [(key, item) for key, item in _members(value) if key]
    if not members and len(value.cells):
        return Unusable("it is an R list without names. Make it a vector or a matrix in R.")
    converted: dict[str, object] = {}
    for key, item in members:
        twice = Unusable(f"{name} has two entries of that name. Drop one.")
        converted[key] = twice if key in converted else to_python(key, item)
    return converted


def _data_frame(name: str, value: RVector) -> object:
    members = _members(value)
    columns: list[Any] = [to_python(key, item) for key, item in members]
    lengths = {np.size(column) for column in columns if _is_column(column)}
    if len(lengths) != 1:
        return Unusable(f"the data frame `{name}` has no plain columns of one length.")
    (rows,) = lengths
    for at, column in enumerate(columns):
        if not _is_column(column):
            problem = column if isinstance(column, Unusable) else Unusable("it is a nested column.")
            columns[at] = np.full(rows, problem)
        elif not isinstance(column, pd.Categorical):
            columns[at] = np.ravel(np.asarray(column))
    frame = pd.DataFrame(dict(enumerate(columns)), index=_labels(value.attributes.get("row.names"), rows))
    return frame.set_axis([key for key, _ in members], axis="columns")


def _is_column(value: object) -> bool:
    if isinstance(value, Unusable | dict | pd.DataFrame):
        return False
    # scale() leaves a one-column matrix.
    return math.prod(getattr(value, "shape", ())[1:]) == 1


def _factor(name: str, codes: np.ndarray, value: RVector) -> object:
    levels = _texts(value.attributes.get("levels"))
    if codes.dtype != np.float64 or len(set(levels)) != len(levels) or "dim" in value.attributes:
        return Unusable("it is not a plain factor. Convert it in R, with as.integer().")
    if not np.isin(codes[~np.isnan(codes)], np.arange(1, len(levels) + 1)).all():
        return Unusable(f"the factor `{name}` has codes beyond its {len(levels)} levels.")
    is_ordered = "ordered" in _texts(value.attributes.get("class"))
    return pd.Categorical.from_codes(np.nan_to_num(codes).ravel().astype(np.intp) - 1, levels, is_ordered)


def _array(name: str, cells: np.ndarray, value: RVector) -> object:
    """Return an R vector or array in its shape, with any labels that it has."""
    names: list[RObject] = [value.attributes.get("names")]
    titles: list[str] = []
    if "dim" in value.attributes:
        shape = dimensions(value.attributes["dim"])
        if shape is None:
            return Unusable("its dimensions are not written as whole numbers.")
        if math.prod(shape) != cells.size:
            raise DataError(
                f"`{name}` has {cells.size:,} values, but its dimensions {' x '.join(map(str, shape))} need "
                f"{math.prod(shape):,}. Correct one or the other."
            )
        if not cells.size:
            return cells
        cells = np.ascontiguousarray(cells.reshape(shape, order=value.order))
        dimnames = value.attributes.get("dimnames")
        if isinstance(dimnames, RVector) and isinstance(dimnames.cells, list):
            names = dimnames.cells
            titles = _texts(dimnames.attributes.get("names"))
    if cells.ndim == 0:
        return cells.item()
    labels = [_labels(texts, size) for texts, size in zip(names, cells.shape, strict=False)]
    if len(labels) != cells.ndim or not any(labels):
        return cells

    import xarray as xr

    if len(titles) != cells.ndim or len(set(titles) - {""}) != cells.ndim:
        titles = [f"{name}_dim_{axis}" for axis in range(cells.ndim)]
    coordinates = {title: texts for title, texts in zip(titles, labels, strict=True) if texts}
    return xr.DataArray(cells, coordinates, titles)
