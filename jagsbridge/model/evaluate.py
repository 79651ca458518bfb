"""The one evaluator: an expression's value at many loop instances and many draws at once.

A variable is stored as (draws, cells), its cells in C order. An expression comes out as
(draws, instances, *event), with a 1 wherever it does not vary. NaN means "not known".
What the evaluator cannot follow raises NotImplementedError.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Loop, Name, Number, Relation, Stochastic
from jagsbridge.model.builtins.distribution import Distribution, per_instance
from jagsbridge.model.builtins.functions import (
    ALIASES,
    DISTRIBUTIONS,
    FUNCTIONS,
    INVERSE_LINKS,
    ranked_arguments,
    with_rank,
)

type Shapes = Mapping[str, tuple[int, ...]]
# The cell number for a subscript that is unknown or out of range.
NOWHERE = -1
# Nearer to 1 than this, a probability keeps under eight digits of its complement.
_NEARLY_CERTAIN = 1 - 1e-8
# How far another library, or another order of sums, may move a result.
_ROUNDING = 8 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class Plate:
    """Instances of one relation, one per pass through its loops, whose parts all have the same shape."""

    relation: Relation
    loops: tuple[Loop, ...]
    size: int
    counters: dict[str, FloatArray]
    # The cells of each reference whose subscripts the data fix, as (instances or 1, *event).
    cells: dict[Name, IntArray] = field(default_factory=dict)
    # The cells that the right-hand side reads or may read, as (variable, (instances or 1, any)).
    reads: list[tuple[Name, IntArray]] = field(default_factory=list)
    # Whether it holds every pass through the loops, in order.
    whole: bool = True
    # Whether the density is 0 beyond the limits that only JAGS sets.
    is_limited: bool = True

    @property
    def name(self) -> str:
        return self.relation.target.text

    @property
    def is_random(self) -> bool:
        return isinstance(self.relation, Stochastic)

    @property
    def stochastic(self) -> Stochastic:
        assert isinstance(self.relation, Stochastic)
        return self.relation

    @property
    def expression(self) -> Expression:
        """A deterministic relation's value, with any link on the left inverted."""
        assert isinstance(self.relation, Deterministic)
        return right_side(self.relation)

    @property
    def family(self) -> str:
        return family(self.stochastic)

    @property
    def distribution(self) -> Distribution:
        distribution = DISTRIBUTIONS[self.stochastic.distribution]
        return distribution if self.is_limited else distribution.unlimited

    @cached_property
    def target(self) -> IntArray:
        """The cells that each instance defines, as (instances, cells)."""
        cells = self.cells[self.relation.target]
        return np.broadcast_to(cells.reshape(len(cells), -1), (self.size, cells[0].size))

    @cached_property
    def runs(self) -> dict[Name, slice]:
        """The slice of each reference that reads consecutive cells, which can be read without a copy."""
        ends = {reference: (cells.flat[0], cells.flat[-1] + 1) for reference, cells in self.cells.items()}
        return {
            reference: slice(first, stop)
            for reference, (first, stop) in ends.items()
            if stop - first == self.cells[reference].size
            and (stop - first == 1 or (np.diff(self.cells[reference].ravel()) == 1).all())
        }

    def take(self, instances: Any) -> "Plate":
        """Return a plate of some of the instances, chosen by position or by mask."""
        if instances.dtype == bool:
            if instances.all():
                return self
            instances = np.flatnonzero(instances)

        def rows(array: Any) -> Any:
            return array if len(array) == 1 else array[instances]

        return replace(
            self,
            size=len(instances),
            counters={name: values[instances] for name, values in self.counters.items()},
            cells={reference: rows(cells) for reference, cells in self.cells.items()},
            reads=[(reference, rows(cells)) for reference, cells in self.reads],
            whole=False,
        )


def _without_unit_axes(value: Any) -> Any:
    """Drop the event axes of length 1, as JAGS does."""
    return value.reshape(value.shape[:2] + tuple(length for length in value.shape[2:] if length != 1))


