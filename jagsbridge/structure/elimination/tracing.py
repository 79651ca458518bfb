"""Run the evaluator on symbols, to get the model's densities as factors over its states."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from jagsbridge.arrays import Cells, FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Call, Expression, Name, Number
from jagsbridge.model.builtins.distribution import NON_NEGATIVE
from jagsbridge.model.builtins.functions import DISTRIBUTIONS, FUNCTIONS, with_rank
from jagsbridge.model.evaluate import Plate, Scope, logistic_argument
from jagsbridge.model.graph import Graph, inputs_to, leading_to, plates_in, select
from jagsbridge.model.order import LONG_RECURSION
from jagsbridge.structure.dependencies import parent_names
from jagsbridge.structure.elimination.circuit import (
    MOST_ARGUMENTS,
    NODE,
    TABLE,
    CannotSum,
    Circuit,
    Symbols,
    bits,
    has_tag,
    is_undefined,
)
from jagsbridge.structure.elimination.factors import Factors, densities, joined, validity, weights_of
from jagsbridge.structure.elimination.tables import MOST_ENTRIES, TableGrid, Tables, starts_of
from jagsbridge.structure.equal_rows import group_rows
from jagsbridge.structure.linear import Affine, Linear, compact

_CELL_BY_CELL = (
    *("+", "-", "*", "/", "^", "neg", "abs", "sqrt", "exp", "log", "loggam", "logfact", "round", "trunc"),
    *("logit", "ilogit", "probit", "phi", "cloglog", "icloglog", "sin", "cos", "tan", "ifelse", "step"),
    *("equals", "==", "!=", "<", "<=", ">", ">=", "&&", "||"),
)
_TAIL_AREAS = tuple(
    f"p{name[1:]}" for name, own in DISTRIBUTIONS.items() if own.cdf and len(own.parameters) < MOST_ARGUMENTS
)
_SUMS = ("+", "-", "inprod", "%*%", "sum")
_REARRANGING = ("c", "rep", "t", "length", "dim")
# Each term of a sum, and each option of a subscript, takes a step of tracing.
_MOST_TERMS = 256
# A sum that involves no state is better left to JAGS much sooner.
_MOST_TERMS_WITHOUT_STATES = 16
# A matrix product pays from this many distinct rows, and one for each group from this many rows in each.
_FEWEST_COMBINATIONS = 6
_ROWS_PER_VECTOR = 10


@dataclass(frozen=True, eq=False)
class Ranges:
    """The cells of one variable that are summed out, and the least and greatest value of each."""

    cells: IntArray
    low: FloatArray
    high: FloatArray
    # The distributions have no upper limit, so `high` is our choice.
    is_capped: np.ndarray


@dataclass(frozen=True, eq=False)
class Traced:
    tables: Tables
    # For each variable, the number of the state in each of its `Ranges.cells`.
    state_numbers: Cells
    # The stochastic instances in order, and then any that define running totals.
    factors: Factors
    # Some state's distribution reaches beyond its range, and not for a cap.
    leaves_values_out: bool


def traced_scopes(graph: Graph, plates: list[Plate]) -> tuple[Circuit, list[Scope]]:
    """Trace the plates with no states. Return the circuit, and an evaluator's scope for each plate."""
    tracer = _Tracer(Tables(MOST_ENTRIES), linear=Linear(graph), expands_all_sums=True)
    scope_of, _ = _trace_formulas(tracer, graph, {}, plates)
    return tracer.tables.circuit, [scope_of(plate) for plate in plates]


def traced_as_written(graph: Graph, plates: list[Plate]) -> tuple[Circuit, list[Scope]]:
    """Trace like `traced_scopes`, but follow long sums and products, and combine no linear terms."""
    tracer = _Tracer(Tables(MOST_ENTRIES), linear=None, most_terms_without_states=_MOST_TERMS)
    scope_of, _ = _trace_formulas(tracer, graph, {}, plates)
    return tracer.tables.circuit, [scope_of(plate) for plate in plates]


