"""The mode and curvature of a posterior, by Newton's method on finite differences of its log density.

They only steer the choice of coordinates, so their errors can cost speed but never change the posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.groups import MOST_ELONGATION, NUDGE, Group, GroupCurvature, group_curvature
from jagsbridge.optimize.locate import Location
from jagsbridge.optimize.scales import Scales

_MOST_STEPS = 25
# Newton's method has arrived when a step would raise the log density by less than this.
_ARRIVED = 0.2
_STEP_SIZES = np.r_[0, 2.0 ** np.arange(-8, 4)]
# The most by which one step may lengthen or shorten the differences.
_MOST_STRETCH = 1e5
# The posterior is weighed at these distances along each direction, in standard deviations.
_RUNGS = np.r_[0.1, 0.5, 1, 1.5, 2.1, 2.8, 4, 6, 10, 20, 50, 150, 500, 2000, 1e4, 1e5]
_LINE = np.r_[-_RUNGS[::-1], _RUNGS]
_NEARLY, _WIDENING_IF_SKEWED = 0.6, 1.4


@dataclass(frozen=True, eq=False)
class Laplace:
    graph: Graph
    singles: Scales
    groups: list[Group]
    # One draw of every parameter.
    centre: Values
    # Rows on the singles' working scales: uncorrelated moves of one sd, given all other parameters.
    basis: FloatArray
    by_group: GroupCurvature = field(default_factory=GroupCurvature)
    has_arrived: bool = False

    @classmethod
    def around(cls, graph: Graph, singles: Scales, groups: list[Group], location: Location) -> "Laplace":
        """A first guess, which has no correlations."""
        natural = singles.read(location.centre)
        sizes = singles.read({name: location.scales(name)[None] for name in location.centre})
        sizes = np.where(sizes > 0, sizes, 0.1) / singles.slopes(natural)
        sizes = np.where(singles.is_linear, sizes, np.fmin(sizes, 1))
        sds = {group.name: np.fmax(location.scales(group.name)[group.cells], 1e-300) for group in groups}
        return cls(graph, singles, groups, location.centre, np.diag(sizes[0]), GroupCurvature(sds))

    @property
    def mode(self) -> FloatArray:
        return np.asarray(self.singles.working(self.singles.read(self.centre))[0])

    def moved(self, along_basis: FloatArray, of_groups: Values | None = None) -> Values:
        point = self.singles.written(self.centre, self.singles.natural(self.mode + along_basis @ self.basis))
        for group in self.groups if of_groups else ():
            point[group.name] = np.repeat(point[group.name], len(along_basis), axis=0)
            point[group.name][:, group.cells] += (of_groups or {})[group.name]
        return point

    def heights(self, point: Values) -> FloatArray:
        """The distances from the bounds count, so that there is a mode between them."""
        total = self.graph.log_densities(point).sum(axis=0)
        total = total + self.singles.log_room(self.singles.read(point)).sum(axis=1)
        return np.where(np.isfinite(total), total, -np.inf)

    @cached_property
    def _along_lines(self) -> tuple[FloatArray, FloatArray]:
        """The posterior's mean and sd along each direction; NaN if a line does not hold its mass."""
        count = len(self.basis)
        point = self.moved(np.vstack([np.zeros((1, count)), np.kron(np.eye(count), _LINE[:, None])]))
        natural = self.singles.read(point)
        # A bound of a cell on its own scale is no barrier here, only a wall.
        barrier = np.nan_to_num(
            self.singles.log_room(natural)[:, self.singles.is_linear].sum(axis=1), neginf=0
        )
        heights = (self.heights(point) - barrier)[1:].reshape(count, len(_LINE))
        weights = np.exp(heights - heights.max(axis=1, keepdims=True, initial=-np.inf)) * np.gradient(_LINE)
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights @ _LINE
        sds = np.sqrt((weights * np.square(_LINE - means[:, None])).sum(axis=1))
        return means, np.where((sds > _RUNGS[0]) & (sds < _RUNGS[-1] / 3), sds, np.nan)

    @property
    def is_near_normal(self) -> bool:
        means, sds = self._along_lines
        return self.has_arrived and bool((np.hypot(means, 2 * np.log(sds)) < _NEARLY).all())

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self._along_lines[1]).all())

    def reference(self, widening: float) -> tuple[FloatArray, FloatArray]:
        """A centre and a basis with the posterior's own mean and sd along each direction, or wider.

        At a kink, a wall or the edge of a plateau, the curvature says little about the width.
        """
        means, sds = self._along_lines
        widening = max(widening, 1 if self.is_near_normal else _WIDENING_IF_SKEWED)
        return self.mode + means @ self.basis, widening * sds[:, None] * self.basis

    def scattered(self, count: int, rng: Generator) -> Values:
        noise = {name: sds * rng.normal(size=(count, len(sds))) for name, sds in self.by_group.sds.items()}
        return self.moved(rng.normal(size=(count, len(self.basis))), noise)

    def location(self, rough: Location, rng: Generator) -> Location:
        """The rough location, improved. Effects at their mode would lie too close together."""
        n_steps = len(next(iter(rough.steps.values())))
        scattered = self.scattered(n_steps + 1, rng)
        centre = self.centre | {group.name: scattered[group.name][-1:] for group in self.groups}
        if not self.is_usable or not np.isfinite(self.heights(centre)).all():
            return rough
        steps = {}
        for name, own in rough.steps.items():
            moves = np.broadcast_to(scattered[name] - self.centre[name], (n_steps + 1, own.shape[1]))[:-1]
            steps[name] = np.where(moves == 0, own, moves)
        return Location(centre, steps).within_bounds(self.graph)


