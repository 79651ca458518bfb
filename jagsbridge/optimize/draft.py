"""What every rewrite shares: take some relations out, put others in, and drop what is left unused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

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
    call,
    map_names,
    map_statement,
    names_in,
    targets_in,
    unused_name,
    variables_in,
    walk,
)
from jagsbridge.model.evaluate import Block
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.unroll import unroll
from jagsbridge.structure.linear import Affine, Term

# JAGS takes two formulas for one node if their constants lie within 3.6e-15 of each other. Constants
# smaller than this would lose digits that way, so they are written larger, and the result is divided.
TINY = 1e-6
_ROUNDING = 1e-14

# For each new parameter, its draws as a function of draws of the old ones.
type Formulas = dict[str, Callable[[Values], FloatArray]]


@dataclass(frozen=True, eq=False)
class Version:
    """A model on its way through the rewrites."""

    program: Program
    data: Values
    graph: Graph
    # Values of its parameters: a draw for each chain's start.
    point: Values
    # The cells that must survive, though nothing may depend on them.
    kept: Mapping[str, IntArray]
    notes: tuple[str, ...] = ()
    # False once part of the prior has become likelihood.
    keeps_deviance: bool = True
    # From draws of the previous version's parameters to draws of this one's.
    carry: Callable[[Values], Values] = dict

    def starting_at(self, moved: Values) -> "Version":
        """With these starts, in the chains for which the model allows them."""
        is_possible = np.isfinite(self.graph.log_densities(moved)).all(axis=0)[:, None]
        point = {name: np.where(is_possible, moved[name], start) for name, start in self.point.items()}
        return replace(self, point=point)

    def restated(self, statements: tuple[Statement, ...], data: Values, note: str) -> "Version":
        """For a rewrite that keeps every node."""
        declared = tuple(name for name in self.program.declarations if name.text in self.graph.shapes)
        graph = replace(unroll(statements, declared, data), anchors=self.graph.anchors)
        return self.followed_by(Program(statements, (), declared), data, graph, (note,), {})

    def followed_by(
        self, program: Program, data: Values, graph: Graph, notes: tuple[str, ...], new_parameters: Formulas
    ) -> "Version":
        def carry(point: Values) -> Values:
            return {
                name: new_parameters[name](point) if name in new_parameters else point[name]
                for name in graph.parameter_cells
            }

        kept = {name: cells for name, cells in self.kept.items() if name in targets_in(program.model)}
        notes = (*self.notes, *notes)
        return Version(program, data, graph, carry(self.point), kept, notes, self.keeps_deviance, carry)


class Draft:
    def __init__(self, version: Version) -> None:
        self.version, self.graph = version, version.graph
        self.data = dict(version.data)
        self.new_parameters: Formulas = {}
        self.statements: list[Statement] = []
        self.notes: list[str] = []
        self._removed, self._needed = self.graph.marks(), self.graph.marks()
        self._taken = set(self.graph.shapes)
        self.counter = Name(self.fresh("k"))
        self._taken.update(name for block in self.graph.blocks for name in block.counters)

    def fresh(self, hint: str) -> str:
        self._taken.add(name := unused_name(hint, self._taken))
        return name

    def remove(self, block: Block) -> None:
        self._removed[block.name][block.target] = True

    def add(self, count: int, *relations: Relation) -> None:
        """Relations that hold as `counter` runs over 1..count."""
        self.statements += self._repeated(count, relations)

    def _repeated(self, count: int, relations: tuple[Relation, ...]) -> list[Statement]:
        if count > 1:
            return [Loop(self.counter.text, call(":", Number(1), Number(count)), relations)]
        return [_substituted(relation, {self.counter.text: Number(1)}) for relation in relations]

    def table(self, hint: str, values: FloatArray | IntArray) -> str:
        self.data[name := self.fresh(hint)] = np.array(values, dtype=float, order="C")
        return name

    def column(self, hint: str, values: FloatArray | IntArray) -> Name:
        return Name(self.table(hint, values), (self.counter,))

    def numbers(self, hint: str, values: FloatArray | IntArray) -> Expression:
        """An expression with these values as `counter` runs, as plain as can be."""
        if (values == values[0]).all():
            return Number(float(values[0]))
        is_counter = np.array_equal(values, np.arange(1, len(values) + 1))
        return self.counter if is_counter else self.column(hint, values)

    def cell(self, name: str, cells: IntArray) -> Name:
        """A reference to these cells as `counter` runs."""
        if name not in self.graph.shapes:
            return Name(name, (self.numbers(f"{name}.at", cells + 1),))
        self._needed[name][cells] = True
        positions = np.unravel_index(cells, shape) if (shape := self.graph.shapes[name]) else ()
        return Name(name, tuple(self.numbers(f"{name}.at", position + 1) for position in positions))

    def borrowed(self, block: Block, expression: Expression) -> Expression:
        """One of the block's expressions, with `counter` running over the block's instances."""
        used, parts = names_in(expression), set(walk(expression))
        for reference, cells in block.reads:
            if reference in parts:
                self._needed[reference.text][cells] = True
        counters = {
            name: self.numbers(f"{name}.at", values)
            for name, values in block.counters.items()
            if name in used
        }
        return map_names(expression, lambda name: counters.get(name.text, name))

    def define(self, vector: str, block: Block, expression: Expression) -> None:
        """Have a new vector hold the expression at each of the block's instances."""
        self.add(block.size, Deterministic(Name(vector, (self.counter,)), self.borrowed(block, expression)))

    def sum_of(self, form: Affine) -> Expression:
        columns = (form.offset, *(term.weights for term in form.terms))
        if (factor := enlargement(np.array([finest_detail(column) for column in columns])).max()) > 1:
            return call("/", self.sum_of(form.times(np.array(factor))), Number(float(factor)))
        parts = [self.numbers("offset", form.offset)] if form.offset.any() or not form.terms else []
        for term in form.terms:
            reference = self.cell(term.name, term.cells)
            weight = self.numbers(f"{term.name}.weight", term.weights)
            parts.append(reference if weight == Number(1) else call("*", weight, reference))
        return parts[0] if len(parts) == 1 else Call("+", tuple(parts))

    def finish(self) -> Version:
        """The new version; the old one itself if nothing was noted."""
        if not self.notes:
            return self.version
        graph = self.graph
        varying = {block.name for block in graph.blocks if block.is_random or not graph.is_known(block).all()}
        constants = {block.name for block in graph.blocks} - varying
        self.data |= {name: graph.known[name].reshape(graph.shapes[name]) for name in constants}
        statements = (*map(self._statement, self._survivors(varying)), *self.statements)
        used = variables_in(Program(statements))
        data = {name: values for name, values in self.data.items() if name in used}
        # Arrays keep their shapes, however few of their cells are left.
        arrays = sorted(name for name in used - data.keys() if graph.shapes.get(name))
        declarations = tuple(Name(name, tuple(map(Number, graph.shapes[name]))) for name in arrays)
        new = replace(unroll(statements, declarations, data), anchors=graph.anchors)
        program = Program(statements, (), declarations)
        return self.version.followed_by(program, data, new, tuple(self.notes), self.new_parameters)

    def _survivors(self, varying: set[str]) -> list[Block]:
        graph, needed = self.graph, self._needed
        in_likelihood = {name for name, flags in needed.items() if flags.any()}
        left = {name: ~flags for name, flags in self._removed.items()}
        remaining = Graph(
            graph.shapes, graph.known, select((b for b in graph.blocks if b.name in varying), left)
        )
        for name, cells in (*graph.anchors.items(), *self.version.kept.items()):
            needed[name][cells] = True
        for block in remaining.observed:
            needed[block.name][block.target] = True
        survivors = select(remaining.blocks, remaining.ancestry(needed))
        # The glm module gives up if the first normal node that it meets is in no block, like a hyper-mean.
        return sorted(survivors, key=lambda block: block.name not in in_likelihood)

    def _statement(self, block: Block) -> Statement:
        if not block.whole:
            counters = {name: self.numbers(f"{name}.at", values) for name, values in block.counters.items()}
            return self._repeated(block.size, (_substituted(block.relation, counters),))[0]
        statement: Statement = block.relation
        for loop in reversed(block.loops):
            statement = replace(loop, body=(statement,))
        return statement


