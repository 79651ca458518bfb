"""LOO and WAIC: how well a model predicts an observation, or a group of them, that was left out."""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from jagsbridge.arrays import SAMPLE_DIMS, BoolArray, FloatArray, IntArray
from jagsbridge.errors import ModelError, did_you_mean, either, listing, option, warn
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.labels import label_text
from jagsbridge.model.model import Model
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.effects import GroupEffects
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.report.diagnostics import FEWEST_DRAWS
from jagsbridge.report.nodes import nodes_in
from jagsbridge.structure.dependencies import links
from jagsbridge.structure.tricks import tricks_in

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

_FEWEST_IN_ALL = 50
_TERMS_FOR_EFFICIENCY = 30
# The limit of R's loo, from Vehtari, Gelman and Gabry (2017).
_GOOD_P_WAIC = 0.4
GROUP = "log_likelihood"


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that `by` forms from the terms of a log-likelihood."""

    # Its name is that of the groups' dimension.
    labels: pd.Index
    # For each response, in its terms' shape, the position of each one's group; -1 if it is unobserved.
    members: list[IntArray]


@dataclass(frozen=True, eq=False)
class LikelihoodTerms:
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

    def no_groups_message(self, by: str) -> str:
        """The message that says why `by` forms no groups, and what would."""
        choices = self.choices()
        advice = f"These would work: {listing([*map(repr, choices)], 10)}." if choices else "None does here."
        if len(self.terms) > 1:
            advice += f" With `{option('var_names')}`, it need only suit the responses that you name."
        return (
            f"{either(f'by={by!r}', f'--by {by}')} does not put each term of "
            f"{listing([f'`{name}`' for name in self.terms])} in a group.{did_you_mean(str(by), choices)} "
            f"Name a factor that the model uses and that has no gaps, or a dimension. {advice}"
        )

    def groups(self, by: str | None) -> Groups | None:
        """The groups that `by` names, or None if it is None. Raises a ModelError if it forms none."""
        if by is None:
            return None
        if isinstance(by, str) and (found := self.find_groups(by)):
            return found
        raise ModelError(self.no_groups_message(by))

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


@dataclass(frozen=True, eq=False, repr=False)
class Waic:
    """The widely applicable information criterion, as `Fit.waic` gives it.

    Attributes
    ----------
    elpd : float
        The expected log predictive density. Higher is better; -2 times it is on the scale of DIC.
    se : float
        Its standard error.
    p : float
        The effective number of parameters: the sum of the posterior variances of the log-likelihood's terms.
    elpd_i, p_waic_i : xarray.DataArray
        Each unit's part of `elpd` and of `p`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
    >>> waic = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1).waic()
    >>> round(waic.p), waic.elpd_i.shape
    (1, (20,))
    """

    elpd: float
    se: float
    p: float
    elpd_i: xr.DataArray
    p_waic_i: xr.DataArray

    def __repr__(self) -> str:
        return (
            f"elpd_waic = {self.elpd:.1f} (SE {self.se:.1f}) and p_waic = {self.p:.1f}, "
            f"so WAIC = {-2 * self.elpd:.1f}."
        )


@dataclass(frozen=True, eq=False)
class Pointwise:
    """A fit's log-likelihood, term by term, and the means to work it out for groups."""

    sample: Sample
    layout: likelihood.LikelihoodLayout
    units: LikelihoodTerms

    def of_terms(self, members: list[IntArray]) -> IntArray:
        """Put numbers that each response has for its cells in the order of the layout's terms."""
        by_response = dict(zip(self.layout.axes, members, strict=True))
        return np.concatenate([by_response[name].ravel()[cells] for _, name, cells in self.layout.parts])

    def effects(self, groups: Groups) -> GroupEffects:
        """The unknowns that belong to one of the groups alone."""
        return GroupEffects(self.layout, self.of_terms(groups.members))

    def grouped(self, groups: Groups | None, pooled: bool = False) -> xr.Dataset:
        """Each group's log-likelihood. Responses are kept apart unless `pooled`, or effects tie them."""
        terms = self.units.terms
        if groups is None:
            return terms
        name = "+".join(self.units.sizes)
        effects = self.effects(groups)
        totals = {name: effects.log_likelihoods(self.sample)} if effects.plates else self.units.totals(groups)
        if pooled:
            totals = {name: np.nansum(list(totals.values()), axis=0)}
        dims = (*SAMPLE_DIMS, groups.labels.name)
        labels = {dim: terms[dim] for dim in SAMPLE_DIMS} | {groups.labels.name: groups.labels}
        return xr.Dataset({name: (dims, found) for name, found in totals.items()}, labels)


