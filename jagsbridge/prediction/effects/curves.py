"""A node's draws over a grid of inputs, for a typical case or averaged over the fitted ones."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from jagsbridge.arrays import Cells, FloatArray, IntArray, Masks, Values
from jagsbridge.bugs.tree import Name, ancestors_of, calls_in, inputs_of, names_in, walk
from jagsbridge.errors import ModelError
from jagsbridge.memory import check_room
from jagsbridge.model.builtins.moments import has_moments, is_categorical, moments
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.model.labels import label_text
from jagsbridge.model.model import Model
from jagsbridge.model.reading import plain
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.prediction.effects.average import drawn_at, spread_shares
from jagsbridge.prediction.effects.inputs import EffectInputs, check_ties
from jagsbridge.prediction.new_data.bind import bind_new_data
from jagsbridge.prediction.new_data.draws import carry_draws
from jagsbridge.prediction.new_data.inputs import source_of, statements_of

# A variable, some of its cells, and the value that they get at each point of the grid.
type Column = tuple[str, IntArray, FloatArray]

_NUMBERS_PER_BATCH = 2**22
_NUMBERS_IN_CACHE = 2**18
# At each draw, an average takes about this many rows with new random effects, within these repeats of each.
_NEW_CASES = 1000
_REPEATS = (4, 64)
_TESTS = ("==", "!=", "<", "<=", ">", ">=", "equals", "step")


def curves(inputs: EffectInputs, sample: Sample, rng: Generator) -> FloatArray:
    """The node's draws at each point of the effect's grid, as (points, draws), `along` changing fastest."""
    check_ties(inputs)
    shape = [len(setting.codes) for setting in inputs.varied]
    check_room(8 * sample.n_chains * math.prod(shape), len(sample.draws))
    places = np.indices(shape).reshape(len(shape), -1)
    # An input needs a prediction for each of its values. A dimension only says which cell to read.
    is_input = np.array([setting.axis is None for setting in inputs.varied])
    _, firsts, points = np.unique(places * is_input[:, None], axis=1, return_index=True, return_inverse=True)
    set_at = [*zip(inputs.varied, places, strict=True), *((found, places[-1]) for found in inputs.followers)]
    grid = [(found.name, found.cells, found.codes[at[firsts]]) for found, at in set_at if found.name]
    cells, weights, rows = _weights(inputs, places)

    varied: Cells = {}
    for name, own, _ in grid:
        varied[name] = np.union1d(varied.get(name, own), own)
    data = bind_new_data(
        inputs.model, plain(inputs.held), [inputs.node], rng, varied, frozenset(inputs.averaged)
    )
    sample = carry_draws(sample, data, {inputs.node: cells}, rng)
    grid += [(source_of(name), own, codes) for name, own, codes in grid]
    draws = _means_over(grid, sample, data.model, inputs, cells, weights, rng)
    return np.where(rows[:, None] >= 0, draws[points, rows], np.nan)


def held_still(inputs: EffectInputs) -> str:
    """Where all else is held: the inputs, and the node's position on each axis whose cells differ."""
    [cell] = _cells_at(inputs, _defined_cells(inputs), np.zeros((len(inputs.varied), 1), np.intp))
    varied = {setting.axis for setting in inputs.varied}
    allowed = np.argwhere(inputs.grid.mask([inputs.inside]).reshape(inputs.grid.shape))
    effects = (inputs.needed & inputs.layout.graph.parameter_cells.keys()) - inputs.averaged
    parts = []
    for axis, length in enumerate(inputs.grid.shape):
        has_effects = not inputs.average and effects & inputs.layout.variables_along((inputs.node, axis))
        differs = has_effects or not inputs.is_population((inputs.node, axis))
        if differs and np.ptp(allowed[:, axis]) and cell >= 0 and axis not in varied:
            dim, labels = Labeller(inputs.model).coordinate(inputs.node, axis, np.arange(length))
            parts.append(f"{dim} = {label_text(labels[np.unravel_index(cell, inputs.grid.shape)[axis]])}")
    return ", ".join(filter(None, [*parts, inputs.description()]))