def _substituted(relation: Relation, counters: Mapping[str, Expression]) -> Relation:
    return map_statement(relation, lambda name: counters.get(name.text, name))


def finest_detail(values: FloatArray) -> float:
    """The range of the values or, if they are alike but for rounding, their size."""
    size, spread = np.abs(values).max(), np.ptp(values)
    return float(spread if spread > _ROUNDING * size else size)


def enlargement(sizes: FloatArray) -> FloatArray:
    """The power of 2 that brings each size near 1 if it is tiny, and otherwise 1."""
    return np.asarray(2 ** -np.floor(np.log2(np.where((sizes > 0) & (sizes < TINY), sizes, 1))))


def compact(form: Affine) -> Affine:
    """The same sums in as few terms as each variable needs, so that JAGS multiplies by few zeros."""
    terms: list[Term] = []
    for name in dict.fromkeys(term.name for term in form.terms):
        own = [term for term in form.terms if term.name == name and term.weights.any()]
        used = np.array([term.weights != 0 for term in own])
        if not own or (needed := used.sum(axis=0).max()) == len(own):
            terms += own
            continue
        order = np.argsort(~used, axis=0, kind="stable")[:needed]
        cells = np.take_along_axis(np.array([term.cells for term in own]), order, axis=0)
        weights = np.take_along_axis(np.array([term.weights for term in own]), order, axis=0)
        terms += [Term(name, *pair) for pair in zip(cells, weights, strict=True)]
    return Affine(form.offset, tuple(terms))
