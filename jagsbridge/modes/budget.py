"""What a search may spend, in seconds as `Surface.times` counts them from the graph.

No clock is read, so a seed gives one result.
"""

import numpy as np

from jagsbridge.modes.newton import evaluations_per_step
from jagsbridge.modes.surface import Surface

# Looking for rival modes may take this many evaluations for each scalar, about a tenth of what JAGS makes in
# a default run, within these seconds.
_EVALUATIONS_PER_SCALAR = 800
_LEAST_EXPLORING = 0.03
_MOST_EXPLORING = 1.5
# The highest point may climb on for these seconds or, where it gives JAGS coordinates, these evaluations.
_MOST_CLIMBING = 3.0
_EVALUATIONS_FOR_COORDINATES = 4000
USUAL_STEPS = 10
_MOST_POINTS = 24
_SCREENED_PER_POINT = 10


def step_time(surface: Surface) -> float:
    """The time of one step of one point."""
    return evaluations_per_step(len(surface.scalars)) * surface.times[1]


def exploring_time(surface: Surface) -> float:
    """The time that the rivals of the highest point may take between them."""
    wanted = _EVALUATIONS_PER_SCALAR * len(surface.scalars) * surface.times[1] / surface.evaluations_per_trial
    # With parameters held, the search only improves the starts.
    return float(np.clip(wanted, _LEAST_EXPLORING, _MOST_EXPLORING)) / (3 if surface.held else 1)


def climbing_time(surface: Surface) -> float:
    """The further time that the highest point may take."""
    if surface.held:
        return _MOST_EXPLORING
    return max(_MOST_CLIMBING, _EVALUATIONS_FOR_COORDINATES * surface.times[1] / max(1, len(surface.effects)))


def can_afford_a_climb(surface: Surface) -> bool:
    return USUAL_STEPS * (2 * surface.times[0] + step_time(surface)) <= climbing_time(surface)


def n_climbers(surface: Surface) -> int:
    """How many points may set out. Most meet another, and stop, within half the usual steps."""
    return int(np.clip(exploring_time(surface) / (USUAL_STEPS / 2 * step_time(surface)), 1, _MOST_POINTS))


def n_screened(surface: Surface, n_points: int) -> int:
    """How many points the climbers are chosen from, in a quarter of the time for exploring."""
    affordable = exploring_time(surface) / 4 / surface.times[1]
    return int(np.clip(affordable, 2, _SCREENED_PER_POINT * max(2, n_points)))
