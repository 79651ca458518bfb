"""What jagsbridge knows about a distribution.

Every array here has the shape (draws, instances, *event), where either of the first two may be 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.model.builtins.tails import Cdf, Tails

EPSILON = float(np.finfo(float).eps)
# Draws of a variable that must be above 0 are at least this.
TINY = 1e-300
# JAGS's densities take a number this close to a whole one, relative to its size, for that whole number.
_WHOLE_TOLERANCE = 1e-7
# JAGS's allowance for rounding, so that the quantile of P(X <= k) is k.
_QUANTILE_SLACK = 64 * EPSILON
# A share of what is left, such as b[3] / (1 - b[1] - b[2]), can be 1 to JAGS and this much more to NumPy.
OVERSHOOT = 1e-9
# Truncated values are drawn by rejection for as long as a round accepts this share.
_LEAST_ACCEPTED = 0.05


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take."""

    wording: str
    low: float = -np.inf
    high: float = np.inf
    excludes_low: bool = False
    whole: bool = False
    includes_infinity: bool = False

    def excess(self, values: FloatArray) -> FloatArray:
        """How far each value lies outside: 0 inside, and for unknown (NaN) values."""
        distance = outside(values, self.low, self.high, self.whole)
        return np.where(values == self.low, 1.0, distance) if self.excludes_low else distance


REAL = Domain("a number")
POSITIVE = Domain("above 0", 0, excludes_low=True)
NON_NEGATIVE = Domain("0 or more", 0)
PROBABILITY = Domain("between 0 and 1", 0, 1)
COUNT = Domain("a whole number, 0 or more", 0, whole=True)
WHOLE = Domain("a whole number", whole=True)


def is_nearly_whole(values: FloatArray) -> BoolArray:
    return np.asarray(np.abs(values - np.rint(values)) <= _WHOLE_TOLERANCE * np.maximum(1, np.abs(values)))


def outside(values: FloatArray, low: Any, high: Any, whole: bool) -> FloatArray:
    """How far each value is beyond low..high or, if `whole`, from a whole number; 0 for NaN."""
    distance = np.fmax(np.fmax(low - values, values - high), 0.0)
    return np.fmax(distance, np.abs(values - np.rint(values))) if whole else distance


def per_instance(values: FloatArray) -> FloatArray:
    """Sum each instance's cells, to give (draws, instances)."""
    return values.sum(axis=tuple(range(2, values.ndim))) if values.ndim > 2 else values


@dataclass(frozen=True)
class Parameter:
    name: str
    domain: Domain = REAL
    rank: int = 0


@dataclass(frozen=True)
class Condition:
    """What JAGS asks of the parameters beyond their domains. Where it fails, JAGS's density is 0."""

    # Completes "JAGS needs ...".
    wording: str
    # A function of the parameters that is above 0 where the condition fails, and grows with the distance.
    excess: Callable[..., FloatArray]
    # Where the distribution goes on beyond JAGS's limit: how to write a model that gets there.
    restatement: str = ""


