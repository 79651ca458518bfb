"""What depends on what. Parents and children are those with only deterministic nodes between."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array

from jagsbridge.arrays import BoolArray, CellValues, FloatArray, IntArray, Masks
from jagsbridge.bugs.tree import Call, Name, inputs_of, names_in, walk
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, leading_to, plates_in, select


def parents(graph: Graph, plates: Iterable[Plate], only_certain: bool = False) -> Masks:
    """Flag the cells that the plates read, directly or through deterministic nodes.

    A random subscript or a recursion may read fewer cells than we must assume. `only_certain` leaves
    those out.
    """
    masks = graph.masks()
    for plate in plates:
        _flag_reads(plate, masks, only_certain)
    return with_parents(graph, masks, only_certain)


def parents_of_arguments(graph: Graph, plates: Iterable[Plate], arguments: slice) -> Masks:
    """Flag the cells that some of the distributions' arguments read, as `parents` does for all."""
    masks = graph.masks()
    for plate in plates:
        names = names_in(*plate.stochastic.arguments[arguments])
        for reference, cells in plate.reads:
            masks[reference.text][cells] |= reference.text in names
    return with_parents(graph, masks)


def with_parents(graph: Graph, masks: Masks, only_certain: bool = False) -> Masks:
    """Flag, in place, all that the flagged deterministic cells are computed from."""
    for stage in reversed(graph.computed):
        is_whole = stage.is_recursive and not only_certain and any(masks[name].any() for name in stage.names)
        plates = stage.steps if only_certain and not stage.is_long_recursion else stage.plates
        for plate in reversed(plates):
            for flagged in [plate] if is_whole else select([plate], masks):
                _flag_reads(flagged, masks, only_certain)
    return masks


def _flag_reads(plate: Plate, masks: Masks, only_certain: bool) -> None:
    for reference, cells in plate.reads:
        if reference in plate.cells or not only_certain:
            masks[reference.text][cells] = True


def parent_names(graph: Graph, names: Collection[str]) -> set[str]:
    """Return the names, and the variables from which the deterministic ones are computed."""
    return {*names, *inputs_to(plates_in(leading_to(graph.deterministic, names)))}


def folded_variables(graph: Graph) -> set[str]:
    """Return the variables that the model reads only as the argument of `sort` or `abs`."""
    reads = Counter[str]()
    for relation in {plate.relation for plate in graph.plates}:
        for part in walk(*inputs_of(relation)):
            match part:
                case Name(name):
                    reads[name] += 1
                case Call("sort" | "abs", (Name(name),)):
                    reads[name] -= 1
    return {name for name, count in reads.items() if not count}


def depends_on(graph: Graph, plate: Plate, names: Collection[str]) -> bool:
    """Whether any of the variables is an ancestor of the plate, however distant."""
    return any(not stage.names.isdisjoint(names) for stage in leading_to(graph.stages, inputs_to([plate])))


def densities_with(graph: Graph, name: str, plates: Iterable[Plate]) -> list[Plate]:
    """Return those of the stochastic plates whose densities change with the variable."""
    changed = {name}
    for stage in graph.deterministic:
        if stage.parents & changed:
            changed |= stage.names
    return [plate for plate in plates if plate.name == name or changed & inputs_to([plate])]


def definitions_of(graph: Graph, name: str) -> list[Plate]:
    """Return the plates that define a deterministic variable; none if it is recursive."""
    return plates_in(stage for stage in graph.deterministic if name in stage.names and not stage.is_recursive)


def has_unknown_parents(graph: Graph, plate: Plate) -> BoolArray:
    """Flag the instances that read anything that the data do not give."""
    found = np.zeros(plate.size, dtype=bool)
    for reference, cells in plate.reads:
        found |= np.isnan(graph.known[reference.text][0][cells]).any(axis=1)
    return found


def largest_among_parents(
    graph: Graph, name: str, per_cell: FloatArray, plates: Iterable[Plate]
) -> list[FloatArray]:
    """Pass scores down from the cells of `name`: each instance gets its own or its parents' largest, or 0."""
    scores = zeros_by_cell(graph) | {name: per_cell.copy()}

    def largest(plate: Plate) -> FloatArray:
        found = scores[plate.name][plate.target].max(axis=1)
        for reference, cells in plate.reads:
            found = np.maximum(found, scores[reference.text][cells].max(axis=1))
        return found

    for stage in graph.deterministic:
        for plate in stage.steps:
            scores[plate.name][plate.target] = largest(plate)[:, None]
    return [largest(plate) for plate in plates]


def sole_parent_cells(graph: Graph, name: str, plates: Sequence[Plate]) -> list[IntArray] | None:
    """Return the unobserved cell of `name` that each instance depends on, or -1; None if one has several."""
    size = graph.known[name].size
    cells = graph.parameter_cells[name]
    # With the cells numbered up and then down, the largest scores give the last and first cell read.
    up, down = np.zeros((2, size))
    up[cells] = cells + 1
    down[cells] = size - cells
    lasts, firsts = (largest_among_parents(graph, name, numbers, plates) for numbers in (up, down))
    for last, first in zip(lasts, firsts, strict=True):
        if ((last > 0) & (last - 1 != size - first)).any():
            return None
    return [last.astype(np.intp) - 1 for last in lasts]


def largest_among_children(
    graph: Graph, plates: Sequence[Plate], per_instance: Sequence[FloatArray]
) -> CellValues:
    """Pass scores up from the instances: each cell gets its own or its children's largest, or 0."""
    scores = zeros_by_cell(graph)

    def pass_to_parents(plate: Plate, own: FloatArray) -> None:
        for reference, cells in (*plate.reads, (plate.relation.target, plate.target)):
            source = own.max() if len(cells) == 1 else np.repeat(own, cells.shape[1])
            np.maximum.at(scores[reference.text], cells.ravel(), source)

    for plate, own in zip(plates, per_instance, strict=True):
        pass_to_parents(plate, own)
    for stage in reversed(graph.deterministic):
        for plate in reversed(stage.steps):
            pass_to_parents(plate, scores[plate.name][plate.target].max(axis=1))
    return scores


def zeros_by_cell(graph: Graph) -> CellValues:
    return {name: np.zeros(known.shape[1]) for name, known in graph.known.items()}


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
        children = self._children
        parents = self._parents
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
