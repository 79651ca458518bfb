"""Variable elimination for all components at once, and the way back through its rounds to draw the states."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.structure.elimination.circuit import CannotSum, Evaluation, bits
from jagsbridge.structure.elimination.factors import (
    SYMBOLIC,
    Factors,
    Weights,
    is_zero,
    joined,
    log_weights_at,
    multiply,
    reduce_runs,
    sum_runs,
)
from jagsbridge.structure.elimination.tables import WIDTH, Supports, Tables, ragged, starts_of
from jagsbridge.structure.equal_rows import group_rows

# Chains are eliminated from their ends for this many rounds. What is then left of a longer one is halved
# in each round, which costs more arithmetic but far fewer rounds.
_ROUNDS_FROM_THE_ENDS = 24
_MOST_ROUNDS = 200


def possible_ranges(supports: Supports, factors: Factors) -> tuple[IntArray, IntArray]:
    """Return each state's first and last index that every factor allows (arc consistency)."""
    grid = supports.grid(factors.scopes)
    starts = starts_of(supports.sizes)
    # A slot is one value of one state, and a pair is a slot in one factor. A value is ruled out when some
    # factor has no nonzero entry left with it, and that may rule out more entries.
    slots = starts[grid.scopes][grid.owners] + grid.indices
    own_starts = starts_of(supports.sizes[grid.scopes].ravel()).reshape(grid.scopes.shape)
    pairs = own_starts[grid.owners] + grid.indices
    slot_of_pair = np.zeros(supports.sizes[grid.scopes].sum(), np.intp)
    slot_of_pair[pairs] = slots
    is_allowed = np.ones(supports.sizes.sum(), dtype=bool)
    slots = slots[~is_zero(factors.weights)]
    pairs = pairs[~is_zero(factors.weights)]
    while True:
        is_supported = np.zeros(len(slot_of_pair), dtype=bool)
        is_supported[pairs] = True
        is_allowed[slot_of_pair[~is_supported]] = False
        if not np.logical_or.reduceat(is_allowed, starts).all():
            raise CannotSum("no values of it make the data possible")
        is_left = is_allowed[slots].all(axis=1)
        if is_left.all():
            break
        slots = slots[is_left]
        pairs = pairs[is_left]
    positions = ragged(supports.sizes)[1]
    first = np.minimum.reduceat(np.where(is_allowed, positions, positions.max()), starts)
    return first, np.maximum.reduceat(np.where(is_allowed, positions, 0), starts)


def eliminate(tables: Tables, factors: Factors) -> tuple[Factors, list[Factors]]:
    """Sum out every state. Return the factors that are left, and the products that each round summed.

    A product's scope has the state that was summed first, and then its context: the states still left.
    """
    supports = tables.supports
    finished = []
    rounds: list[Factors] = []
    while True:
        has_states = factors.scopes[:, 0] > 0
        finished.append(factors.take(supports, ~has_states))
        if not has_states.any():
            return joined(finished), rounds
        if len(rounds) == _MOST_ROUNDS:
            raise CannotSum(f"its sum would take more than {_MOST_ROUNDS} rounds")
        factors = factors.take(supports, has_states)
        scopes = _next_states(factors.scopes, supports.are_capped, len(rounds) >= _ROUNDS_FROM_THE_ENDS)
        products, others = _products(tables, factors, scopes)
        factors = joined([others, _sum_first_state(tables, products)])
        rounds.append(products)


