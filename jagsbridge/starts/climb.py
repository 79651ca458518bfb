"""A line search along one parameter, which needs no knowledge of its scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.structure.dependencies import densities_with

# Multiples of a step to try, and of the distance from a lower bound.
_RUNGS = 4.0 ** np.arange(-4, 5)
_FACTORS = 2.0 ** np.array([-64, -16, -4, -1, 1, 4, 16, 64])
_MOST_ROUNDS = 30
# A rise or fall of the log density by this much marks the posterior's own scale.
_NOTICEABLE = 1.0
# Up to this many numbers, one evaluation for all points is quicker than one for each.
_TOGETHER = 30_000
_UNCONSTRAINED_VECTORS = ("dmnorm", "dmnorm.vcov", "dmt")


def is_constrained(plate: Plate) -> bool:
    """Whether its cells cannot move one at a time, like proportions or a precision matrix's."""
    return plate.distribution.rank > 0 and plate.family not in _UNCONSTRAINED_VECTORS


def is_continuous(plate: Plate) -> bool:
    return not (plate.distribution.discrete or plate.distribution.degenerate)


@dataclass(frozen=True, eq=False)
class Line:
    """Cells of one continuous parameter that move alike, and the densities that change with them."""

    graph: Graph
    name: str
    cells: IntArray
    # No cell is moved further from 0 than this.
    furthest: float = np.inf

    def climb(self, points: Values, low: FloatArray, others: FloatArray | None = None) -> FloatArray:
        """Move each point, in place, to about the mode along the line, or to the best of `others`.

        `low` holds the cells' lower bounds, and `others` more values, as (points, options, cells).
        Returns, for each point, the longest step from there that the density barely notices.
        """
        held = points[self.name]
        # The first step is a tenth of the value, or of 1.
        steps = np.abs(held[:, self.cells]).mean(axis=1) / 10
        steps[steps == 0] = 0.1
        active = np.arange(len(held))
        for _ in range(_MOST_ROUNDS):
            present = held[active[:, None], self.cells]
            options = self._options(present, steps[active], low, others)
            density = self.log_density({name: values[active] for name, values in points.items()}, options)
            if np.isfinite(low).all():
                # On the log scale, or a density with a spike at the bound would have no mode.
                density = density + np.log(options - low).sum(axis=2)
            gains = np.fmax(density - density[:, :1], -np.inf)
            gains[(np.abs(options) > self.furthest).any(axis=2)] = -np.inf
            moves = gains.max(axis=1) > _NOTICEABLE
            best = options[np.arange(len(active)), gains.argmax(axis=1)]
            held[active[moves, None], self.cells] = best[moves]
            up, down = np.split(gains[:, 1 : 2 * len(_RUNGS) + 1], 2, axis=1)
            n_cheap = np.count_nonzero(np.fmax(up, down) > -_NOTICEABLE, axis=1)
            longest_cheap = steps[active] * _RUNGS[np.maximum(n_cheap - 1, 0)]
            steps[active] = np.where(moves, np.abs(best - present).mean(axis=1) / 4, longest_cheap)
            is_off_the_ladder = (n_cheap == 0) | (n_cheap == len(_RUNGS))
            active, others = active[(moves | is_off_the_ladder) & np.isfinite(density[:, 0])], None
            if not len(active):
                break
        return np.asarray(steps)

    def _options(
        self, present: FloatArray, steps: FloatArray, low: FloatArray, others: FloatArray | None
    ) -> FloatArray:
        """As (points, options, cells): the present values, the steps up, the steps down, and the rest."""
        present = present[:, None]
        options = [present + steps[:, None, None] * np.concatenate([[0], _RUNGS, -_RUNGS])[:, None]]
        if np.isfinite(low).all():
            options.append(low + (present - low) * _FACTORS[:, None])
        return np.concatenate(options if others is None else [*options, others], axis=1)

    def log_density(self, points: Values, options: FloatArray) -> FloatArray:
        """The log posterior at each option, up to a constant for each point, as (points, options)."""
        n_points, n_options = options.shape[:2]
        if n_points > 1 and n_points * n_options * self._size > _TOGETHER:
            alone = ({name: values[[at]] for name, values in points.items()} for at in range(n_points))
            return np.vstack([self.log_density(*pair) for pair in zip(alone, options[:, None], strict=True)])
        trials = {
            name: values if n_points == 1 and name != self.name else np.repeat(values, n_options, axis=0)
            for name, values in points.items()
        }
        trials[self.name][:, self.cells] = options.reshape(-1, len(self.cells))
        return self.graph.log_density_of(self._plates, trials).reshape(n_points, n_options)

    @cached_property
    def _plates(self) -> list[Plate]:
        return densities_with(self.graph, self.name, [*self.graph.observed, *self.graph.parameters])

    @cached_property
    def _size(self) -> int:
        """The numbers in one of the evaluator's steps, of which a recursion has many."""
        depth = max((stage.depth for stage in self.graph.deterministic), default=0)
        return sum(plate.target.size for plate in self.graph.plates) // (1 + 3 * depth)


def lines_of(graph: Graph, plate: Plate, most_single: int, furthest: float = np.inf) -> Iterator[Line]:
    """A line for each of a plate's cells if they are few, and otherwise one for them all."""
    cells = plate.target.ravel()
    is_split = len(cells) <= most_single and not is_constrained(plate)
    groups = cells[:, None] if is_split else cells[None]
    return (Line(graph, plate.name, group, furthest) for group in groups)
