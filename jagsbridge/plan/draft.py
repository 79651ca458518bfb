"""What every rewrite shares: take some relations out, put others in, and drop what is left unused."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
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
    call,
    map_names,
    map_statement,
    names_in,
    unused_name,
    variables_in,
    walk,
)
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.unroll import unroll
from jagsbridge.plan.plan import ConditionalDraw, Kind, Plan, Rewrite
from jagsbridge.structure.linear import Affine

# JAGS takes two formulas for one node if their constants lie within 3.6e-15 of each other. Constants
# smaller than this would lose digits that way, so they are written larger, and the result is divided.
TINY = 1e-6
_ROUNDING = 1e-14


class Draft:
    """A plan that is being edited. `finish` returns the new one."""

    def __init__(self, plan: Plan, kind: Kind) -> None:
        self.plan = plan
        self.kind = kind
        self.graph = plan.graph
        self.data = dict(plan.data)
        self.outputs = plan.outputs
        # For each new parameter, its draws as a function of draws of the old ones.
        self.new_parameters: dict[str, Callable[[Values], FloatArray]] = {}
        self.statements: list[Statement] = []
        self.notes: list[str] = []
        self.prior_terms = self.graph.prior_terms
        self.prior_penalties = plan.prior_penalties
        self.vectorised = plan.vectorised
        self.untuned = dict(plan.untuned)
        self.conditional_draw: ConditionalDraw | None = None
        self.log_jacobian: Callable[[Values], FloatArray] | None = None
        self.is_cut_off: Callable[[Values], bool] | None = None
        self.lost_share: Callable[[Graph], float] | None = None
        self._removed = self.graph.masks()
        self._needed = self.graph.masks()
        self._taken = set(self.graph.shapes)
        self.counter = Name(self.fresh("k"))
        self._taken.update(name for plate in self.graph.plates for name in plate.counters)

    def fresh(self, hint: str) -> str:
        """Reserve and return an unused name like the hint."""
        self._taken.add(name := unused_name(hint, self._taken))
        return name

    def remove(self, plate: Plate) -> None:
        self._removed[plate.name][plate.target] = True

    def add(self, count: int, *relations: Relation) -> None:
        """Add relations that hold as `counter` runs over 1..count."""
        self.statements += self._repeated(count, relations)

    def add_to_prior(self, count: int, hint: str, penalty: Expression) -> None:
        """Take positive amounts from the log prior: `0 ~ dpois(x)` has the log density -x."""
        mean = Name(self.fresh(f"{hint}.penalty"), (self.counter,))
        zero = self.column(f"{hint}.zero", np.zeros(count))
        self.add(count, Deterministic(mean, penalty), Stochastic(zero, "dpois", (mean,)))
        self.prior_terms |= {zero.text}
        self.prior_penalties += (mean.text,)

    def _repeated(self, count: int, relations: tuple[Relation, ...]) -> list[Statement]:
        if count > 1:
            return [Loop(self.counter.text, call(":", Number(1), Number(count)), relations)]
        return [_substituted(relation, {self.counter.text: Number(1)}) for relation in relations]

    def table(self, hint: str, values: FloatArray | IntArray) -> str:
        """Add an array to the data, and return its name."""
        self.data[name := self.fresh(hint)] = np.array(values, dtype=float, order="C")
        return name

    def column(self, hint: str, values: FloatArray | IntArray) -> Name:
        """Add a vector to the data, and return a reference to it at `counter`."""
        return Name(self.table(hint, values), (self.counter,))

    def numbers(self, hint: str, values: FloatArray | IntArray) -> Expression:
        """Return the plainest expression that has these values as `counter` runs."""
        if (values == values[0]).all():
            return Number(float(values[0]))
        is_counter = np.array_equal(values, np.arange(1, len(values) + 1))
        return self.counter if is_counter else self.column(hint, values)

    def cell(self, name: str, cells: IntArray) -> Name:
        """Return a reference to these cells of a variable as `counter` runs."""
        if name not in self.graph.shapes:
            return Name(name, (self.numbers(f"{name}.at", cells + 1),))
        self._needed[name][cells] = True
        positions = np.unravel_index(cells, shape) if (shape := self.graph.shapes[name]) else ()
        return Name(name, tuple(self.numbers(f"{name}.at", position + 1) for position in positions))

    def borrowed(self, plate: Plate, expression: Expression) -> Expression:
        """Return one of the plate's expressions, with `counter` running over the plate's instances."""
        used = names_in(expression)
        parts = set(walk(expression))
        for reference, cells in plate.reads:
            if reference in parts:
                self._needed[reference.text][cells] = True
        counters = {
            name: self.numbers(f"{name}.at", values)
            for name, values in plate.counters.items()
            if name in used
        }
        return map_names(expression, lambda name: counters.get(name.text, name))

    def arguments(self, plate: Plate) -> list[Expression]:
        """Return the arguments of the plate's distribution, with `counter` running over its instances."""
        return [self.borrowed(plate, argument) for argument in plate.stochastic.arguments]

    def redefine(self, plate: Plate, prior: Stochastic, value: Expression) -> None:
        """Have the plate's nodes computed from new parameters, which have that prior."""
        self.remove(plate)
        definition = Deterministic(self.cell(plate.name, plate.target[:, 0]), value, line=prior.line)
        self.add(plate.size, prior, definition)

    def define(self, vector: str, plate: Plate, expression: Expression) -> None:
        """Have a new vector hold the expression at each of the plate's instances."""
        self.add(plate.size, Deterministic(Name(vector, (self.counter,)), self.borrowed(plate, expression)))

    def sum_of(self, form: Affine) -> Expression:
        """Return an expression for a linear form, as `counter` runs over its rows."""
        columns = (form.offset, *(term.weights for term in form.terms))
        if (factor := enlargement(np.array([finest_detail(column) for column in columns])).max()) > 1:
            return call("/", self.sum_of(form.times(np.array(factor))), Number(float(factor)))
        parts = [self.numbers("offset", form.offset)] if form.offset.any() or not form.terms else []
        for term in form.terms:
            reference = self.cell(term.name, term.cells)
            weight = self.numbers(f"{term.name}.weight", term.weights)
            parts.append(reference if weight == Number(1) else call("*", weight, reference))
        return parts[0] if len(parts) == 1 else Call("+", tuple(parts))

    def finish(self) -> Plan:
        """Return the new plan; the old one itself if nothing was removed."""
        if not any(mask.any() for mask in self._removed.values()):
            return self.plan
        graph = self.graph
        varying = {plate.name for plate in graph.plates if plate.is_random or not graph.is_known(plate).all()}
        constants = {plate.name for plate in graph.plates} - varying
        self.data |= {name: graph.known[name].reshape(graph.shapes[name]) for name in constants}
        statements = _fused([*map(self._statement, self._survivors(varying)), *self.statements])
        used = variables_in(Program(statements))
        self.data = {name: values for name, values in self.data.items() if name in used}
        # Arrays keep their shapes, however few of their cells are left.
        arrays = sorted(name for name in used - self.data.keys() if graph.shapes.get(name))
        declarations = tuple(Name(name, tuple(map(Number, graph.shapes[name]))) for name in arrays)
        return self._plan_of(Program(statements, (), declarations))

    def _plan_of(self, program: Program) -> Plan:
        old = self.plan
        graph = replace(
            unroll(program.model, program.declarations, self.data),
            anchors=self.outputs,
            prior_terms=self.prior_terms,
        )

        def forward(point: Values) -> Values:
            new = {name: formula(point) for name, formula in self.new_parameters.items()}
            return {name: (point | new)[name] for name in graph.parameter_cells}

        chains = graph.chains(forward(old.start_point), len(old.starts.chains))
        return replace(
            old,
            program=program,
            data=self.data,
            graph=graph,
            starts=replace(old.starts, chains=chains, chosen=self._chosen(graph)),
            outputs=self.outputs,
            prior_penalties=self.prior_penalties,
            vectorised=self.vectorised,
            untuned=self.untuned,
            rewrites=(
                *old.rewrites,
                Rewrite(
                    self.kind,
                    tuple(self.notes),
                    forward,
                    self.conditional_draw,
                    self.log_jacobian,
                    self.is_cut_off,
                    self.lost_share,
                ),
            ),
        )

    def _chosen(self, graph: Graph) -> frozenset[str]:
        """Return the variables whose starts were ours to choose, and those that stand only for such."""
        chosen = self.plan.starts.chosen
        if self.graph.parameter_cells.keys() - graph.parameter_cells.keys() <= chosen:
            return chosen.union(self.new_parameters)
        return frozenset() if self.new_parameters else chosen

    def _survivors(self, varying: set[str]) -> list[Plate]:
        """Return the old plates that the likelihood, the outputs or the new statements still need."""
        graph = self.graph
        needed = self._needed
        in_likelihood = {name for name, flags in needed.items() if flags.any()}
        left = {name: ~flags for name, flags in self._removed.items()}
        plates = select((plate for plate in graph.plates if plate.name in varying), left)
        remaining = Graph(graph.shapes, graph.known, plates)
        for name, cells in self.outputs.items():
            needed[name][cells] = True
        for plate in remaining.observed:
            needed[plate.name][plate.target] = True
        survivors = select(remaining.plates, remaining.ancestry(needed))
        # The glm module gives up if the first normal node that it meets is in no block, like a hyper-mean.
        return sorted(survivors, key=lambda plate: plate.name not in in_likelihood)

    def _statement(self, plate: Plate) -> Statement:
        """Return the statement, in its loops, that defines just the plate's instances."""
        if not plate.whole:
            counters = {name: self.numbers(f"{name}.at", values) for name, values in plate.counters.items()}
            return self._repeated(plate.size, (_substituted(plate.relation, counters),))[0]
        statement: Statement = plate.relation
        for loop in reversed(plate.loops):
            statement = replace(loop, body=(statement,))
        return statement


def _fused(statements: Iterable[Statement]) -> tuple[Statement, ...]:
    """Join neighbouring loops over the same values.

    JAGS makes nodes in the order of the text, and runs faster where those of one row lie together in memory.
    """
    fused: list[Statement] = []
    for statement in statements:
        match fused[-1:], statement:
            case [Loop() as last], Loop() if replace(last, body=()) == replace(statement, body=()):
                fused[-1] = replace(last, body=_fused([*last.body, *statement.body]))
            case _:
                fused.append(statement)
    return tuple(fused)


def _substituted(relation: Relation, counters: Mapping[str, Expression]) -> Relation:
    return map_statement(relation, lambda name: counters.get(name.text, name))


def finest_detail(values: FloatArray) -> float:
    """Return the range of the values or, if they are alike but for rounding, their size."""
    size = np.abs(values).max()
    spread = np.ptp(values)
    return float(spread if spread > _ROUNDING * size else size)


def enlargement(sizes: FloatArray) -> FloatArray:
    """Return the power of 2 that brings each size near 1 if it is tiny, and otherwise 1."""
    return np.asarray(2 ** -np.floor(np.log2(np.where((sizes > 0) & (sizes < TINY), sizes, 1))))
