"""The zeros and ones tricks, which put any density L in a model through a dummy observation.

`0 ~ dpois(C - log L)` has the likelihood L exp(-C), and `1 ~ dbern(L / C)` has L / C. A real response can
be all 0s or all 1s too. Where it is in doubt which one is meant, or what C is, the criteria are refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.bugs.tree import Call, Expression, Name, ancestors_of, walk
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, leading_to, plates_in
from jagsbridge.model.model import Model
from jagsbridge.structure.dependencies import definitions_of

# Real counts with such a mean are 0 once in 500 million, and no common density has such a constant factor.
_LARGE = 20
_DUMMY_NAME = re.compile(r"(zero|zeros|zeroes|one|ones)([._\d].*)?", re.IGNORECASE)
# No density can be written out without one of these.
_IN_DENSITIES = frozenset({"log", "exp", "^", "pow", "loggam", "logfact"})


@dataclass(frozen=True, eq=False)
class Trick:
    plate: Plate
    # False if the dummy may be a real response.
    is_certain: bool
    # What to add to each instance's log density to get log L; None if that is not certain.
    log_constant: float | None
    # The arrays of data that it reads.
    data: list[str]
    # It reads no data, and the model has other observations: L is a prior.
    is_prior: bool = False
    # One dummy stands for a whole array of data.
    is_total: bool = False

    @property
    def is_zeros(self) -> bool:
        return self.plate.family == "dpois"

    @property
    def title(self) -> str:
        return f"{'' if self.is_certain else 'possible '}{'zeros' if self.is_zeros else 'ones'} trick"

    def slack(self, graph: Graph, values: Values) -> FloatArray:
        """Return for each draw how far the largest log L is below the most that the constant allows."""
        mean = graph.scope(self.plate, values).value(self.plate.stochastic.arguments[0])
        with np.errstate(all="ignore"):
            return np.asarray(mean.min(axis=1) if self.is_zeros else -np.log(mean.max(axis=1)))


@dataclass(frozen=True, eq=False)
class _Factor:
    """A factor of the dummy's likelihood: the expression, or its exponential if `is_log`, to the `power`."""

    plate: Plate
    expression: Expression
    is_log: bool
    power: int
    # The deterministic nodes that lie between the dummy and it.
    path: tuple[str, ...] = ()


def tricks_in(model: Model) -> list[Trick]:
    """Find the model's tricks, and the observations that might be one."""
    graph = model.graph
    if graph is None:
        return []
    tricks = [trick for plate in graph.observed if (trick := _trick(model, graph, plate))]
    has_observations = any(trick.data for trick in tricks) or len(tricks) < len(graph.observed)
    return [
        replace(trick, is_prior=trick.is_certain and has_observations and not trick.data) for trick in tricks
    ]


def _trick(model: Model, graph: Graph, plate: Plate) -> Trick | None:
    """Read an observed plate as a trick; None if it is surely not one.

    It is certain if its dummy is named as one, or it calls a density, or is `large C - log(...)`.
    """
    is_zeros = plate.family == "dpois"
    if not is_zeros and plate.family not in ("dbern", "dbin"):
        return None
    mean, *trials = plate.stochastic.arguments
    observed = graph.known[plate.name][0, graph.masks(graph.observed)[plate.name]]
    if (observed != (not is_zeros)).any() or any((graph.scope(plate).value(n) != 1).any() for n in trials):
        return None
    parts = [(plate, part) for part in walk(mean)]
    for above in plates_in(leading_to(graph.deterministic, inputs_to([plate]))):
        parts += [(above, part) for part in walk(above.expression)]
    parts = [
        (at, part) for at, part in parts if isinstance(part, Call) and _fixed_value(graph, at, part) is None
    ]
    calls = {part.function for _, part in parts if isinstance(part, Call)}
    factorings = list(_factorings(graph, _Factor(plate, mean, is_zeros, -1 if is_zeros else 1)))
    largest = max(_log_divisor(graph, factor) or 0 for factors in factorings for factor in factors)

    is_named = bool(_DUMMY_NAME.fullmatch(plate.name))
    may_be_density = bool(calls & _IN_DENSITIES)
    is_certain = (
        any(map(_is_density, calls))
        or (is_named and (may_be_density or largest > 0))
        or (is_zeros and largest >= _LARGE and "log" in calls)
    )
    has_large_number = any(_is_large(graph, at, part) for at, part in parts)
    # With no constant, the criteria are the same whether or not it is a trick.
    is_possible = (may_be_density and largest > 0) or (is_zeros and has_large_number and "log" in calls)
    if not is_certain and not is_possible:
        return None
    constants = {_log_constant(graph, factors, has_large_number) for factors in factorings}
    constant = constants.pop() if is_certain and len(constants) == 1 else None
    # This goes by the text, since the graph no longer shows which data a constant was computed from.
    sources = ancestors_of(inputs_to([plate]), model.program.model, through_random=False)
    data = [name for name, found in model.data.items() if name in sources and found.values.size > 1]
    return Trick(plate, is_certain, constant, data, is_total=bool(data) and graph.known[plate.name].size == 1)


