"""The candidates for a run, each a named series of rewrites, and the order in which they promise to be fast.

All but the model as written begin by taking out of JAGS whatever can be summed, integrated or merged.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.optimize.approximation import Roles
from jagsbridge.optimize.laplace import Laplace
from jagsbridge.optimize.rewrites.compress import compress_normals
from jagsbridge.optimize.rewrites.effects import (
    LEAST_SHARE,
    Conditional,
    centre,
    conditionals,
    random_normals,
    standardise,
)
from jagsbridge.optimize.rewrites.integrate import integrate_censored, integrate_thinned
from jagsbridge.optimize.rewrites.merge import drop_empty_rows, merge_rows, merge_vectors
from jagsbridge.optimize.rewrites.normal_effects import integrable, integrate_normal_effects
from jagsbridge.optimize.rewrites.prune import prune
from jagsbridge.optimize.rewrites.restate import has_tiny_weights, restate_predictors
from jagsbridge.optimize.rewrites.sticks import break_sticks
from jagsbridge.optimize.rewrites.sum_out import sum_out
from jagsbridge.optimize.rewrites.units import (
    is_extreme,
    rescale,
    with_starts_at_scale,
    without_needless_tuning,
)
from jagsbridge.optimize.rewrites.vectorise import plates_for_vectors, vectorise
from jagsbridge.optimize.rewrites.whiten import whiten
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import BLOCKS, ONE_AT_A_TIME, Candidates, Kind, Plan
from jagsbridge.plan.samplers.choice import block_sampler_is_exact, likely_samplers
from jagsbridge.plan.samplers.table import BLOCK_FACTORY, MOST_EXACT_TRIALS, NORMALS
from jagsbridge.structure.dependencies import has_unknown_parents, parent_names
from jagsbridge.structure.latent import state_variables
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.predictors import Predictors
from jagsbridge.structure.regression import regression_of

# Effects are first tried centred if the data give this share of their precision.
_STRONG_SHARE = 0.7
# A start this far below the normal approximation's draws, on the log scale, gives way to one of those.
_FAR_BELOW = 30
# With fewer rows than this for each, normal effects and their variance mix badly unless they are integrated.
_FEW_ROWS_PER_EFFECT = 3
# Single parameters range more widely than they do while the effects are held. Too wide a guess costs
# a slice sampler an evaluation or two, and too narrow a one costs its mixing.
_WIDENING, _WIDENING_IF_ROUGH = 2, 6
# Of a coefficient, in its posterior standard deviations.
_MOST_SIZE = 1e7
# Of some thousand draws, the furthest lies about this many standard deviations out.
_TAIL = 3.5


def _has_one_mode(graph: Graph) -> bool:
    """Whether it is a regression of counts with a concave log density, whose mode Newton's method finds."""
    linear = Linear(graph)
    for plate in graph.parameters:
        if plate.family not in ("dnorm", "dunif") or has_unknown_parents(graph, plate).any():
            return False
    regressions = [regression_of(linear, plate) for plate in graph.observed]
    return all(
        found
        and found.family != "dnorm"
        and {t.name for t in found.predictor.terms} <= graph.parameter_cells.keys()
        for found in regressions
    )


def _staying_conjugate(plan: Plan) -> set[str]:
    """The variables that have a conjugate sampler, and will keep it."""
    graph = plan.graph
    names = {name for name, sampler in likely_samplers(graph).items() if "Conjugate" in sampler}
    # A precision that has entered a mean, or a sum of variances, is conjugate only in appearance.
    is_bent = any(rewrite.kind in (Kind.STANDARDISE, Kind.INTEGRATE) for rewrite in plan.rewrites)
    return set() if is_bent else names - parent_names(graph, inputs_to(plates_for_vectors(plan)))


