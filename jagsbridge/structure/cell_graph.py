"""What depends on what, cell by cell. All variables' cells are numbered in one run."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from jagsbridge.arrays import BoolArray, IntArray, Masks
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, select


def links(rows: IntArray, columns: IntArray, shape: tuple[int | np.intp, ...]) -> csr_array:
    """Return a sparse boolean matrix that is true at those rows and columns."""
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


class CellGraph:
    """The model's graph with a vertex for each cell, and all variables' cells numbered in one run.

    Edges lead to unknown cells only, since nothing depends on a parent through an observation.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        is_unknown = np.isnan(np.hstack(list(graph.known.values()))[0])
        self.size = len(is_unknown)
        stops = np.cumsum([known.size for known in graph.known.values()])
        self._numbers = dict(zip(graph.known, np.split(np.arange(self.size), stops[:-1]), strict=True))
        # A node of several cells goes by its first.
        self.firsts = np.arange(self.size)
        self._is_computed = np.zeros(self.size, bool)
        edges = []
        for plate in select(graph.plates, graph.informative):
            first = self.of(plate)[:, None]
            targets = self._numbers[plate.name][plate.target]
            self.firsts[targets] = first
            self._is_computed[targets] = not plate.is_random
            reads = [(first, self._numbers[name.text][cells]) for name, cells in plate.reads]
            for pair in [(first, targets), (targets, first), *reads]:
                children, parents = np.broadcast_arrays(*pair)
                edges.append(np.stack([children[is_unknown[parents]], parents[is_unknown[parents]]]))
        self._children, self._parents = np.hstack(edges)

    def of(self, plate: Plate) -> IntArray:
        """Return the number of the first cell of each instance."""
        return self._numbers[plate.name][plate.target[:, 0]]

    def all_of(self, plates: Iterable[Plate]) -> IntArray:
        """Return the number of every cell of the plates, in order."""
        cells = [self._numbers[plate.name][plate.target.ravel()] for plate in plates]
        return np.concatenate([np.zeros(0, np.intp), *cells])

    def split(self, flags: BoolArray) -> Masks:
        return {name: flags[numbers] for name, numbers in self._numbers.items()}

    def sole_owners(self, cells: IntArray, groups: IntArray) -> IntArray:
        """Return for each cell the one group of the observations that depend on it, or -1 if there is none.

        `cells` are in `groups`, and any other observation is in none.
        """
        lowest, highest = np.full(self.size, self.size), np.full(self.size, -1)
        for plate in self._graph.observed:
            lowest[self.of(plate)] = -1
        lowest[cells] = highest[cells] = groups
        children, parents = self._children, self._parents
        while (lowest[children] < lowest[parents]).any() or (highest[children] > highest[parents]).any():
            np.minimum.at(lowest, parents, lowest[children])
            np.maximum.at(highest, parents, highest[children])
            # Once shared, a cell has nothing more to pass on, which spares a long series most rounds.
            highest[lowest < highest] = self.size
            lowest[lowest < highest] = -1
        return np.where(lowest == highest, lowest, -1)

    def reads(self, holds: csr_array, cells: IntArray) -> csr_array:
        """Flag which of the cells each product of densities reads. `holds` has the nodes of each product."""
        edges = links(self._children, self._parents, (self.size, self.size))
        through = edges.multiply(self._is_computed[:, None]).tocsr()
        sources = links(cells, np.arange(len(cells)), (self.size, len(cells)))
        n_before = 0
        while sources.nnz > n_before:
            n_before = sources.nnz
            sources = sources + through @ sources
        return holds @ edges @ sources
