"""The functions and distributions that a model can name.

Every array here has the shape (draws, instances, *event). NaN means "not known", and passes through.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import Statement, Stochastic, calls_in, relations_in
from jagsbridge.model.builtins.distribution import EPSILON, Distribution
from jagsbridge.model.builtins.multivariate import MULTIVARIATE, inverse, log_determinant, pick
from jagsbridge.model.builtins.univariate import UNIVARIATE

ALIASES = {
    "dbetabinom": "dbetabin",
    "dbinom": "dbin",
    "dchisq": "dchisqr",
    "ddirich": "ddirch",
    "dggamma": "dgen.gamma",
    "dmultinom": "dmulti",
    "dnchisq": "dnchisqr",
    "dnbinom": "dnegbin",
    "dweibull": "dweib",
}
DISTRIBUTIONS: dict[str, Distribution] = UNIVARIATE | MULTIVARIATE
DISTRIBUTIONS |= {alias: DISTRIBUTIONS[name] for alias, name in ALIASES.items()}
INVERSE_LINKS = {"log": "exp", "logit": "ilogit", "probit": "phi", "cloglog": "icloglog"}
# JAGS takes some hundreds of bytes per node, and crashes rather than refusing.
MAX_CELLS = 50_000_000
# These read a variable's shape and none of its values.
SHAPE_FUNCTIONS = ("length", "dim")
# JAGS's `equals` allows this difference, and its `==` none.
_EQUALS_TOLERANCE = 16 * EPSILON
# From here down, JAGS's normal distribution function is 0.
_NORMAL_UNDERFLOW = -37.5193


@dataclass
class TooLarge(Exception):
    """The model passes a limit on its size."""

    problem: str
    line: int = 0


@dataclass(frozen=True)
class Function:
    apply: Callable[..., Any]
    # None takes any number of arguments.
    arity: int | None = 1


def with_rank(value: FloatArray, rank: int) -> FloatArray:
    """Return the value with `rank` event axes, restoring those of length 1, which JAGS drops."""
    return value.reshape(value.shape + (1,) * (rank + 2 - value.ndim))


def ranked_arguments(distribution: Distribution, arguments: Sequence[FloatArray]) -> list[FloatArray]:
    """The arguments, each with as many axes as its parameter has."""
    ranked = []
    for parameter, value in zip(distribution.parameters_for(len(arguments)), arguments, strict=True):
        if value.ndim - 2 > parameter.rank and not distribution.variadic:
            raise NotImplementedError(f"the {parameter.name} has too many dimensions")
        ranked.append(with_rank(value, parameter.rank))
    return ranked


def check_size(cells: float, line: int = 0) -> None:
    """Refuse too many cells. JAGS keeps those of intermediate results too, for each pass through a loop."""
    if cells > MAX_CELLS:
        raise TooLarge(
            f"this makes {cells:,.0f} nodes, and the limit is {MAX_CELLS:,}, since JAGS would run out of "
            "memory or crash. Check the loop limits and the subscripts.",
            line,
        )


def _cellwise(operation: Callable[..., Any], arity: int | None = 1) -> Function:
    """Make a function that works cell by cell. Its arguments are scalars, or arrays of one shape."""

    def apply(*values: FloatArray) -> Any:
        events = {value.shape[2:] for value in values} - {()}
        if len(events) > 1:
            raise NotImplementedError(f"it combines arrays of the shapes {' and '.join(map(str, events))}")
        if events:
            check_size(max(value.shape[1] for value in values) * math.prod(*events))
            values = tuple(with_rank(value, len(*events)) for value in values)
        return operation(*values)

    return Function(apply, arity)


def _test(comparison: Callable[..., Any]) -> Function:
    """Make a comparison that gives 1 or 0, or NaN if either side is unknown."""
    return _cellwise(lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, comparison(a, b)), 2)


def _times(a: FloatArray, b: FloatArray) -> FloatArray:
    """a * b, except that 0 times infinity is 0, as in JAGS. `r * log(r)` relies on that."""
    product = a * b
    if np.isnan(product).any():
        return np.where(np.isnan(product) & ~np.isnan(a) & ~np.isnan(b), 0.0, product)
    return product


def _phi(x: FloatArray) -> FloatArray:
    """The normal distribution function. Where it rounds to 0 or 1, JAGS moves it in by epsilon."""
    p = special.ndtr(x)
    has_rounded = [x <= _NORMAL_UNDERFLOW, p == 1]
    if not np.any(has_rounded):
        return np.asarray(p)
    moved_in = np.select(has_rounded, [EPSILON, 1 - EPSILON], p)
    return np.where(np.isinf(x), p, moved_in)


def _flat(value: FloatArray) -> FloatArray:
    """The cells in JAGS's order, first subscript fastest."""
    return value.transpose(0, 1, *range(value.ndim - 1, 1, -1)).reshape(*value.shape[:2], -1)


