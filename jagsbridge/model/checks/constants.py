"""Faults in what the data alone settle, named where they are written and not where their effect shows."""

from collections.abc import Iterator

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, Masks
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import (
    Call,
    Expression,
    Name,
    Number,
    Statement,
    Stochastic,
    ancestors_of,
    calls_in,
    inputs_of,
    names_in,
    walk,
)
from jagsbridge.errors import DataError, ModelError, warn
from jagsbridge.model.checks.terms import terms_of
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.graph import select
from jagsbridge.model.model import Model

# JAGS's own tolerance for a matrix's asymmetry.
_ASYMMETRY = 1e-7
_SINGULAR = 1e-14
# For each function that JAGS refuses outside a range: its ends, and what the function then takes.
_RANGES = {
    "log": (0, np.inf, "the logarithm of a negative number"),
    **dict.fromkeys(("sqrt", "pow", "^"), (0, np.inf, "the root of a negative number")),
    "loggam": (0, np.inf, "the gamma function of a number that is not above 0"),
    "logfact": (-1, np.inf, "the factorial of a number that is not above -1"),
    **dict.fromkeys(("arccosh", "acosh"), (1, np.inf, "the arccosh of a number below 1")),
    **{
        name: (low, 1, f"the {name} of a number that is not between {low} and 1")
        for low, names in ((0, "logit probit cloglog"), (-1, "arcsin asin arccos acos arctanh atanh"))
        for name in names.split()
    },
}


def check_constants(model: Model) -> None:
    """Refuse the matrices that JAGS always refuses."""
    graph = model.graph_for("Checking")
    for plate in graph.plates:
        scope = graph.scope(plate)
        for found in calls_in(plate.relation):
            if found.function in ("inverse", "logdet"):
                _check_matrix(model, scope, found.arguments[0], f"the argument of `{found.function}`")
        if not plate.is_random or plate.distribution.variadic:
            continue
        for parameter, argument in zip(
            plate.distribution.parameters, plate.stochastic.arguments, strict=True
        ):
            if parameter.rank == 2:
                _check_matrix(model, scope, argument, f"the {parameter.name} of {plate.family}")


def _check_matrix(model: Model, scope: Scope, expression: Expression, role: str) -> None:
    matrices = scope.value(expression)[0]
    if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2]:
        return
    known = np.flatnonzero(np.isfinite(matrices).all(axis=(1, 2)))
    matrices = matrices[known]
    sizes = np.sqrt(np.abs(np.diagonal(matrices, axis1=1, axis2=2)))
    sizes = np.where(sizes > 0, sizes, 1)[:, None]
    # As correlations, so that their units do not count.
    least = np.linalg.eigvalsh(matrices / sizes / sizes.mT)[:, 0]
    gaps = np.abs(matrices - matrices.mT)
    faults = {
        "is not symmetric": (gaps > _ASYMMETRY).any(axis=(1, 2)),
        "is not positive definite": least < -_SINGULAR,
        "is singular": least < _SINGULAR / 100,
    }
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            counters = (name for name in scope.plate.counters if name in names_in(expression))
            at = "".join(
                f" at {name} = {scope.plate.counters[name][known[is_faulty][0]]:g}" for name in counters
            )
            raise (DataError if names_in(expression) & model.data.keys() else ModelError)(
                f"{model.at(scope.plate)}: `{expression_text(expression)}` {fault}{at}, but {role} must be "
                "symmetric and positive definite. Check its cells: a covariance must be smaller than the "
                "product of the two sds. For a vague prior, use a diagonal matrix."
            )


