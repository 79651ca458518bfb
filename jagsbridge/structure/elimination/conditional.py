"""Draw the states given the other parameters, by going back through the rounds of elimination."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.structure.elimination.circuit import Evaluation, bits
from jagsbridge.structure.elimination.factors import Factors
from jagsbridge.structure.elimination.tables import Supports, ragged, starts_of
from jagsbridge.structure.elimination.weights import Weights, log_weights_at
from jagsbridge.structure.equal_rows import group_rows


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
        self, probabilities: FloatArray, indices: np.ndarray, rng: Generator, scored: bool
    ) -> FloatArray:
        """Draw these states' rows of `indices` in place, given their contexts' rows.

        Returns each draw's log probability if `scored`, and otherwise 0.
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
        if not scored:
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
