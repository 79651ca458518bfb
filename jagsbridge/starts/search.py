"""Valid, dispersed starting values.

Each chain first gets a calm point, close to the priors' centres, which is repaired until the data
are possible. It then moves as far towards a scattered point as the likelihood bears.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, Values
from jagsbridge.model.builtins.functions import with_rank
from jagsbridge.model.evaluate import Block, Scope
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.model.model import Model
from jagsbridge.model.order import Stage
from jagsbridge.starts.repair import Repair, faults

_DEEPEST_IN_ORDER = 100
_FRESH_TRIES = 3
# Not 0, so that no two values tie.
_LEAST_REACH = 1e-12


@dataclass(frozen=True)
class Starts:
    # For each chain, arrays with NaN for the cells that JAGS is not told.
    chains: list[Values]
    # Every parameter has a value, and the data are possible there.
    complete: bool = False
    # What stood in the way, to be told if JAGS finds no start either.
    obstacle: str = ""
    # The variables whose values we chose freely, so that a rewrite may choose better ones.
    chosen: frozenset[str] = frozenset()


def find_starts(model: Model, inits: list[Values], rng: Generator) -> Starts:
    if model.graph is None:
        return Starts(inits)
    try:
        with np.errstate(all="ignore"):
            return _search(model, model.graph, inits, rng)
    except NotImplementedError:
        return Starts(inits)


def _search(model: Model, graph: Graph, inits: list[Values], rng: Generator) -> Starts:
    n_chains, sampled, given = len(inits), graph.marks(graph.parameters), graph.point(inits)
    free = {name: np.isnan(values) & sampled[name] for name, values in given.items()}
    # The calm points and the scattered ones, in one pass.
    reach = np.repeat([_calm(model), 1.0], n_chains)[:, None]
    both = _scatter(graph, {name: np.vstack([values, values]) for name, values in given.items()}, reach, rng)
    point = {name: both[name][:n_chains].copy() for name in given}
    level = _fit_of(graph, point, n_chains)
    for chain in np.flatnonzero(np.isnan(level)):
        own = {name: values[chain] for name, values in point.items()}
        repair = Repair(graph, own, {name: cells[chain] for name, cells in free.items()}, rng)
        if not repair.run():
            obstacle = _obstacle(model, repair, inits[chain])
            if not _start_afresh(repair, {name: values[[chain]] for name, values in given.items()}, point):
                return Starts(inits, obstacle=obstacle)
    if np.isnan(level).any():
        level = _fit_of(graph, point, n_chains)
    continuous = {block.name for block in graph.parameters if not block.distribution.discrete}
    goal = {name: both[name][n_chains:] for name in given if name in continuous and free[name].any()}
    point = _disperse(graph, point, goal, level)
    told = {name for chain in inits for name, values in chain.items() if not np.isnan(values).all()}
    chains = [graph.chain(point, chain) for chain in range(n_chains)]
    return Starts(chains, complete=True, chosen=frozenset(given.keys() - told))


def _start_afresh(repair: Repair, given: Values, others: Values) -> bool:
    """Repair a point from the other chains' starts, and then from other places among the priors."""
    graph, n_others = repair.graph, len(next(iter(others.values())))
    is_valid = ~np.isnan(_fit_of(graph, others, n_others))
    repeated = {name: np.repeat(values, _FRESH_TRIES, axis=0) for name, values in given.items()}
    fresh = across_priors(
        graph, repeated, np.linspace(0, 1, _FRESH_TRIES), np.ones(_FRESH_TRIES, bool), repair.rng
    )
    tries = {name: np.vstack([others[name][is_valid][:1], fresh[name]]) for name in given}
    for attempt in range(len(next(iter(tries.values())))):
        for name, values in repair.point.items():
            values[repair.free[name]] = tries[name][attempt, repair.free[name]]
        if repair.run():
            return True
    return False


def across_priors(
    graph: Graph, given: Values, reach: FloatArray, is_wide: BoolArray, rng: Generator
) -> Values:
    """The parameters simulated from the model, once for each reach, which is from 0 to 1.

    Where `is_wide`, a prior with two bounds is taken at its word: 0 is its middle, and 1 its whole range.
    """
    values = _scatter(graph, given, np.maximum(reach, _LEAST_REACH)[:, None], rng, is_wide[:, None])
    shapes = {name: (len(reach), graph.known[name].shape[1]) for name in graph.parameter_cells}
    return {name: np.broadcast_to(values[name], shape).copy() for name, shape in shapes.items()}


def _calm(model: Model) -> float:
    """A distance from the centre that suits a coefficient of the largest datum, yet lets no values tie."""
    largest = max(
        (np.fmax.reduce(np.abs(found.values), None, initial=1) for found in model.data.values()), default=1
    )
    return float(np.clip(0.01 / largest, 1e-12, 1e-6))


def _scatter(
    graph: Graph, given: Values, reach: FloatArray, rng: Generator, is_wide: BoolArray | bool = False
) -> Values:
    values, owned = graph.known | given, set[str]()

    def sweep(blocks: Iterable[Block]) -> None:
        for block in blocks:
            scope = graph.scope(block, values)
            if not block.is_random:
                scope.store(scope.result(), owned)
            elif np.isnan(present := scope.outcome()).any():
                drawn = _sensible(scope, reach, rng, is_wide)
                scope.store(np.where(np.isnan(present), drawn, present), owned)

    for stage in graph.leading_to(graph.parameter_cells):
        if stage.depth <= _DEEPEST_IN_ORDER or not any(block.is_random for block in stage.blocks):
            sweep(stage.steps)
            continue
        # A long series would take a step per time, so every time starts as if it followed the first.
        first_steps = select(stage.blocks, _shallow(graph, stage))
        for _ in stage.blocks:
            sweep(first_steps)
        for name in stage.names & graph.parameter_cells.keys():
            first = values[name][:, np.argmax(~np.isnan(values[name][0]))]
            values[name] = np.where(np.isnan(values[name]), first[:, None], values[name])
            owned.add(name)
        sweep([block for block in stage.blocks if not block.is_random] * 2)
    return values


