"""The distribution functions that SciPy supplies, and how far they can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jagsbridge.arrays import FloatArray
from jagsbridge.model.builtins.densities import noncentral_chi_squared_area

_TERMS_AT_ONCE = 2**18


def _unchanged(x: Any) -> Any:
    return x


@dataclass(frozen=True)
class Cdf:
    """The distribution function of `inward(x)`, with its inverse and draws, by its name in scipy.stats."""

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
