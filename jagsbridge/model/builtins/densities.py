"""Log densities of one number that stay accurate in the tails, and at large counts and shapes.

A docstring gives the density, and its function returns the logarithm.
Those of counts are smooth between whole numbers, so that a long sum of them can be integrated.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betaln, gammainc, gammaincc, gammaln, xlog1py, xlogy

from jagsbridge.arrays import FloatArray

# The textbook formulas subtract terms of the size n log n, which beyond this leaves errors above 1e-8.
LARGE = 1e6
# Here the t distribution is the normal one, to a float's precision.
_MOST_DF = 1e30
_LOG_TWO_PI = np.log(2 * np.pi)
_STIRLING_SERIES_FROM = 100


def recomputed_where(quick: Any, doubtful: Any, careful: Callable[..., Any], *arguments: Any) -> FloatArray:
    """Return `quick`, with each doubtful cell computed again by `careful` from its own arguments."""
    if not np.any(doubtful):
        return np.asarray(quick)
    quick, doubtful, *broadcast = np.broadcast_arrays(quick, doubtful, *arguments)
    result = np.array(quick, dtype=float)
    result[doubtful] = careful(*(argument[doubtful] for argument in broadcast))
    return result


def capped_df(degrees_of_freedom: Any) -> Any:
    return np.minimum(degrees_of_freedom, _MOST_DF)


def _stirling_remainder(x: Any) -> Any:
    """log x! - (x log x - x)."""
    series = (_LOG_TWO_PI + np.log(x)) / 2 + 1 / (12 * x) - 1 / (360 * x**3)
    return np.where(x < _STIRLING_SERIES_FROM, gammaln(x + 1) - xlogy(x, x) + x, series)


def careful_poisson(x: Any, mean: Any) -> Any:
    """The log Poisson density in Loader's saddle-point form, in which no large terms cancel.

    It is -(x log(x / mean) + mean - x) - (log x! - x log x + x). The other careful densities are its ratios.
    """
    relative_gap = (mean - x) / x
    close_to_mean = x * (relative_gap - np.log1p(relative_gap))
    far_from_mean = xlogy(x, x) - xlogy(x, mean) + mean - x
    deviance = np.where(np.abs(relative_gap) < 0.5, close_to_mean, far_from_mean)
    return np.where(np.isinf(mean), -np.inf, -deviance - _stirling_remainder(x))


def _careful_binomial(successes: Any, failures: Any, p: Any, q: Any) -> Any:
    """The log binomial density, as two Poisson counts given their total: P(s; n p) P(f; n q) / P(n; n)."""
    n = successes + failures
    return careful_poisson(successes, n * p) + careful_poisson(failures, n * q) + _stirling_remainder(n)


def _log_choose(n: Any, k: Any) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _log_sum_around(log_term: Callable[[Any], Any], mode: Any, sd: Any, low: Any, high: Any) -> Any:
    """log sum_j term(j), over the whole numbers from low to high, for terms in the shape of a bell.

    The sum over a wide bell is, to a float's precision, that over every k-th term times k. Here k is
    half the bell's sd, so 32 strides each way cover it.
    """
    centre = np.clip(np.rint(mode), low, high)
    stride = np.maximum(1, np.floor(sd / 2))
    log_total = -np.inf
    for step in range(-32, 33):
        j = centre + step * stride
        log_total = np.logaddexp(log_total, np.where((j < low) | (j > high), -np.inf, log_term(j)))
    return log_total + np.log(stride)


def log_normal(x: Any, mu: Any, tau: Any) -> Any:
    """sqrt(tau / 2 pi) exp(-tau (x - mu)^2 / 2)."""
    return 0.5 * np.log(tau / (2 * np.pi)) - (0.5 * tau) * np.square(x - mu)


def log_lognormal(x: Any, mu: Any, tau: Any) -> Any:
    """The normal density of log x, over x."""
    log_x = np.log(x)
    return log_normal(log_x, mu, tau) - np.where(x == 0, 0.0, log_x)


def log_student(x: Any, mu: Any, tau: Any, k: Any) -> Any:
    """sqrt(tau / k) / B(k/2, 1/2) * (1 + tau (x - mu)^2 / k)^(-(k + 1) / 2)."""

    def without_squaring(x: Any, mu: Any, ratio: Any) -> Any:
        return np.logaddexp(0, np.log(ratio) + 2 * np.log(np.abs(x - mu)))

    k = capped_df(k)
    ratio = tau / k
    log_kernel = np.log1p(ratio * np.square(x - mu))
    log_kernel = recomputed_where(log_kernel, np.isinf(log_kernel), without_squaring, x, mu, ratio)
    return (np.log(tau) - np.log(k)) / 2 - betaln(k / 2, 0.5) - (k + 1) / 2 * log_kernel


def log_noncentral_student(x: Any, mu: Any, tau: Any, k: Any) -> Any:
    """t = x sqrt(tau) is non-central t, with the non-centrality delta = mu sqrt(tau).

    Its density is the integral over s of s phi(t s - delta) g(s), where k s^2 is chi-squared and g is the
    density of s. That is a bell in log s, for which the trapezoid rule is as good as exact.
    """
    t = x * np.sqrt(tau)
    delta = mu * np.sqrt(tau)
    k = capped_df(k)
    # The mode solves (k + t^2) s^2 - t delta s = k + 1, here for r = s * length.
    length = np.hypot(np.sqrt(k), t)
    pull = delta * t / length
    larger_root = (np.abs(pull) + np.sqrt(pull**2 + 4 * (k + 1))) / 2
    r = np.where(pull > 0, larger_root, (k + 1) / larger_root)
    log_mode = np.log(r / length)
    step = 0.4 / np.sqrt(r**2 + k + 1)

    def log_integrand(log_s: Any) -> Any:
        log_chi = -k / 2 * (np.expm1(2 * log_s) - 2 * log_s)
        return log_s + log_chi - np.square(t * np.exp(log_s) - delta) / 2

    peak = log_integrand(log_mode)
    total = 0.0
    # The bell's left tail is the longer one.
    for position in range(-60, 20):
        total = total + np.exp(log_integrand(log_mode + position * step) - peak)
    constant = np.log(k) - _stirling_remainder(k / 2) + (np.log(tau) - _LOG_TWO_PI) / 2
    return constant + peak + np.log(step * total)


def log_logistic(x: Any, mu: Any, rate: Any) -> Any:
    """rate e^-d / (1 + e^-d)^2, where d = rate |x - mu|."""
    distance = rate * np.abs(x - mu)
    return np.log(rate) - distance - 2 * np.log1p(np.exp(-distance))


def log_gamma(x: Any, shape: Any, rate: Any) -> Any:
    """rate^shape x^(shape - 1) exp(-rate x) / Gamma(shape)."""

    def careful(x: Any, shape: Any, rate: Any) -> Any:
        return careful_poisson(shape - 1, rate * x) + np.log(rate)

    quick = shape * np.log(rate) - gammaln(shape) + xlogy(shape - 1, x) - rate * x
    return recomputed_where(quick, shape > LARGE, careful, x, shape, rate)


def log_generalised_gamma(x: Any, shape: Any, rate: Any, power: Any) -> Any:
    """(rate x)^power is gamma: power rate (rate x)^(shape power - 1) exp(-(rate x)^power) / Gamma(shape)."""

    def careful(x: Any, shape: Any, rate: Any, power: Any) -> Any:
        return careful_poisson(shape, (rate * x) ** power) + np.log(shape * power / x)

    constant = np.log(power) + shape * power * np.log(rate) - gammaln(shape)
    quick = constant + xlogy(shape * power - 1, x) - np.exp(power * (np.log(rate) + np.log(x)))
    return recomputed_where(quick, (shape > LARGE) & (x > 0), careful, x, shape, rate, power)


def _largest_component(x: Any, k: Any, delta: Any) -> Any:
    """The j of the largest term of a non-central chi-squared mixture: j (j + k/2) = delta x / 4."""
    return delta * x / (np.sqrt(k**2 + 4 * delta * x) + k)


def log_noncentral_chi_squared(x: Any, k: Any, delta: Any) -> Any:
    """A mixture of chi-squared densities of k + 2j degrees of freedom, where j is Poisson(delta / 2)."""
    from scipy import stats

    def mixture(x: Any, k: Any, delta: Any) -> Any:
        def log_term(j: Any) -> Any:
            return careful_poisson(j, delta / 2) + log_gamma(x, k / 2 + j, 0.5)

        mode = _largest_component(x, k, delta)
        return _log_sum_around(log_term, np.floor(mode), np.sqrt(mode), 0, np.inf)

    quick = stats.ncx2.logpdf(x, k, delta)
    # SciPy's Bessel function underflows, and SciPy leaves out x = 0.
    return recomputed_where(quick, ~np.isfinite(quick) & ~np.isnan(x + k + delta), mixture, x, k, delta)


def noncentral_chi_squared_area(x: Any, k: Any, delta: Any, *, above: bool) -> FloatArray:
    """P(X > x) or P(X <= x) of a non-central chi-squared, as a Poisson mixture of chi-squared areas."""
    x = np.clip(x, 0, 1e300 / np.maximum(delta, 1))
    area, further = (gammaincc, np.maximum) if above else (gammainc, np.minimum)

    def log_term(j: Any) -> Any:
        return careful_poisson(j, delta / 2) + np.log(area(k / 2 + j, x / 2))

    mode = further(_largest_component(x, k, delta), delta / 2)
    return np.asarray(np.exp(_log_sum_around(log_term, np.floor(mode), np.sqrt(mode), 0, np.inf)))


def log_beta(x: Any, a: Any, b: Any) -> Any:
    """x^(a - 1) (1 - x)^(b - 1) / B(a, b)."""

    def careful(x: Any, a: Any, b: Any) -> Any:
        inside = _careful_binomial(a, b, x, 1 - x) + np.log(a / (a + b) * b) - np.log(x) - np.log1p(-x)
        return np.where((x > 0) & (x < 1), inside, textbook(x, a, b))

    def textbook(x: Any, a: Any, b: Any) -> Any:
        return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)

    return recomputed_where(textbook(x, a, b), a + b > LARGE, careful, x, a, b)


def log_f(x: Any, n: Any, m: Any) -> Any:
    """(n/m)^(n/2) x^(n/2 - 1) (1 + n x / m)^(-(n + m) / 2) / B(n/2, m/2).

    n x / m is the odds of a beta(n/2, m/2) variable.
    """

    def careful(x: Any, n: Any, m: Any) -> Any:
        odds = n / m * x
        split = _careful_binomial(n / 2, m / 2, 1 / (1 + 1 / odds), 1 / (1 + odds))
        return split + np.log(n / (n + m) * m / 2) - np.log(x)

    n = capped_df(n)
    m = capped_df(m)
    log_ratio = np.log(n / m)
    kernel = xlogy(n / 2 - 1, x) - (n + m) / 2 * np.logaddexp(0, log_ratio + np.log(x))
    quick = n / 2 * log_ratio - betaln(n / 2, m / 2) + kernel
    return recomputed_where(quick, (n + m > LARGE) & (x > 0), careful, x, n, m)


def log_poisson(x: Any, mean: Any) -> Any:
    """mean^x exp(-mean) / x!."""
    return recomputed_where(xlogy(x, mean) - mean - gammaln(x + 1), x > LARGE, careful_poisson, x, mean)


def log_binomial(x: Any, p: Any, n: Any) -> Any:
    """choose(n, x) p^x (1 - p)^(n - x)."""

    def careful(x: Any, p: Any, n: Any) -> Any:
        return _careful_binomial(x, n - x, p, 1 - p)

    quick = _log_choose(n, x) + xlogy(x, p) + xlog1py(n - x, -p)
    return recomputed_where(quick, n > LARGE, careful, x, p, n)


def log_negative_binomial(x: Any, p: Any, size: Any) -> Any:
    """Gamma(x + size) / (Gamma(size) x!) p^size (1 - p)^x. With a size of 0, x is always 0."""

    def careful(x: Any, p: Any, size: Any) -> Any:
        return np.log(size / (size + x)) + _careful_binomial(size, x, p, 1 - p)

    size = np.maximum(size, 1e-300)
    quick = gammaln(x + size) - gammaln(size) - gammaln(x + 1) + size * np.log(p) + xlog1py(x, -p)
    return recomputed_where(quick, (x > LARGE) | (size > LARGE), careful, x, p, size)


def log_beta_binomial(x: Any, a: Any, b: Any, n: Any) -> Any:
    """choose(n, x) B(a + x, b + n - x) / B(a, b)."""

    def careful(x: Any, a: Any, b: Any, n: Any) -> Any:
        # Bayes' rule holds at any p: the likelihood times the prior, over the posterior.
        posterior_a = a + x
        posterior_b = b + (n - x)
        p = posterior_a / (posterior_a + posterior_b)
        q = posterior_b / (posterior_a + posterior_b)
        prior = _careful_binomial(a, b, p, q) + np.log(a / (a + b) * b)
        posterior = _careful_binomial(posterior_a, posterior_b, p, q) + np.log(p * posterior_b)
        return _careful_binomial(x, n - x, p, q) + prior - posterior

    quick = _log_choose(n, x) + betaln(a + x, b + (n - x)) - betaln(a, b)
    return recomputed_where(quick, a + b + n > LARGE, careful, x, a, b, n)


def log_hypergeometric(x: Any, n1: Any, n2: Any, m: Any, odds: Any) -> Any:
    """Fisher's non-central form: in proportion to choose(n1, x) choose(n2, m - x) odds^x."""

    def log_weight(j: Any) -> Any:
        return _log_choose(n1, j) + _log_choose(n2, m - j) + j * np.log(odds)

    low, high = np.maximum(0, m - n2), np.minimum(n1, m)
    # The mode is the last value whose weight is above that of the value before.
    mode = low + 0 * odds
    beyond = high + 1 + 0 * odds
    while (beyond - mode > np.maximum(1, np.spacing(beyond))).any():
        middle = np.floor((mode + beyond) / 2)
        rises = odds * (n1 - middle + 1) * (m - middle + 1) > middle * (n2 - m + middle)
        mode = np.where(rises, middle, mode)
        beyond = np.where(rises, beyond, middle)
    table = (mode, n1 - mode, m - mode, n2 - m + mode)
    sd = sum(1 / (count + 1) for count in table) ** -0.5
    return log_weight(x) - _log_sum_around(log_weight, mode, sd, low, high)
