"""Choose the scalar parameters to whiten, and find a normal approximation to their posterior."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator
from scipy.linalg import block_diag

from jagsbridge.arrays import Masks
from jagsbridge.model.builtins.functions import FUNCTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, masked_instances, where
from jagsbridge.modes.climb import nearest_mode
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.roles import MOST_SCALARS, smallest, smooth_parameters
from jagsbridge.modes.surface import Surface
from jagsbridge.modes.transform import Transform
from jagsbridge.optimize.probes import Location
from jagsbridge.plan.plan import Plan
from jagsbridge.structure.dependencies import densities_with, has_unknown_parents, parents_of_arguments
from jagsbridge.structure.latent import is_random_effect, random_normals, scales_of
from jagsbridge.structure.regression import Predictors

_MOST_LEVELS_AS_SCALARS = 30
# Among more parameters, a variance's joint mode lies well below its mean.
_MOST_WITH_A_JOINT_MODE = 7


@dataclass(frozen=True, eq=False)
class Findings:
    """What the search for modes found out about the marginalised model."""

    graph: Graph
    # Of the user's model.
    predictors: Predictors
    mode: Mode | None
    # No states, missing values or random effects had to stay at their starts, so the mode can be trusted.
    is_complete: bool


def findings_of(plan: Plan, mode: Mode | None, predictors: Predictors) -> Findings:
    """Return the findings of a search that reached that mode."""
    roles = Roles(plan.graph, predictors)
    is_complete = (
        mode is not None
        and mode.is_usable
        and not mode.surface.summation
        and roles.are_scalars(mode.surface.held)
        # Effects that share observations have only a joint mode, which misleads about their variance.
        and all(roles.is_grouped(plate.name) for plate in random_normals(plan.graph))
    )
    return Findings(plan.graph, predictors, mode, is_complete)


@dataclass(frozen=True, eq=False)
class Roles:
    """Which of a plan's parameters are group effects, scale parameters, and scalars that may be whitened."""

    graph: Graph
    # Of the user's model.
    predictors: Predictors
    # The variables that are left to other samplers.
    left_out: frozenset[str] = frozenset()

    def is_grouped(self, name: str) -> bool:
        """Whether the variable has a cell for each of many groups, or stands for one that has."""
        grouped = self.predictors.grouped
        if name not in self.predictors.graph.shapes:
            # A new variable is named after the one that it stands for.
            return any(name.startswith(f"{own}.") for own in grouped)
        priors = self.graph.priors_of(name)
        size = sum(plate.target.size for plate in priors)
        # A few cells with priors of their own do best as scalars, unless they may need to follow effects.
        may_follow = any(p.distribution.locations == (0,) for p in priors) and self._has_random_effects
        is_random = any(has_unknown_parents(self.graph, plate).any() for plate in priors)
        return name in grouped and size > (2 if may_follow or is_random else _MOST_LEVELS_AS_SCALARS)

    @cached_property
    def _has_random_effects(self) -> bool:
        written = self.predictors.graph
        return any(
            is_random_effect(written, [plate])
            for plate in written.parameters
            if plate.name in self.graph.parameter_cells
        )

    @cached_property
    def _random_normals(self) -> list[Plate]:
        return random_normals(self.graph)

    @cached_property
    def _smooth(self) -> list[Plate]:
        return smooth_parameters(self.graph)

    @cached_property
    def is_scale(self) -> Masks:
        """Flags for the cells that set a variance, in a model with effects or many coefficients."""
        graph = self.graph
        has_effects = any(
            self.is_grouped(p.name) or has_unknown_parents(graph, p).any() for p in self._smooth
        )
        if not has_effects and sum(plate.target.size for plate in self._smooth) <= _MOST_WITH_A_JOINT_MODE:
            located = []
        else:
            stochastic = (*graph.parameters, *graph.observed)
            located = [p for p in stochastic if p.distribution.locations == (0,) or p.family == "dlnorm"]
        masks = parents_of_arguments(graph, located, slice(1, None))
        for effect in self.predictors.grouped:
            for name in scales_of(self.predictors.graph, effect) & masks.keys():
                masks[name][:] = True
        return masks

    @cached_property
    def scalars(self) -> list[Plate]:
        """The parameters that may be whitened: the cheapest to move first, and the scale parameters last."""
        plates = smallest(list(filter(self._can_be_whitened, self._smooth)), MOST_SCALARS)
        plates.sort(key=self._count_children)
        is_scale = partial(masked_instances, masks=self.is_scale)
        return where(plates, lambda plate: ~is_scale(plate)) + where(plates, is_scale)

    def _can_be_whitened(self, plate: Plate) -> bool:
        # The posterior of a missing value is often far from normal.
        is_missing_data = any(observed.name == plate.name for observed in self.graph.observed)
        if is_missing_data or self.is_grouped(plate.name) or plate.name in self.left_out:
            return False
        # An effect's width changes with its variance, so no fixed coordinates suit it.
        if plate in self._random_normals:
            return False
        # The share of a prior that its bounds cut off must not depend on other parameters.
        if plate.stochastic.bounds_letter and has_unknown_parents(self.graph, plate).any():
            return False
        return f"logdensity.{plate.family[1:]}" in FUNCTIONS and plate.distribution.module != "mix"

    def _count_children(self, plate: Plate) -> int:
        written = self.predictors.graph
        children = densities_with(written, plate.name, [*written.observed, *written.parameters])
        return sum(child.size for child in children)

    def are_scalars(self, plates: list[Plate]) -> bool:
        is_scalar = self.graph.masks(self.scalars)
        return all(masked_instances(plate, is_scalar).all() for plate in plates)


