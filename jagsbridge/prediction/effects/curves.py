"""Draws of a node at each point of a curve."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, Cells, FloatArray, IntArray
from jagsbridge.bugs import tree
from jagsbridge.bugs.tree import Deterministic, Program, Relation, ancestors_of, names_in
from jagsbridge.errors import ModelError
from jagsbridge.memory import check_room
from jagsbridge.model.binding import plain, rebind
from jagsbridge.model.builtins.moments import has_moments, is_categorical, moments
from jagsbridge.model.extract import extract
from jagsbridge.model.graph import Graph, inputs_to, plates_in
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.prediction.effects.inputs import Inputs, Setting
from jagsbridge.prediction.new_data.fitted_statistics import Frozen, frozen_statistics
from jagsbridge.prediction.new_data.given import statements_of
from jagsbridge.prediction.new_data.map_draws import statistic_draws

# A position among the values of each varied setting.
type Point = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Curves:
    inputs: Inputs
    sample: Sample
    rng: Generator

    @cached_property
    def varied(self) -> list[Setting]:
        """`by`, if there is one, and `along`."""
        return [self.inputs.settings[title] for title in (self.inputs.by, self.inputs.along) if title]

    def draws(self) -> FloatArray:
        """As (*points of each varied setting, draws)."""
        shape = [len(setting.codes) for setting in self.varied]
        check_room(8 * self.sample.n_chains * math.prod(shape), len(self.sample.draws))
        draws = np.empty((*shape, len(self.sample)))
        # Only an input that chooses cells changes the graph. The others are given to it as draws are.
        alike: dict[tuple[float | None, ...], dict[int, list[Point]]] = defaultdict(lambda: defaultdict(list))
        for point in itertools.product(*map(range, shape)):
            alike[self._index_codes(point)][self._cell(point)].append(point)
        for codes, by_cell in alike.items():
            graph = self._graph_at(codes)
            for cell, points in by_cell.items():
                draws[*np.transpose(points)] = self._evaluated(graph, cell, points) if cell >= 0 else np.nan
        return draws

    def _index_codes(self, point: Point) -> tuple[float | None, ...]:
        pairs = zip(self.varied, point, strict=True)
        return tuple(
            found.codes[at] if found.name and self.inputs.is_index(found.name) else None
            for found, at in pairs
        )

    @cached_property
    def _first_cells(self) -> IntArray:
        """For each position on the varied axes, the node's first cell that the model defines; or -1."""
        inputs, graph = self.inputs, self.inputs.layout.graph
        is_candidate = inputs.grid.mask([inputs.inside]) & graph.masks(graph.plates)[inputs.node].reshape(
            inputs.grid.shape
        )
        cells = np.flatnonzero(is_candidate)
        positions = np.unravel_index(cells, inputs.grid.shape or 1)
        is_set = np.ones(len(cells), dtype=bool)
        for setting in inputs.settings.values():
            if setting.axis is not None:
                is_set &= np.isin(positions[setting.axis], setting.codes)
        # A series' first cell often has a formula of its own, with no covariate in it.
        order = np.flatnonzero(is_set)
        order = order[np.argsort(~self._responds[cells[order]], kind="stable")][::-1]
        axes = [setting.axis for setting in self.varied if setting.axis is not None]
        firsts = np.full([1, *(inputs.grid.shape[axis] for axis in axes)], -1)
        firsts[0 * order, *(positions[axis][order] for axis in axes)] = cells[order]
        return firsts[0]

    @cached_property
    def _responds(self) -> BoolArray:
        """For each of the node's cells, whether its own relation leads back to the varied inputs."""
        inputs, graph = self.inputs, self.inputs.layout.graph
        names, statements = (
            {setting.name for setting in self.varied if setting.name},
            statements_of(inputs.model),
        )
        own = (plate for plate in graph.plates if plate.name == inputs.node)
        return graph.masks(plate for plate in own if names <= ancestors_of(inputs_to([plate]), statements))[
            inputs.node
        ]

    def _cell(self, point: Point) -> int:
        pairs = zip(self.varied, point, strict=True)
        return int(
            self._first_cells[tuple(int(found.codes[at]) for found, at in pairs if found.axis is not None)]
        )

    @cached_property
    def _frozen(self) -> Frozen:
        """The fit's statistics, such as `mean(x)`, must not move with the covariates."""
        model = self.inputs.model
        supplied = {name: model.data[name] for name in self.inputs.held if name in model.data}
        return frozen_statistics(model, replace(self.inputs.layout, supplied=supplied))

    @cached_property
    def _program(self) -> Program:
        """The data block and the model as one, without the definitions of the inputs that are set."""
        inputs, frozen = self.inputs, self._frozen

        def changed(relation: Relation) -> Relation | None:
            statistic = frozen.drawn.get(relation.target.text)
            if (
                statistic
                and ancestors_of(names_in(statistic.expression), inputs.model.program.model, False)
                & inputs.averaged
            ):
                # With every `u[j]` at its mean, so is `mean(u)`.
                return Deterministic(relation.target, statistic.expression)
            return None if relation.target.text in inputs.held else relation

        statements = tree.defining(frozen.program.data, inputs.recomputed) + frozen.program.model
        statements = tree.map_relations(statements, changed)
        needed = tree.defining(statements, ancestors_of([inputs.node], statements))
        return Program(needed, (), frozen.program.declarations)

    def _graph_at(self, codes: tuple[float | None, ...]) -> Graph:
        """With plates only for formulas, and for the variables that take their mean."""
        inputs, model = self.inputs, self.inputs.model
        held = {name: values.copy() for name, values in inputs.held.items()}
        for setting, code in zip(self.varied, codes, strict=True):
            if code is not None:
                held[setting.name].flat[setting.cells] = code
        data = {name: found for name, found in model.data.items() if name not in inputs.recomputed}
        for name in inputs.averaged & data.keys():
            fitted, values = inputs.layout.graph, data[name].values
            is_random = fitted.masks(plate for plate in fitted.plates if plate.is_random)[name]
            # A response's cells with no distribution, such as the first of a series, are its covariates.
            others = np.nanmean(values) if name == inputs.node else values
            held[name] = np.where(is_random.reshape(values.shape), np.nan, others)
        graph = rebind(model.source, self._program, data | self._frozen.data | plain(held)).graph_for(
            "An effect"
        )
        averaged = [plate for plate in graph.plates if plate.is_random and plate.name in inputs.averaged]
        for plate in averaged:
            if plate.name in inputs.needed and (
                is_categorical(plate.distribution) or not has_moments(plate.family)
            ):
                raise ModelError(
                    f"{model.at(plate)}: `{plate.name}` has no mean to hold it at. Ask for one of its "
                    "parameters as the node, or give it a value in `at`."
                )
        return replace(graph, plates=[*averaged, *plates_in(graph.deterministic)])

    @cached_property
    def _draws(self) -> dict[str, CellDraws]:
        inputs, statistics = self.inputs, self._frozen.drawn
        random = {relation.target.text for relation in tree.random_relations(self._program.model)}
        draws = {
            name: found for name, found in self.sample.variables.items() if name in random - inputs.averaged
        }
        return draws | statistic_draws(
            {name: statistics[name] for name in random & statistics.keys()}, self.sample, self.rng
        )

    def _part(self, graph: Graph, cell: int) -> tuple[Sample, Cells]:
        """The draws of only what the node's cell depends on, and the numbers that those cells had."""
        roots = graph.masks()
        roots[self.inputs.node][cell] = True
        part, cells = extract(graph, roots)
        variables = {}
        for name in self._draws.keys() & cells.keys():
            has_draws = np.isin(cells[name], self._draws[name].cells)
            variables[name] = CellDraws(
                np.flatnonzero(has_draws), self._draws[name].of(cells[name][has_draws])
            )
        return replace(self.sample, graph=part, variables=variables), cells

    def _evaluated(self, whole: Graph, cell: int, points: list[Point]) -> FloatArray:
        """As (points, draws)."""
        (sample, cells), node = self._part(whole, cell), self.inputs.node
        graph, column = sample.graph, cells[node].searchsorted(cell)
        steps = [plate for stage in graph.stages for plate in stage.steps]
        is_set = [np.isin(cells.get(setting.name, []), setting.cells) for setting in self.varied]
        draws = np.empty((len(points), len(sample)))
        for rows in graph.batches(len(sample), [node]):
            given = graph.known | sample.values(rows)
            for row, point in zip(draws, points, strict=True):
                values, owned = dict(given), set[str]()
                for setting, mask, at in zip(self.varied, is_set, point, strict=True):
                    if mask.any():
                        values[setting.name] = np.where(mask, setting.codes[at], values[setting.name])
                for plate in steps:
                    scope = graph.scope(plate, values)
                    scope.store(
                        moments(plate.family, *scope.parameters())[0] if plate.is_random else scope.result(),
                        owned,
                    )
                row[rows] = values[node][:, column]
        return draws