def _joined(*values: FloatArray) -> FloatArray:
    size = np.broadcast_shapes(*(value.shape[:2] for value in values))
    check_size(size[1] * sum(math.prod(value.shape[2:]) for value in values))
    return np.concatenate([np.broadcast_to(part, size + part.shape[2:]) for part in map(_flat, values)], -1)


def _summary(operation: Any) -> Function:
    """Make a function, such as `sum`, that reduces all cells of all its arguments with a ufunc."""
    return Function(
        lambda *values: reduce(operation, (operation.reduce(_flat(value), -1) for value in values)), None
    )


def _ordering(operation: Callable[[FloatArray], Any]) -> Function:
    """Make a function, such as `sort`, whose every result is unknown if any cell is."""
    return Function(
        lambda x: np.where(np.isnan(_flat(x)).any(-1, keepdims=True), np.nan, operation(_flat(x)))
    )


def _fixed(value: FloatArray) -> Any:
    """The value as whole numbers, which must be the same in all draws and instances."""
    first = value[0, 0]
    if not (value == first).all():
        raise NotImplementedError("the length of a vector is not fixed by the data")
    check_size(first.sum())
    return np.rint(first).astype(np.intp)


def _sequence(first: FloatArray, last: FloatArray) -> FloatArray:
    length = _fixed(np.maximum(last - first + 1, 0))
    check_size(first.shape[1] * length)
    return first[..., None] + np.arange(length)


def _repeat(x: FloatArray, times: FloatArray) -> FloatArray:
    cells = _flat(x)
    counts = _fixed(times)
    check_size(cells.shape[1] * np.broadcast_to(counts, cells.shape[2]).sum())
    return np.tile(cells, counts) if times.ndim == 2 else np.repeat(cells, counts, -1)


def _matrix_product(a: FloatArray, b: FloatArray) -> FloatArray:
    """a %*% b, where a vector is a row on the left and a column on the right."""
    left = a if a.ndim > 3 else with_rank(a, 1)[:, :, None]
    right = with_rank(b, 2)
    check_size(max(left.shape[1], right.shape[1]) * left.shape[2] * right.shape[3])
    return left @ right


def _inner_product(a: FloatArray, b: FloatArray) -> Any:
    a, b = sorted((_flat(a), _flat(b)), key=lambda value: value.shape[0])
    # Rows of data times draws of coefficients is one matrix product, many times faster.
    return b[:, 0] @ a[0].T if a.shape[0] == b.shape[1] == 1 else np.vecdot(a, b)


def _interpolate(at: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
    """y[k] (1 - s) + y[k + 1] s, where s = (at - x[k]) / (x[k + 1] - x[k]); level beyond the ends."""
    if x.ndim == 2:
        return y + 0 * (at + x)
    left = np.clip((x <= at[..., None]).sum(-1) - 1.0, 0, x.shape[-1] - 2)
    share = np.clip((at - pick(x, left)) / (pick(x, left + 1) - pick(x, left)), 0, 1)
    return pick(y, left) * (1 - share) + pick(y, left + 1) * share


def _density_functions(name: str, distribution: Distribution) -> dict[str, Function]:
    """The functions that JAGS makes of a distribution, such as logdensity.norm, dnorm, pnorm and qnorm."""

    def log_density(x: FloatArray, *given: FloatArray) -> FloatArray:
        arguments = ranked_arguments(distribution, given)
        return distribution.log_density(with_rank(x, distribution.rank), arguments)

    arity = len(distribution.parameters) + 1
    if distribution.degenerate:
        return {
            name: Function(lambda *given: distribution.typical(*ranked_arguments(distribution, given)), None)
        }
    if distribution.cdf is None:
        return {f"logdensity.{name[1:]}": Function(log_density, arity)}

    def cellwise_density(x: FloatArray, *given: FloatArray) -> FloatArray:
        shape = np.broadcast_shapes(x.shape, *(value.shape for value in given))
        cells = (np.broadcast_to(value, shape).reshape(shape[0], -1) for value in (x, *given))
        return np.where(np.isinf(x), -np.inf, log_density(*cells).reshape(shape))

    def probability(x: FloatArray, *given: FloatArray) -> FloatArray:
        return np.exp(distribution.log_mass(given, None, x))

    logarithm = {f"logdensity.{name[1:]}": _cellwise(cellwise_density, arity)}
    if name in ("dunif", "dbern"):
        return logarithm
    return logarithm | {
        name: _cellwise(lambda *given: np.exp(cellwise_density(*given)), arity),
        f"p{name[1:]}": _cellwise(probability, arity),
        f"q{name[1:]}": _cellwise(lambda p, *given: distribution.quantile(p, given), arity),
    }


_TRIGONOMETRIC = ("cos", "sin", "tan", "cosh", "sinh", "tanh")
_ONE_ARGUMENT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "trunc", *_TRIGONOMETRIC)},
    **{prefix + name: getattr(np, "arc" + name) for name in _TRIGONOMETRIC for prefix in ("a", "arc")},
    "neg": np.negative,
    "logit": special.logit,
    "ilogit": special.expit,
    "probit": special.ndtri,
    "phi": _phi,
    "cloglog": lambda p: np.log(-np.log1p(-p)),
    # As JAGS computes it, which is 0 below -37.4.
    "icloglog": lambda x: 1 - np.exp(-np.exp(x)),
    "loggam": special.gammaln,
    "logfact": lambda x: special.gammaln(x + 1),
    "round": lambda x: np.floor(x + 0.5),
    "step": lambda x: np.heaviside(x, 1.0),
}