def _weights(inputs: EffectInputs, places: IntArray) -> tuple[IntArray, csr_array, IntArray]:
    """Return the node's cells that are read, the weights of some means of them, and each point's mean or -1.

    A mean is of one cell or, for an average, of all that differ from it only in their case or group.
    """
    defined = _defined_cells(inputs)
    firsts = _cells_at(inputs, defined, places)
    named = {setting.axis for setting in inputs.settings.values()}
    shape = inputs.grid.shape
    pooled = [
        axis
        for axis in range(len(shape))
        if inputs.average and axis not in named and inputs.is_population((inputs.node, axis))
    ]
    numbers = np.arange(math.prod(shape)).reshape(shape)
    keys = np.broadcast_to(numbers.min(axis=tuple(pooled), keepdims=True), shape).ravel()
    wanted = np.unique(keys[firsts[firsts >= 0]])
    cells = defined[np.isin(keys[defined], wanted)]
    means = wanted.searchsorted(keys[cells])
    shares = 1 / np.bincount(means)[means]
    weights = csr_array((shares, (means, np.arange(len(cells)))), (len(wanted), len(cells)))
    return cells, weights, np.where(firsts >= 0, wanted.searchsorted(keys[firsts]), -1)


def _defined_cells(inputs: EffectInputs) -> IntArray:
    """Return the node's cells that the model defines, and that its subscripts and the settings allow."""
    graph = inputs.layout.graph
    cells = np.flatnonzero(inputs.grid.mask([inputs.inside]).ravel() & graph.masks(graph.plates)[inputs.node])
    for setting in inputs.settings.values():
        if setting.axis is not None:
            cells = cells[np.isin(np.unravel_index(cells, inputs.grid.shape)[setting.axis], setting.codes)]
    return cells


def _cells_at(inputs: EffectInputs, cells: IntArray, places: IntArray) -> IntArray:
    """For each point, the first of the cells that lies there; or -1."""
    graph = inputs.layout.graph
    node = inputs.node
    # A series' first cell often has a formula of its own, with no covariate in it.
    names = {setting.name for setting in inputs.varied} - {""}
    statements = statements_of(inputs.model)
    own = (plate for plate in graph.plates if plate.name == node)
    responds = graph.masks(plate for plate in own if names <= ancestors_of(inputs_to([plate]), statements))
    cells = cells[np.argsort(~responds[node][cells], kind="stable")][::-1]

    wanted = {
        found.axis: found.codes[at].astype(int)
        for found, at in zip(inputs.varied, places, strict=True)
        if found.axis is not None
    }
    positions = np.unravel_index(cells, inputs.grid.shape or 1)
    # The last cell to be written to each place stays there.
    table = np.full([1, *(inputs.grid.shape[axis] for axis in wanted)], -1)
    table[0 * cells, *(positions[axis] for axis in wanted)] = cells
    return np.asarray(table[0 * places[0], *wanted.values()])


