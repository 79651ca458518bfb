"""The candidates for a run, each a named series of rewrites, and the order in which they promise to be fast.

All but the model as written begin by taking out of JAGS whatever can be summed, integrated or merged.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.model.evaluate import Plate
from jagsbridge.modes.mode import Mode
from jagsbridge.optimize.conditionals import random_normals
from jagsbridge.optimize.coordinates import Coordinates
from jagsbridge.optimize.locate import locate
from jagsbridge.optimize.rewrites.compress import compress_normals
from jagsbridge.optimize.rewrites.integrate import integrate_censored, integrate_thinned
from jagsbridge.optimize.rewrites.merge import drop_empty_rows, merge_rows, merge_vectors
from jagsbridge.optimize.rewrites.normal_effects import integrable, integrate_normal_effects
from jagsbridge.optimize.rewrites.restate import has_tiny_weights, restate_predictors
from jagsbridge.optimize.rewrites.sum_out import sum_out
from jagsbridge.optimize.rewrites.units import is_extreme
from jagsbridge.optimize.tidy import tidied
from jagsbridge.optimize.verify import Apply, Verifier
from jagsbridge.plan.equivalence import translated
from jagsbridge.plan.plan import BLOCKS, ONE_AT_A_TIME, Candidates, Kind, Plan, searched
from jagsbridge.plan.samplers.choice import block_sampler_is_exact, likely_samplers
from jagsbridge.plan.samplers.table import BLOCK_FACTORY, MOST_EXACT_TRIALS, NORMALS
from jagsbridge.settings import Settings
from jagsbridge.structure.regression import Predictors

# With fewer rows than this for each, normal effects and their variance mix badly unless they are integrated.
_FEW_ROWS_PER_EFFECT = 3
# Of a coefficient, in its posterior standard deviations.
_MOST_SIZE = 1e7
# Of some thousand draws, the furthest lies about this many standard deviations out.
_TAIL = 3.5
# A standard deviation on the log or logit scale.
_WIDEST_LOG = 15


@dataclass(frozen=True, eq=False)
class _Condensation:
    # Before its rows were merged; and after, with its chains starting near its modes.
    integrated: Plan
    merged: Plan
    mode: Mode | None


@dataclass(frozen=True, eq=False)
class Strategy:
    written: Plan
    verifier: Verifier
    settings: Settings
    widening: int
    progress: bool | None

    def builders(self) -> Candidates:
        blocks: Candidates = {}
        if self._can_use_blocks(self._condensation.integrated):
            blocks = {BLOCKS: self._blocks, ONE_AT_A_TIME: self._one_at_a_time}
        coordinates = self._coordinates_for(self._condensed, self._condensation.mode)
        if found := integrable(self._condensed):
            n_rows = sum(plate.size for plate in self.written.graph.observed)
            is_first = n_rows <= _FEW_ROWS_PER_EFFECT * found[0].plate.size or not self._suits_blocks
            integrated: Candidates = {"integrated": self._without_normal_effects}
            leading = integrated | blocks if is_first else blocks | integrated
            return leading | coordinates.builders(is_ordered=False)
        if blocks and self._suits_blocks:
            return blocks | coordinates.builders(is_ordered=False)
        return coordinates.builders(is_ordered=True) | blocks

    def as_written(self) -> Plan | None:
        if self._is_delicate or _has_spike(self._condensation.mode):
            return None
        condensed, written, rng = self._condensed, self.written, self.verifier.rng
        point, _ = translated(
            condensed.start_point, condensed.graph, written.graph, condensed.recoveries, rng
        )
        better = {name: point[name] for name in written.starts.chosen & point.keys()}
        plan = tidied(written.starting_at(written.start_point | better), self.verifier)
        return replace(
            plan, rivals=condensed.rivals, left_to_jags=() if condensed.vectorised else condensed.left_to_jags
        )

    def _blocks(self) -> Plan:
        plan = self._condensed
        if not self._can_use_blocks(plan):
            merged = _merged(self._condensation.integrated, MOST_EXACT_TRIALS, self.verifier.apply)
            plan = replace(merged, starts=plan.starts, rivals=plan.rivals)
        return replace(self._in_own_coordinates(plan), mixes_freely=self._is_one_regression)

    def _one_at_a_time(self) -> Plan:
        return replace(self._in_own_coordinates(self._condensed), uses_block_sampler=False)

    def _in_own_coordinates(self, plan: Plan) -> Plan:
        if has_tiny_weights(self._predictors):
            plan = self.verifier.apply(restate_predictors, plan)
        return tidied(plan, self.verifier)

    def _without_normal_effects(self) -> Plan | None:
        plan = self.verifier.apply(integrate_normal_effects, self._condensed)
        if plan is self._condensed:
            return None
        plan = self.verifier.apply(compress_normals, plan)
        plan, mode = searched(plan, self._predictors, self.settings, self.progress)
        self.verifier.relocate(plan, locate(plan, mode, self.verifier.rng))
        return self._coordinates_for(plan, mode).whitened()

    def _coordinates_for(self, plan: Plan, mode: Mode | None) -> Coordinates:
        return Coordinates(plan, mode, self._predictors, self.verifier, self._is_delicate)

    @cached_property
    def _predictors(self) -> Predictors:
        return Predictors(self.written.graph)

    @cached_property
    def _condensation(self) -> _Condensation:
        """The smallest model is much the quickest to search, so its rewrites are verified afterwards."""
        verifier = self.verifier
        while True:
            integrated = _integrated(self.written, self.widening, verifier.apply_on_trust)
            merged = _merged(integrated, np.inf, verifier.apply_on_trust)
            merged, mode = searched(merged, self._predictors, self.settings, self.progress)
            verifier.relocate(self.written, locate(self.written, mode, verifier.rng))
            if verifier.confirm():
                break
        if mode and any(rewrite.kind == Kind.SUM for rewrite in merged.rewrites):
            _check_caps(merged, mode, verifier.rng)
        return _Condensation(integrated, merged, mode)

    @property
    def _condensed(self) -> Plan:
        return self._condensation.merged

    @cached_property
    def _is_delicate(self) -> bool:
        """Whether JAGS would lose digits of the coefficients, unless they get new coordinates."""
        graph, location = self._condensed.graph, self.verifier.location(self._condensed)
        for name, cells in graph.parameter_cells.items():
            scales, is_coefficient = location.scales(name)[cells], self._predictors.coefficients[name][cells]
            is_far = (np.abs(location.centre[name][0, cells]) > _MOST_SIZE * scales) & (scales > 0)
            if (is_coefficient & (is_far | is_extreme(scales))).any():
                return True
        return self._predictors.is_ill_conditioned

    def _can_use_blocks(self, plan: Plan) -> bool:
        is_taken = bool(likely_samplers(plan.graph, (BLOCK_FACTORY,)))
        return is_taken and block_sampler_is_exact(plan.graph) and not self._is_delicate

    @cached_property
    def _coefficients(self) -> list[Plate]:
        masks = self._predictors.coefficients
        return [plate for plate in self.written.graph.parameters if masks[plate.name][plate.target].any()]

    @property
    def _suits_blocks(self) -> bool:
        """Whether all coefficients are normal, and the outcomes too unless the effects are vectors."""
        plates = self._coefficients
        has_vectors = any(plate.family == "dmnorm" and plate.size > 1 for plate in plates)
        return (
            bool(plates) and _are_normal(plates) and (has_vectors or _are_normal(self.written.graph.observed))
        )

    @property
    def _is_one_regression(self) -> bool:
        """Whether one block leaves out no more than a precision."""
        graph = self.written.graph
        n_others = sum(plate.size for plate in graph.parameters if plate not in self._coefficients)
        return self._suits_blocks and not random_normals(graph) and n_others <= 1


def _are_normal(plates: list[Plate]) -> bool:
    return all(plate.family in NORMALS and not plate.stochastic.bounds_letter for plate in plates)


def _integrated(plan: Plan, widening: int, apply: Apply) -> Plan:
    for rewrite in (integrate_censored, integrate_thinned):
        while (smaller := apply(rewrite, plan)) is not plan:
            plan = smaller
    return apply(drop_empty_rows, apply(sum_out, plan, widening))


def _merged(plan: Plan, most_trials: float, apply: Apply) -> Plan:
    return apply(compress_normals, apply(merge_vectors, apply(merge_rows, plan, most_trials)))


def _has_spike(mode: Mode | None) -> bool:
    """Whether a scalar's mass spans so many orders of magnitude that only its log or logit can be sliced."""
    if mode is None:
        return False
    sds = np.linalg.norm(mode.covering_normal(1)[1], axis=0)
    return bool((sds[~mode.scalars.is_linear] > _WIDEST_LOG).any())


def _check_caps(plan: Plan, mode: Mode, rng: Generator) -> None:
    """Raise `CapTooLow` now, and not after the run, if a cap is too low in the posterior's tails."""
    if mode.is_usable and len(mode.basis) and not mode.surface.held:
        tails = mode.at(mode.position + _TAIL * np.vstack([mode.basis, -mode.basis]))
        if np.isfinite(plan.graph.log_densities(tails)).all():
            plan.recover(tails, rng)
