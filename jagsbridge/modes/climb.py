"""Move points uphill until they stop, meet or run out of budget, and return the modes that they reach."""

from functools import partial

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.engine.progress import new_bar
from jagsbridge.modes import budget
from jagsbridge.modes.mode import Mode, mode_at
from jagsbridge.modes.newton import MOST_STEPS, Climbers
from jagsbridge.modes.surface import Context, Surface

_MOST_STEPS_OF_RIVALS = 25
_MOST_MODES = 8
# Points that are this near, in sds along each row of the basis, are in one mode.
_SAME_MODE = 2.5
_SECONDS_WORTH_A_BAR = 1


def climb(
    surface: Surface,
    points: Values,
    progress: bool | None,
    *,
    are_rivals: bool = False,
    widths: FloatArray | None = None,
) -> list[Mode]:
    """Return the distinct modes that the points reach, the one with the most mass first.

    Unless they all `are_rivals` of a known mode, the highest goes right to the top. `widths` are rough sds
    of the scalars.
    """
    context, working = first_context(surface, points)
    widths = _first_widths(surface, working) if widths is None else widths
    climbers = Climbers.at(partial(surface.log_density, context), working, widths)
    rows = np.flatnonzero(np.isfinite(climbers.log_density))
    spent = 0.0
    step_time = budget.step_time(surface)
    exploring = budget.exploring_time(surface)
    expected = budget.USUAL_STEPS * step_time + (exploring if len(working) > 1 else 0)
    with new_bar(progress if expected > _SECONDS_WORTH_A_BAR else False, 100, "Finding modes") as bar:
        for n_steps in range(MOST_STEPS if len(surface.scalars) and len(rows) else 0):
            log_densities = climbers.log_density - surface.held_prior(context.values)
            rows = _without_repeats(climbers, rows[np.argsort(-log_densities[rows], kind="stable")])
            # As the budget runs out, the lowest points are given up.
            n_rivals = int((exploring - spent) / (3 * step_time)) if n_steps < _MOST_STEPS_OF_RIVALS else 0
            is_moving = ~climbers.has_stopped[rows]
            moving = rows[is_moving][: max(n_rivals, int(is_moving[0]))]
            rows = rows[~is_moving | np.isin(rows, moving)]
            if not len(moving) or spent > exploring + budget.climbing_time(surface):
                break
            is_thorough = (moving == rows[0]) & (not are_rivals)
            climbers.step(partial(surface.log_density, context.take(moving)), moving, is_thorough)
            context = surface.at(context, climbers.position)
            spent += len(moving) * step_time + 2 * surface.times[0]
            bar.update(min(99, int(100 * spent / expected)) - bar.n)
        modes = distinct(_modes_reached(surface, context, climbers, rows))
        bar.update(100 - bar.n)
    return modes


def nearest_mode(surface: Surface, point: Values, widths: FloatArray) -> Mode | None:
    """Return the mode that one point climbs to, given rough sds of its scalars; None if too costly."""
    modes = climb(surface, point, False, widths=widths) if budget.can_afford_a_climb(surface) else []
    return modes[0] if modes else None


def first_context(surface: Surface, points: Values) -> tuple[Context, FloatArray]:
    """Return the points with their effects near their modes, and their scalars on the working scale."""
    count = len(next(iter(points.values())))
    scalars = surface.scalars
    working = np.broadcast_to(scalars.working(scalars.read(points)), (count, len(scalars)))
    sds = {effects.name: np.ones((count, len(effects.transform))) for effects in surface.effects}
    return surface.at(Context(points, sds), working), working


def distinct(modes: list[Mode]) -> list[Mode]:
    """Drop each mode that lies within a higher one or on its slopes, and sort the rest by falling mass."""
    found: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: -mode.log_density):
        is_repeat = any((np.abs(other.deviates(mode.position)) < _SAME_MODE).all() for other in found)
        if np.isfinite(mode.log_mass) and not is_repeat and not (found and mode.is_on_a_slope):
            found.append(mode)
    return sorted(found, key=lambda mode: -mode.log_mass)


def _first_widths(surface: Surface, working: FloatArray) -> FloatArray:
    scalars = surface.scalars
    room = np.minimum(working - scalars.low, scalars.high - working)
    return np.where(scalars.is_linear, np.minimum(np.maximum(np.abs(working) / 10, 0.1), room), 0.3)


def _without_repeats(climbers: Climbers, rows: IntArray) -> IntArray:
    """Drop each row that is near an earlier one with a settled basis. `rows` are by falling log density."""
    position = climbers.position[rows]
    offsets = (position - position[:, None]) @ np.linalg.pinv(climbers.basis[rows], rcond=0)
    is_near = (np.abs(offsets) < _SAME_MODE).all(axis=2) & climbers.is_settled[rows, None]
    return rows[~np.triu(is_near, 1).any(axis=0)]


def _modes_reached(surface: Surface, context: Context, climbers: Climbers, rows: IntArray) -> list[Mode]:
    """Return a mode for each of the points whose curvatures promise the most mass."""
    log_densities = climbers.log_density - surface.held_prior(context.values)
    masses = log_densities[rows] + np.linalg.slogdet(climbers.basis[rows])[1]
    has_arrived = climbers.is_settled & climbers.has_stopped
    modes = []
    for row in rows[np.argsort(-masses, kind="stable")[:_MOST_MODES]]:
        own = context.take(np.array([row]))
        modes.append(mode_at(surface, own, climbers.position[row], climbers.basis[row], has_arrived[row]))
    return modes
