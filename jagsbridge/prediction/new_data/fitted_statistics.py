"""What a fit took from its own cases and groups, held at its fitted value.

The coefficients were fitted to `x - mean(x)`, `i / N` or `u - mean(u)`, so they mean nothing beside the
mean or the number of other things. Each such statistic becomes a variable of its own: data if the fit's
data settle it, and otherwise a node that gets its draws from the fit's.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs import tree
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, Relation, call, names_in, walk
from jagsbridge.data.variable import Variable
from jagsbridge.model.axes import Axis, is_range, subscripts_in
from jagsbridge.model.builtins.functions import SHAPE_FUNCTIONS
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.graph import plates_in
from jagsbridge.model.model import Model
from jagsbridge.model.reading import plain, rebind
from jagsbridge.model.unroll import references_in
from jagsbridge.prediction.new_data.inputs import statements_of
from jagsbridge.prediction.new_data.layout import NewLayout, operands_of

# The functions that make one number of many.
_REDUCTIONS = ("sum", "prod", "mean", "sd", "max", "min", "inprod", "%*%", "length")


@dataclass(frozen=True, eq=False)
class FittedStatistic:
    """An expression in a relation of the fitted model, with a cell for each value of its loop counters."""

    plate: Plate
    expression: Expression

    @cached_property
    def counters(self) -> list[str]:
        return sorted(names_in(self.expression) & self.plate.counters.keys())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(self.plate.counters[counter].max()) for counter in self.counters)

    def table(self, values: FloatArray) -> FloatArray:
        """Rearrange values of (draw, instance) as (draw, cell), with NaN where no instance has the cell."""
        if not self.counters:
            return values[:, :1].copy()
        table = np.full((len(values), *self.shape), np.nan)
        table[:, *(self.plate.counters[counter].astype(int) - 1 for counter in self.counters)] = values
        return table.reshape(len(values), -1)


def frozen_statistics(
    model: Model, layout: NewLayout, renewed: Collection[str]
) -> tuple[tree.Program, dict[str, Variable], dict[str, FittedStatistic]]:
    """Replace each statistic of things that the new data change by a variable that holds its fitted value.

    Returns the program, the statistics that are constant, and those that differ from draw to draw.
    A statistic of the `renewed` variables is not held, since they lose their fitted draws.
    """
    program = model.axes.program
    data_block = rebind(model.source, tree.Program(program.data, (), program.declarations), model.data)
    graphs = [part.graph_for("Prediction") for part in (data_block, model) if part.program.model]
    freezer = _Freezer(layout, renewed)
    changed: dict[int, Relation] = {}
    for graph in graphs:
        for plate in plates_in(graph.stages):
            if id(plate.relation) not in changed:
                changed[id(plate.relation)] = freezer.relation(graph.scope(plate))
    data, statements = (
        tree.map_relations(part, lambda relation: changed.get(id(relation), relation))
        for part in (program.data, program.model)
    )
    statements += tuple(_placeholder(name, statistic) for name, statistic in freezer.drawn.items())
    return replace(program, data=data, model=statements), plain(freezer.constants), freezer.drawn


def _placeholder(name: str, statistic: FittedStatistic) -> tree.Statement:
    """A stochastic relation for the statistic, so that it can take draws. Its distribution is unused."""
    target = Name(name, tuple(map(Name, statistic.counters)))
    statement: tree.Statement = tree.Stochastic(target, "dnorm", (Number(0), Number(1)))
    for counter, length in zip(statistic.counters, statistic.shape, strict=True):
        statement = tree.Loop(counter, call(":", Number(1), Number(length)), (statement,))
    return statement


@dataclass(frozen=True, eq=False)
class _Freezer:
    """Rewrites relations one by one, and collects the statistics that it takes out of them."""

    layout: NewLayout
    renewed: Collection[str]
    constants: dict[str, FloatArray] = field(default_factory=dict)
    drawn: dict[str, FittedStatistic] = field(default_factory=dict)
    # For each variable, the axes over which it totals the new data. `total / N` needs the new N.
    totals: dict[str, set[Axis]] = field(default_factory=dict)

    def relation(self, scope: Scope) -> Relation:
        """A plate's relation with its statistics and sizes held. Its parents must have come first."""
        plate = scope.plate
        relation = _map_inputs(plate.relation, partial(self._without_statistics, scope))
        parts = walk(*tree.inputs_of(relation))
        totalled = {axis for part in parts for axis in self._totalled_axes(plate, part)}
        if not plate.is_random:
            self.totals.setdefault(plate.name, set()).update(totalled)
        if plate.name in self._sizes:
            return relation
        return _map_inputs(relation, partial(self._without_sizes, scope, totalled))

    def _without_statistics(self, scope: Scope, expression: Expression) -> Expression:
        """The expression with each outermost statistic in it held."""
        if self._is_statistic(scope, expression):
            return self._held(scope, expression)
        if isinstance(expression, Call):
            arguments = (self._without_statistics(scope, part) for part in expression.arguments)
            return call(expression.function, *arguments)
        return expression

    def _without_sizes(self, scope: Scope, totalled: set[Axis], expression: Expression) -> Expression:
        """The expression with each loop limit held at its fitted value, except in subscripts and ranges."""
        match expression:
            case Name(text) if text not in scope.plate.counters:
                axes = self._measured_by(text)
                is_number = bool(axes) and scope.value(expression).shape == (1, 1)
                if is_number and axes.isdisjoint(totalled) and not any(map(self._is_category, axes)):
                    return self._held(scope, expression)
            case Call(function, arguments) if function not in (":", "rep"):
                return call(function, *(self._without_sizes(scope, totalled, part) for part in arguments))
        return expression

    def _held(self, scope: Scope, expression: Expression) -> Expression:
        """Record the expression's fitted value as a new variable, and return what reads that variable."""
        statistic = FittedStatistic(scope.plate, expression)
        values = scope.value(expression)
        number = len(self.constants) + len(self.drawn) + 1
        name = f"fitted {expression_text(expression)} ({number})"
        if np.isnan(values).any():
            self.drawn[name] = statistic
        else:
            self.constants[name] = statistic.table(values).reshape(statistic.shape)
        lasts = dict(zip(statistic.counters, map(Number, statistic.shape), strict=True))
        held: Expression = Name(name, tuple(call("min", Name(counter), lasts[counter]) for counter in lasts))
        # A new group has no fitted mean of its own, so it gets that of its new rows.
        for counter, last in lasts.items():
            if any(map(self._has_grown, _axes_along(scope.plate, {counter}))):
                held = call("ifelse", call("<=", Name(counter), last), held, expression)
        return held

    def _is_statistic(self, scope: Scope, expression: Expression) -> bool:
        """Whether the expression summarises things that the new data change, and must keep its old value."""
        plate = scope.plate
        axes = set(filter(self._is_changed, self._summarised_axes(plate, expression)))
        if not axes or not self._is_alike_for_all_cases(plate, expression, axes):
            return False
        values = scope.value(expression)
        if values.ndim > 2:
            return False
        is_drawn = np.isnan(values).any()
        if is_drawn and not self._sources_of(names_in(expression)).isdisjoint(self.renewed):
            return False
        if all(self._is_category(axis) and (is_drawn or axis not in self.layout.cases) for axis in axes):
            return False
        if _is_size(expression):
            return plate.name not in self._sizes and not self._divides_total(scope, expression)
        # Any other, such as the number of occupied sites, describes the new cases.
        return _summary_key(expression) in self._fitted_summaries

    @cached_property
    def _fitted_summaries(self) -> set[object]:
        """The keys of the expressions that the observations depend on."""
        model = self.layout.model
        upstream = tree.ancestors_of(model.responses, statements_of(model))
        relations = (relation for relation, _ in self.layout.relations if relation.target.text in upstream)
        return {_summary_key(part) for relation in relations for part in walk(*tree.inputs_of(relation))}

    def _divides_total(self, scope: Scope, length: Expression) -> bool:
        """Whether the length divides a total of the new data, as in `sum(z) / length(z)`."""
        axes = set(self._summarised_axes(scope.plate, length))
        parts = walk(*tree.inputs_of(scope.plate.relation))
        totals = (part for part in parts if axes & self._totalled_axes(scope.plate, part))
        return not all(self._is_statistic(scope, total) for total in totals)

    def _summarised_axes(self, plate: Plate, expression: Expression) -> Iterator[Axis]:
        """The axes that an expression reduces to one number, or from which it picks a fixed cell."""
        if isinstance(expression, Call) and expression.function in _REDUCTIONS:
            for part in walk(expression):
                if isinstance(part, Name) and part.text not in plate.counters:
                    yield from self.layout.spanned_axes(part)
        elif isinstance(expression, Name):
            # `z[1] <- x[1]` is the first case's own relation, and not a statistic.
            own = set(self._fixed_axes(plate, plate.relation.target))
            for axis in self._fixed_axes(plate, expression):
                is_named_group = self.layout.is_of_groups(axis) and not self._has_grown(axis)
                if not is_named_group and own.isdisjoint(self.layout.family(axis)):
                    yield axis

    def _fixed_axes(self, plate: Plate, reference: Name) -> Iterator[Axis]:
        """The axes whose subscript is the same at every pass and draw, as in `x[1]` or `x[N]`."""
        for axis, part in subscripts_in([reference]):
            is_fixed = all(name not in plate.counters and self._measured_by(name) for name in names_in(part))
            if is_fixed and not is_range(part):
                yield axis

    def _totalled_axes(self, plate: Plate, part: Expression) -> set[Axis]:
        """The axes over which the part is a total, with their families. A running total is none."""
        if isinstance(part, Name):
            return self.totals.get(part.text, set())
        is_running = names_in(*filter(is_range, walk(part))) & plate.counters.keys()
        if is_running or _is_size(part):
            return set()
        return {other for axis in self._summarised_axes(plate, part) for other in self.layout.family(axis)}

    def _is_alike_for_all_cases(self, plate: Plate, expression: Expression, axes: set[Axis]) -> bool:
        """Whether a summary over the axes has a fitted value that every new case can use.

        `sum(x[i, ])` belongs to row i, so it has one only for fitted rows that get other columns.
        """
        layout = self.layout
        counters = names_in(expression) & plate.counters.keys()
        if any(not plate.whole or plate.counters[counter].min() < 1 for counter in counters):
            return False
        is_replaced = any(axis in layout.extents or self._has_grown(axis) for axis in axes)
        # As in `inprod(weight[i, ], u[])`, where each row has its own mixture.
        mixes_groups = any(map(layout.is_of_groups, axes))
        for along in _axes_along(plate, counters):
            if not axes.isdisjoint(layout.family(along)):
                return False
            is_of_rows = layout.is_of_observations(along) or along in layout.steps
            if is_of_rows and (along in layout.extents or not is_replaced or mixes_groups):
                return False
            if along in layout.extents and not self._is_changed(along):
                return False
        return True

    def _is_changed(self, axis: Axis) -> bool:
        """Whether the axis runs over cases, steps or groups whose number or values the new data change."""
        layout = self.layout
        arrays = {tied[0] for tied in layout.family(axis) if layout.old_length(tied)}
        has_new_values = not arrays.isdisjoint(layout.supplied)
        return layout.can_grow(axis) and (axis in layout.extents or has_new_values or self._has_grown(axis))

    def _has_grown(self, axis: Axis) -> bool:
        """Whether the axis runs over groups, and the new data add some."""
        layout = self.layout
        return layout.is_of_groups(axis) and 0 < layout.old_length(axis) < layout.new_length(axis)

    def _is_category(self, axis: Axis) -> bool:
        """Whether the axis runs over an outcome's categories, whose probabilities must still add up to 1."""
        return not self._categories.isdisjoint(self.layout.family(axis))

    @cached_property
    def _categories(self) -> set[Axis]:
        random = tree.random_relations(statements_of(self.layout.model))
        weights = (found.arguments[0] for found in random if found.distribution in ("dcat", "dmulti"))
        return {axis for part in weights if isinstance(part, Name) for axis in self.layout.spanned_axes(part)}

    @cached_property
    def _definitions(self) -> dict[str, list[Expression]]:
        """The right-hand sides of each deterministic variable."""
        expressions: dict[str, list[Expression]] = {}
        for relation, _ in self.layout.relations:
            if isinstance(relation, Deterministic):
                expressions.setdefault(relation.target.text, []).append(relation.expression)
        return expressions

    def _sources_of(self, names: set[str]) -> set[str]:
        """The names and all whose values they are computed from. `length(x)` reads no value of x."""
        found: set[str] = set()
        while names:
            found |= names
            expressions = [right for name in names for right in self._definitions.get(name, ())]
            names = {reference.text for reference in references_in(expressions, ())} - found
        return found

    @cached_property
    def _sizes(self) -> set[str]:
        """The variables that hold a length, or that the ends of loops and ranges are computed from."""
        ranges = [part for found in self.layout.relations for part in tree.parts_of(*found) if is_range(part)]
        lengths = {name for name, found in self._definitions.items() if all(map(_is_size, found))}
        return lengths | self._sources_of({reference.text for reference in references_in(ranges, ())})

    def _measured_by(self, name: str) -> set[Axis]:
        """The changed axes whose length a variable gives, or is computed from."""
        layout = self.layout
        known = self.layout.graph.known
        if name not in self._sizes or name not in known or np.isnan(known[name]).any():
            return set()
        axes = layout.model.axes.ending_at(name)
        for source in self._sources_of({name}):
            axes |= layout.limits.get(source, set())
            sizes = filter(_is_size, walk(*self._definitions.get(source, ())))
            axes.update(*(layout.spanned_axes(part) for part in walk(*sizes) if isinstance(part, Name)))
        return set(filter(self._is_changed, axes))


def _summary_key(expression: Expression) -> object:
    """A key that is equal for `mean(x)`, `mean(x[])` and `mean(x[1:N])`."""
    if isinstance(expression, Call):
        return expression.function, *(operand.text for operand in operands_of(expression))
    return expression


def _is_size(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in SHAPE_FUNCTIONS


def _axes_along(plate: Plate, counters: set[str]) -> Iterator[Axis]:
    """The axes that the counters run along in the plate's relation. `u[g[i]]` does not run along i."""
    for axis, subscript in subscripts_in(tree.parts_of(plate.relation)):
        if any(operand.text in counters for operand in operands_of(subscript)):
            yield axis


def _map_inputs(relation: Relation, change: Callable[[Expression], Expression]) -> Relation:
    """The relation with each expression on its right-hand side changed."""
    if isinstance(relation, Deterministic):
        return replace(relation, expression=change(relation.expression))
    arguments = tuple(map(change, relation.arguments))
    lower, upper = (change(bound) if bound else None for bound in (relation.lower, relation.upper))
    return replace(relation, arguments=arguments, lower=lower, upper=upper)