def _trace_formulas(
    tracer: "_Tracer", graph: Graph, ranges: dict[str, Ranges], plates: list[Plate]
) -> tuple[Callable[[Plate], Scope], Cells]:
    """Give a symbol to each cell that the plates read. Return a maker of scopes, and the states' numbers."""
    values = {name: known.copy() for name, known in graph.known.items()}
    tables = tracer.tables
    bounds = graph.bounds({})
    for name, cells in graph.parameter_cells.items():
        if name not in ranges:
            low, high = np.where(np.isnan(bounds[name]), [[-np.inf], [np.inf]], bounds[name])[:, cells]
            values[name][0, cells] = tables.circuit.add_inputs(name, values[name].size, cells, low, high)
    # Parents get lower numbers than their children.
    state_numbers = {}
    for name in dict.fromkeys(plate.name for plate in plates_in(graph.stages) if plate.name in ranges):
        own = ranges[name]
        sizes = (own.high - own.low + 1).astype(np.intp)
        state_numbers[name] = tables.supports.add(own.low, sizes, own.is_capped)
        values[name][0, own.cells] = tables.of_states(state_numbers[name])
    scope_of = partial(_SymbolicScope, graph.shapes, values, tracer=tracer)
    for stage in leading_to(graph.deterministic, inputs_to(plates)):
        is_deep = stage.is_long_recursion
        for plate in select(stage.plates if is_deep else stage.steps, graph.informative):
            has_states = not parent_names(graph, inputs_to([plate])).isdisjoint(ranges)
            tracer.define(scope_of(plate), is_deep, has_states)
    return scope_of, state_numbers


def trace(graph: Graph, ranges: dict[str, Ranges], plates: list[Plate], most_entries: float) -> Traced:
    """Return the plates' densities as factors. Cells in `ranges` are states, and other parameters inputs."""
    tracer = _Tracer(Tables(most_entries), linear=Linear(graph))
    scope_of, state_numbers = _trace_formulas(tracer, graph, ranges, plates)
    starts = starts_of(np.array([plate.size for plate in plates]))
    # The states' priors are last in the list. If any table is too large, it is most likely theirs.
    factors = [
        tracer.density(scope_of(plate), start + np.arange(plate.size))
        for plate, start in zip(plates[::-1], starts[::-1], strict=True)
    ][::-1]
    priors = (plate for plate in graph.parameters if plate.name in ranges)
    leaves_values_out = any(tracer.leaves_values_out(scope_of(plate), ranges[plate.name]) for plate in priors)
    return Traced(tracer.tables, state_numbers, joined([*factors, *tracer.definitions]), leaves_values_out)


