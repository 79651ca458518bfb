"""JAGS's distributions whose values or parameters are vectors or matrices."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import betaln, expit, gammaln, log_expit, log_ndtr, logsumexp, multigammaln, ndtr, xlogy

from jagsbridge.arrays import FloatArray
from jagsbridge.model.builtins.densities import LARGE, capped_df, careful_poisson, log_normal
from jagsbridge.model.builtins.distribution import (
    COUNT,
    EPSILON,
    NON_NEGATIVE,
    POSITIVE,
    TINY,
    WHOLE,
    Condition,
    Distribution,
    Domain,
    Parameter,
    per_instance,
)
from jagsbridge.model.builtins.univariate import LARGEST_COUNT, draw_log_gamma

# How far JAGS lets an observed sum, and a rounded value, be from what its parents give.
_SUM_TOLERANCE = EPSILON**0.5
_ROUND_TOLERANCE = 16 * EPSILON
# The largest power of ten that a float can hold.
_MOST_DIGITS = 308
# Published proportions are rounded, so their sum may miss 1 by this much.
_PROPORTIONS_TOLERANCE = 0.05
# The distance that stands for being at an end that is excluded.
_JUST_OUTSIDE = 1e-3

_ANY = Domain("a number", includes_infinity=True)
_WEIGHTS = Parameter("probabilities", NON_NEGATIVE, 1)
_MEANS = Parameter("mean", rank=1)
_CUTS = Parameter("cut points", _ANY, 1)
_PRECISION = Parameter("precision matrix", rank=2)
_DF = Parameter("degrees of freedom", POSITIVE)
_RISING = Condition(
    "each cut point to be above the one before",
    lambda _, cuts: np.where(np.diff(cuts) <= 0, _JUST_OUTSIDE - np.diff(cuts), 0).sum(-1),
)
_centred: Any = partial(Distribution, typical=lambda mu, *_: mu, rank=1)


@np.errstate(all="ignore")
def on_positive_definite(operation: Callable[[Any], Any], matrices: FloatArray) -> FloatArray:
    """Apply a matrix operation, with NaN in place of an error for a matrix that is not positive definite."""
    identity = np.eye(matrices.shape[-1])
    # With a unit diagonal, variables in very different units do not hide the smallest eigenvalue.
    scales = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    balanced = matrices / scales[..., :, None] / scales[..., None, :]
    usable = np.isfinite(balanced).all(axis=(-2, -1), keepdims=True)
    usable &= np.linalg.eigvalsh(np.where(usable, balanced, identity))[..., :1, None] > 0
    try:
        return np.where(usable, operation(np.where(usable, matrices, identity)), np.nan)
    except np.linalg.LinAlgError:  # Positive definite only to within rounding.
        return np.full(matrices.shape, np.nan)


def inverse(matrices: FloatArray) -> FloatArray:
    return on_positive_definite(np.linalg.inv, matrices)


def _root(matrices: FloatArray) -> FloatArray:
    return on_positive_definite(np.linalg.cholesky, matrices)


def log_determinant(matrices: FloatArray) -> FloatArray:
    return np.asarray(2 * np.log(np.diagonal(_root(matrices), axis1=-2, axis2=-1)).sum(-1))


def _shares(weights: FloatArray) -> FloatArray:
    total = weights.sum(-1, keepdims=True)
    # A multinomial with a total of 0 may have no weight at all.
    return weights / np.where(total == 0, 1.0, total)


def pick(options: FloatArray, position: FloatArray) -> FloatArray:
    """Return each instance's option at a position counted from 0; NaN where there is none."""
    valid = (position >= 0) & (position < options.shape[-1])
    chosen = np.take_along_axis(options, np.where(valid, position, 0).astype(np.intp)[..., None], -1)
    return np.where(valid, chosen[..., 0], np.nan)


def _category(rng: Generator, weights: FloatArray) -> FloatArray:
    """A category from 1, drawn with a probability in proportion to its weight."""
    totals = weights.cumsum(-1)
    chosen = 1.0 + (totals <= rng.random((*weights.shape[:2], 1)) * totals[..., -1:]).sum(-1)
    return np.where(totals[..., -1] > 0, chosen, np.nan)


