"""Distribution functions, masses of intervals and quantiles, however far in a tail they lie.

SciPy gives them wherever it is accurate. Elsewhere a mass comes from the log density, and a quantile from
a search over masses. Bounds are included, and those of a count are whole numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.model.builtins.densities import noncentral_chi_squared_area, recomputed_where

type LogDensity = Callable[[FloatArray], FloatArray]

_TERMS_AT_ONCE = 2**18
# A mass above this is accurate as 1 minus the two tails.
_BULK = 0.01
# A difference of two tail areas that is a smaller share of them has lost too many digits.
_CANCELLATION = 1e-7
# SciPy's quantile is taken if the log of its mass is this close to the one asked for.
_QUANTILE_TOLERANCE = 1e-7
# Quadrature takes some hundreds of numbers for each interval.
_INTERVALS_AT_ONCE = 2048
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)
# Where the log density has fallen by this much, the mass that is left does not count.
_NEGLIGIBLE = 45.0
# The powers of two that a float can hold.
_LEAST_EXPONENT = -1074.0
_MOST_EXPONENT = 1023.0
_HALVINGS_OF_EXPONENTS = 12
# Terms that still count after this many change so slowly that an integral is within 1e-6 of their sum.
_TERMS_SUMMED = 256


def _unchanged(x: Any) -> Any:
    return x


@dataclass(frozen=True)
class Cdf:
    """A distribution function, with its inverse and draws: `inward(x)` follows scipy.stats's `name`."""

    name: str
    shapes: tuple[Any, ...] = ()
    loc: Any = 0
    scale: Any = None
    # A rising function and its inverse, for where SciPy's own scale would overflow.
    inward: Callable[[Any], Any] = _unchanged
    outward: Callable[[Any], Any] = _unchanged
    # Smaller tail areas have lost digits, to underflow or to being worked out as 1 minus the rest.
    least_accurate: Any = 1e-200

    def below(self, x: Any) -> FloatArray:
        """P(X <= x)."""
        return self._call("cdf", self.inward(x))

    def above(self, x: Any) -> FloatArray:
        """P(X > x)."""
        return self._call("sf", self.inward(x))

    def with_below(self, area: Any) -> FloatArray:
        """Guess the x that has this area below it; NaN for no guess."""
        return self._inverse("ppf", np.where(area >= self.least_accurate, area, np.nan))

    def with_above(self, area: Any) -> FloatArray:
        """Guess the x that has this area above it; NaN for no guess."""
        return self._inverse("isf", np.where(area >= self.least_accurate, area, np.nan))

    def _inverse(self, method: str, area: Any) -> FloatArray:
        return np.asarray(self.outward(self._call(method, area)))

    def random(self, rng: np.random.Generator, size: tuple[int, ...]) -> FloatArray:
        return np.asarray(self.outward(self._call("rvs", size=size, random_state=rng)))

    def _call(self, method: str, *values: Any, **options: Any) -> FloatArray:
        from scipy import stats

        placing = {"loc": self.loc} | ({} if self.scale is None else {"scale": self.scale})
        found = getattr(getattr(stats, self.name), method)(*values, *self.shapes, **placing, **options)
        return np.asarray(found, dtype=float)