def _next_states(scopes: IntArray, are_capped: BoolArray, may_halve: bool) -> IntArray:
    """Choose states with the fewest neighbours and no common factor, as rows of (state, *neighbours)."""
    wide = scopes[scopes[:, 1] > 0]
    n_states = len(are_capped)
    keys = np.unique(wide[:, :, None] * n_states + wide[:, None, :])
    state, neighbour = np.divmod(keys, n_states)
    is_edge = (state != neighbour) & (state > 0) & (neighbour > 0)
    state = state[is_edge]
    neighbour = neighbour[is_edge]
    is_live: BoolArray = np.bincount(scopes.ravel(), minlength=n_states) > 0
    is_live[0] = False
    # A capped count goes before its parents, so that its cap is checked at each of their values.
    is_live[state[are_capped[neighbour] & (state < neighbour)]] = False
    degrees = np.bincount(state, minlength=n_states)
    most = max(degrees[is_live].min(), 2 if may_halve else 1)
    if most >= WIDTH:
        raise CannotSum("too many of its cells depend on one another")
    # Among equals a child goes before its parent; or, to halve a chain, they go in any order.
    later = pd.util.hash_array(np.arange(n_states)).argsort() if may_halve else -np.arange(n_states)
    ranks = degrees * n_states + later
    is_chosen = is_live & (degrees <= most)
    is_outranked = is_live[neighbour] & (ranks[neighbour] < ranks[state])
    is_chosen[state[is_outranked]] = False
    chosen = np.flatnonzero(is_chosen)
    found = np.zeros((len(chosen), WIDTH), np.intp)
    found[:, 0] = chosen
    rows, columns = ragged(degrees[chosen])
    # The edges are in rising order, and a scope is in falling order.
    found[rows, degrees[chosen][rows] - columns] = neighbour[is_chosen[state]]
    return found


def _products(tables: Tables, factors: Factors, scopes: IntArray) -> tuple[Factors, Factors]:
    """Multiply the factors of each scope's first state. Return the products, and the other factors."""
    supports = tables.supports
    grid = supports.grid(scopes)
    row_of_state = np.full(len(supports.sizes), -1)
    row_of_state[scopes[:, 0]] = np.arange(len(scopes))
    rows = row_of_state[factors.scopes].max(axis=1)
    sizes = supports.sizes[factors.scopes].prod(axis=1)
    # In one order whatever the order of the data, so that components with equal factors share a product.
    used = np.flatnonzero(rows >= 0)
    last_entries = factors.weights[(sizes.cumsum() - 1)[used]]
    used = used[np.lexsort((*bits(last_entries[:, SYMBOLIC]).T, rows[used]))]
    n_factors = np.bincount(rows[used], minlength=len(scopes))
    supports.check_size(int(n_factors @ grid.counts))
    strides = grid.strides_of(factors.scopes[used], rows[used])

    # One item for each entry of the grid and each factor of that entry's table.
    entries, positions = ragged(n_factors[grid.owners])
    of_item = starts_of(n_factors)[grid.owners[entries]] + positions
    items = starts_of(sizes)[used][of_item] + (grid.indices[entries] * strides[of_item]).sum(axis=1)
    weights = reduce_runs(partial(multiply, tables.circuit), factors.weights[items], n_factors[grid.owners])
    origins = np.maximum.reduceat(factors.origins[used], starts_of(n_factors))
    return Factors(scopes, weights, origins), factors.take(supports, rows < 0)


def _sum_first_state(tables: Tables, products: Factors) -> Factors:
    """Sum each factor over the first state of its scope, whose values are consecutive entries."""
    sizes = tables.supports.sizes[products.scopes]
    totals = sum_runs(tables.circuit, products.weights, np.repeat(sizes[:, 0], sizes[:, 1:].prod(axis=1)))
    return Factors(np.pad(products.scopes[:, 1:], ((0, 0), (0, 1))), totals, products.origins)


