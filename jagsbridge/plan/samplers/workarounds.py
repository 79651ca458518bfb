"""Changes to a model that work round JAGS's flaws, and keep its posterior and its deviance."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from jagsbridge.arrays import Arrays, FloatArray, IntArray, Masks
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
    map_numbers,
    map_relations,
    map_statement,
    relations_in,
    unused_name,
    variables_in,
    walk,
)
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Plate, family
from jagsbridge.model.graph import Graph, select
from jagsbridge.plan.samplers.children import Children

# JAGS takes numbers in the text that lie within 3.6e-15 of each other for the same number.
_TINY = 1e-12
# JAGS's sampler for a total of counts holds them as 32-bit integers.
_LARGEST_TOTAL = 2e9
# A uniform prior this wide is flat wherever a chain can go.
_WIDEST = 1e300


class Workarounds:
    """A program and its data, with the changes made so far."""

    def __init__(self, program: Program, data: Arrays) -> None:
        self.data = dict(data)
        self._program = program
        # None drops the relation.
        self._changed: dict[Relation, Stochastic | None] = {}
        self._added: list[Statement] = []
        self._taken: set[str] = set()
        # The variables that the model reads through a copy, with the copies' names.
        self._copies: dict[str, str] = {}

    def result(self) -> tuple[Program, Arrays]:
        """Return the changed program, and the data that it reads. JAGS refuses any others."""
        relations = map_relations(self._program.model, lambda found: self._changed.get(found, found))
        relations = map_relations(relations, self._reading_copies)
        statements = (map_statement(found, _as_quotient, map_numbers) for found in (*relations, *self._added))
        program = replace(self._program, model=tuple(statements))
        used = variables_in(program)
        return program, {name: values for name, values in self.data.items() if name in used}

    def _reading_copies[R: Relation](self, relation: R) -> R:
        # The samplers for a total need its terms themselves.
        if isinstance(relation, Stochastic) and relation.distribution in ("dsum", "sum"):
            return relation
        return replace(map_statement(relation, self._copy_of), target=relation.target)

    def _copy_of(self, name: Name) -> Name:
        return Name(self._copies.get(name.text, name.text), name.subscripts)

    def round_up_bounds(self, graph: Graph | None) -> None:
        """Round up each count's lower bound. JAGS subtracts 1 from it, which is right only if it is whole."""
        for relation, _ in relations_in(self._program.model):
            if not isinstance(relation, Stochastic) or (lower := relation.lower) is None:
                continue
            distribution = DISTRIBUTIONS.get(relation.distribution)
            if distribution and distribution.discrete and not _has_whole_lower_bound(relation, graph):
                whole = call("trunc", lower)
                self._change(relation, lower=call("+", whole, call(">", lower, whole)))

    def work_out_tiny_constants(self, graph: Graph) -> None:
        """Give as data each prior's argument that is computed from tiny constants.

        JAGS would take such nodes for one another, and the deviance would not show it.
        """
        for relation in dict.fromkeys(plate.stochastic for plate in graph.latent):
            plates = [plate for plate in graph.plates if plate.relation == relation]
            arguments = tuple(self._as_data(graph, plates, argument) for argument in relation.arguments)
            if arguments != relation.arguments:
                self._change(relation, arguments=arguments)

    def _as_data(self, graph: Graph, plates: list[Plate], argument: Expression) -> Expression:
        """Add the argument's values to the data and refer to those, if it has a tiny part and is fixed."""
        if not isinstance(argument, Call) or not any(_has_tiny_part(graph, p, argument) for p in plates):
            return argument
        target = plates[0].relation.target
        table = np.full(graph.shapes[target.text], np.nan)
        for plate in plates:
            value = graph.scope(plate).value(argument)[0]
            if value.ndim > 1 or plate.distribution.rank or np.isnan(value).any():
                return argument
            table.flat[plate.target[:, 0]] = value
        return self._add_data(f"{target.text}.prior", table, *target.subscripts)

    def _change(self, relation: Stochastic, **changes: Any) -> None:
        self._changed[relation] = replace(self._changed.get(relation) or relation, **changes)

    def guard(self, graph: Graph, plates: Iterable[Plate], distribution: str) -> None:
        """Give each node a child that is always 1, through a comparison that no specialised sampler takes."""
        for plate in plates:
            counter = Name(self._fresh("k"))
            node = self._first_cells(graph, plate, counter)
            trials = (Number(1),) if distribution == "dbin" else ()
            one = self._add_data(f"{plate.name}.guard", np.ones(plate.size), counter)
            self._repeat(plate, counter, Stochastic(one, distribution, (call("==", node, node), *trials)))

    def pair_counts(self, children: Children, cells: Masks) -> None:
        """Give each count a partner that makes up a fixed total, so that a Metropolis sampler moves the two.

        A binomial of certain successes has the density 1, and JAGS starts it at its number of trials.
        """
        graph = children.graph
        cells = dict(cells)
        for name, start in (children.starts or {}).items():
            cells[name] = cells[name] & ~(start > _LARGEST_TOTAL / 2).any(axis=0)
        counts = select(graph.parameters, cells)
        for plate in counts:
            counter = Name(self._fresh("k"))
            count = self._first_cells(graph, plate, counter)
            rest = Name(self._fresh(f"{plate.name}.rest"), (counter,))
            total = self._add_data(f"{plate.name}.total", np.full(plate.size, _LARGEST_TOTAL), counter)
            partner = Stochastic(rest, "dbin", (Number(1), call("-", Number(_LARGEST_TOTAL), count)))
            self._repeat(plate, counter, partner, Stochastic(total, "dsum", (count, rest)))
        self._keep_inside(graph, counts)

    def _keep_inside(self, graph: Graph, counts: list[Plate]) -> None:
        """Have the model read the counts through copies that are held within their supports.

        Metropolis evaluates the children of an impossible value too, and a logarithm or subscript would fail.
        """
        self._copies = {name: self._fresh(f"{name}.inside") for name in sorted({p.name for p in counts})}
        for plate in counts:
            counter = Name(self._fresh("k"))
            prior = self._relation_at(plate, counter, self._changed.get(plate.relation) or plate.stochastic)
            inside = _clamped(self._reading_copies(prior))
            self._repeat(plate, counter, Deterministic(self._copy_of(prior.target), inside))
        is_defined = graph.masks(graph.plates)
        is_paired = graph.masks(counts)
        for name in self._copies:
            is_other = (is_defined[name] | ~np.isnan(graph.known[name][0])) & ~is_paired[name]
            nodes = _nodes(graph, name, np.flatnonzero(is_other))
            self._added += [Deterministic(self._copy_of(node), node) for node in nodes]

    def _relation_at(self, plate: Plate, counter: Name, relation: Stochastic) -> Stochastic:
        """Rewrite a plate's relation so that one counter runs over its instances."""
        positions = {key: self._add_data(f"{key}.at", at, counter) for key, at in plate.counters.items()}
        return map_statement(relation, lambda found: positions.get(found.text, found))

    def list_terms(self, children: Children) -> None:
        """Repeat each `sum` as a `dsum` of its unknown terms, whose samplers are exact."""
        graph = children.graph
        tied = children.tied_terms("sum")
        without_terms = graph.complete({name: np.where(tied[name], 0, graph.known[name]) for name in tied})
        for plate, at, terms in children.plain_totals("sum"):
            scope = graph.scope(plate, without_terms)
            rest = scope.outcome() - plate.distribution.typical(*scope.parameters()[0])
            nodes = [node for name, cells in terms for node in _nodes(graph, name, cells)]
            self._add_total(plate, rest[0, at], nodes)

    def write_out_walks(self, graph: Graph) -> None:
        """Write each unknown `drw1` as normal steps from a flat first cell, with the total 0."""
        walks = {plate.relation for plate in graph.parameters if plate.family == "drw1"}
        self._changed |= dict.fromkeys(walks)
        for plate in (*graph.parameters, *graph.observed, *graph.predictive):
            for at in range(plate.size if plate.relation in walks else 0):
                walk = _instance(plate, at)
                if plate not in graph.parameters:
                    self._added.append(walk)
                    continue
                nodes = _nodes(graph, plate.name, plate.target[at])
                # The power keeps the precision from the samplers that drw1 rules out.
                tau = call("^", walk.arguments[0], Number(1))
                self._added.append(Stochastic(nodes[0], "dunif", (Number(-_WIDEST), Number(_WIDEST))))
                self._added += [Stochastic(node, "dnorm", (last, tau)) for last, node in pairwise(nodes)]
                self._add_total(plate, 0, nodes)

    def _add_total(self, plate: Plate, total: float, nodes: list[Name]) -> None:
        observed = self._add_data(f"{plate.name}.total", np.array([total]))
        self._added.append(Stochastic(observed, "dsum", tuple(nodes), line=plate.relation.line))

    def _first_cells(self, graph: Graph, plate: Plate, counter: Name) -> Name:
        """Return a reference to the first cell of the instance that the counter stands for."""
        shape = graph.shapes[plate.name]
        positions = np.unravel_index(plate.target[:, 0], shape) if shape else ()
        subscripts = (self._add_data(f"{plate.name}.at", at + 1, counter) for at in positions)
        return Name(plate.name, tuple(subscripts))

    def multiply_precisions_by_one(self, effects: Iterable[Plate]) -> None:
        """Hide the effects' precision from the block sampler, which takes it only if they name it."""
        for plate in effects:
            mean, precision = (self._changed.get(plate.relation) or plate.stochastic).arguments
            if isinstance(precision, Name):
                self._change(plate.stochastic, arguments=(mean, call("*", precision, Number(1))))

    def add_spare_effect(self, precision: Plate) -> None:
        """Keep a precision matrix from the block sampler, which needs all its effects in one block.

        The other sampler for a scaled Wishart takes no product, so the matrix gets an effect that no data
        inform. That needs a child in order to count, and N(0 | 0, 2 pi) has the density 1.
        """
        counter = Name(self._fresh("k"))
        name = precision.name
        matrix = self._relation_at(precision, counter, precision.stochastic).target
        length = math.isqrt(precision.target.shape[1])
        spare = self._fresh(f"{name}.spare")
        effect = Name(spare, (counter, call(":", Number(1), Number(length))))
        prior = Stochastic(effect, "dmnorm", (call("rep", Number(0), Number(length)), matrix))
        zero = self._add_data(f"{name}.zero", np.zeros(precision.size), counter)
        mean = call("*", Number(0), Name(spare, (counter, Number(1))))
        self._repeat(precision, counter, prior, Stochastic(zero, "dnorm", (mean, Number(2 * math.pi))))

    def _fresh(self, hint: str) -> str:
        if not self._taken:
            counters = {loop.counter for _, loops in relations_in(self._program.model) for loop in loops}
            self._taken = variables_in(self._program) | counters
        name = unused_name(hint, self._taken)
        self._taken.add(name)
        return name

    def _add_data(self, hint: str, values: FloatArray | IntArray, *subscripts: Expression | None) -> Name:
        """Add the values to the data under a new name, and return a reference to them."""
        name = self._fresh(hint)
        self.data[name] = np.array(values, dtype=float)
        return Name(name, subscripts)

    def _repeat(self, plate: Plate, counter: Name, *relations: Relation) -> None:
        """Add the relations in a loop with a pass for each of the plate's instances."""
        line = plate.relation.line
        body = tuple(replace(relation, line=line) for relation in relations)
        self._added.append(Loop(counter.text, call(":", Number(1), Number(plate.size)), body, line))