def _means_over(
    grid: Sequence[Column],
    sample: Sample,
    model: Model,
    inputs: EffectInputs,
    cells: IntArray,
    weights: csr_array,
    rng: Generator,
) -> FloatArray:
    """The draws of weighted means of the node's cells at each grid point, as (points, means, draws)."""
    node = inputs.node
    roots = sample.graph.masks()
    roots[node][cells] = True
    graph, used = _extract(sample.graph, roots)
    # The mean of a function is not the function of a mean, so an average draws all that is read further on.
    drawn = inputs_to(plate for plate in graph.plates if not (plate.is_random and plate.distribution.censors))
    drawn = drawn & {plate.name for plate in graph.plates if plate.is_random} if inputs.average else set()
    _check_means(model, graph, drawn)
    variables = {}
    for name in sample.variables.keys() & used.keys():
        has_draws = np.isin(used[name], sample.variables[name].cells)
        draws = sample.variables[name].of(used[name][has_draws])
        variables[name] = CellDraws(np.flatnonzero(has_draws), draws)
    sample = replace(sample, graph=graph, variables=variables)
    columns = [(name, np.isin(used[name], own), points) for name, own, points in grid if name in used]

    # What does not depend on the grid, such as a long recursion, is evaluated only once.
    varying = {name for name, _, _ in columns}
    fixed_steps: list[Plate] = []
    varying_steps: list[Plate] = []
    for stage in graph.stages:
        if stage.parents & varying:
            varying |= stage.names
        (varying_steps if stage.parents & varying else fixed_steps).extend(stage.steps)

    results = np.empty((len(grid[0][2]) if grid else 1, weights.shape[0], len(sample)))
    positions = used[node].searchsorted(cells)
    n_repeats = int(np.clip(_NEW_CASES // len(cells), *_REPEATS)) if drawn else 1
    numbers = _NUMBERS_IN_CACHE if inputs.average else _NUMBERS_PER_BATCH
    step = 1 + numbers // (n_repeats * sum(map(len, used.values())))
    for rows in np.split(np.arange(len(sample)), range(step, len(sample), step)):
        shares = {
            plate: spread_shares(len(rows), n_repeats, plate.target.shape, rng)
            for plate in (*fixed_steps, *varying_steps)
            if plate.is_random and plate.name in drawn
        }
        fixed = _evaluated(graph, fixed_steps, graph.known | sample.values(rows.repeat(n_repeats)), shares)
        for point, result in enumerate(results):
            values = dict(fixed)
            for name, is_set, points in columns:
                values[name] = np.where(is_set, points[point], values[name])
            found = _evaluated(graph, varying_steps, values, shares)[node]
            means = weights @ (found if len(cells) == found.shape[1] else found[:, positions]).T
            repeats = np.broadcast_to(means, (len(means), len(rows) * n_repeats))
            result[:, rows] = repeats.reshape(len(means), len(rows), n_repeats).mean(axis=2)
    return results


def _evaluated(graph: Graph, steps: list[Plate], values: Values, shares: dict[Plate, FloatArray]) -> Values:
    """Evaluate the steps into `values`. A stochastic node is drawn if it has shares, and else at its mean."""
    owned: set[str] = set()
    for plate in steps:
        scope = graph.scope(plate, values)
        if not plate.is_random:
            scope.store(scope.result(), owned)
        elif plate in shares:
            scope.store(drawn_at(scope, shares[plate]), owned)
        elif plate.distribution.censors:
            scope.store(_mean_interval(graph, plate, values), owned)
        else:
            scope.store(moments(plate.family, *scope.parameters())[0], owned)
    return values


def _censored_by(graph: Graph, interval: Plate) -> Plate | None:
    """The instances of the node that a `dinterval` censors, in the same order; None if there are none."""
    value = interval.stochastic.arguments[0]
    if not isinstance(value, Name) or value not in interval.cells:
        return None
    for plate in graph.plates:
        if plate.name == value.text and plate.is_random and plate.distribution.cdf:
            instances = graph.instances_by_cell(plate)[interval.cells[value]]
            if (instances >= 0).all():
                return plate.take(instances)
    return None


def _mean_interval(graph: Graph, interval: Plate, values: Values) -> FloatArray:
    """The mean of `dinterval(t, cuts)`, which is the sum over the cuts of P(t > cut)."""
    censored = _censored_by(graph, interval)
    assert censored
    parameters = graph.scope(censored, values).parameters()
    cuts = np.moveaxis(graph.scope(interval, values).parameters()[0][1], 2, 0)
    beyond = [censored.distribution.log_mass_of_interval(cut, np.inf, *parameters) for cut in cuts]
    return np.asarray(np.exp(beyond).sum(axis=0))


def _check_means(model: Model, graph: Graph, drawn: set[str]) -> None:
    """Refuse a node that has no mean, and a test of a count that is at its mean, as in `z == 1`."""
    tests = (call for plate in graph.plates for call in calls_in(plate.relation) if call.function in _TESTS)
    tested = ancestors_of(names_in(*tests), model.program.model, through_random=False)
    for plate in graph.latent:
        if plate.name in drawn or (plate.distribution.censors and _censored_by(graph, plate)):
            continue
        has_mean = has_moments(plate.family) and not is_categorical(plate.distribution)
        if not has_mean or (plate.distribution.discrete and plate.name in tested):
            problem = "is compared with a number, so its mean cannot be used" if has_mean else "has no mean"
            raise ModelError(
                f"{model.at(plate)}: `{plate.name}` {problem}. Ask for one of its parameters as the node, or "
                "give it a value in `at`."
            )


def _extract(graph: Graph, roots: Masks) -> tuple[Graph, Cells]:
    """The graph that leads to the roots, with its cells numbered anew; and the old number of each."""
    masks = graph.ancestry(roots)
    plates = select(graph.plates, masks)
    for plate in plates:
        masks[plate.name][plate.target] = True
        for part in walk(*inputs_of(plate.relation)):
            # A reference that is located at each draw, or only measured, needs its whole array.
            if isinstance(part, Name) and part not in plate.cells and part.text not in plate.counters:
                masks[part.text][:] = True
    cells = {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any()}
    renumbered = []
    for plate in plates:
        located = {part: cells[part.text].searchsorted(old) for part, old in plate.cells.items()}
        reads = [(part, cells[part.text].searchsorted(old)) for part, old in plate.reads]
        renumbered.append(replace(plate, cells=located, reads=reads))
    known = {name: graph.known[name][:, used] for name, used in cells.items()}
    return Graph(graph.shapes, known, renumbered), cells