def refined(
    found: Laplace, between_steps: Callable[[Laplace], tuple[Laplace, bool]] | None = None
) -> Laplace:
    """At the mode, or as near as it gets. `between_steps` may move other parameters, and tells if it did."""
    if not np.isfinite(found.heights(found.centre)).all():
        return found
    for _ in range(_MOST_STEPS):
        found, has_moved = _newton_step(found), False
        if between_steps and found.by_group.is_round:
            found, has_moved = between_steps(found)
        if found.has_arrived and not has_moved:
            break
    return found


def _newton_step(found: Laplace) -> Laplace:
    slope, curvature = _differences(found)
    by_group = group_curvature(found.graph, found.groups, found.by_group.sds, found.moved, len(slope))
    is_lost = ~np.isfinite(curvature).all(axis=1)
    if is_lost.any() or not by_group.is_known:
        # Some difference left the support.
        is_lost = ~np.isfinite(slope) if not np.isfinite(slope).all() else is_lost
        basis = found.basis * np.where(is_lost, 0.1, 1)[:, None]
        return replace(found, basis=basis, by_group=by_group, has_arrived=False)
    strengths, directions = _positive_parts(curvature - by_group.explained)
    step = directions @ (directions.T @ (slope - by_group.explained_slope) / strengths)
    group_steps = by_group.steps_given(step)
    gain = (step @ (slope - by_group.explained_slope) + by_group.own_gain) / 2
    sizes = _STEP_SIZES[:, None]
    options = found.moved(sizes * step, {name: sizes * own for name, own in group_steps.items()})
    heights = found.heights(options)
    best = int(heights.argmax())
    centre = {name: values[[best]] if len(values) > 1 else values for name, values in options.items()}

    # Along the posterior's own axes, a narrow ridge costs the differences no digits.
    strengths, directions = _positive_parts(curvature)
    is_round = bool((np.abs(np.log(strengths)) < np.log(MOST_ELONGATION)).all()) and by_group.is_round
    change = (directions / np.sqrt(strengths)).T
    return replace(
        found,
        centre=centre,
        basis=change @ found.basis,
        by_group=by_group.in_basis(change),
        has_arrived=is_round and min(gain, 10 * (heights[best] - heights[0])) < _ARRIVED,
    )


def _positive_parts(curvature: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Eigenvalues and eigenvectors. Where the surface curves the wrong way, a step still goes uphill."""
    strengths, directions = np.linalg.eigh(curvature)
    return np.clip(np.abs(strengths), _MOST_STRETCH**-2, None), directions


def _differences(found: Laplace) -> tuple[FloatArray, FloatArray]:
    """The slope, and minus the second derivatives, along the basis."""
    count = len(found.basis)
    first, second = np.triu_indices(count, 1)
    axes = NUDGE * np.eye(count)
    moves = np.vstack([axes, axes[first] + axes[second]])
    heights = found.heights(found.moved(np.vstack([np.zeros((1, count)), moves, -moves])))
    up, down = np.split(heights[1:] - heights[0], 2)
    bends = -(up + down) / NUDGE**2
    curvature = np.diag(bends[:count])
    curvature[first, second] = curvature[second, first] = (bends[count:] - bends[first] - bends[second]) / 2
    return (up - down)[:count] / (2 * NUDGE), curvature