def mode_of_scalars(roles: Roles, findings: Findings, location: Location, rng: Generator) -> Mode | None:
    """Return the mode of the scalars given all other parameters, or None if it cannot be found."""
    mode = findings.mode
    if mode and roles.graph is findings.graph and not mode.surface.effects:
        cells = [(plate.name, cell) for plate in roles.scalars for cell in plate.target.ravel().tolist()]
        nodes = mode.scalars.nodes
        if set(cells) == set(nodes) and not any(roles.is_scale[name][cell] for name, cell in cells):
            return mode.reordered(np.array([nodes.index(cell) for cell in cells]))
    return _conditional_mode(roles, location, rng)


def _conditional_mode(roles: Roles, location: Location, rng: Generator) -> Mode | None:
    """Climb to the scalars' mode from the location.

    Scale parameters are fitted apart, as what ties them to the rest changes with each draw of the effects.
    """
    graph = roles.graph
    scalars = Transform.of(graph, roles.scalars, roles.predictors.coefficients)
    is_scale = np.array([roles.is_scale[name][cell] for name, cell in scalars.nodes])
    point = location.centre
    sizes = scalars.read({name: location.scales(name)[None] for name in point})
    widths = np.where(sizes > 0, sizes, 0.1) / scalars.slopes(scalars.read(point))
    widths = np.where(scalars.is_linear, widths, np.fmin(widths, 1))
    parts = []
    for at in (np.flatnonzero(is_chosen) for is_chosen in (~is_scale, is_scale) if is_chosen.any()):
        if (part := nearest_mode(Surface(graph, scalars.take(at)), point, widths[:, at])) is None:
            return None
        parts.append(part)
        # At their mode the others would fit too well, and make the scales seem small.
        drawn = part.at(part.position + rng.normal(size=(1, len(at))) @ part.basis)
        point = drawn if np.isfinite(graph.log_densities(drawn)).all() else part.point
    return replace(
        parts[-1],
        surface=Surface(graph, scalars),
        position=np.concatenate([part.position for part in parts]),
        basis=block_diag(*(part.basis for part in parts)),
        lines=np.vstack([part.lines for part in parts]),
        is_settled=all(part.is_settled for part in parts),
    )
