"""The mass of an interval from the log density alone, for where a distribution function underflows.

The interval is narrow or in a tail, so the density does not rise much from its `near` end to its `far` one.
Every array is a column, with a row for each interval.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from jagsbridge.arrays import FloatArray

type LogDensity = Callable[[FloatArray], FloatArray]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)
# Where the log density has fallen by this much, the mass that is left does not count.
_NEGLIGIBLE = 45.0
# The powers of two that a float can hold.
_LEAST_EXPONENT, _MOST_EXPONENT = -1074.0, 1023.0
_HALVINGS_OF_EXPONENTS = 12
# Terms that still count after this many change so slowly that an integral is within 1e-6 of their sum.
_TERMS_SUMMED = 256


def log_integral(log_density: LogDensity, near: FloatArray, far: FloatArray) -> FloatArray:
    """The log of the integral of the density from near to far.

    By Gauss-Legendre in t, where |x - near| = scale (e^t - 1), which suits light and heavy tails alike.
    """
    scale = _distance_to_fall(log_density, near, far, 1.0)
    reach = _distance_to_fall(log_density, near, far, _NEGLIGIBLE)
    half_length = np.log1p(reach / scale) / 2
    t = half_length * (_NODES + 1)
    x = near + np.sign(far - near) * scale * np.expm1(t)
    log_terms = log_density(x) + t + np.log(_WEIGHTS)
    return np.asarray(logsumexp(log_terms, axis=1, keepdims=True) + np.log(scale) + np.log(half_length))


def log_sum(log_density: LogDensity, near: FloatArray, far: FloatArray) -> FloatArray:
    """The log of the density's sum over the whole numbers from near to far, both included."""
    direction = np.sign(far - near)
    width = np.abs(far - near)
    steps = np.arange(min(_TERMS_SUMMED, width.max() + 1))
    log_terms = np.where(steps <= width, log_density(near + direction * steps), -np.inf)
    first = logsumexp(log_terms, axis=1, keepdims=True)
    has_more = (width >= _TERMS_SUMMED) & (log_terms[:, -1:] > first - _NEGLIGIBLE)
    if not has_more.any():
        return np.asarray(first)
    # Each further term is the integral over the unit around it.
    rest = log_integral(log_density, near + direction * (_TERMS_SUMMED - 0.5), far + direction * 0.5)
    return np.where(has_more, np.logaddexp(first, rest), first)


def _distance_to_fall(log_density: LogDensity, near: FloatArray, far: FloatArray, fall: float) -> FloatArray:
    """Roughly how far from `near` the log density has fallen by so much; at most the interval's width."""
    direction = np.sign(far - near)
    width = np.abs(far - near)
    level = log_density(near) - fall
    too_short = np.full(near.shape, _LEAST_EXPONENT)
    enough = np.full(near.shape, _MOST_EXPONENT)
    for _ in range(_HALVINGS_OF_EXPONENTS):
        exponent = (too_short + enough) / 2
        distance = np.exp2(exponent)
        is_short = (distance < width) & (log_density(near + direction * distance) >= level)
        too_short = np.where(is_short, exponent, too_short)
        enough = np.where(is_short, enough, exponent)
    return np.minimum(np.exp2(enough), width)
