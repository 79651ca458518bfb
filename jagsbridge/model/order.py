"""The order in which relations can be evaluated."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from jagsbridge.arrays import IntArray
from jagsbridge.model.builtins.functions import TooLarge
from jagsbridge.model.evaluate import Plate

# The level of an instance that depends on itself, or on one that does.
IN_CYCLE = -1
# The evaluator takes the steps of a recursion one at a time.
MAX_STEPS = 1_000_000
# Beyond this many steps, whatever can do without following them one by one does so.
LONG_RECURSION = 200


def components[N: (str, tuple[str, int])](parents: Mapping[N, set[N]]) -> Iterator[list[N]]:
    """Yield the strongly connected components of a graph, parents first (Kosaraju's algorithm)."""
    children: dict[N, list[N]] = {name: [] for name in parents}
    inner = {name: sorted(found & children.keys()) for name, found in parents.items()}
    for name, found in inner.items():
        for parent in found:
            children[parent].append(name)

    def finished(start: N, edges: Mapping[N, list[N]], seen: set[N]) -> Iterator[N]:
        """The unseen names that `start` leads to, in the order in which a depth-first walk leaves them."""
        if start in seen:
            return
        seen.add(start)
        stack = [(start, iter(edges[start]))]
        while stack:
            if (name := next((other for other in stack[-1][1] if other not in seen), None)) is None:
                yield stack.pop()[0]
            else:
                seen.add(name)
                stack.append((name, iter(edges[name])))

    seen: set[N] = set()
    order = [name for start in reversed(children) for name in finished(start, children, seen)]
    seen = set()
    for start in reversed(order):
        if members := list(finished(start, inner, seen)):
            yield members


@dataclass(frozen=True, eq=False)
class Stage:
    """The plates of one variable, or of several that define one another, as in a time series."""

    plates: Sequence[Plate]

    @cached_property
    def names(self) -> set[str]:
        return {plate.name for plate in self.plates}

    @cached_property
    def parents(self) -> set[str]:
        return {reference.text for plate in self.plates for reference, _ in plate.reads}

    @property
    def is_recursive(self) -> bool:
        return not self.names.isdisjoint(self.parents)

    @cached_property
    def levels(self) -> list[IntArray]:
        """For each plate, the length of the longest path within the stage to each instance."""
        starts, parents, children = self._edges()
        order = np.argsort(parents, kind="stable")
        # Kahn's algorithm, on memory views: a recursion has too few instances per level for NumPy to pay.
        first_edge = np.searchsorted(parents[order], np.arange(starts[-1] + 1)).data
        child_of_edge = children[order].data
        n_parents = np.bincount(children, minlength=starts[-1])
        waiting = n_parents.data
        levels = np.where(n_parents, IN_CYCLE, 0).data
        ready = deque(np.flatnonzero(n_parents == 0).data)
        while ready:
            instance = ready.popleft()
            for child in child_of_edge[first_edge[instance] : first_edge[instance + 1]]:
                waiting[child] -= 1
                if not waiting[child]:
                    levels[child] = levels[instance] + 1
                    ready.append(child)
        return np.split(np.asarray(levels), starts[1:-1])

    @property
    def in_cycle(self) -> list[Plate]:
        """The plates with an instance that depends on itself, or on one that does."""
        if not self.is_recursive:
            return []
        return [plate for plate, levels in zip(self.plates, self.levels, strict=True) if IN_CYCLE in levels]

    @property
    def depth(self) -> int:
        """The number of steps in the recursion; 0 if the stage is not one."""
        return max(int(levels.max()) for levels in self.levels) if self.is_recursive else 0

    @property
    def is_long_recursion(self) -> bool:
        return self.depth > LONG_RECURSION

    def check_depth(self) -> None:
        """Refuse a recursion of more than MAX_STEPS."""
        if sum(plate.size for plate in self.plates) > MAX_STEPS and self.depth > MAX_STEPS:
            raise TooLarge(
                f"this recursion has more than {MAX_STEPS:,} steps, which is the limit. Check the loop "
                "limits, or write it in closed form.",
                max(self.plates, key=lambda plate: plate.size).relation.line,
            )

    @cached_property
    def steps(self) -> Sequence[Plate]:
        """The plates, split and ordered so that each reads only earlier ones."""
        if not self.is_recursive:
            return self.plates
        steps = []
        for plate, levels in zip(self.plates, self.levels, strict=True):
            order = np.argsort(levels, kind="stable")
            cuts = [0, *(np.flatnonzero(np.diff(levels[order])) + 1), plate.size]
            for start, stop in pairwise(cuts):
                instances = order[start:stop]
                steps.append((levels.item(instances[0]), plate.take(instances)))
        return [plate for _, plate in sorted(steps, key=lambda step: step[0])]

    def _edges(self) -> tuple[IntArray, IntArray, IntArray]:
        """Return each plate's first instance and each edge's parent and child, numbered across plates."""
        starts = np.cumsum([0, *(plate.size for plate in self.plates)])
        instances = [np.arange(start, stop)[:, None] for start, stop in pairwise(starts)]
        sizes: dict[str, int] = defaultdict(int)
        for plate in self.plates:
            sizes[plate.name] = max(sizes[plate.name], int(plate.target.max()) + 1)
        # One slot more, for the cells beyond those that the stage defines.
        owners = {name: np.full(size + 1, -1) for name, size in sizes.items()}
        for plate, own in zip(self.plates, instances, strict=True):
            owners[plate.name][plate.target] = own
        parents = [np.empty(0, dtype=np.intp)]
        children = [np.empty(0, dtype=np.intp)]
        for plate, own in zip(self.plates, instances, strict=True):
            for reference, cells in plate.reads:
                if reference.text in owners:
                    parent = owners[reference.text][np.minimum(cells, sizes[reference.text])]
                    parent, child = np.broadcast_arrays(parent, own)
                    parents.append(parent[parent >= 0])
                    children.append(child[parent >= 0])
        return starts, np.concatenate(parents), np.concatenate(children)


def stages_of(plates: Sequence[Plate]) -> list[Stage]:
    """The plates, grouped into stages, with parents first."""
    by_name: dict[str, list[Plate]] = defaultdict(list)
    for plate in plates:
        by_name[plate.name].append(plate)
    parents = {name: Stage(found).parents for name, found in by_name.items()}
    return [Stage([plate for name in names for plate in by_name[name]]) for names in components(parents)]