@dataclass(frozen=True, eq=False)
class _Tracer:
    tables: Tables
    # The factors that tie each running total to its terms, and the state that stands for each such table.
    definitions: list[Factors] = field(default_factory=list)
    _totals: dict[int, float] = field(default_factory=dict)
    linear: Linear | None = field(kw_only=True)
    most_terms_without_states: int = _MOST_TERMS_WITHOUT_STATES
    # Every linear expression is written afresh in the sampled nodes, so that what cancels costs nothing.
    expands_all_sums: bool = False

    def sum_of(self, form: Affine, values: Values) -> Symbols | None:
        """Record a linear form, with the terms many rows share as one node; None if that does not pay."""
        circuit = self.tables.circuit
        n_rows = len(form.offset)
        terms = compact(form).terms
        members = {term: values[term.name][0, term.cells] for term in terms}
        if not terms or not all(has_tag(own, NODE).all() for own in members.values()):
            return None
        n_vectors = len(group_rows(*(term.cells for term in terms))[1])
        combined = [term for term in terms if term.is_shared or n_rows >= _ROWS_PER_VECTOR * n_vectors]
        columns = [*(term.weights for term in combined), form.offset]
        if combined and len(group_rows(*columns)[1]) >= _FEWEST_COMBINATIONS:
            total = circuit.combine(np.column_stack(columns), np.column_stack([members[t] for t in combined]))
        elif self.expands_all_sums:
            total = form.offset
            combined = []
        else:
            return None
        others = (term for term in terms if term not in combined)
        for term in sorted(others, key=lambda term: not term.is_shared):
            total = circuit.apply("+", total, circuit.apply("*", term.weights, members[term]))
        return total

    def define(self, scope: Scope, is_deep: bool, has_states: bool) -> None:
        """Store a deterministic plate's symbols. One that cannot be traced but reads no state is an input."""
        plate = scope.plate
        try:
            if is_deep:
                raise CannotSum(f"it feeds a recursion of more than {LONG_RECURSION} steps")
            result = scope.result()
        except CannotSum:
            if has_states:
                raise
            size = scope.values[plate.name].size
            cells = plate.target.ravel()
            result = self.tables.circuit.add_inputs(plate.name, size, cells, -np.inf, np.inf)
            result = result.reshape(1, *plate.target.shape)
        scope.store(result, {plate.name})

    def call(self, function: str, arguments: list[Symbols]) -> Symbols:
        """Apply a BUGS function to symbols, as scalar operations."""
        apply = self.tables.apply
        first, last = arguments[0], arguments[-1]
        function = "^" if function == "pow" else function
        if function in _CELL_BY_CELL or function in _TAIL_AREAS:
            rank = max(argument.ndim for argument in arguments) - 2
            ranked = [with_rank(argument, rank) for argument in arguments]
            if function in ("+", "*"):
                return reduce(partial(apply, function), ranked)
            return apply(function, *ranked)
        terms = FUNCTIONS["c"].apply
        match function:
            case "sum" | "prod":
                return self._reduce(partial(apply, "+" if function == "sum" else "*"), terms(*arguments))
            case "max" | "min":
                sign = ">" if function == "max" else "<"
                return self._reduce(lambda a, b: apply("ifelse", apply(sign, a, b), a, b), terms(*arguments))
            case "mean":
                return apply("/", self.call("sum", arguments), terms(first).shape[-1])
            case "inprod" | "%*%" if max(first.ndim, last.ndim) <= 3:
                return self.call("sum", [self.call("*", arguments)])
            case "%*%" if (first.ndim, last.ndim) == (4, 3):
                return self._reduce(partial(apply, "+"), apply("*", first, last[:, :, None]))
            case "%*%" if last.ndim == 4:
                columns = last.swapaxes(2, 3) if first.ndim == 3 else last.swapaxes(2, 3)[:, :, None]
                return self._reduce(partial(apply, "+"), apply("*", first[..., None, :], columns))
        raise CannotSum(f"it is an argument of `{function}`")

    def _reduce(self, combine: Callable[[Symbols, Symbols], Symbols], terms: Symbols) -> Symbols:
        """Reduce the last axis from the left, so that `prod(q[1:t])` reuses `prod(q[1:(t - 1)])`."""
        most = _MOST_TERMS if has_tag(terms, TABLE).any() else self.most_terms_without_states
        if terms.shape[-1] > most:
            raise CannotSum(f"it is in a sum or product of more than {most} terms")
        in_turn = np.moveaxis(terms, -1, 0)
        if not has_tag(terms, TABLE).any():
            return reduce(combine, in_turn)
        return reduce(lambda total, term: self._running_totals(combine(total, term)), in_turn)

    def _running_totals(self, totals: Symbols) -> Symbols:
        """Replace each total of several states by a new state, so that no table depends on all its terms."""
        keys = bits(totals.ravel()).copy()
        wide = np.flatnonzero(self.tables.scopes(totals.ravel())[:, 1])
        if new := [key for key in np.unique(keys[wide]).tolist() if key not in self._totals]:
            stand_ins = self._new_states_for(np.array(new, np.int64).view(float))
            self._totals.update(zip(new, bits(stand_ins).tolist(), strict=True))
        keys[wide] = [self._totals[key] for key in keys[wide].tolist()]
        return keys.view(float).reshape(totals.shape)

    def _new_states_for(self, totals: Symbols) -> Symbols:
        """Return a state for each table that holds a few whole numbers, and any other table as it is."""
        tables = self.tables
        _, grid, [entries] = tables.align([totals])
        starts = starts_of(grid.counts)
        low, high = (extreme.reduceat(entries, starts) for extreme in (np.minimum, np.maximum))
        is_small = np.logical_and.reduceat(entries == np.rint(entries), starts) & (high - low < grid.counts)
        stand_ins = totals.copy()
        if is_small.any():
            sizes = (high - low + 1)[is_small].astype(np.intp)
            stand_ins[is_small] = tables.of_states(tables.supports.add(low[is_small], sizes))
            scopes, _, (state, total) = tables.align([stand_ins[is_small], totals[is_small]])
            weights = weights_of(plain=1.0 * (state == total))
            self.definitions.append(Factors(scopes, weights, np.full(len(scopes), -1)))
        return stand_ins

    def choose(self, index: Symbols, option: Callable[[int], Symbols], n_options: int) -> Symbols:
        """Return `option(index)` for a symbolic index that counts from 1."""
        if n_options > _MOST_TERMS:
            raise CannotSum(f"it chooses among more than {_MOST_TERMS} cells")
        _, _, [positions] = self.tables.align([index.ravel()])
        if ((positions < 1) | (positions > n_options)).any():
            raise CannotSum("it can put a subscript out of range")
        options = [option(position) for position in range(1, n_options + 1)]
        if (positions == np.rint(positions)).all() and not any(has_tag(own, TABLE).any() for own in options):
            return self.tables.look_up(with_rank(index, options[0].ndim - 2), options)
        chosen = options[-1]
        for position in range(n_options - 1, 0, -1):
            is_chosen = self.tables.apply("==", index, position)
            chosen = self.call("ifelse", [is_chosen, options[position - 1], chosen])
        return chosen

    def density(self, scope: Scope, origins: IntArray) -> Factors:
        """Return a factor for each instance of a stochastic plate. `origins` are the instances' numbers."""
        plate = scope.plate
        arguments, lower, upper = scope.parameters()
        if lower is not None or upper is not None:
            raise CannotSum(f"`{plate.name}` is truncated")
        outcome = scope.outcome()
        if plate.family == "dcat":
            share = self._share_of_category(outcome, arguments[0])
            scopes, _, [_, shares] = self._align(plate, outcome, share)
            # Weights that are all 0 are invalid, and their shares 0 / 0.
            return Factors(scopes, weights_of(plain=np.where(is_undefined(shares), 0, shares)), origins)
        if any(value.ndim > 2 for value in (outcome, *arguments)) or plate.distribution.degenerate:
            raise CannotSum(f"jagsbridge has no sum over the parents of `{plate.family}`")
        scopes, grid, (x, *aligned) = self._align(plate, outcome, *arguments)
        return Factors(scopes, densities(self.tables.circuit, plate, grid, x, aligned), origins)

    def _align(self, plate: Plate, *values: Symbols) -> tuple[IntArray, TableGrid, list[Symbols]]:
        return self.tables.align([np.broadcast_to(value[0], plate.size) for value in values])

    def leaves_values_out(self, scope: Scope, ranges: Ranges) -> bool:
        """Whether some values of their parents let these states leave their ranges."""
        plate = scope.plate
        if plate.family in ("dbern", "dcat"):
            return False
        _, grid, aligned = self._align(plate, *scope.parameters()[0])
        low, high = plate.distribution.bounds(aligned)
        at = ranges.cells.searchsorted(plate.target[:, 0])[grid.owners]
        return not ((low >= ranges.low[at]) & ((high <= ranges.high[at]) | ranges.is_capped[at])).all()

    def _share_of_category(self, category: Symbols, weights: Symbols) -> Symbols:
        """Return weights[category] / sum(weights), or 0 if some weight is negative."""
        if (np.isnan(category) & ~has_tag(category, TABLE)).any():
            raise CannotSum("a parameter's prior depends on it")
        apply = self.tables.apply
        options = list(np.moveaxis(weights, -1, 0))
        share = self.choose(category, lambda position: options[position - 1], len(options))
        valid = reduce(partial(apply, "*"), np.moveaxis(validity(self.tables, NON_NEGATIVE, weights), -1, 0))
        return apply("*", valid, apply("/", share, reduce(partial(apply, "+"), options)))


