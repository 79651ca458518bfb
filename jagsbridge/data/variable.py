"""One named input, as numbers with the labels that it came with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.errors import either


def is_label(index: pd.Index) -> bool:
    """Whether the index holds labels. Unnamed integers are pandas' row numbers, perhaps shuffled."""
    return index.name is not None or not pd.api.types.is_integer_dtype(index.dtype)


def row_text(index: pd.Index | None, position: int) -> str:
    """A row's or a column's name in messages: its label, or else its number from 1."""
    if index is None or position >= len(index):
        return str(position + 1)
    label = index[position : position + 1].tolist()[0]
    if not is_label(index):
        return either(f"{position + 1} (index {label})", str(position + 1))
    is_date = isinstance(label, pd.Timestamp) and label == label.normalize()
    return repr(str(label.date() if is_date else label))


def place_text(axes: Sequence[pd.Index | None], shape: tuple[int, ...], cell: int) -> str:
    """Where a cell is, such as "row 'plot-7', column 2"; empty for a scalar."""
    positions = np.unravel_index(cell, shape) if shape else ()
    words = ("row", "column", *["layer"] * len(positions))
    return ", ".join(
        f"{word} {row_text(index, int(at))}" for word, index, at in zip(words, axes, positions, strict=False)
    )


class LevelOrder(StrEnum):
    """Where the order of a factor's levels came from."""

    STATED = "stated"
    # Plain text, which is sorted.
    TEXT = "text"
    # An unordered Categorical of sorted text, as `.astype("category")` and R's `factor()` make.
    ALPHABETICAL = "alphabetical"


@dataclass(frozen=True, eq=False)
class Variable:
    # NaN is missing. A scalar has no dimensions.
    values: FloatArray
    # One entry per dimension: its labels, named for the dimension, or None.
    axes: tuple[pd.Index | None, ...]
    # For text and categorical input, the level that each code 1..K stands for.
    levels: pd.Index | None = None
    # Only the checks need it, so a saved fit does not keep it.
    level_order: LevelOrder = LevelOrder.STATED

    def without(self, cells: BoolArray | IntArray) -> "Variable":
        """A copy in which these cells are missing. They are a flat mask, or positions in C order."""
        values = self.values.flatten()
        values[cells] = np.nan
        return replace(self, values=values.reshape(self.values.shape))