def check_terms(criterion: str, pointwise: Pointwise) -> None:
    """Refuse terms that cannot be left out in turn, or that have too few draws."""
    model = pointwise.units.model
    terms = pointwise.units.terms
    likelihood.check_uncertain(found.values for found in terms.values())
    for trick in tricks_in(model):
        if trick.is_total and trick.plate.name in terms:
            raise ModelError(
                f"{model.at(trick.plate)}: this {trick.title} has one term for all its data, so {criterion} "
                "cannot leave one observation out. Give each observation a dummy of its own."
            )
    n_chains, n_draws = (terms.sizes[dim] for dim in SAMPLE_DIMS)
    if n_chains * n_draws < _FEWEST_IN_ALL or n_draws < FEWEST_DRAWS:
        raise ValueError(
            f"{criterion} needs {_FEWEST_IN_ALL} draws or more, and {FEWEST_DRAWS} in each chain. "
            f"Raise {option('n_iter')}."
        )


def _checked_terms(criterion: str, pointwise: Pointwise, groups: Groups | None, of_fit: str) -> xr.DataArray:
    """The terms to leave out in turn, after checking that the criterion suits them."""
    check_terms(criterion, pointwise)
    terms = pointwise.grouped(groups, pooled=True)
    if pinned := likelihood.pinned_states(pointwise.layout, pointwise.sample):
        warn(
            f"{criterion} is unreliable{of_fit}, whatever {'Pareto k' if criterion == 'LOO' else 'p_waic'} "
            f"says: the observations rule out values of `{pinned[0]}`, so no draw shows what it could "
            f"be without them. jagsbridge could not sum that state out, so do it in the model. {_refit()}"
        )
    return listed(terms)


def _refit() -> str:
    return f"Or use {either('kfold', 'compare --kfold 10')}, which refits, and so needs no approximation."


def listed(terms: xr.Dataset) -> xr.DataArray:
    """The terms as one array: that of the only response if it has no gaps, or else a list of them all."""
    nodes = nodes_in(terms)
    first, *others = terms.data_vars.values()
    if not others and first.ndim > 2 and len(nodes) == first[0, 0].size:
        return first
    labels = {"observation": nodes.names} | {dim: terms[dim] for dim in SAMPLE_DIMS}
    return xr.DataArray(nodes.draws(), labels).transpose(*SAMPLE_DIMS, ...)


def counted(is_bad: BoolArray, pointwise: Pointwise, groups: Groups | None) -> str:
    """The end of a sentence that counts and names the flagged terms or groups."""
    if groups:
        names = [f"{groups.labels.name} {label_text(label)}" for label in groups.labels[is_bad]]
    else:
        names = np.array(nodes_in(pointwise.units.terms).names)[is_bad].tolist()
    return (
        f"{len(names):,} of {len(is_bad):,} {'groups' if groups else 'observations'} ({listing(names, 3)})."
    )


def _culprits(is_bad: BoolArray, pointwise: Pointwise, groups: Groups | None) -> str:
    """The end of a warning: the terms that make a criterion unreliable, the likely cause, and what to do."""
    return f"{counted(is_bad, pointwise, groups)} {_cause(is_bad, pointwise, groups)} {_refit()}"


def _cause(is_bad: BoolArray, pointwise: Pointwise, groups: Groups | None) -> str:
    units = pointwise.units
    choices = {} if groups else {by: found for by in units.choices() if (found := units.groups(by))}
    for choice in sorted(choices, key=lambda choice: -len(choices[choice].labels)):
        effects = pointwise.effects(choices[choice])
        members = np.concatenate([found[found >= 0] for found in choices[choice].members])
        if np.isin(members[is_bad], effects.groups_with_effects).mean() > 0.5 and effects.can_be_integrated:
            return (
                f"Once they are left out, little is known of their {effects.listed}. If that is a random "
                f"effect, pass {either(f'by={choice!r}', f'--by {choice}')} to integrate it out, and predict "
                "new groups."
            )
    sizes = {name: len(cells) for name, cells in pointwise.layout.graph.parameter_cells.items()}
    series = [stage for stage in pointwise.layout.graph.stages if stage.is_recursive]
    summed = {plate.name for plate in pointwise.layout.integrated}
    for name in sorted({name for stage in series for name in stage.names} - summed):
        if sizes.get(name, 0) > len(is_bad) / 2:
            return (
                f"Each tells much about its part of the latent series `{name}`, which cannot be "
                "integrated out."
            )
    return (
        "Each has a strong pull on unknowns that it shares with others, as an outlier has, or one "
        "of very few that inform a parameter. That is no reason to drop data. Use a distribution with "
        "heavier tails, as `dt` has beside `dnorm`, or give such a parameter a firmer prior."
    )


