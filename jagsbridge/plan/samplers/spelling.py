"""Other ways to write a model, which change what JAGS does with it and leave its posterior and deviance."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jagsbridge.arrays import Arrays, FloatArray, IntArray
from jagsbridge.bugs.tree import (
    Call,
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
    map_numbers,
    map_relations,
    map_statement,
    relations_in,
    unused_name,
    variables_in,
    walk,
)
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph

# JAGS takes numbers in the text that lie within 3.6e-15 of each other for the same number.
_TINY = 1e-12


class Spelling:
    """A program and its data, with the changes made so far."""

    def __init__(self, program: Program, data: Arrays) -> None:
        self.data = dict(data)
        self._program = program
        self._changed: dict[Relation, Stochastic] = {}
        self._added: list[Statement] = []
        self._taken: set[str] = set()

    def program(self) -> Program:
        statements = map_relations(self._program.model, lambda found: self._changed.get(found, found))
        statements = tuple(map_statement(found, _as_quotient, map_numbers) for found in statements)
        return replace(self._program, model=(*statements, *self._added))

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
        """A reference to new data that hold the argument's values; the argument if it can or must stay."""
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
        self._changed[relation] = replace(self._changed.get(relation, relation), **changes)

    def guard(self, graph: Graph, plates: Iterable[Plate], distribution: str) -> None:
        """Give each node a child that is always 1, through a comparison that no specialised sampler takes."""
        for plate in plates:
            counter = Name(self._fresh("k"))
            shape = graph.shapes[plate.name]
            positions = np.unravel_index(plate.target[:, 0], shape) if shape else ()
            subscripts = tuple(self._add_data(f"{plate.name}.at", at + 1, counter) for at in positions)
            node = Name(plate.name, subscripts)
            trials = (Number(1),) if distribution == "dbin" else ()
            one = self._add_data(f"{plate.name}.guard", np.ones(plate.size), counter)
            self._repeat(plate, counter, Stochastic(one, distribution, (call("==", node, node), *trials)))

    def multiply_precisions_by_one(self, effects: Iterable[Plate]) -> None:
        """Hide the effects' precision from the block sampler, which takes it only if they name it."""
        for plate in effects:
            mean, precision = self._changed.get(plate.relation, plate.stochastic).arguments
            if isinstance(precision, Name):
                self._change(plate.stochastic, arguments=(mean, call("*", precision, Number(1))))

    def add_spare_effect(self, precision: Plate) -> None:
        """Keep a precision matrix from the block sampler, which needs all its effects in one block.

        The other sampler for a scaled Wishart takes no product, so the matrix gets an effect that no data
        inform. That needs a child in order to count, and N(0 | 0, 2 pi) has the density 1.
        """
        counter, name = Name(self._fresh("k")), precision.name
        positions = {key: self._add_data(f"{key}.at", at, counter) for key, at in precision.counters.items()}
        matrix = map_names(precision.relation.target, lambda found: positions.get(found.text, found))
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
        """A reference to the values, which join the data under a new name."""
        name = self._fresh(hint)
        self.data[name] = np.array(values, dtype=float)
        return Name(name, subscripts)

    def _repeat(self, plate: Plate, counter: Name, *relations: Stochastic) -> None:
        """Add the relations in a loop with a pass for each of the plate's instances."""
        line = plate.relation.line
        body = tuple(replace(relation, line=line) for relation in relations)
        self._added.append(Loop(counter.text, call(":", Number(1), Number(plate.size)), body, line))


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
    """A tiny number x as 1 / (1 / x), which JAGS tells from other tiny numbers; any other as it is."""
    is_tiny = 0 < abs(number.value) < _TINY and math.isfinite(1 / number.value)
    return call("/", Number(1), Number(1 / number.value)) if is_tiny else number
