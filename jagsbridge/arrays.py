"""Names for the kinds of array that the package passes around."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
type Values = dict[str, FloatArray]

SAMPLE_DIMS = ("chain", "draw")
