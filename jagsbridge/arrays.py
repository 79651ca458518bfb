"""Names for the kinds of array that the package passes around."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]

# A variable's numbers come in four layouts. They differ in rank, so mypy tells them apart.
type _Floats[Shape: tuple[int, ...]] = np.ndarray[Shape, np.dtype[np.float64]]
# Each variable in its own shape, as the user and JAGS have it.
type Arrays = dict[str, _Floats[tuple[int, ...]]]
# As (cells,), in C order.
type CellValues = dict[str, _Floats[tuple[int]]]
# As (draws, cells), as the evaluator has it.
type Values = dict[str, _Floats[tuple[int, int]]]
# As (chain, draw, cells).
type ChainValues = dict[str, _Floats[tuple[int, int, int]]]

# Some of each variable's cells: by their positions in C order, or by a flag for every cell.
type Cells = dict[str, IntArray]
type Masks = dict[str, BoolArray]
# What a user passes to choose variables or nodes.
type Names = str | Sequence[str] | None

SAMPLE_DIMS = ("chain", "draw")
