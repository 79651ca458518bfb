"""The curvature of a posterior along group effects, from a few evaluations however many the groups are.

No density depends on two cells of one such variable. So all its cells can be nudged at once, and each
density's change belongs to one of them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.structure.dependencies import densities_with, owners_of

# Finite differences are this share of a standard deviation.
NUDGE = 0.2
# They are trusted if the curvature along them is within this factor of 1.
MOST_ELONGATION = 30
# An effect's curvature is taken to be at least this share of what it was at the last step.
_LEAST_BEND = 1e-8


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    cells: IntArray
    # For each instance of each plate that depends on the variable, its position in `cells`, or -1.
    owners: dict[Plate, IntArray]

    def totals(self, per_instance: dict[Plate, FloatArray]) -> FloatArray:
        """For each cell, the sum over the instances that depend on it."""
        size = len(self.cells) + 1
        sums = [np.bincount(own + 1, per_instance[plate], size)[1:] for plate, own in self.owners.items()]
        return np.asarray(np.sum(sums, axis=0))


def groups_of(graph: Graph, names: Iterable[str]) -> list[Group]:
    """Those of the variables that are unbounded numbers, of which no density has two."""
    groups, stochastic = [], [*graph.observed, *graph.parameters]
    for name in (name for name in names if name in graph.parameter_cells):
        cells, plates = graph.parameter_cells[name], densities_with(graph, name, stochastic)
        priors = graph.priors_of(name)
        is_free = all(p.distribution.locations == (0,) and not p.stochastic.bounds_letter for p in priors)
        if is_free and (owners := owners_of(graph, name, plates)) is not None:
            positions = [np.where(own < 0, -1, cells.searchsorted(own)) for own in owners]
            groups.append(Group(name, cells, dict(zip(plates, positions, strict=True))))
    return groups


@dataclass(frozen=True, eq=False)
class Regression:
    """One variable's effects given later variables and the singles, with earlier variables integrated out.

    All is in units of the last step's standard deviations, and the singles' basis.
    """

    precision: FloatArray
    # The move to the mode, and how that changes with each single and, in sparse matrices, each later effect.
    step: FloatArray
    on_singles: FloatArray
    on_later: dict[str, Any]


@dataclass(frozen=True, eq=False)
class GroupCurvature:
    # Each effect's standard deviation given all else.
    sds: Values = field(default_factory=dict)
    is_known: bool = False
    # The last standard deviations were near enough for the differences to be trusted.
    is_round: bool = False
    # The standard deviations in which the regressions are given.
    units: Values = field(default_factory=dict)
    regressions: dict[str, Regression] = field(default_factory=dict)
    # What the effects account for of the singles' curvature and slope, and twice what their own step gains.
    explained: Any = 0.0
    explained_slope: Any = 0.0
    own_gain: float = 0.0

    def steps_given(self, of_singles: FloatArray) -> Values:
        steps: Values = {}
        for name, found in reversed(self.regressions.items()):
            later = sum(slopes @ steps[other] for other, slopes in found.on_later.items())
            steps[name] = found.step + found.on_singles @ of_singles + later
        return {name: step * self.units[name] for name, step in steps.items()}

    def in_basis(self, change: FloatArray) -> "GroupCurvature":
        regressions = {
            name: replace(found, on_singles=found.on_singles @ change.T)
            for name, found in self.regressions.items()
        }
        return replace(self, regressions=regressions)


def group_curvature(
    graph: Graph,
    groups: list[Group],
    sds: Values,
    moved: Callable[[FloatArray, Values], Values],
    n_singles: int,
) -> GroupCurvature:
    """`moved` gives the points at some moves along the singles' basis and of the effects."""
    if not groups:
        return GroupCurvature(is_known=True, is_round=True)
    n_axes = n_singles + len(groups)
    pairs = [pair for pair in combinations(range(n_axes), 2) if pair[1] >= n_singles]
    axes = NUDGE * np.eye(n_axes)
    moves = np.vstack([axes, *(axes[first] + axes[second] for first, second in pairs)])
    moves = np.vstack([np.zeros((1, n_axes)), moves, -moves])
    of_groups = {group.name: moves[:, [n_singles + at]] * sds[group.name] for at, group in enumerate(groups)}
    plates = list(dict.fromkeys(plate for group in groups for plate in group.owners))
    values = graph.complete(moved(moves[:, :n_singles], of_groups), inputs_to(plates))
    slopes, bends = {}, {}
    for plate in plates:
        density = np.broadcast_to(graph.scope(plate, values).log_density(), (len(moves), plate.size))
        if not np.isfinite(density).all():
            return GroupCurvature({name: own / 10 for name, own in sds.items()})
        up, down = np.split(density[1:] - density[0], 2)
        slopes[plate], bent = (up - down) / (2 * NUDGE), -(up + down) / NUDGE**2
        crossed = {(a, b): (bent[n_axes + at] - bent[a] - bent[b]) / 2 for at, (a, b) in enumerate(pairs)}
        bends[plate] = crossed | {(axis, axis): bent[axis] for axis in range(n_singles, n_axes)}
    return _eliminated(groups, sds, n_singles, slopes, bends)


