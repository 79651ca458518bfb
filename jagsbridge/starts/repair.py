"""A local search for values of the latent nodes at which the data are possible.

It knows no kinds of model. Each stochastic instance is a constraint: its density must be finite.
Cells that a broken constraint depends on try other values, and constraints that stay broken gain
weight until they push the conflict along a chain of states (the breakout method, Morris 1993).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import CellValues, FloatArray, IntArray, Masks, Values
from jagsbridge.model.builtins.distribution import per_instance
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.structure.dependencies import largest_among_children, largest_among_parents

_ROUNDS_WITHOUT_GAIN = 80
# Choosing paths costs the square of this.
_MOST_STATES = 30
# Multiples of the distance to the support: just past it first, so that a start is not on a boundary.
_STRIDES = np.array([1.1, 1.5, 1.001, 1, 3, 20])[:, None]
# The distance that stands for an infinite or undefined one.
_FURTHEST = 1e12
# A cost too small to outweigh any fault.
_TIE_BREAK = 1e-6


def _faults(scope: Scope) -> FloatArray:
    """Return, per draw and instance, 0 if it is possible, and otherwise 1 plus its distance from that."""
    plate = scope.plate
    distribution = scope.plate.distribution
    x = scope.outcome()
    arguments, lower, upper = scope.parameters()
    density = distribution.log_density(x, arguments, lower, upper)
    density = np.broadcast_to(density, (len(density), plate.size))
    distance = 0.0 if np.isfinite(density).all() else distribution.gap(x, arguments, lower, upper)
    for parameter, value in zip(distribution.parameters_for(len(arguments)), arguments, strict=True):
        if parameter.domain.low > -np.inf:
            distance = distance + per_instance(parameter.domain.excess(value))
    return np.where((distance > 0) | ~np.isfinite(density), 1 + np.fmin(distance, _FURTHEST), 0.0)


def _depths(parents: IntArray) -> IntArray:
    """Return each cell's depth in a forest. A parent is an earlier cell, and a root is its own parent."""
    depths = [0] * len(parents)
    for cell, parent in enumerate(parents.tolist()):
        depths[cell] = depths[parent] + (parent != cell)
    return np.array(depths)


def _viterbi(parents: IntArray, depths: IntArray, costs: FloatArray) -> IntArray:
    """Return the cheapest states of a forest's cells, given costs as (cell, parent's state, own state)."""
    layers = np.split(np.argsort(depths, kind="stable"), np.bincount(depths).cumsum()[:-1])
    below = np.zeros((len(costs), 1, costs.shape[2]))
    for cells in reversed(layers[1:]):
        np.add.at(below[:, 0], parents[cells], (costs[cells] + below[cells]).min(axis=2))
    best = (costs + below).argmin(axis=2)
    states = np.zeros(len(costs), dtype=np.intp)
    for cells in layers:
        states[cells] = best[cells, states[parents[cells]]]
    return states


