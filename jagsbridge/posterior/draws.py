"""The draws of every parameter, as the evaluator takes them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import ChainValues, FloatArray, IntArray, Values
from jagsbridge.memory import check_room
from jagsbridge.model.graph import Graph


@dataclass(frozen=True, eq=False)
class CellDraws:
    """Draws of some of a variable's cells."""

    cells: IntArray
    # As (chain, draw, cell): floats, or bytes for states that have few values.
    draws: np.ndarray

    def at(self, draws: slice) -> "CellDraws":
        return CellDraws(self.cells, self.draws[:, draws])

    def copy(self) -> "CellDraws":
        return CellDraws(self.cells, self.draws.copy())

    def of(self, cells: IntArray) -> FloatArray:
        """The draws of some of its cells."""
        return (
            self.draws if len(cells) == len(self.cells) else self.draws[..., self.cells.searchsorted(cells)]
        )


@dataclass(frozen=True, eq=False)
class Sample:
    graph: Graph
    n_chains: int
    # The draws' numbers within their chain.
    draws: range
    variables: Mapping[str, CellDraws]

    def __len__(self) -> int:
        return self.n_chains * len(self.draws)

    def thinned_to(self, most: int) -> "Sample":
        draws = slice(None, None, math.ceil(len(self) / most))
        variables = {name: found.at(draws) for name, found in self.variables.items()}
        return Sample(self.graph, self.n_chains, self.draws[draws], variables)

    def values(self, rows: slice | IntArray) -> Values:
        """Some draws, counted through the chains one after another."""
        chains, draws = np.divmod(np.arange(len(self))[rows], len(self.draws))
        values = {}
        for name, variable in self.variables.items():
            values[name] = found = variable.draws[chains, draws].astype(float, copy=False)
            if found.shape[1] < self.graph.known[name].shape[1]:
                values[name] = np.repeat(self.graph.known[name], len(found), axis=0)
                values[name][:, variable.cells] = found
        return values

    def batches(
        self, wanted: Collection[str], rng: Generator | None = None
    ) -> Iterator[tuple[slice, Values]]:
        """The values of `wanted` and all that leads to them. With `rng`, nodes with no draws get some."""
        for rows in self.graph.batches(len(self), wanted, simulating=rng is not None):
            given = self.values(rows)
            if rng is None:
                yield rows, self.graph.complete(given, wanted)
            else:
                yield rows, self.graph.simulate(given, rng, rows.stop - rows.start, wanted)

    def gather(
        self, wanted: Collection[str], compute: Callable[[Values, int], Values], rng: Generator | None = None
    ) -> ChainValues:
        """The results of each batch of draws, joined. `compute` also gets the batch's size."""
        results: Values = {}
        for rows, values in self.batches(wanted, rng):
            for name, found in compute(values, rows.stop - rows.start).items():
                if name not in results:
                    check_room(8 * self.n_chains * found.shape[1], len(self.draws))
                    results[name] = np.empty((len(self), found.shape[1]))
                results[name][rows] = found
        return {name: found.reshape(self.n_chains, len(self.draws), -1) for name, found in results.items()}


def flat(draws: FloatArray) -> FloatArray:
    return draws.reshape(*draws.shape[:2], -1)
