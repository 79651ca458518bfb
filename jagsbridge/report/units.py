"""What is left out at a time: each term of the log-likelihood, or the groups of them that `by` names."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.errors import ModelError, did_you_mean, either, listing, option
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.model import Model
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.structure.cell_graph import links


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that `by` forms from the terms of a log-likelihood."""

    # Its name is that of the groups' dimension.
    labels: pd.Index
    # For each response, in its terms' shape, the position of each one's group; -1 if it is unobserved.
    members: list[IntArray]


@dataclass(frozen=True, eq=False)
class Units:
    """A model's log-likelihood, and the ways to group its terms."""

    model: Model
    terms: xr.Dataset

    @cached_property
    def _labeller(self) -> Labeller:
        return Labeller(self.model)

    @cached_property
    def observed(self) -> list[BoolArray]:
        """For each response, which of its cells hold a term."""
        return [~np.isnan(found.values).all(axis=(0, 1)) for found in self.terms.values()]

    @cached_property
    def sizes(self) -> dict[str, dict[str, int]]:
        """Each response's dimensions after chain and draw."""
        return {
            str(name): {str(dim): found.sizes[dim] for dim in found.dims[2:]}
            for name, found in self.terms.items()
        }

    def axes_of(self, dim: str, variables: Iterable[str]) -> list[Axis]:
        """The axes of these variables that results show as that dimension."""
        shapes = self.model.shapes
        axes = ((name, axis) for name in variables for axis in range(len(shapes.get(name, ()))))
        return [axis for axis in axes if self._is_shown_as(axis, dim)]

    def _is_shown_as(self, axis: Axis, dim: str) -> bool:
        return self._labeller.coordinate(*axis, np.arange(self.terms.sizes[dim]))[0] == dim

    def _dim_along(self, response: str, axes: list[Axis]) -> str | None:
        """The response's one dimension that the model ties to these axes."""
        tied = {other for axis in axes for other in self.model.axes.family(axis)}
        dims = [dim for dim in self.sizes[response] if any(self._is_shown_as(axis, dim) for axis in tied)]
        return dims[0] if len(dims) == 1 else None

    def choices(self) -> list[str]:
        """The dimensions and variables that `by` may name."""
        names = dict.fromkeys([*map(str, self.terms.sizes), *self.model.data])
        return [name for name in names if self.find_groups(name)]

    def find_groups(self, by: str) -> Groups | None:
        """The groups that a dimension or variable forms, or None unless it gives every term a group."""
        is_dim = any(by in sizes for sizes in self.sizes.values())
        if not is_dim and (by not in self.model.data or by in self.terms):
            return None
        keys = []
        for (response, sizes), observed in zip(self.sizes.items(), self.observed, strict=True):
            dim, values = (self._by_dimension if is_dim else self._by_variable)(response, by)
            if dim is None:
                return None
            # Data may stop short of a dimension's unobserved end, or run past it.
            along = np.pad(values, (0, sizes[dim]), constant_values=np.nan)[: sizes[dim]]
            keys.append(np.where(observed, along.reshape([-1 if at == dim else 1 for at in sizes]), np.nan))
        used = np.unique(np.concatenate([key[seen] for key, seen in zip(keys, self.observed, strict=True)]))
        if not np.array_equal(used, used.round()):
            return None
        labels = self.terms.indexes[by] if is_dim else self.model.axes.labels.get((by, LEVELS))
        members = [np.where(np.isnan(key), -1, used.searchsorted(key)) for key in keys]
        return Groups(_labels_for(used.astype(np.intp), labels).rename(public_name(by)), members)

    def _by_dimension(self, response: str, by: str) -> tuple[str | None, FloatArray]:
        """The response's dimension that matches the dimension `by`, or None, and each position's group."""
        numbers = np.arange(1.0, self.terms.sizes[by] + 1)
        if by in self.sizes[response]:
            return by, numbers
        return self._dim_along(response, self.axes_of(by, self.model.shapes)), numbers

    def _by_variable(self, response: str, by: str) -> tuple[str | None, FloatArray]:
        """The response's dimension that the variable `by` runs along, or None, and each position's group."""
        values = self.model.data[by].values
        if values.ndim != 1:
            return None, values
        if dim := self._dim_along(response, [(by, 0)]):
            return dim, values
        # The response may have one term for each of the things that `by` indexes.
        dim = self._dim_along(response, [(by, LEVELS)])
        return dim, np.arange(1.0, self.terms.sizes[dim] + 1) if dim else values

    def refusal(self, by: str) -> str:
        """The message that says why `by` forms no groups, and what would."""
        choices = self.choices()
        advice = f"These would work: {listing([*map(repr, choices)], 10)}." if choices else "None does here."
        if len(self.terms) > 1:
            advice += f" With `{option('var_names')}`, it need only suit the responses that you name."
        return (
            f"{either(f'by={by!r}', f'--by {by}')} does not put each term of "
            f"{listing([f'`{name}`' for name in self.terms])} in a group.{did_you_mean(str(by), choices)} It "
            "must name a dimension of those terms, or a factor or whole-number variable along one, which "
            f"the model uses and which has no gaps. {advice}"
        )

    def groups(self, by: str | None) -> Groups | None:
        """The groups that `by` names, or None if it is None. Raises a ModelError if it forms none."""
        if by is None:
            return None
        if isinstance(by, str) and (found := self.find_groups(by)):
            return found
        raise ModelError(self.refusal(by))

    def totals(self, groups: Groups) -> dict[str, FloatArray]:
        """Each response's terms, summed within the groups; NaN for a group in which it has none."""
        totals = {}
        for (name, found), members in zip(self.terms.items(), groups.members, strict=True):
            cells = np.flatnonzero(members >= 0)
            sums = links(cells, members.flat[cells], (members.size, len(groups.labels)))
            chains = [draws.reshape(len(draws), -1) @ sums for draws in found.values]
            totals[str(name)] = np.where(sums.sum(axis=0) > 0, chains, np.nan)
        return totals


def _labels_for(numbers: IntArray, labels: pd.Index | None) -> pd.Index:
    """The labels of the numbered groups in a NumPy type, as ArviZ needs, or the numbers if they have none."""
    if labels is None or not labels.is_unique or not np.isin(numbers, np.arange(len(labels)) + 1).all():
        return pd.Index(numbers)
    values = labels[numbers - 1].to_numpy()
    return pd.Index(values, dtype=values.dtype)
