"""Discrete latent states. Lone ones, such as each site's occupancy, share no density with one another."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import log_softmax

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, plates_in
from jagsbridge.structure.dependencies import depends_on, owners_of, parent_names

_MOST_STATES = 8


def state_variables(graph: Graph) -> list[str]:
    """The variables whose parameters are all single whole numbers, parents first."""
    laws = [(plate.name, plate.distribution) for plate in graph.parameters]
    others = {name for name, law in laws if not law.discrete or law.rank or law.degenerate}
    names = dict.fromkeys(plate.name for plate in plates_in(graph.stages))
    return [name for name in names if name in graph.parameter_cells and name not in others]


def imputed(graph: Graph) -> set[str]:
    """The variables whose missing values other observations depend on: covariates, or given states."""
    partly_observed = {plate.name for plate in graph.observed} & graph.parameter_cells.keys()
    responses = [plate for plate in graph.observed if not plate.distribution.censors]
    found = set()
    for name in partly_observed:
        own = [plate for plate in graph.observed if plate.name == name]
        dependants = {plate.name for plate in responses if depends_on(graph, plate, {name})}
        # Series that feed one another are all responses.
        if any(not depends_on(graph, plate, {other}) for plate in own for other in dependants - {name}):
            found.add(name)
    return found


def discrete_parents(graph: Graph) -> list[str]:
    """The discrete parameters that are parents of observations."""
    uncensored = (plate for plate in graph.observed if not plate.distribution.censors)
    discrete = {plate.name for plate in graph.parameters if plate.distribution.discrete}
    return sorted(discrete & parent_names(graph, inputs_to(uncensored)))


@dataclass(frozen=True, eq=False)
class LoneStates:
    graph: Graph
    name: str
    states: FloatArray
    # The stochastic instances that depend on the variable, and the one cell of it on which each does.
    terms: list[tuple[Plate, IntArray]]

    def redraw(self, points: Values, rng: Generator) -> FloatArray:
        """Draw the states in place, given all else. Returns the log probability of each point's draws."""
        held, cells = points[self.name], self.graph.parameter_cells[self.name]
        log_probabilities = np.zeros(len(held))
        for at in range(len(held)):
            table = self._log_densities({name: values[[at]] for name, values in points.items()})[:, cells]
            if np.isfinite(table).any(axis=0).all():
                table = log_softmax(table, axis=0)
                drawn = (table + rng.gumbel(size=table.shape)).argmax(axis=0)
                held[at, cells] = self.states[drawn]
                log_probabilities[at] = table[drawn, np.arange(len(cells))].sum()
        return log_probabilities

    def _log_densities(self, point: Values) -> FloatArray:
        """For each state of each cell, the sum of the densities that depend on that cell."""
        trials = np.repeat(point[self.name], len(self.states), axis=0)
        trials[:, self.graph.parameter_cells[self.name]] = self.states[:, None]
        values = self.graph.complete(point | {self.name: trials}, inputs_to(plate for plate, _ in self.terms))
        table = np.zeros(trials.shape)
        for plate, owners in self.terms:
            density = np.broadcast_to(self.graph.scope(plate, values).log_density(), (len(table), plate.size))
            for state, row in enumerate(np.where(np.isfinite(density), density, -np.inf)):
                table[state] += np.bincount(owners, row, trials.shape[1])
        return table


def lone_states(graph: Graph, names: frozenset[str]) -> Iterator[LoneStates]:
    """Those of the named variables that are lone states, with the same few values in every cell."""
    plates, bounds = [*graph.observed, *graph.parameters], graph.bounds({})
    for name, cells in graph.parameter_cells.items():
        own = [plate.distribution for plate in graph.priors_of(name)]
        if name not in names or not all(law.discrete and not (law.rank or law.degenerate) for law in own):
            continue
        low, high = bounds[name][:, cells]
        if not (high - low < _MOST_STATES).all() or np.ptp(low) or np.ptp(high):
            continue
        if (owners := owners_of(graph, name, plates)) is not None:
            pairs = zip(plates, owners, strict=True)
            terms = [(plate.take(own >= 0), own[own >= 0]) for plate, own in pairs if (own >= 0).any()]
            yield LoneStates(graph, name, np.arange(np.ceil(low[0]), np.floor(high[0]) + 1), terms)