@dataclass(frozen=True)
class Distribution:
    """One of JAGS's distributions: its parameters, support, density and draws."""

    parameters: tuple[Parameter, ...]
    # A central value, from which chains can start.
    typical: Callable[..., Any]
    support: Callable[..., tuple[Any, Any]] = lambda *_: (-np.inf, np.inf)
    # Completes "... must be", for data outside the support.
    rule: str = "a finite number"
    # The distribution function of the parameters, if there is one.
    cdf: Callable[..., Cdf] | None = None
    # The log density of (value, *parameters), inside the support.
    log_formula: Callable[..., FloatArray] = field(kw_only=True)
    # Draws from (rng, *parameters), where SciPy has no such distribution or is slow.
    generate: Callable[..., FloatArray] | None = None
    # For constraints that bounds cannot express: how far (value, *parameters) is from meeting them.
    misfit: Callable[..., FloatArray] | None = None
    condition: Condition | None = None
    rank: int = 0
    discrete: bool = False
    # The density is 0 or infinite at the ends of the support, for most parameter values.
    open_ends: bool = False
    # The value is a function of the parameters, as in dinterval and dsum.
    degenerate: bool = False
    # Its value says in which interval its first parameter lies.
    censors: bool = False
    # Takes any number of parameters, all like the first.
    variadic: bool = False
    # The parameters that move with the variable when a constant is added to it.
    locations: tuple[int, ...] = ()
    module: str = "bugs"
    # JAGS refuses T(,) on some distributions that have a distribution function, and on all that have none.
    refuses_bounds: bool = False

    @property
    def can_be_truncated(self) -> bool:
        return self.cdf is not None and not self.refuses_bounds

    @property
    def unlimited(self) -> "Distribution":
        """The distribution without a limit that only JAGS sets, such as `dmt`'s least degrees of freedom."""
        return replace(self, condition=None) if self.condition and self.condition.restatement else self

    def parameters_for(self, count: int) -> tuple[Parameter, ...]:
        return self.parameters * count if self.variadic else self.parameters

    def without_overshoot(self, arguments: Sequence[FloatArray]) -> list[FloatArray]:
        """Return the arguments, with 1 for each probability that only rounding has put above it."""
        mended = list(arguments)
        for at, parameter in enumerate(self.parameters):
            if parameter.domain is PROBABILITY and np.fmax.reduce(value := arguments[at], None) > 1:
                mended[at] = np.where(value < 1 + OVERSHOOT, np.minimum(value, 1), value)
        return mended

    def bounds(
        self, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None
    ) -> tuple[Any, Any]:
        """The lowest and the highest value that the support and any known truncation allow."""
        low, high = self.support(*arguments)
        low = low if lower is None else np.fmax(low, lower)
        return low, (high if upper is None else np.fmin(high, upper))

    @np.errstate(all="ignore")
    def gap(
        self, x: FloatArray, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None
    ) -> FloatArray:
        """How far each instance is from its support and its condition. What is unknown counts as inside."""
        distance = per_instance(outside(x, *self.bounds(arguments, lower, upper), self.discrete))
        if self.condition:
            distance = np.fmax(distance, self.condition.excess(*arguments))
        return np.fmax(distance, self.misfit(x, *arguments)) if self.misfit else distance

    @np.errstate(all="ignore")
    def log_density(
        self, x: FloatArray, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None
    ) -> FloatArray:
        """log f(x) - log P(lower <= X <= upper), for each instance; -inf outside the support."""
        density = self.log_formula(x, *arguments)
        if lower is not None or upper is not None:
            density = density - self.log_mass(arguments, lower, upper)
        beyond = self.gap(x, arguments, lower, upper) > 0
        return np.where(beyond, -np.inf, density) if beyond.any() else density

    @np.errstate(all="ignore")
    def log_mass(self, arguments: Sequence[FloatArray], lower: Any, upper: Any) -> FloatArray:
        """The log probability of lying between the bounds, both included."""
        return self._tails().log_mass(arguments, lower, upper)

    @np.errstate(all="ignore")
    def log_mass_of_interval(
        self, low: Any, high: Any, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None
    ) -> FloatArray:
        """log P(low < X <= high), as `dinterval` has it, for X truncated to `lower` and `upper`."""
        first = np.floor(low) + 1 if self.discrete else low
        if lower is None and upper is None:
            return self.log_mass(arguments, first, high)
        floor, ceiling = self.bounds(arguments, lower, upper)
        inside = self.log_mass(arguments, np.fmax(first, floor), np.fmin(high, ceiling))
        return inside - self.log_mass(arguments, lower, upper)

    @np.errstate(all="ignore")
    def quantile(self, probability: FloatArray, arguments: Sequence[FloatArray]) -> FloatArray:
        """The least x with P(X <= x) >= probability. At 0 and 1, the ends of the support."""
        share = np.where((probability > 0) & (probability < 1), probability, np.nan)
        low, high = self.support(*arguments)
        if self.discrete:
            share = share * (1 - _QUANTILE_SLACK)
            is_always_low = self.log_mass(arguments, low + 1, None) == -np.inf
            if self.misfit:
                is_always_low |= self.misfit(low + 1, *arguments) > 0
            high = np.where(np.isinf(high) & is_always_low, low, high)
        inner = self._tails().quantile(share, arguments, None, None)
        found = np.where(probability == 0, low, np.where(probability == 1, high, inner))
        return np.where(np.isnan(sum(arguments)), np.nan, found)

    @np.errstate(all="ignore")
    def quantile_within(
        self, share: FloatArray, arguments: Sequence[FloatArray], lower: Any, upper: Any
    ) -> FloatArray:
        """The quantile of the truncated distribution, at a share strictly between 0 and 1."""
        low, high = self._tails().within_support(arguments, lower, upper)
        share, low, high, *arguments = np.broadcast_arrays(share, low, high, *arguments)
        return self._tails().quantile(share, arguments, low, high)

    @np.errstate(all="ignore")
    def draw(
        self,
        rng: Generator,
        size: tuple[int, int],
        arguments: Sequence[FloatArray],
        lower: Any = None,
        upper: Any = None,
    ) -> FloatArray:
        """Draw values as (draws, instances, *event); NaN where the parameters are unknown or invalid."""
        arguments = self.without_overshoot(arguments)
        valid = np.ones(size, dtype=bool)
        for parameter, value in zip(self.parameters_for(len(arguments)), arguments, strict=True):
            is_unusable = np.isnan(value) if parameter.domain.includes_infinity else ~np.isfinite(value)
            valid &= per_instance(parameter.domain.excess(value) + is_unusable) == 0
        if self.locations == (0, 1):
            valid &= arguments[0] < arguments[1]

        def usable(value: Any) -> Any:
            return None if value is None else np.broadcast_to(value, size + value.shape[2:])[valid][None]

        given = [usable(value) for value in arguments]
        if lower is None and upper is None:
            drawn = self._draw_freely(rng, given)
        else:
            drawn = self._draw_between(rng, given, usable(lower), usable(upper))
        if self.open_ends and not self.rank:
            # Vague gamma and beta draws round to an end of the support, where their children are undefined.
            least = TINY if upper is None else np.minimum(TINY, usable(upper))
            drawn = np.clip(drawn, least, np.nextafter(self.support(*arguments)[1], 0))
        result = np.full(size + drawn.shape[2:], np.nan)
        result[valid] = drawn[0]
        return result

    def _draw_freely(self, rng: Generator, arguments: list[FloatArray]) -> FloatArray:
        if self.degenerate:
            return np.asarray(self.typical(*arguments), dtype=float)
        if self.generate:
            return np.asarray(self.generate(rng, *arguments), dtype=float)
        return self._tails().cdf(*arguments).random(rng, arguments[0].shape)

    def _draw_between(
        self, rng: Generator, arguments: list[FloatArray], lower: Any, upper: Any
    ) -> FloatArray:
        """Draw truncated values: by rejection while that pays, then by inverting the CDF."""
        tails = self._tails()
        drawn = np.full(arguments[0].shape, np.nan)
        low, high, _ = np.broadcast_arrays(*tails.within_support(arguments, lower, upper), drawn)
        waiting = np.flatnonzero(low <= high)
        while waiting.size:
            proposed = self._draw_freely(rng, [value[:, waiting] for value in arguments])[0]
            is_accepted = (proposed >= low[0, waiting]) & (proposed <= high[0, waiting])
            drawn[0, waiting[is_accepted]] = proposed[is_accepted]
            waiting = waiting[~is_accepted]
            if is_accepted.mean() < _LEAST_ACCEPTED:
                share = rng.uniform(TINY, 1, waiting.size)
                rest = [value[0, waiting] for value in arguments]
                drawn[0, waiting] = tails.quantile(share, rest, low[0, waiting], high[0, waiting])
                break
        return drawn

    def _tails(self) -> Tails:
        if self.cdf is None:
            raise NotImplementedError(
                "it needs the distribution function of a distribution that has none here"
            )
        return Tails(self.cdf, self.log_formula, self.support, self.discrete)