def _clamped(count: Stochastic) -> Expression:
    """Return an expression for the value nearest to the count that its distribution and truncation allow."""
    lows = [count.lower or Number(0), Number(0)]
    highs = [count.upper] if count.upper else []
    match family(count), count.arguments:
        case "dbin" | "dbetabin", (*_, trials):
            highs.append(trials)
        case "dhyper", (marked, unmarked, drawn, _):
            lows.append(call("-", drawn, unmarked))
            highs += [marked, drawn]
    # JAGS takes a subscript or a number of trials only if its formula makes it whole.
    return call("trunc", call("max", *dict.fromkeys(lows), call("min", count.target, *highs)))


def _instance(plate: Plate, at: int) -> Stochastic:
    """Return the relation of one instance, with numbers for its counters."""
    counters = {Name(name): Number(float(values[at])) for name, values in plate.counters.items()}
    return map_statement(plate.stochastic, lambda name: counters.get(name, name))


def _nodes(graph: Graph, name: str, cells: IntArray) -> list[Name]:
    positions = (np.unravel_index(cell, graph.shapes[name]) for cell in cells)
    return [Name(name, tuple(Number(float(at + 1)) for at in position)) for position in positions]


def _has_whole_lower_bound(relation: Stochastic, graph: Graph | None) -> bool:
    if graph is None:
        return isinstance(relation.lower, Number) and relation.lower.value % 1 == 0
    bounds = (graph.scope(plate).parameters()[1] for plate in graph.plates if plate.relation == relation)
    return all(bound is not None and np.array_equal(bound, np.rint(bound)) for bound in bounds)


def _has_tiny_part(graph: Graph, plate: Plate, expression: Expression) -> bool:
    for part in walk(expression):
        if isinstance(part, Number) or part in plate.cells:
            sizes = np.abs(graph.scope(plate).value(part))
            if ((sizes > 0) & (sizes < _TINY)).any():
                return True
    return False


def _as_quotient(number: Number) -> Expression:
    """Write a tiny number x as 1 / (1 / x), which JAGS tells from other tiny numbers."""
    is_tiny = 0 < abs(number.value) < _TINY and math.isfinite(1 / number.value)
    return call("/", Number(1), Number(1 / number.value)) if is_tiny else number
