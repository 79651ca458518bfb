"""The names of a posterior's scalar cells, with their draws."""

import itertools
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
        """The nodes at these positions, in the order given."""
        at = range(len(self))[positions] if isinstance(positions, slice) else list(positions)
        names, variables = [self.names[i] for i in at], [self.variables[i] for i in at]
        return replace(self, names=names, variables=variables, cells=self.cells[at])

    def without(self, variables: Sequence[str]) -> "Nodes":
        return self.take([at for at, variable in enumerate(self.variables) if variable not in variables])

    def draws(self) -> np.ndarray:
        """A new array of floats, (node, chain, draw)."""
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
    """The names of a variable's cells in C order: `a`, `b[1]`, `Y[ID7,4]`."""
    return _names(str(array.name), array.variable, array.xindexes)


def nodes_in(posterior: xr.Dataset) -> Nodes:
    """Every node, in order.

    Cells that are NaN in every draw, as the undefined cells of ragged arrays are, are left out. A
    variable that is NaN throughout is not, since that is news.
    """
    parts, indexes = [], posterior.xindexes
    for variable in map(str, posterior.data_vars):
        values = posterior.variables[variable].transpose(*SAMPLE_DIMS, ...)
        names, cells = _names(variable, values, indexes), defined_cells(values.values)
        parts.append((variable, [names[cell] for cell in cells.tolist()], cells, values.values))
    return joined(parts, (posterior.sizes.get("chain", 0), posterior.sizes.get("draw", 0)))


def joined(parts: Sequence[tuple[str, list[str], IntArray, np.ndarray]], shape: tuple[int, int]) -> Nodes:
    """The nodes of several parts: each a variable, its nodes' names, their cells, and the array of those."""
    return Nodes(
        [name for _, names, _, _ in parts for name in names],
        [variable for variable, names, _, _ in parts for _ in names],
        np.concatenate([np.empty(0, np.intp), *(cells for _, _, cells, _ in parts)]),
        {variable: array for variable, _, _, array in parts},
        shape,
    )


def fair_share(groups: Sequence[str], most: int) -> tuple[list[int], str]:
    """The positions of at most `most` nodes, taken from each group in turn, and a sentence on the rest.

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
    """The cells' draws as (cell, chain, draw). Reshaping first would copy a non-contiguous array whole."""
    if array.ndim == 2:
        return np.broadcast_to(array, (len(cells), *array.shape))
    return np.moveaxis(array, (0, 1), (-2, -1))[np.unravel_index(cells, array.shape[2:])]


def defined_cells(array: np.ndarray) -> np.ndarray:
    """The cells that are not NaN in every draw; all of them, if there are no such cells."""
    if array.dtype.kind != "f" or not array.size:
        return np.arange(np.prod(array.shape[2:], dtype=int))
    undefined = np.isnan(array[0, 0]).reshape(-1)
    suspects = np.flatnonzero(undefined)
    for start in range(0, len(suspects), _CELLS_PER_COPY):
        block = suspects[start : start + _CELLS_PER_COPY]
        undefined[block] = np.isnan(_cell_draws(array, block)).all(axis=(1, 2))
    return np.arange(len(undefined)) if undefined.all() else np.flatnonzero(~undefined)
