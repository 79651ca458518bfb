"""Which states of a model can be summed out, and what the rest of the package gets from the sum."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.structure.dependencies import densities_with
from jagsbridge.structure.elimination.circuit import CannotSum, Circuit, Evaluation, Symbols, bits
from jagsbridge.structure.elimination.conditional import Conditional, conditionals
from jagsbridge.structure.elimination.eliminate import Round, eliminate, possible_ranges
from jagsbridge.structure.elimination.factors import Factors
from jagsbridge.structure.elimination.tables import MOST_ENTRIES, starts_of
from jagsbridge.structure.elimination.tracing import Ranges, Traced, trace
from jagsbridge.structure.elimination.weights import CONSTANT, SYMBOLIC, is_zero, logarithms

# A count with no upper limit is summed this far above its least value, and further by this multiple of the
# largest observation. That suits detection probabilities from about 0.2.
_LEAST_WIDTH, _WIDTH_PER_COUNT = 24, 2
# A cap is high enough if the count's probability there is below rounding.
_NEGLIGIBLE = 1e-15
# Draws are taken in batches of about this many numbers per array.
_BATCH_NUMBERS = 2**19


class CapTooLow(Exception):
    """At some draw, a count could have been above the values that were summed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Summation:
    graph: Graph
    ranges: dict[str, Ranges]
    # The stochastic instances whose densities the sum replaces, which are numbered in this order.
    plates: list[Plate]
    traced: Traced
    # The factors that are left. Their product is the sum.
    terms: Factors
    rounds: list[Round]
    # For each instance, the states that its density depended on before the data ruled any value out.
    unpruned: Factors

    @property
    def circuit(self) -> Circuit:
        return self.traced.tables.circuit

    @cached_property
    def log_terms(self) -> Symbols:
        """Without their constants."""
        with np.errstate(all="ignore"):
            return logarithms(self.circuit, self.terms.weights)

    @cached_property
    def units(self) -> IntArray:
        """For each instance, the number of its unit: all that states tie it to, as in a site."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        scopes = self.unpruned.scopes
        factors, columns = np.nonzero(scopes)
        size = len(scopes) + scopes.max() + 1
        edges = coo_array(
            (np.ones(len(factors)), (factors, len(scopes) + scopes[factors, columns])), (size, size)
        )
        components = connected_components(edges, directed=False)[1][: len(scopes)]
        return np.asarray(np.unique(components[self.unpruned.origins >= 0], return_inverse=True)[1])

    def log_sums(self, values: Values, groups: IntArray, n_groups: int) -> FloatArray:
        """The log of the sum for groups of units, as (draws, groups). `groups` has each instance's, or -1."""
        from scipy.sparse import csr_array

        of_term = np.where(self.terms.origins >= 0, groups[self.terms.origins], -1)
        is_used = of_term >= 0
        distinct, positions = np.unique(bits(self.log_terms[is_used]), return_inverse=True)
        counts = csr_array(
            (np.ones(len(positions)), (of_term[is_used], positions)), (n_groups, len(distinct))
        )
        constants = np.bincount(of_term[is_used], self.terms.weights[is_used, CONSTANT], n_groups)
        evaluation, parts = self._of_terms, []
        with np.errstate(all="ignore"):
            for n_draws, batch in self._batches(values, evaluation, evaluation.size):
                logs = evaluation.read(evaluation.at(batch, n_draws), distinct.view(float))
                parts.append(np.broadcast_to((counts @ logs).T + constants, (n_draws, n_groups)))
        return np.concatenate(parts)

    def draw(self, values: Values, rng: Generator, scored: bool = False) -> tuple[Values, FloatArray]:
        """The values with the states drawn given them and, if `scored`, each draw's log probability.

        Unless they are `scored`, the values are taken for posterior draws, at which the caps must suffice.
        """
        states, evaluation = self.traced.tables.states, self._of_conditionals
        n_entries = max((found.weights[..., 0].size for found in self._conditionals), default=0)
        parts, scores = [], []
        with np.errstate(all="ignore"):
            for n_draws, batch in self._batches(values, evaluation, max(evaluation.size, n_entries)):
                held, score, is_doubtful = evaluation.at(batch, n_draws), np.zeros(n_draws), False
                digits = np.zeros((len(states.sizes), n_draws), np.min_scalar_type(states.sizes.max()))
                for conditional in self._conditionals:
                    probabilities = conditional.probabilities(evaluation, held)
                    is_doubtful |= bool((probabilities[conditional.is_capped, -1] > _NEGLIGIBLE).any())
                    score += conditional.draw(probabilities, digits, rng, scored)
                if is_doubtful and not scored:
                    self._check_caps(held)
                parts.append(digits)
                scores.append(score)
        digits, drawn = np.concatenate(parts, axis=1), {}
        for name, own in self.ranges.items():
            cells = np.zeros((self.graph.known[name].size, digits.shape[1]), digits.dtype)
            cells[own.cells] = digits[self.traced.states[name]]
            drawn[name] = np.add(cells.T, self._lows[name], order="C")
        return values | drawn, np.concatenate(scores)

    def _check_caps(self, held: FloatArray) -> None:
        """A count is at its cap whenever what is thinned from it is, so that is weighed by its chance.

        A state with few values is not, since too low a cap may be why one of them seems unlikely.
        """
        states = self.traced.tables.states
        starts = starts_of(states.sizes)
        width = sum(len(found.kinds) * found.weights.shape[1] for found in self._conditionals)
        for part in np.array_split(held, min(held.shape[1], 1 + held.shape[1] * width // MOST_ENTRIES), 1):
            known = np.ones((states.sizes.sum(), part.shape[1]))
            for found in self._conditionals:
                chances = found.chances(found.probabilities(self._of_conditionals, part), known, states)
                if (chances[states.are_capped[found.states], -1] > _NEGLIGIBLE).any():
                    raise CapTooLow
                if (n_values := chances.shape[1]) > _LEAST_WIDTH:
                    known[starts[found.states, None] + np.arange(n_values)] = chances

    def rules_out(self, values: Values) -> BoolArray:
        """For each draw, whether the sum leaves out one of its states, other than by a cap."""
        found = is_above_cap = np.zeros(1, dtype=bool)
        for name, own in self.ranges.items():
            states = values[name][:, own.cells]
            found = found | ((states < own.low) | (states > own.high)).any(axis=1)
            is_above_cap = is_above_cap | ((states > own.high) & own.is_capped).any(axis=1)
        return found & ~is_above_cap

    def settles(self, name: str, mask: BoolArray) -> bool:
        """Whether the data leave each of those cells one value."""
        own = self.ranges.get(name)
        return own is not None and bool(np.isin(np.flatnonzero(mask), own.cells[own.low == own.high]).all())

    @property
    def size(self) -> int:
        """The numbers that `log_sums` works out for each draw."""
        return self._of_terms.size

    @property
    def has_caps(self) -> bool:
        return any(own.is_capped.any() for own in self.ranges.values())

    @cached_property
    def _lows(self) -> Values:
        lows = {name: self.graph.known[name].copy() for name in self.ranges}
        for name, own in self.ranges.items():
            lows[name][0, own.cells] = own.low
        return lows

    @cached_property
    def _conditionals(self) -> list[Conditional]:
        return list(conditionals(self.traced.tables.states, self.rounds))

    @cached_property
    def _of_terms(self) -> Evaluation:
        return Evaluation(self.circuit, self.log_terms)

    @cached_property
    def _of_conditionals(self) -> Evaluation:
        weights = (found.weights[..., SYMBOLIC].ravel() for found in self._conditionals)
        return Evaluation(self.circuit, np.concatenate([np.zeros(0), *weights]))

    def _batches(self, values: Values, evaluation: Evaluation, width: int) -> Iterator[tuple[int, Values]]:
        n_draws, step = max(map(len, values.values()), default=1), max(8, _BATCH_NUMBERS // max(1, width))
        for start in range(0, n_draws, step):
            batch = {name: own[start : start + step] if len(own) > 1 else own for name, own in values.items()}
            yield min(step, n_draws - start), self.graph.complete(batch, evaluation.inputs)


def summed_out(
    graph: Graph, names: list[str], widening: int, most_entries: float = MOST_ENTRIES
) -> tuple[Summation | None, dict[str, str]]:
    """The sum over those of the named states that allow one, and for each of the others why not.

    `widening` doubles the ranges of capped counts that many times. No table may exceed `most_entries`.
    """
    reasons: dict[str, str] = {}

    def attempt(chosen: list[str]) -> Summation | None:
        try:
            return _summation(graph, chosen, widening, most_entries) if chosen else None
        except CannotSum as error:
            reasons[chosen[0]] = str(error)
            return None

    with np.errstate(all="ignore"):
        whole = attempt(names)
        if whole or len(names) < 2:
            return whole, reasons
        # A state can go only with its latent children, so these are tried first.
        found, chosen = None, list[str]()
        of_all = reasons.pop(names[0])
        for name in reversed(names):
            if larger := attempt([name, *chosen]):
                found, chosen = larger, [name, *chosen]
    return found, reasons if found else dict.fromkeys(names, of_all)


def _summation(graph: Graph, names: list[str], widening: int, most_entries: float) -> Summation:
    stochastic = [*graph.observed, *graph.parameters]
    concerned = {plate for name in names for plate in densities_with(graph, name, stochastic)}
    plates = [plate for plate in stochastic if plate in concerned]
    counts = (graph.scope(plate).outcome() for plate in graph.observed if plate in concerned)
    largest = max((found.max() for found in counts if (found == np.rint(found)).all()), default=0)
    width = (_LEAST_WIDTH + _WIDTH_PER_COUNT * max(0, largest)) * 2**widening
    ranges = _full_ranges(graph, names, cap=max(0, largest) + width)
    traced = first = trace(graph, ranges, plates, most_entries)
    if first.leaves_values_out:
        raise CannotSum("its range both rises and falls with other states")

    # Tracing again, with only the values that the data allow, spares the sum all the others.
    firsts, lasts = possible_ranges(first.tables.states, first.factors)
    if firsts.any() or (lasts < first.tables.states.sizes - 1).any():
        for name, own in ranges.items():
            low, high = own.low + firsts[first.states[name]], own.low + lasts[first.states[name]]
            is_capped = own.is_capped & (high == own.high)
            high = np.where(is_capped, np.minimum(high, low + width), high)
            ranges[name] = replace(own, low=low, high=high, is_capped=is_capped)
        traced = trace(graph, ranges, plates, most_entries)
    if any((own.is_capped & (own.low == own.high)).any() for own in ranges.values()):
        raise CannotSum("it has no upper limit that can be checked")
    terms, rounds = eliminate(traced.tables, traced.factors)
    if is_zero(terms.weights).any():
        raise CannotSum("no values of it make the data possible")
    return Summation(
        graph=graph,
        ranges=ranges,
        plates=plates,
        traced=traced,
        terms=terms,
        rounds=rounds,
        unpruned=first.factors,
    )


def _full_ranges(graph: Graph, names: list[str], cap: float) -> dict[str, Ranges]:
    """What the priors allow when other states, such as a number of trials, are all lowest or all highest."""
    plates = [plate for plate in graph.parameters if plate.name in names]
    ends, is_capped = {name: graph.known[name].repeat(2, axis=0) for name in names}, graph.masks()
    n_unknown = np.inf
    while n_unknown:
        values, before, n_unknown = graph.complete(ends), n_unknown, 0
        for plate in plates:
            bounds = plate.distribution.bounds(*graph.scope(plate, values).parameters())
            lows, highs = (np.broadcast_to(end, (2, plate.size)) for end in bounds)
            low, high, cells = lows.min(axis=0), highs.max(axis=0), plate.target[:, 0]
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