def _categorical(
    parameters: tuple[Parameter, ...], weights: Callable[..., FloatArray], module: str
) -> Distribution:
    return Distribution(
        parameters,
        typical=lambda *given: 1.0 + weights(*given).argmax(-1),
        support=lambda *given: (1, weights(*given).shape[-1]),
        rule="a category: a whole number from 1 to the number of categories",
        log_formula=lambda x, *given: np.log(pick(_shares(weights(*given)), x - 1)),
        generate=lambda rng, *given: _category(rng, weights(*given)),
        discrete=True,
        module=module,
    )


def _ordered(cumulative: Callable[[Any], Any], log_cumulative: Callable[[Any], Any]) -> Distribution:
    """Make an ordinal distribution: the interval of a latent value around the mean, with a symmetric F."""

    def weights(mu: FloatArray, cuts: FloatArray) -> FloatArray:
        shares = np.diff(cumulative(cuts - mu[..., None]), prepend=0, append=1)
        return np.where((shares < 0).any(-1, keepdims=True), np.nan, shares)

    def log_formula(x: FloatArray, mu: FloatArray, cuts: FloatArray) -> FloatArray:
        """F(high) - F(low), or its mirror image F(-low) - F(-high) where that keeps more digits."""
        low, high = (end - mu for end in interval_ends(x - 1, cuts))
        is_right = low > 0
        log_inner = log_cumulative(np.where(is_right, -low, high))
        log_outer = log_cumulative(np.where(is_right, -high, low))
        return np.where(low == high, -np.inf, log_inner + np.log(-np.expm1(log_outer - log_inner)))

    return replace(
        _categorical((Parameter("mean"), _CUTS), weights, "glm"),
        support=lambda _, cuts: (1, cuts.shape[-1] + 1),
        log_formula=log_formula,
        condition=_RISING,
    )


def _quadratic_form(x: FloatArray, mu: FloatArray, precision: FloatArray) -> FloatArray:
    """Q = (x - mu)' precision (x - mu)."""
    return np.asarray(np.einsum("...i,...ij,...j->...", x - mu, precision, x - mu))


def _normal(x: FloatArray, mu: FloatArray, precision: FloatArray) -> FloatArray:
    """The log of |precision|^(1/2) (2 pi)^(-d/2) exp(-Q / 2)."""
    return (
        log_determinant(precision) - _quadratic_form(x, mu, precision) - x.shape[-1] * np.log(2 * np.pi)
    ) / 2


def _noise(rng: Generator, covariance: FloatArray) -> FloatArray:
    """A normal draw around 0: L z, where L L' is the covariance and z is standard normal."""
    z = rng.normal(size=covariance.shape[:-1])
    return np.asarray(np.einsum("...ij,...j->...i", _root(covariance), z))


def _student(x: FloatArray, mu: FloatArray, precision: FloatArray, k: FloatArray) -> FloatArray:
    """The log of Gamma((k + d)/2) / Gamma(k/2) (k pi)^(-d/2) |precision|^(1/2) (1 + Q/k)^(-(k + d)/2)."""
    d = x.shape[-1]
    k = capped_df(k)
    # Gamma((k + d) / 2) / Gamma(k / 2), in a form that stays accurate for large k.
    log_gamma_ratio = gammaln(d / 2) - betaln(k / 2, d / 2)
    constant = log_gamma_ratio - d / 2 * np.log(k * np.pi) + log_determinant(precision) / 2
    return np.asarray(constant - (k + d) / 2 * np.log1p(_quadratic_form(x, mu, precision) / k))


def _wishart(x: FloatArray, scale: FloatArray, k: FloatArray) -> FloatArray:
    """The log of |x|^((k - d - 1)/2) |scale|^(k/2) exp(-tr(scale x) / 2) / (2^(k d/2) Gamma_d(k/2))."""
    d = x.shape[-1]
    kernel = (k - d - 1) * log_determinant(x) + k * log_determinant(scale) - per_instance(scale * x)
    return np.asarray((kernel - k * d * np.log(2)) / 2 - multigammaln(np.where(k > d - 1, k / 2, np.nan), d))


def _draw_wishart(rng: Generator, scale: FloatArray, k: FloatArray) -> FloatArray:
    """Draw from a Wishart by Bartlett's decomposition: L A A' L', where L L' is the inverse of the scale.

    A is lower triangular, with standard normals below the diagonal and chi(k), chi(k - 1), ... on it.
    """
    d = scale.shape[-1]
    diagonal = np.sqrt(rng.chisquare(np.maximum(k[..., None] - np.arange(d), 1e-9)))
    factor = _root(inverse(scale)) @ (np.tril(rng.normal(size=scale.shape), -1) + _diagonal(diagonal))
    return factor @ factor.swapaxes(-1, -2)


