"""The normal approximations that the rewrites go by: which parameters are fitted, and which are held."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Masks, Values
from jagsbridge.model.builtins.functions import FUNCTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, masked_instances, select, where
from jagsbridge.optimize.groups import Group, groups_of
from jagsbridge.optimize.laplace import Laplace, refined
from jagsbridge.optimize.locate import Location
from jagsbridge.optimize.scales import Scales
from jagsbridge.optimize.spreads import settle
from jagsbridge.starts.climb import is_constrained, is_continuous
from jagsbridge.structure.dependencies import (
    densities_with,
    has_unknown_parents,
    parents,
    parents_of_arguments,
)
from jagsbridge.structure.effects import is_random_effect, scales_of
from jagsbridge.structure.predictors import Predictors

# The curvature takes the square of this many evaluations, at each of a few steps.
_MOST_SINGLES = 100
_MOST_TRIES = 2
_MOST_LEVELS_AS_SINGLES, _MOST_EFFECTS_AS_SINGLES = 30, 40
# Among more parameters, a variance's joint mode lies well below its mean.
_MOST_WITH_A_JOINT_MODE = 7


@dataclass(frozen=True, eq=False)
class Roles:
    """The parts that a plan's parameters play. A new variable is named after the one that it stands for."""

    graph: Graph
    # Of the user's model.
    predictors: Predictors
    # These are left to other samplers.
    held: frozenset[str] = frozenset()

    def is_grouped(self, name: str) -> bool:
        graph, grouped = self.graph, self.predictors.grouped
        if name not in self.predictors.graph.shapes:
            return any(name.startswith(f"{own}.") for own in grouped)
        priors = graph.priors_of(name)
        size = sum(plate.target.size for plate in priors)
        # A few cells with priors of their own do best as singles, unless they may need to follow effects.
        may_follow = any(p.distribution.locations == (0,) for p in priors) and self._has_random_effects
        are_singles = not may_follow and not any(has_unknown_parents(graph, plate).any() for plate in priors)
        return name in grouped and size > (_MOST_LEVELS_AS_SINGLES if are_singles else 2)

    @cached_property
    def _has_random_effects(self) -> bool:
        written = self.predictors.graph
        return any(
            is_random_effect(written, [plate])
            for plate in written.parameters
            if plate.name in self.graph.parameter_cells
        )

    @cached_property
    def _with_data(self) -> set[str]:
        """The posterior of a missing value is often far from normal."""
        return {plate.name for plate in self.graph.observed}

    @cached_property
    def smooth(self) -> list[Plate]:
        """Not those that an exact value or total holds between walls, or that have a module's own sampler."""
        graph = self.graph
        special = (p for p in graph.observed if p.distribution.degenerate or p.distribution.module == "mix")
        walled = parents(graph, special)
        plates = (plate for plate in graph.parameters if is_continuous(plate) and not is_constrained(plate))
        return where(plates, lambda plate: ~masked_instances(plate, walled))

    @cached_property
    def spreads(self) -> Masks:
        """The cells that set a variance, in a model with effects or many coefficients."""
        graph = self.graph
        stochastic = (*graph.parameters, *graph.observed)
        is_random = any(self.is_grouped(p.name) or has_unknown_parents(graph, p).any() for p in self.smooth)
        is_random |= sum(plate.target.size for plate in self.smooth) > _MOST_WITH_A_JOINT_MODE
        located = [
            p for p in stochastic if p.distribution.locations == (0,) or p.family == "dlnorm" if is_random
        ]
        masks = parents_of_arguments(graph, located, slice(1, None))
        written = self.predictors.graph
        for name in (name for own in self.predictors.grouped for name in scales_of(written, own)):
            if name in masks:
                masks[name][:] = True
        return masks

    @cached_property
    def groups(self) -> list[Group]:
        return groups_of(self.graph, filter(self.is_grouped, self.predictors.grouped))

    @cached_property
    def _fitted_singly(self) -> list[Plate]:
        """Bounded effects and vectors of effects are left out, as they would fall into their funnel."""
        elsewhere = {group.name for group in self.groups} | self._with_data
        plates = [plate for plate in self.smooth if plate.name not in elsewhere]
        return _fewest(
            [
                p
                for p in plates
                if not self.is_grouped(p.name) or (p.family == "dnorm" and p.size < _MOST_EFFECTS_AS_SINGLES)
            ]
        )

    @property
    def can_fit_all(self) -> bool:
        """Whether no states, missing values or bounded effects must be held at their starts."""
        grouped = {group.name for group in self.groups}
        held = (p for p in self.graph.parameters if p not in self._fitted_singly and p.name not in grouped)
        # One set of proportions has been searched along with the starts.
        return all(plate.family == "ddirch" and plate.size == 1 for plate in held)

    def fitted(self, location: Location, starts: Values, rng: Generator) -> Laplace:
        """Of all the smooth parameters that it can take, with the spreads at typical values."""
        singles = self._scales(
            where(self._fitted_singly, lambda plate: ~masked_instances(plate, self.spreads))
        )
        spreads = self._scales(select(self._fitted_singly, self.spreads))
        around = partial(Laplace.around, self.graph, singles, self.groups)
        tries, settling = [], partial(settle, spreads, int(rng.integers(2**31)))
        # The best start may lie on a plateau, from which there is no way up.
        for start in np.argsort(-around(location).heights(starts), kind="stable")[:_MOST_TRIES]:
            centre = {name: own[[start]] for name, own in starts.items()}
            tries.append(found := refined(around(replace(location, centre=centre)), settling))
            if found.is_usable and (self.groups or found.has_arrived):
                break
        usable = [found for found in tries if found.is_usable] or tries
        return max(usable, key=lambda found: found.heights(found.centre).item())

    @cached_property
    def movable(self) -> list[Plate]:
        """The parameters that may be whitened, those that cost least to move first, and then the spreads."""
        graph = self.graph
        plates = [
            plate
            for plate in self.smooth
            if not self.is_grouped(plate.name) and plate.name not in self.held | self._with_data
        ]
        # A prior's support, and the share of it that bounds cut off, must not depend on other parameters.
        is_bounded = [p.stochastic.bounds_letter or p.family in ("dunif", "dpar") for p in plates]
        fixed = [
            p
            for p, own in zip(plates, is_bounded, strict=True)
            if not (own and has_unknown_parents(graph, p).any())
        ]
        usable = [
            p for p in fixed if f"logdensity.{p.family[1:]}" in FUNCTIONS and p.distribution.module != "mix"
        ]
        plates = sorted(_fewest(usable), key=self._reach)
        is_spread = partial(masked_instances, masks=self.spreads)
        return where(plates, lambda plate: ~is_spread(plate)) + where(plates, is_spread)

    def _reach(self, plate: Plate) -> int:
        written = self.predictors.graph
        children = densities_with(written, plate.name, [*written.observed, *written.parameters])
        return sum(child.size for child in children)

    def conditional(self, location: Location, rng: Generator) -> Laplace:
        """Of the movable parameters given all the others.

        The spreads are fitted apart, as what ties them to the rest changes with each draw of the effects.
        """
        graph, singles = self.graph, self._scales(self.movable)
        is_spread = np.array([self.spreads[name][cell] for name, cell in singles.cells])
        basis, centre, has_arrived = np.zeros((len(is_spread), len(is_spread))), location.centre, True
        for is_chosen in (~is_spread, is_spread):
            if len(at := np.flatnonzero(is_chosen)):
                own = singles.take(at)
                found = refined(Laplace.around(graph, own, [], location))
                # At their mode the others would fit too well, and make the spreads seem small.
                location = replace(
                    location, centre=_if_possible(graph, found.scattered(1, rng), found.centre)
                )
                basis[np.ix_(at, at)], centre = found.basis, own.written(centre, own.read(found.centre))
                has_arrived &= found.has_arrived
        return Laplace(graph, singles, [], centre, basis, has_arrived=has_arrived)

    @property
    def is_all_movable(self) -> bool:
        return sum(p.target.size for p in self.movable) == sum(map(len, self.graph.parameter_cells.values()))

    def _scales(self, plates: list[Plate]) -> Scales:
        return Scales.of(self.graph, plates, self.predictors.coefficients)


def _if_possible(graph: Graph, point: Values, otherwise: Values) -> Values:
    return point if np.isfinite(graph.log_densities(point)).all() else otherwise


def _fewest(plates: list[Plate]) -> list[Plate]:
    """Without the largest, if there are too many cells."""
    ordered = sorted(plates, key=lambda plate: plate.target.size)
    kept = ordered[
        : np.searchsorted(np.cumsum([p.target.size for p in ordered]), _MOST_SINGLES, side="right")
    ]
    return [plate for plate in plates if plate in kept]
