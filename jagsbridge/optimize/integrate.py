"""Integrate out latent nodes that have one child and a closed form. They are drawn afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, Values
from jagsbridge.bugs.tree import Number, Stochastic, call, names_in
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.builtins.multivariate import interval_ends
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.optimize.formulas import (
    LEAST_LOG_DIFFERENCE,
    LEAST_LOG_TAIL,
    has_upper_tail,
    probability_between,
)
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.plan.samplers.children import Children


@dataclass(frozen=True, eq=False)
class _Pair:
    """Latent nodes and their only children, instance by instance."""

    parent: Plate
    child: Plate


@dataclass(frozen=True, eq=False)
class _Redraw:
    """Draws the latent nodes of some pairs, given the other parameters."""

    graph: Graph
    pairs: list[_Pair]
    # Gives a pair's draws, and their log probabilities if they are wanted.
    conditional: Callable[[Graph, _Pair, Values, Generator, int, bool], tuple[FloatArray, FloatArray]]

    def draw(
        self, values: Values, rng: Generator, with_log_probability: bool = False
    ) -> tuple[Values, FloatArray]:
        name = self.pairs[0].parent.name
        n_draws = max(map(len, values.values()), default=1)
        plates = [plate for pair in self.pairs for plate in (pair.parent, pair.child)]
        given = self.graph.complete(values, inputs_to(plates))
        held = self.graph.known[name].repeat(n_draws, axis=0)
        scores = np.zeros(n_draws)
        for pair in self.pairs:
            with np.errstate(all="ignore"):
                held[:, pair.parent.target[:, 0]], own = self.conditional(
                    self.graph, pair, given, rng, n_draws, with_log_probability
                )
            scores += own.sum(axis=1)
        return values | {name: held}, scores

    def rules_out(self, values: Values) -> BoolArray:
        return np.zeros(1, dtype=bool)


def _pairs(graph: Graph, name: str, family: str, position: int) -> list[_Pair]:
    """Pair each latent cell of the variable with its one child, which has it as that argument.

    Return nothing unless every cell has just one child, and of that family.
    """
    if len(graph.parameter_cells) == 1:
        # JAGS would be left with nothing to sample.
        return []
    is_latent = graph.masks(graph.parameters)[name]
    n_reads = np.zeros(graph.known[name].size)
    pairs = []
    for plate in select(graph.plates, graph.informative):
        for reference, cells in plate.reads:
            if reference.text != name or not is_latent[cells].any():
                continue
            if not plate.is_random or plate.family != family or reference not in plate.cells:
                return []
            relation = plate.stochastic
            others = (*relation.arguments[:position], *relation.arguments[position + 1 :])
            if (
                relation.arguments[position] != reference
                or relation.bounds_letter
                or name in names_in(*others)
            ):
                return []
            read = np.broadcast_to(cells[:, 0], plate.size)
            np.add.at(n_reads, read, 1)
            for prior in (prior for prior in graph.parameters if prior.name == name):
                instances = graph.instances_by_cell(prior)
                if (is_linked := instances[read] >= 0).any():
                    pairs.append(_Pair(prior.take(instances[read][is_linked]), plate.take(is_linked)))
    is_bounded = any(pair.parent.stochastic.bounds_letter for pair in pairs)
    return pairs if (n_reads[is_latent] == 1).all() and not is_bounded else []


def _draft_without(plan: Plan, pairs: list[_Pair], redraw: _Redraw) -> Draft:
    draft = Draft(plan, Kind.INTEGRATE)
    draft.conditional_draw = redraw
    draft.outputs = {name: cells for name, cells in plan.outputs.items() if name != pairs[0].parent.name}
    for pair in pairs:
        draft.remove(pair.parent)
        draft.remove(pair.child)
    return draft


def integrate_thinned(plan: Plan) -> Plan:
    """Integrate out Poisson counts that have one binomial child.

    If N ~ dpois(m) and y ~ dbin(p, N), then y ~ dpois(m p), and N - y ~ dpois(m (1 - p)).
    """
    graph = plan.graph
    for name in graph.parameter_cells:
        is_poisson = all(plate.family == "dpois" for plate in graph.priors_of(name))
        if not is_poisson or not (pairs := _pairs(graph, name, "dbin", 1)):
            continue
        draft = _draft_without(plan, pairs, _Redraw(graph, pairs, _missed_counts))
        for parent, child in ((pair.parent, pair.child) for pair in pairs):
            mean, chance = (draft.borrowed(plate, plate.stochastic.arguments[0]) for plate in (parent, child))
            if not Children(graph).is_probability(child, child.stochastic.arguments[0]):
                # No trials say nothing, but keep the probability within its range.
                none = draft.column(f"{child.name}.none", np.zeros(child.size))
                draft.add(child.size, Stochastic(none, "dbin", (chance, Number(0)), line=child.relation.line))
            target = draft.cell(child.name, child.target[:, 0])
            draft.add(
                child.size, Stochastic(target, "dpois", (call("*", mean, chance),), line=child.relation.line)
            )
        draft.notes.append(f"Integrated out {name}, which leaves {pairs[0].child.name} Poisson.")
        return draft.finish()
    return plan


def _missed_counts(
    graph: Graph, pair: _Pair, values: Values, rng: Generator, n_draws: int, with_log_probability: bool
) -> tuple[FloatArray, FloatArray]:
    """Draw each count as the number seen, plus a Poisson number missed."""
    child = graph.scope(pair.child, values)
    poisson = DISTRIBUTIONS["dpois"]
    [mean] = graph.scope(pair.parent, values).parameters()[0]
    chance = child.parameters()[0][0]
    arguments = [mean * (1 - chance)]
    missed = poisson.draw(rng, (n_draws, pair.child.size), arguments)
    return child.outcome() + missed, poisson.log_density(
        missed, arguments
    ) if with_log_probability else np.zeros((1, 1))


def integrate_censored(plan: Plan) -> Plan:
    """Replace each value that only an observed `dinterval` reads by the probability of its interval."""
    graph = plan.graph
    for name in graph.parameter_cells if any(plate.distribution.censors for plate in graph.observed) else ():
        priors = [plate.distribution for plate in graph.priors_of(name)]
        is_smooth = all(prior.can_be_truncated and not prior.discrete for prior in priors)
        pairs = _pairs(graph, name, "dinterval", 0) if is_smooth else []
        if not pairs or any(np.isnan(_interval(graph, pair)).any() for pair in pairs):
            continue
        draft = _draft_without(plan, pairs, _Redraw(graph, pairs, _censored_values))
        for pair in pairs:
            _observe_intervals(draft, pair.parent, *_interval(graph, pair))
        draft.is_cut_off = partial(_has_outliers, graph, pairs)
        count = sum(pair.parent.size for pair in pairs)
        draft.notes.append(f"Integrated out the {count:,} censored values of {name}.")
        return draft.finish()
    return plan


def _interval(graph: Graph, pair: _Pair) -> FloatArray:
    """Return the ends of each value's interval as (2, instances), NaN unless the data fix them."""
    scope = graph.scope(pair.child)
    ends = interval_ends(scope.outcome(), scope.parameters()[0][1])
    return np.array([np.broadcast_to(end[0], pair.child.size) for end in ends])


