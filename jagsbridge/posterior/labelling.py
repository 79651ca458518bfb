"""Arrays of cells to xarray variables that carry the data's labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS, ChainValues, FloatArray, IntArray
from jagsbridge.bugs.tree import variables_in
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.labels import label_texts, tells_cells_apart
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Selection


def public_name(name: str) -> str:
    """Return a variable's name in results. xarray would drop one that has the name of a dimension."""
    return f"{name}_" if name in SAMPLE_DIMS else name


def _plain(index: pd.Index) -> pd.Index:
    """Return the labels in one of NumPy's types, since ArviZ fails on those of pandas."""
    if isinstance(index.dtype, np.dtype):
        return index.to_flat_index()
    if isinstance(index, pd.CategoricalIndex):
        return _plain(index.astype(index.categories.dtype))
    if pd.api.types.is_numeric_dtype(index.dtype):
        return pd.Index(index.to_numpy())
    return index.astype(object)


@dataclass(frozen=True, eq=False)
class Labeller:
    model: Model

    @cached_property
    def dimensions(self) -> dict[Axis, tuple[str, pd.Index]]:
        """A name for each labelled axis. Axes with the same labels share one, except within a variable."""
        taken = {*variables_in(self.model.axes.program), *SAMPLE_DIMS, "deviance"}
        named: dict[str, pd.Index] = {}
        found: dict[Axis, tuple[str, pd.Index]] = {}
        for (variable, axis), labels in sorted(self.model.labels.items()):
            if axis == LEVELS or not tells_cells_apart(labels):
                continue
            name = (
                "_".join(str(part) for part in labels.names if part is not None) or f"{variable}_dim_{axis}"
            )
            name = name.replace("/", "_")  # A DataTree reads a slash as a path.
            siblings = {found[variable, other][0] for other in range(axis) if (variable, other) in found}
            while name in taken or name in siblings or not named.setdefault(name, labels).equals(labels):
                name += "_"
            found[variable, axis] = name, labels
        return found

    def coordinate(self, variable: str, axis: int, positions: IntArray) -> tuple[str, pd.Index]:
        """Return the dimension's name and the labels for some positions along an axis of a variable."""
        name, labels = self.dimensions.get((variable, axis), ("", pd.Index([])))
        if positions[-1] >= len(labels):
            return f"{variable}_dim_{axis}", pd.Index(positions + 1)
        if len(positions) < len(labels):
            return f"{variable}_{name}", _plain(labels[positions])
        return name, _plain(labels)

    def dataset(
        self,
        arrays: Mapping[str, FloatArray],
        draws: range | None = None,
        axes: Mapping[str, Mapping[int, IntArray]] | None = None,
    ) -> xr.Dataset:
        """Label arrays in their variables' shapes, which follow (chain, draw) if `draws` numbers the draws.

        `axes` gives, for a part of a variable, the positions taken on each axis that it keeps.
        """
        lead = () if draws is None else SAMPLE_DIMS
        variables = {}
        coordinates = {}
        if draws is not None:
            n_chains = len(next(iter(arrays.values())))
            coordinates = {
                "chain": pd.Index(np.arange(n_chains)),
                "draw": pd.Index(np.arange(draws.start, draws.stop, draws.step)),
            }
        for name, values in arrays.items():
            whole = {axis: np.arange(length) for axis, length in enumerate(values.shape[len(lead) :])}
            own = dict(self.coordinate(name, *taken) for taken in (axes or {}).get(name, whole).items())
            variables[public_name(name)] = xr.Variable((*lead, *own), values, fastpath=True)
            coordinates |= own
        return xr.Dataset(variables, {name: index.rename(name) for name, index in coordinates.items()})

    def selected(self, draws: ChainValues, selections: Mapping[str, Selection], numbers: range) -> xr.Dataset:
        """Label the draws of each selection's box, with NaN in the cells that were not asked for."""
        arrays = {}
        for name, selection in selections.items():
            box = draws[name].reshape(*draws[name].shape[:2], *selection.wanted.shape)
            arrays[name] = box if selection.wanted.all() else np.where(selection.wanted, box, np.nan)
        axes = {name: dict(enumerate(selection.positions)) for name, selection in selections.items()}
        return self.dataset(arrays, numbers, axes)

    def subscripts(self, name: str, cells: IntArray) -> list[str]:
        """Return, for each cell of an array, the text between the brackets of its name."""
        shape = self.model.shapes[name]
        axes = []
        for axis, positions in enumerate(np.unravel_index(cells, shape)):
            _, labels = self.coordinate(name, axis, np.arange(shape[axis]))
            axes.append(label_texts(labels[positions]))
        return [",".join(parts) for parts in zip(*axes, strict=True)]

    def node_names(self, name: str, cells: IntArray) -> list[str]:
        """Return the cells' names as the summary has them, such as `b[ID7]`."""
        if not self.model.shapes[name]:
            return [public_name(name)] * len(cells)
        return [f"{public_name(name)}[{inside}]" for inside in self.subscripts(name, cells)]


def data_tree(model: Model, posterior: xr.Dataset) -> xr.DataTree:
    labeller = Labeller(model)
    groups = {"posterior": posterior}
    for group, is_observed in (("observed_data", True), ("constant_data", False)):
        arrays = {
            name: found.values
            for name, found in model.data.items()
            if (name in model.responses) == is_observed
        }
        if arrays:
            groups[group] = labeller.dataset(arrays)
    return xr.DataTree.from_dict(groups)


def node_name(model: Model, name: str, cell: int) -> str:
    """Return a cell's name as the summary has it, such as `b[ID7]`."""
    return Labeller(model).node_names(name, np.array([cell]))[0]
