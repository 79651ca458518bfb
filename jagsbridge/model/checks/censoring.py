"""Whether a `dinterval` indicator, its values and its limits agree."""

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Expression, Name
from jagsbridge.errors import warn
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.model import Model


def explain_contradiction(scope: Scope, bad: BoolArray) -> tuple[str, str]:
    """What the first bad indicator contradicts, and the likeliest mistake with its remedy."""
    name = scope.plate.name
    value_name, limit_name = map(short_text, scope.plate.stochastic.arguments)
    indicators, values, limits = _columns(scope)
    first = int(np.argmax(bad))
    shown_limits = ", ".join(f"{limit:g}" for limit in limits[first])
    conflict = f", but {value_name} is {values[first]:g} and {limit_name} is {shown_limits}"
    blank = f"set `{value_name}` to NaN in the censored rows, and keep `{name}` and `{limit_name}` there"
    if limits.shape[1] > 1:
        return conflict, (
            f"`{name}` must be the number of limits that lie below `{value_name}`. If the value is known "
            f"only to lie in its interval, {blank}. Otherwise correct whichever of the three is wrong."
        )
    rule = f"`{name}` must be 1 where `{value_name}` is above `{limit_name}`, and 0 elsewhere."
    flip = f"pass `1 - {name}`"
    is_tied = values == limits[:, 0]
    # A value at its limit fits either coding, so only the other rows can tell which one the table has.
    is_telling = ~np.isnan(indicators + values) & ~is_tied
    is_gap = np.isnan(values) & ~np.isnan(indicators)
    if is_telling.any():
        is_flipped = bool(bad[is_telling].all())
    else:
        is_flipped = bool(is_gap.any() and (indicators[is_gap] == 0).all())
    if is_flipped:
        return conflict, (
            f"{rule} It looks the other way round, as a column with 1 for an event is: {flip}. "
            f"`{value_name}` must be NaN in the censored rows."
        )
    if not is_tied[bad].all():
        return conflict, f"{rule} If the row is censored, {blank}. If not, correct the one that is wrong."
    if is_telling.any() or is_gap.any():
        return conflict, f"{rule} A censored value is unknown, but here it is given as its limit: {blank}."
    return conflict, (
        f"{rule} If 1 marks an event in your table, {flip}, so that it marks censoring. In either case, "
        f"{blank}."
    )


def missing_limit_remedy(plate: Plate, name: str) -> str:
    """What to do about a gap in `name`, if it is the limit of this `dinterval`; otherwise empty.

    Tables often give a limit only where the value is censored.
    """
    if not plate.is_random or not plate.distribution.censors:
        return ""
    value, limit = plate.stochastic.arguments
    if not isinstance(limit, Name) or limit.text != name:
        return ""
    return (
        f"Every row needs a limit, so keep the row. Where `{short_text(value)}` is known, use it as its own "
        f"limit, with `{plate.name}` as 0."
    )


def warn_of_nothing_censored(model: Model) -> None:
    """Warn if every value is given, since each then counts as exact, whatever its indicator."""
    graph = model.graph_for("Checking")
    for plate in (plate for plate in graph.observed if plate.distribution.censors):
        value = plate.stochastic.arguments[0]
        if not isinstance(value, Name) or value.text not in model.responses:
            continue
        indicators, values, _ = _columns(graph.scope(plate))
        if not np.isnan(values).any() and len(np.unique(indicators)) > 1:
            warn(
                f"{model.at(plate)}: `{value.text}` is given in every row, so each value counts as exact "
                f"and none as censored. Set `{value.text}` to NaN in the censored rows."
            )
            return


def _columns(scope: Scope) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each instance's indicator, value and row of limits."""
    size = scope.plate.size
    values, limits = scope.parameters()[0]
    return (
        np.broadcast_to(scope.outcome()[0], size),
        np.broadcast_to(values[0], size),
        np.broadcast_to(limits[0], (size, limits.shape[-1])),
    )


def short_text(expression: Expression) -> str:
    """A reference without its subscripts; any other expression in full."""
    return expression.text if isinstance(expression, Name) else expression_text(expression)
