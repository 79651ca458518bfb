"""The names of a posterior's scalar cells, with their draws."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS, IntArray
from jagsbridge.errors import listing
from jagsbridge.model.labels import label_texts

# Indexing makes a temporary copy, so the draws of only this many cells are read at once.
_CELLS_PER_COPY = 256
_LONG_ARRAY = 30


@dataclass(frozen=True, eq=False)
class Nodes:
    """Some scalar cells of a posterior. It refers to the draws, and copies them only in `draws()`."""

    names: list[str]
    variables: list[str]
    cells: np.ndarray = field(repr=False)  # each node's position in its variable, in C order
    _arrays: Mapping[str, np.ndarray] = field(repr=False)  # (chain, draw, *rest), by variable
    sample_shape: tuple[int, int] = field(repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, positions: Sequence[int] | np.ndarray | slice) -> "Nodes":
        """Return the nodes at these positions, in the order given."""
        at = range(len(self))[positions] if isinstance(positions, slice) else list(positions)
        names = [self.names[i] for i in at]
        return replace(self, names=names, variables=[self.variables[i] for i in at], cells=self.cells[at])

    def without(self, variables: Sequence[str]) -> "Nodes":
        return self.take([at for at, variable in enumerate(self.variables) if variable not in variables])

    def draws(self) -> np.ndarray:
        """Return the draws in a new array of floats, as (node, chain, draw)."""
        draws = np.empty((len(self), *self.sample_shape))
        start = 0
        for variable, run in itertools.groupby(self.variables):
            stop = start + len(list(run))
            for low in range(start, stop, _CELLS_PER_COPY):
                block = slice(low, min(low + _CELLS_PER_COPY, stop))
                draws[block] = _cell_draws(self._arrays[variable], self.cells[block])
            start = stop
        return draws


def node_names(array: xr.DataArray) -> list[str]:
    """Return the names of a variable's cells in C order: `a`, `b[1]`, `Y[ID7,4]`."""
    return _names(str(array.name), array.variable, array.xindexes)


def nodes_in(posterior: xr.Dataset) -> Nodes:
    """Return every node of a posterior, in order.

    Cells that are NaN in every draw, as the undefined cells of ragged arrays are, are left out. A
    variable that is NaN throughout is not, since that is news.
    """
    parts = []
    indexes = posterior.xindexes
    for variable in map(str, posterior.data_vars):
        values = posterior.variables[variable].transpose(*SAMPLE_DIMS, ...)
        names = _names(variable, values, indexes)
        cells = defined_cells(values.values)
        parts.append((variable, [names[cell] for cell in cells.tolist()], cells, values.values))
    return joined(parts, (posterior.sizes.get("chain", 0), posterior.sizes.get("draw", 0)))


def joined(parts: Sequence[tuple[str, list[str], IntArray, np.ndarray]], shape: tuple[int, int]) -> Nodes:
    """Return the nodes of several parts: each a variable, its nodes' names, their cells, and their array."""
    return Nodes(
        [name for _, names, _, _ in parts for name in names],
        [variable for variable, names, _, _ in parts for _ in names],
        np.concatenate([np.empty(0, np.intp), *(cells for _, _, cells, _ in parts)]),
        {variable: array for variable, _, _, array in parts},
        shape,
    )


def worst_first(variables: Sequence[str], sizes: np.ndarray, ess: np.ndarray) -> IntArray:
    """Order nodes by their ESS, but with the worst of each variable first, and those of long arrays last.

    `sizes` has the size of each node's variable.
    The few parameters that a model is about thus come before its hundreds of latent values.
    """
    order = np.argsort(ess, kind="stable")
    _, firsts = np.unique(np.array(variables, str)[order], return_index=True)
    turns = np.full(len(order), 2)
    turns[firsts] = sizes[order[firsts]] > _LONG_ARRAY
    return order[turns.argsort(kind="stable")]


def fair_share(groups: Sequence[str], most: int) -> tuple[list[int], str]:
    """Return the positions of up to `most` nodes, taken from each group in turn, and a sentence on the rest.

    A long vector thus never crowds out the scalars after it.
    """
    if len(groups) <= most:
        return list(range(len(groups))), ""
    seen: Counter[str] = Counter()
    turns = []
    for group in groups:
        turns.append(seen[group])
        seen[group] += 1
    shown = sorted(np.argsort(turns, kind="stable")[:most].tolist())
    hidden = seen - Counter(groups[position] for position in shown)
    parts = [name if seen[name] == 1 else f"{count:,} of {name}" for name, count in hidden.items()]
    return shown, f"Showing {most} of {len(groups):,} nodes. Left out: {listing(parts)}."


def _names(name: str, values: xr.Variable, indexes: Mapping) -> list[str]:
    axes = [
        label_texts(indexes[dim].to_pandas_index() if dim in indexes else pd.RangeIndex(1, size + 1))
        for dim, size in zip(values.dims, values.shape, strict=True)
        if dim not in SAMPLE_DIMS
    ]
    if not axes:
        return [name]
    return [f"{name}[{','.join(cell)}]" for cell in itertools.product(*axes)]


def _cell_draws(array: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the cells' draws as (cell, chain, draw). Reshaping would copy a non-contiguous array whole."""
    if array.ndim == 2:
        return np.broadcast_to(array, (len(cells), *array.shape))
    return np.moveaxis(array, (0, 1), (-2, -1))[np.unravel_index(cells, array.shape[2:])]


def defined_cells(array: np.ndarray) -> np.ndarray:
    """Return the cells that are not NaN in every draw, or all of them if there are no such cells."""
    cells = np.arange(math.prod(array.shape[2:]))
    if array.dtype.kind != "f" or not np.isnan(array[:1, :1]).any():
        return cells
    # `fmax` is NaN only if all are, and needs no copy of the draws.
    is_undefined = np.isnan(np.fmax.reduce(array, axis=(0, 1))).ravel()
    return cells if is_undefined.all() else cells[~is_undefined]