FUNCTIONS: dict[str, Function] = {
    **{
        function_name: function
        for name, distribution in (UNIVARIATE | MULTIVARIATE).items()
        # JAGS checks a function's arguments only at the start.
        for function_name, function in _density_functions(name, distribution.unlimited).items()
    },
    **{name: _cellwise(operation) for name, operation in _ONE_ARGUMENT.items()},
    "+": _cellwise(lambda *terms: reduce(np.add, terms), None),
    "*": _cellwise(lambda *factors: reduce(_times, factors), None),
    "-": _cellwise(np.subtract, 2),
    "/": _cellwise(np.divide, 2),
    "^": _cellwise(np.power, 2),
    "pow": _cellwise(np.power, 2),
    "<": _test(np.less),
    "<=": _test(np.less_equal),
    ">": _test(np.greater),
    ">=": _test(np.greater_equal),
    "==": _test(np.equal),
    "equals": _test(lambda a, b: np.abs(a - b) < _EQUALS_TOLERANCE),
    "!=": _test(np.not_equal),
    "&&": _test(np.logical_and),
    "||": _test(np.logical_or),
    "ifelse": _cellwise(lambda test, a, b: np.where(np.isnan(test), np.nan, np.where(test != 0, a, b)), 3),
    "sum": _summary(np.add),
    "prod": _summary(np.multiply),
    "max": _summary(np.maximum),
    "min": _summary(np.minimum),
    "mean": Function(lambda x: _flat(x).mean(-1)),
    "sd": Function(lambda x: _flat(x).std(-1, ddof=1) if x.ndim > 2 else np.nan * x),
    "sort": _ordering(np.sort),
    "order": _ordering(lambda x: x.argsort(kind="stable") + 1),
    "rank": _ordering(lambda x: x.argsort(kind="stable").argsort() + 1),
    ":": Function(_sequence, 2),
    "c": Function(_joined, None),
    "rep": Function(_repeat, 2),
    "inprod": Function(_inner_product, 2),
    "%*%": Function(_matrix_product, 2),
    "t": Function(lambda x: with_rank(x, 2).swapaxes(-1, -2)),
    "inverse": Function(lambda x: inverse(with_rank(x, 2))),
    "logdet": Function(lambda x: log_determinant(with_rank(x, 2))),
    "interp.lin": Function(_interpolate, 3),
    "length": Function(lambda x: np.full((1, 1), float(np.prod(x.shape[2:])))),
    "dim": Function(lambda x: np.array(x.shape[2:] or (1,), dtype=float)[None, None]),
}


def first_unsupported(statements: Iterable[Statement]) -> tuple[int, str] | None:
    """Return the line and a reason for the first function or distribution that only JAGS knows, if any."""
    for relation, loops in relations_in(statements):
        if isinstance(relation, Stochastic) and relation.distribution not in DISTRIBUTIONS:
            return relation.line, f"only JAGS knows `{relation.distribution}`"
        for part in calls_in(relation, loops):
            if part.function not in FUNCTIONS:
                return relation.line, f"only JAGS knows `{part.function}`"
    return None
