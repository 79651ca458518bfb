"""Valid, dispersed starting values.

Each chain gets a point close to the priors' centres, which is repaired until the data are possible.
It then moves as far towards a scattered point as the likelihood allows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Arrays, BoolArray, FloatArray, Values
from jagsbridge.errors import option
from jagsbridge.model.builtins.functions import with_rank
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.graph import Graph, leading_to, select
from jagsbridge.model.model import Model
from jagsbridge.starts.repair import Repair
from jagsbridge.structure.dependencies import densities_with

_FRESH_TRIES = 3
# The most by which a central point shifts a linear predictor, and a parameter, from the priors' centres.
_CENTRAL_SHIFT = 0.01
_MOST_CENTRAL_SCALE = 1e-6
# Dispersing may cost a chain this many times the size of its log-likelihood plus its number of observations.
_DISPERSAL_COST = 5
# Not 0, so that no two values tie.
_LEAST_SCALE = 1e-12
# A full step is 1, or this share of a large centre.
_SHARE_OF_CENTRE = 0.25
# A full step goes at most this share of the way to a bound.
_SHARE_OF_ROOM = 0.8
# Steps are at least this share of a full one, so that the chains start apart.
_LEAST_STEP = 0.2


@dataclass(frozen=True)
class Starts:
    # For each chain, arrays with NaN for the cells that JAGS is not told.
    chains: list[Arrays]
    # Every parameter has a value, and the data are possible there.
    complete: bool = False
    # Why no start was found, to be told if JAGS finds none either.
    reason: str = ""
    # The variables whose values we chose freely, so that later steps may choose better ones.
    chosen: frozenset[str] = frozenset()


def find_starts(model: Model, inits: list[Arrays], rng: Generator) -> Starts:
    """Complete each chain's initial values to a valid point, or else leave them as they are for JAGS."""
    if model.graph is None:
        return Starts(inits)
    try:
        return _search(model, replace(model.graph, like_jags=True), inits, rng)
    except NotImplementedError:
        return Starts(inits)


@np.errstate(all="ignore")
def _search(model: Model, graph: Graph, inits: list[Arrays], rng: Generator) -> Starts:
    """Find a valid start for each chain that keeps the given values, or raise an error."""
    given = graph.point(inits)
    is_parameter = graph.masks(graph.parameters)
    free = {name: np.isnan(values) & is_parameter[name] for name, values in given.items()}

    # One pass through the model draws the central points and the scattered ones.
    n_chains = len(inits)
    twice = {name: np.vstack([values, values]) for name, values in given.items()}
    both = scattered(graph, twice, np.repeat([_central_scale(model), 1.0], n_chains), rng)
    point: Values = {name: both[name][:n_chains].copy() for name in given}

    for chain in np.flatnonzero(np.isnan(_log_likelihood(graph, point))):
        own = {name: values[chain] for name, values in point.items()}
        repair = Repair(graph, own, {name: cells[chain] for name, cells in free.items()}, rng)
        if not repair.run():
            reason = _why_no_start(model, repair, inits[chain])
            if not _start_afresh(repair, {name: values[[chain]] for name, values in given.items()}, point):
                return Starts(inits, reason=reason)

    continuous = {plate.name for plate in graph.parameters if not plate.distribution.discrete}
    goal = {name: both[name][n_chains:] for name in given if name in continuous and free[name].any()}
    point = _moved_towards(graph, point, goal)
    supplied = {name for chain in inits for name, values in chain.items() if not np.isnan(values).all()}
    return Starts(graph.chains(point, n_chains), complete=True, chosen=frozenset(given.keys() - supplied))


def _start_afresh(repair: Repair, given: Values, others: Values) -> bool:
    """Repair a point from the other chains' starts, and then from other places among the priors."""
    graph = repair.graph
    is_valid = ~np.isnan(_log_likelihood(graph, others))
    repeated = {name: np.repeat(values, _FRESH_TRIES, axis=0) for name, values in given.items()}
    fresh = scattered(graph, repeated, np.linspace(0, 1, _FRESH_TRIES), repair.rng, is_wide=True)
    tries = {name: np.vstack([others[name][is_valid][:1], fresh[name]]) for name in given}
    for attempt in range(is_valid.any() + _FRESH_TRIES):
        for name, values in repair.point.items():
            values[repair.free[name]] = tries[name][attempt, repair.free[name]]
        if repair.run():
            return True
    return False


