"""The cheapest states for cells that each depend on one earlier cell, as in a hidden Markov model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Forest:
    # For each cell, an earlier one; a root is its own parent.
    parents: IntArray

    @cached_property
    def depths(self) -> IntArray:
        depths = [0] * len(self.parents)
        for cell, parent in enumerate(self.parents.tolist()):
            depths[cell] = depths[parent] + (parent != cell)
        return np.array(depths)

    def cheapest(self, costs: FloatArray) -> IntArray:
        """Each cell's state, given costs as (cell, parent's state, own state). Viterbi's algorithm."""
        layers = np.split(np.argsort(self.depths, kind="stable"), np.bincount(self.depths).cumsum()[:-1])
        below = np.zeros((len(costs), 1, costs.shape[2]))
        for cells in reversed(layers[1:]):
            np.add.at(below[:, 0], self.parents[cells], (costs[cells] + below[cells]).min(axis=2))
        best, states = (costs + below).argmin(axis=2), np.zeros(len(costs), dtype=np.intp)
        for cells in layers:
            states[cells] = best[cells, states[self.parents[cells]]]
        return states