def _shallow(graph: Graph, stage: Stage) -> dict[str, BoolArray]:
    pairs = zip(stage.blocks, stage.levels, strict=True)
    return graph.marks(
        block.take(levels <= len(stage.blocks))
        for block, levels in pairs
        if (levels <= len(stage.blocks)).any()
    )


def _sensible(scope: Scope, reach: FloatArray, rng: Generator, is_wide: BoolArray | bool) -> FloatArray:
    """A draw from the prior, pulled in to about a unit from its centre: vague priors reach absurdly far.

    With `is_wide`, one that has two bounds is not pulled in.
    """
    distribution = scope.block.distribution
    drawn = scope.draw(rng, len(reach))
    if distribution.discrete or distribution.degenerate:
        return drawn
    arguments, lower, upper = scope.parameters()
    centre = distribution.typical(*arguments)
    if distribution.rank:
        cells = tuple(range(2, drawn.ndim))
        size, step = (np.abs(value).max(axis=cells, keepdims=True) for value in (centre, drawn - centre))
        pull = with_rank(reach, distribution.rank) * np.fmin(1, np.maximum(size, 1) / step) / 2
        return np.asarray(centre + pull * np.nan_to_num(drawn - centre))
    spread = np.abs(drawn - centre)
    low, high = distribution.bounds(arguments, lower, upper)
    middle = np.where((centre > low) & (centre < high), centre, drawn)
    ranging = middle + reach * (drawn - middle)
    # A prior such as dunif(0, 1000) says nothing for its middle, so 0 or 1 is taken where it is as plausible.
    neutral = np.where(low < 0, 0.0, 1.0) + 0 * centre
    loss = distribution.log_density(centre, arguments) - distribution.log_density(neutral, arguments)
    centre = np.where((loss < 2) & (low <= neutral - 1) & (high >= neutral + 1), neutral, centre)
    inward = np.fmin(np.fmin(1, (high - low) / 2), np.fmin(drawn - low, high - drawn))
    centre = np.where(centre <= low, low + inward, np.where(centre >= high, high - inward, centre))
    room = np.fmin(np.maximum(1, np.abs(centre) / 4), 0.8 * np.fmin(centre - low, high - centre))
    step = np.fmin(spread, room * rng.uniform(0.2, 1, drawn.shape)) * rng.choice([-1, 1], drawn.shape)
    return np.where(is_wide & np.isfinite(high - low), ranging, centre + reach * step)


def _fit_of(graph: Graph, point: Values, n_chains: int, changed: set[str] | None = None) -> FloatArray:
    """Each chain's log-likelihood, or NaN where the point is impossible. With `changed`, only their terms."""
    terms = [(1, block) for block in graph.observed] + [(0, block) for block in graph.parameters]
    if changed:
        terms = [term for term in terms if term[1].name in changed or changed & inputs_to([term[1]])]
    values = graph.complete(point, inputs_to(block for _, block in terms))
    total = np.zeros(n_chains)
    for weight, block in terms:
        fault, density = faults(graph.scope(block, values))
        total += np.where(fault.any(axis=1), np.nan, weight * density.sum(axis=1))
    return total


def _disperse(graph: Graph, point: Values, goal: Values, level: FloatArray) -> Values:
    """Move to the goal all at once or, in the chains that cannot bear that, variable by variable."""
    n_chains = len(level)
    allowance = 5 * (np.abs(level) + sum(block.size for block in graph.observed))

    def move(changes: Values, chains: BoolArray) -> None:
        point.update({name: np.where(chains[:, None], new, point[name]) for name, new in changes.items()})

    arrived = level - _fit_of(graph, point | goal, n_chains) <= allowance
    move(goal, arrived)
    for name in () if arrived.all() else goal:
        changed = {name}
        for stage in graph.formulas:
            if stage.parents & changed:
                changed |= stage.names
        before, waiting = _fit_of(graph, point, n_chains, changed), ~arrived
        for values in _compromises(point[name], goal[name]):
            loss = before - _fit_of(graph, point | {name: values}, n_chains, changed)
            move({name: values}, taken := waiting & (loss <= allowance))
            allowance = np.where(taken, allowance - loss, allowance)
            if not (waiting := waiting & ~taken).any():
                break
    return point


def _compromises(near: FloatArray, far: FloatArray) -> Iterator[FloatArray]:
    yield far
    if far.shape[1] > 1 and (np.abs(far - near) > 0).all():
        # Keeping the cells' order lets thresholds spread out.
        yield np.take_along_axis(np.sort(far), near.argsort(axis=1).argsort(axis=1), 1)
    for share in np.logspace(-1, -6, 6):
        yield near + share * (far - near)


def _obstacle(model: Model, repair: Repair, inits: Values) -> str:
    block, instances, blamed = repair.remaining()
    cells = block.target[instances, 0]
    value = repair.graph.complete(repair.as_draw())[block.name][0, cells[0]]
    chosen = sorted(blamed & inits.keys())
    remedy = (
        f"Change the initial values of {', '.join(chosen)}, or leave them out to have them chosen."
        if chosen
        else "Check that the priors allow this value, or pass `inits` that do."
    )
    return (
        f"{model.at(block)}: {block.name} is {value:g}{model.within(block.name, cells[0])}, which is "
        "impossible, or has invalid parameters, at every starting point tried. "
        f"{remedy}{model.others(block.name, cells)}"
    )