@dataclass(frozen=True, eq=False)
class Strategy:
    written: Plan
    # Moves the starts that were chosen for the user near modes.
    well_started: Callable[[Plan], Plan]
    verifier: Verifier
    widening: int
    # If given, it stands in for the condensed plan.
    base: Plan | None = None

    def builders(self) -> Candidates:
        blocks: Candidates = {}
        if self._can_use_blocks(self._integrated):
            blocks = {BLOCKS: self._blocks, ONE_AT_A_TIME: self._one_at_a_time}
        if found := integrable(self._condensed):
            n_rows = sum(plate.size for plate in self.written.graph.observed)
            integrated: Candidates = {"integrated": self._without_normal_effects}
            others = blocks | self._with_new_coordinates(is_ordered=False)
            return (
                integrated | others
                if n_rows <= _FEW_ROWS_PER_EFFECT * found[0].plate.size
                else blocks | integrated | others
            )
        if blocks and self._suits_blocks:
            # The order of the others is not worth finding before they are wanted.
            return blocks | self._with_new_coordinates(is_ordered=False)
        return self._with_new_coordinates(is_ordered=True) | blocks

    def as_written(self) -> Plan | None:
        started = (
            self._started_as_written if self._integrated.recoveries else self._starting_alike(self.written)
        )
        reasons = () if self._integrated.vectorised else self._integrated.left_to_jags
        return None if self._is_delicate else replace(self._tidied(started), left_to_jags=reasons)

    @cached_property
    def _is_delicate(self) -> bool:
        """Whether JAGS would lose digits of the coefficients, unless they get new coordinates."""
        graph, location = self._condensed.graph, self.verifier.location(self._condensed)
        for name, cells in graph.parameter_cells.items():
            scales = location.scales(name)[cells]
            is_far = np.abs(location.centre[name][0, cells]) > _MOST_SIZE * scales
            if (
                self._predictors.coefficients[name][cells] & (scales > 0) & (is_far | is_extreme(scales))
            ).any():
                return True
        return self._predictors.is_ill_conditioned

    def _with_new_coordinates(self, is_ordered: bool) -> Candidates:
        graph = self._condensed.graph
        if not random_normals(graph) and not any(
            name in graph.parameter_cells for name in self._predictors.grouped
        ):
            return {"whitened": lambda: self._whitened(self._near_mode)}
        builders: Candidates = {
            "centred": self._centred,
            "partly centred": self._partly_centred,
            "non-centred": self._non_centred,
        }
        if is_ordered and self._shares and min(self._shares) < _STRONG_SHARE:
            first = "partly centred" if max(self._shares) > LEAST_SHARE else "non-centred"
            return {first: builders[first]} | builders
        return builders

    @cached_property
    def _shares(self) -> list[float]:
        """For each plate of normal effects, the share of their precision that comes from the data."""
        return [float(np.median(own.share)) for own in self._conditionals.values()]

    @cached_property
    def _predictors(self) -> Predictors:
        return Predictors(self.written.graph)

    @cached_property
    def _integrated(self) -> Plan:
        plan, apply = self.written, self.verifier.apply
        for rewrite in (integrate_censored, integrate_thinned):
            while (smaller := apply(rewrite, plan)) is not plan:
                plan = smaller
        return apply(drop_empty_rows, apply(sum_out, plan, self.widening))

    def _merged(self, most_trials: float) -> Plan:
        plan = self.verifier.apply(merge_rows, self._integrated, most_trials)
        return self.verifier.apply(compress_normals, self.verifier.apply(merge_vectors, plan))

    @cached_property
    def _started_as_written(self) -> Plan:
        return self.well_started(self.written)

    @cached_property
    def _condensed(self) -> Plan:
        """With as few rows as it can have, and its starts near modes."""
        if self.base:
            return self.base
        plan, graph = self._merged(np.inf), self.written.graph
        states = set(state_variables(graph))
        has_chains = any(stage.is_recursive and stage.names & states for stage in graph.stages)
        # A sum is slow to search for modes. The model as written serves, unless it holds a chain of states.
        if plan.vectorised and not has_chains:
            return plan.starting_as(self._started_as_written)
        plan = with_starts_at_scale(plan, self.verifier.location(plan))
        return plan if _has_one_mode(plan.graph) else self.well_started(plan)

    def _starting_alike(self, plan: Plan) -> Plan:
        return replace(plan, starts=self._condensed.starts)

    @cached_property
    def _fitted(self) -> Laplace:
        plan, rough = self._condensed, self.verifier.location(self._condensed)
        points = {name: np.vstack([plan.start_point[name], own]) for name, own in rough.centre.items()}
        found = Roles(plan.graph, self._predictors).fitted(rough, points, self.verifier.rng)
        self.verifier.relocate(plan, found.location(rough, self.verifier.rng))
        if any(rewrite.kind == Kind.SUM for rewrite in plan.rewrites) and found.is_usable:
            self._check_caps(found)
        return found

    def _check_caps(self, found: Laplace) -> None:
        """A cap that is too low in the posterior's tails is better found now than after the run."""
        mode, basis = found.mode, found.basis
        tails = found.singles.written(
            found.centre, found.singles.natural(mode + _TAIL * np.vstack([basis, -basis]))
        )
        if len(basis) and np.isfinite(found.heights(tails)).all():
            self._condensed.recover(tails, self.verifier.rng)

    @cached_property
    def _is_all_fitted(self) -> bool:
        """Whether no states, missing values or bounded effects were held at their starts."""
        found, graph = self._fitted, self._condensed.graph
        spreads = Roles(graph, self._predictors).spreads
        fitted = {name for name, _ in found.singles.cells} | {group.name for group in found.groups}
        held = [
            plate for plate in graph.parameters if plate.name not in fitted and not spreads[plate.name].any()
        ]
        # A few proportions have been searched along with the starts.
        return found.is_usable and all(plate.family == "ddirch" and plate.size == 1 for plate in held)

    @cached_property
    def _near_mode(self) -> Plan:
        """The search for modes goes one parameter at a time, and so stops short on a ridge."""
        plan = self._condensed
        if not self._is_all_fitted:
            return plan
        scattered = self.verifier.location(plan).scattered(len(plan.starts.chains))
        moved = {
            name: own if name in plan.starts.chosen else plan.start_point[name]
            for name, own in scattered.items()
        }
        before, after = (plan.graph.log_densities(point).sum(axis=0) for point in (plan.start_point, moved))
        is_far = (before < after - _FAR_BELOW)[:, None]
        return plan.starting_at(
            {name: np.where(is_far, own, plan.start_point[name]) for name, own in moved.items()}
        )

    @cached_property
    def _conditionals(self) -> dict[Plate, Conditional]:
        return conditionals(self._fitted)

    def _centred(self) -> Plan | None:
        plan = self.verifier.apply(centre, self._near_mode, self._predictors)
        # Only once it is restated does the likelihood lose what has cancelled.
        found = self._whitened(
            plan if plan is self._near_mode else self.verifier.apply(restate_predictors, plan)
        )
        random = random_normals(self._condensed.graph)
        shares = [np.median(own.share) for plate, own in self._conditionals.items() if plate in random]
        return found and replace(found, has_funnel=bool(min(shares, default=1) < _STRONG_SHARE))

    def _partly_centred(self) -> Plan | None:
        given = self._conditionals
        if not any((own.share > LEAST_SHARE).any() for own in given.values()):
            return None
        return self._standardised(given)

    def _non_centred(self) -> Plan | None:
        return self._standardised({})

    def _standardised(self, given: dict[Plate, Conditional]) -> Plan | None:
        plan = self.verifier.apply(standardise, self._near_mode, given, self._predictors.grouped)
        return None if plan is self._near_mode else self._whitened(plan)

    def _whitened(self, plan: Plan) -> Plan | None:
        apply = self.verifier.apply
        plan = apply(break_sticks, plan) if plan.vectorised else plan
        roles, mixes_freely = Roles(plan.graph, self._predictors), False
        blocked = self._left_to_blocks(plan)
        roles = replace(roles, held=blocked)
        if not self._is_all_fitted:
            # With others at their starts, the approximation shows correlations, but not where the mass lies.
            coefficients = {name for name, mask in self._predictors.coefficients.items() if mask.any()}
            roles = replace(roles, held=blocked | (plan.graph.parameter_cells.keys() - coefficients))
        if roles.movable and (found := self._approximation(plan, roles)).is_usable:
            mixes_freely = roles.is_all_movable and found.is_near_normal
            settled = _staying_conjugate(plan) if self._is_all_fitted else set(plan.graph.parameter_cells)
            widening = 1 if roles.is_all_movable else _WIDENING if self._is_all_fitted else _WIDENING_IF_ROUGH
            plan = apply(whiten, plan, found, roles.movable, settled, widening)
        if plan is not self._near_mode:
            plan = apply(compress_normals, plan)
        vectorised = apply(vectorise, plan)
        is_restated = self._is_delicate or has_tiny_weights(self._predictors)
        if vectorised is plan and is_restated:
            vectorised = apply(restate_predictors, plan)
        if vectorised.graph is self.written.graph:
            return None
        plan = self._tidied(vectorised)
        plan = without_needless_tuning(plan, self.verifier.location(plan) if self._is_all_fitted else None)
        uses_blocks = bool(blocked) or any(plate.family == "dmnorm" for plate in plan.graph.parameters)
        return replace(plan, uses_block_sampler=uses_blocks, mixes_freely=mixes_freely)

    def _left_to_blocks(self, plan: Plan) -> frozenset[str]:
        """The coefficients that only effects' priors depend on, which the block sampler draws all at once."""
        graph, grouped = plan.graph, Roles(plan.graph, self._predictors).is_grouped
        if self._is_delicate or not random_normals(graph):
            return frozenset()
        linear, names = Linear(graph), set(likely_samplers(graph, (BLOCK_FACTORY,)))
        means = (linear.predictor(plate, plate.stochastic.arguments[0]) for plate in random_normals(graph))
        names &= {term.name for mean in means if mean for term in mean.terms if not grouped(term.name)}
        return frozenset(names if sum(len(graph.parameter_cells[name]) for name in names) > 1 else ())

    def _approximation(self, plan: Plan, roles: Roles) -> Laplace:
        """The one for all parameters serves, if it has just the movable ones."""
        fitted = self._fitted
        cells = [(plate.name, cell) for plate in roles.movable for cell in plate.target.ravel().tolist()]
        if plan.graph is not fitted.graph or fitted.groups or set(cells) != set(fitted.singles.cells):
            return roles.conditional(self.verifier.location(plan), self.verifier.rng)
        order = np.array([fitted.singles.cells.index(cell) for cell in cells])
        return replace(fitted, singles=fitted.singles.take(order), basis=fitted.basis[:, order])

    def _without_normal_effects(self) -> Plan | None:
        plan = self.verifier.apply(integrate_normal_effects, self._condensed)
        if plan is self._condensed:
            return None
        rest = replace(self, base=self.verifier.apply(compress_normals, plan))
        return rest._whitened(rest._near_mode)

    def _one_at_a_time(self) -> Plan:
        return replace(self._tidied(self._condensed), uses_block_sampler=False)

    def _blocks(self) -> Plan:
        plan = self._condensed
        if not self._can_use_blocks(plan):
            plan = self._starting_alike(self._merged(MOST_EXACT_TRIALS))
        if has_tiny_weights(self._predictors):
            plan = self.verifier.apply(restate_predictors, plan)
        return replace(self._tidied(plan), mixes_freely=self._suits_blocks and self._is_one_regression)

    @property
    def _is_one_regression(self) -> bool:
        graph, coefficients = self.written.graph, self._predictors.coefficients
        others = [plate for plate in graph.parameters if not coefficients[plate.name][plate.target].all()]
        is_plain = all(
            p.family in NORMALS and not p.stochastic.bounds_letter
            for p in graph.parameters
            if p not in others
        )
        return is_plain and not random_normals(graph) and sum(plate.size for plate in others) <= 1

    def _tidied(self, plan: Plan) -> Plan:
        plan = self.verifier.apply(prune, plan)
        plan = self.verifier.apply(rescale, plan, self.verifier.location(plan))
        return replace(plan, starts=replace(plan.starts, chosen=frozenset()))

    def _can_use_blocks(self, plan: Plan) -> bool:
        is_taken = bool(likely_samplers(plan.graph, (BLOCK_FACTORY,)))
        return is_taken and block_sampler_is_exact(plan.graph) and not self._is_delicate

    @property
    def _suits_blocks(self) -> bool:
        """Whether all coefficients are normal, and the outcomes too unless the effects are vectors."""
        graph, coefficients = self.written.graph, self._predictors.coefficients
        plates = [plate for plate in graph.parameters if coefficients[plate.name][plate.target].any()]
        is_normal = all(
            plate.family in NORMALS and not plate.stochastic.bounds_letter for plate in graph.observed
        )
        has_vectors = any(plate.family == "dmnorm" and plate.size > 1 for plate in plates)
        is_block = all(plate.family in NORMALS and not plate.stochastic.bounds_letter for plate in plates)
        return bool(plates) and is_block and (is_normal or has_vectors)