def _central_scale(model: Model) -> float:
    """Return a distance from the centre that suits a coefficient of the largest datum, and avoids ties."""
    sizes = (np.fmax.reduce(np.abs(found.values), None, initial=1) for found in model.data.values())
    return float(np.clip(_CENTRAL_SHIFT / max(sizes, default=1), _LEAST_SCALE, _MOST_CENTRAL_SCALE))


def _log_likelihood(graph: Graph, point: Values, changed: str = "") -> FloatArray:
    """Return each chain's log-likelihood, or only the terms with `changed`; NaN at an impossible point."""
    groups = [graph.observed, graph.parameters]
    if changed:
        groups = [densities_with(graph, changed, plates) for plates in groups]
    likelihood, prior = graph.log_densities(point, groups)
    return np.where(np.isfinite(likelihood + prior), likelihood, np.nan)


def _moved_towards(graph: Graph, point: Values, goal: Values) -> Values:
    """Move each chain to its goal or, if that costs too much likelihood, part way, variable by variable."""
    log_likelihood = _log_likelihood(graph, point)
    allowance = _DISPERSAL_COST * (np.abs(log_likelihood) + sum(plate.size for plate in graph.observed))
    has_arrived = log_likelihood - _log_likelihood(graph, point | goal) <= allowance
    point = point | {name: np.where(has_arrived[:, None], goal[name], point[name]) for name in goal}
    if has_arrived.all():
        return point
    for name in goal:
        before = _log_likelihood(graph, point, name)
        is_waiting = ~has_arrived
        for values in _compromises(point[name], goal[name]):
            loss = before - _log_likelihood(graph, point | {name: values}, name)
            is_taken = is_waiting & (loss <= allowance)
            point[name] = np.where(is_taken[:, None], values, point[name])
            allowance = np.where(is_taken, allowance - loss, allowance)
            is_waiting &= ~is_taken
            if not is_waiting.any():
                break
    return point


def _compromises(near: FloatArray, far: FloatArray) -> Iterator[FloatArray]:
    """Yield values from `far` back towards `near`, the furthest first."""
    yield far
    if far.shape[1] > 1 and (np.abs(far - near) > 0).all():
        # Keeping the cells' order lets thresholds spread out.
        yield np.take_along_axis(np.sort(far), near.argsort(axis=1).argsort(axis=1), 1)
    for share in np.logspace(-1, -6, 6):
        yield near + share * (far - near)


def _why_no_start(model: Model, repair: Repair, inits: Arrays) -> str:
    plate, instances, blamed = repair.remaining()
    cells = plate.target[instances, 0]
    value = repair.graph.complete(repair.as_draw())[plate.name][0, cells[0]]
    chosen = sorted(blamed & inits.keys())
    remedy = (
        f"Change the initial values of {', '.join(chosen)}, or leave them out to have them chosen."
        if chosen
        else f"Check that the priors allow this value, or pass `{option('inits')}` that do."
    )
    return (
        f"{model.at(plate)}: {plate.name} is {value:g}{model.within(plate.name, cells[0])}, which is "
        "impossible, or has invalid parameters, at every starting point tried. "
        f"{remedy}{model.others(plate.name, cells)}"
    )


def scattered(
    graph: Graph, given: Values, scales: FloatArray, rng: Generator, is_wide: BoolArray | bool = False
) -> Values:
    """Fill the parameters that are NaN in `given`, once for each scale: 0 is central, and 1 a full step.

    Values are drawn from the priors, but pulled in, since vague priors reach absurdly far.
    Where `is_wide`, a prior with two bounds is taken at its word: 0 is its middle, and 1 its whole range.
    """
    values = graph.known | given
    owned: set[str] = set()
    scale = np.maximum(scales, _LEAST_SCALE)[:, None]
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
