"""A fit's draws, carried over to the model of new data."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import CellValues, FloatArray, IntArray, Values
from jagsbridge.bugs.tree import names_in
from jagsbridge.errors import DataError
from jagsbridge.model.axes import Axis
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.prediction.new_data.align_inputs import unseen_error
from jagsbridge.prediction.new_data.bind import NewData
from jagsbridge.prediction.new_data.fitted_statistics import Statistic
from jagsbridge.prediction.new_data.given import check_shape
from jagsbridge.prediction.new_data.layout import overlap
from jagsbridge.structure.effects import is_random_effect


def carried(sample: Sample, data: NewData, new: Model, rng: Generator) -> Sample:
    """The draws of the cells that the new model shares with the old. The others are left to their priors."""
    graph = new.graph_for("Prediction")
    latent = graph.masks(graph.latent)
    needed = graph.ancestry(graph.masks(plate for plate in graph.plates if plate.name in data.wanted))
    variables = _statistics(sample, data, latent.keys(), rng)
    for name in sample.graph.parameter_cells.keys() & latent.keys() - data.predicted:
        if not latent[name].any():
            continue
        draws = sample.variables[name]
        columns = _columns(name, draws, data, new)
        is_free = np.isnan(_given_cells(name, data, graph))
        lacking = np.flatnonzero(latent[name] & needed[name] & is_free & (columns < 0))
        if len(lacking) and not _has_population(data.model, sample.graph, name):
            raise _no_effect_error(name, lacking, data, new)
        cells = np.flatnonzero(latent[name] & (columns >= 0))
        variables[name] = CellDraws(cells, draws.draws[..., columns[cells]])
    given = {name: _given_cells(name, data, graph) for name in data.node_values.keys() & latent.keys()}
    return _with_values(Sample(graph, sample.n_chains, sample.draws, variables), given)


def _has_population(model: Model, graph: Graph, name: str) -> bool:
    """Whether new cells may be drawn from the prior: those of a missing value, a state or a random effect."""
    priors = graph.priors_of(name)
    return name in model.responses or priors[0].distribution.discrete or is_random_effect(graph, priors)


def _given_cells(name: str, data: NewData, graph: Graph) -> FloatArray:
    """The value that the new data give for each of a variable's cells, or NaN."""
    if name not in data.node_values:
        return np.full(graph.known[name].shape[1], np.nan)
    check_shape(name, data.node_values[name], graph.shapes[name])
    return data.node_values[name].values.ravel()


def _with_values(sample: Sample, given: CellValues) -> Sample:
    """The sample with the cells that are not NaN in `given` fixed at those values."""
    if not given:
        return sample
    graph, variables = sample.graph, dict(sample.variables)
    known, masks = dict(graph.known), graph.masks(graph.plates)
    for name, values in given.items():
        is_free = np.isnan(values)
        known[name] = np.where(is_free, known[name], values)
        masks[name] = is_free
        if name in variables:
            cells, draws = variables[name].cells, variables[name].draws
            variables[name] = CellDraws(cells, np.where(is_free[cells], draws, values[cells]))
    graph = replace(graph, known=known, plates=select(graph.plates, masks))
    return replace(sample, graph=graph, variables=variables)


def _statistics(sample: Sample, data: NewData, used: Collection[str], rng: Generator) -> dict[str, CellDraws]:
    """Each draw's value of the held statistics, over the fitted cases and groups."""
    statistics = {name: found for name, found in data.frozen.drawn.items() if name in used}
    return (
        statistic_draws(statistics, _with_values(sample, _given_to_fitted_cells(data)), rng)
        if statistics
        else {}
    )


def statistic_draws(
    statistics: Mapping[str, Statistic], fitted: Sample, rng: Generator
) -> dict[str, CellDraws]:
    if not statistics:
        return {}

    def tables(values: Values, _: int) -> Values:
        return {
            name: statistic.table(fitted.graph.scope(statistic.plate, values).value(statistic.expression))
            for name, statistic in statistics.items()
        }

    read = names_in(*(statistic.expression for statistic in statistics.values()))
    draws = fitted.gather(read, tables, rng)
    return {name: CellDraws(np.arange(found.shape[2]), found) for name, found in draws.items()}


def _given_to_fitted_cells(data: NewData) -> CellValues:
    """The given values that apply to the fit's own cells, with NaN elsewhere.

    With `u` set to 0, `u - mean(u)` is 0 too. Values for new cases say nothing of the fitted ones.
    """
    given = {}
    for name in data.node_values:
        values, shape = data.layout.supplied[name].values, data.model.shapes[name]
        if not values.ndim:
            given[name] = np.full(shape, values).ravel()
        elif data.layout.cases.isdisjoint(data.layout.axes_of(name)):
            shared, cells = overlap(values.shape, shape), np.full(shape, np.nan)
            cells[shared] = values[shared]
            given[name] = cells.ravel()
    return given


def _no_effect_error(name: str, cells: IntArray, data: NewData, new: Model) -> DataError:
    if any(axis[0] == name and axis not in new.axes.rows for axis in data.layout.cases):
        return DataError(
            f"The rows of new_data have no labels, so they are new cases. But `{name}` is a fixed effect of "
            "each fitted case, with no population to draw a new one from. To predict for fitted cases, "
            "label the rows alike in the fit's data and in new_data. For new ones, give "
            f"`{name}` a prior with parameters, or ask in `var_names` for nodes that do not depend on it."
        )
    return unseen_error(name, [_level(new, name, cell) for cell in cells.tolist()])


def _level(model: Model, name: str, cell: int) -> str:
    positions = np.unravel_index(cell, model.shapes[name])
    return " by ".join(model.label(name, axis, int(at)) for axis, at in enumerate(positions))


def _columns(name: str, draws: CellDraws, data: NewData, new: Model) -> IntArray:
    """For each new cell, the column of `draws` that is the same parameter, or -1."""
    old = data.model
    column = np.full(old.shapes[name], -1)
    column.flat[draws.cells] = np.arange(len(draws.cells))
    # A cell that no observation informed, such as that of an unused level, holds only draws from its prior.
    column.flat[np.flatnonzero(~old.graph_for("Prediction").informative[name])] = -1
    if not column.ndim:
        return column.ravel()
    origins = [_origins((name, axis), data, new) for axis in range(column.ndim)]
    # A last slice of -1 on each axis serves the origin -1.
    return np.pad(column, (0, 1), constant_values=-1)[np.ix_(*origins)].ravel()


def _origins(axis: Axis, data: NewData, new: Model) -> IntArray:
    """For each new position on the axis, the old one that is the same thing, or -1."""
    old_length, new_length = (model.shapes[axis[0]][axis[1]] for model in (data.model, new))
    before, after = (model.axes.labels.get(axis) for model in (data.model, new))
    if before is not None and after is not None and before.is_unique and len(after) >= new_length:
        return before[:old_length].get_indexer(after[:new_length])
    positions = np.arange(new_length)
    return np.where((positions < old_length) & (axis not in data.layout.cases), positions, -1)
