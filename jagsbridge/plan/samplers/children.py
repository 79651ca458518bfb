"""What JAGS looks at when it chooses a node's sampler: the node's stochastic children."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jagsbridge.arrays import BoolArray, IntArray, Values
from jagsbridge.bugs.tree import Call, Expression, Name, Number, call
from jagsbridge.model.evaluate import Block, Scope
from jagsbridge.model.graph import Graph, Marks
from jagsbridge.structure.linear import Affine, Linear

# Says which instances of a stochastic block have some property; one flag may stand for all.
type Test = Callable[[Scope], BoolArray | np.bool_ | bool]

_INTO_UNIT_INTERVAL = ("ilogit", "phi", "icloglog")
# JAGS finds a slope by adding 1 to the node. Beside a sum this much larger, it keeps under six digits.
_LARGEST_RATIO = 1e10


@dataclass(frozen=True, eq=False)
class Children:
    graph: Graph
    # The parameters where the chains start, if that is known.
    starts: Values | None = None
    _disqualified: dict[Test, Marks] = field(default_factory=dict)

    @cached_property
    def blocks(self) -> list[Block]:
        """JAGS computes an unobserved `dinterval`, `dround` or `dsum` as it does a deterministic node."""
        latent = (block for block in self.graph.parameters if not block.distribution.degenerate)
        return [*self.graph.observed, *latent]

    @cached_property
    def linear(self) -> Linear:
        return Linear(self.graph)

    def where(self, test: Test) -> list[Block]:
        found = []
        for block in self.blocks:
            passes = np.broadcast_to(test(self.graph.scope(block)), block.size)
            if passes.any():
                found.append(block.take(passes))
        return found

    def parents_of(self, test: Test) -> Marks:
        """The cells that may have a child that passes the test."""
        return self.graph.parents(self.where(test))

    def with_other_children(self, test: Test) -> Marks:
        """The cells that surely have a child that fails the test."""
        if test not in self._disqualified:
            others = self.where(lambda scope: np.logical_not(test(scope)))
            self._disqualified[test] = self.graph.parents(others, only_certain=True)
        return self._disqualified[test]

    @cached_property
    def _probabilities(self) -> Marks:
        """The cells that lie between 0 and 1 whatever the parameters are."""
        marks = {name: (known[0] >= 0) & (known[0] <= 1) for name, known in self.graph.known.items()}
        for stage in self.graph.stages:
            for block in stage.blocks:
                if block.is_random:
                    low, high = block.distribution.bounds(*self.graph.scope(block).parameters())
                    is_inside = bool(np.all(low >= 0) and np.all(high <= 1))
                else:
                    is_inside = _is_probability(block, block.expression, marks)
                if is_inside:
                    marks[block.name][block.target] = True
        return marks

    def is_probability(self, block: Block, expression: Expression) -> bool:
        return _is_probability(block, expression, self._probabilities)

    def tied_terms(self, family: str) -> Marks:
        """The parameters that an observed total of this family ties together, so that none moves alone."""
        tied, is_parameter = self.graph.marks(), self.graph.marks(self.graph.parameters)
        for block in self.graph.observed:
            if block.family != family:
                continue
            terms = [
                (name, cells, is_used & is_parameter[name][cells])
                for name, cells, is_used in self._terms_of_total(block)
            ]
            n_unknown = sum((is_unknown.sum(axis=1) for _, _, is_unknown in terms), np.zeros(block.size))
            is_open = n_unknown > block.target.shape[1]
            for name, cells, is_unknown in terms:
                tied[name][cells[is_unknown & is_open[:, None]]] = True
        return tied

    def _terms_of_total(self, block: Block) -> Iterator[tuple[str, IntArray, BoolArray]]:
        """Each variable's cells, and whether they count, as (instances, terms)."""
        random = {other.name for other in self.graph.latent}
        for argument in block.stochastic.arguments:
            if isinstance(argument, Name) and argument.text in random and argument in block.cells:
                cells = block.cells[argument].reshape(len(block.cells[argument]), -1)
                cells = np.broadcast_to(cells, (block.size, cells.shape[1]))
                yield argument.text, cells, np.ones(cells.shape, dtype=bool)
            elif form := self.linear.predictor(block, call("sum", argument)):
                for term in form.terms:
                    yield term.name, term.cells[:, None], term.weights[:, None] != 0

    @cached_property
    def with_lost_slopes(self) -> Marks:
        """The cells to which adding 1 changes their children's parameters by little more than rounding."""
        graph, lost = self.graph, self.graph.marks()
        if self.starts is None:
            return lost
        forms = [form for block in self.blocks if (form := self._predictor(block))]
        values = graph.complete(self.starts, {term.name for form in forms for term in form.terms})
        # For each cell, the largest share of a predictor's size that its slope makes up.
        shares = {name: np.zeros(known.shape[1]) for name, known in graph.known.items()}
        for form in forms:
            size = np.abs(form.offset)
            for term in form.terms:
                largest = np.nan_to_num(np.abs(values[term.name]).max(axis=0))
                size = size + np.abs(term.weights) * largest[term.cells]
            for term in form.terms:
                with np.errstate(all="ignore"):
                    np.fmax.at(shares[term.name], term.cells, np.abs(term.weights) / size)
        for name, start in self.starts.items():
            is_huge = (np.abs(start) > _LARGEST_RATIO).any(axis=0)
            is_drowned = (shares[name] > 0) & (shares[name] < 1 / _LARGEST_RATIO)
            if is_huge.any() or is_drowned.any():
                lost[name] = (is_huge | is_drowned) & self._in_formulas[name]
        return lost

    def _predictor(self, block: Block) -> Affine | None:
        inverse_links = {"dnorm": ("",), "dbern": ("ilogit", "phi"), "dbin": ("ilogit", "phi")}
        for inverse_link in inverse_links.get(block.family, ()):
            if form := self.linear.predictor(block, block.stochastic.arguments[0], inverse_link):
                return form
        return None

    @cached_property
    def _in_formulas(self) -> Marks:
        """The cells that some child reads through a formula. JAGS needs no slope for the others."""
        marks = self.graph.marks()
        for block in self.graph.blocks:
            direct = block.stochastic.arguments if block.is_random else ()
            for reference, cells in block.reads:
                if reference not in direct or reference not in block.cells:
                    marks[reference.text][cells] = True
        return marks


def _is_probability(block: Block, expression: Expression, probabilities: Marks) -> bool:
    match expression:
        case Number(value):
            return 0 <= value <= 1
        case Name(name):
            read = [cells for reference, cells in block.reads if reference == expression]
            return bool(read) and bool(probabilities[name][read[0]].all())
        case Call("*", factors):
            return all(_is_probability(block, factor, probabilities) for factor in factors)
        case Call("-", (Number(1), other)):
            return _is_probability(block, other, probabilities)
        case Call(function, _):
            return function in _INTO_UNIT_INTERVAL
