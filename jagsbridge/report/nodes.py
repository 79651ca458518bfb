"""The names of a posterior's scalar cells, and the choice of cells by name."""

import datetime
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS, Names
from jagsbridge.errors import ModelError, did_you_mean, listing

# Indexing makes a temporary copy, so the draws of only this many cells are read at once.
_CELLS_PER_COPY = 256


@dataclass(frozen=True, eq=False)
class Nodes:
    """Some scalar cells of a posterior. It refers to the draws, and copies them only in `draws()`."""

    names: list[str]
    variables: list[str]
    cells: np.ndarray = field(repr=False)  # each node's position in its variable, in C order
    _arrays: Mapping[str, np.ndarray] = field(repr=False)  # (chain, draw, *rest), by variable
    _sample_shape: tuple[int, int] = field(repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, positions: Sequence[int] | np.ndarray | slice) -> "Nodes":
        """The nodes at these positions, in the order given."""
        at = range(len(self))[positions] if isinstance(positions, slice) else list(positions)
        names, variables = [self.names[i] for i in at], [self.variables[i] for i in at]
        return replace(self, names=names, variables=variables, cells=self.cells[at])

    def draws(self) -> np.ndarray:
        """A new array of floats, (node, chain, draw)."""
        draws = np.empty((len(self), *self._sample_shape))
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


def listed(var_names: Names, default: list[str]) -> list[str]:
    """`var_names` as a list, or the default if it is None."""
    if var_names is None:
        return default
    return [var_names] if isinstance(var_names, str) else list(var_names)


def select_nodes(posterior: xr.Dataset, var_names: Names = None) -> Nodes:
    """The nodes that `var_names` lists, as whole variables or singly, in its order; by default all.

    Cells that are NaN in every draw, as the undefined cells of ragged arrays are, are left out. A
    variable that is NaN throughout is not, since that is news.
    """
    known, indexes = [str(name) for name in posterior.data_vars], posterior.xindexes
    arrays: dict[str, np.ndarray] = {}
    # Each node's name, by variable and cell.
    defined: dict[str, dict[int, str]] = {}
    chosen: dict[tuple[str, int], str] = {}
    lookup = cache(lambda variable: {name: cell for cell, name in defined[variable].items()})
    for request in listed(var_names, known):
        variable = request if request in known else _variable_of(request, known)
        if variable not in arrays:
            values = posterior.variables[variable].transpose(*SAMPLE_DIMS, ...)
            arrays[variable], names = values.values, _names(variable, values, indexes)
            defined[variable] = {cell: names[cell] for cell in _defined_cells(arrays[variable]).tolist()}
        cells = defined[variable] if request == variable else [_cell_of(request, variable, lookup(variable))]
        chosen |= {(variable, cell): defined[variable][cell] for cell in cells}
    variables, positions = [variable for variable, _ in chosen], [cell for _, cell in chosen]
    shape = (posterior.sizes.get("chain", 0), posterior.sizes.get("draw", 0))
    return Nodes(list(chosen.values()), variables, np.array(positions, dtype=np.intp), arrays, shape)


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


def label_text(label: object) -> str:
    """A label as it reads between the brackets of a node's name."""
    match label:
        case str():
            return label
        case tuple():
            return f"({','.join(map(label_text, label))})"
        case datetime.datetime() if label is not pd.NaT and label.time() == datetime.time():
            return label.date().isoformat()
        case float() if label.is_integer() and abs(label) < 1e15:
            # A column of whole numbers turns into floats as soon as it has held a NaN.
            return str(int(label))
    return str(label)


def _names(name: str, values: xr.Variable, indexes: Mapping) -> list[str]:
    axes = [
        _axis_texts(indexes[dim].to_pandas_index() if dim in indexes else pd.RangeIndex(1, size + 1))
        for dim, size in zip(values.dims, values.shape, strict=True)
        if dim not in SAMPLE_DIMS
    ]
    if not axes:
        return [name]
    return [f"{name}[{','.join(cell)}]" for cell in itertools.product(*axes)]


def _axis_texts(labels: pd.Index) -> list[str]:
    if labels.dtype == np.float32:
        # Python's floats would print 0.1 as 0.10000000149011612.
        return [label_text(float(str(label))) for label in labels.to_numpy()]
    return list(map(label_text, labels.tolist()))


def _cell_draws(array: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The cells' draws as (cell, chain, draw). Reshaping first would copy a non-contiguous array whole."""
    if array.ndim == 2:
        return np.broadcast_to(array, (len(cells), *array.shape))
    return np.moveaxis(array, (0, 1), (-2, -1))[np.unravel_index(cells, array.shape[2:])]


def _defined_cells(array: np.ndarray) -> np.ndarray:
    """The cells that are not NaN in every draw; all of them, if there are no such cells."""
    if array.dtype.kind != "f" or not array.size:
        return np.arange(np.prod(array.shape[2:], dtype=int))
    undefined = np.isnan(array[0, 0]).reshape(-1)
    suspects = np.flatnonzero(undefined)
    for start in range(0, len(suspects), _CELLS_PER_COPY):
        block = suspects[start : start + _CELLS_PER_COPY]
        undefined[block] = np.isnan(_cell_draws(array, block)).all(axis=(1, 2))
    return np.arange(len(undefined)) if undefined.all() else np.flatnonzero(~undefined)


def _variable_of(request: str, known: Sequence[str]) -> str:
    variable = str(request).partition("[")[0].strip()
    if variable not in known:
        raise ModelError(
            f"There are no draws of `{variable}`.{did_you_mean(variable, known)} "
            f"These were kept: {listing(known, 10)}. To keep another, add it to `params`."
        )
    return variable


def _cell_of(request: str, variable: str, cells: Mapping[str, int]) -> int:
    # Labels may hold spaces of their own, so the exact spelling comes first.
    tidy = ",".join(part.strip() for part in request.split(","))
    for spelling in (request, tidy, request.replace(" ", "")):
        if spelling in cells:
            return cells[spelling]
    names = list(cells)
    raise ModelError(
        f"There are no draws of `{request}`.{did_you_mean(request, names[:2000])} "
        f"The nodes of `{variable}` are: {listing(names) or 'none'}."
    )
