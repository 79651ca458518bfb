"""A fit's draws, carried over to the model of new data.

All that depends on a value in the new data is computed or drawn again, or else the request is refused.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, Cells, CellValues, IntArray, Masks, Values
from jagsbridge.bugs.tree import names_in
from jagsbridge.errors import DataError, listing, warn
from jagsbridge.model.axes import Axis
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.model import Model
from jagsbridge.model.reading import rebind
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.prediction.new_data.bind import NewData
from jagsbridge.prediction.new_data.inputs import check_shape, unseen_error
from jagsbridge.prediction.new_data.layout import NewLayout, overlap
from jagsbridge.structure.latent import is_random_effect


def carry_draws(sample: Sample, data: NewData, wanted: Cells, rng: Generator) -> Sample:
    """The draws that the new model shares with the fit, and a graph of the steps from those to `wanted`."""
    shapes = data.model.graph_for("Prediction").shapes
    origins = {name: _origins(name, data) for name in shapes if name in sample.graph.shapes}
    given = {name: _given_cells(name, data.layout, shapes[name]) for name in data.given if name in origins}
    intervention = _intervention(data, origins, given)
    stale = intervention.stale_responses()
    graph = _without_values(data.model, stale)

    # Each unknown cell gets the fit's draws, is set by the new data, or is drawn anew.
    is_drawn = graph.masks(graph.latent)
    variables = _statistic_draws(sample, data, is_drawn.keys(), rng)
    for name in variables:
        is_drawn[name][:] = False
    for name in origins:
        is_carried = is_drawn[name] & intervention.is_fitted[name] & ~stale[name]
        is_drawn[name] &= ~is_carried & ~intervention.is_set[name]
        if (cells := np.flatnonzero(is_carried)).size:
            variables[name] = CellDraws(cells, sample.variables[name].of(origins[name][cells]))

    graph, is_needed = _steps_to(wanted, graph, is_drawn)
    intervention.check(is_needed, is_drawn)
    for name in origins.keys() & sample.graph.parameter_cells.keys() - data.renewed:
        is_needed[name] &= ~_unknown_effects(name, is_drawn[name] & is_needed[name], origins[name], data)
    graph = replace(graph, plates=select(graph.plates, is_needed))
    return _with_values(Sample(graph, sample.n_chains, sample.draws, variables), given)


def _steps_to(wanted: Cells, graph: Graph, is_drawn: Masks) -> tuple[Graph, Masks]:
    """The graph of only formulas and drawn cells, and the cells that `wanted` depends on within it."""
    formulas = [plate for plate in graph.plates if not plate.is_random]
    graph = replace(graph, plates=[*formulas, *select(graph.latent, is_drawn)])
    roots = graph.masks()
    for name, cells in wanted.items():
        roots[name][cells] = True
    return graph, graph.ancestry(roots, by_step=True)


def _intervention(data: NewData, origins: Cells, given: CellValues) -> Intervention:
    """Find the cells that the new data set and change, by comparing their values with the fit's."""
    graph = data.model.graph_for("Prediction")
    layout = data.layout
    is_set = graph.masks()
    is_changed = graph.masks()
    is_fitted = graph.masks()
    inputs = origins.keys() & data.model.data.keys() - layout.limits.keys() - data.predicted
    for name, values in ({name: graph.known[name][0] for name in inputs} | given).items():
        before = layout.graph.known[name][0, origins[name]]
        has_value = ~np.isnan(values)
        is_set[name] = has_value & (name in layout.supplied)
        # The typical values beside a grid are no request for change.
        if data.varied is None:
            is_changed[name] = has_value & (origins[name] >= 0) & ~np.isclose(values, before, 1e-9, atol=0)
    for name, cells in (data.varied or {}).items():
        is_set[name][cells] = is_changed[name][cells] = True
    is_random = graph.masks(plate for plate in graph.plates if plate.is_random)
    for name in origins.keys() - data.predicted - data.renewed:
        # A cell that no observation informed, such as that of an unused level, has only draws of its prior.
        is_informed = layout.informed[name][origins[name]] & (origins[name] >= 0)
        is_fitted[name] = is_random[name] & is_informed & ~is_set[name]
    return Intervention(layout, graph, is_set, is_changed, is_fitted)


