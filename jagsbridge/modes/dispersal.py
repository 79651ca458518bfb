"""Points to climb from: at the scale of the priors, at the scale of the data, and near the valid starts."""

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.modes.surface import Surface
from jagsbridge.starts.search import Starts, scattered

# The rows of these among the dispersed points.
CENTRE = 0
FIRST_START = 1
_MOST_RESPONSES = 2


def dispersed(surface: Surface, written: Graph, starts: Starts, count: int, rng: Generator) -> Values:
    """Return the priors' centre, two of the valid starts, and about `count` other points.

    `written` is the user's own model, which shows the data. Held values that the user gave stay as they are.
    """
    graph = surface.graph
    own = graph.point((starts.chains * 2)[:2])
    is_held = graph.masks(surface.held)
    given = {
        name: np.where(is_held[name] & (name not in starts.chosen), values[:1], graph.known[name])
        for name, values in own.items()
    }
    points = _drawn(surface, written, given, count, rng)
    for name, values in points.items():
        # Held values that were drawn from their priors may make the data impossible.
        values[::2] = np.where(is_held[name], own[name][:1], values[::2])
    return {name: np.vstack([points[name][:1], own[name], points[name][1:]]) for name in own}


def _drawn(surface: Surface, written: Graph, given: Values, count: int, rng: Generator) -> Values:
    """Draw points in which each scalar is near its prior's centre, across its prior, or like the data.

    `given` has one draw, with NaN for what is open.
    """
    scalars = surface.scalars
    repeated = {name: np.repeat(values, count, axis=0) for name, values in given.items()}
    rows = np.arange(count)
    # The first point is the priors' centre. Half of them take a vague prior's range as a hint.
    point = scattered(surface.graph, repeated, np.sign(rows), rng, is_wide=rows % 2 == 0)
    if not len(scalars):
        return point
    central = scalars.read(point)
    variables = np.unique(scalars.names, return_inverse=True)[1]
    from_priors = _from_priors(surface, point, rng)
    like_the_data = _like_the_data(surface, written, variables, count, rng)
    choices = rng.choice(3, (count, len(scalars)), p=[0.4, 0.25, 0.35])[:, variables]
    choices[0] = choices[:, scalars.simplex >= 0] = 0
    natural = np.choose(choices, [central, from_priors, like_the_data])
    is_inside = (natural > scalars.low) & (natural < scalars.high)
    return scalars.written(point, np.where(is_inside, natural, central))


def _from_priors(surface: Surface, point: Values, rng: Generator) -> FloatArray:
    graph = surface.graph
    is_scalar = surface.graph.masks()
    for name, cell in surface.scalars.nodes:
        is_scalar[name][cell] = True
    plates = select(graph.parameters, is_scalar)
    parents = graph.complete(point, inputs_to(plates))
    drawn = dict(point)
    owned = set[str]()
    for plate in plates:
        graph.scope(plate, drawn).store(graph.scope(plate, parents).draw(rng, len(point[plate.name])), owned)
    return surface.scalars.read(drawn)


def _like_the_data(
    surface: Surface, written: Graph, variables: IntArray, count: int, rng: Generator
) -> FloatArray:
    """Draw observed values for the scalars; for a positive one, perhaps an sd, precision or reciprocal."""
    natural = np.full((count, len(variables)), np.nan)
    responses = rng.integers(max(1, len(written.observed)), size=natural.shape)[:, variables]
    kinds = rng.choice(4, natural.shape, p=[0.4, 0.2, 0.2, 0.2])[:, variables] * (surface.scalars.low == 0)
    for at, plate in enumerate(written.observed):
        data = np.sort(written.known[plate.name][0, plate.target], axis=None)
        # Half are spread over the data's range, so that a few outliers get a chance of a mode of their own.
        places = data.searchsorted(data[0] + np.ptp(data) * rng.random(natural.shape))
        in_range = data.take(places, mode="clip")
        values = np.where(rng.random(natural.shape) < 0.5, rng.choice(data, natural.shape), in_range)
        sd = data.std() * 10 ** rng.uniform(-1, 0, natural.shape)
        chosen = np.choose(kinds, [values, sd, sd**-2, 1 / values])
        natural = np.where(responses == at, chosen, natural)
    return natural


def as_counted(surface: Surface, pool: Values, chosen: frozenset[str]) -> Values | None:
    """Return the pool's centre with each held, unbounded count at a response's largest value, or None.

    Drawn from its prior, a series of counts dies out or explodes, and takes too long to come back.
    """
    graph = surface.graph
    counts = [plate for plate in surface.held if plate.name in chosen and plate.distribution.discrete]
    bounds = graph.bounds({}) if counts else {}
    if not (counts := [plate for plate in counts if np.isinf(bounds[plate.name][1, plate.target]).all()]):
        return None
    largest = np.unique([np.rint(graph.scope(plate).outcome().max()) for plate in graph.observed])
    largest = largest[-_MOST_RESPONSES:]
    points = {name: values[[CENTRE] * len(largest)] for name, values in pool.items()}
    for plate in counts:
        points[plate.name][:, plate.target] = largest[:, None, None]
    return points
