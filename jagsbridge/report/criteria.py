"""LOO and WAIC: how well a model predicts a unit that was left out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS, BoolArray, FloatArray
from jagsbridge.errors import ModelError, listing, option, warn
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.record import Record
from jagsbridge.report import psis
from jagsbridge.report.diagnostics import FEWEST_DRAWS
from jagsbridge.report.nodes import nodes_in
from jagsbridge.report.units import Groups, Units
from jagsbridge.structure.latent import discrete_parents
from jagsbridge.structure.tricks import tricks_in

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

_FEWEST_IN_ALL = 50
# The limit of R's loo, from Vehtari, Gelman and Gabry (2017).
_GOOD_P_WAIC = 0.4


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


class _Terms:
    """The observed terms of all responses, as `draws` of (term, chain, draw), with their labels."""

    def __init__(self, log_likelihood: xr.Dataset) -> None:
        nodes = nodes_in(log_likelihood)
        self.draws, self._names = nodes.draws(), nodes.names
        first, *others = log_likelihood.data_vars.values()
        self._sample = {dim: first[dim] for dim in SAMPLE_DIMS}
        self._layout = first.isel(chain=0, draw=0, drop=True)
        if others or first.ndim == 2 or len(nodes) < self._layout.size:
            self._layout = xr.DataArray(np.empty(len(nodes)), {"observation": nodes.names}, "observation")

    def labelled(self, values: FloatArray, name: str) -> xr.DataArray:
        """An array of (term,) or (term, chain, draw), in the response's own shape if it is one and whole."""
        layout, sample = self._layout, self._sample if values.ndim > 1 else {}
        shaped = values.reshape(layout.shape + values.shape[1:])
        return xr.DataArray(shaped, {**layout.coords, **sample}, (*layout.dims, *sample), name)

    def count(self, flags: BoolArray, groups: Groups | None) -> str:
        """Such as "2 of 9 observations (y[1], y[7])"."""
        names = listing([self._names[at] for at in np.flatnonzero(flags)], 3)
        return f"{flags.sum():,} of {len(flags):,} {'groups' if groups else 'observations'} ({names})"


def _checked_terms(criterion: str, record: Record, units: Units, groups: Groups | None) -> _Terms:
    model, terms = units.model, units.terms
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
    graph = model.graph_for(criterion)
    if discrete_parents(graph) and (
        pinned := likelihood.pinned_states(record.sample(graph, quietly=True), terms)
    ):
        warn(
            f"{criterion} is unreliable, whatever {'Pareto k' if criterion == 'LOO' else 'p_waic'} says: "
            f"the observations fix the value of `{pinned[0]}` in some cells, so no draw shows what it could "
            "be without them. jagsbridge could not sum that state out, so do it in the model."
        )
    return _Terms(units.pooled(groups))


def _summary(elpd: FloatArray, p: FloatArray) -> tuple[float, float, float]:
    """The total elpd, its standard error, and the total p."""
    from arviz_stats.base import array_stats

    total, error, total_p, _ = array_stats.loo_summary(elpd, p)
    return float(total), float(error), float(total_p)


def _blank_loo(n_chains: int, n_draws: int) -> Any:
    """ArviZ's result for a harmless term with so many draws. Its class differs between ArviZ's releases."""
    from arviz_stats import loo as psis_loo

    term = np.linspace(-1.1, -1, n_chains * n_draws).reshape(n_chains, n_draws, 1)
    group = xr.Dataset({"y": ((*SAMPLE_DIMS, "term"), term)})
    return psis_loo(xr.DataTree.from_dict({"log_likelihood": group}), pointwise=False, reff=1.0)


def loo(record: Record, units: Units, groups: Groups | None, of_fit: str = "") -> ELPDData:
    """ArviZ's PSIS-LOO over the terms of all responses together."""
    terms = _checked_terms("LOO", record, units, groups)
    found, blank = psis.leave_out(terms.draws), _blank_loo(*terms.draws.shape[1:])
    good_k = blank.good_k
    if (is_bad := ~(found.pareto_k <= good_k)).any():
        warn(
            f"LOO is unreliable{of_fit}: Pareto k is above {good_k:.2f} for {terms.count(is_bad, groups)}. "
            "The posterior would change so much without any one of them that these draws cannot mimic it, so "
            "elpd is likely too high. That is usual with one random effect per "
            f"{'group' if groups else 'row'}, and is no reason to drop data. Do not rank models by a small "
            "difference; where k is below 1, more draws may help."
        )
    elpd, se, p = _summary(found.elpd, found.p)
    return replace(
        blank,
        elpd=elpd,
        se=se,
        p=p,
        n_data_points=len(found.elpd),
        warning=bool(is_bad.any()),
        elpd_i=terms.labelled(found.elpd, "elpd_i"),
        pareto_k=terms.labelled(found.pareto_k, "pareto_k"),
        log_weights=terms.labelled(found.log_weights, "log_weights"),
    )


def waic(record: Record, units: Units, groups: Groups | None) -> Waic:
    """For each term, elpd = log mean(likelihood) - p, where p = var(log likelihood)."""
    terms = _checked_terms("WAIC", record, units, groups)
    p = terms.draws.var(axis=(1, 2), ddof=1)
    elpd = psis.log_mean_exp(terms.draws) - p
    if (is_bad := ~(p <= _GOOD_P_WAIC)).any():
        warn(
            f"WAIC is unreliable: p_waic is above {_GOOD_P_WAIC} for {terms.count(is_bad, groups)}. "
            "Try loo() instead."
        )
    return Waic(*_summary(elpd, p), terms.labelled(elpd, "elpd_i"), terms.labelled(p, "p_waic_i"))