def _without_values(model: Model, cells: Masks) -> Graph:
    """The model's graph, with the flagged cells of its data missing."""
    blanked = {name: found.without(cells[name]) for name, found in model.data.items() if cells[name].any()}
    if blanked:
        model = rebind(model.source, model.axes.program, model.data | blanked)
    return model.graph_for("Prediction")


def _unknown_effects(name: str, is_drawn: BoolArray, origins: IntArray, data: NewData) -> BoolArray:
    """Flag the cells that are to be drawn, but have no population to draw from and are no forecast either.

    On an effect's grid they stay undefined. For `predict` they raise a DataError.
    """
    layout = data.layout
    new = data.model
    priors = layout.graph.priors_of(name)
    if (
        name in layout.model.responses
        or priors[0].distribution.discrete
        or is_random_effect(layout.graph, priors)
    ):
        return np.zeros_like(is_drawn)
    is_unknown = is_drawn & (origins < 0) if layout.has_steps(name) else is_drawn
    if data.varied is not None or not is_unknown.any():
        return is_unknown
    if any(axis[0] == name and axis not in new.axes.rows for axis in layout.cases):
        raise DataError(
            f"The rows of new_data have no labels, so they are new cases. But `{name}` is a fixed effect of "
            "each fitted case, with no population to draw a new one from. To predict for fitted cases, "
            "label the rows alike in the fit's data and in new_data. For new ones, give "
            f"`{name}` a value or a prior with parameters, or ask in `var_names` for nodes that do not "
            "depend on it."
        )
    places = np.argwhere(is_unknown.reshape(new.shapes[name])).tolist()
    raise unseen_error(
        name, [" by ".join(new.label(name, *at) for at in enumerate(place)) for place in places]
    )


def _given_cells(name: str, layout: NewLayout, shape: tuple[int, ...]) -> np.ndarray:
    """The value that the new data give for each of a node's cells, or NaN."""
    values = layout.supplied[name].values
    if values.ndim:
        check_shape(name, layout.supplied[name], shape)
    return np.broadcast_to(values, shape).ravel()


def _with_values(sample: Sample, given: CellValues) -> Sample:
    """The sample with the cells that are not NaN in `given` fixed at those values."""
    if not given:
        return sample
    graph = sample.graph
    variables = dict(sample.variables)
    known = dict(graph.known)
    masks = graph.masks(graph.plates)
    for name, values in given.items():
        is_free = np.isnan(values)
        known[name] = np.where(is_free, known[name], values)
        masks[name] = is_free
        if name in variables:
            cells = variables[name].cells
            draws = variables[name].draws
            variables[name] = CellDraws(cells, np.where(is_free[cells], draws, values[cells]))
    graph = replace(graph, known=known, plates=select(graph.plates, masks))
    return replace(sample, graph=graph, variables=variables)


def _statistic_draws(
    sample: Sample, data: NewData, used: Collection[str], rng: Generator
) -> dict[str, CellDraws]:
    """Each draw's value of the held statistics, over the fitted cases and groups."""
    statistics = {name: found for name, found in data.statistics.items() if name in used}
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
    for name in set(data.given) - (data.varied or {}).keys():
        values = data.layout.supplied[name].values
        shape = data.layout.model.shapes[name]
        if not values.ndim:
            given[name] = np.full(shape, values).ravel()
        elif not data.layout.has_new_cases(name):
            shared = overlap(values.shape, shape)
            cells = np.full(shape, np.nan)
            cells[shared] = values[shared]
            given[name] = cells.ravel()
    return given


def _origins(name: str, data: NewData) -> IntArray:
    """For each of a variable's new cells, the fit's cell that is the same thing, or -1."""
    shape = data.layout.model.shapes[name]
    new_shape = data.model.shapes[name]
    cells = np.arange(np.prod(shape, dtype=np.intp)).reshape(shape)
    if not shape or len(shape) != len(new_shape):
        return np.full(np.prod(new_shape, dtype=np.intp), 0 if new_shape == shape else -1)
    positions = [_positions((name, axis), data) for axis in range(len(shape))]
    # A last slice of -1 on each axis serves the position -1.
    return np.pad(cells, (0, 1), constant_values=-1)[np.ix_(*positions)].ravel()


