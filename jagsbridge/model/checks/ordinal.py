"""Whether a response whose categories have an order in the model has one in the data."""

from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Expression,
    Name,
    Number,
    Stochastic,
    ancestors_of,
    names_in,
    parts_of,
    random_relations,
    relations_in,
)
from jagsbridge.data.levels import with_levels
from jagsbridge.data.variable import LevelOrder
from jagsbridge.errors import DataError, listing, warn
from jagsbridge.model.axes import LEVELS, Axes, subscripts_in
from jagsbridge.model.checks.terms import terms_of
from jagsbridge.model.checks.values import used_as_numbers
from jagsbridge.model.model import Model

# What a category's probability may be wrapped in, to keep it positive or to mix it with others.
_WRAPPERS = ("max", "min", "abs", "ifelse", "c", "+", "*", "/")


def check_ordinal_responses(model: Model) -> None:
    for relation in random_relations(model.program.model):
        name = relation.target.text
        variable = model.data.get(name)
        if variable is None or variable.levels is None or variable.level_order == LevelOrder.STATED:
            continue
        if not _is_ordinal(relation, model.axes):
            continue
        levels = listing([repr(level) for level in variable.levels.tolist()], most=8)
        problem = (
            f"{model.source.at(relation.line)}: the model takes the categories of `{name}` in order, but "
            f"the only order that they have is the alphabet's: {levels}. List them from lowest to highest, "
            f"as in {with_levels(name, 'low,medium,high')}."
        )
        if variable.level_order == LevelOrder.TEXT:
            raise DataError(problem)
        # These may have been listed on purpose, in an order that is also the alphabet's.
        warn(problem)


def _is_ordinal(response: Stochastic, axes: Axes) -> bool:
    if response.distribution != "dcat":
        return response.distribution.startswith("dordered.")
    statements, probabilities = axes.program.model, response.arguments[0]
    if any(map(_is_difference, terms_of(probabilities, statements, through=_WRAPPERS))):
        return True
    computed = ancestors_of(names_in(probabilities), statements, through_random=False)
    categories = set(axes.family((response.target.text, LEVELS)))
    for relation, _ in relations_in(statements):
        if isinstance(relation, Deterministic) and relation.target.text in computed:
            for axis, subscript in subscripts_in([relation.target]):
                if axis in categories and isinstance(subscript, Name) and _counts_along(relation, subscript):
                    return True
    return False


def _is_difference(term: Expression) -> bool:
    """Whether it subtracts from a node, as with cumulative probabilities. `1 - p[1] - p[2]` does not."""
    first = term
    while isinstance(first, Call) and first.function == "-":
        first = first.arguments[0]
    return first is not term and not isinstance(first, Number)


def _counts_along(relation: Deterministic, counter: Name) -> bool:
    """Whether the relation uses a category's number as a score, the categories up to it, or its neighbour."""
    if counter.text in used_as_numbers(relation.expression):
        return True
    references = [part for part in parts_of(relation) if isinstance(part, Name)]
    at_category = {reference.text for reference in references if counter in reference.subscripts}
    return any(
        subscript.function == ":" or reference.text in at_category
        for reference in references
        for subscript in reference.subscripts
        if isinstance(subscript, Call) and counter.text in names_in(subscript)
    )