def untied[Terms: (xr.DataArray, xr.Dataset)](terms: Terms) -> Terms:
    """The log-likelihood with noise of 1e-10, which breaks ties and changes no figure.

    ArviZ refuses ties among the largest weights, which discrete parents and constant terms give.
    """
    noise = np.random.default_rng(0).random([terms.sizes[dim] for dim in SAMPLE_DIMS])
    return terms + xr.DataArray(1e-10 * noise, dims=SAMPLE_DIMS)


def loo(pointwise: Pointwise, groups: Groups | None, of_fit: str = "") -> ELPDData:
    """ArviZ's PSIS-LOO over the terms of all responses together."""
    import arviz_stats
    from arviz_stats.base import array_stats

    terms = untied(_checked_terms("LOO", pointwise, groups, of_fit)).transpose(..., *SAMPLE_DIMS)
    # ArviZ would judge the chains by every monitored node, which may be thousands or none that matter.
    rows = terms.values.reshape(-1, *terms.shape[-2:])
    some = rows[:: math.ceil(len(rows) / _TERMS_FOR_EFFICIENCY)]
    efficiency = float(np.median(array_stats.ess(some, method="mean", relative=True)))
    tree = xr.DataTree.from_dict({"log_likelihood": terms.to_dataset(name="terms_")})
    # Our own warning says more than ArviZ's.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        result: ELPDData = arviz_stats.loo(tree, pointwise=True, reff=efficiency)
    if (is_bad := ~(result.pareto_k.values.ravel() <= result.good_k)).any():
        warn(
            f"LOO is unreliable{of_fit}: Pareto k is above {result.good_k:.2f}, so elpd is likely too high, "
            f"for {_culprits(is_bad, pointwise, groups)}"
        )
    return result


def standard_error(elpd: FloatArray) -> float:
    """The standard error of the terms' sum, as R's loo has it."""
    return float(np.sqrt(elpd.size * elpd.var(ddof=1))) if elpd.size > 1 else np.nan


def waic(pointwise: Pointwise, groups: Groups | None) -> Waic:
    """WAIC, in which each term has elpd = log mean(likelihood) - p, with p = var(log likelihood)."""
    terms = _checked_terms("WAIC", pointwise, groups, "")
    p = terms.var(SAMPLE_DIMS, ddof=1).rename("p_waic_i")
    elpd = (terms.reduce(logsumexp, SAMPLE_DIMS) - np.log(len(pointwise.sample)) - p).rename("elpd_i")
    if (is_bad := ~(p.values.ravel() <= _GOOD_P_WAIC)).any():
        warn(f"WAIC is unreliable: p_waic is above {_GOOD_P_WAIC} for {_culprits(is_bad, pointwise, groups)}")
    return Waic(float(elpd.sum()), standard_error(elpd.values), float(p.sum()), elpd, p)


def _checksums(terms: xr.Dataset) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(found.values).data) for found in terms.values()]


class LikelihoodCache:
    """A fit's log-likelihood, held in its `idata` and reused until the user changes it there."""

    def __init__(self) -> None:
        # It shares its arrays with the group, so only the checksums show a change made in place.
        self._terms = xr.Dataset()
        self._checksums: list[int] | None = None

    def _is_unchanged_in(self, idata: xr.DataTree) -> bool:
        group = idata.children.get(GROUP)
        return (
            group is not None
            and not group.children
            and group.to_dataset(inherit=False).identical(self._terms)
            and _checksums(self._terms) == self._checksums
        )

    def fetch(self, idata: xr.DataTree, compute: Callable[[], xr.Dataset]) -> xr.Dataset:
        """The log-likelihood, which is also put in `idata` unless the user has one there."""
        if self._is_unchanged_in(idata):
            return self._terms.copy()
        terms = compute()
        if GROUP not in idata.children:
            idata[GROUP] = terms.copy()
            self._terms = terms.copy()
            self._checksums = _checksums(terms)
        return terms

    def left_out_of(self, idata: xr.DataTree) -> xr.DataTree:
        """Return `idata` without the log-likelihood, unless the user added or changed that."""
        return idata.drop_nodes(GROUP) if self._is_unchanged_in(idata) else idata