def _diagonal(vectors: FloatArray) -> FloatArray:
    return vectors[..., None] * np.eye(vectors.shape[-1])


def _scaled_wishart(x: FloatArray, scale: FloatArray, df: FloatArray) -> FloatArray:
    """The log of c |x|^((k - d - 1)/2) prod_i (df x_ii + 1 / scale_i^2)^(-(k + 1)/2); k = d + df - 1."""
    d = x.shape[-1]
    k = d + df - 1
    log_diagonal = np.log(df[..., None] * np.diagonal(x, axis1=-2, axis2=-1) + scale**-2.0).sum(-1)
    constant = d * (k * np.log(df) / 2 + gammaln((k + 1) / 2) - gammaln(0.5)) - np.log(scale).sum(-1)
    # A true density would subtract this term. JAGS 4 adds it, and its deviance is the one to match.
    constant = constant + multigammaln(k / 2, d)
    return np.asarray(((k - d - 1) * log_determinant(x) - (k + 1) * log_diagonal) / 2 + constant)


def _dirichlet(x: FloatArray, alpha: FloatArray) -> FloatArray:
    """The log of Gamma(sum alpha) prod_i x_i^(alpha_i - 1) / Gamma(alpha_i)."""
    # A weight of 0 marks a cell that is always 0.
    terms = np.where(alpha == 0, np.where(x == 0, 0, -np.inf), xlogy(alpha - 1, x) - gammaln(alpha))
    return np.asarray(terms.sum(-1) + gammaln(alpha.sum(-1)))


def _draw_dirichlet(rng: Generator, alpha: FloatArray) -> FloatArray:
    logs = draw_log_gamma(rng, alpha)
    shares = _shares(np.exp(logs - logs.max(-1, keepdims=True)))
    # Only a cell with no weight may be at an end of the support.
    return np.where(alpha == 0, 0.0, np.clip(shares, TINY, np.nextafter(1, 0)))


def _multinomial(x: FloatArray, weights: FloatArray, n: FloatArray) -> FloatArray:
    """The log of n! prod_i p_i^x_i / x_i!, where p are the weights' shares."""
    if (n > LARGE).any():
        # Independent Poisson counts, given their total.
        return np.asarray(careful_poisson(x, n[..., None] * _shares(weights)).sum(-1) - careful_poisson(n, n))
    return np.asarray((xlogy(x, _shares(weights)) - gammaln(x + 1)).sum(-1) + gammaln(n + 1))


def _draw_multinomial(rng: Generator, weights: FloatArray, n: FloatArray) -> FloatArray:
    # A total that would overflow NumPy's integers is drawn smaller and scaled up.
    drawn = rng.multinomial(np.minimum(n, LARGEST_COUNT).astype(np.int64), np.nan_to_num(_shares(weights)))
    return np.asarray(drawn * np.maximum(n / LARGEST_COUNT, 1)[..., None])


def _draw_sample(rng: Generator, weights: FloatArray, size: FloatArray) -> FloatArray:
    """Draw from `dsample`: independent trials with the weights as odds, given that they total `size`."""
    tails = _log_symmetric_sums(weights)
    left = size.copy()
    drawn = np.zeros(weights.shape)
    for cell in range(weights.shape[-1]):
        log_with_cell = np.log(weights[..., cell]) + pick(tails[cell + 1], left - 1)
        drawn[..., cell] = rng.random(left.shape) < np.exp(log_with_cell - pick(tails[cell], left))
        left -= drawn[..., cell]
    return drawn


def _log_symmetric_sums(weights: FloatArray) -> list[FloatArray]:
    """For each start, the log of the total weight of the subsets of each size of the cells from there on."""
    n_cells = weights.shape[-1]
    only_the_empty_subset = np.where(np.arange(n_cells + 1) == 0, 0.0, -np.inf)
    sums = [np.broadcast_to(only_the_empty_subset, (*weights.shape[:2], n_cells + 1))]
    for cell in reversed(range(n_cells)):
        sums.append(np.logaddexp(sums[-1], np.log(weights[..., cell, None]) + np.roll(sums[-1], 1, -1)))
    return sums[::-1]


def _draw_walk(rng: Generator, tau: FloatArray, x: FloatArray) -> FloatArray:
    """A random walk with normal steps of the precision tau, less its mean."""
    walk = (rng.normal(size=x.shape) / np.sqrt(tau)[..., None]).cumsum(-1)
    return np.asarray(walk - walk.mean(-1, keepdims=True))