def warn_of_negative_sds(model: Model) -> None:
    """Warn of negative data that a precision squares, which hides a slip or a code such as -99."""
    # Binding has run the data block, so only the axes still hold it.
    statements = model.axes.program.data + model.axes.program.model
    for plate in (plate for plate in model.graph_for("Checking").plates if plate.is_random):
        match plate.stochastic:
            case Stochastic(_, "dnorm" | "dlnorm" | "dt", (mean, precision, *_)):
                factors = list(terms_of(precision, statements, through=("*", "/", "+")))
            case _:
                continue
        # A covariate of the mean may have either sign.
        covariates = ancestors_of(names_in(mean), statements, through_random=False)
        for name in sorted((_squared(factors, statements) & model.data.keys()) - covariates):
            values = model.data[name].values.ravel()
            if (cells := np.flatnonzero(values < 0)).size:
                first = int(cells[0])
                warn(
                    f"{model.at(plate)}: {name} is {values[first]:g}{model.within(name, first)}, and "
                    "the precision squares it, which hides the sign. A standard error cannot be negative, so "
                    f"correct it. If it stands for a missing value, set both it and `{plate.name}` to NaN "
                    f"there, which leaves the row out.{model.others(name, cells)}"
                )
                return


def _squared(factors: list[Expression], statements: tuple[Statement, ...]) -> set[str]:
    """The variables that come twice among the factors, or as a factor of something squared."""
    squared = [factor for factor in factors if factors.count(factor) > 1]
    for factor in factors:
        match factor:
            case Call("pow" | "^", (base, Number(2) | Call("neg", (Number(2),)))):
                squared += terms_of(base, statements, through=("*", "/"))
    return {factor.text for factor in squared if isinstance(factor, Name)}


def undefined_arithmetic(model: Model, suspects: Masks) -> str:
    """Why a formula among those cells has no value, whatever the parameters; or empty.

    JAGS tolerates many such formulas, so this only explains a failure.
    """
    graph = model.graph_for("Checking")
    for plate in select((plate for stage in graph.stages for plate in stage.plates), suspects):
        scope = graph.scope(plate)
        for found in _unguarded_calls(*inputs_of(plate.relation)):
            for argument, is_bad, deed in _faults(scope, found):
                if (instances := np.flatnonzero(is_bad.reshape(len(is_bad), -1).any(axis=1))).size:
                    return (
                        f"{model.at(plate)}: {_cause(model, plate, argument, int(instances[0]))}, so this "
                        f"{deed}. Correct the data, drop the row, or change the formula."
                    )
    return ""


def _unguarded_calls(*expressions: Expression) -> Iterator[Call]:
    """Innermost first, and not those within an `ifelse`."""
    for expression in expressions:
        if isinstance(expression, Call) and expression.function != "ifelse":
            yield from _unguarded_calls(*expression.arguments)
            yield expression


def _faults(scope: Scope, found: Call) -> Iterator[tuple[Expression, BoolArray, str]]:
    def value(position: int) -> FloatArray:
        return scope.value(found.arguments[position])[0]

    first = found.arguments[0]
    match found.function:
        case "/":
            yield found.arguments[1], value(1) == 0, "divides by zero"
        case "pow" | "^":
            yield first, (value(0) == 0) & (value(1) < 0).any(), "divides by zero"
            yield first, (value(0) < 0) & (value(1) % 1 > 0).any(), "takes the root of a negative number"
        case name if name in _RANGES:
            low, high, deed = _RANGES[name]
            yield first, (value(0) < low) | (value(0) > high), f"takes {deed}"
            infinite = "takes the logarithm of zero" if name == "log" else f"takes {deed}"
            yield first, np.isinf(scope.value(found)[0]), infinite


def _cause(model: Model, plate: Plate, expression: Expression, instance: int) -> str:
    """The values that the expression reads at one instance, such as "n is 1 in row 2"."""
    known, parts = model.graph_for("Checking").known, []
    for reference in dict.fromkeys(walk(expression)):
        if isinstance(reference, Name) and reference in plate.cells and plate.cells[reference].ndim == 1:
            cells, name = plate.cells[reference], reference.text
            cell = cells[min(instance, len(cells) - 1)]
            parts.append(f"{name} is {known[name][0, cell]:g}{model.within(name, cell)}")
    return " and ".join(parts[:3]) or f"`{expression_text(expression)}` is out of range"
