"""Every node that a fit can report: those that it holds, and those that the evaluator can compute."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from jagsbridge.arrays import Cells, ChainValues, FloatArray, IntArray, Names
from jagsbridge.errors import ModelError
from jagsbridge.memory import allocate
from jagsbridge.model.model import Model
from jagsbridge.model.selection import (
    CellFinder,
    Choice,
    plain_inputs,
    read_choice,
    selection_of,
    variables_of,
)
from jagsbridge.posterior.draws import CellDraws, flat
from jagsbridge.posterior.labelling import public_name
from jagsbridge.posterior.record import Record
from jagsbridge.settings import Stream


@dataclass(frozen=True, eq=False)
class Catalogue:
    record: Record
    model: Model

    @cached_property
    def own_names(self) -> dict[str, str]:
        """Each variable's name in the model, by its name in results."""
        in_model = variables_of(self.model)
        if self.model.graph:
            in_model = [name for name in in_model if name in self.model.shapes]
        return {str(name): str(name) for name in self.record.posterior} | {
            public_name(name): name for name in in_model
        }

    def choice(self, var_names: Names, default: Iterable[str] | None = None) -> Choice:
        """Read `var_names`, which by default chooses the monitored variables."""
        default = map(str, self.record.posterior) if default is None else default
        return read_choice(var_names, self.own_names, default, inputs=plain_inputs(self.model))

    def grid(self, name: str) -> CellFinder:
        """Return the shape and the labels of a whole variable, however much of it was monitored."""
        own = self.own_names[name]
        posterior = self.record.posterior
        if name in posterior and set(self.record.requests.get(own, [""])) == {""}:
            return grid_of(posterior[name])
        if name in posterior and self.model.graph is None:
            return CellFinder.of(self.model, own, self._least_shape(name))
        return CellFinder.of(
            self.model, own, self.model.graph_for(f"`{name}`, which `params` left out,").shapes[own]
        )

    def _least_shape(self, name: str) -> tuple[int, ...]:
        """Return a shape that holds the monitored part of a variable whose own shape only JAGS knew."""
        draws = self.record.posterior[name]
        shape = []
        for axis, dim in enumerate(draws.dims[2:]):
            is_numbered = dim == f"{name}_dim_{axis}" and draws[dim].dtype.kind == "i"
            shape.append(int(draws[dim].max()) if is_numbered else len(self.model.labels[name, axis]))
        return tuple(shape)

    def monitored_columns(self, name: str) -> IntArray:
        """Return, for each of a variable's cells, its position among those in the posterior, or -1."""
        own = self.own_names[name]
        shape = self.grid(name).shape
        columns = np.full(math.prod(shape), -1)
        if name in self.record.posterior:
            selection = selection_of(self.model, own, self.record.requests.get(own, [""]), shape)
            columns[selection.cells[selection.wanted.ravel()]] = np.flatnonzero(selection.wanted)
        return columns

    def cells(self, choice: Choice) -> list[tuple[str, IntArray]]:
        """Return the cells of each request in turn, each once. A bare name means all that was monitored."""
        grids = {name: self.grid(name) for name, _ in choice.taken}
        is_free = {name: np.ones(math.prod(grid.shape), dtype=bool) for name, grid in grids.items()}
        for name, inside in choice.left_out:
            if name in grids:
                is_free[name][grids[name].cells(inside)] = False
        found = []
        for name, inside in choice.taken:
            if not inside and name in self.record.posterior:
                cells = np.flatnonzero(self.monitored_columns(name) >= 0)
            else:
                cells = grids[name].cells(inside)
            found.append((name, cells[is_free[name][cells]]))
            is_free[name][cells] = False
        if not any(len(cells) for _, cells in found):
            raise ModelError("`var_names` leaves every node out. Drop a name with `~`.")
        return found

    def holds(self, name: str, cells: IntArray) -> bool:
        return name in self.record.posterior and bool((self.monitored_columns(name)[cells] >= 0).all())

    def _monitored_draws(self, name: str, cells: IntArray) -> FloatArray:
        draws = flat(self.record.posterior.variables[name].values)
        return CellDraws(np.arange(draws.shape[2]), draws).of(self.monitored_columns(name)[cells])

    def draws_of(self, wanted: Cells) -> dict[str, CellDraws]:
        """Return the draws of any cells. Those that were not monitored are computed from the parameters."""
        lacking = {name: cells for name, cells in wanted.items() if not self.holds(name, cells)}
        draws = self._computed_draws(lacking) if lacking else {}
        draws |= {name: self._monitored_draws(name, wanted[name]) for name in wanted.keys() - lacking.keys()}
        return {name: CellDraws(cells, draws[name]) for name, cells in wanted.items()}

    def _computed_draws(self, wanted: Cells) -> ChainValues:
        sample = self.record.sample(self.model.graph_for(f"`{next(iter(wanted))}`, which `params` left out,"))
        draws = {name: allocate((sample.n_chains, len(sample.draws), len(wanted[name]))) for name in wanted}
        for rows, values in sample.batches([self.own_names[name] for name in wanted], self.rng()):
            for name, cells in wanted.items():
                draws[name].reshape(len(sample), -1)[rows] = values[self.own_names[name]][:, cells]
        for name, cells in wanted.items():
            # A predictive node is drawn anew, but its monitored cells keep their draws.
            if (is_held := self.monitored_columns(name)[cells] >= 0).any():
                held = self._monitored_draws(name, cells[is_held])
                draws[name][..., is_held] = held[:, :: sample.draws.step]
        return draws

    def rng(self) -> np.random.Generator:
        """Return the generator for predictive nodes, which are drawn anew and alike at every call."""
        return self.record.settings.rng(Stream.PREDICTION)


def grid_of(draws: xr.DataArray) -> CellFinder:
    """Return the shape and the labels of a whole variable's draws."""
    return CellFinder(str(draws.name), draws.shape[2:], [draws.indexes.get(dim) for dim in draws.dims[2:]])
