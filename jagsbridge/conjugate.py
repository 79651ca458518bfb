"""Posteriors known in closed form. Each has a BUGS twin of the same name in `models/`."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.stats.distributions import rv_frozen

from jagsbridge.arrays import BoolArray, FloatArray

__all__ = ["beta_binomial", "gamma_poisson", "normal_normal"]


def normal_normal(prior_mean: ArrayLike, prior_sd: ArrayLike, mean: ArrayLike, se: ArrayLike) -> rv_frozen:
    """The posterior of a quantity with a normal prior, given an estimate `mean` with standard error `se`.

    Spreads are standard deviations here, not BUGS's precisions. Arrays give one posterior per element.
    """
    prior_sd, se = _positive("prior_sd", prior_sd), _positive("se", se)
    # The two means are weighted by their precisions, in a form that cannot overflow.
    both = np.hypot(prior_sd, se)
    prior_part = (se / both) ** 2 * _numbers("prior_mean", prior_mean)
    data_part = (prior_sd / both) ** 2 * _numbers("mean", mean)
    return stats.norm(prior_part + data_part, prior_sd / both * se)


def beta_binomial(a: ArrayLike, b: ArrayLike, successes: ArrayLike, trials: ArrayLike) -> rv_frozen:
    """The posterior of a probability with a Beta(a, b) prior. Arrays give one posterior per element."""
    successes, trials = np.broadcast_arrays(_counts("successes", successes), _counts("trials", trials))
    _require("successes", successes, successes <= trials, "no larger than `trials`")
    return stats.beta(_positive("a", a) + successes, _positive("b", b) + trials - successes)


def gamma_poisson(shape: ArrayLike, rate: ArrayLike, counts: ArrayLike) -> rv_frozen:
    """The posterior of the common mean of Poisson `counts`, with a Gamma(shape, rate) prior.

    Missing counts carry no information, and are left out.
    """
    values = _floats("counts", counts)
    seen = _counts("counts", values[~np.isnan(values)])
    shape, rate = _positive("shape", shape), _positive("rate", rate)
    return stats.gamma(shape + seen.sum(), scale=1 / (rate + seen.size))


def _floats(name: str, value: ArrayLike) -> FloatArray:
    try:
        cells = np.ma.asarray(value, dtype=object).filled(np.nan)
        return np.where(pd.isna(cells), np.nan, cells).astype(float)
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must be a number or an array of numbers, not {value!r}.") from None


def _numbers(name: str, value: ArrayLike) -> FloatArray:
    values = _floats(name, value)
    return _require(name, values, np.isfinite(values), "a finite number")


def _positive(name: str, value: ArrayLike) -> FloatArray:
    values = _numbers(name, value)
    return _require(name, values, values > 0, "above 0")


def _counts(name: str, value: ArrayLike) -> FloatArray:
    values = _numbers(name, value)
    return _require(name, values, (values >= 0) & (values == np.round(values)), "whole and not negative")


def _require(name: str, values: FloatArray, valid: BoolArray, what: str) -> FloatArray:
    if not valid.all():
        raise ValueError(f"`{name}` must be {what}, but it holds {values[~valid].flat[0]:g}.")
    return values
