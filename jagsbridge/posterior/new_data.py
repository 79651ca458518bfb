"""A fit's model and draws, carried over to new data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import (
    Call,
    Name,
    ancestors_of,
    calls_in,
    childless,
    defining,
    names_in,
    relations_in,
    targets_in,
    variables_in,
)
from jagsbridge.data.sources import gather
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError, did_you_mean, listing
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.binding import bind
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.checks.values import check_values
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.posterior.prediction import chosen_names, outcomes_of, simulated
from jagsbridge.posterior.record import Hidden
from jagsbridge.posterior.sample import Sample


def predict_new(
    model: Model, sample: Sample, new_data: object, var_names: str | Sequence[str] | None, rng: Generator
) -> xr.Dataset:
    names = chosen_names(sample.graph, var_names, outcomes_of(model))
    transfer = _Transfer(model, gather(new_data), names)
    new = transfer.new_model(rng)
    graph = new.followed("Prediction")
    check_structure(new)
    check_values(new)
    carried = {
        name: transfer.carry(name, found, new)
        for name, found in sample.variables.items()
        if name in targets_in(new.program.model) and name in graph.shapes and name not in model.responses
    }
    return simulated(new, Sample(graph, sample.n_chains, sample.draws, carried), names, rng)


@dataclass(frozen=True, eq=False)
class _Transfer:
    model: Model
    offered: Mapping[str, Variable]
    wanted: list[str]

    @cached_property
    def supplied(self) -> dict[str, Variable]:
        """The new variables, coded as the fit's were. A response gives only its shape and labels."""
        model = self.model
        names = [name for name in model.data if name in self.offered]
        if not names:
            raise DataError(
                f"new_data has none of the model's inputs, which are {listing(list(model.data), 10)}."
                f"{''.join(did_you_mean(name, model.data) for name in list(self.offered)[:1])}"
            )
        predicted = {*outcomes_of(model)} & {*self.wanted} | childless(model.program.model)
        found = {name: self.offered[name] for name in names}
        return {
            name: replace(new, values=new.values * np.nan, levels=None)
            if name in predicted
            else self._recoded(name, new)
            for name, new in found.items()
        }

    def _recoded(self, name: str, new: Variable) -> Variable:
        levels = self.model.data[name].levels
        if levels is None:
            if new.levels is not None:
                raise DataError(
                    f"`{name}` held numbers in the fit, but is text or Categorical in new_data. Pass numbers."
                )
            return new
        if new.levels is None and not pd.api.types.is_numeric_dtype(levels):
            raise DataError(
                f"`{name}` is a factor with the levels {listing(levels.tolist())}. Pass those, not numbers."
            )
        known = ~np.isnan(new.values)
        labels = (
            pd.Index(new.values[known])
            if new.levels is None
            else new.levels[new.values[known].astype(int) - 1]
        )
        unseen = labels[levels.get_indexer(labels) < 0].unique()
        if len(unseen) and len(self.model.axes.family((name, LEVELS))) == 1:
            raise _unseen(name, unseen.tolist())
        levels = levels.append(unseen).rename(levels.name) if len(unseen) else levels
        codes = np.full(new.values.shape, np.nan)
        codes[known] = levels.get_indexer(labels) + 1
        return Variable(codes, new.axes, levels)

    @cached_property
    def renewed(self) -> set[Axis]:
        """The axes of the responses that the new data run along, and all that are tied to them: new cases."""
        axes = self.model.axes
        touched = {
            (name, axis) for name, new in self.supplied.items() for axis in range(max(new.values.ndim, 1))
        }
        return {
            axis
            for family in axes.families
            if touched.intersection(family)
            and any(name in self.model.responses and at != LEVELS for name, at in family)
            for axis in family
        }

    def new_model(self, rng: Generator) -> Model:
        model, program = self.model, self.model.axes.program
        # Only what leads to the wanted nodes runs, so that the rest needs no new data.
        needed = ancestors_of(self.wanted, program.data + program.model)
        program = replace(program, model=defining(program.model, needed), data=defining(program.data, needed))
        data, renewed = dict(self.supplied), {name for name, at in self.renewed if at != LEVELS}
        for name, old in model.data.items():
            if name in data or name in targets_in(model.axes.program.data):
                continue
            if name in model.responses:
                if name not in renewed:
                    is_predicted = name in self.wanted or name in childless(model.program.model)
                    data[name] = replace(old, values=old.values * np.nan) if is_predicted else old
                continue
            if name in renewed and name in needed:
                raise DataError(f"new_data lacks `{name}`, which the model needs for each new case. Add it.")
            ends = model.axes.ending_at(name)
            if name not in renewed and not ends & self.renewed:
                data[name] = self._widened(old, ends)
        new = bind(
            model.source, program, {name: data[name] for name in variables_in(program) & data.keys()}, rng
        )
        # Axes that the new data leave alone keep their labels, though the response that gave them is gone.
        kept = {axis: found for axis, found in model.axes.labels.items() if axis not in self.renewed}
        return replace(new, axes=replace(new.axes, fallback=kept))

    def _widened(self, limit: Variable, ends: set[Axis]) -> Variable:
        """A number of groups grows to take in new ones."""
        tied = {axis for end in ends for axis in self.model.axes.family(end)}
        codes = [new.values for name, new in self.supplied.items() if (name, LEVELS) in tied]
        return replace(limit, values=np.fmax(limit.values, max(map(np.nanmax, codes)))) if codes else limit

    def carry(self, name: str, draws: Hidden, new: Model) -> Hidden:
        """The draws of the cells that the new model shares with the old. The others are drawn from their priors."""
        old_shape, new_shape = self.model.shapes[name], new.shapes[name]
        origins = [
            self._origins((name, axis), *lengths, new)
            for axis, lengths in enumerate(zip(old_shape, new_shape, strict=True))
        ]
        column = np.full(int(np.prod(old_shape)), -1)
        column[draws.cells] = np.arange(len(draws.cells))
        # A last slice of -1 on each axis serves the origin -1.
        columns = (
            np.pad(column.reshape(old_shape), (0, 1), constant_values=-1)[np.ix_(*origins)]
            if old_shape
            else column
        )
        cells = np.flatnonzero(columns >= 0)
        return Hidden(cells, draws.draws[..., columns.ravel()[cells]])

    def _origins(self, axis: Axis, old_length: int, new_length: int, new: Model) -> IntArray:
        """For each new position on the axis, the old one that is the same thing, or -1."""
        before, after = self.model.axes.labels.get(axis), new.axes.labels.get(axis)
        positions = np.arange(new_length)
        if before is not None and after is not None and before.is_unique and len(after) >= new_length:
            origins = before[:old_length].get_indexer(after[:new_length])
        else:
            origins = np.where((positions < old_length) & (axis not in self.renewed), positions, -1)
        if (origins < 0).any() and axis not in self.renewed and not self._has_population(axis[0]):
            names = (positions + 1 if after is None else after[:new_length])[origins < 0]
            raise _unseen(axis[0], names.tolist())
        return origins

    def _has_population(self, name: str) -> bool:
        """A random effect's prior has parameters, or else it is scaled by one, as in `sigma * z[j]`."""
        graph, statements = self.model.followed("Prediction"), self.model.program.model
        others = graph.parameter_cells.keys() - {name}

        def involves_others(names: set[str]) -> bool:
            return bool(others & ancestors_of(names, statements, through_random=False))

        products = (
            call for found in relations_in(statements) for call in calls_in(*found) if call.function in "*/"
        )
        return involves_others(inputs_to(block for block in graph.parameters if block.name == name)) or any(
            _has_factor(product, name) and involves_others(names_in(product)) for product in products
        )


def _has_factor(product: Call, name: str) -> bool:
    return any(isinstance(factor, Name) and factor.text == name for factor in product.arguments)


def _unseen(name: str, levels: list[object]) -> DataError:
    return DataError(
        f"new_data has the level(s) {listing([repr(level) for level in levels])}, which the fit never saw, and `{name}` "
        "is a fixed effect, with no population to draw a new one from. Check the spelling, or drop those rows."
    )
