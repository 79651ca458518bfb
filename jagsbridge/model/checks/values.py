"""Whether known values suit their distributions and functions. JAGS's conjugate samplers do not look."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, Masks, Values
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Expression,
    Name,
    Number,
    Statement,
    Stochastic,
    ancestors_of,
    calls_in,
    inputs_of,
    names_in,
    relations_in,
    walk,
)
from jagsbridge.errors import DataError, ModelError, warn
from jagsbridge.model.builtins.distribution import outside, per_instance
from jagsbridge.model.checks.censoring import coding_of, contradiction, short_text
from jagsbridge.model.evaluate import Plate, Scope, right_side
from jagsbridge.model.graph import Graph, inputs_to, plates_in, select
from jagsbridge.model.model import Model

_CODES_ARE_FINE = ("==", "!=", "equals", "max", "length", "dim")
CATEGORICAL = ("dcat", "dordered.logit", "dordered.probit")
# Valid as a probability, a scale or a subscript, and special as none.
_ARBITRARY = 0.9
# Only special values, such as a shape of exactly 1, give an end of the support a finite density.
_ORDINARY_SHAPE = 1.5
_CODES_FOR_MISSING = (99, 999, 9999)

# JAGS's own tolerance for a matrix's asymmetry.
_ASYMMETRY = 1e-7
_SINGULAR = 1e-14
# For each function that JAGS refuses outside a range: its ends, and what the function then takes.
_RANGES = {
    "log": (0, np.inf, "the logarithm of a negative number"),
    "sqrt": (0, np.inf, "the root of a negative number"),
    "loggam": (0, np.inf, "the gamma function of a number that is not above 0"),
    "logfact": (-1, np.inf, "the factorial of a number that is not above -1"),
    **dict.fromkeys(("arccosh", "acosh"), (1, np.inf, "the arccosh of a number below 1")),
    **{
        name: (low, 1, f"the {name} of a number that is not between {low} and 1")
        for low, names in ((0, "logit probit cloglog"), (-1, "arcsin asin arccos acos arctanh atanh"))
        for name in names.split()
    },
}


def check_values(model: Model, values: Values | None = None, context: str = "") -> None:
    """Check the data or, given `values`, one chain's initial values and what follows from them."""
    graph = model.graph_for("Checking")
    with np.errstate(all="ignore"):
        for plate in graph.plates:
            if plate.is_random:
                scope = graph.scope(plate, values)
                _check_parameters(model, scope, context)
                _check_outcome(model, scope, context)


def check_results(model: Model, values: Values) -> None:
    """Refuse a cell that the data block fails to compute. It would pass for missing, and be imputed."""
    for plate in plates_in(model.graph_for("Checking").stages):
        if (cells := plate.target[np.isnan(values[plate.name][0, plate.target])]).size:
            raise DataError(
                f"{model.at(plate)}: `{plate.name}` has no value{model.within(plate.name, cells[0])}. Look "
                f"for the logarithm or root of a negative number, or 0 / 0.{model.others(plate.name, cells)}"
            )


def _shown(value: float) -> str:
    """The value as text, with every digit where fewer would make a fraction look whole."""
    text = f"{value:.15g}"
    return repr(float(value)) if float(text).is_integer() and float(text) != value else text


def _check_parameters(model: Model, scope: Scope, context: str) -> None:
    plate = scope.plate
    relation = plate.stochastic
    arguments, lower, upper = scope.parameters()
    parameters = plate.distribution.parameters_for(len(arguments))
    for parameter, expression, value in zip(parameters, relation.arguments, arguments, strict=True):
        if not (bad := parameter.domain.excess(value)[0] > 0).any():
            continue
        instances = np.unique(np.nonzero(bad)[0])
        name = plate.name
        cells = plate.target[instances, 0]
        if isinstance(expression, Name) and expression.text in model.data and expression in plate.cells:
            name = expression.text
            cells = plate.cells[expression].reshape(bad.shape)[bad]
        found = f"{expression_text(expression)} is {_shown(value[0][bad][0])}{model.within(name, cells[0])}"
        if isinstance(expression, Number):
            found = f"it has {expression_text(expression)}"
            cells = cells[:1]
        raise (DataError if context or names_in(expression) & model.data.keys() else ModelError)(
            f"{context}{model.at(plate)}: {found}, but the {parameter.name} of {relation.distribution} must "
            f"be {parameter.domain.wording}. Correct it.{model.others(name, cells)}"
        )
    condition = plate.distribution.condition
    if condition and (instances := np.flatnonzero(condition.excess(*arguments)[0] > 0)).size:
        at = "".join(f" at {name} = {values[instances[0]]:g}" for name, values in plate.counters.items())
        remedy = "Correct it." if context or not condition.restatement else condition.restatement
        raise (DataError if context or names_in(*relation.arguments) & model.data.keys() else ModelError)(
            f"{context}{model.at(plate)}: for {relation.distribution}, JAGS needs {condition.wording}, but "
            f"that is not so{at}. {remedy}"
        )
    low, high = np.broadcast_arrays(*plate.distribution.bounds(arguments, lower, upper))
    empty = low > high if plate.distribution.discrete else low >= high
    if empty.any():
        raise (DataError if context else ModelError)(
            f"{context}{model.at(plate)}: the lower limit, {low[empty][0]:g}, is not below the upper limit, "
            f"{high[empty][0]:g}, so `{plate.name}` can take no value. Swap or correct them."
        )


