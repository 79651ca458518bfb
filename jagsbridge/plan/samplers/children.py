"""What JAGS looks at when it chooses a node's sampler: the node's stochastic children."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jagsbridge.arrays import BoolArray, IntArray, Masks, Values
from jagsbridge.bugs.tree import Call, Expression, Name, Number, call, inputs_of, names_in, walk
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, plates_in, select, where
from jagsbridge.structure.dependencies import parent_names, parents, zeros_by_cell
from jagsbridge.structure.linear import Affine, Linear, Term

# Says which instances of a stochastic plate have some property; one flag may stand for all.
type Test = Callable[[Graph, Plate], BoolArray | np.bool_ | bool]

LINEAR = (":", "c", "+", "-", "neg", "*", "/", "inprod", "%*%", "sum")
_INTO_UNIT_INTERVAL = ("ilogit", "phi", "icloglog")
# JAGS finds a slope by adding 1 to the node. Beside a sum this much larger, it keeps under six digits.
_LARGEST_RATIO = 1e10


@dataclass(frozen=True, eq=False)
class Children:
    graph: Graph
    # The parameters where the chains start, if that is known.
    starts: Values | None = None
    _disqualified: dict[Test, Masks] = field(default_factory=dict)

    @cached_property
    def plates(self) -> list[Plate]:
        """The plates that count as children. An unobserved `dinterval`, `dround` or `dsum` is none.

        JAGS computes those as it does deterministic nodes.
        """
        latent = (plate for plate in self.graph.parameters if not plate.distribution.degenerate)
        return [*self.graph.observed, *latent]

    @cached_property
    def linear(self) -> Linear:
        return Linear(self.graph)

    def where(self, test: Test) -> list[Plate]:
        return where(self.plates, lambda plate: test(self.graph, plate))

    def parents_of(self, test: Test) -> Masks:
        """Flag the cells that may have a child that passes the test."""
        return parents(self.graph, self.where(test))

    def with_other_children(self, test: Test) -> Masks:
        """Flag the cells that surely have a child that fails the test."""
        if test not in self._disqualified:
            others = self.where(lambda graph, plate: np.logical_not(test(graph, plate)))
            self._disqualified[test] = parents(self.graph, others, only_certain=True)
        return self._disqualified[test]

    @cached_property
    def _probabilities(self) -> Masks:
        """The cells that lie between 0 and 1 whatever the parameters are."""
        masks = {name: (known[0] >= 0) & (known[0] <= 1) for name, known in self.graph.known.items()}
        for plate in plates_in(self.graph.stages):
            if plate.is_random:
                low, high = plate.distribution.bounds(*self.graph.scope(plate).parameters())
                is_inside = bool(np.all(low >= 0) and np.all(high <= 1))
            else:
                is_inside = _is_probability(plate, plate.expression, masks)
            masks[plate.name][plate.target] |= is_inside
        return masks

    def is_probability(self, plate: Plate, expression: Expression) -> bool:
        return _is_probability(plate, expression, self._probabilities)

    def read_through_other_functions(self, allowed: tuple[str, ...]) -> set[str]:
        """Return the variables that some density reads as a subscript, or through a function not allowed."""
        names: set[str] = set()
        for plate in select(self.graph.plates, self.graph.informative):
            for part in walk(*inputs_of(plate.relation)) if plate.is_random else walk(plate.expression):
                if isinstance(part, Name):
                    names |= names_in(*filter(None, part.subscripts))
                elif isinstance(part, Call) and part.function not in allowed:
                    names |= names_in(part)
        return parent_names(self.graph, names)

    def tied_terms(self, *families: str) -> Masks:
        """Flag the parameters that observed totals of these families tie, so that none can move alone."""
        tied = self.graph.masks()
        is_parameter = self.graph.masks(self.graph.parameters)
        for plate in where(self.graph.observed, lambda plate: plate.family in families):
            terms = [
                (term.name, term.cells, (term.weights != 0) & is_parameter[term.name][term.cells])
                for terms in self._terms(plate)
                for term in terms or ()
            ]
            n_unknown = sum((is_unknown.sum(axis=1) for _, _, is_unknown in terms), np.zeros(plate.size))
            is_open = n_unknown > plate.target.shape[1]
            for name, cells, is_unknown in terms:
                tied[name][cells[is_unknown & is_open[:, None]]] = True
        return tied

    def plain_totals(self, family: str) -> Iterator[tuple[Plate, int, list[tuple[str, IntArray]]]]:
        """Yield each observed total whose unknowns are tied and unweighted, as (plate, instance, cells)."""
        graph = self.graph
        tied = self.tied_terms(family)
        for plate in where(graph.observed, lambda plate: plate.family == family):
            by_argument = self._terms(plate)
            terms = [term for own in by_argument for term in own or ()]
            for at in range(0 if None in by_argument else plate.size):
                found = []
                is_plain = True
                for term in terms:
                    cells = term.cells[at]
                    weights = term.weights[at]
                    is_unknown = (weights != 0) & np.isnan(graph.known[term.name][0, cells])
                    is_plain &= bool((tied[term.name][cells] & (weights == 1))[is_unknown].all())
                    found += [(term.name, cells[is_unknown])] if is_unknown.any() else []
                if found and is_plain:
                    yield plate, at, found

    def _terms(self, total: Plate) -> list[list[Term] | None]:
        """Return each argument's terms, as (instances, cells); None for one that is not linear."""
        random = {other.name for other in self.graph.latent}
        found: list[list[Term] | None] = []
        for argument in total.stochastic.arguments:
            if isinstance(argument, Name) and argument.text in random and argument in total.cells:
                cells = total.cells[argument].reshape(len(total.cells[argument]), -1)
                cells = np.broadcast_to(cells, (total.size, cells.shape[1]))
                found.append([Term(argument.text, cells, np.ones(cells.shape))])
            else:
                form = self.linear.predictor(total, call("sum", argument))
                found.append(list(form.map(lambda array: array[:, None]).terms) if form else None)
        return found

    @cached_property
    def with_lost_slopes(self) -> Masks:
        """The cells to which adding 1 changes their children's parameters by little more than rounding."""
        graph = self.graph
        lost = self.graph.masks()
        if self.starts is None:
            return lost
        forms = [form for plate in self.plates if (form := self._predictor(plate))]
        values = graph.complete(self.starts, {term.name for form in forms for term in form.terms})
        # For each cell, the largest share of a predictor's size that its slope makes up:
        # |w_j| / (|offset| + sum_k |w_k| max |x_k|).
        shares = zeros_by_cell(graph)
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
                lost[name] = (is_huge | is_drowned) & self._read_indirectly[name]
        return lost

    def _predictor(self, plate: Plate) -> Affine | None:
        """Return the linear predictor of a plate's first argument, if JAGS sees through its link."""
        inverse_links = {"dnorm": ("",), "dbern": ("ilogit", "phi"), "dbin": ("ilogit", "phi")}
        for inverse_link in inverse_links.get(plate.family, ()):
            if form := self.linear.predictor(plate, plate.stochastic.arguments[0], inverse_link):
                return form
        return None

    @cached_property
    def _read_indirectly(self) -> Masks:
        """The cells that a child reads through a deterministic node. JAGS needs no slope for others."""
        masks = self.graph.masks()
        for plate in self.graph.plates:
            direct = plate.stochastic.arguments if plate.is_random else ()
            for reference, cells in plate.reads:
                if reference not in direct or reference not in plate.cells:
                    masks[reference.text][cells] = True
        return masks


def _is_probability(plate: Plate, expression: Expression, probabilities: Masks) -> bool:
    """Whether the expression surely lies between 0 and 1, given the cells that do."""
    match expression:
        case Number(value):
            return 0 <= value <= 1
        case Name(name):
            read = [cells for reference, cells in plate.reads if reference == expression]
            return bool(read) and bool(probabilities[name][read[0]].all())
        case Call("*", factors):
            return all(_is_probability(plate, factor, probabilities) for factor in factors)
        case Call("-", (Number(1), other)):
            return _is_probability(plate, other, probabilities)
        case Call(function, _):
            return function in _INTO_UNIT_INTERVAL
