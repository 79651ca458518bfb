"""The grid of an effect, and the node's draws at each of its points."""

import math

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Cells, FloatArray, IntArray
from jagsbridge.bugs.tree import ancestors_of
from jagsbridge.memory import check_room
from jagsbridge.model.binding import plain
from jagsbridge.model.graph import inputs_to
from jagsbridge.posterior.draws import Sample
from jagsbridge.prediction.effects.inputs import EffectInputs
from jagsbridge.prediction.effects.ties import check_ties
from jagsbridge.prediction.means import means_over
from jagsbridge.prediction.new_data.bind import bind_new_data
from jagsbridge.prediction.new_data.given import source_of, statements_of
from jagsbridge.prediction.new_data.map_draws import carry_draws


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
    cells = _cells_at(inputs, places)
    distinct = np.unique(cells[cells >= 0])

    varied: Cells = {}
    for name, own, _ in grid:
        varied[name] = np.union1d(varied.get(name, own), own)
    data = bind_new_data(
        inputs.model, plain(inputs.held), [inputs.node], rng, varied, frozenset(inputs.averaged)
    )
    sample = carry_draws(sample, data, {inputs.node: distinct}, rng)
    grid += [(source_of(name), own, codes) for name, own, codes in grid]
    draws = means_over(grid, sample, data.model, inputs.node, distinct)
    return np.where(cells[:, None] >= 0, draws[points, distinct.searchsorted(cells)], np.nan)


def _cells_at(inputs: EffectInputs, places: IntArray) -> IntArray:
    """For each point, the first of the node's cells that the model defines there; or -1."""
    graph = inputs.layout.graph
    node = inputs.node
    cells = np.flatnonzero(inputs.grid.mask([inputs.inside]).ravel() & graph.masks(graph.plates)[node])
    for setting in inputs.settings.values():
        if setting.axis is not None:
            cells = cells[np.isin(np.unravel_index(cells, inputs.grid.shape)[setting.axis], setting.codes)]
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