def _is_density(function: str) -> bool:
    return function in DISTRIBUTIONS or function.startswith("logdensity.")


def _fixed_value(graph: Graph, plate: Plate, expression: Expression) -> FloatArray | None:
    """Return the expression's values if the data fix them, and otherwise None."""
    values = graph.scope(plate).value(expression)
    return None if np.isnan(values).any() else values


def _is_large(graph: Graph, plate: Plate, part: Expression) -> bool:
    """Whether the part adds, subtracts or divides by a number that is large in every row."""
    if not isinstance(part, Call) or part.function not in ("+", "-", "/"):
        return False
    numbers = [
        found for operand in part.arguments if (found := _fixed_value(graph, plate, operand)) is not None
    ]
    return any(np.abs(found).min() >= _LARGE for found in numbers)


def _factorings(graph: Graph, whole: _Factor) -> Iterator[list[_Factor]]:
    """Yield the likelihood's factors, once for each line that defines the dummy's mean."""
    plates = definitions_of(graph, whole.expression.text) if isinstance(whole.expression, Name) else []
    for factor in [replace(whole, plate=plate, expression=plate.expression) for plate in plates] or [whole]:
        yield list(_factors(graph, factor))


def _factors(graph: Graph, whole: _Factor) -> Iterator[_Factor]:
    """Split a factor as far as it goes: through products, sums of logs, and nodes with one definition."""
    if _fixed_value(graph, whole.plate, whole.expression) is not None:
        yield whole
        return
    match whole.expression, whole.is_log:
        case (Call("+" | "-" | "neg" as sign, operands), True) | (Call("*" | "/" as sign, operands), False):
            for at, operand in enumerate(operands):
                is_inverse = sign == "neg" or (sign in "-/" and at > 0)
                power = -whole.power if is_inverse else whole.power
                yield from _factors(graph, replace(whole, expression=operand, power=power))
        case (Call("log", (operand,)), True) | (Call("exp", (operand,)), False):
            yield from _factors(graph, replace(whole, expression=operand, is_log=not whole.is_log))
        case Name(name), _ if len(plates := definitions_of(graph, name)) == 1:
            below = replace(whole, plate=plates[0], expression=plates[0].expression, path=(*whole.path, name))
            yield from _factors(graph, below)
        case _:
            yield whole


def _log_divisor(graph: Graph, factor: _Factor) -> float | None:
    """Return the log of what the factor divides the likelihood by, if that is one number for all rows."""
    values = _fixed_value(graph, factor.plate, factor.expression)
    if values is None or np.ptp(values) or not (factor.is_log or values.flat[0] > 0):
        return None
    return -factor.power * float(values.flat[0] if factor.is_log else np.log(values.flat[0]))


def _log_constant(graph: Graph, factors: list[_Factor], has_large_number: bool) -> float | None:
    """Return C of a zeros trick or log C of a ones trick; None if it may be the density's own constant."""
    constants = {factor: found for factor in factors if (found := _log_divisor(graph, factor))}
    others = [factor for factor in factors if _log_divisor(graph, factor) is None]
    if all(isinstance(at.expression, Call) and _is_density(at.expression.function) for at in others):
        # JAGS's densities have their own constants inside.
        return sum(constants.values())
    depth = min((len(factor.path) for factor in constants), default=0)
    outermost = [
        factor for factor in constants if len(factor.path) == depth and not _is_like_pi(factor, constants)
    ]
    if any(abs(constants[factor]) >= np.log(_LARGE) for factor in constants.keys() - outermost):
        return None
    if len(outermost) != 1:
        return None if outermost or has_large_number else 0.0
    constant = constants[outermost[0]]
    size = constant if outermost[0].is_log else np.exp(constant)
    # Either the density is a node of its own, or the constant could not be part of it.
    nodes = {factor.path[depth : depth + 1] for factor in others}
    stands_alone = len(nodes) == 1 and () not in nodes
    return constant if stands_alone or (size >= _LARGE and np.isclose(size, np.rint(size))) else None


def _is_like_pi(factor: _Factor, constants: dict[_Factor, float]) -> bool:
    """Whether a constant is small and computed, as a density's `log(2 * pi)` or `sqrt(2 * pi)` is."""
    calls = {part.function for part in walk(factor.expression) if isinstance(part, Call)}
    return bool(calls & {"log", "sqrt", "^", "pow"} and abs(constants[factor]) < np.log(_LARGE))
