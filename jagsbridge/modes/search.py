"""Climb from many dispersed points at once, and keep the distinct modes and plateaus that they reach.

The budget is in seconds as `Surface.times` counts them. No clock is read, so a seed gives one result.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.engine.progress import new_bar
from jagsbridge.model.graph import Graph
from jagsbridge.modes.dispersal import CENTRE, FIRST_START, dispersed
from jagsbridge.modes.mode import Mode, mode_at
from jagsbridge.modes.newton import MOST_STEPS, Climbers, evaluations_per_step
from jagsbridge.modes.roles import surface_of
from jagsbridge.modes.surface import Context, Surface
from jagsbridge.starts.search import Starts
from jagsbridge.structure.dependencies import has_unknown_parents
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.predictors import Predictors
from jagsbridge.structure.regression import regression_of

# Looking for rival modes may take this many evaluations for each scalar, a tenth of what JAGS makes in a
# default run, within these seconds.
_EVALUATIONS_PER_SCALAR, _LEAST_EXPLORING, _MOST_EXPLORING = 800, 0.03, 1.5
# The highest point may climb on for these seconds or, where it gives JAGS coordinates, these evaluations.
_MOST_CLIMBING, _EVALUATIONS_FOR_COORDINATES = 3.0, 4000
_USUAL_STEPS, _MOST_STEPS_OF_RIVALS = 10, 25
_MOST_POINTS, _SCREENED_PER_POINT, _MOST_MODES = 24, 10, 8
# Points that are this near, in sds along each row of the basis, are in one mode.
_SAME_MODE = 2.5
# A move of one scalar from the heaviest mode is followed up if the log density falls by less than this, and
# by this many times less than a normal's would. This share of the moves are changes of sign.
_MOST_FALL, _TOO_HIGH, _SHARE_FLIPPED = 40, 50, 0.125
_SECONDS_WORTH_A_BAR = 1


@np.errstate(all="ignore")
def find_modes(
    graph: Graph, starts: Starts, predictors: Predictors, rng: Generator, progress: bool | None
) -> list[Mode]:
    """The modes and plateaus that are reached, the heaviest first. `predictors` are of the user's model."""
    graph = replace(graph, like_jags=True)
    surface = surface_of(graph, predictors)
    while len(surface.scalars) and not _can_afford_a_climb(surface):
        surface = surface_of(graph, predictors, len(surface.scalars) // 2)
    n_points = 1 if _is_log_concave(graph) else _n_points(surface)
    pool = dispersed(surface, predictors.graph, starts, _n_screened(surface, n_points), rng)
    modes = _climb(surface, _screened(surface, predictors.graph, pool, n_points, rng), progress)
    if not modes or not len(surface.scalars):
        return modes
    highest = max(modes, key=lambda mode: mode.log_density)
    if (higher := highest.higher_on_a_line()) is not None:
        modes = _distinct(modes + _climb(surface, highest.at(higher[None]), progress))
    if n_points > 1 and not surface.held and (beyond := _beyond(modes, pool, n_points // 3, rng)):
        modes = _distinct(modes + _climb(surface, beyond, progress, are_rivals=True))
    return modes


def nearest_mode(surface: Surface, point: Values, widths: FloatArray) -> Mode | None:
    """The mode that one point climbs to, given rough sds of its scalars; None if that costs too much."""
    modes = _climb(surface, point, False, widths=widths) if _can_afford_a_climb(surface) else []
    return modes[0] if modes else None


def _step_time(surface: Surface) -> float:
    return evaluations_per_step(len(surface.scalars)) * surface.times[1]


def _exploring_time(surface: Surface) -> float:
    wanted = _EVALUATIONS_PER_SCALAR * len(surface.scalars) * surface.times[1] / surface.evaluations_per_trial
    # With parameters held, the search only improves the starts.
    return float(np.clip(wanted, _LEAST_EXPLORING, _MOST_EXPLORING)) / (3 if surface.held else 1)


def _climbing_time(surface: Surface) -> float:
    if surface.held:
        return _MOST_EXPLORING
    return max(_MOST_CLIMBING, _EVALUATIONS_FOR_COORDINATES * surface.times[1] / max(1, len(surface.effects)))


def _can_afford_a_climb(surface: Surface) -> bool:
    return _USUAL_STEPS * (2 * surface.times[0] + _step_time(surface)) <= _climbing_time(surface)


def _n_points(surface: Surface) -> int:
    return int(np.clip(_exploring_time(surface) / (_USUAL_STEPS / 2 * _step_time(surface)), 1, _MOST_POINTS))


def _n_screened(surface: Surface, n_points: int) -> int:
    """The number of points from which the climbers are chosen, in a quarter of the time for exploring."""
    affordable = _exploring_time(surface) / 4 / surface.times[1]
    return int(np.clip(affordable, 2, _SCREENED_PER_POINT * max(2, n_points)))


def _is_log_concave(graph: Graph) -> bool:
    """Whether it is a regression of counts with normal or flat priors, which has only one mode."""
    for plate in graph.parameters:
        if plate.family not in ("dnorm", "dunif") or has_unknown_parents(graph, plate).any():
            return False
    for found in map(partial(regression_of, Linear(graph)), graph.observed):
        if found is None or found.family == "dnorm":
            return False
        if any(term.name not in graph.parameter_cells for term in found.predictor.terms):
            return False
    return True


def _first_context(surface: Surface, point: Values) -> tuple[Context, FloatArray]:
    """The points with their effects near their modes, and their scalars on the working scale."""
    count = len(next(iter(point.values())))
    working = np.broadcast_to(
        surface.scalars.working(surface.scalars.read(point)), (count, len(surface.scalars))
    )
    sds = {effects.name: np.ones((count, len(effects.transform))) for effects in surface.effects}
    return surface.at(Context(point, sds), working), working


def _screened(surface: Surface, written: Graph, pool: Values, count: int, rng: Generator) -> Values:
    """The highest of the points, and for variety a valid start and some others from the upper half."""
    context, working = _first_context(surface, pool)
    heights = surface.log_density(context, working[:, None])[:, 0] - surface.held_prior(context.values)
    # The priors' centre is the safest place to begin, unless the data are on another scale altogether.
    heights[CENTRE] += sum(plate.target.size for plate in written.observed)
    order = np.argsort(-heights, kind="stable")[: np.isfinite(heights).sum()]
    highest = order[: (count + 1) // 2]
    rows = [*highest, FIRST_START, *rng.permutation(order[len(highest) : max(count, len(order) // 2)])]
    chosen = np.array(list(dict.fromkeys(rows))[:count])
    return {name: values[chosen] for name, values in context.values.items()}


def _beyond(modes: list[Mode], pool: Values, count: int, rng: Generator) -> Values | None:
    """Points that differ from the heaviest mode in one scalar, and are too high for any mode's slopes."""
    best = modes[0]
    values = best.scalars.working(best.scalars.read(pool))
    rows, columns = np.arange(len(values)), rng.permutation(len(values)) % len(best.position)
    trials = np.tile(best.position, (len(values), 1))
    trials[rows, columns] = np.where(
        rng.random(len(rows)) < _SHARE_FLIPPED, -trials[rows, columns], values[rows, columns]
    )
    falls = best.log_density - best.surface.log_density(best.context, trials[None])[0]
    falls_if_normal = np.min([np.square(mode.deviates(trials)).sum(axis=1) / 2 for mode in modes], axis=0)
    found = np.flatnonzero((falls < _MOST_FALL) & (falls_if_normal > _TOO_HIGH * np.maximum(falls, 1)))
    return best.at(trials[rng.permutation(found)[: max(1, count)]]) if len(found) else None


def _climb(
    surface: Surface,
    point: Values,
    progress: bool | None,
    are_rivals: bool = False,
    widths: FloatArray | None = None,
) -> list[Mode]:
    """The distinct modes that the points reach within the budget, the heaviest first."""
    context, working = _first_context(surface, point)
    if widths is None:
        widths = _first_widths(surface, working)
    climbers = Climbers.at(partial(surface.log_density, context), working, widths)
    is_alive, spent = np.isfinite(climbers.log_density), 0.0
    step_time, exploring = _step_time(surface), _exploring_time(surface)
    expected = _USUAL_STEPS * step_time + (exploring if len(working) > 1 else 0)
    with new_bar(progress if expected > _SECONDS_WORTH_A_BAR else False, 100, "Finding modes") as bar:
        for n_steps in range(MOST_STEPS if len(surface.scalars) else 0):
            heights = climbers.log_density - surface.held_prior(context.values)
            order = np.argsort(-heights, kind="stable")
            order = order[is_alive[order]]
            order = order[~_is_repeat(climbers, order)]
            # As the budget runs out, the lowest points are given up.
            n_rivals = int((exploring - spent) / (3 * step_time)) if n_steps < _MOST_STEPS_OF_RIVALS else 0
            moving = order[~climbers.has_stopped[order]]
            chosen = moving[: max(n_rivals, int(order[0] in moving))] if len(order) else moving
            is_alive[:] = False
            is_alive[order[climbers.has_stopped[order]]] = is_alive[chosen] = True
            if not len(chosen) or spent > exploring + _climbing_time(surface):
                break
            is_highest = (chosen == order[0]) & (not are_rivals)
            climbers.step(partial(surface.log_density, context.take(chosen)), chosen, is_highest)
            context = surface.at(context, climbers.position)
            spent += len(chosen) * step_time + 2 * surface.times[0]
            bar.update(min(99, int(100 * spent / expected)) - bar.n)
        bar.update(100 - bar.n)
    return _distinct(_weighed(surface, context, climbers, np.flatnonzero(is_alive)))


def _first_widths(surface: Surface, working: FloatArray) -> FloatArray:
    scalars = surface.scalars
    room = np.minimum(working - scalars.low, scalars.high - working)
    return np.where(scalars.is_linear, np.minimum(np.maximum(np.abs(working) / 10, 0.1), room), 0.3)


def _is_repeat(climbers: Climbers, order: IntArray) -> BoolArray:
    """For points in falling order of height, whether each has come near a higher one whose basis is known."""
    position = climbers.position[order]
    offsets = (position - position[:, None]) @ np.linalg.pinv(climbers.basis[order], rcond=0)
    is_near = (np.abs(offsets) < _SAME_MODE).all(axis=2) & climbers.is_settled[order, None]
    return np.asarray(np.triu(is_near, 1).any(axis=0))


def _weighed(surface: Surface, context: Context, climbers: Climbers, rows: IntArray) -> list[Mode]:
    """A mode for each of the points that may have real mass, with the density along its lines."""
    masses = (
        climbers.log_density - surface.held_prior(context.values) + np.linalg.slogdet(climbers.basis)[1]
    )[rows]
    heaviest = np.argsort(-masses, kind="stable")[:_MOST_MODES]
    return [
        mode_at(
            surface,
            context.take(np.array([row])),
            climbers.position[row],
            climbers.basis[row],
            bool(climbers.is_settled[row] and climbers.has_stopped[row]),
        )
        for row in rows[heaviest]
    ]


def _distinct(modes: list[Mode]) -> list[Mode]:
    """The modes without any that lies within a higher one or on its slopes, the heaviest first."""
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: -mode.log_density):
        is_repeat = any((np.abs(other.deviates(mode.position)) < _SAME_MODE).all() for other in kept)
        if np.isfinite(mode.log_mass) and not is_repeat and not (kept and mode.is_on_a_slope):
            kept.append(mode)
    return sorted(kept, key=lambda mode: -mode.log_mass)
