"""The density that the search climbs: that of the scalar parameters, with what else can be integrated out."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import inputs_of, walk
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, leading_to
from jagsbridge.modes.newton import DIFFERENCE_STEP
from jagsbridge.modes.transform import Transform
from jagsbridge.structure.elimination.summation import Summation

_MOST_STEPS = 4
# The effects have arrived when no step is longer than this many standard deviations.
_SHORT_STEP = 0.5
# One step may widen a standard deviation by this factor.
_MOST_STRETCH = 1e4
# The standard deviation by which a curvature is measured spans at least this many floats.
_LEAST_FLOATS = 1e3
# The evaluator's counted seconds: for a step, for a step at each draw, and for each number that it handles.
_STEP_TIME = 7e-5
_DRAW_TIME = 2.5e-7
_NUMBER_TIME = 1.2e-9
_OPERATIONS_PER_DENSITY = 10
_EVALUATIONS_PER_EFFECT = 10
# The floor on the log prior of each held cell.
_LEAST_LOG_PRIOR = -20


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
        # A step that rounds away would make a narrow effect seem flat, and a funnel's neck seem a mode.
        sds = np.maximum(sds, _LEAST_FLOATS * np.spacing(np.abs(values)))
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


@dataclass(frozen=True, eq=False)
class Context:
    """The values, at each of some points, of the parameters other than the scalars."""

    # Every parameter; those that the search holds may have one draw for all the points.
    values: Values
    # The conditional standard deviations of each integrated variable's effects.
    sds: Values

    def take(self, rows: IntArray) -> "Context":
        def taken(arrays: Values) -> Values:
            return {name: own[rows] if len(own) > 1 else own for name, own in arrays.items()}

        return Context(taken(self.values), {name: own[rows] for name, own in self.sds.items()})


@dataclass(frozen=True, eq=False)
class Surface:
    """The scalar parameters' marginal log density.

    Discrete states are summed out exactly, and random effects by Laplace's method. So a scale parameter has
    its marginal mode, where a joint mode would lie in its funnel's neck. Any other parameter is held fixed.
    """

    graph: Graph
    scalars: Transform
    effects: list[Effects] = field(default_factory=list)
    summation: Summation | None = None
    held: list[Plate] = field(default_factory=list)

    def log_density(self, context: Context, trials: FloatArray) -> FloatArray:
        """Evaluate trials of each point's scalars, given as (points, trials, scalars) on the working scale.

        A bounded scalar that is not transformed gets a log barrier, so that it has a mode between its bounds.
        """
        working = trials.reshape(trials.shape[0] * trials.shape[1], -1)
        beyond = working - working.clip(*self.scalars.ends)
        totals = self.scalars.log_density_of_means(working)
        totals -= (np.where(beyond < 0, *self._tail_rates) * np.abs(beyond)).sum(axis=1)
        for start in range(0, len(working), self._batch_size):
            rows = np.arange(start, min(start + self._batch_size, len(working)))
            own = self.at(context.take(rows // trials.shape[1]), working[rows])
            totals[rows] += self._joint(own.values) + self._log_volume(own)
        return np.where(np.isfinite(totals), totals, -np.inf).reshape(trials.shape[:2])

    def at(self, context: Context, working: FloatArray) -> Context:
        """Return the context with these values of the scalars, and the effects moved to suit them."""
        values = self.scalars.written(context.values, self.scalars.natural(working))
        sds = {}
        for effects in self.effects:
            values, sds[effects.name] = effects.followed(values, context.sds[effects.name])
        return Context(values, sds)

    def held_prior(self, point: Values) -> FloatArray:
        """Return the log prior of the held parameters, with a floor.

        Points are compared without it, as they were drawn from it.
        """
        if not self.held:
            return np.zeros(1)
        least = _LEAST_LOG_PRIOR * sum(plate.target.size for plate in self.held)
        return np.maximum(self.graph.log_density_of(self.held, point), least)

    def _joint(self, point: Values) -> FloatArray:
        total = self.graph.total_log_density(
            self._plates, self.graph.complete(point, inputs_to(self._plates))
        )
        if self.summation:
            everything = np.zeros(len(self.summation.components), np.intp)
            total = total + self.summation.log_sums(point, everything, 1)[:, 0]
        return total

    def _log_volume(self, context: Context) -> FloatArray:
        """Return the log Jacobians of the working scales, plus the effects' log sds."""
        transforms = (self.scalars, *(effects.transform for effects in self.effects))
        logs = [own.log_distances(own.read(context.values)) for own in transforms]
        return np.asarray(sum(own.sum(axis=1) for own in (*logs, *map(np.log, context.sds.values()))))

    @cached_property
    def _tail_rates(self) -> FloatArray:
        """How fast each scalar's log density falls beyond each end of its floats, as (2, scalars)."""
        rates = {name: np.ones((2, self.graph.known[name].size)) for name in self.graph.parameter_cells}
        for plate in (plate for plate in self.graph.parameters if plate.family in ("dbeta", "dgamma")):
            arguments = self.graph.scope(plate).parameters()[0]
            for side, shape in enumerate(arguments if plate.family == "dbeta" else arguments[:1]):
                rates[plate.name][side, plate.target[:, 0]] = np.nan_to_num(shape[0], nan=1)
        return np.broadcast_to(self.scalars.read(rates), (2, len(self.scalars)))

    @cached_property
    def _plates(self) -> list[Plate]:
        summed = self.summation.plates if self.summation else []
        return [plate for plate in (*self.graph.observed, *self.graph.parameters) if plate not in summed]

    @cached_property
    def _batch_size(self) -> int:
        names = inputs_to(self._plates) | {plate.name for plate in self._plates}
        return max(1, next(self.graph.batches(10**9, names)).stop // (3 if self.effects else 1))

    @property
    def evaluations_per_trial(self) -> int:
        return 1 + _EVALUATIONS_PER_EFFECT * len(self.effects)

    @cached_property
    def times(self) -> tuple[float, float]:
        """The seconds of a call of `log_density`, and of each trial in it, as counted from the graph."""
        stages = leading_to(self.graph.deterministic, inputs_to(self._plates))
        plates = [*self._plates, *(plate for stage in stages for plate in stage.plates)]
        n_steps = 1 + len(self._plates) + sum(len(stage.steps) for stage in stages)
        n_numbers = sum(map(_numbers_in, plates)) + (4 * self.summation.size if self.summation else 0)
        per_call = _STEP_TIME * n_steps * (1 + 2 * len(self.effects))
        per_trial = _DRAW_TIME * n_steps + _NUMBER_TIME * n_numbers
        per_trial *= self.evaluations_per_trial
        return per_call, per_trial + per_call / self._batch_size


def _numbers_in(plate: Plate) -> int:
    """Count roughly the numbers that the evaluator handles for one draw of the plate."""
    widest = max([plate.target.shape[1], *(cells.shape[1] for _, cells in plate.reads)])
    n_operations = len(list(walk(*inputs_of(plate.relation)))) + _OPERATIONS_PER_DENSITY * plate.is_random
    return plate.size * widest * n_operations
