"""What jagsbridge knows about a distribution.

Every array here has the shape (draws, instances, *event), where either of the first two may be 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take."""

    wording: str
    low: float = -np.inf
    high: float = np.inf
    excludes_low: bool = False
    whole: bool = False

    def excess(self, values: FloatArray) -> FloatArray:
        """How far each value lies outside: 0 inside, and for unknown (NaN) values."""
        distance = outside(values, self.low, self.high, self.whole)
        return np.where(values == self.low, 1.0, distance) if self.excludes_low else distance


REAL = Domain("a number")
POSITIVE = Domain("above 0", 0, excludes_low=True)
NON_NEGATIVE = Domain("0 or more", 0)
PROBABILITY = Domain("between 0 and 1", 0, 1)
COUNT = Domain("a whole number, 0 or more", 0, whole=True)


def outside(values: FloatArray, low: Any, high: Any, whole: bool) -> FloatArray:
    distance = np.fmax(np.fmax(low - values, values - high), 0.0)
    return np.fmax(distance, np.abs(values - np.rint(values))) if whole else distance


def per_instance(values: FloatArray) -> FloatArray:
    """The sum over each instance's cells."""
    return values.sum(axis=tuple(range(2, values.ndim))) if values.ndim > 2 else values


@dataclass(frozen=True)
class Parameter:
    name: str
    domain: Domain = REAL
    rank: int = 0


@dataclass(frozen=True)
class Law:
    """A scipy.stats distribution, by name, with its arguments."""

    name: str
    shapes: tuple[Any, ...] = ()
    loc: Any = 0
    scale: Any = None

    def __call__(self, method: str, *values: FloatArray, **options: Any) -> FloatArray:
        from scipy import stats

        placing = {"loc": self.loc} | ({} if self.scale is None else {"scale": self.scale})
        found = getattr(getattr(stats, self.name), method)(*values, *self.shapes, **placing, **options)
        return np.asarray(found, dtype=float)


@dataclass(frozen=True)
class Distribution:
    parameters: tuple[Parameter, ...]
    # A central value, from which chains can start.
    typical: Callable[..., Any]
    support: Callable[..., tuple[Any, Any]] = lambda *_: (-np.inf, np.inf)
    # Completes "... must be", for data outside the support.
    rule: str = "a finite number"
    law: Callable[..., Law] | None = None
    # These two stand in for the law, where SciPy has none or is slow.
    log_formula: Callable[..., FloatArray] | None = None
    generate: Callable[..., FloatArray] | None = None
    # For constraints that bounds cannot express: how far (value, *parameters) is from meeting them.
    misfit: Callable[..., FloatArray] | None = None
    rank: int = 0
    discrete: bool = False
    # The density is 0 or infinite at the ends of the support, for most parameter values.
    open_ends: bool = False
    # The value is a function of the parameters, as in dinterval and dsum.
    degenerate: bool = False
    # Takes any number of parameters, all like the first.
    variadic: bool = False
    # The parameters that move with the variable when a constant is added to it.
    locations: tuple[int, ...] = ()
    module: str = "bugs"

    def parameters_for(self, count: int) -> tuple[Parameter, ...]:
        return self.parameters * count if self.variadic else self.parameters

    def bounds(
        self, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None
    ) -> tuple[Any, Any]:
        low, high = self.support(*arguments)
        return low if lower is None else np.fmax(low, lower), high if upper is None else np.fmin(high, upper)

    def gap(
        self, x: FloatArray, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None
    ) -> FloatArray:
        """How far each instance lies outside the support. Unknown values and bounds count as inside."""
        distance = per_instance(outside(x, *self.bounds(arguments, lower, upper), self.discrete))
        return np.fmax(distance, self.misfit(x, *arguments)) if self.misfit else distance

    def log_density(
        self, x: FloatArray, arguments: Sequence[FloatArray], lower: Any = None, upper: Any = None
    ) -> FloatArray:
        if self.log_formula:
            density = self.log_formula(x, *arguments)
        else:
            density = self._law(arguments)("logpmf" if self.discrete else "logpdf", x)
        if lower is not None or upper is not None:
            density = density - self.log_mass(arguments, lower, upper)
        beyond = self.gap(x, arguments, lower, upper) > 0
        return np.where(beyond, -np.inf, density) if beyond.any() else density

    def log_mass(self, arguments: Sequence[FloatArray], lower: Any, upper: Any) -> FloatArray:
        """The log probability of lying between the bounds, both included."""
        _, near, far = self._tail(arguments, lower, upper)
        return np.asarray(far + np.log1p(-np.exp(near - far)))

    def draw(
        self,
        rng: Generator,
        size: tuple[int, int],
        arguments: Sequence[FloatArray],
        lower: Any = None,
        upper: Any = None,
    ) -> FloatArray:
        """Random values; NaN where the parameters are unknown or invalid."""
        valid = np.ones(size, dtype=bool)
        for parameter, value in zip(self.parameters_for(len(arguments)), arguments, strict=True):
            valid &= (per_instance(parameter.domain.excess(value)) == 0) & np.isfinite(per_instance(value))
        if self.locations == (0, 1):
            valid &= arguments[0] < arguments[1]

        def usable(value: Any) -> Any:
            return None if value is None else np.broadcast_to(value, size + value.shape[2:])[valid][None]

        drawn = self._draw_valid(rng, [usable(value) for value in arguments], usable(lower), usable(upper))
        if self.open_ends:
            # Vague gamma and beta draws round to an end of the support, where their children are undefined.
            drawn = np.clip(drawn, 1e-300, np.nextafter(self.support(*arguments)[1], 0))
        result = np.full(size + drawn.shape[2:], np.nan)
        result[valid] = drawn[0]
        return result

    def _draw_valid(self, rng: Generator, arguments: list[FloatArray], lower: Any, upper: Any) -> FloatArray:
        size = arguments[0].shape[:2]
        if self.degenerate:
            return np.asarray(self.typical(*arguments), dtype=float)
        if lower is None and upper is None:
            if self.generate:
                return np.asarray(self.generate(rng, *arguments), dtype=float)
            return self._law(arguments)("rvs", size=size, random_state=rng)
        law = self._law(arguments)
        from_right, near, far = self._tail(arguments, lower, upper)
        share = np.exp(near) + rng.random(size) * (np.exp(far) - np.exp(near))
        drawn = np.where(from_right, law("isf", share), law("ppf", share))
        low, high = self.bounds(arguments, lower, upper)
        # So far out that the tail underflows, all the mass is at the nearer bound.
        return np.clip(np.where(share > 0, drawn, np.where(from_right, low, high)), low, high)

    def _tail(self, arguments: Sequence[FloatArray], lower: Any, upper: Any) -> tuple[Any, Any, Any]:
        """Log tail areas at the two bounds, smaller first, taken from the side that keeps precision."""
        law = self._law(arguments)
        low = np.array(-np.inf) if lower is None else np.ceil(lower) - 1 if self.discrete else lower
        high = np.array(np.inf) if upper is None else upper
        below = law("logcdf", low)
        from_right = below > np.log(0.5)
        near = np.where(from_right, law("logsf", high), below)
        return from_right, near, np.where(from_right, law("logsf", low), law("logcdf", high))

    def _law(self, arguments: Sequence[FloatArray]) -> Law:
        if self.law is None:
            raise NotImplementedError(
                "it needs the distribution function of a distribution that has none here"
            )
        return self.law(*arguments)
