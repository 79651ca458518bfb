"""Whether a `dinterval` indicator, its values and its limits agree, and what they say together."""

from collections import Counter, defaultdict

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Expression, Name
from jagsbridge.errors import listing, warn
from jagsbridge.model.builtins.multivariate import interval_ends
from jagsbridge.model.evaluate import Scope
from jagsbridge.model.model import Model


def coding(indicator: str, value: str, limit: str) -> str:
    """Advice on how to code each kind of row. Only the user knows a row's kind, so none is guessed."""
    return (
        "Code each row by what you know of it:\n"
        f"- the value itself: `{indicator}` is 1 if `{value}` is above `{limit}`, and else 0. Where the "
        f"row has no real limit, give the value as its own limit, with `{indicator}` as 0.\n"
        f"- only that it is above `{limit}` (right-censored): `{value}` is NaN, and `{indicator}` is 1.\n"
        f"- only that it is at most `{limit}` (left-censored): `{value}` is NaN, and `{indicator}` is 0."
    )


def coding_of(scope: Scope) -> str:
    """Return advice on how to code the rows of this `dinterval`."""
    name = scope.plate.name
    value, limit = map(short_text, scope.plate.stochastic.arguments)
    _, _, limits = _columns(scope)
    if limits.shape[1] == 1:
        return coding(name, value, limit)
    return (
        f"`{name}` must be the number of limits that lie below `{value}`. Where the value is known only to "
        f"lie in its interval, `{value}` is NaN."
    )


def contradiction(scope: Scope, instance: int) -> str:
    """What an indicator contradicts, such as ", but t is 2 and lim is 0"."""
    value, limit = map(short_text, scope.plate.stochastic.arguments)
    _, values, limits = _columns(scope)
    shown_limits = ", ".join(f"{found:g}" for found in limits[instance])
    return f", but {value} is {values[instance]:g} and {limit} is {shown_limits}"


def censoring_notes(model: Model) -> list[str]:
    """For each censored variable, a sentence on how many of its values are censored, and on which side."""
    if model.graph is None:
        return []
    sides: dict[str, Counter[str]] = defaultdict(Counter)
    for plate in (plate for plate in model.graph.observed if plate.distribution.censors):
        indicators, values, limits = _columns(model.graph.scope(plate))
        low, high = interval_ends(indicators[None], limits[None])
        kinds = np.select(
            [~np.isnan(values), np.isposinf(high[0]), np.isneginf(low[0])],
            ["exact", "right-censored", "left-censored"],
            "interval-censored",
        )
        sides[short_text(plate.stochastic.arguments[0])].update(kinds.tolist())
    return [
        f"Values of {name}: {listing([f'{count:,} {kind}' for kind, count in sorted(counts.items())])}."
        for name, counts in sides.items()
    ]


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
