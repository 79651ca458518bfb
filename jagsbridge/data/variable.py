"""One named input, as numbers with the labels that it came with."""

from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from jagsbridge.arrays import FloatArray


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
