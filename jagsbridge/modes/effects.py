"""Random effects of which no density has two, so that each can be integrated out by itself.

All such cells of a variable are moved at once, and each density's change belongs to one of them. So a few
evaluations serve, however many the groups are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.modes.newton import DIFFERENCE_STEP
from jagsbridge.modes.transform import Transform

_MOST_STEPS = 4
# The effects have arrived when no step is longer than this many standard deviations.
_SHORT_STEP = 0.5
# One step may widen a standard deviation by this factor.
_MOST_STRETCH = 1e4


@dataclass(frozen=True, eq=False)
class Effects:
    """One variable's random effects, of which no density has two, so that each is integrated by itself.

    All are moved at once, and each density's change belongs to one of them, so a few evaluations serve
    for any number of groups. Values and sds are on the working scale, as (draws, cells).
    """

    graph: Graph
    name: str
    transform: Transform
    # For each instance of each plate that depends on the variable, the position of its effect, or -1.
    owners: dict[Plate, IntArray]

    def values(self, point: Values) -> FloatArray:
        return self.transform.working(self.transform.read(point))

    def written(self, point: Values, values: FloatArray) -> Values:
        return self.transform.written(point, self.transform.natural(values))

    def followed(self, point: Values, sds: FloatArray) -> tuple[Values, FloatArray]:
        """Move the effects towards their conditional modes. Return the new point, and their sds.

        Each takes Newton's steps, and where one overshoots, a quarter of it.
        """
        best = np.broadcast_to(self.values(point), sds.shape)
        log_densities, moves, sds = self._newton_step(point, best, sds)
        for _ in range(_MOST_STEPS):
            new_log_densities, new_moves, new_sds = self._newton_step(point, best + moves, sds)
            is_better = new_log_densities >= log_densities - _SHORT_STEP**2 / 2
            best = np.where(is_better, best + moves, best)
            log_densities = np.where(is_better, new_log_densities, log_densities)
            moves = np.where(is_better, new_moves, moves / 4)
            sds = np.where(is_better, new_sds, sds)
            is_short = np.abs(moves) < _SHORT_STEP * sds
            if is_short.all():
                break
        return self.written(point, best + moves * is_short), sds

    def _newton_step(
        self, point: Values, values: FloatArray, sds: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the effects' log densities at the values, Newton's steps from there, and their sds there."""
        trials = values + DIFFERENCE_STEP * sds * np.array([-1, 0, 1])[:, None, None]
        prior, likelihood = self._log_densities(point, trials)
        down, here, up = prior + likelihood
        # Where the likelihood curves upwards, an effect is taken to be as wide as its prior.
        curvature = np.maximum(2 * here - up - down, np.abs(2 * prior[1] - prior[0] - prior[2]))
        is_inside = np.isfinite(curvature)
        curvature = np.where(is_inside, np.maximum(curvature / DIFFERENCE_STEP**2, _MOST_STRETCH**-2), 100)
        slope = np.where(is_inside, (up - down) / (2 * DIFFERENCE_STEP), 0)
        return np.where(np.isfinite(here), here, -np.inf), sds * slope / curvature, sds / np.sqrt(curvature)

    def _log_densities(self, point: Values, trials: FloatArray) -> FloatArray:
        """Return each effect's log prior and its children's log density, as (2, trials, draws, cells)."""
        natural = self.transform.natural(trials.reshape(-1, trials.shape[2]))
        repeated = {
            name: np.tile(own, (len(trials), 1)) if len(own) > 1 else own for name, own in point.items()
        }
        values = self.graph.complete(self.transform.written(repeated, natural), inputs_to(self.owners))
        totals = np.stack([self.transform.log_distances(natural), np.zeros(natural.shape)])
        for plate, (instances, firsts, owners) in self._runs.items():
            density = self.graph.scope(plate, values).log_density()
            density = np.broadcast_to(density, (len(natural), plate.size))
            is_child = plate.name != self.name
            totals[int(is_child)][:, owners] += np.add.reduceat(density[:, instances], firsts, axis=1)
        return totals.reshape(2, *trials.shape)

    @cached_property
    def _runs(self) -> dict[Plate, tuple[IntArray, IntArray, IntArray]]:
        """For each plate: its instances sorted by effect, where each effect's begin, and those effects."""
        runs = {}
        for plate, owners in self.owners.items():
            instances = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
            distinct, firsts = np.unique(owners[instances], return_index=True)
            runs[plate] = instances, firsts, distinct
        return runs
