"""The likelihood of each unit, such as a site or an animal, with its discrete latent states summed out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import IntArray, Values
from jagsbridge.model.binding import rebind
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.structure.elimination.summation import CapTooLow, Summation, summed_out
from jagsbridge.structure.latent import imputed, state_variables
from jagsbridge.structure.tricks import tricks_in


@dataclass(frozen=True, eq=False)
class Marginal:
    """A sum over discrete latent states, which gives one log-likelihood for each unit, such as a site."""

    summation: Summation
    # The variables that are not responses, though some of their cells are given.
    imputed: set[str]

    @cached_property
    def observations(self) -> list[tuple[Plate, IntArray]]:
        """The responses' plates that the sum covers, the largest first, with each instance's unit."""
        summation = self.summation
        found = []
        stops = np.cumsum([plate.size for plate in summation.plates])
        for plate, units in zip(summation.plates, np.split(summation.units, stops[:-1]), strict=True):
            if plate in summation.graph.observed and plate.name not in self.imputed:
                found.append((plate, units))
        return sorted(found, key=lambda pair: -pair[0].size)

    @cached_property
    def responses(self) -> list[str]:
        return list(dict.fromkeys(plate.name for plate, _ in self.observations))

    @cached_property
    def members(self) -> dict[str, tuple[IntArray, IntArray]]:
        """For each response, the cells and the units of those units whose first response it is."""
        is_reported = np.zeros(self.summation.units.max() + 1, dtype=bool)
        members = {}
        for name in self.responses:
            own = [(plate.target[:, 0], units) for plate, units in self.observations if plate.name == name]
            cells, units = map(np.concatenate, zip(*own, strict=True))
            if (is_new := ~is_reported[units]).any():
                members[name] = cells[is_new], units[is_new]
            is_reported[units] = True
        return members

    def log_likelihoods(self, values: Values) -> np.ndarray:
        """Return each unit's log-likelihood, as (draws, units)."""
        units = self.summation.units
        return self.summation.log_sums(values, units, int(units.max()) + 1)

    @property
    def is_mostly_one_unit(self) -> bool:
        units = np.concatenate([np.zeros(0, np.intp), *(units for _, units in self.observations)])
        return bool(2 * np.bincount(units).max(initial=0) > len(units))


def marginal_of(model: Model, sample: Sample) -> Marginal | None:
    """Return the sum over as many latent states as can be summed out, or None if none can."""
    names = state_variables(sample.graph)
    n_widenings = 0
    dummies = {trick.plate.name for trick in tricks_in(model)}
    while names:
        summation = _summation(model, sample.graph, names, n_widenings)
        if summation is None or any(plate.name in dummies for plate in summation.plates):
            return None
        marginal = Marginal(summation, imputed(sample.graph))
        if marginal.is_mostly_one_unit:
            # A state that most observations share, such as a change point, is a parameter like any other.
            names.remove(min(summation.ranges, key=lambda name: len(summation.ranges[name].cells)))
        elif _caps_suffice(summation, sample):
            return marginal if marginal.responses else None
        else:
            n_widenings += 1
    return None


def _summation(model: Model, graph: Graph, names: list[str], n_widenings: int) -> Summation | None:
    """Return the sum over the named states, with those given as data that the observations settle anyway.

    Giving them then changes neither the units nor the likelihood. Other given values are a covariate's.
    """
    is_given = graph.masks(graph.observed)
    blanked = {name: model.data[name].without(is_given[name]) for name in names if is_given[name].any()}
    while True:
        freed = rebind(model.source, model.axes.program, model.data | blanked).graph if blanked else graph
        summation, _ = summed_out(freed or graph, names, n_widenings)
        settled = [name for name in blanked if summation and summation.settles(name, is_given[name])]
        if len(settled) == len(blanked):
            return summation
        blanked = {name: blanked[name] for name in settled}


def _caps_suffice(summation: Summation, sample: Sample) -> bool:
    """Whether the upper limits that the sum puts on counts are high enough at every draw."""
    try:
        if summation.has_caps:
            for _, values in sample.batches(summation.ranges):
                summation.draw(values, np.random.default_rng(0))
    except CapTooLow:
        return False
    return True
