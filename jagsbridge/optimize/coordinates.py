"""The candidates that give a condensed plan new coordinates. They share one normal approximation."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to
from jagsbridge.modes.mode import Mode
from jagsbridge.optimize.approximation import Roles
from jagsbridge.optimize.conditionals import Conditional, conditionals, random_normals
from jagsbridge.optimize.rewrites.centre import centre
from jagsbridge.optimize.rewrites.compress import compress_normals
from jagsbridge.optimize.rewrites.restate import has_tiny_weights, restate_predictors
from jagsbridge.optimize.rewrites.standardise import LEAST_SHARE, standardise
from jagsbridge.optimize.rewrites.sticks import break_sticks
from jagsbridge.optimize.rewrites.units import (
    without_needless_tuning,
)
from jagsbridge.optimize.rewrites.vectorise import plates_for_vectors, vectorise
from jagsbridge.optimize.rewrites.whiten import whiten
from jagsbridge.optimize.tidy import tidied
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Candidates, Kind, Plan
from jagsbridge.plan.samplers.choice import likely_samplers
from jagsbridge.plan.samplers.table import BLOCK_FACTORY
from jagsbridge.structure.dependencies import parent_names
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.regression import Predictors

# Effects are first tried centred if the data give this share of their precision.
_STRONG_SHARE = 0.7
# Single parameters range more widely than they do while the effects are held. Too wide a guess costs
# a slice sampler an evaluation or two, and too narrow a one costs its mixing.
_WIDENING, _WIDENING_IF_ROUGH = 2, 6


@dataclass(frozen=True, eq=False)
class Coordinates:
    condensed: Plan
    # Its main mode, if the search found one.
    mode: Mode | None
    # Of the user's model.
    predictors: Predictors
    verifier: Verifier
    # JAGS would lose digits of the coefficients, unless the predictors are written in the new coordinates.
    is_delicate: bool

    def builders(self, is_ordered: bool) -> Candidates:
        """Finding the likeliest takes the approximation, which may never be needed otherwise."""
        graph = self.condensed.graph
        if not random_normals(graph) and not any(map(self._roles.is_grouped, graph.parameter_cells)):
            return {"whitened": self.whitened}
        builders: Candidates = {
            "centred": self._centred,
            "partly centred": self._partly_centred,
            "non-centred": lambda: self._standardised({}),
        }
        if is_ordered and self._has_weak_effects:
            is_informed = any(np.median(own.share) > LEAST_SHARE for own in self._conditionals.values())
            first = "partly centred" if is_informed else "non-centred"
            return {first: builders[first]} | builders
        return builders

    def whitened(self) -> Plan | None:
        return self._finished(self.condensed)

    def _centred(self) -> Plan | None:
        plan = self.verifier.apply(centre, self.condensed, self.predictors)
        if plan is not self.condensed:
            # Only once it is restated does the likelihood lose what has cancelled.
            plan = self.verifier.apply(restate_predictors, plan)
        found, has_funnel = self._finished(plan), self._has_weak_effects and bool(random_normals(plan.graph))
        return found and replace(found, has_funnel=has_funnel)

    def _partly_centred(self) -> Plan | None:
        is_informed = any((own.share > LEAST_SHARE).any() for own in self._conditionals.values())
        return self._standardised(self._conditionals) if is_informed else None

    def _standardised(self, given: dict[Plate, Conditional]) -> Plan | None:
        plan = self.verifier.apply(standardise, self.condensed, given, self.predictors.grouped)
        return None if plan is self.condensed else self._finished(plan)

    def _finished(self, plan: Plan) -> Plan | None:
        """With its single parameters whitened, and its likelihood in vectors."""
        apply = self.verifier.apply
        plan = apply(break_sticks, plan) if plan.vectorised else plan
        blocked = self._left_to_blocks(plan)
        plan = self._with_singles_whitened(plan, blocked)
        if plan.graph is not self.condensed.graph:
            plan = apply(compress_normals, plan)
        vectorised = apply(vectorise, plan)
        if vectorised is plan and (self.is_delicate or has_tiny_weights(self.predictors)):
            vectorised = apply(restate_predictors, plan)
        if vectorised.graph is self.predictors.graph:
            return None
        plan = tidied(vectorised, self.verifier)
        plan = without_needless_tuning(plan, self.verifier.location(plan) if self._is_all_fitted else None)
        has_vectors = any(plate.family == "dmnorm" for plate in plan.graph.parameters)
        return replace(plan, uses_block_sampler=bool(blocked) or has_vectors)

    def _with_singles_whitened(self, plan: Plan, blocked: frozenset[str]) -> Plan:
        names = frozenset(plan.graph.parameter_cells)
        if self._is_all_fitted:
            roles, settled = Roles(plan.graph, self.predictors, blocked), _staying_conjugate(plan)
            widening = 1 if roles.are_movable(plan.graph.parameters) else _WIDENING
        else:
            # With others at their starts, an approximation shows correlations, but not where the mass lies.
            coefficients = {name for name, mask in self.predictors.coefficients.items() if mask.any()}
            roles, settled = Roles(plan.graph, self.predictors, blocked | (names - coefficients)), names
            widening = _WIDENING_IF_ROUGH
        if not roles.movable or not (found := self._approximation(plan, roles)) or not found.is_usable:
            return plan
        whitened = self.verifier.apply(whiten, plan, found, roles.movable, settled, widening)
        return replace(
            whitened, mixes_freely=roles.are_movable(plan.graph.parameters) and found.is_near_normal
        )

    def _approximation(self, plan: Plan, roles: Roles) -> Mode | None:
        """The mode of the movable parameters. The search's own serves, if it has just those and no spread."""
        cells = [(plate.name, cell) for plate in roles.movable for cell in plate.target.ravel().tolist()]
        if self.mode and plan.graph is self.condensed.graph and not self.mode.surface.effects:
            nodes = self.mode.scalars.nodes
            if set(cells) == set(nodes) and not any(roles.spreads[name][cell] for name, cell in cells):
                return self.mode.reordered(np.array([nodes.index(cell) for cell in cells]))
        return roles.conditional(self.verifier.location(plan), self.verifier.rng)

    def _left_to_blocks(self, plan: Plan) -> frozenset[str]:
        """The coefficients that only effects' priors depend on, which the block sampler draws all at once."""
        graph, effects = plan.graph, random_normals(plan.graph)
        if self.is_delicate or not effects:
            return frozenset()
        linear, is_grouped = Linear(graph), Roles(graph, self.predictors).is_grouped
        means = (linear.predictor(plate, plate.stochastic.arguments[0]) for plate in effects)
        names = {term.name for mean in means if mean for term in mean.terms if not is_grouped(term.name)}
        names &= likely_samplers(graph, (BLOCK_FACTORY,)).keys()
        return frozenset(names if sum(len(graph.parameter_cells[name]) for name in names) > 1 else ())

    @cached_property
    def _roles(self) -> Roles:
        return Roles(self.condensed.graph, self.predictors)

    @cached_property
    def _is_all_fitted(self) -> bool:
        """Whether no states, missing values or other effects had to stay at their starts."""
        if self.mode is None or self.mode.surface.summation:
            return False
        return self.mode.is_usable and self._roles.are_movable(self.mode.surface.held)

    @cached_property
    def _conditionals(self) -> dict[Plate, Conditional]:
        if not (self.mode and self.mode.is_settled):
            return {}
        found = conditionals(self.mode, self.condensed.graph, self._roles.spreads)
        return {plate: own for plate, own in found.items() if self._roles.is_grouped(plate.name)}

    @cached_property
    def _has_weak_effects(self) -> bool:
        """Effects in a sum may defy the approximation. Detections seldom say much about them."""
        if not (self._is_all_fitted or self.condensed.vectorised):
            return False
        plan, given = self.condensed, self._conditionals
        is_unknown = plan.vectorised and any(plate not in given for plate in random_normals(plan.graph))
        return bool(is_unknown) or any(np.median(own.share) < _STRONG_SHARE for own in given.values())


def _staying_conjugate(plan: Plan) -> Collection[str]:
    """The variables that have a conjugate sampler, and will keep it."""
    graph = plan.graph
    names = {name for name, sampler in likely_samplers(graph).items() if "Conjugate" in sampler}
    # A precision that has entered a mean, or a sum of variances, is conjugate only in appearance.
    is_bent = any(rewrite.kind in (Kind.STANDARDISE, Kind.INTEGRATE) for rewrite in plan.rewrites)
    return set() if is_bent else names - parent_names(graph, inputs_to(plates_for_vectors(plan)))
