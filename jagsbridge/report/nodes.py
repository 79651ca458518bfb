"""The names of a posterior's scalar cells, and the choice of cells by name."""

import datetime
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS
from jagsbridge.errors import ModelError, did_you_mean, listing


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
        if isinstance(positions, slice):
            positions = range(len(self))[positions]
        chosen = np.asarray(positions)
        at = (np.flatnonzero(chosen) if chosen.dtype == bool else chosen).tolist()
        return Nodes(
            [self.names[i] for i in at],
            [self.variables[i] for i in at],
            self.cells[at],
            self._arrays,
            self._sample_shape,
        )

    def draws(self) -> np.ndarray:
        """A new array of floats, (node, chain, draw)."""
        draws = np.empty((len(self), *self._sample_shape))
        start = 0
        for variable, run in itertools.groupby(self.variables):
            stop = start + len(list(run))
            # In blocks, because indexing makes a temporary copy.
            for low in range(start, stop, 256):
                block = slice(low, min(low + 256, stop))
                draws[block] = _cell_draws(self._arrays[variable], self.cells[block])
            start = stop
        return draws


def node_names(array: xr.DataArray) -> list[str]:
    """The names of a variable's cells in C order: `a`, `b[1]`, `Y[ID7,4]`."""
    return _names(str(array.name), array.variable, array.xindexes)


def select_nodes(posterior: xr.Dataset, var_names: str | Sequence[str] | None = None) -> Nodes:
    """The nodes that `var_names` lists, as whole variables or singly, in its order; by default all.

    Cells that are NaN in every draw, as the undefined cells of ragged arrays are, are left out. A
    variable that is NaN throughout is not, since that is news.
    """
    known = [str(name) for name in posterior.data_vars]
    wanted = known if var_names is None else [var_names] if isinstance(var_names, str) else list(var_names)
    indexes = posterior.xindexes
    arrays: dict[str, np.ndarray] = {}
    all_names: dict[str, list[str]] = {}
    defined: dict[str, np.ndarray] = {}
    lookups: dict[str, dict[str, int]] = {}
    requests: list[tuple[str, np.ndarray]] = []
    for request in wanted:
        variable = request if request in known else _variable_of(request, known)
        if variable not in arrays:
            values = posterior.variables[variable]
            if values.dims[:2] != SAMPLE_DIMS:
                values = values.transpose(*SAMPLE_DIMS, ...)
            arrays[variable] = values.values
            all_names[variable] = _names(variable, values, indexes)
            defined[variable] = _defined_cells(arrays[variable])
            if not len(defined[variable]):
                defined[variable] = np.arange(len(all_names[variable]))
        if request == variable:
            requests.append((variable, defined[variable]))
            continue
        if variable not in lookups:
            lookups[variable] = {all_names[variable][cell]: cell for cell in defined[variable].tolist()}
        requests.append((variable, np.array([_cell_of(request, variable, lookups[variable])])))

    names: list[str] = []
    variables: list[str] = []
    cells: list[int] = []
    for variable, chosen in _without_repeats(requests, all_names):
        names += [all_names[variable][cell] for cell in chosen]
        variables += [variable] * len(chosen)
        cells += chosen
    shape = (posterior.sizes.get("chain", 0), posterior.sizes.get("draw", 0))
    return Nodes(names, variables, np.array(cells, dtype=np.intp), arrays, shape)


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
        _axis_texts(indexes[dim].to_pandas_index() if dim in indexes else range(1, size + 1))
        for dim, size in zip(values.dims, values.shape, strict=True)
        if dim not in SAMPLE_DIMS
    ]
    if not axes:
        return [name]
    return [f"{name}[{','.join(cell)}]" for cell in itertools.product(*axes)]


def _axis_texts(labels: pd.Index | range) -> list[str]:
    if isinstance(labels, range):
        return list(map(str, labels))
    if labels.dtype == np.float32:
        # Python's floats would print 0.1 as 0.10000000149011612.
        return [label_text(float(str(label))) for label in labels.to_numpy()]
    return list(map(label_text, labels.tolist()))


def _cell_draws(array: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(cell, chain, draw). Reshaping first would copy the whole of an array that is not contiguous."""
    if array.ndim == 2:
        return np.broadcast_to(array, (len(cells), *array.shape))
    return np.moveaxis(array, (0, 1), (-2, -1))[np.unravel_index(cells, array.shape[2:])]


def _defined_cells(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "f" or not array.size:
        return np.arange(np.prod(array.shape[2:], dtype=int))
    undefined = np.isnan(array[0, 0]).reshape(-1)
    suspects = np.flatnonzero(undefined)
    for start in range(0, len(suspects), 256):
        block = suspects[start : start + 256]
        undefined[block] = np.isnan(_cell_draws(array, block)).all(axis=(1, 2))
    return np.flatnonzero(~undefined)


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


def _without_repeats(
    requests: Iterable[tuple[str, np.ndarray]], all_names: Mapping[str, list[str]]
) -> Iterator[tuple[str, list[int]]]:
    seen = {variable: np.zeros(len(names), dtype=bool) for variable, names in all_names.items()}
    for variable, cells in requests:
        yield variable, cells[~seen[variable][cells]].tolist()
        seen[variable][cells] = True
