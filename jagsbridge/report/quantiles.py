"""Quantiles and intervals of many nodes' draws at once."""

import numbers
from collections.abc import Sequence

import numpy as np

from jagsbridge.arrays import FloatArray


def quantiles(draws: FloatArray, levels: Sequence[float]) -> FloatArray:
    """Each node's quantiles as (node, level), interpolated linearly as NumPy's are.

    Sorting first is several times faster, and this stays right beside infinite draws.
    """
    ordered = np.sort(draws.reshape(len(draws), -1))
    places = np.array(levels, dtype=float) * (ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(places).astype(int)], ordered[:, np.ceil(places).astype(int)]
    with np.errstate(invalid="ignore"):
        between = np.where(below == above, below, below * (1 - places % 1) + above * (places % 1))
    return np.where(np.isnan(ordered[:, -1:]), np.nan, between)


def shortest_intervals(draws: FloatArray, prob: float) -> FloatArray:
    """The ends of each node's shortest interval that holds this share of its draws, as (node, 2)."""
    ordered = np.sort(draws.reshape(len(draws), -1))
    span = int(prob * ordered.shape[1])
    with np.errstate(invalid="ignore"):
        first = (ordered[:, span:] - ordered[:, : ordered.shape[1] - span]).argmin(axis=1)
    ends = np.take_along_axis(ordered, np.column_stack([first, first + span]), axis=1)
    return np.where(np.isnan(ordered[:, -1:]), np.nan, ends)


def probability(name: str, value: object) -> float:
    """Return `value` as a float between 0 and 1, or raise a ValueError that names the argument."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a probability between 0 and 1, such as 0.95; it is {value!r}.")
    return float(value)
