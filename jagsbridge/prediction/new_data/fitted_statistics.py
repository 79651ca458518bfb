"""What a fit took from its own cases and groups, held at its fitted value.

The coefficients were fitted to `x - mean(x)`, `i / N` or `u - mean(u)`, so they mean nothing beside the
mean or the number of other things. Each such statistic becomes a variable of its own: data if the fit's
data settle it, and otherwise a node that gets its draws from the fit's.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeGuard

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Expression,
    Loop,
    Name,
    Number,
    Program,
    Relation,
    Statement,
    Stochastic,
    ancestors_of,
    call,
    inputs_of,
    map_relations,
    names_in,
    parts_of,
    relations_in,
    walk,
)
from jagsbridge.data.variable import Variable
from jagsbridge.model.axes import Axis
from jagsbridge.model.binding import plain, rebind
from jagsbridge.model.builtins.functions import SHAPE_FUNCTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, plates_in
from jagsbridge.model.model import Model
from jagsbridge.model.unroll import references_in
from jagsbridge.prediction.new_data.layout import REDUCTIONS, Layout, spanned_axes


@dataclass(frozen=True, eq=False)
class Statistic:
    """An expression in a relation of the fitted model, with a cell for each value of its loop counters."""

    plate: Plate
    expression: Expression

    @cached_property
    def counters(self) -> list[str]:
        return sorted(names_in(self.expression) & self.plate.counters.keys())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(self.plate.counters[counter].max()) for counter in self.counters)

    @cached_property
    def cells(self) -> IntArray:
        """The cell of each instance of the plate, or the only one."""
        positions = tuple(self.plate.counters[counter].astype(int) - 1 for counter in self.counters)
        return np.ravel(np.ravel_multi_index(positions, self.shape) if positions else 0)

    def table(self, values: FloatArray) -> FloatArray:
        """Values by (draw, instance) as (draw, cell)."""
        table = np.full((len(values), int(np.prod(self.shape))), np.nan)
        table[:, self.cells] = values[:, : len(self.cells)]
        return table


@dataclass(frozen=True, eq=False)
class Frozen:
    program: Program
    data: dict[str, Variable]
    # The statistics that differ from draw to draw, by their names in the program.
    drawn: dict[str, Statistic]


def frozen_statistics(model: Model, layout: Layout) -> Frozen:
    program = model.axes.program
    data_block = rebind(model.source, Program(program.data, (), program.declarations), model.data)
    graphs = [part.graph_for("Prediction") for part in (data_block, model) if part.program.model]
    freezer = _Freezer(layout)
    changed: dict[int, Relation] = {}
    for graph in graphs:
        for plate in plates_in(graph.stages):
            if id(plate.relation) not in changed:
                changed[id(plate.relation)] = freezer.relation(graph, plate)
    data, statements = (
        map_relations(part, lambda relation: changed.get(id(relation), relation))
        for part in (program.data, program.model)
    )
    statements += tuple(_placeholder(name, statistic) for name, statistic in freezer.drawn.items())
    return Frozen(replace(program, data=data, model=statements), plain(freezer.constants), freezer.drawn)


def _placeholder(name: str, statistic: Statistic) -> Statement:
    """A stochastic node, so that it can be given draws. Its distribution is never used."""
    target = Name(name, tuple(map(Name, statistic.counters)))
    statement: Statement = Stochastic(target, "dnorm", (Number(0), Number(1)))
    for counter, length in zip(statistic.counters, statistic.shape, strict=True):
        statement = Loop(counter, call(":", Number(1), Number(length)), (statement,))
    return statement


@dataclass(frozen=True, eq=False)
class _Freezer:
    layout: Layout
    constants: dict[str, FloatArray] = field(default_factory=dict)
    drawn: dict[str, Statistic] = field(default_factory=dict)
    # For each variable, the axes over which it totals the new data. `total / N` needs the new N.
    totals: dict[str, set[Axis]] = field(default_factory=dict)

    def relation(self, graph: Graph, plate: Plate) -> Relation:
        """Parents must come first."""
        relation = plate.relation
        inputs = [self._without_statistics(graph, plate, part) for part in inputs_of(relation)]
        totalled = {axis for part in walk(*inputs) for axis in self._totalled_axes(plate, part)}
        if not plate.is_random:
            self.totals.setdefault(plate.name, set()).update(totalled)
        if plate.name not in self._sizes:
            inputs = [self._without_sizes(graph, plate, part, totalled) for part in inputs]
        if isinstance(relation, Deterministic):
            return replace(relation, expression=inputs[0])
        arguments, bounds = inputs[: len(relation.arguments)], iter(inputs[len(relation.arguments) :])
        lower, upper = (bound and next(bounds) for bound in (relation.lower, relation.upper))
        return replace(relation, arguments=tuple(arguments), lower=lower, upper=upper)

    def _without_statistics(self, graph: Graph, plate: Plate, expression: Expression) -> Expression:
        if self._is_statistic(graph, plate, expression):
            return self._held(graph, plate, expression)
        if isinstance(expression, Call):
            arguments = (self._without_statistics(graph, plate, part) for part in expression.arguments)
            return replace(expression, arguments=tuple(arguments))
        return expression

    def _without_sizes(
        self, graph: Graph, plate: Plate, expression: Expression, totalled: set[Axis]
    ) -> Expression:
        """A loop's limit follows the new data as a size or a subscript, but not as a number."""
        match expression:
            case Name(text) if text not in plate.counters and (axes := self._measured_by(text)):
                is_number = graph.scope(plate).value(expression).shape == (1, 1)
                if is_number and axes.isdisjoint(totalled) and not any(map(self._is_category, axes)):
                    return self._held(graph, plate, expression)
            case Call(function, arguments) if function not in (":", "rep"):
                changed = (self._without_sizes(graph, plate, part, totalled) for part in arguments)
                return Call(function, tuple(changed))
        return expression

    def _held(self, graph: Graph, plate: Plate, expression: Expression) -> Expression:
        statistic, values = Statistic(plate, expression), graph.scope(plate).value(expression)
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
            if any(map(self._has_grown, self._axes_along(plate, {counter}))):
                held = call("ifelse", call("<=", Name(counter), last), held, expression)
        return held

    def _is_statistic(self, graph: Graph, plate: Plate, expression: Expression) -> bool:
        axes = set(filter(self._is_changed, self._summarised_axes(plate, expression)))
        if not axes or not self._is_alike_for_all_cases(plate, expression, axes):
            return False
        values = graph.scope(plate).value(expression)
        if values.ndim > 2:
            return False
        if not np.isnan(values).any():
            if _is_size(expression) and (
                plate.name in self._sizes or self._totals_new_cases(graph, plate, expression)
            ):
                return False
            return any(axis in self.layout.cases or not self._is_category(axis) for axis in axes)
        # A total that no case depends on, such as the number of occupied sites, describes the new cases.
        users = self._users_of(expression) if not Statistic(plate, expression).counters else {plate.name}
        return any(
            self._has_grown(axis) or self._leads_back_to(axis, users)
            for axis in axes
            if not self._is_category(axis)
        )

    def _totals_new_cases(self, graph: Graph, plate: Plate, length: Expression) -> bool:
        """Whether the length divides a total of the new data, as in `sum(z) / length(z)`."""
        axes = set(self._summarised_axes(plate, length))
        return any(
            axes & self._totalled_axes(plate, part) and not self._is_statistic(graph, plate, part)
            for part in walk(*inputs_of(plate.relation))
        )

    def _summarised_axes(self, plate: Plate, expression: Expression) -> Iterator[Axis]:
        """The axes that an expression reduces to one number, or from which it picks a fixed cell."""
        if isinstance(expression, Call) and expression.function in REDUCTIONS:
            for part in walk(expression):
                if isinstance(part, Name) and part.text not in plate.counters:
                    yield from spanned_axes(self.layout.model, part)
        elif isinstance(expression, Name):
            # `z[1] <- x[1]` is the first case's own relation, and not a statistic.
            own = self._fixed_axes(plate, plate.relation.target)
            for axis in self._fixed_axes(plate, expression):
                is_named_group = self.layout.is_of_groups(axis) and not self._has_grown(axis)
                if not is_named_group and set(own).isdisjoint(self.layout.family(axis)):
                    yield axis

    def _fixed_axes(self, plate: Plate, reference: Name) -> list[Axis]:
        """Those whose subscript is the same at every pass and draw, as in `x[1]` or `x[N]`."""
        spanned = spanned_axes(self.layout.model, reference)
        return [
            (reference.text, position)
            for position, part in enumerate(reference.subscripts)
            if part and (reference.text, position) not in spanned
            if all(name not in plate.counters and self._measured_by(name) for name in names_in(part))
        ]

    def _totalled_axes(self, plate: Plate, part: Expression) -> set[Axis]:
        if isinstance(part, Name):
            return self.totals.get(part.text, set())
        is_running = any(
            isinstance(span, Call) and span.function == ":" and names_in(span) & plate.counters.keys()
            for span in walk(part)
        )
        spanned = () if is_running or _is_size(part) else self._summarised_axes(plate, part)
        return {other for axis in spanned for other in self.layout.family(axis)}

    def _is_alike_for_all_cases(self, plate: Plate, expression: Expression, axes: set[Axis]) -> bool:
        """`sum(x[i, ])` belongs to row i, so it is held only for fitted rows that get other columns."""
        layout, counters = self.layout, names_in(expression) & plate.counters.keys()
        if any(not plate.whole or plate.counters[counter].min() < 1 for counter in counters):
            return False
        is_replaced = any(axis in layout.extents or self._has_grown(axis) for axis in axes)
        for along in self._axes_along(plate, counters):
            if not axes.isdisjoint(layout.family(along)):
                return False
            is_of_rows = layout.is_of_observations(along) or along in layout.steps
            if is_of_rows and (along in layout.extents or not is_replaced or self._mixes_groups(axes)):
                return False
            if along in layout.extents and not self._is_changed(along):
                return False
        return True

    def _mixes_groups(self, axes: set[Axis]) -> bool:
        """As `inprod(weight[i, ], u[])` does, where each row has its own mixture."""
        return any(map(self.layout.is_of_groups, axes))

    def _axes_along(self, plate: Plate, counters: set[str]) -> list[Axis]:
        return [
            (reference.text, position)
            for reference in parts_of(plate.relation)
            if isinstance(reference, Name)
            for position, part in enumerate(reference.subscripts)
            if part and _own_names(part) & counters
        ]

    def _is_changed(self, axis: Axis) -> bool:
        """Whether it runs over cases, steps or groups, and the new data change their number or values."""
        layout = self.layout
        is_open = layout.is_of_observations(axis) or layout.is_of_groups(axis) or axis in layout.steps
        has_new_values = any(
            name in layout.supplied and layout.old_length((name, position))
            for name, position in layout.family(axis)
        )
        return is_open and (axis in layout.extents or has_new_values or self._has_grown(axis))

    def _has_grown(self, axis: Axis) -> bool:
        layout = self.layout
        return layout.is_of_groups(axis) and 0 < layout.old_length(axis) < layout.new_length(axis)

    def _is_category(self, axis: Axis) -> bool:
        """The probabilities of an outcome's categories must add up to 1, whatever their inputs."""
        return not self._categories.isdisjoint(self.layout.family(axis))

    @cached_property
    def _categories(self) -> set[Axis]:
        return {
            axis
            for relation, _ in relations_in(self._statements)
            if isinstance(relation, Stochastic) and relation.distribution in ("dcat", "dmulti")
            if isinstance(weights := relation.arguments[0], Name)
            for axis in spanned_axes(self.layout.model, weights)
        }

    def _users_of(self, expression: Expression) -> set[str]:
        relations = (relation for relation, _ in relations_in(self._statements))
        return {relation.target.text for relation in relations if expression in parts_of(relation)}

    def _leads_back_to(self, axis: Axis, names: set[str]) -> bool:
        """Whether any node along the axis, or any response if it is of groups, depends on the names."""
        along = {name for name, _ in self.layout.family(axis)}
        if self.layout.is_of_groups(axis):
            along.update(self.layout.model.responses)
        return not names.isdisjoint(ancestors_of(along, self._statements))

    @cached_property
    def _statements(self) -> tuple[Statement, ...]:
        program = self.layout.model.axes.program
        return program.data + program.model

    @cached_property
    def _formulas(self) -> dict[str, list[Expression]]:
        formulas: dict[str, list[Expression]] = {}
        for relation, _ in relations_in(self._statements):
            if isinstance(relation, Deterministic):
                formulas.setdefault(relation.target.text, []).append(relation.expression)
        return formulas

    def _sources_of(self, names: set[str]) -> set[str]:
        """The names and all whose values they are computed from. `length(x)` reads no value of x."""
        found: set[str] = set()
        while names:
            found |= names
            formulas = [formula for name in names for formula in self._formulas.get(name, ())]
            names = {reference.text for reference in references_in(formulas, ())} - found
        return found

    @cached_property
    def _sizes(self) -> set[str]:
        """The variables that hold a length, or that the ends of loops and ranges are computed from."""
        ranges = [
            part
            for found in relations_in(self._statements)
            for part in parts_of(*found)
            if isinstance(part, Call) and part.function == ":"
        ]
        lengths = {name for name, formulas in self._formulas.items() if all(map(_is_size, formulas))}
        return lengths | self._sources_of({reference.text for reference in references_in(ranges, ())})

    def _measured_by(self, name: str) -> set[Axis]:
        """The changed axes whose length a variable gives, or is computed from."""
        model = self.layout.model
        if name not in self._sizes:
            return set()
        known = model.graph_for("Prediction").known.get(name)
        if known is None or np.isnan(known).any():
            return set()
        axes = model.axes.ending_at(name)
        for source in self._sources_of({name}):
            axes |= self.layout.limits.get(source, set())
            for size in filter(_is_size, walk(*self._formulas.get(source, ()))):
                arrays = (part for part in walk(size) if isinstance(part, Name))
                axes.update(axis for array in arrays for axis in spanned_axes(model, array))
        return set(filter(self._is_changed, axes))


def _is_size(expression: Expression) -> TypeGuard[Call]:
    return isinstance(expression, Call) and expression.function in SHAPE_FUNCTIONS


def _own_names(subscript: Expression) -> set[str]:
    """The names in a subscript, but not in its own subscripts: `u[g[i]]` does not run along i."""
    if isinstance(subscript, Call):
        return set().union(*map(_own_names, subscript.arguments))
    return {subscript.text} if isinstance(subscript, Name) else set()
