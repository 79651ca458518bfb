"""The zeros and ones tricks, which put any density L in a model through a dummy observation.

`0 ~ dpois(C - log L)` has the likelihood L exp(-C), and `1 ~ dbern(L / C)` has L / C. A real response can
be all 0s or all 1s too, so a trick is told by what its mean is made of: a density, or a large constant.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.bugs.tree import Call, Expression, Name, Number, ancestors_of, names_in
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Plate, logistic_argument
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model

# A real count with this mean is 0 once in 500 million, and a real trial this unlikely seldom succeeds.
_LARGE_CONSTANT = 20
_SUMS = frozenset({"+", "-", "neg"})
_PRODUCTS = frozenset({"*", "/"})
_ARITHMETIC = _SUMS | _PRODUCTS | {"sum", "prod", "inprod", "ifelse"}
_POWERS = frozenset({"^", "pow"})
_ONLY_IN_DENSITIES = frozenset({"loggam", "logfact", "logdet"})


@dataclass(frozen=True, eq=False)
class Trick:
    plate: Plate
    # What to add to each instance's log density to get log L; None if the constant cannot be told from L.
    log_constant: FloatArray | None
    # It reads no array of data, and the model has other observations: L is a prior.
    is_prior: bool
    # One dummy stands for a whole array of data.
    is_total: bool

    @property
    def is_zeros(self) -> bool:
        return self.plate.family == "dpois"

    @property
    def title(self) -> str:
        return "zeros trick" if self.is_zeros else "ones trick"

    def slack(self, graph: Graph, values: Values) -> FloatArray:
        """For each draw, how far the largest log L is below the most that the constant allows."""
        mean = graph.scope(self.plate, values).value(self.plate.stochastic.arguments[0])
        with np.errstate(all="ignore"):
            return np.asarray(mean.min(axis=1) if self.is_zeros else -np.log(mean.max(axis=1)))


@dataclass(frozen=True, eq=False)
class _Part:
    """An expression, in the relation where it stands."""

    graph: Graph
    plate: Plate
    expression: Expression

    @property
    def function(self) -> str:
        return self.expression.function if isinstance(self.expression, Call) else ""

    @property
    def name(self) -> str:
        return self.expression.text if isinstance(self.expression, Name) else ""

    @property
    def operands(self) -> list["_Part"]:
        arguments = self.expression.arguments if isinstance(self.expression, Call) else ()
        return [_Part(self.graph, self.plate, argument) for argument in arguments]

    @property
    def definitions(self) -> list["_Part"]:
        """The right-hand sides of the deterministic node that it names; none for any other part."""
        plates = self.graph.definitions.get(self.name, ())
        return [_Part(self.graph, plate, plate.expression) for plate in plates]

    @property
    def is_known(self) -> bool:
        return not np.isnan(self.graph.scope(self.plate).value(self.expression)).any()

    @property
    def number(self) -> float:
        """Its value, if the data fix it and it is the same in every pass; otherwise NaN."""
        value = self.graph.scope(self.plate).value(self.expression)
        return float(value.flat[0]) if (value == value.flat[0]).all() else np.nan

    def walk(self, enters: Callable[["_Part"], bool]) -> Iterator["_Part"]:
        """This part and those below it, through deterministic nodes and the calls that `enters` allows."""
        pending, followed = [self], set()
        while pending:
            part = pending.pop()
            yield part
            if part.name and part.name not in followed:
                followed.add(part.name)
                pending += part.definitions
            elif part.function and enters(part):
                pending += part.operands


def tricks_in(model: Model) -> list[Trick]:
    graph = model.graph
    if graph is None:
        return []
    dummies = [name for name in model.responses if _is_dummy(graph, name)]
    arrays = {name for name, found in model.data.items() if found.values.size > 1} - set(dummies)
    plates = [plate for plate in graph.observed if plate.name in dummies]
    reads_data = [bool(arrays & _sources_of(model, plate)) for plate in plates]
    has_observations = any(reads_data) or len(dummies) < len(model.responses)
    tricks = []
    for plate, reads in zip(plates, reads_data, strict=True):
        is_prior, is_total = has_observations and not reads, reads and graph.known[plate.name].size == 1
        tricks.append(Trick(plate, _log_constant(_mean_of(graph, plate)), is_prior, is_total))
    return tricks


def _sources_of(model: Model, plate: Plate) -> set[str]:
    """The variables that a plate reads, directly or through deterministic nodes.

    This goes by the text, since the graph no longer shows which data a constant was computed from.
    """
    return ancestors_of(inputs_to([plate]), model.program.model, through_random=False)


def _mean_of(graph: Graph, plate: Plate) -> _Part:
    return _Part(graph, plate, plate.stochastic.arguments[0])


def _is_dummy(graph: Graph, name: str) -> bool:
    plates = [plate for plate in graph.observed if plate.name == name]
    means = [_mean_of(graph, plate) for plate in plates]
    if all(plate.family == "dpois" and not graph.scope(plate).outcome().any() for plate in plates):
        return any(_has_large_term(mean) or _is_log_density(mean) for mean in means)
    if all(_always_succeeds(graph, plate) for plate in plates):
        return any(_has_large_divisor(mean) or _is_density(mean) for mean in means)
    return False


def _always_succeeds(graph: Graph, plate: Plate) -> bool:
    if plate.family not in ("dbern", "dbin"):
        return False
    scope = graph.scope(plate)
    trials = [scope.value(argument) for argument in plate.stochastic.arguments[1:]]
    return all((values == 1).all() for values in (scope.outcome(), *trials))


def _is_linear(part: _Part) -> bool:
    """Whether the part is a sum, or a known multiple."""
    if part.function in _PRODUCTS:
        return sum(not operand.is_known for operand in part.operands) == 1
    return part.function in _ARITHMETIC


def _has_large_term(mean: _Part) -> bool:
    sums = (part for part in mean.walk(_is_linear) if part.function in _SUMS)
    return any(abs(term.number) >= _LARGE_CONSTANT for part in sums for term in part.operands)


def _has_large_divisor(mean: _Part) -> bool:
    parts = mean.walk(lambda part: part.function in _PRODUCTS | {"ifelse"})
    return any(_divisor(part) >= _LARGE_CONSTANT for part in parts)


def _divisor(part: _Part) -> float:
    """The known number that a quotient or a product divides by, or 1."""
    if part.function == "/":
        return float(np.nan_to_num(part.operands[1].number, nan=1))
    if part.function == "*":
        return 1 / min((factor.number for factor in part.operands if factor.number > 0), default=1)
    return 1


def _is_log_density(whole: _Part) -> bool:
    for part in whole.walk(lambda part: part.function in _ARITHMETIC):
        if part.function in _ONLY_IN_DENSITIES or part.function.startswith("logdensity."):
            return True
        if part.function == "log" and not part.is_known and not _is_link(part.operands[0].expression):
            return True
    return False


def _is_link(argument: Expression) -> bool:
    """Whether the log of this is a softplus, log(1 + x), or a hazard, -log(1 - p): a real count's mean."""
    match argument:
        case Call("+", (Number(1), _) | (_, Number(1))) | Call("-", (Number(1), _)):
            return True
    return False