def _check_outcome(model: Model, scope: Scope, context: str) -> None:
    plate = scope.plate
    distribution = plate.distribution
    name = plate.name
    x = scope.outcome()
    if np.isnan(x).all():
        return
    arguments, lower, upper = scope.parameters()
    bad = (distribution.gap(x, arguments, lower, upper) > 0) | np.isinf(per_instance(x))
    low, high = distribution.bounds(arguments, lower, upper)
    wrong = outside(x, low, high, distribution.discrete) > 0
    if distribution.open_ends and (at_end := np.isin(x, distribution.support(*arguments))).any():
        wrong |= at_end
        known = arguments_with_fixed_zeros(model.graph_for("Checking"), scope)
        standing_in = [np.nan_to_num(value, nan=_ORDINARY_SHAPE) for value in known]
        density = distribution.log_density(x, standing_in)
        bad |= (per_instance(1.0 * at_end) > 0) & ~np.isfinite(density)
    if not (instances := np.flatnonzero(bad[0])).size:
        return
    first = int(instances[0])
    cells = plate.target[instances, wrong[0].reshape(plate.size, -1)[instances].argmax(axis=1)]
    value = scope.values[name][0, cells[0]]
    if plate.distribution.censors and not context and not wrong[0].any():
        conflict = contradiction(scope, first)
        explanation = coding_of(scope)
    else:
        conflict = _limit_passed(plate, value, first, arguments, (low, high))
        remedy = "Change it, or leave it out to have it chosen." if context else _remedy(scope, value, high)
        truncation = "" if lower is None and upper is None else ", and lie within its truncation bounds"
        rule = f"A value of {plate.stochastic.distribution} must be {distribution.rule}{truncation}."
        explanation = f"{rule} {remedy}"
    raise DataError(
        f"{context}{model.at(plate)}: {name} is {_shown(value)}{model.within(name, cells[0])}{conflict}.\n"
        f"{explanation}{model.others(name, cells)}"
    )


def arguments_with_fixed_zeros(graph: Graph, scope: Scope) -> list[FloatArray]:
    """The arguments, with 0 for an unknown weight that is 0 whatever the parameters, as in `s * w[k]`."""
    arguments = scope.parameters()[0]
    if not scope.plate.distribution.rank:
        return arguments
    trial = {plate.name: np.nan_to_num(scope.values[plate.name], nan=_ARBITRARY) for plate in graph.latent}
    at_trial = graph.scope(scope.plate, graph.complete(trial, inputs_to([scope.plate]))).parameters()[0]
    return [np.where(tried == 0, 0.0, value) for value, tried in zip(arguments, at_trial, strict=True)]


def _limit_passed(
    plate: Plate, value: float, instance: int, arguments: list[FloatArray], bounds: tuple[Any, Any]
) -> str:
    """Which argument the value contradicts, such as ", but n[i] is only 12"."""
    relation = plate.stochastic
    low, high = (np.broadcast_to(bound, (1, plate.size))[0, instance] for bound in bounds)
    for expression, argument in reversed(list(zip(relation.arguments, arguments, strict=True))):
        given = np.broadcast_to(argument[0], (plate.size, *argument.shape[2:]))[instance]
        if given.size != 1 or np.isnan(given) or plate.distribution.censors:
            continue
        if plate.distribution.misfit or (value < low and given == low):
            return f", but {short_text(expression)} is {given.item():g}"
        if value > high and given == high:
            return f", but {short_text(expression)} is only {given.item():g}"
    is_outside = value > high or (value < low and relation.bounds_letter)
    return f", outside {low:g} to {high:g}" if is_outside else ""


