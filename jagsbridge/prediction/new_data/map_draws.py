"""A fit's draws, carried over to the model of new data."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, Cells, CellValues, IntArray, Masks, Values
from jagsbridge.bugs.tree import names_in
from jagsbridge.errors import DataError
from jagsbridge.model.axes import Axis
from jagsbridge.model.binding import rebind
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.prediction.new_data.align_inputs import unseen_error
from jagsbridge.prediction.new_data.bind import NewData
from jagsbridge.prediction.new_data.given import check_shape
from jagsbridge.prediction.new_data.intervention import Intervention
from jagsbridge.prediction.new_data.layout import overlap
from jagsbridge.structure.effects import is_random_effect


def carried(sample: Sample, data: NewData, new: Model, wanted: Cells, rng: Generator) -> Sample:
    """The draws that the new model shares with the fit, and a graph of the steps from those to `wanted`."""
    old, graph = sample.graph, new.graph_for("Prediction")
    origins = {name: _origins(name, data, new) for name in graph.shapes if name in old.shapes}
    given = {name: _given_cells(name, data, graph) for name in data.node_values if name in origins}
    # A cell that no observation informed, such as that of an unused level, holds only draws from its prior.
    informed = data.layout.informed
    is_random, is_fitted = graph.masks(plate for plate in graph.plates if plate.is_random), graph.masks()
    for name in origins.keys() - data.predicted - data.renewed:
        is_fitted[name] = is_random[name] & informed[name][origins[name]] & (origins[name] >= 0)

    intervention = _intervention(data, new, origins, given, is_fitted)
    stale = intervention.stale_responses()
    graph = _without_values(new, stale)
    is_latent = graph.masks(graph.latent)
    variables = _statistics(sample, data, is_latent.keys(), rng)
    is_drawn = {name: mask & (name not in variables) for name, mask in is_latent.items()}
    for name in origins:
        is_kept = is_latent[name] & intervention.is_fitted[name] & ~stale[name]
        is_drawn[name] &= ~is_kept & ~intervention.is_set[name]
        if (cells := np.flatnonzero(is_kept)).size:
            variables[name] = CellDraws(cells, sample.variables[name].of(origins[name][cells]))

    roots = graph.masks()
    for name, cells in wanted.items():
        roots[name][cells] = True
    formulas = [plate for plate in graph.plates if not plate.is_random]
    graph = replace(graph, plates=[*formulas, *select(graph.latent, is_drawn)])
    is_needed = graph.ancestry(roots, by_step=True)
    intervention.check(is_needed, is_drawn)
    for name in origins.keys() & old.parameter_cells.keys() - data.renewed:
        unknown = is_drawn[name] & is_needed[name] & ~_can_be_drawn(name, origins[name], data)
        if unknown.any() and data.varied is None:
            raise _no_effect_error(name, np.flatnonzero(unknown), data, new)
        is_needed[name] &= ~unknown
    graph = replace(graph, plates=select(graph.plates, is_needed))
    return _with_values(Sample(graph, sample.n_chains, sample.draws, variables), given)


def _intervention(
    data: NewData, new: Model, origins: Cells, given: CellValues, is_fitted: Masks
) -> Intervention:
    """The cells that the new data set and change, found by comparing their values with the fit's."""
    graph, layout = new.graph_for("Prediction"), data.layout
    is_set, is_changed = graph.masks(), graph.masks()
    inputs = origins.keys() & new.data.keys() - layout.limits.keys() - data.predicted
    for name, values in ({name: graph.known[name][0] for name in inputs} | given).items():
        before = layout.graph.known[name][0, origins[name]]
        has_value = ~np.isnan(values)
        is_set[name] = has_value & (name in layout.supplied)
        # The typical values beside a grid are no request for change.
        if data.varied is None:
            is_changed[name] = has_value & (origins[name] >= 0) & ~np.isclose(values, before, 1e-9, atol=0)
    for name, cells in (data.varied or {}).items():
        is_set[name][cells] = is_changed[name][cells] = True
    is_fitted = {name: mask & ~is_set[name] for name, mask in is_fitted.items()}
    return Intervention(layout, graph, is_set, is_changed, is_fitted)


def _without_values(model: Model, cells: Masks) -> Graph:
    """The model's graph, with the flagged cells of its data missing."""
    blanked = {name: found.without(cells[name]) for name, found in model.data.items() if cells[name].any()}
    if blanked:
        model = rebind(model.source, model.axes.program, model.data | blanked)
    return model.graph_for("Prediction")


def _can_be_drawn(name: str, origins: IntArray, data: NewData) -> BoolArray:
    """For each cell, whether its prior stands for a population, or the model itself projects it forwards."""
    graph, layout = data.layout.graph, data.layout
    priors = graph.priors_of(name)
    if name in data.model.responses or priors[0].distribution.discrete or is_random_effect(graph, priors):
        return np.ones(len(origins), dtype=bool)
    return (origins >= 0) & (not layout.steps.isdisjoint(layout.axes_of(name)))


def _given_cells(name: str, data: NewData, graph: Graph) -> np.ndarray:
    """The value that the new data give for each of a node's cells, or NaN."""
    values, shape = data.layout.supplied[name].values, graph.shapes[name]
    if values.ndim:
        check_shape(name, data.node_values[name], shape)
    return np.broadcast_to(values, shape).ravel()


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
    if not statistics:
        return {}
    fitted = _with_values(sample, _given_to_fitted_cells(data))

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
    for name in data.node_values.keys() - (data.varied or {}).keys():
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
            f"`{name}` a value or a prior with parameters, or ask in `var_names` for nodes that do not "
            "depend on it."
        )
    return unseen_error(name, [_level(new, name, cell) for cell in cells.tolist()])


def _level(model: Model, name: str, cell: int) -> str:
    positions = np.unravel_index(cell, model.shapes[name])
    return " by ".join(model.label(name, axis, int(at)) for axis, at in enumerate(positions))


def _origins(name: str, data: NewData, new: Model) -> IntArray:
    """For each of a variable's new cells, the fit's cell that is the same thing, or -1."""
    shape = data.model.shapes[name]
    cells = np.arange(np.prod(shape, dtype=np.intp)).reshape(shape)
    if not shape or len(shape) != len(new.shapes[name]):
        return np.full(np.prod(new.shapes[name], dtype=np.intp), 0 if new.shapes[name] == shape else -1)
    positions = [_positions((name, axis), data, new) for axis in range(len(shape))]
    # A last slice of -1 on each axis serves the position -1.
    return np.pad(cells, (0, 1), constant_values=-1)[np.ix_(*positions)].ravel()


def _positions(axis: Axis, data: NewData, new: Model) -> IntArray:
    """For each new position on the axis, the old one that is the same thing, or -1."""
    old_length, new_length = (model.shapes[axis[0]][axis[1]] for model in (data.model, new))
    before, after = (model.axes.labels.get(axis) for model in (data.model, new))
    if before is not None and after is not None and before.is_unique and len(after) >= new_length:
        return before[:old_length].get_indexer(after[:new_length])
    positions = np.arange(new_length)
    return np.where((positions < old_length) & (axis not in data.layout.cases), positions, -1)
