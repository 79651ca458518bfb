"""Each distribution's mean and variance, for expected values and residuals."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special

from jagsbridge.arrays import FloatArray
from jagsbridge.model.builtins.distribution import Distribution
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.builtins.multivariate import inverse

type Moments = tuple[FloatArray, FloatArray]

_QUADRATURE_POINTS = 16
_NEGLIGIBLE_TAIL = 1e-9


def _diagonal(matrix: FloatArray) -> FloatArray:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def _shares(weights: FloatArray, variance_factor: Any) -> Moments:
    shares = weights / weights.sum(-1, keepdims=True)
    return shares, shares * (1 - shares) * variance_factor


def _multinomial(weights: FloatArray, total: FloatArray) -> Moments:
    shares, variances = _shares(weights, total[..., None])
    return total[..., None] * shares, variances


def _weibull(shape: FloatArray, rate: FloatArray) -> Moments:
    first_moment, second_moment = (
        special.gamma(1 + power / shape) * rate ** (-power / shape) for power in (1, 2)
    )
    return first_moment, second_moment - first_moment**2


def _truncated_normal(mu: FloatArray, tau: FloatArray, lower: Any, upper: Any) -> Moments:
    """The mean and variance of a truncated normal.

    In sds, with the ends a and b and h = density / mass: h(a) - h(b), and 1 + a h(a) - b h(b) - mean^2.
    """
    log_mass = DISTRIBUTIONS["dnorm"].log_mass([mu, tau], lower, upper)
    first_moment: Any = 0.0
    second_moment: Any = 1.0
    for sign, bound in ((1, lower), (-1, upper)):
        if bound is not None:
            end = np.clip((bound - mu) * np.sqrt(tau), -1e100, 1e100)
            density = sign * np.exp(-(end**2) / 2 - log_mass) / np.sqrt(2 * np.pi)
            first_moment = first_moment + density
            second_moment = second_moment + end * density
    return mu + first_moment / np.sqrt(tau), (second_moment - first_moment**2) / tau


def _mixture(means: FloatArray, precisions: FloatArray, weights: FloatArray) -> Moments:
    shares, _ = _shares(weights, 1)
    mean = (shares * means).sum(-1)
    return mean, (shares * (means**2 + 1 / precisions)).sum(-1) - mean**2


# The others are summed or integrated. A t may have no moments, so its centre and squared scale stand in.
_FORMULAS: dict[str, Callable[..., Moments]] = {
    "dnorm": lambda mu, tau: (mu, 1 / tau),
    "dt": lambda mu, tau, _: (mu, 1 / tau),
    "dlogis": lambda mu, rate: (mu, (np.pi / rate) ** 2 / 3),
    "ddexp": lambda mu, rate: (mu, 2 / rate**2),
    "dlnorm": lambda mu, tau: (np.exp(mu + 0.5 / tau), np.expm1(1 / tau) * np.exp(2 * mu + 1 / tau)),
    "dexp": lambda rate: (1 / rate, 1 / rate**2),
    "dgamma": lambda shape, rate: (shape / rate, shape / rate**2),
    "dweib": _weibull,
    "dbeta": lambda a, b: (a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)),
    "dbern": lambda p: (p, p * (1 - p)),
    "dbin": lambda p, n: (n * p, n * p * (1 - p)),
    "dbetabin": lambda a, b, n: (n * a / (a + b), n * a * b * (a + b + n) / (a + b) ** 2 / (a + b + 1)),
    "dpois": lambda mean: (mean, mean),
    "dnegbin": lambda p, size: (size * (1 - p) / p, size * (1 - p) / p**2),
    "dnormmix": _mixture,
    "dmnorm": lambda mu, precision: (mu, _diagonal(inverse(precision))),
    "dmnorm.vcov": lambda mu, covariance: (mu, _diagonal(covariance)),
    "dmt": lambda mu, precision, _: (mu, _diagonal(inverse(precision))),
    "dmulti": _multinomial,
    "ddirch": lambda weights: _shares(weights, 1 / (weights.sum(-1, keepdims=True) + 1)),
}


def has_moments(family: str) -> bool:
    distribution = DISTRIBUTIONS[family]
    return family in _FORMULAS or distribution.cdf is not None or is_categorical(distribution)


def is_categorical(distribution: Distribution) -> bool:
    is_one_count = distribution.discrete and not distribution.rank and not distribution.degenerate
    return is_one_count and distribution.cdf is None


@np.errstate(all="ignore")
def moments(family: str, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None) -> Moments:
    """The mean and the variance of each cell, within any bounds."""
    distribution = DISTRIBUTIONS[family]
    if family in _FORMULAS and lower is None and upper is None:
        return _FORMULAS[family](*arguments)
    if family == "dnorm":
        return _truncated_normal(arguments[0], arguments[1], lower, upper)
    points = _counts if distribution.discrete else _quadrature_points
    first_moment: Any = 0.0
    second_moment: Any = 0.0
    origin: Any = None
    for value, weight in points(distribution, arguments, lower, upper):
        # Sums about a nearby value keep their digits.
        origin = value if origin is None else origin
        first_moment = first_moment + weight * (value - origin)
        second_moment = second_moment + weight * (value - origin) ** 2
    return np.asarray(origin + first_moment), np.asarray(second_moment - first_moment**2)


def _counts(
    distribution: Distribution, arguments: Sequence[FloatArray], lower: Any, upper: Any
) -> Iterator[Moments]:
    """Yield each count whose probability is not negligible, with that probability."""
    low, high = distribution.bounds(arguments, lower, upper)
    if distribution.cdf:
        low, high = (
            distribution.quantile_within(np.array(share), arguments, lower, upper)
            for share in (_NEGLIGIBLE_TAIL, 1 - _NEGLIGIBLE_TAIL)
        )
    for step in range(int(np.fmax.reduce(np.ravel(high - low), initial=0)) + 1):
        count = np.atleast_2d(low + step + 0.0)
        yield count, np.exp(distribution.log_density(count, arguments, lower, upper))


def _quadrature_points(
    distribution: Distribution, arguments: Sequence[FloatArray], lower: Any, upper: Any
) -> Iterator[Moments]:
    """Gauss-Hermite points and weights, carried through the quantile function."""
    scores, weights = special.roots_hermitenorm(_QUADRATURE_POINTS)
    for at in np.abs(scores).argsort():
        yield (
            distribution.quantile_within(special.ndtr(scores[at]), arguments, lower, upper),
            weights[at] / weights.sum(),
        )
