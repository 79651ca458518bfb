"""Sum out those of a model's states that allow it, evaluate the sum, and draw the states again."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.structure.dependencies import densities_with, links
from jagsbridge.structure.elimination.circuit import CannotSum, Circuit, Evaluation, Symbols, bits
from jagsbridge.structure.elimination.eliminate import (
    ConditionalStates,
    conditionals,
    eliminate,
    possible_ranges,
)
from jagsbridge.structure.elimination.factors import CONSTANT, SYMBOLIC, Factors, is_zero, logarithms
from jagsbridge.structure.elimination.tables import MOST_ENTRIES, starts_of
from jagsbridge.structure.elimination.tracing import Ranges, Traced, trace

# A count with no upper limit is summed this far above its least value, and further by this multiple of the
# largest observation. That suits detection probabilities from about 0.2.
_LEAST_WIDTH = 24
_WIDTH_PER_COUNT = 2
# A cap is high enough if the count's probability there is below rounding.
_NEGLIGIBLE = 1e-15
# Draws are taken in batches of about this many numbers per array.
_BATCH_NUMBERS = 2**19


class CapTooLow(Exception):
    """At some draw, a count could have been above the values that were summed."""


@dataclass(frozen=True, eq=False)
class Summation:
    """A model's likelihood with some states summed out, as a function of its other parameters."""

    graph: Graph
    ranges: dict[str, Ranges]
    # The stochastic instances whose densities the sum replaces, which are numbered in this order.
    plates: list[Plate]
    traced: Traced
    # The factors that are left. Their product is the sum.
    terms: Factors
    # The products that each round of `eliminate` summed, from which the states are drawn.
    rounds: list[Factors]
    # The factors from before the data ruled any value out, whose scopes define the components.
    unpruned: Factors

    @property
    def circuit(self) -> Circuit:
        return self.traced.tables.circuit

    @cached_property
    def log_terms(self) -> Symbols:
        """The symbols of the logarithms of `terms`, without their constants."""
        with np.errstate(all="ignore"):
            return logarithms(self.circuit, self.terms.weights)

    @cached_property
    def components(self) -> IntArray:
        """For each instance, the number of its component."""
        from scipy.sparse.csgraph import connected_components

        scopes = self.unpruned.scopes
        factors, columns = np.nonzero(scopes)
        size = len(scopes) + scopes.max() + 1
        edges = links(factors, len(scopes) + scopes[factors, columns], (size, size))
        components = connected_components(edges, directed=False)[1][: len(scopes)]
        return np.asarray(np.unique(components[self.unpruned.origins >= 0], return_inverse=True)[1])

    @np.errstate(all="ignore")
    def log_sums(self, values: Values, groups: IntArray, n_groups: int) -> FloatArray:
        """Compute the log likelihood of groups of components, as (draws, groups).

        `groups` has the group of each instance, or -1 to leave it out.
        """
        of_term = np.where(self.terms.origins >= 0, groups[self.terms.origins], -1)
        is_used = of_term >= 0
        of_used = of_term[is_used]
        distinct, positions = np.unique(bits(self.log_terms[is_used]), return_inverse=True)
        counts = csr_array((np.ones(len(positions)), (of_used, positions)), (n_groups, len(distinct)))
        constants = np.bincount(of_used, self.terms.weights[is_used, CONSTANT], n_groups)
        evaluation = self._term_evaluation
        parts = []
        for n_draws, batch in self._batches(values, evaluation, evaluation.size):
            logs = evaluation.read(evaluation.at(batch, n_draws), distinct.view(float))
            parts.append(np.broadcast_to((counts @ logs).T + constants, (n_draws, n_groups)))
        return np.concatenate(parts)

    @np.errstate(all="ignore")
    def draw(
        self, values: Values, rng: Generator, with_log_probability: bool = False
    ) -> tuple[Values, FloatArray]:
        """Draw the states given the values. Return both together, and if asked their log probabilities.

        Without those, the values are taken for posterior draws, at which the caps must suffice.
        """
        sizes = self.traced.tables.supports.sizes
        evaluation = self._conditional_evaluation
        n_entries = max((found.weights[..., 0].size for found in self._conditionals), default=0)
        parts = []
        scores = []
        for n_draws, batch in self._batches(values, evaluation, max(evaluation.size, n_entries)):
            node_values = evaluation.at(batch, n_draws)
            indices = np.zeros((len(sizes), n_draws), np.min_scalar_type(sizes.max()))
            score = np.zeros(n_draws)
            may_reach_cap = False
            for conditional in self._conditionals:
                probabilities = conditional.probabilities(evaluation, node_values)
                may_reach_cap |= bool((probabilities[conditional.is_capped, -1] > _NEGLIGIBLE).any())
                score += conditional.draw(probabilities, indices, rng, with_log_probability)
            if may_reach_cap and not with_log_probability:
                self._check_caps(node_values)
            parts.append(indices)
            scores.append(score)
        return values | self._values_at(np.concatenate(parts, axis=1)), np.concatenate(scores)

    def _values_at(self, indices: np.ndarray) -> Values:
        """Turn the states' indices, as (states, draws), into draws of their whole variables."""
        drawn = {}
        for name, own in self.ranges.items():
            lows = self.graph.known[name].copy()
            lows[0, own.cells] = own.low
            above = np.zeros((lows.size, indices.shape[1]), indices.dtype)
            above[own.cells] = indices[self.traced.state_numbers[name]]
            drawn[name] = np.add(above.T, lows, order="C")
        return drawn

    def _check_caps(self, node_values: FloatArray) -> None:
        """Raise CapTooLow if a count's marginal probability at its cap may not be negligible.

        A count is at its cap whenever what is thinned from it is, so that context is weighed by its own
        probability. A state with few values is not, since a low cap may be why one of them seems unlikely.
        """
        supports = self.traced.tables.supports
        starts = starts_of(supports.sizes)
        n_draws = node_values.shape[1]
        width = sum(len(found.distributions) * found.weights.shape[1] for found in self._conditionals)
        for part in np.array_split(node_values, min(n_draws, 1 + n_draws * width // MOST_ENTRIES), axis=1):
            known = np.ones((supports.sizes.sum(), part.shape[1]))
            for conditional in self._conditionals:
                probabilities = conditional.probabilities(self._conditional_evaluation, part)
                bounds = conditional.marginal_bounds(probabilities, known, supports)
                if (bounds[supports.are_capped[conditional.states], -1] > _NEGLIGIBLE).any():
                    raise CapTooLow
                if (n_values := bounds.shape[1]) > _LEAST_WIDTH:
                    known[starts[conditional.states, None] + np.arange(n_values)] = bounds

    def rules_out(self, values: Values) -> BoolArray:
        """Flag the draws in which a state has a value that the sum leaves out, other than by a cap."""
        found = is_above_cap = np.zeros(1, dtype=bool)
        for name, own in self.ranges.items():
            drawn = values[name][:, own.cells]
            found = found | ((drawn < own.low) | (drawn > own.high)).any(axis=1)
            is_above_cap = is_above_cap | ((drawn > own.high) & own.is_capped).any(axis=1)
        return found & ~is_above_cap

    def settles(self, name: str, mask: BoolArray) -> bool:
        """Whether the data leave only one value to each flagged cell of the variable."""
        own = self.ranges.get(name)
        return own is not None and bool(np.isin(np.flatnonzero(mask), own.cells[own.low == own.high]).all())

    @property
    def size(self) -> int:
        """How many nodes `log_sums` computes for each draw."""
        return self._term_evaluation.size

    @property
    def has_caps(self) -> bool:
        return any(own.is_capped.any() for own in self.ranges.values())

    @cached_property
    def _conditionals(self) -> list[ConditionalStates]:
        return list(conditionals(self.traced.tables.supports, self.rounds))

    @cached_property
    def _term_evaluation(self) -> Evaluation:
        return Evaluation(self.circuit, self.log_terms)

    @cached_property
    def _conditional_evaluation(self) -> Evaluation:
        weights = (found.weights[..., SYMBOLIC].ravel() for found in self._conditionals)
        return Evaluation(self.circuit, np.concatenate([np.zeros(0), *weights]))

    def _batches(self, values: Values, evaluation: Evaluation, width: int) -> Iterator[tuple[int, Values]]:
        n_draws = max(map(len, values.values()), default=1)
        step = max(8, _BATCH_NUMBERS // max(1, width))
        for start in range(0, n_draws, step):
            batch = {name: own[start : start + step] if len(own) > 1 else own for name, own in values.items()}
            yield min(step, n_draws - start), self.graph.complete(batch, evaluation.inputs)


@np.errstate(all="ignore")
def summed_out(
    graph: Graph, names: list[str], n_doublings: int, most_entries: float = MOST_ENTRIES
) -> tuple[Summation | None, dict[str, str]]:
    """Sum out those of the named variables that allow it. Return the sum, and for each other one why not.

    `n_doublings` doubles the ranges of capped counts that many times. No table may exceed `most_entries`.
    """
    reasons: dict[str, str] = {}

    def attempt(chosen: list[str]) -> Summation | None:
        try:
            return _summation(graph, chosen, n_doublings, most_entries) if chosen else None
        except CannotSum as error:
            reasons[chosen[0]] = str(error)
            return None

    found = attempt(names)
    if found or len(names) < 2:
        return found, reasons
    # A variable can be summed out only with its latent children, so these are tried first.
    chosen: list[str] = []
    of_all = reasons.pop(names[0])
    for name in reversed(names):
        if larger := attempt([name, *chosen]):
            found = larger
            chosen.insert(0, name)
    return found, reasons if found else dict.fromkeys(names, of_all)


def _summation(graph: Graph, names: list[str], n_doublings: int, most_entries: float) -> Summation:
    """Sum out all the named variables, or raise CannotSum."""
    stochastic = [*graph.observed, *graph.parameters]
    concerned = {plate for name in names for plate in densities_with(graph, name, stochastic)}
    plates = [plate for plate in stochastic if plate in concerned]
    counts = (graph.scope(plate).outcome() for plate in graph.observed if plate in concerned)
    largest = max([0, *(found.max() for found in counts if (found == np.rint(found)).all())])
    width = (_LEAST_WIDTH + _WIDTH_PER_COUNT * largest) * 2**n_doublings

    ranges = _full_ranges(graph, names, cap=largest + width)
    traced = unpruned = trace(graph, ranges, plates, most_entries)
    if unpruned.leaves_values_out:
        raise CannotSum("its range both rises and falls with other states")
    # Tracing again, with only the values that the data allow, spares the sum all the others.
    if pruned := _pruned_ranges(ranges, unpruned, width):
        ranges = pruned
        traced = trace(graph, ranges, plates, most_entries)
    if any((own.is_capped & (own.low == own.high)).any() for own in ranges.values()):
        raise CannotSum("it has no upper limit that can be checked")
    terms, rounds = eliminate(traced.tables, traced.factors)
    if is_zero(terms.weights).any():
        raise CannotSum("no values of it make the data possible")
    return Summation(graph, ranges, plates, traced, terms, rounds, unpruned.factors)


def _pruned_ranges(ranges: dict[str, Ranges], traced: Traced, width: float) -> dict[str, Ranges] | None:
    """Cut the ranges to the values that the data allow, and caps to `width`; None if they allow all."""
    firsts, lasts = possible_ranges(traced.tables.supports, traced.factors)
    if (lasts - firsts + 1 == traced.tables.supports.sizes).all():
        return None
    pruned = {}
    for name, own in ranges.items():
        states = traced.state_numbers[name]
        low, high = own.low + firsts[states], own.low + lasts[states]
        is_capped = own.is_capped & (high == own.high)
        high = np.where(is_capped, np.minimum(high, low + width), high)
        pruned[name] = Ranges(own.cells, low, high, is_capped)
    return pruned


def _full_ranges(graph: Graph, names: list[str], cap: float) -> dict[str, Ranges]:
    """Return what the priors allow when parent states, such as a number of trials, are lowest or highest."""
    plates = [plate for plate in graph.parameters if plate.name in names]
    ends = {name: graph.known[name].repeat(2, axis=0) for name in names}
    is_capped = graph.masks()
    n_unknown = np.inf
    while n_unknown:
        values = graph.complete(ends)
        before = n_unknown
        n_unknown = 0
        for plate in plates:
            bounds = plate.distribution.bounds(*graph.scope(plate, values).parameters())
            lows, highs = (np.broadcast_to(end, (2, plate.size)) for end in bounds)
            low, high = lows.min(axis=0), highs.max(axis=0)
            cells = plate.target[:, 0]
            is_capped[plate.name][cells] = np.isinf(high)
            ends[plate.name][:, cells] = low, np.where(np.isinf(high), cap, np.maximum(low, high))
            n_unknown += int(np.isnan(low + high).sum())
        if n_unknown == before:
            raise CannotSum("its range depends on a parameter")
    return {
        name: Ranges(cells, ends[name][0, cells], ends[name][1, cells], is_capped[name][cells])
        for name, cells in graph.parameter_cells.items()
        if name in names
    }
