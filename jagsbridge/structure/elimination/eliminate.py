"""Variable elimination on factors, for all units at once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jagsbridge.arrays import BoolArray, IntArray
from jagsbridge.structure.elimination.circuit import CannotSum, bits
from jagsbridge.structure.elimination.factors import Factors, joined
from jagsbridge.structure.elimination.tables import WIDTH, States, Tables, ragged, starts_of
from jagsbridge.structure.elimination.weights import SYMBOLIC, Weights, is_zero, products, sums

# Chains are eliminated from their ends for this many rounds. What is then left of a longer one is halved
# in each round, which costs more arithmetic but far fewer rounds.
_ROUNDS_FROM_THE_ENDS = 24
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class Round:
    """States that were summed out together, each with its weights given the states that were then left."""

    # Each state first, and then its context.
    scopes: IntArray
    weights: Weights


def possible_ranges(states: States, factors: Factors) -> tuple[IntArray, IntArray]:
    """For each state, the first and last position in its range that every factor allows (arc consistency)."""
    grid, starts = states.grid(factors.scopes), starts_of(states.sizes)
    # Each value of each state has a slot, and each entry names one for each state of its scope.
    slots = starts[grid.scopes][grid.owners] + grid.digits
    own_starts = starts_of(states.sizes[grid.scopes].ravel()).reshape(grid.scopes.shape)
    pairs = own_starts[grid.owners] + grid.digits
    slot_of_pair = np.zeros(states.sizes[grid.scopes].sum(), np.intp)
    slot_of_pair[pairs] = slots
    is_allowed = np.ones(states.sizes.sum(), dtype=bool)
    slots, pairs = slots[~is_zero(factors.weights)], pairs[~is_zero(factors.weights)]
    while True:
        is_supported = np.zeros(len(slot_of_pair), dtype=bool)
        is_supported[pairs] = True
        is_allowed[slot_of_pair[~is_supported]] = False
        if not np.logical_or.reduceat(is_allowed, starts).all():
            raise CannotSum("no values of it make the data possible")
        is_left = is_allowed[slots].all(axis=1)
        if is_left.all():
            break
        slots, pairs = slots[is_left], pairs[is_left]
    positions = ragged(states.sizes)[1]
    first = np.minimum.reduceat(np.where(is_allowed, positions, positions.max()), starts)
    return first, np.maximum.reduceat(np.where(is_allowed, positions, 0), starts)


def eliminate(tables: Tables, factors: Factors) -> tuple[Factors, list[Round]]:
    """The factors that are left, which depend on no state, and the rounds that led to them."""
    finished, rounds = [], list[Round]()
    while True:
        is_open = factors.scopes[:, 0] > 0
        finished.append(factors.take(tables.states, ~is_open))
        if not is_open.any():
            return joined(finished), rounds
        if len(rounds) == _MOST_ROUNDS:
            raise CannotSum(f"its sum would take more than {_MOST_ROUNDS} rounds")
        factors = factors.take(tables.states, is_open)
        scopes = _next_states(factors.scopes, tables.states.are_capped, len(rounds) >= _ROUNDS_FROM_THE_ENDS)
        factors, weights = _sum_out(tables, factors, scopes)
        rounds.append(Round(scopes, weights))


def _next_states(scopes: IntArray, are_capped: BoolArray, may_halve: bool) -> IntArray:
    """States that have the fewest neighbours and share no factor, each followed by its neighbours."""
    wide, n_states = scopes[scopes[:, 1] > 0], len(are_capped)
    keys = np.unique(wide[:, :, None] * n_states + wide[:, None, :])
    state, neighbour = np.divmod(keys, n_states)
    is_edge = (state != neighbour) & (state > 0) & (neighbour > 0)
    state, neighbour = state[is_edge], neighbour[is_edge]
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


def _sum_out(tables: Tables, factors: Factors, scopes: IntArray) -> tuple[Factors, Weights]:
    """The factors without the first state of each scope, and the products that were summed."""
    states, grid = tables.states, tables.states.grid(scopes)
    row_of_state = np.full(len(states.sizes), -1)
    row_of_state[scopes[:, 0]] = np.arange(len(scopes))
    rows = row_of_state[factors.scopes].max(axis=1)
    sizes = states.sizes[factors.scopes].prod(axis=1)
    # In one order whatever the order of the data, so that units with the same factors share their product.
    used = np.flatnonzero(rows >= 0)
    last_entries = factors.weights[(sizes.cumsum() - 1)[used]]
    used = used[np.lexsort((*bits(last_entries[:, SYMBOLIC]).T, rows[used]))]
    n_factors = np.bincount(rows[used], minlength=len(scopes))
    states.check_size(int(n_factors @ grid.counts))
    strides = grid.strides_of(factors.scopes[used], rows[used])

    # One item for each entry of the grid and each factor of that entry's table.
    entries, positions = ragged(n_factors[grid.owners])
    of_item = starts_of(n_factors)[grid.owners[entries]] + positions
    items = starts_of(sizes)[used][of_item] + (grid.digits[entries] * strides[of_item]).sum(axis=1)
    weights = products(tables.circuit, factors.weights[items], n_factors[grid.owners])

    own_sizes = states.sizes[scopes[:, 0]]
    totals = sums(tables.circuit, weights, np.repeat(own_sizes, grid.counts // own_sizes))
    origins = np.maximum.reduceat(factors.origins[used], starts_of(n_factors))
    messages = Factors(np.pad(scopes[:, 1:], ((0, 0), (0, 1))), totals, origins)
    return joined([factors.take(states, rows < 0), messages]), weights
