"""From valid starts to good ones: near a mode that has real mass, and still apart.

Candidates come from the valid starts, the priors' centres and across the priors' ranges. Each climbs along
the top-level parameters, and draws its lone latent states from the data. Random effects and other states
stay as they are. Candidates that end far below the best are dropped, and the chains share out the rest.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, Masks, Values
from jagsbridge.model.graph import Graph
from jagsbridge.starts.climb import Line, is_constrained, is_continuous, lines_of
from jagsbridge.starts.scatter import scattered
from jagsbridge.starts.search import Starts
from jagsbridge.structure.dependencies import has_unknown_parents, parents_of_arguments
from jagsbridge.structure.latent import LoneStates, lone_states

# The cells of a larger variable move alike, and a model with more lines is left alone.
_MOST_CELLS, _MOST_LINES = 16, 48
_MOST_OWN_STARTS, _N_SIMULATED_KEPT = 6, 2
# The model is simulated from its priors as often as makes this many cells, within limits.
_SIMULATED_CELLS, _FEWEST_SIMULATIONS, _MOST_SIMULATIONS = 100_000, 8, 200
_MOST_SIMULATIONS_WITH_STATES, _N_PRIOR_DRAWS = 40, 24
_MOST_SWEEPS = 3
# A mode this far below the best, on the log scale, has under 1% of its mass.
_NEGLIGIBLE = 5.0
# In posterior standard deviations.
_SCATTER = 2.0
# Further out, JAGS's conjugate samplers would lose their slopes, and they need no help to get there.
_FURTHEST = 1e9


def improved(graph: Graph, starts: Starts, rng: Generator) -> Starts:
    """The starts, moved near modes that have real mass. Values that the user gave stay as they are."""
    graph = replace(graph, like_jags=True)
    lines = _lines(graph, starts.chosen) if starts.complete and starts.chosen else []
    if not lines:
        return starts
    n_chains = len(starts.chains)
    with np.errstate(all="ignore"):
        states = list(lone_states(graph, starts.chosen))
        points = _candidates(graph, starts, lines, states, rng)
        scales, heights = _climb(graph, points, lines, states, rng)
        # Laplace: log mass = log height + sum(log scale). The n cells that stay put add noise of sqrt(n).
        masses = heights + np.log(scales).sum(axis=1)
        if not np.isfinite(masses).any():
            return starts
        summed = {found.name for found in states}
        n_held = sum(len(cells) for name, cells in graph.parameter_cells.items() if name not in summed)
        kept = np.flatnonzero(masses >= masses.max() - _NEGLIGIBLE - np.sqrt(n_held - len(lines)))
        shared = np.resize(_far_apart(points, kept, lines, scales), n_chains)
        chosen = _jittered(graph, _rows(points, shared), lines, scales[shared], rng)
    return replace(starts, chains=graph.chains(chosen, n_chains))


def _rows(points: Values, rows: np.ndarray) -> Values:
    return {name: values[rows] for name, values in points.items()}


def _lines(graph: Graph, chosen: frozenset[str]) -> list[Line]:
    """The lines of the free continuous parameters whose priors are fixed; none if there are too many."""
    continuous = [plate for plate in graph.parameters if is_continuous(plate)]
    top = [
        plate
        for plate in continuous
        if plate.name in chosen and not is_constrained(plate) and not has_unknown_parents(graph, plate).any()
    ]
    lines = [line for plate in top for line in lines_of(graph, plate, _MOST_CELLS, _FURTHEST)]
    single = [plate for plate in top if plate.target.size <= _MOST_CELLS]
    if any(plate not in single and not is_constrained(plate) for plate in continuous):
        # Noise would soak up whatever the effects that stay put should explain, and keep them there.
        spreads = _spreads(graph)
        lines = [line for line in lines if not spreads[line.name][line.cells].any()]
    return lines if len(lines) <= _MOST_LINES else []


def _spreads(graph: Graph) -> Masks:
    """The mask of the cells that a precision, or the like, depends on."""
    with_spread = (
        plate
        for plate in (*graph.observed, *graph.parameters)
        if plate.distribution.locations == (0,) or plate.family in ("dlnorm", "dmnorm", "dmnorm.vcov", "dmt")
    )
    return parents_of_arguments(graph, with_spread, slice(1, None))


def _candidates(
    graph: Graph, starts: Starts, lines: list[Line], states: list[LoneStates], rng: Generator
) -> Values:
    """Our own starts, the priors' centres and the best simulations, where the model is possible."""
    own, size = graph.point(starts.chains), sum(plate.target.size for plate in graph.plates)
    most = _MOST_SIMULATIONS_WITH_STATES if states else _MOST_SIMULATIONS
    count = int(np.clip(_SIMULATED_CELLS // size, _FEWEST_SIMULATIONS, most))
    bases = _rows(own, np.arange(count + 2) % len(starts.chains))
    given = {name: values for name, values in bases.items() if name not in starts.chosen}
    # The centres come twice, to climb in either order. Half the rest take a vague prior's range as a hint.
    is_centre = np.arange(count + 2) < 2
    is_wide = is_centre | (np.arange(count + 2) % 2 == 0)
    simulated = scattered(graph, given, np.where(is_centre, 0.0, 1.0), rng, is_wide)
    # The latent states that the data allow stay at the centres, and wherever states are to be drawn anew.
    for name in simulated.keys() - {line.name for line in lines}:
        is_kept = is_centre | bool(states)
        simulated[name][is_kept] = bases[name][is_kept]
    scores = _heights(graph, simulated, [], states, rng)
    scores[~np.isfinite(graph.log_densities(simulated)).all(axis=0)] = -np.inf
    rows = np.r_[0, 1, 2 + np.argsort(-scores[2:], kind="stable")[:_N_SIMULATED_KEPT]]
    rows = rows[np.isfinite(scores[rows])]
    counted = _with_counts_as_counted(graph, _rows(simulated, np.array([0])), starts.chosen)
    return {
        name: np.vstack([own[name][:_MOST_OWN_STARTS], simulated[name][rows], counted[name]]) for name in own
    }


def _with_counts_as_counted(graph: Graph, centre: Values, chosen: frozenset[str]) -> Values:
    """The point with each unbounded latent count at the largest observed one, if that is possible.

    Drawn from its prior, a series of counts dies out or explodes, and takes too long to come back.
    """
    observed = (graph.scope(plate).outcome().max() for plate in graph.observed if plate.distribution.discrete)
    largest, bounds, is_counted = max(observed, default=0), graph.bounds({}), False
    for plate in graph.parameters:
        if (
            plate.name in chosen
            and plate.distribution.discrete
            and np.isinf(bounds[plate.name][1, plate.target]).all()
        ):
            centre[plate.name][:, plate.target], is_counted = largest, True
    is_usable = is_counted and np.isfinite(graph.log_densities(centre)).all()
    return centre if is_usable else _rows(centre, np.arange(0))


def _heights(
    graph: Graph, points: Values, lines: list[Line], states: list[LoneStates], rng: Generator
) -> FloatArray:
    """The log-likelihood plus the lines' log priors. Other nodes were drawn from theirs, which do not count.

    Lone states are drawn afresh, in place, and summed out by p(y) = p(y, z) / p(z | y).
    """
    drawn = sum(found.redraw(points, rng) for found in states)
    names = {found.name for found in lines} | {found.name for found in states}
    priors = [plate for plate in graph.parameters if plate.name in names]
    return graph.log_density_of([*graph.observed, *priors], points) - drawn


def _climb(
    graph: Graph, points: Values, lines: list[Line], states: list[LoneStates], rng: Generator
) -> tuple[FloatArray, FloatArray]:
    """Move the points in place. Returns the posterior's scale at each, as (points, lines), and its height."""
    n_points, bounds = len(next(iter(points.values()))), graph.bounds({})
    lows = [bounds[line.name][0][line.cells] for line in lines]
    after, scales = _heights(graph, points, lines, states, rng), np.empty((n_points, len(lines)))
    # Whether the noise or the mean moves first can decide the mode, so half the points try each.
    spreads, every_other = _spreads(graph), {name: values[1::2] for name, values in points.items()}
    is_spread = [bool(spreads[line.name][line.cells].any()) for line in lines]
    if n_points > 1:
        for at in np.flatnonzero(is_spread):
            lines[at].climb(every_other, lows[at])
    for _ in range(_MOST_SWEEPS):
        drawn = _prior_draws(graph, lines, n_points * _N_PRIOR_DRAWS, rng)
        for at in np.argsort(is_spread, kind="stable"):
            others = drawn[lines[at].name][:, lines[at].cells[0]].reshape(n_points, _N_PRIOR_DRAWS, 1)
            others = others.repeat(len(lines[at].cells), axis=2)
            scales[:, at] = lines[at].climb(points, lows[at], others)
        before, after = after, _heights(graph, points, lines, states, rng)
        if not (after - before > _NEGLIGIBLE).any():
            break
    return scales, after


def _prior_draws(graph: Graph, lines: list[Line], count: int, rng: Generator) -> Values:
    """The known values, with `count` draws of the lines' variables from their priors."""
    values, owned = dict(graph.known), set[str]()
    names = {line.name for line in lines}
    for plate in (plate for plate in graph.parameters if plate.name in names):
        scope = graph.scope(plate, values)
        scope.store(scope.draw(rng, count), owned)
    return values


def _far_apart(points: Values, kept: np.ndarray, lines: list[Line], scales: FloatArray) -> list[int]:
    """The kept points, each the furthest from those before it, so that every mode gets a chain."""
    places = np.column_stack([points[line.name][:, line.cells[0]] for line in lines]) / scales[kept].max(
        axis=0
    )
    distances = np.abs(places[:, None] - places).max(axis=2)
    order, rest = [int(kept[0])], kept[1:].tolist()
    while rest:
        order.append(max(rest, key=lambda point: distances[point, order].min()))
        rest.remove(order[-1])
    return order


def _jittered(graph: Graph, points: Values, lines: list[Line], scales: FloatArray, rng: Generator) -> Values:
    """Each point moved at random about its mode, by less where that would leave it."""
    peaks = graph.log_densities(points).sum(axis=0)
    moves = _SCATTER * scales * rng.normal(size=scales.shape)
    # Twice what such a move costs on average under a normal posterior.
    allowance = _NEGLIGIBLE + _SCATTER**2 * len(lines)
    waiting, jittered = np.ones(len(peaks), dtype=bool), points
    for share in 3.0 ** -np.arange(4):
        moved = {name: values.copy() for name, values in points.items()}
        for at, line in enumerate(lines):
            moved[line.name][:, line.cells] += share * moves[:, at, None]
        fits = waiting & (graph.log_densities(moved).sum(axis=0) > peaks - allowance)
        jittered = {name: np.where(fits[:, None], moved[name], jittered[name]) for name in points}
        waiting &= ~fits
        if not waiting.any():
            break
    return jittered
