"""Posteriors known in closed form. Each has a BUGS twin of the same name in `models/`."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.stats._distn_infrastructure import rv_continuous_frozen
from scipy.stats.distributions import rv_frozen

from jagsbridge.arrays import BoolArray, FloatArray

__all__ = ["beta_binomial", "gamma_poisson", "normal_normal"]


class _Posterior(rv_continuous_frozen):
    """A frozen SciPy distribution that prints its mean, sd and interval."""

    def __repr__(self) -> str:
        figures = [self.mean(), self.std(), *self.interval(0.95)]
        if np.ndim(figures) == 1:
            return "{} posterior: mean {:.4g}, sd {:.4g}, 95% interval {:.4g} to {:.4g}".format(
                self._family, *figures
            )
        table = pd.DataFrame(np.reshape(figures, (4, -1)).T, columns=["mean", "sd", "2.5%", "97.5%"])
        return f"{self._family} posteriors:\n{table}"

    @property
    def _family(self) -> str:
        return "Normal" if self.dist.name == "norm" else str(self.dist.name).capitalize()


def normal_normal(prior_mean: ArrayLike, prior_sd: ArrayLike, mean: ArrayLike, se: ArrayLike) -> rv_frozen:
    """The posterior of a mean with a normal prior, given an estimate and its standard error.

    Scales are standard deviations here, not BUGS's precisions. Arrays give one posterior per element.

    Parameters
    ----------
    prior_mean, prior_sd : float or array
        The mean and the standard deviation of the prior.
    mean, se : float or array
        The estimate from the data, and its standard error.

    Returns
    -------
    rv_frozen
        A normal. It is a frozen SciPy distribution, with methods such as `mean`, `std` and `interval`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> posterior = jb.conjugate.normal_normal(prior_mean=10, prior_sd=3, mean=15, se=4)
    >>> print(posterior.mean().round(1), posterior.std().round(1))
    11.8 2.4
    """
    prior_sd = _positive("prior_sd", prior_sd)
    se = _positive("se", se)
    # The two means are weighted by their precisions, in a form that cannot overflow.
    both = np.hypot(prior_sd, se)
    prior_part = (se / both) ** 2 * _numbers("prior_mean", prior_mean)
    data_part = (prior_sd / both) ** 2 * _numbers("mean", mean)
    return _Posterior(stats.norm, prior_part + data_part, prior_sd / both * se)


def beta_binomial(a: ArrayLike, b: ArrayLike, successes: ArrayLike, trials: ArrayLike) -> rv_frozen:
    """The posterior of a probability with a beta prior, given a binomial count.

    Arrays give one posterior per element.

    Parameters
    ----------
    a, b : float or array
        The prior is Beta(a, b). With both at 1, it is flat.
    successes, trials : int or array
        The number of successes, and the number of trials that gave them.

    Returns
    -------
    rv_frozen
        A beta. It is a frozen SciPy distribution, with methods such as `mean`, `std` and `interval`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> posterior = jb.conjugate.beta_binomial(1, 1, successes=5, trials=18)
    >>> print(posterior.mean().round(2))
    0.3
    """
    successes, trials = np.broadcast_arrays(_counts("successes", successes), _counts("trials", trials))
    _require("successes", successes, successes <= trials, "no larger than `trials`")
    return _Posterior(stats.beta, _positive("a", a) + successes, _positive("b", b) + trials - successes)


def gamma_poisson(shape: ArrayLike, rate: ArrayLike, counts: ArrayLike) -> rv_frozen:
    """The posterior of the common mean of Poisson counts, with a gamma prior.

    Parameters
    ----------
    shape, rate : float or array
        The prior is Gamma(shape, rate), as in BUGS's `dgamma`. Its mean is shape / rate.
    counts : int or array
        The counts. Missing ones carry no information, and are left out.

    Returns
    -------
    rv_frozen
        A gamma. It is a frozen SciPy distribution, with methods such as `mean`, `std` and `interval`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> posterior = jb.conjugate.gamma_poisson(2, 1, counts=[3, 5, 4])
    >>> print(posterior.mean().round(1))
    3.5
    """
    values = _floats("counts", counts)
    seen = _counts("counts", values[~np.isnan(values)])
    shape = _positive("shape", shape)
    rate = _positive("rate", rate)
    return _Posterior(stats.gamma, shape + seen.sum(), scale=1 / (rate + seen.size))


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
