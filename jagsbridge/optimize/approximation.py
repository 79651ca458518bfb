"""The normal approximations that the rewrites go by: which parameters are fitted, and which are held."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator
from scipy.linalg import block_diag

from jagsbridge.arrays import Masks
from jagsbridge.model.builtins.functions import FUNCTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, masked_instances, where
from jagsbridge.modes.climb import nearest_mode
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.roles import MOST_SCALARS, smallest, smooth_parameters
from jagsbridge.modes.surface import Surface
from jagsbridge.modes.transform import Transform
from jagsbridge.optimize.probes import Location
from jagsbridge.optimize.vectorise import plates_for_vectors
from jagsbridge.optimize.verify import Verifier
from jagsbridge.optimize.whiten import whiten
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.plan.samplers.choice import likely_samplers
from jagsbridge.structure.dependencies import (
    densities_with,
    has_unknown_parents,
    parent_names,
    parents_of_arguments,
)
from jagsbridge.structure.latent import is_random_effect, scales_of
from jagsbridge.structure.regression import Predictors

_MOST_LEVELS_AS_SINGLES = 30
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
        return smooth_parameters(self.graph)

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
    def movable(self) -> list[Plate]:
        """The parameters that may be whitened, those that cost least to move first, and then the spreads."""
        graph = self.graph
        plates = [
            plate
            for plate in self.smooth
            if not self.is_grouped(plate.name) and plate.name not in self.held | self._with_data
        ]
        # The share of a prior that its bounds cut off must not depend on other parameters.
        fixed = [
            p for p in plates if not (p.stochastic.bounds_letter and has_unknown_parents(graph, p).any())
        ]
        usable = [
            p for p in fixed if f"logdensity.{p.family[1:]}" in FUNCTIONS and p.distribution.module != "mix"
        ]
        plates = sorted(smallest(usable, MOST_SCALARS), key=self._reach)
        is_spread = partial(masked_instances, masks=self.spreads)
        return where(plates, lambda plate: ~is_spread(plate)) + where(plates, is_spread)

    def _reach(self, plate: Plate) -> int:
        written = self.predictors.graph
        children = densities_with(written, plate.name, [*written.observed, *written.parameters])
        return sum(child.size for child in children)

    def conditional(self, location: Location, rng: Generator) -> Mode | None:
        """The mode of the movable parameters given all the others, if it can be found.

        The spreads are fitted apart, as what ties them to the rest changes with each draw of the effects.
        """
        singles = Transform.of(self.graph, self.movable, self.predictors.coefficients)
        is_spread = np.array([self.spreads[name][cell] for name, cell in singles.nodes])
        point = location.centre
        sizes = singles.read({name: location.scales(name)[None] for name in point})
        widths = np.where(sizes > 0, sizes, 0.1) / singles.slopes(singles.read(point))
        widths = np.where(singles.is_linear, widths, np.fmin(widths, 1))
        parts = []
        for at in (np.flatnonzero(is_chosen) for is_chosen in (~is_spread, is_spread) if is_chosen.any()):
            if (part := nearest_mode(Surface(self.graph, singles.take(at)), point, widths[:, at])) is None:
                return None
            parts.append(part)
            # At their mode the others would fit too well, and make the spreads seem small.
            drawn = part.at(part.position + rng.normal(size=(1, len(at))) @ part.basis)
            point = drawn if np.isfinite(self.graph.log_densities(drawn)).all() else part.point
        return replace(
            parts[-1],
            surface=Surface(self.graph, singles),
            position=np.concatenate([part.position for part in parts]),
            basis=block_diag(*(part.basis for part in parts)),
            lines=np.vstack([part.lines for part in parts]),
            is_settled=all(part.is_settled for part in parts),
        )

    def are_movable(self, plates: list[Plate]) -> bool:
        is_movable = self.graph.masks(self.movable)
        return all(masked_instances(plate, is_movable).all() for plate in plates)


# Single parameters range more widely than they do while the effects are held. Too wide a guess costs
# a slice sampler an evaluation or two, and too narrow a one costs its mixing.
_WIDENING, _WIDENING_IF_ROUGH = 2, 6


def is_all_fitted(plan: Plan, mode: Mode | None, predictors: Predictors) -> bool:
    """Whether no states, missing values or other effects had to stay at their starts."""
    if mode is None or mode.surface.summation:
        return False
    return mode.is_usable and Roles(plan.graph, predictors).are_movable(mode.surface.held)


def whiten_scalars(
    plan: Plan,
    mode: Mode | None,
    predictors: Predictors,
    verifier: Verifier,
    all_fitted: bool,
    blocked: frozenset[str],
) -> Plan:
    names = frozenset(plan.graph.parameter_cells)
    if all_fitted:
        roles, settled = Roles(plan.graph, predictors, blocked), _staying_conjugate(plan)
        widening = 1 if roles.are_movable(plan.graph.parameters) else _WIDENING
    else:
        # With others at their starts, an approximation shows correlations, but not where the mass lies.
        coefficients = {name for name, mask in predictors.coefficients.items() if mask.any()}
        roles, settled = Roles(plan.graph, predictors, blocked | (names - coefficients)), names
        widening = _WIDENING_IF_ROUGH
    if not roles.movable or not (found := _approximation(plan, mode, roles, verifier)) or not found.is_usable:
        return plan
    return verifier.apply(whiten, plan, found, roles.movable, settled, widening)


def _approximation(plan: Plan, mode: Mode | None, roles: Roles, verifier: Verifier) -> Mode | None:
    """The mode of the movable parameters. The search's own serves, if it has just those and no spread."""
    cells = [(plate.name, cell) for plate in roles.movable for cell in plate.target.ravel().tolist()]
    if mode and not mode.surface.effects:
        nodes = mode.scalars.nodes
        if set(cells) == set(nodes) and not any(roles.spreads[name][cell] for name, cell in cells):
            return mode.reordered(np.array([nodes.index(cell) for cell in cells]))
    return roles.conditional(verifier.location(plan), verifier.rng)


def _staying_conjugate(plan: Plan) -> Collection[str]:
    """The variables that have a conjugate sampler, and will keep it."""
    graph = plan.graph
    names = {name for name, sampler in likely_samplers(graph).items() if "Conjugate" in sampler}
    # A precision that has entered a mean, or a sum of variances, is conjugate only in appearance.
    is_bent = any(rewrite.kind in (Kind.STANDARDISE, Kind.INTEGRATE) for rewrite in plan.rewrites)
    return set() if is_bent else names - parent_names(graph, inputs_to(plates_for_vectors(plan)))