def interval_ends(x: FloatArray, cuts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The ends of the interval that `x ~ dinterval(t, cuts)` puts t in; the lower one is excluded."""
    edge = np.full((*cuts.shape[:2], 1), np.inf)
    ends = np.concatenate([-edge, cuts, edge], -1)
    return pick(ends, x), pick(ends, x + 1)


def _interval_misfit(x: FloatArray, t: FloatArray, cuts: FloatArray) -> FloatArray:
    """How far t lies outside the interval x. The excluded lower end counts as just outside."""
    low, high = interval_ends(x, cuts)
    beyond = np.fmax(low - t, t - high)
    return np.where(t == low, _JUST_OUTSIDE, np.fmax(beyond, 0))


def _interval(t: FloatArray, cuts: FloatArray) -> FloatArray:
    """The number of cut points below t."""
    is_unknown = np.isnan(t) | np.isnan(cuts).any(-1)
    return np.where(is_unknown, np.nan, (t[..., None] > cuts).sum(-1))


def _rounded(t: FloatArray, digits: FloatArray) -> FloatArray:
    """t, rounded to so many decimals as JAGS does it.

    The fraction is rounded apart from the whole part, in extended precision, and ties go to even.
    """
    places = np.floor(np.minimum(digits, _MOST_DIGITS) + 0.5)
    size = np.abs(t).astype(np.longdouble)
    unit = (10.0 ** np.abs(places)).astype(np.longdouble)
    whole = np.floor(size)
    to_decimals = whole + np.rint(((size - whole) * unit).astype(float)) / unit
    to_tens = np.rint((size / unit).astype(float)) * unit
    rounded = np.sign(t) * np.where(places > 0, to_decimals, to_tens).astype(float)
    return np.where(np.isinf(t), t, rounded)


def _no_zero_weight(position: int) -> Condition:
    return Condition(
        "every probability to be above 0",
        lambda *given: _JUST_OUTSIDE * (given[position] == 0).any(-1),
        "Add a tiny number, such as 1e-10, to each.",
    )


def _determined(
    parameters: tuple[Parameter, ...],
    value: Callable[..., Any],
    rule: str,
    tolerance: float = _SUM_TOLERANCE,
    **more: Any,
) -> Distribution:
    """A distribution with all its mass at `value` of its parameters."""

    def misfit(x: FloatArray, *given: FloatArray) -> FloatArray:
        distances = np.abs(x.reshape(*x.shape[:2], -1) - np.atleast_3d(value(*given)))
        return per_instance(np.where(distances > tolerance, distances, 0.0))

    def certain(x: FloatArray, *given: FloatArray) -> FloatArray:
        return np.asarray(0 * sum(map(per_instance, (x, *given))))

    options: dict[str, Any] = {"misfit": misfit, "log_formula": certain} | more
    return Distribution(parameters, value, rule=rule, degenerate=True, **options)


MULTIVARIATE: dict[str, Distribution] = {
    "dcat": _categorical((_WEIGHTS,), lambda weights: weights, "bugs"),
    "dordered.logit": _ordered(expit, log_expit),
    "dordered.probit": _ordered(ndtr, log_ndtr),
    "dmnorm": _centred(
        (_MEANS, _PRECISION),
        log_formula=_normal,
        generate=lambda rng, mu, precision: mu + _noise(rng, inverse(precision)),
    ),
    "dmnorm.vcov": _centred(
        (_MEANS, Parameter("covariance matrix", rank=2)),
        log_formula=lambda x, mu, covariance: _normal(x, mu, inverse(covariance)),
        generate=lambda rng, mu, covariance: mu + _noise(rng, covariance),
    ),
    "dmt": _centred(
        (_MEANS, _PRECISION, _DF),
        log_formula=_student,
        condition=Condition(
            "2 degrees of freedom or more",
            lambda _mu, _precision, k: 2 - k,
            "Write `y ~ dmt(mu, T, k)` as `y ~ dmnorm(mu, w * T)` and `w ~ dgamma(k / 2, k / 2)`, with one "
            "`w` for each `y`.",
        ),
        generate=lambda rng, mu, precision, k: (
            mu + _noise(rng, inverse(precision)) * np.sqrt(k / rng.chisquare(k))[..., None]
        ),
    ),
    "dwish": Distribution(
        (Parameter("scale matrix", rank=2), _DF),
        typical=lambda scale, k: k[..., None, None] * inverse(scale),
        log_formula=_wishart,
        condition=Condition(
            "at least as many degrees of freedom as the matrix has rows",
            lambda scale, k: scale.shape[-1] - k,
            "Give it that many, or a prior that starts there, as `dunif(2, 10)` does for 2 rows.",
        ),
        generate=_draw_wishart,
        rank=2,
    ),
    "dscaled.wishart": Distribution(
        (Parameter("scales", POSITIVE, 1), replace(_DF, domain=Domain("1 or more", 1))),
        typical=lambda scale, _: _diagonal(scale**-2.0),
        log_formula=_scaled_wishart,
        generate=lambda rng, scale, df: _draw_wishart(
            rng, _diagonal(2 * df[..., None] * rng.gamma(0.5, scale**2)), df + scale.shape[-1] - 1
        ),
        rank=2,
        module="glm",
    ),
    "ddirch": Distribution(
        (Parameter("weights", NON_NEGATIVE, 1),),
        typical=_shares,
        support=lambda _: (0, 1),
        rule="proportions above 0 that add up to 1",
        log_formula=_dirichlet,
        generate=_draw_dirichlet,
        misfit=lambda x, _: np.fmax(np.abs(x.sum(-1) - 1) - _PROPORTIONS_TOLERANCE, 0),
        rank=1,
        open_ends=True,
    ),
    "dmulti": Distribution(
        (_WEIGHTS, Parameter("total", COUNT)),
        typical=lambda p, n: np.diff(np.rint(_shares(p).cumsum(-1) * n[..., None]), prepend=0),
        support=lambda *_: (0, np.inf),
        rule="counts that add up to the total",
        log_formula=_multinomial,
        generate=_draw_multinomial,
        misfit=lambda x, _, n: np.abs(x.sum(-1) - n),
        rank=1,
        discrete=True,
    ),
    "dsample": Distribution(
        (_WEIGHTS, Parameter("sample size", COUNT)),
        typical=lambda p, size: 1.0 * ((-p).argsort(-1).argsort(-1) < size[..., None]),
        support=lambda *_: (0, 1),
        rule="zeros and ones that add up to the sample size",
        log_formula=lambda x, p, size: xlogy(x, p).sum(-1) - pick(_log_symmetric_sums(p)[0], size),
        condition=_no_zero_weight(0),
        generate=_draw_sample,
        misfit=lambda x, _, size: np.abs(x.sum(-1) - size),
        rank=1,
        discrete=True,
    ),
    "drw1": Distribution(
        (Parameter("precision", POSITIVE), Parameter("positions", rank=1)),
        typical=lambda _, x: 0 * x,
        log_formula=lambda y, tau, _: log_normal(np.diff(y), 0, tau[..., None]).sum(-1),
        condition=Condition(
            "positions that rise in steps of 1", lambda _, x: np.abs(np.diff(x) - 1).max(-1, initial=0) - 1e-6
        ),
        generate=_draw_walk,
        rank=1,
    ),
    "dnormmix": Distribution(
        (_MEANS, Parameter("precisions", POSITIVE, 1), _WEIGHTS),
        typical=lambda mu, _, p: (mu * _shares(p)).sum(-1),
        log_formula=lambda x, mu, tau, p: logsumexp(
            np.log(_shares(p)) + log_normal(x[..., None], mu, tau), axis=-1
        ),
        generate=lambda rng, mu, tau, p: pick(rng.normal(mu, tau**-0.5), _category(rng, p) - 1),
        condition=_no_zero_weight(2),
        module="mix",
    ),
    "dinterval": _determined(
        (Parameter("value", _ANY), _CUTS),
        _interval,
        "the number of cut points below the value: a whole number from 0 to the number of cut points",
        support=lambda _, cuts: (0, cuts.shape[-1]),
        misfit=_interval_misfit,
        condition=_RISING,
        censors=True,
        log_formula=lambda x, t, _: np.where(np.isnan(x + t), np.nan, 0.0),
        discrete=True,
    ),
    "dround": _determined(
        (Parameter("value"), Parameter("digits", WHOLE)),
        _rounded,
        "its parent, rounded",
        _ROUND_TOLERANCE,
    ),
    "dsum": _determined(
        (Parameter("term"),), lambda *terms: reduce(np.add, terms), "the sum of its parents", variadic=True
    ),
    "sum": _determined(
        (Parameter("terms", rank=1),),
        lambda *terms: sum(map(per_instance, terms)),
        "the sum of its parents",
        variadic=True,
    ),
}
