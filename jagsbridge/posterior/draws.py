"""The draws of every parameter, as the evaluator takes them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import ChainValues, FloatArray, IntArray, Values
from jagsbridge.memory import allocate, check_room
from jagsbridge.model.graph import Graph

# A batch copies no more than this many numbers from the draws, which may be too many for memory.
_MOST_NUMBERS_PER_BATCH = 2**23


@dataclass(frozen=True, eq=False)
class CellDraws:
    """Draws of some of a variable's cells."""

    cells: IntArray
    # As (chain, draw, cell): floats, or bytes for states that have few values.
    draws: np.ndarray

    def of(self, cells: IntArray) -> FloatArray:
        """Return the draws of some of its cells."""
        if np.array_equal(cells, self.cells):
            return self.draws
        draws = allocate((*self.draws.shape[:2], len(cells)), self.draws.dtype)
        # In its default mode, `take` would fill a copy in memory first.
        return self.draws.take(self.cells.searchsorted(cells), axis=2, out=draws, mode="clip")


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws of a model's parameters, from which any of its other nodes can be computed."""

    graph: Graph
    n_chains: int
    # The draws' numbers within their chain.
    draws: range
    variables: Mapping[str, CellDraws]

    def __len__(self) -> int:
        return self.n_chains * len(self.draws)

    def thinned_to(self, most: int) -> "Sample":
        draws = slice(None, None, math.ceil(len(self) / most))
        variables = {name: CellDraws(own.cells, own.draws[:, draws]) for name, own in self.variables.items()}
        return Sample(self.graph, self.n_chains, self.draws[draws], variables)

    def values(self, rows: slice | IntArray) -> Values:
        """Return some draws of whole variables. `rows` counts through the chains one after another."""
        chains, draws = np.divmod(np.arange(len(self))[rows], len(self.draws))
        values = {}
        for name, variable in self.variables.items():
            values[name] = found = variable.draws[chains, draws].astype(float, copy=False)
            if found.shape[1] < self.graph.known[name].shape[1]:
                values[name] = np.repeat(self.graph.known[name], len(found), axis=0)
                values[name][:, variable.cells] = found
        return values

    def batch_rows(self, wanted: Collection[str], simulating: bool, least: int = 1) -> list[slice]:
        """Split the draws into batches that are small enough to compute the `wanted` variables at once."""
        first = next(self.graph.batches(len(self), wanted, simulating, least), slice(1))
        n_cells = 1 + sum(self.graph.known[name].size for name in self.variables)
        step = min(first.stop, max(least, _MOST_NUMBERS_PER_BATCH // n_cells))
        return [slice(start, min(start + step, len(self))) for start in range(0, len(self), step)]

    def batches(
        self, wanted: Collection[str], rng: Generator | None = None
    ) -> Iterator[tuple[slice, Values]]:
        """Yield rows, and the values there of `wanted` and its ancestors. `rng` draws predictive nodes."""
        for rows in self.batch_rows(wanted, simulating=rng is not None):
            given = self.values(rows)
            if rng is None:
                yield rows, self.graph.complete(given, wanted)
            else:
                yield rows, self.graph.simulate(given, rng, rows.stop - rows.start, wanted)

    def gather(
        self, wanted: Collection[str], compute: Callable[[Values, int], Values], rng: Generator | None = None
    ) -> ChainValues:
        """Call `compute` with each batch's values and size, and join its results as (chain, draw, cell)."""
        results: Values = {}
        for rows, values in self.batches(wanted, rng):
            for name, found in compute(values, rows.stop - rows.start).items():
                if name not in results:
                    check_room(8 * self.n_chains * found.shape[1], len(self.draws))
                    results[name] = np.empty((len(self), found.shape[1]))
                results[name][rows] = found
        return {name: found.reshape(self.n_chains, len(self.draws), -1) for name, found in results.items()}


def flat(draws: FloatArray) -> FloatArray:
    """Return the draws as (chain, draw, cell)."""
    return draws.reshape(*draws.shape[:2], -1)