@dataclass(frozen=True)
class _SymbolicScope(Scope):
    """The evaluator, with calls and unknown subscripts handed to the tracer."""

    values: Values
    tracer: _Tracer = field(kw_only=True)

    def _value(self, expression: Expression) -> FloatArray:
        if not isinstance(expression, Call) or expression.function in (*_REARRANGING, ":"):
            return super()._value(expression)
        may_pay = self.tracer.expands_all_sums or self.plate.size >= _FEWEST_COMBINATIONS
        is_sum = may_pay and expression.function in _SUMS
        linear = self.tracer.linear
        form = linear.predictor(self.plate, expression) if linear and is_sum else None
        if form and (total := self.tracer.sum_of(form, self.values)) is not None:
            return total[None]
        if log_odds := logistic_argument(expression):
            expression = Call("ilogit", (log_odds,))
        arguments = [self.value(argument) for argument in expression.arguments]
        if not any(np.isnan(argument).any() for argument in arguments):
            return super()._value(expression)
        return self.tracer.call(expression.function, arguments)

    def _read(self, reference: Name) -> FloatArray:
        if reference in self.plate.cells:
            return super()._read(reference)
        for axis, part in enumerate(reference.subscripts):
            if part is not None and np.isnan(index := self.value(part)).any():
                if index.ndim > 2:
                    raise CannotSum("a vector of states is a subscript")
                length = self.shape(reference.text)[axis]
                return self.tracer.choose(index, partial(self._read_at, reference, axis), length)
        return super()._read(reference)

    def _read_at(self, reference: Name, axis: int, position: int) -> FloatArray:
        subscripts = (*reference.subscripts[:axis], Number(position), *reference.subscripts[axis + 1 :])
        return self._read(replace(reference, subscripts=subscripts))
