"""How many cells a model reads. Each takes memory, here and in JAGS, in every pass that reads it."""

import math
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import Call, Expression, Name
from jagsbridge.model.evaluate import Scope

MAX_READS = 100_000_000


@dataclass
class TooManyReads(Exception):
    cells: float
    line: int


def cells_at(subscripts: list[FloatArray]) -> int:
    """The cells that subscripts select. A selection that is the same in every pass counts once."""
    n_passes = max(positions.shape[1] for positions in subscripts)
    return n_passes * math.prod(positions.shape[2] for positions in subscripts)


def least_cells(scope: Scope, reference: Name) -> float:
    """A lower bound on `cells_at`, from the ends of ranges alone, whose lengths may differ between passes."""
    cells = np.ones(1)
    for subscript, axis_length in zip(reference.subscripts, scope.shape(reference.text), strict=False):
        cells = cells * (axis_length if subscript is None else range_lengths(scope, subscript))
    return float(cells.sum())


def range_lengths(scope: Scope, expression: Expression) -> FloatArray:
    """For each pass, or for all at once. Anything but a range counts as 1."""
    match expression:
        case Call(":", (first, last)):
            lengths = scope.positions(Call("-", (last, first)))[0, :, 0] + 1
            return np.asarray(np.fmax(lengths, 0))
        case _:
            return np.ones(1)