def _remedy(scope: Scope, value: float, highest: Any) -> str:
    """Return advice on a value that its distribution does not allow."""
    if value == 0 and scope.plate.family in CATEGORICAL:
        return (
            "Categories count from 1, in the order of the model's probabilities. If 0 is the last of them, "
            f'as "not seen" usually is in a capture history, replace 0 with {np.max(highest):g} and keep the '
            "other codes. If 0 is the first, add 1 to every code."
        )
    if np.isinf(value):
        return "Look for the logarithm of 0, or a division by 0."
    if value < 0 or value in _CODES_FOR_MISSING:
        return "If it stands for a missing value, replace it with NaN."
    if scope.plate.distribution.censors:
        return coding_of(scope)
    return (
        "If it is a slip or another coding, correct it. If it is real, choose a distribution that allows "
        "it, since leaving it out would bias the fit."
    )


def used_as_numbers(expression: Expression) -> Iterator[str]:
    """The names whose values the expression computes with, and does not only compare or index by."""
    match expression:
        case Name(text):
            yield text
        case Call(function, arguments) if function not in _CODES_ARE_FINE:
            for argument in arguments:
                yield from used_as_numbers(argument)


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
    """Say why a formula among the suspect cells has no value, whatever the parameters; or return "".

    JAGS tolerates many such formulas, so this only explains a failure.
    """
    graph = model.graph_for("Checking")
    for plate in select(plates_in(graph.stages), suspects):
        scope = graph.scope(plate)
        for found in _unguarded_calls(*inputs_of(plate.relation)):
            for argument, is_bad, action in _faults(scope, found):
                if (instances := np.flatnonzero(is_bad.reshape(len(is_bad), -1).any(axis=1))).size:
                    return (
                        f"{model.at(plate)}: {_cause(model, plate, argument, int(instances[0]))}, so this "
                        f"{action}. Correct the data, drop the row, or change the formula."
                    )
    return ""


def _unguarded_calls(*expressions: Expression) -> Iterator[Call]:
    """The calls that are not within an `ifelse`, innermost first."""
    for expression in expressions:
        if isinstance(expression, Call) and expression.function != "ifelse":
            yield from _unguarded_calls(*expression.arguments)
            yield expression


def _faults(scope: Scope, found: Call) -> Iterator[tuple[Expression, BoolArray, str]]:
    """Yield each way in which a call can be undefined: the argument, where it is so, and the wording."""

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
            low, high, action = _RANGES[name]
            yield first, (value(0) < low) | (value(0) > high), f"takes {action}"
            infinite = "takes the logarithm of zero" if name == "log" else f"takes {action}"
            yield first, np.isinf(scope.value(found)[0]), infinite


def _cause(model: Model, plate: Plate, expression: Expression, instance: int) -> str:
    """The values that the expression reads at one instance, such as "n is 1 in row 2"."""
    known = model.graph_for("Checking").known
    parts = []
    for reference in dict.fromkeys(walk(expression)):
        if isinstance(reference, Name) and reference in plate.cells and plate.cells[reference].ndim == 1:
            cells = plate.cells[reference]
            name = reference.text
            cell = cells[min(instance, len(cells) - 1)]
            parts.append(f"{name} is {known[name][0, cell]:g}{model.within(name, cell)}")
    return " and ".join(parts[:3]) or f"`{expression_text(expression)}` is out of range"


def collapse_message(model: Model, plate: Plate) -> str:
    """The message for a scale that equal observations drive to 0, as under a normal or a t; or empty."""
    if plate.distribution.locations != (0,) or plate.distribution.rank:
        return ""
    values, counts = np.unique(
        model.graph_for("Checking").known[plate.name][0, plate.target], return_counts=True
    )
    if counts.max() < 2 or 2 * counts.max() <= plate.size:
        return ""
    return (
        f"The scale of `{plate.name}` has collapsed to 0: {counts.max():,} of its {plate.size:,} values are "
        f"{values[counts.argmax()]:g}, and {plate.family} fits them ever better as it narrows. Keep its sd "
        "above the data's rounding error, as `sigma ~ dunif(0.3, 100)` does for whole numbers."
    )


def terms_of(
    expression: Expression, statements: Iterable[Statement], through: Collection[str]
) -> Iterator[Expression]:
    """Yield an expression's terms, looking inside deterministic nodes and the functions in `through`."""
    definitions: dict[str, list[Expression]] = {}
    for relation, _ in relations_in(statements):
        if isinstance(relation, Deterministic):
            definitions.setdefault(relation.target.text, []).append(right_side(relation))
    waiting = [expression]
    opened = set()
    while waiting:
        match waiting.pop():
            case Name(text) if text in definitions:
                if text not in opened:
                    opened.add(text)
                    waiting += definitions[text]
            case Call(function, arguments) if function in through:
                waiting += arguments
            case term:
                yield term
