"""A program's loops, made to cover the rows and groups of new data."""

from dataclasses import replace

from jagsbridge.bugs.tree import Call, Expression, Loop, Name, Number, Statement, call, parts_of, relations_in
from jagsbridge.model.axes import Axis, subscripts_in
from jagsbridge.prediction.new_data.layout import NewLayout


def resized(statements: tuple[Statement, ...], layout: NewLayout) -> tuple[Statement, ...]:
    """The statements with their loops' ranges, and constraints on a last group, adjusted to the new data."""
    changed: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Loop):
            body = resized(statement.body, layout)
            changed.append(replace(statement, values=_range(statement, layout), body=body))
        else:
            target = statement.target
            subscripts = tuple(
                _fitted_last((target.text, position), part, layout) or part
                for position, part in enumerate(target.subscripts)
            )
            changed.append(replace(statement, target=replace(target, subscripts=subscripts)))
    return tuple(changed)


def _fitted_last(axis: Axis, subscript: Expression | None, layout: NewLayout) -> Number | None:
    """The number of fitted groups, if the subscript is their limit and there are now more; or None.

    A constraint on the last group, `u[J] <- ...`, thus stays with that group when others are added.
    """
    is_limit = isinstance(subscript, Name) and subscript.text in layout.limits
    is_of_groups = axis in layout.constrained or (layout.is_of_groups(axis) and axis not in layout.steps)
    if is_limit and is_of_groups and layout.new_length(axis) > layout.old_length(axis):
        return Number(layout.old_length(axis))
    return None


def _range(loop: Loop, layout: NewLayout) -> Expression:
    """The loop's values for the new data.

    `1:10` follows the axes of that length, and `1:(J - 1)` skips the last fitted group, not the last new one.
    """
    parts = (part for found in relations_in(loop.body) for part in parts_of(*found))
    axes = {axis for axis, subscript in subscripts_in(parts) if subscript == Name(loop.counter)}
    match loop.values:
        case Call(":", (first, Number(last))):
            return call(":", first, Number(layout.limit(layout.as_long_as(last, axes), last)))
        case Call(":", (first, Call("-", (limit, Number(1))))):
            for axis in sorted(axes):
                if last_fitted := _fitted_last(axis, limit, layout):
                    before = call(":", first, Number(last_fitted.value - 1))
                    return call("c", before, call(":", Number(last_fitted.value + 1), limit))
    return loop.values