@dataclass(frozen=True, kw_only=True)
class SummedCdf(Cdf):
    """The distribution function of a count from 0 to `most`. SciPy sums one cell at a time, from the left."""

    log_density: Callable[..., FloatArray]
    arguments: tuple[Any, ...]
    most: Any

    def below(self, x: Any) -> FloatArray:
        return self._total(0, np.minimum(x, self.most))

    def above(self, x: Any) -> FloatArray:
        return self._total(np.maximum(x + 1, 0), self.most)

    def _total(self, first: Any, last: Any) -> FloatArray:
        """P(first <= X <= last), as a sum of densities."""
        total = 0.0 * sum(self.arguments) + np.where(np.isnan(first + last), np.nan, 0.0)
        first, last = np.expand_dims(first, -1), np.expand_dims(last, -1)
        arguments = [np.expand_dims(argument, -1) for argument in self.arguments]
        n_terms = int(np.fmax(last - first + 1, 0).max(initial=0))
        at_once = max(1, _TERMS_AT_ONCE // max(1, total.size))
        for start in range(0, n_terms, at_once):
            counts = first + np.arange(start, min(start + at_once, n_terms))
            # Outside the support a formula gives 0 or NaN.
            terms = np.where(counts <= last, np.exp(self.log_density(counts, *arguments)), 0.0)
            total = total + np.nansum(terms, axis=-1)
        return np.asarray(total)


class NoncentralChiSquared(Cdf):
    """Our own non-central chi-squared tails. SciPy's can overflow, warn or run for minutes."""

    def below(self, x: Any) -> FloatArray:
        return noncentral_chi_squared_area(x, *self.shapes, above=False)

    def above(self, x: Any) -> FloatArray:
        return noncentral_chi_squared_area(x, *self.shapes, above=True)

    def _inverse(self, method: str, area: Any) -> FloatArray:
        return np.full(np.shape(area), np.nan)


class NoncentralT(Cdf):
    """The non-central t's tails, from scipy.special. Far out, scipy.stats warns and gives NaN for 0."""

    def below(self, x: Any) -> FloatArray:
        k, delta = self.shapes
        return _noncentral_t_below(x / self.scale, k, delta)

    def above(self, x: Any) -> FloatArray:
        k, delta = self.shapes
        return _noncentral_t_below(-x / self.scale, k, -delta)

    def _inverse(self, method: str, area: Any) -> FloatArray:
        k, delta = self.shapes
        side = 1 if method == "ppf" else -1
        return np.asarray(side * self.scale * special.nctdtrit(k, side * delta, area))


def _noncentral_t_below(t: Any, k: Any, delta: Any) -> FloatArray:
    area = special.nctdtr(k, delta, t)
    is_lost = np.isnan(area) & ~np.isnan(t + k + delta)
    return np.where(is_lost, 1.0 * (t > delta), area)


@dataclass(frozen=True)
class Tails:
    """Computes one distribution's masses of intervals, and its quantiles."""

    cdf: Callable[..., Cdf]
    log_density: Callable[..., FloatArray]
    support: Callable[..., tuple[Any, Any]]
    discrete: bool

    def within_support(self, arguments: Sequence[FloatArray], lower: Any, upper: Any) -> tuple[Any, Any]:
        """The least and the greatest value that the bounds allow."""
        low, high = self.support(*arguments)
        if lower is not None:
            low = np.maximum(low, np.ceil(lower) if self.discrete else lower)
        if upper is not None:
            high = np.minimum(high, np.floor(upper) if self.discrete else upper)
        return low, high

    def log_mass(self, arguments: Sequence[FloatArray], lower: Any, upper: Any) -> FloatArray:
        """log P(lower <= X <= upper), where None is no bound."""
        cdf = self.cdf(*arguments)
        low, high = self.within_support(arguments, lower, upper)
        outside = np.zeros(np.broadcast_shapes(*map(np.shape, arguments)))
        if lower is not None:
            outside = outside + cdf.below(self._before(low))
        if upper is not None:
            outside = outside + cdf.above(high)
        is_doubtful = ~(outside < 1 - _BULK)
        return recomputed_where(np.log1p(-outside), is_doubtful, self._log_small_mass, low, high, *arguments)

    def _before(self, low: Any) -> Any:
        """The x whose P(X <= x) is P(X < low)."""
        return low - 1 if self.discrete else low

    def _log_small_mass(self, low: FloatArray, high: FloatArray, *arguments: FloatArray) -> FloatArray:
        """log P(low <= X <= high), as the difference of two areas of the nearer tail."""
        cdf = self.cdf(*arguments)
        before = self._before(low)
        below_low = cdf.below(before)
        above_low = cdf.above(before)
        is_right = below_low > above_low
        outer = np.where(is_right, cdf.above(high), below_low)
        inner = np.where(is_right, above_low, cdf.below(high))
        mass = inner - outer
        is_empty = (before >= high) & ~np.isnan(inner)
        is_doubtful = (mass < cdf.least_accurate) | (mass < _CANCELLATION * inner)
        near = np.where(is_right, low, high)
        far = np.where(is_right, high, low)
        log_mass = np.where(is_empty, -np.inf, np.log(mass))
        return recomputed_where(
            log_mass, is_doubtful & ~is_empty, self._log_mass_from_density, near, far, *arguments
        )

    def _log_mass_from_density(self, near: FloatArray, far: FloatArray, *arguments: FloatArray) -> FloatArray:
        def of_rows(rows: slice) -> FloatArray:
            columns = [argument[rows, None] for argument in arguments]
            total = _log_sum if self.discrete else _log_integral
            return total(lambda x: self.log_density(x, *columns), near[rows, None], far[rows, None])[:, 0]

        starts = range(0, len(near), _INTERVALS_AT_ONCE)
        log_mass = np.concatenate([of_rows(slice(start, start + _INTERVALS_AT_ONCE)) for start in starts])
        # A density that overflows at the nearer end leaves nothing to integrate.
        return np.where(np.isnan(log_mass), -np.inf, log_mass)

    def quantile(self, share: FloatArray, arguments: Sequence[FloatArray], lower: Any, upper: Any) -> Any:
        """The least x with P(lower <= X <= x) >= share * P(lower <= X <= upper), for 0 < share < 1."""
        low, high = self.within_support(arguments, lower, upper)
        log_target = np.log(share) + self.log_mass(arguments, lower, upper)
        # SciPy's quantiles of counts are slower than a search, and have no precision on the right.
        guess = np.array(np.nan)
        is_close = np.array(False)
        if not self.discrete:
            guess = np.clip(self._guess(np.exp(log_target), arguments, low), low, high)
            is_close = np.abs(self.log_mass(arguments, lower, guess) - log_target) < _QUANTILE_TOLERANCE
        is_possible = log_target > -np.inf
        guess = np.where(is_possible, guess, np.nan)
        return recomputed_where(
            guess, is_possible & ~is_close, self._search, log_target, low, high, *arguments
        )

    def _guess(self, mass: FloatArray, arguments: Sequence[FloatArray], low: Any) -> FloatArray:
        """SciPy's x with P(low <= X <= x) = mass, worked out from the nearer tail."""

        def from_right(mass: FloatArray, low: FloatArray, *arguments: FloatArray) -> FloatArray:
            cdf = self.cdf(*arguments)
            return cdf.with_above(cdf.above(low) - mass)

        cdf = self.cdf(*arguments)
        below = cdf.below(low)
        is_right = below > 0.5
        from_left = cdf.with_below(np.where(is_right, np.nan, below + mass))
        return recomputed_where(from_left, is_right, from_right, mass, low, *arguments)

    def _search(self, log_target: FloatArray, low: FloatArray, high: FloatArray, *arguments: Any) -> Any:
        """The least x whose mass from `low` reaches the target, by bisection."""
        short = np.array(self._before(low), dtype=float)
        enough = np.array(high, dtype=float)
        rows = np.arange(len(low))
        while rows.size:
            if self.discrete:
                middle = _count_between(short[rows], enough[rows], low[rows])
            else:
                middle = _float_between(short[rows], enough[rows])
            has_room = (middle > short[rows]) & (middle < enough[rows])
            rows = rows[has_room]
            middle = middle[has_room]
            log_mass = self.log_mass([argument[rows] for argument in arguments], low[rows], middle)
            reaches: BoolArray = log_mass >= log_target[rows]
            enough[rows[reaches]] = middle[reaches]
            short[rows[~reaches]] = middle[~reaches]
        return enough


def _count_between(short: FloatArray, enough: FloatArray, low: FloatArray) -> FloatArray:
    """Return the next count to try: halfway, but at most twice as far from `low`, where most answers are."""
    doubled = short + np.maximum(short - low + 1, np.maximum(1, np.spacing(short)))
    return np.minimum(doubled, np.floor(short + (enough - short) / 2))


def _float_between(short: FloatArray, enough: FloatArray) -> FloatArray:
    """Return the float halfway in the order of all floats, so that 64 halvings find any of them."""

    def rank(x: FloatArray) -> Any:
        # The bits of a positive float, read as an integer, rise with it.
        return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)

    first, last = rank(short), rank(enough)
    middle = first // 2 + last // 2 + (first % 2) * (last % 2)
    return np.asarray(np.sign(middle) * np.abs(middle).view(np.float64))


