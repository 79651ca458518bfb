"""Points that are drawn from the priors, but pulled in, since vague priors reach absurdly far."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, Values
from jagsbridge.model.builtins.functions import with_rank
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.graph import Graph, leading_to, select

# Not 0, so that no two values tie.
LEAST_SCALE = 1e-12
# A full step is 1, or this share of a large centre.
_SHARE_OF_CENTRE = 0.25
# A full step goes at most this share of the way to a bound.
_SHARE_OF_ROOM = 0.8
# Steps are at least this share of a full one, so that the chains start apart.
_LEAST_STEP = 0.2


def scattered(
    graph: Graph, given: Values, scales: FloatArray, rng: Generator, is_wide: BoolArray | bool = False
) -> Values:
    """Fill the parameters that are NaN in `given`, once for each scale: 0 is central, and 1 a full step.

    Where `is_wide`, a prior with two bounds is taken at its word: 0 is its middle, and 1 its whole range.
    """
    values = graph.known | given
    owned: set[str] = set()
    scale = np.maximum(scales, LEAST_SCALE)[:, None]
    is_wide = np.reshape(is_wide, (-1, 1))

    def sweep(plates: Iterable[Plate]) -> None:
        for plate in plates:
            scope = graph.scope(plate, values)
            if not plate.is_random:
                scope.store(scope.result(), owned)
            elif np.isnan(present := scope.outcome()).any():
                drawn = _pulled_in(scope, scale, rng, is_wide)
                scope.store(np.where(np.isnan(present), drawn, present), owned)

    for stage in leading_to(graph.stages, graph.parameter_cells):
        if not stage.is_long_recursion or not any(plate.is_random for plate in stage.plates):
            sweep(stage.steps)
            continue
        # Only the first steps of a long series are drawn, and the rest copy its first value.
        shallow = graph.masks()
        for plate, levels in zip(stage.plates, stage.levels, strict=True):
            shallow[plate.name][plate.target[levels <= len(stage.plates)]] = True
        sweep(select(stage.plates, shallow) * len(stage.plates))
        for name in stage.names & graph.parameter_cells.keys():
            first = values[name][:, np.argmax(~np.isnan(values[name][0]))]
            values[name] = np.where(np.isnan(values[name]), first[:, None], values[name])
            owned.add(name)
        sweep([plate for plate in stage.plates if not plate.is_random] * 2)
    shapes = {name: (len(scales), graph.known[name].shape[1]) for name in graph.parameter_cells}
    return {name: np.broadcast_to(values[name], shape).copy() for name, shape in shapes.items()}


def _pulled_in(scope: Scope, scale: FloatArray, rng: Generator, is_wide: BoolArray) -> FloatArray:
    """Draw a plate's values from its prior, and pull continuous ones in towards the prior's centre."""
    distribution = scope.plate.distribution
    drawn = scope.draw(rng, len(scale))
    if distribution.discrete or distribution.degenerate:
        return drawn
    arguments, lower, upper = scope.parameters()
    typical = distribution.typical(*arguments)
    if distribution.rank:
        # The support is convex, so a step towards the draw stays inside. It is small beside the centre.
        cells = tuple(range(2, drawn.ndim))
        size = np.abs(typical).max(axis=cells, keepdims=True)
        distance = np.abs(drawn - typical).max(axis=cells, keepdims=True)
        pull = with_rank(scale, distribution.rank) * np.fmin(1, np.maximum(size, 1) / distance) / 2
        return np.asarray(typical + pull * np.nan_to_num(drawn - typical))
    low, high = distribution.bounds(arguments, lower, upper)
    middle = np.where((typical > low) & (typical < high), typical, drawn)
    over_the_range = middle + scale * (drawn - middle)

    # A prior such as dunif(0, 1000) says nothing for its middle, so 0 or 1 is taken where it is as plausible.
    neutral = np.where(low < 0, np.zeros_like(typical), np.ones_like(typical))
    loss = distribution.log_density(typical, arguments) - distribution.log_density(neutral, arguments)
    has_room = (low <= neutral - 1) & (high >= neutral + 1)
    centre = np.where((loss <= 0) & has_room, neutral, typical)
    # Truncation may have cut the centre off.
    half_width = np.fmin(1, (high - low) / 2)
    to_bound = np.fmin(drawn - low, high - drawn)
    inward = np.fmin(half_width, to_bound)
    centre = np.select([centre <= low, centre >= high], [low + inward, high - inward], centre)

    room = np.fmin(centre - low, high - centre)
    full_step = np.fmin(np.maximum(1, _SHARE_OF_CENTRE * np.abs(centre)), _SHARE_OF_ROOM * room)
    step = np.fmin(np.abs(drawn - typical), full_step * rng.uniform(_LEAST_STEP, 1, drawn.shape))
    near_the_centre = centre + scale * (step * rng.choice([-1, 1], drawn.shape))
    return np.where(is_wide & np.isfinite(high - low), over_the_range, near_the_centre)