def _is_density(whole: _Part) -> bool:
    def enters(part: _Part) -> bool:
        return part.function in _ARITHMETIC | _POWERS and not logistic_argument(part.expression)

    for part in whole.walk(enters):
        if part.function in DISTRIBUTIONS:
            return True
        if part.function == "exp" and _is_log_density(part.operands[0]):
            return True
        if part.function in _PRODUCTS and _is_normalised_kernel(part):
            return True
    return False


def _is_normalised_kernel(product: _Part) -> bool:
    """Whether a node in an exponent is also a factor outside it, as in `rate * exp(-rate * y)`."""
    factors = list(product.walk(lambda part: part.function in _PRODUCTS | _POWERS | {"sqrt"}))
    outside = {factor.name for factor in factors if factor.name and not factor.is_known}
    exponents = (factor for factor in factors if factor.function == "exp")
    inside = names_in(*(part.expression for factor in exponents for part in factor.walk(lambda _: True)))
    return bool(outside & inside)


def _log_constant(mean: _Part) -> FloatArray | None:
    """C for a zeros trick and log C for a ones trick, by instance; None if C cannot be told from L."""
    is_zeros = mean.plate.family == "dpois"
    found = _added_constant(mean, 1, frozenset()) if is_zeros else _log_divisor(mean, frozenset())
    is_buried = not found.any() and (_has_large_term(mean) if is_zeros else _has_large_divisor(mean))
    return None if is_buried or np.isnan(found).any() else found


def _signed_terms(part: _Part, sign: int) -> Iterator[tuple[_Part, int]]:
    """The terms of `sign * part`, each with its own sign. A known part is one term."""
    if part.function not in _SUMS or part.is_known:
        yield part, sign
        return
    signs = {"neg": [-sign], "-": [sign, -sign]}.get(part.function, [sign] * len(part.operands))
    for operand, own in zip(part.operands, signs, strict=True):
        yield from _signed_terms(operand, own)


def _added_constant(part: _Part, sign: int, followed: frozenset[str]) -> FloatArray:
    """The outermost whole number that `sign * part` adds. A density's own, like log(2 pi), are not whole."""
    terms = list(_signed_terms(part, sign))
    numbers = [own * term.number for term, own in terms]
    if whole := [number for number in numbers if number > 0 and number.is_integer()]:
        return np.full((1, 1), max(whole))
    total = np.zeros((1, 1))
    for term, own in terms:
        total = total + _by_definition(term, followed, partial(_added_constant, sign=own))
    return total


def _log_divisor(part: _Part, followed: frozenset[str]) -> FloatArray:
    """The log of the outermost whole number that divides the part. A factor of 0.5 is a density's own."""
    divisor = _divisor(part)
    is_whole = bool(np.isclose(divisor, np.rint(divisor), rtol=1e-12))
    if is_whole and divisor > (1 if part.function == "/" else 2):
        return np.full((1, 1), np.log(divisor))
    if part.function == "exp":
        return _added_constant(part.operands[0], -1, followed)
    return _by_definition(part, followed, _log_divisor)


def _by_definition(part: _Part, followed: frozenset[str], find: Callable[..., FloatArray]) -> FloatArray:
    """What `find` gives for the definition of each cell that a name reads; 0 if there is none."""
    graph, name = part.graph, part.name
    if name in followed or not part.definitions:
        return np.zeros((1, 1))
    found = np.zeros_like(graph.known[name])
    for defined in part.definitions:
        found[0, defined.plate.target] = find(defined, followed=followed | {name}).reshape(-1, 1)
    read = graph.scope(part.plate, graph.known | {name: found}).value(part.expression)
    if np.isnan(read).any() and not found.any():
        # The subscript is random, but no cell has a constant.
        return np.zeros((1, 1))
    if read.ndim > 2:
        return np.full((1, 1), np.nan if read.any() else 0)
    return read
