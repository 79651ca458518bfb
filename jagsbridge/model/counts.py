"""Data that must be whole numbers, and miss them by a rounding error, as 0.07 * 100 does.

JAGS's densities forgive that, but its samplers, subscripts and other distributions truncate such a number
or compare it exactly. So the whole number takes its place.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jagsbridge.arrays import Masks
from jagsbridge.bugs.tree import (
    Call,
    Expression,
    Loop,
    Name,
    Relation,
    Stochastic,
    children_of,
    parts_of,
    relations_in,
)
from jagsbridge.data.variable import Variable
from jagsbridge.model.builtins.distribution import is_nearly_whole
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.checks.values import terms_of
from jagsbridge.model.evaluate import NOWHERE, Plate
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.model import Model

# JAGS takes their result for a whole number only if their arguments are.
_KEEP_WHOLE = ("+", "-", "neg", ":", "c", "sum", "max", "min")


def rounded_counts(model: Model) -> dict[str, Variable]:
    """Return the variables in which a count misses a whole number by rounding error, with those rounded."""
    inexact = {}
    for name, variable in model.data.items():
        is_inexact = np.abs(variable.values - np.rint(variable.values)) > 0
        if is_inexact.any() and (is_close := is_inexact & is_nearly_whole(variable.values)).any():
            inexact[name] = is_close
    if not inexact:
        return {}
    masks = _count_cells(model.graph) if model.graph else _count_variables(model)
    rounded = {}
    for name in inexact.keys() & masks.keys():
        variable = model.data[name]
        if (chosen := inexact[name] & masks[name].reshape(variable.values.shape)).any():
            # Adding 0 turns -0 into 0.
            values = np.where(chosen, np.rint(variable.values) + 0.0, variable.values)
            rounded[name] = replace(variable, values=values)
    return rounded


def _count_cells(graph: Graph) -> Masks:
    """The cells that must be whole. A matrix may hold counts in one column and measurements in the next."""
    masks = graph.masks()

    def mark(plate: Plate, expression: Expression) -> None:
        scope = graph.scope(plate)
        for reference in _terms_of(expression):
            if reference.text not in plate.counters and reference.text in masks:
                cells = scope.locate(reference.text, scope.subscripts(reference))
                masks[reference.text][cells[cells != NOWHERE]] = True

    counted = {plate.name for plate in graph.plates if plate.is_random and plate.distribution.discrete}
    for plate in graph.plates:
        for expression in _counts_in(plate.relation, plate.loops, counted):
            mark(plate, expression)
    for stage in reversed(graph.stages):
        for plate in select(stage.plates, masks):
            if not plate.is_random:
                mark(plate, plate.expression)
    return masks


def _count_variables(model: Model) -> Masks:
    """Flag the data that must be whole in a model without a graph, if all their cells are nearly whole."""
    names = {
        reference.text
        for relation, loops in relations_in(model.program.model)
        for expression in _counts_in(relation, loops, set())
        for reference in _terms_of(expression)
    }
    arrays = {name: model.data[name].values for name in names & model.data.keys()}
    return {
        name: np.ones(values.size, dtype=bool)
        for name, values in arrays.items()
        if (is_nearly_whole(values) | np.isnan(values)).all()
    }


def _counts_in(relation: Relation, loops: tuple[Loop, ...], counted: set[str]) -> Iterator[Expression]:
    """The expressions that must be whole. `counted` names the variables that have a discrete distribution."""
    yield from (loop.values for loop in loops)
    for part in parts_of(relation, loops):
        if isinstance(part, Name):
            yield from children_of(part)
        elif isinstance(part, Call) and part.function == ":":
            yield part
        elif isinstance(part, Call) and part.function == "rep":
            yield part.arguments[1]
    if not isinstance(relation, Stochastic) or relation.distribution not in DISTRIBUTIONS:
        return
    distribution = DISTRIBUTIONS[relation.distribution]
    arguments = relation.arguments
    adds_counts = distribution.variadic and all(
        isinstance(argument, Name) and argument.text in counted for argument in arguments
    )
    if distribution.discrete or adds_counts:
        yield from filter(None, (relation.target, relation.lower, relation.upper))
    for parameter, argument in zip(distribution.parameters_for(len(arguments)), arguments, strict=True):
        if parameter.domain.whole:
            yield argument


def _terms_of(expression: Expression) -> list[Name]:
    """The references that must be whole if the expression must."""
    return [term for term in terms_of(expression, (), through=_KEEP_WHOLE) if isinstance(term, Name)]