def _eliminated(
    groups: list[Group],
    sds: Values,
    n_singles: int,
    slopes: dict[Plate, FloatArray],
    bends: dict[Plate, dict[tuple[int, int], FloatArray]],
) -> GroupCurvature:
    """Block by block. Couplings that this makes within a later variable are left out."""

    slope, diagonal, on_singles = {}, {}, {}
    for axis, group in enumerate(groups, n_singles):
        slope[group] = group.totals({plate: own[axis] for plate, own in slopes.items()})
        *crossed, bent = (
            group.totals({plate: own[other, axis] for plate, own in bends.items()})
            for other in (*range(n_singles), axis)
        )
        diagonal[group] = np.maximum(np.abs(bent), _LEAST_BEND)
        on_singles[group] = np.reshape(crossed, (n_singles, len(group.cells))).T
    between = {
        (first, second): _coupling(first, second, {plate: own[a, b] for plate, own in bends.items()})
        for (a, first), (b, second) in combinations(enumerate(groups, n_singles), 2)
    }
    new_sds = {group.name: sds[group.name] / np.sqrt(diagonal[group]) for group in groups}
    is_round = all((np.abs(np.log(own)) < np.log(MOST_ELONGATION)).mean() > 0.9 for own in diagonal.values())
    regressions, explained, explained_slope, gain = {}, 0.0, 0.0, 0.0
    for at, group in enumerate(groups):
        precision, later = diagonal[group], groups[at + 1 :]
        step, ratios = slope[group] / precision, on_singles[group] / precision[:, None]
        on_later = {other: between[group, other].multiply(1 / precision[:, None]).tocsr() for other in later}
        for other in later:
            coupling = between[group, other]
            slope[other] = slope[other] - coupling.T @ step
            on_singles[other] = on_singles[other] - coupling.T @ ratios
            left = diagonal[other] - coupling.multiply(on_later[other]).sum(axis=0)
            diagonal[other] = np.maximum(left, _LEAST_BEND * diagonal[other])
        for first, second in combinations(later, 2):
            between[first, second] = between[first, second] - between[group, first].T @ on_later[second]
        explained = explained + on_singles[group].T @ ratios
        explained_slope, gain = explained_slope + on_singles[group].T @ step, gain + slope[group] @ step
        regressions[group.name] = Regression(
            precision, step, -ratios, {other.name: -own for other, own in on_later.items()}
        )
    return GroupCurvature(new_sds, True, is_round, sds, regressions, explained, explained_slope, gain)


def _coupling(first: Group, second: Group, bends: dict[Plate, FloatArray]) -> Any:
    from scipy.sparse import csr_array

    total = csr_array((len(first.cells), len(second.cells)))
    for plate in (plate for plate in first.owners if plate in second.owners):
        rows, columns = first.owners[plate], second.owners[plate]
        is_shared = (rows >= 0) & (columns >= 0)
        total = total + csr_array(
            (bends[plate][is_shared], (rows[is_shared], columns[is_shared])), total.shape
        )
    return total