@dataclass(frozen=True, eq=False)
class ConditionalStates:
    """The distributions of some states with equally many values, given the states of their contexts."""

    # The numbers of the states, and of the states in the context of each.
    states: IntArray
    contexts: IntArray
    strides: IntArray
    # For each state, where its values of the context begin in `distributions`.
    starts: IntArray
    # For each value of each context, which of the distinct distributions it has.
    distributions: IntArray
    # As (distributions, values, 5).
    weights: Weights
    # For each distribution, whether it is a capped count's.
    is_capped: BoolArray

    def probabilities(self, evaluation: Evaluation, node_values: FloatArray) -> FloatArray:
        """Return probabilities as (distributions, values, draws). They are 0 in an impossible context."""
        logs = log_weights_at(evaluation, node_values, self.weights.reshape(-1, self.weights.shape[2]))
        logs = logs.reshape(*self.weights.shape[:2], -1)
        logs -= np.maximum(logs.max(axis=1, keepdims=True), -np.finfo(float).max)
        shares = np.exp(logs, out=logs)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
        return shares

    def marginal_bounds(self, probabilities: FloatArray, known: FloatArray, supports: Supports) -> FloatArray:
        """Return an upper bound on each value's marginal probability, as (states, values, draws).

        `known` has the same for every value of every state. A context is no likelier than any part of it.
        """
        owners, positions = ragged(np.diff(self.starts, append=len(self.distributions)))
        contexts = self.contexts[owners]
        indices = positions[:, None] // self.strides[owners] % supports.sizes[contexts]
        of_contexts = known[starts_of(supports.sizes)[contexts] + indices].min(axis=1, initial=1)
        joint = probabilities[self.distributions] * of_contexts[:, None]
        return np.minimum(np.add.reduceat(joint, self.starts), 1)

    def draw(
        self, probabilities: FloatArray, indices: np.ndarray, rng: Generator, with_log_probability: bool
    ) -> FloatArray:
        """Draw these states' rows of `indices` in place, given their contexts' rows.

        Returns each draw's log probability if `with_log_probability`, and otherwise 0.
        """
        n_values, n_draws = probabilities.shape[1:]
        # Where each state's distribution begins, for each draw, in the flat probabilities.
        entries = self.starts[:, None]
        for context, stride in zip(self.contexts.T, self.strides.T, strict=True):
            entries = entries + stride[:, None] * indices[context]
        first = (self.distributions * (n_values * n_draws))[entries] + np.arange(n_draws)
        uniform = rng.random(first.shape)
        cumulative = probabilities.cumsum(axis=1).ravel()
        # A binary search for the number of values whose cumulative probability is below the uniform draw.
        if n_values == 2:
            drawn = (cumulative[first] <= uniform).astype(np.intp)
        else:
            drawn = np.zeros(first.shape, np.intp)
            step = 1 << (n_values - 1).bit_length()
            while step := step // 2:
                further = np.minimum(drawn + step, n_values - 1)
                drawn = np.where(cumulative[first + (further - 1) * n_draws] <= uniform, further, drawn)
        indices[self.states] = drawn
        if not with_log_probability:
            return np.zeros(n_draws)
        return np.asarray(np.log(probabilities.ravel()[first + drawn * n_draws]).sum(axis=0))


def conditionals(supports: Supports, rounds: list[Factors]) -> Iterator[ConditionalStates]:
    """Yield the conditional distributions of the states in the order of drawing: the last round first."""
    for products in reversed(rounds):
        sizes = supports.sizes[products.scopes[:, 0]]
        for size in np.unique(sizes).tolist():
            own = products.take(supports, sizes == size)
            entries = group_rows(*bits(own.weights).T)[0].reshape(-1, size)
            distributions, firsts = group_rows(*entries.T)
            states = own.scopes[:, 0]
            contexts = own.scopes[:, 1 : np.count_nonzero(own.scopes, axis=1).max()]
            n_contexts = supports.sizes[contexts].prod(axis=1)
            is_capped = np.zeros(len(firsts), dtype=bool)
            is_capped[distributions[np.repeat(supports.are_capped[states], n_contexts)]] = True
            yield ConditionalStates(
                states=states,
                contexts=contexts,
                strides=supports.strides(contexts),
                starts=starts_of(n_contexts),
                distributions=distributions,
                weights=own.weights.reshape(-1, size, own.weights.shape[1])[firsts],
                is_capped=is_capped,
            )