@dataclass(frozen=True)
class Scope:
    """Evaluates the expressions of one plate at given values of the variables."""

    shapes: Shapes
    values: Values
    plate: Plate
    # Each variable's deterministic plates. Without them, densities are only as precise as JAGS's.
    definitions: Mapping[str, Sequence[Plate]] | None = None
    # If given, each value gets a random rounding error, which shows how many digits of a result count.
    rounding: Generator | None = None

    def value(self, expression: Expression) -> FloatArray:
        value = self._value(expression)
        if self.rounding is None:
            return value
        is_exact = (value == np.rint(value)) & (np.abs(value) < 2**31)
        return np.where(is_exact, value, value * (1 + _ROUNDING * self.rounding.uniform(-1, 1, value.shape)))

    def _value(self, expression: Expression) -> FloatArray:
        match expression:
            case Number(number):
                return np.full((1, 1), number)
            case Name(text) if text in self.plate.counters:
                return self.plate.counters[text][None]
            case Name():
                return self._read(expression)
            case Call("dim", (Name(text) as array,)) if len(self.shapes.get(text, ())) > 1:
                return self._dimensions(array)
            case Call(function, arguments):
                given = [self.value(argument) for argument in arguments]
                with np.errstate(all="ignore"):
                    try:
                        return _without_unit_axes(FUNCTIONS[function].apply(*given))
                    except ValueError as error:
                        raise NotImplementedError(
                            f"the arguments of `{function}` differ in length"
                        ) from error

    def _dimensions(self, array: Name) -> FloatArray:
        """Return `dim(array)`, which keeps the axes of length 1."""
        lengths = [positions.shape[2] for positions in self.subscripts(array)]
        return np.array(lengths, dtype=float)[None, None]

    def shape(self, name: str) -> tuple[int, ...]:
        """Return a variable's shape. A scalar counts as a vector of one, as in JAGS."""
        if name not in self.shapes:
            raise NotImplementedError(f"`{name}` has no cells, or is needed to find its own size")
        return self.shapes[name] or (1,)

    def positions(self, expression: Expression) -> FloatArray:
        """A subscript or a loop's values, as (draws, instances, positions)."""
        positions = with_rank(self.value(expression), 1)
        if positions.ndim > 3 or not positions.size:
            raise NotImplementedError("a subscript or a limit is an empty range or a matrix")
        return positions

    def subscripts(self, reference: Name) -> list[FloatArray]:
        """For each axis, the positions (from 1) that the reference selects."""
        shape = self.shape(reference.text)
        if len(reference.subscripts) not in (0, len(shape)):
            raise NotImplementedError(f"`{reference.text}` has {len(shape)} dimension(s)")
        return [
            np.arange(1.0, length + 1)[None, None] if part is None else self.positions(part)
            for part, length in zip(reference.subscripts or (None,) * len(shape), shape, strict=True)
        ]

    def locate(self, name: str, subscripts: list[FloatArray]) -> IntArray:
        """The cells at the subscripts, as (draws, instances, *event)."""
        shape = self.shape(name)
        cells: Any = 0
        for axis, (positions, length) in enumerate(zip(subscripts, shape, strict=True)):
            offsets = np.where((positions > 0.5) & (positions < length + 0.5), positions - 1, np.nan)
            event_shape = (1,) * axis + positions.shape[2:] + (1,) * (len(shape) - axis - 1)
            cells = cells * length + offsets.reshape(positions.shape[:2] + event_shape)
        return _without_unit_axes(np.fmax(np.rint(cells), NOWHERE).astype(np.intp))

    def _read(self, reference: Name) -> FloatArray:
        if (cells := self.plate.cells.get(reference)) is not None:
            stored = self.values[reference.text]
            run = self.plate.runs.get(reference)
            return stored[:, run].reshape(len(stored), *cells.shape) if run else stored.take(cells, axis=1)
        cells = self.locate(reference.text, self.subscripts(reference))
        stored = self.values[reference.text]
        draws = np.arange(len(stored)).reshape(-1, *[1] * (cells.ndim - 1))
        return np.where(cells == NOWHERE, np.nan, stored[draws, cells])

    def result(self) -> FloatArray:
        """The value of a deterministic relation."""
        return self.value(self.plate.expression)

    def outcome(self) -> FloatArray:
        """The present value of a stochastic relation's target."""
        return with_rank(self._read(self.plate.relation.target), self.plate.distribution.rank)

    def parameters(self) -> tuple[list[FloatArray], FloatArray | None, FloatArray | None]:
        """A stochastic relation's arguments, lower bound and upper bound."""
        relation = self.plate.stochastic
        arguments = ranked_arguments(
            self.plate.distribution, [self.value(part) for part in relation.arguments]
        )
        return arguments, self._bound(relation.lower), self._bound(relation.upper)

    def _bound(self, expression: Expression | None) -> FloatArray | None:
        if expression is None:
            return None
        if (bound := self.value(expression)).ndim > 2 or self.plate.distribution.rank:
            raise NotImplementedError("only one number can be truncated, and only by single numbers")
        return bound

    def log_density(self) -> FloatArray:
        """Return the log density of a stochastic relation's target, as (draws, instances)."""
        with np.errstate(all="ignore"):
            arguments, lower, upper = self.parameters()
            if self.definitions is not None:
                arguments = self.plate.distribution.without_overshoot(arguments)
            density = self.plate.distribution.log_density(self.outcome(), arguments, lower, upper)
            is_binomial = self.plate.family in ("dbern", "dbin") and lower is None and upper is None
            if is_binomial and self.definitions is not None:
                density = self._from_log_odds(density, arguments)
            return self._if_valid(density, arguments)

    def _if_valid(self, density: FloatArray, arguments: list[FloatArray]) -> FloatArray:
        """Set the density to -inf where a parameter is out of range, as JAGS does."""
        parameters = self.plate.distribution.parameters_for(len(arguments))
        for domain, value in zip((parameter.domain for parameter in parameters), arguments, strict=True):
            is_low = domain.low > -np.inf and np.fmin.reduce(value, None) <= domain.low
            if is_low or (domain.high < np.inf and np.fmax.reduce(value, None) > domain.high):
                density = np.where(per_instance(domain.excess(value)) > 0, -np.inf, density)
        return density

    def _from_log_odds(self, density: FloatArray, arguments: list[FloatArray]) -> FloatArray:
        """A binomial's density, computed from the log odds where its probability has rounded to 0 or 1.

        At the log odds x, y successes in n have C(n, y) e^(x y) / (1 + e^x)^n.
        """
        probability = arguments[0]
        trials = arguments[1] if len(arguments) > 1 else np.ones((1, 1))
        if probability.max() < _NEARLY_CERTAIN and probability.min() > 0:
            return density
        if (log_odds := self._log_odds(self.plate.stochastic.arguments[0])) is None:
            return density
        successes = self.outcome()
        failures = trials - self.outcome()
        at_even_odds = DISTRIBUTIONS["dbin"].log_density(successes, [np.full((1, 1), 0.5), trials])
        precise = at_even_odds + trials * np.log(2)
        precise = precise - successes * np.logaddexp(0, -log_odds) - failures * np.logaddexp(0, log_odds)
        has_rounded = (probability >= _NEARLY_CERTAIN) | (probability == 0)
        return np.where(has_rounded & np.isfinite(log_odds), precise, density)

    def _log_odds(self, probability: Expression) -> FloatArray | None:
        """The x of a probability that is written as the logistic function of x."""
        if argument := logistic_argument(probability):
            return self.value(argument)
        if not isinstance(probability, Name) or probability not in self.plate.cells or not self.definitions:
            return None
        name = probability.text
        values = self.values | {name: np.full((1, self.values[name].shape[1]), np.nan)}
        owned: set[str] = set()
        for plate in self.definitions.get(name, ()):
            if argument := logistic_argument(plate.expression):
                log_odds = replace(self, plate=plate).value(argument)
                replace(self, plate=plate, values=values).store(log_odds, owned)
        return replace(self, values=values).value(probability)

    def draw(self, rng: Generator, n_draws: int) -> FloatArray:
        return self.plate.distribution.draw(rng, (n_draws, self.plate.size), *self.parameters())

    def store(self, result: FloatArray, owned: set[str]) -> None:
        """Write the target's cells. `owned` names the arrays that may be changed in place."""
        plate = self.plate
        stored = self.values[self.plate.name]
        n_draws = max(len(stored), len(result))
        run = plate.runs.get(plate.relation.target)
        if math.prod(result.shape[2:]) != plate.target.shape[1]:
            raise NotImplementedError("its two sides differ in length")
        result = np.broadcast_to(result.reshape(*result.shape[:2], -1), (n_draws, *plate.target.shape))
        if run == slice(0, stored.shape[1]):
            self.values[plate.name] = result.reshape(n_draws, -1)
            owned.discard(plate.name)
            return
        if plate.name not in owned or len(stored) < n_draws:
            stored = self.values[plate.name] = np.broadcast_to(stored, (n_draws, stored.shape[1])).copy()
            owned.add(plate.name)
        if run:
            stored[:, run] = result.reshape(n_draws, -1)
        else:
            stored[:, plate.target] = result


def logistic_argument(expression: Expression) -> Expression | None:
    """The x of ilogit(x), 1 / (1 + exp(-x)) or exp(x) / (1 + exp(x))."""
    match expression:
        case Call("ilogit", (x,)):
            return x
        case Call("/", (top, Call("+", (Number(1), Call("exp", (x,))) | (Call("exp", (x,)), Number(1))))):
            return Call("neg", (x,)) if top == Number(1) else x if top == Call("exp", (x,)) else None
    return None


def family(relation: Stochastic) -> str:
    """The distribution's name, whichever of its aliases the model uses."""
    return ALIASES.get(relation.distribution, relation.distribution)


def right_side(relation: Deterministic) -> Expression:
    """The expression for the target itself, with any link on the left inverted."""
    return (
        Call(INVERSE_LINKS[relation.link], (relation.expression,)) if relation.link else relation.expression
    )