def _log_integral(log_density: LogDensity, near: FloatArray, far: FloatArray) -> FloatArray:
    """The log of the integral of the density from near to far, given as columns.

    The interval is narrow or in a tail, so the density does not rise much from `near` to `far`.
    By Gauss-Legendre in t, where |x - near| = scale (e^t - 1), which suits light and heavy tails alike.
    """
    scale = _distance_to_fall(log_density, near, far, 1.0)
    reach = _distance_to_fall(log_density, near, far, _NEGLIGIBLE)
    half_length = np.log1p(reach / scale) / 2
    t = half_length * (_NODES + 1)
    x = near + np.sign(far - near) * scale * np.expm1(t)
    log_terms = log_density(x) + t + np.log(_WEIGHTS)
    return np.asarray(
        special.logsumexp(log_terms, axis=1, keepdims=True) + np.log(scale) + np.log(half_length)
    )


def _log_sum(log_density: LogDensity, near: FloatArray, far: FloatArray) -> FloatArray:
    """The log of the density's sum over the whole numbers from near to far, both included."""
    direction = np.sign(far - near)
    width = np.abs(far - near)
    steps = np.arange(min(_TERMS_SUMMED, width.max() + 1))
    log_terms = np.where(steps <= width, log_density(near + direction * steps), -np.inf)
    first = special.logsumexp(log_terms, axis=1, keepdims=True)
    has_more = (width >= _TERMS_SUMMED) & (log_terms[:, -1:] > first - _NEGLIGIBLE)
    if not has_more.any():
        return np.asarray(first)
    # Each further term is the integral over the unit around it.
    rest = _log_integral(log_density, near + direction * (_TERMS_SUMMED - 0.5), far + direction * 0.5)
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
