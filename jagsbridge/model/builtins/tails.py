"""Masses of intervals and quantiles, however far in a tail they lie.

SciPy gives them wherever it is accurate. Elsewhere a mass comes from the log density, and a quantile from
a search over masses. Bounds are included, and those of a count are whole numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.model.builtins.densities import recomputed_where
from jagsbridge.model.builtins.law import Cdf
from jagsbridge.model.builtins.quadrature import log_integral, log_sum

# A mass above this is accurate as 1 minus the two tails.
_BULK = 0.01
# A difference of two tail areas that is a smaller share of them has lost too many digits.
_CANCELLATION = 1e-7
# SciPy's quantile is taken if the log of its mass is this close to the one asked for.
_QUANTILE_TOLERANCE = 1e-7
# Quadrature takes some hundreds of numbers for each interval.
_INTERVALS_AT_ONCE = 2048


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
            total = log_sum if self.discrete else log_integral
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