@dataclass
class Repair:
    """The search for a valid point of one chain."""

    graph: Graph
    # One chain's values of each parameter, which are changed in place, and the cells that may be.
    point: CellValues
    free: Masks
    rng: Generator
    # For each constraint, at the present point.
    faults: FloatArray = field(init=False)

    @cached_property
    def constraints(self) -> list[Plate]:
        return [*self.graph.observed, *self.graph.parameters]

    @cached_property
    def fixed_bounds(self) -> Values:
        """The bounds that no parameter moves."""
        bounds = self.graph.bounds({})
        return {name: np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends) for name, ends in bounds.items()}

    def as_draw(self) -> Values:
        return {name: values[None] for name, values in self.point.items()}

    def run(self) -> bool:
        """Change the point until every constraint holds, and return whether that succeeded."""
        self.faults = self.measure({})[0]
        discrete = {plate.name for plate in self.graph.parameters if plate.distribution.discrete}
        names = sorted(self.point, key=lambda name: name not in discrete)
        for name in names:
            if self.faults.any():
                self.move_whole(name, name in discrete)
            if self.faults.any() and name in discrete:
                self.move_paths(name)
        weights = np.ones(len(self.faults))
        best = len(self.faults) + 1
        idle = 0
        while self.faults.any() and idle < _ROUNDS_WITHOUT_GAIN:
            for name in names:
                if self.faults.any():
                    self.move_cells(name, name in discrete, weights)
            weights += self.faults > 0
            broken = int(np.count_nonzero(self.faults))
            idle = 0 if broken < best else idle + 1
            best = min(best, broken)
        return not self.faults.any()

    def remaining(self) -> tuple[Plate, IntArray, set[str]]:
        """The first plate that is still broken, its broken instances, and the parameters behind them."""
        pairs = zip(self.constraints, self._by_plate(self.faults), strict=True)
        plate, fault = next((plate, fault) for plate, fault in pairs if fault.any())
        blamed = {name for name, blame in self.max_per_cell(self.faults).items() if blame.any()}
        return plate, np.flatnonzero(fault), blamed

    def measure(self, changes: Values) -> FloatArray:
        """Return the constraints' faults with some variables changed, as (alternatives, constraints)."""
        values = self.graph.complete(self.as_draw() | changes, inputs_to(self.constraints))
        count = max(map(len, changes.values()), default=1)
        found = (_faults(self.graph.scope(plate, values)) for plate in self.constraints)
        return np.hstack([np.broadcast_to(fault, (count, fault.shape[1])) for fault in found])

    def move_whole(self, name: str, is_discrete: bool) -> None:
        """Try moving many cells at once: states to an end of their range, or other values into order."""
        present = self.point[name]
        free = self.free[name]
        blamed = free & (self.max_per_cell(self.faults)[name] > 0)
        if not blamed.any():
            return
        if is_discrete:
            ends = [np.where(np.isfinite(end), end, present) for end in self.bounds(name)[::-1]]
            options = [np.where(cells, end, present) for cells in (blamed, free) for end in ends]
        else:
            shaped = present.reshape(self.graph.shapes[name] or 1)
            options = [np.where(free, (sign * np.sort(sign * shaped)).ravel(), present) for sign in (1, -1)]
        self.take_best(name, options)

    def move_paths(self, name: str) -> None:
        """Choose whole paths of states, since forbidden transitions trap a search of one cell at a time."""
        present = self.point[name]
        free = self.free[name]
        low, high = self.bounds(name)[:, free]
        if not free.any() or not 0 < high.max() - low.min() < _MOST_STATES:
            return
        states = np.arange(low.min(), high.max() + 1)
        size = len(present)
        # Each constraint is taken as a link between the first and the last cell that it depends on.
        cells = np.arange(size)
        first = size - self.max_per_constraint(name, np.where(free, size - cells, 0.0)).astype(np.intp)
        last = self.max_per_constraint(name, np.where(free, cells + 1, 0.0)).astype(np.intp) - 1
        parents = cells.copy()
        parents[last[first < last]] = first[first < last]
        depths = _depths(parents)
        # Parents and children alternate, so that one trial tries a pair of states on every link.
        is_odd = depths % 2 == 1
        costs = np.empty((size, len(states), len(states)))
        for row, even in enumerate(states):
            alternating = np.where(is_odd, states[:, None], even)
            trials = np.where(free, alternating, present)
            for column, broken in enumerate(self.measure({name: trials}) > 0):
                costs[:, row, column] = np.bincount(last + 1, broken, size + 1)[1:]
        costs[~is_odd] = costs[~is_odd].swapaxes(1, 2)
        tie_breaks = self.rng.random(costs.shape) / (size + 1)
        path = _viterbi(parents, depths, costs + tie_breaks)
        self.take_best(name, [np.where(free, states[path], present)])

    def take_best(self, name: str, options: list[FloatArray]) -> None:
        """Move to the option that breaks the fewest constraints, if that is fewer than now."""
        faults = self.measure({name: np.stack(options)})
        best = np.count_nonzero(faults, axis=1).argmin()
        if np.count_nonzero(faults[best]) < np.count_nonzero(self.faults):
            self.point[name][:] = options[best]
            self.faults = faults[best]

    def move_cells(self, name: str, is_discrete: bool, weights: FloatArray) -> None:
        """Move blamed cells, each to its cheapest alternative.

        A cell's cost is the sum, over its broken constraints, of weight * (1 + log(fault) / 10).
        """
        present = self.point[name]
        blame = self.max_per_cell(self.faults)[name]
        candidates = self.free[name] & (blame > 0)
        if not candidates.any():
            return
        # Cells that share no constraint can move at once, each judged by its own constraints.
        priority = np.where(candidates, self.rng.permutation(len(present)) + 1.0, 0)
        first_in_each_constraint = self.max_per_constraint(name, priority)
        is_first_in_all = self.max_per_cell(first_in_each_constraint)[name] == priority
        cells = np.flatnonzero(candidates & is_first_in_all)
        numbers = np.zeros(len(present))
        numbers[cells] = np.arange(1, len(cells) + 1)
        owners = self.max_per_constraint(name, numbers).astype(np.intp)
        low, high = self.bounds(name)[:, cells]
        options = self.alternatives(present[cells], blame[cells] - 1, low, high, is_discrete)
        # A count may pass a bound that is another parameter, which then has to follow.
        least, most = self.fixed_bounds[name][:, cells] if is_discrete else (low, high)
        options = np.clip(options, least, most)
        trials = np.tile(present, (len(options), 1))
        trials[:, cells] = options
        faults = self.measure({name: trials})
        penalties = weights * ((faults > 0) + np.log(np.maximum(faults, 1)) / 10)
        costs = np.stack([np.bincount(owners, row, len(cells) + 1) for row in penalties])
        # Among equally good counts, one near the present value keeps the start near what was counted.
        moves = np.fabs(options - present[cells])
        distances = np.log(moves.clip(1, None))
        tie_breaks = _TIE_BREAK * (distances + self.rng.random(distances.shape))
        if is_discrete:
            costs[:, 1:] += tie_breaks
        choice = costs.argmin(axis=0)
        present[cells] = options[choice[1:], np.arange(len(cells))]
        self.faults = faults[choice[owners], np.arange(len(owners))]

    def alternatives(
        self, present: FloatArray, gap: FloatArray, low: FloatArray, high: FloatArray, is_discrete: bool
    ) -> FloatArray:
        """Values for each cell to try, as (options, cells), the present one first.

        The others are strides across the gap, and three random ones: uniform between two bounds, and
        otherwise up to four times a count, or a Cauchy step from a continuous value.
        """
        steps = _STRIDES * np.where(gap > 0, gap, 1)
        noise = self.rng.random((3, len(present)))
        is_bounded = np.isfinite(high - low)
        if is_discrete:
            anywhere = np.where(is_bounded, low + noise * (high - low + 1), present * 4 * noise)
            steps = np.ceil(steps)
            return np.vstack([present, present + steps, present - steps, np.floor(anywhere)])
        anywhere = np.where(is_bounded, low + noise * (high - low), present + np.tan(np.pi * noise))
        return np.vstack([present, present + steps, present - steps, present / 3, present / 100, anywhere])

    def bounds(self, name: str) -> FloatArray:
        """The lowest and the highest value of each cell at the present point, as (2, cells)."""
        return self.graph.bounds(self.as_draw())[name]

    def _by_plate(self, per_constraint: FloatArray) -> list[FloatArray]:
        return np.split(per_constraint, np.cumsum([plate.size for plate in self.constraints])[:-1])

    def max_per_constraint(self, name: str, per_cell: FloatArray) -> FloatArray:
        """For each constraint, the largest value among the cells of `name` that it depends on."""
        return np.concatenate(largest_among_parents(self.graph, name, per_cell, self.constraints))

    def max_per_cell(self, per_constraint: FloatArray) -> CellValues:
        """For each cell, the largest value among the constraints that depend on it."""
        return largest_among_children(self.graph, self.constraints, self._by_plate(per_constraint))
