"""One named input, as numbers with the labels that it came with."""

from dataclasses import dataclass

import pandas as pd

from jagsbridge.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Variable:
    # NaN is missing. A scalar has no dimensions.
    values: FloatArray
    # One entry per dimension: its labels, named for the dimension, or None.
    axes: tuple[pd.Index | None, ...]
    # For text and categorical input, the level that each code 1..K stands for.
    levels: pd.Index | None = None
