"""Whether known values lie where their distributions allow. JAGS's conjugate samplers do not look."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Expression,
    Name,
    Number,
    Stochastic,
    inputs_of,
    names_in,
    random_relations,
    relations_in,
)
from jagsbridge.errors import DataError, ModelError, either, listing
from jagsbridge.model.builtins.distribution import outside, per_instance
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.checks.censoring import coding_of, contradiction, short_text
from jagsbridge.model.evaluate import Plate, Scope, family
from jagsbridge.model.graph import Graph, inputs_to, plates_in
from jagsbridge.model.model import Model

_CODES_ARE_FINE = ("==", "!=", "equals", "max", "length", "dim")
_CATEGORICAL = ("dcat", "dordered.logit", "dordered.probit")
# Valid as a probability, a scale or a subscript, and special as none.
_ARBITRARY = 0.9
# Only special values, such as a shape of exactly 1, give an end of the support a finite density.
_ORDINARY_SHAPE = 1.5
_CODES_FOR_MISSING = (99, 999, 9999)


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
    plate, relation = scope.plate, scope.plate.stochastic
    arguments, lower, upper = scope.parameters()
    parameters = plate.distribution.parameters_for(len(arguments))
    for parameter, expression, value in zip(parameters, relation.arguments, arguments, strict=True):
        if not (bad := parameter.domain.excess(value)[0] > 0).any():
            continue
        instances = np.unique(np.nonzero(bad)[0])
        name, cells = plate.name, plate.target[instances, 0]
        if isinstance(expression, Name) and expression.text in model.data and expression in plate.cells:
            name, cells = expression.text, plate.cells[expression].reshape(bad.shape)[bad]
        found = f"{expression_text(expression)} is {_shown(value[0][bad][0])}{model.within(name, cells[0])}"
        if isinstance(expression, Number):
            found, cells = f"it has {expression_text(expression)}", cells[:1]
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
    plate, distribution, name = scope.plate, scope.plate.distribution, scope.plate.name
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
        conflict, explanation = contradiction(scope, first), coding_of(scope)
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
    if value == 0 and scope.plate.family in _CATEGORICAL:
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


def check_factors(model: Model) -> None:
    """Refuse a factor whose codes 1..K would be used as numbers. Two levels make a valid indicator."""
    for response in random_relations(model.program.model):
        if (variable := model.data.get(response.target.text)) and variable.levels is not None:
            _check_factor_response(model, response, variable.levels)
    levels_of = {name: variable.levels for name, variable in model.data.items()}
    factors = {name: levels for name, levels in levels_of.items() if levels is not None and len(levels) > 2}
    # Binding has run the data block, so only the axes still hold it.
    program = model.axes.program
    relations = [relation for relation, _ in relations_in(program.data + program.model)] if factors else []
    computing = []
    for relation in relations:
        match relation:
            case Deterministic(target, Name(original), None) if original in factors:
                factors[target.text] = factors[original]
            case _:
                computing.append(relation)
    for relation in computing:
        numbers = [name for expression in inputs_of(relation) for name in used_as_numbers(expression)]
        if name := next((name for name in numbers if name in factors), None):
            levels = factors[name]
            raise DataError(
                f"{model.source.at(relation.line)}: `{name}` is a factor with {len(levels)} levels "
                f"({listing(levels[:5].tolist(), total=len(levels))}), and is used as a number, which would "
                f"be its code 1..{len(levels)}. Use it as an index, as in `effect[{name}[i]]`, or pass the "
                "scores that you mean."
            )


def _check_factor_response(model: Model, response: Stochastic, levels: pd.Index) -> None:
    kind, labels = family(response), levels.tolist()
    is_discrete = kind in DISTRIBUTIONS and DISTRIBUTIONS[kind].discrete
    if kind in _CATEGORICAL or (len(labels) <= 2 and not is_discrete):
        return
    if not isinstance(labels[0], str):
        remedy = f"Pass the numbers themselves, {either('with `column.astype(float)`', 'without --factor')}."
    else:
        # A comparison such as `column == "yes"` would turn missing values into 0s.
        mapping = ", ".join(f"{label!r}: ..." for label in labels[:5])
        if len(labels) > 5:
            mapping += ", ..."
        meaning = {
            "dbern": "1 for the outcome whose probability the model gives, and 0 for any other",
            "dinterval": "the number of limits below the value: with one limit, 1 above it and 0 otherwise",
        }.get(kind, "the number that each stands for")
        way = either(f"with `column.str.strip().map({{{mapping}}})`", "in the file")
        remedy = f"Recode it {way}, giving {meaning}."
    raise DataError(
        f"{model.source.at(response.line)}: `{response.target.text}` is a factor with {len(labels)} "
        f"level(s), so {response.distribution} would be given its codes, which count from 1. {remedy}"
    )


def used_as_numbers(expression: Expression) -> Iterator[str]:
    """The names whose values the expression computes with, and does not only compare or index by."""
    match expression:
        case Name(text):
            yield text
        case Call(function, arguments) if function not in _CODES_ARE_FINE:
            for argument in arguments:
                yield from used_as_numbers(argument)
