"""Statistics of the fitted cases, such as the `mean(x)` that centres a covariate, held at their values."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from jagsbridge.arrays import Values
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Expression,
    Name,
    Number,
    Program,
    Relation,
    map_relations,
    names_in,
    parts_of,
)
from jagsbridge.model.axes import Axis
from jagsbridge.model.binding import rebind
from jagsbridge.model.evaluate import Block
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.model.unroll import references_in


def with_frozen_statistics(model: Model, cases: Collection[Axis]) -> tuple[Program, Values]:
    """The program with a constant for each statistic along the axes of `cases`, and those constants.

    The coefficients were fitted to `x - mean(x)`, so they mean nothing beside the mean of other data.
    """
    program, freezer = model.axes.program, _Freezer(cases)
    data_block = rebind(model.source, Program(program.data, (), program.declarations), model.data)
    changed = {
        block.relation: freezer.relation(graph, block)
        for graph in (part.followed("Prediction") for part in (data_block, model) if part.program.model)
        for stage in graph.stages
        for block in stage.blocks
        if block.whole
    }
    data, statements = (
        map_relations(part, lambda relation: changed.get(relation, relation))
        for part in (program.data, program.model)
    )
    return replace(program, data=data, model=statements), freezer.constants


@dataclass(frozen=True)
class _Freezer:
    cases: Collection[Axis]
    constants: Values = field(default_factory=dict)
    # Variables that are such statistics, so that `total / N` is held as well as `total`.
    statistics: set[str] = field(default_factory=set)

    def relation(self, graph: Graph, block: Block) -> Relation:
        relation = block.relation
        if any(isinstance(part, Number) for part in self._case_subscripts(relation.target)):
            return relation
        if not isinstance(relation, Deterministic):
            arguments = tuple(self._expression(graph, block, part) for part in relation.arguments)
            return replace(relation, arguments=arguments)
        expression = self._expression(graph, block, relation.expression)
        if isinstance(expression, Name) and expression.text in self.constants:
            self.statistics.add(block.name)
        return replace(relation, expression=expression)

    def _case_subscripts(self, reference: Name) -> list[Expression | None]:
        subscripts = enumerate(reference.subscripts or (None,))
        return [part for axis, part in subscripts if (reference.text, axis) in self.cases]

    def _is_statistic(self, block: Block, expression: Expression) -> bool:
        references = (part for part in parts_of(block.relation) if isinstance(part, Name))
        along_cases = names_in(*(part for name in references for part in self._case_subscripts(name) if part))
        return not names_in(expression) & along_cases & block.counters.keys() and any(
            reference.text in self.statistics or self._case_subscripts(reference)
            for reference in references_in([expression], block.counters)
        )

    def _expression(self, graph: Graph, block: Block, expression: Expression) -> Expression:
        if self._is_statistic(block, expression):
            value = graph.scope(block).value(expression)[0]
            if value.ndim == 1 and not np.isnan(value).any():
                counters = sorted(names_in(expression) & block.counters.keys())
                positions = tuple(block.counters[counter].astype(int) - 1 for counter in counters)
                table = np.full([along.max() + 1 for along in positions], np.nan)
                table[positions] = value if positions else value[0]
                name = f"{expression_text(expression)} on line {block.relation.line}"
                self.constants[name] = table
                return Name(name, tuple(map(Name, counters)))
        if isinstance(expression, Call):
            arguments = tuple(self._expression(graph, block, part) for part in expression.arguments)
            return replace(expression, arguments=arguments)
        return expression
