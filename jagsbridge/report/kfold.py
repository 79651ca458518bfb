"""K-fold cross-validation: its folds, the score of what a fold leaves out, and the result."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from jagsbridge.arrays import SAMPLE_DIMS, FloatArray, IntArray, Values
from jagsbridge.errors import ModelError, option, warn
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.effects import GroupEffects
from jagsbridge.posterior.likelihood import LikelihoodLayout
from jagsbridge.report import criteria
from jagsbridge.report.criteria import Groups, Pointwise
from jagsbridge.structure.dependencies import links

# The log of a mean over this many effective draws has an error of about 0.3.
_FEWEST_EFFECTIVE_DRAWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class KFold:
    """Cross-validation by refits, as `Fit.kfold` gives it.

    Attributes
    ----------
    elpd : float
        The expected log predictive density. Higher is better.
    se : float
        Its standard error.
    p : float
        The effective number of parameters: how much better the fit to all the data predicts them. It is NaN
        if groups have effects that cannot be integrated out.
    elpd_i, folds, is_unreliable : xarray.DataArray
        Each unit's part of `elpd`, its fold, counted from 1, and whether too few draws came near to it.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
    >>> kfold = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1).kfold(4)
    >>> kfold.elpd_i.shape, int(kfold.folds.max())
    ((20,), 4)
    """

    elpd: float
    se: float
    p: float
    elpd_i: xr.DataArray
    folds: xr.DataArray
    is_unreliable: xr.DataArray

    def __repr__(self) -> str:
        return (
            f"elpd_kfold = {self.elpd:.1f} (SE {self.se:.1f}) and p_kfold = {self.p:.1f}, "
            f"from {int(self.folds.max()):,} folds of {self.folds.size:,} units."
        )


def units_of_terms(pointwise: Pointwise, groups: Groups | None) -> IntArray:
    """Return for each of the layout's terms the number of its unit, or -1. A unit is a group or a term."""
    criteria.check_terms("Cross-validation", pointwise)
    if groups:
        return pointwise.of_terms(groups.members)
    members = []
    start = 0
    for observed in pointwise.units.observed:
        members.append(np.where(observed.ravel(), start + observed.cumsum() - 1, -1))
        start += int(observed.sum())
    return pointwise.of_terms(members)


def folds_of(n_units: int, k: int, seed: int) -> IntArray:
    """Deal the units out at random, to `k` folds or else one each."""
    if n_units < 2:
        raise ModelError("Cross-validation needs two or more observations or groups, and this fit has one.")
    return np.random.default_rng(seed).permutation(n_units) % k


def predictive_densities(sample: Sample, layout: LikelihoodLayout, units: IntArray) -> FloatArray:
    """Return the log of each unit's mean likelihood, and the effective draws behind it, as (2, units).

    A unit's own effects are integrated out if that can be done. Otherwise the sample has new draws of them.
    """
    effects = GroupEffects(layout, units)
    log_likelihoods = None
    if effects.plates:
        with suppress(ModelError):
            log_likelihoods = effects.log_likelihoods(sample)
    if log_likelihoods is None:
        counted = np.flatnonzero(units >= 0)
        sums = links(counted, units[counted], (len(units), units.max() + 1))

        def totals(values: Values, n_draws: int) -> Values:
            return {"": np.hstack(list(layout.evaluate(values, n_draws))) @ sums}

        with np.errstate(all="ignore"):
            # A new effect may leave the model undefined, which makes the data impossible.
            log_likelihoods = np.fmax(sample.gather(layout.inputs, totals)[""], -np.inf)
    first, second = (logsumexp(power * log_likelihoods, axis=(0, 1)) for power in (1, 2))
    with np.errstate(invalid="ignore"):
        return np.array([first - np.log(len(sample)), np.exp(2 * first - second)])


def kfold_of(
    pointwise: Pointwise, groups: Groups | None, folds: IntArray, elpd: FloatArray, n_effective: FloatArray
) -> KFold:
    """Label each unit's score, and warn of those that few draws decide."""
    is_bad = ~(n_effective >= _FEWEST_EFFECTIVE_DRAWS)
    if is_bad.any():
        warn(
            f"Cross-validation is unreliable, and elpd is likely too low, for "
            f"{criteria.counted(is_bad, pointwise, groups)} Fewer than {_FEWEST_EFFECTIVE_DRAWS} draws of "
            "their refits come near to them. Allow for outliers, give a firmer prior to what they alone "
            f"inform, or keep more draws with a larger {option('n_iter')} and a smaller {option('n_thin')}."
        )
    if groups:
        template = xr.DataArray(elpd, [groups.labels])
    else:
        template = criteria.listed(pointwise.units.terms).isel(dict.fromkeys(SAMPLE_DIMS, 0), drop=True)
    fitted = np.nan
    with suppress(ModelError):
        terms = criteria.listed(pointwise.grouped(groups, pooled=True))
        fitted = float((terms.reduce(logsumexp, SAMPLE_DIMS) - np.log(len(pointwise.sample))).sum())
    arrays = {"elpd_i": elpd, "folds": folds + 1, "is_unreliable": is_bad}
    labelled = (
        template.copy(data=array.reshape(template.shape)).rename(name) for name, array in arrays.items()
    )
    with np.errstate(invalid="ignore"):
        return KFold(float(elpd.sum()), criteria.standard_error(elpd), fitted - float(elpd.sum()), *labelled)
