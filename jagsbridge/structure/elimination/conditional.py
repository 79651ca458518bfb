"""Draw the states given the other parameters, by going back through the rounds of elimination."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.structure.elimination.circuit import Evaluation, bits
from jagsbridge.structure.elimination.eliminate import Round
from jagsbridge.structure.elimination.tables import States, ragged, starts_of
from jagsbridge.structure.elimination.weights import Weights, evaluated
from jagsbridge.structure.equal_rows import group_rows


@dataclass(frozen=True, eq=False)
class Conditional:
    """The distributions of states that have one number of values, given the states of their contexts."""

    states: IntArray
    contexts: IntArray
    strides: IntArray
    # For each state, where its values of the context begin in `kinds`.
    starts: IntArray
    # For each value of each context, which of the distinct distributions it has.
    kinds: IntArray
    # As (kinds, values, 5).
    weights: Weights
    is_capped: BoolArray

    def probabilities(self, evaluation: Evaluation, held: FloatArray) -> FloatArray:
        """As (kinds, values, draws). They are 0 in a context that is itself impossible."""
        logs = evaluated(evaluation, held, self.weights.reshape(-1, self.weights.shape[2]))
        logs = logs.reshape(*self.weights.shape[:2], -1)
        logs -= np.maximum(logs.max(axis=1, keepdims=True), -np.finfo(float).max)
        shares = np.exp(logs, out=logs)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
        return shares

    def chances(self, probabilities: FloatArray, known: FloatArray, states: States) -> FloatArray:
        """At least each value's probability, as (states, values, draws).

        `known` has the same for every value of every state. A context is no likelier than any part of it.
        """
        owners, positions = ragged(np.diff(self.starts, append=len(self.kinds)))
        contexts = self.contexts[owners]
        digits = positions[:, None] // self.strides[owners] % states.sizes[contexts]
        of_contexts = known[starts_of(states.sizes)[contexts] + digits].min(axis=1, initial=1)
        return np.minimum(np.add.reduceat(probabilities[self.kinds] * of_contexts[:, None], self.starts), 1)

    def draw(self, probabilities: FloatArray, digits: np.ndarray, rng: Generator, scored: bool) -> FloatArray:
        """Fill in these states' rows of `digits`, given their contexts'. If `scored`, the log probability."""
        n_values, n_draws = probabilities.shape[1:]
        # Where each state's distribution begins, for each draw, in the flat probabilities.
        entries = self.starts[:, None]
        for context, stride in zip(self.contexts.T, self.strides.T, strict=True):
            entries = entries + stride[:, None] * digits[context]
        first = (self.kinds * (n_values * n_draws))[entries] + np.arange(n_draws)
        uniform, cumulative = rng.random(first.shape), probabilities.cumsum(axis=1).ravel()
        # A binary search for the number of values whose cumulative probability is below the uniform draw.
        if n_values == 2:
            drawn = (cumulative[first] <= uniform).astype(np.intp)
        else:
            drawn, step = np.zeros(first.shape, np.intp), 1 << (n_values - 1).bit_length()
            while step := step // 2:
                further = np.minimum(drawn + step, n_values - 1)
                drawn = np.where(cumulative[first + (further - 1) * n_draws] <= uniform, further, drawn)
        digits[self.states] = drawn
        if not scored:
            return np.zeros(n_draws)
        return np.asarray(np.log(probabilities.ravel()[first + drawn * n_draws]).sum(axis=0))


def conditionals(states: States, rounds: list[Round]) -> Iterator[Conditional]:
    """In the order in which they can be drawn."""
    for found in reversed(rounds):
        sizes, counts = states.sizes[found.scopes[:, 0]], states.sizes[found.scopes].prod(axis=1)
        owners = ragged(counts)[0]
        for size in np.unique(sizes).tolist():
            is_chosen = sizes == size
            weights, scopes = found.weights[is_chosen[owners]], found.scopes[is_chosen]
            entries = group_rows(*bits(weights).T)[0].reshape(-1, size)
            kinds, firsts = group_rows(*entries.T)
            n_contexts = counts[is_chosen] // size
            contexts = scopes[:, 1 : np.count_nonzero(scopes, axis=1).max()]
            is_capped = np.zeros(len(firsts), dtype=bool)
            is_capped[kinds[np.repeat(states.are_capped[scopes[:, 0]], n_contexts)]] = True
            yield Conditional(
                states=scopes[:, 0],
                contexts=contexts,
                strides=states.strides(contexts),
                starts=starts_of(n_contexts),
                kinds=kinds,
                weights=weights.reshape(-1, size, weights.shape[1])[firsts],
                is_capped=is_capped,
            )