def _has_outliers(graph: Graph, pairs: list[_Pair], values: Values) -> bool:
    """Whether some interval's probability is so small that its formula may round to 0."""
    for pair in pairs:
        plate = pair.parent
        (low, high) = _interval(graph, pair)
        arguments = graph.scope(plate, graph.complete(values, inputs_to([plate]))).parameters()[0]
        is_difference = np.isfinite(low) & (np.isfinite(high) | (not has_upper_tail(plate.family)))
        least = np.where(is_difference, LEAST_LOG_DIFFERENCE, LEAST_LOG_TAIL)
        if (plate.distribution.log_mass(arguments, low[None], high[None]) < least).any():
            return True
    return False


def _observe_intervals(draft: Draft, plate: Plate, low: FloatArray, high: FloatArray) -> None:
    """Add a Bernoulli success for each value, with the probability of its interval."""
    # A limit beyond the support is none, and might have no logarithm.
    least, most = plate.distribution.bounds(draft.graph.scope(plate).parameters()[0])
    has_low, has_high = ~(low <= np.ravel(least)), ~(high >= np.ravel(most))
    for is_chosen in (has_low & ~has_high, ~has_low & has_high, has_low & has_high):
        if not is_chosen.any():
            continue
        own = plate.take(is_chosen)
        arguments = [draft.borrowed(own, argument) for argument in plate.stochastic.arguments]
        limits = [
            draft.numbers(f"{plate.name}.limit", end[is_chosen]) if is_finite[is_chosen].all() else None
            for end, is_finite in ((low, has_low), (high, has_high))
        ]
        chance = probability_between(plate.family, arguments, *limits)
        one = draft.column(f"{plate.name}.inside", np.ones(own.size))
        draft.add(own.size, Stochastic(one, "dbern", (chance,), line=plate.relation.line))


def _censored_values(
    graph: Graph, pair: _Pair, values: Values, rng: Generator, n_draws: int, with_log_probability: bool
) -> tuple[FloatArray, FloatArray]:
    """Draw the censored values from their distribution, truncated to their intervals."""
    distribution = pair.parent.distribution
    arguments = graph.scope(pair.parent, values).parameters()[0]
    low, high = _interval(graph, pair)[:, None]
    # The interval does not include its lower end.
    low = np.nextafter(low, np.inf, where=np.isfinite(low), out=low.copy())
    drawn = distribution.draw(rng, (n_draws, pair.parent.size), arguments, low, high)
    return drawn, distribution.log_density(drawn, arguments, low, high) if with_log_probability else np.zeros(
        (1, 1)
    )
