"""What JAGS is given in place of the user's model, and the way back to the user's parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Arrays, BoolArray, Cells, FloatArray, Values
from jagsbridge.bugs.tree import Program, variables_in
from jagsbridge.errors import listing
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.modes.mode import Mode, main_mode
from jagsbridge.modes.rivals import Rivals, rivals_among, starts_near
from jagsbridge.modes.search import find_modes
from jagsbridge.plan.samplers.choice import Script, script_for
from jagsbridge.plan.samplers.table import is_drawn_wrongly
from jagsbridge.settings import Settings, Stream
from jagsbridge.starts.search import Starts
from jagsbridge.structure.regression import Predictors


class Kind(StrEnum):
    """The rewrites, as optimize/README.md lists them."""

    SUM = auto()
    INTEGRATE = auto()
    COMPRESS = auto()
    MERGE = auto()
    SPLIT = auto()
    DECORRELATE = auto()
    CENTRE = auto()
    STANDARDISE = auto()
    FACTOR = auto()
    VECTORISE = auto()
    RESTATE = auto()
    RESCALE = auto()
    PRUNE = auto()


class ConditionalDraw(Protocol):
    """Supplies those of the user's parameters that a rewrite took out of JAGS, given the others."""

    def draw(
        self, values: Values, rng: Generator, with_log_probability: bool = False
    ) -> tuple[Values, FloatArray]:
        """Return the values with those parameters filled in, and if asked each draw's log probability."""
        ...

    def rules_out(self, values: Values) -> BoolArray:
        """For each draw, whether `draw` could never give its values of those parameters."""
        ...


@dataclass(frozen=True, eq=False)
class Rewrite:
    """What one pass did to a plan, and how to translate draws across it."""

    kind: Kind
    # What it did, in sentences for `explain()`.
    notes: tuple[str, ...]
    # From draws of the earlier plan's parameters to draws of the new one's.
    forward: Callable[[Values], Values] = dict
    conditional_draw: ConditionalDraw | None = None
    # Of the old parameters by the new, given draws of both; None if it is constant.
    log_jacobian: Callable[[Values], FloatArray] | None = None
    # Whether some draws come so near the end of what floats can hold that this may cut the posterior off.
    is_cut_off: Callable[[Values], bool] | None = None
    # Given the new graph, roughly the share of the posterior that it loses there.
    lost_share: Callable[[Graph], float] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """A program for JAGS with its data and starts, and the rewrites that made it from the user's model."""

    program: Program
    data: Arrays
    # Empty if the evaluator does not support the model.
    graph: Graph
    starts: Starts
    # The user's parameters that are nodes here too, sampled or computed. The others are marginalised.
    outputs: Cells
    rewrites: tuple[Rewrite, ...] = ()
    # The modes that the search found, if there are several.
    rivals: Rivals | None = None
    # Unmonitored variables whose order or signs the model discards, so the chains need not differ in them.
    folded: frozenset[str] = frozenset()
    # The means of the graph's `prior_terms`, and the observed variables that stand for sums of vectors.
    prior_penalties: tuple[str, ...] = ()
    vectorised: frozenset[str] = frozenset()
    # The variables whose slice samplers need no tuning, with the evaluations that an update then takes.
    untuned: Mapping[str, float] = field(default_factory=dict)
    # False where the glm module's block sampler would be the slower.
    uses_block_sampler: bool = True
    # Slice and Metropolis samplers take every node that they can.
    is_general: bool = False
    # For each discrete variable that is not summed out, why.
    left_to_jags: tuple[str, ...] = ()
    # A sentence for each thing that was tried and given up.
    fallback_reasons: tuple[str, ...] = ()

    @cached_property
    def start_point(self) -> Values:
        return self.graph.point(self.starts.chains)

    @cached_property
    def script(self) -> Script:
        """The program with any workarounds, and the sampler factories that JAGS may use."""
        return script_for(
            self.program,
            self.data,
            self.graph if self.graph.plates else None,
            self.start_point,
            uses_block_sampler=self.uses_block_sampler,
            is_general=self.is_general,
        )

    @property
    def conditional_draws(self) -> list[ConditionalDraw]:
        """The steps that redraw marginalised nodes, last first. With any, the deviance is not JAGS's."""
        return [rewrite.conditional_draw for rewrite in reversed(self.rewrites) if rewrite.conditional_draw]

    def draw_marginalized(self, outputs: Values, rng: Generator) -> Values:
        """Return all the user's parameters, given draws of the outputs."""
        for conditional_draw in self.conditional_draws:
            outputs, _ = conditional_draw.draw(outputs, rng)
        return outputs


def as_written(model: Model, starts: Starts) -> Plan:
    """Return the plan that gives JAGS the user's own model."""
    graph = model.graph or Graph({}, {}, [])
    used = variables_in(model.program)
    data = {name: variable.values for name, variable in model.data.items() if name in used}
    plan = Plan(program=model.program, data=data, graph=graph, starts=starts, outputs=graph.parameter_cells)
    if doubtful := [plate.name for plate in graph.predictive if is_drawn_wrongly(plate)]:
        names = listing(list(dict.fromkeys(doubtful)), 8)
        note = f"Worked out afterwards, since JAGS may draw them wrongly: {names}."
        return replace(plan, rewrites=(Rewrite(Kind.PRUNE, (note,)),))
    return plan


def searched(
    plan: Plan, predictors: Predictors, settings: Settings, progress: bool | None
) -> tuple[Plan, Mode | None]:
    """Search for modes. Return the plan with its chains shared out among them, and the main one."""
    rng = settings.rng(Stream.MODES)
    try:
        with np.errstate(all="ignore"):
            modes = find_modes(plan.graph, plan.starts, predictors, rng, progress)
            starts = starts_near(modes, plan.starts, plan.folded, rng)
            return replace(plan, starts=starts, rivals=rivals_among(modes, starts)), main_mode(modes)
    except (NotImplementedError, np.linalg.LinAlgError) as error:
        return replace(
            plan, fallback_reasons=(*plan.fallback_reasons, f"The search for modes failed with {error!r}.")
        ), None


def well_started(written: Plan, settings: Settings, progress: bool | None) -> Plan:
    """Return the model as written, with its chains shared out among its modes."""
    if not written.starts.complete or not written.graph.parameters:
        return written
    return searched(written, Predictors(written.graph), settings, progress)[0]