def _positions(axis: Axis, data: NewData) -> IntArray:
    """For each new position on the axis, the old one that is the same thing, or -1."""
    old_length, new_length = (model.shapes[axis[0]][axis[1]] for model in (data.layout.model, data.model))
    before, after = (model.axes.labels.get(axis) for model in (data.layout.model, data.model))
    if before is not None and after is not None and before.is_unique and len(after) >= new_length:
        return before[:old_length].get_indexer(after[:new_length])
    positions = np.arange(new_length)
    return np.where((positions < old_length) & (axis not in data.layout.cases), positions, -1)


@dataclass(frozen=True, eq=False)
class Intervention:
    """The effect of the values in new data on the other nodes. All masks are of the new model's cells."""

    layout: NewLayout
    graph: Graph
    # The cells that the new data set, and those of them whose values were others in the fit.
    is_set: Masks
    is_changed: Masks
    # The cells that have the fit's observations, or draws that those informed.
    is_fitted: Masks

    def _has_cases(self, name: str) -> bool:
        return any(map(self.layout.can_grow, self.layout.axes_of(name)))

    @cached_property
    def _reached(self) -> dict[str, Masks]:
        """For each changed variable, the cells downstream of it."""
        return {name: self._downstream(name) for name, mask in self.is_changed.items() if mask.any()}

    def _downstream(self, source: str) -> Masks:
        """Flag the cells that a changed variable reaches."""
        reached = self.graph.masks() | {source: self.is_changed[source].copy()}
        for stage in self.graph.stages:
            if not any(reached[name].any() for name in stage.parents):
                continue
            for plate in stage.steps:
                # A prior that is scaled to the fitted cases, such as a g-prior, belongs to the fit.
                if plate.is_random and self._has_cases(source) and not self._has_cases(plate.name):
                    continue
                is_hit = np.zeros(plate.size, dtype=bool)
                for reference, cells in plate.reads:
                    is_hit |= reached[reference.text][cells].any(axis=1)
                targets = plate.target[is_hit]
                reached[plate.name][targets] |= ~self.is_set[plate.name][targets]
        return reached

    def _is_past(self, source: str, name: str) -> bool:
        """Whether the source holds for all steps of a series, and so acts only after the fitted ones."""
        return self.layout.has_steps(name) and not self.layout.has_steps(source)

    def stale_responses(self) -> Masks:
        """The fitted cells of responses that must be drawn again."""
        stale = self.graph.masks()
        for source, reached in self._reached.items():
            for name in stale.keys() & self.layout.model.responses:
                if not self._is_past(source, name):
                    stale[name] |= reached[name] & self.is_fitted[name]
        return stale

    def check(self, is_needed: Masks, is_drawn: Masks) -> None:
        """Refuse a request that needs a cell to change though it keeps its fitted draws."""
        states = [name for name in is_drawn if self.layout.has_steps(name) and self.is_fitted[name].any()]
        for source, reached in self._reached.items():
            is_stale = {name: reached[name] & self.is_fitted[name] & ~is_drawn[name] for name in reached}
            stale = [name for name in reached if (is_stale[name] & is_needed[name]).any()]
            goes_on = any((reached[name] & is_drawn[name] & is_needed[name]).any() for name in states)
            for name in stale:
                if not (goes_on and self._is_past(source, name)):
                    raise self._error(source, name)
            if stale:
                warn(
                    f"The value given for `{source}` acts only on the steps after the last observation. "
                    f"Up to there, `{listing(stale)}` stays as fitted."
                )

    def _error(self, source: str, name: str) -> DataError:
        """Return the error for new values of `source` that would change `name`, which observations inform."""
        remedies = []
        if self._is_past(source, name):
            remedies.append("ask for steps after the last observation, with a larger loop limit if need be")
        elif self.layout.has_steps(name):
            remedies.append(f"change `{source}` only after the last observation")
        if any(self.layout.can_grow(axis) for axis in set(self.layout.axes_of(name)) - self.layout.steps):
            remedies.append(
                "predict for new groups, or for rows with new labels or none (NaN will do for a response)"
            )
        remedies = remedies or [f"fit the model again with that `{source}`"]
        return DataError(
            f"The value given for `{source}` would change `{name}`, but the observations inform `{name}`, so "
            f"it cannot be drawn again. You can {'; '.join(remedies)}; give `{name}` a value too; or ask for "
            "nodes that do not depend on it."
        )
