"""Choose among the candidates for a run, by their mixing in a short pilot over their counted cost.

No clock is read, so one seed always gives one choice.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle

import numpy as np

from jagsbridge.arrays import Cells
from jagsbridge.engine.messages import Monitor, State, seeded_stream
from jagsbridge.engine.run import Run
from jagsbridge.engine.runner import run_chains
from jagsbridge.model.graph import Graph
from jagsbridge.plan.cost import iteration_time
from jagsbridge.plan.plan import AS_WRITTEN, PLAIN, Candidates, Plan
from jagsbridge.plan.samplers.table import BLOCK_FACTORY
from jagsbridge.run.audit import Audit
from jagsbridge.run.mixing import mixing, slice_evaluations
from jagsbridge.run.sampling import Sampling, job_for
from jagsbridge.settings import Stream, seed_sequence
from jagsbridge.structure.dependencies import has_unknown_parents

# A pilot has this share of a chain's iterations, within limits, and keeps its second half.
_SHARE, _FEWEST_ITERATIONS, _MOST_ITERATIONS = 0.04, 140, 1200
_N_CHAINS, _SHORTEST_RUN = 2, 500
# In the counted nanoseconds of all chains: to build a candidate, and to compile one of its nodes.
_BUILDING_TIME, _PLAIN_BUILDING_TIME, _COMPILING_TIME = 1.8e8, 2e7, 1e4
# The share of the run that the comparisons may cost, by the best's effective draws per kept draw.
_BUDGET_IF_POOR, _BUDGET, _BUDGET_IF_GOOD = 1.0, 0.3, 0.12
_POOR, _GOOD = 0.04, 0.6
# A rival must be this much faster, as the estimates are rough.
_MARGIN, _PLAIN_MARGIN = 1.4, 1.15
# Effective draws per iteration, where a plan is known to mix freely.
_FREE_MIXING = 0.85
# A pilot overrates a funnel, and mixing within chains that stay apart, by about these factors.
_FUNNEL_DISCOUNT, _APART_DISCOUNT = 1 / 3, 1 / 4
# A larger variable is not watched, nor one above the second size if its prior has parameters.
_MOST_WATCHED, _FEW_GOVERNED = 20, 2


@dataclass(frozen=True)
class _Measures:
    # Effective draws per iteration, and an iteration's counted time with the samplers that JAGS chose.
    mixing: float
    time: float
    uses_blocks: bool


@dataclass(frozen=True, eq=False)
class _Entry:
    plan: Plan
    sampling: Sampling

    @cached_property
    def likely_time(self) -> float:
        return max(iteration_time(self.plan), 1.0)

    @property
    def n_iterations(self) -> int:
        return int(np.clip(_SHARE * self.sampling.settings.n_iter, _FEWEST_ITERATIONS, _MOST_ITERATIONS))

    @property
    def run_time(self) -> float:
        return self.sampling.settings.n_chains * self.sampling.settings.n_iter * self.likely_time

    @property
    def pilot_time(self) -> float:
        if self.plan.mixes_freely:
            return 0
        n_nodes = sum(plate.size for plate in self.plan.graph.plates)
        return _N_CHAINS * (self.n_iterations * self.likely_time + _COMPILING_TIME * n_nodes)

    @cached_property
    def measured(self) -> _Measures:
        plan = self.plan
        if plan.mixes_freely:
            return _Measures(_FREE_MIXING, self.likely_time, uses_blocks=plan.uses_block_sampler)
        watched, widths = _watched(plan, self.sampling.written.graph), _widths_of_quantiles(plan)
        bounded = {name: plan.graph.parameter_cells[name][:_MOST_WATCHED] for name in widths}
        run = self._pilot(watched | bounded)
        if run.failure or run.setup is None or not run.draws:
            return _Measures(0.0, self.likely_time, uses_blocks=plan.uses_block_sampler)
        samplers = {name: sampler for sampler, nodes in run.setup.samplers.items() for name in nodes}
        pairs = zip(bounded, run.draws[len(watched) :], strict=True)
        evaluations = {name: slice_evaluations(draws, widths[name]) for name, draws in pairs}
        time = iteration_time(replace(plan, untuned=dict(plan.untuned) | evaluations), samplers)
        draws = np.concatenate(run.draws[: len(watched)], axis=2)
        # Chains that begin in a mixture's mirror images stay apart under every candidate.
        within_chains = mixing(draws - np.median(draws, axis=1, keepdims=True))
        per_iteration = max(mixing(draws), _APART_DISCOUNT * within_chains)
        return _Measures(
            per_iteration * (_FUNNEL_DISCOUNT if plan.has_funnel else 1),
            max(time, 1.0),
            uses_blocks=any(sampler.startswith(BLOCK_FACTORY) for sampler in run.setup.samplers),
        )

    def _pilot(self, watched: Cells) -> Run:
        plan, sampling, half = self.plan, self.sampling, self.n_iterations // 2
        job = job_for(plan, tuple(Monitor(*pair) for pair in watched.items()), sampling.settings)
        job = replace(job, n_adapt=0, n_burnin=half, n_draws=half, n_thin=1)
        seeds = (seed_sequence(sampling.settings.seed, Stream.PILOT, chain) for chain in range(_N_CHAINS))
        states = list(map(State, cycle(plan.starts.chains), map(seeded_stream, seeds)))
        quiet = replace(sampling.resources, progress=False, checkpoint=None)
        run = run_chains(job, states, quiet, Audit(sampling.contents.model, plan).inspect_samplers)
        if run.interrupted:
            raise KeyboardInterrupt
        return run

    def runs_like(self, plan: Plan) -> bool:
        """Of one that has been measured."""
        is_same_code = plan.program == self.plan.program
        if plan.uses_block_sampler == self.plan.uses_block_sampler:
            return is_same_code
        return is_same_code and self.plan.uses_block_sampler and not self.measured.uses_blocks

    def rate(self, per_iteration: float, time: float) -> float:
        """Effective draws per second of one chain. Thinning caps them at the draws that are kept."""
        n_thin = self.sampling.settings.n_thin
        return 1e9 * float(np.tanh(per_iteration * n_thin)) / n_thin / time

    @property
    def sentence(self) -> str:
        per_iteration, time = self.measured.mixing, self.measured.time
        source = "expected" if self.plan.mixes_freely else "in a pilot"
        return (
            f"{self.plan.candidate}: {per_iteration:.2g} effective draws per iteration ({source}), "
            f"of about {time / 1000:,.1f} microseconds."
        )


@dataclass(eq=False)
class _Contest:
    best: _Entry
    weighed: list[_Entry] = field(default_factory=list)
    # In counted nanoseconds.
    spent: float = 0.0

    def can_afford(self, time: float) -> bool:
        """The worse the best is known to mix, the more there is to gain."""
        best, share, run_time = self.best, _BUDGET, self.best.run_time
        if best in self.weighed or best.plan.mixes_freely:
            run_time *= best.measured.time / best.likely_time
            per_draw = best.measured.mixing * best.sampling.settings.n_thin
            share = _BUDGET_IF_POOR if per_draw < _POOR else _BUDGET_IF_GOOD if per_draw > _GOOD else _BUDGET
        return self.spent + time <= share * run_time

    def weigh(self, entry: _Entry) -> float:
        if entry not in self.weighed:
            self.spent += entry.pilot_time
            self.weighed.append(entry)
        return entry.rate(entry.measured.mixing, entry.measured.time)

    def challenge(self, build: Callable[[], Plan | None], is_plain: bool) -> Plan | None:
        """Returns the rival, if it was worth building."""
        best, building_time = self.best, _PLAIN_BUILDING_TIME if is_plain else _BUILDING_TIME
        if not self.can_afford(best.pilot_time * (best not in self.weighed) + _PLAIN_BUILDING_TIME):
            return None
        if not is_plain:
            # How the best mixes decides what a better one is worth.
            self.weigh(best)
        if not self.can_afford(building_time) or (plan := build()) is None:
            return None
        self.spent += building_time
        is_best_again = (
            plan.program == best.plan.program and plan.uses_block_sampler == best.plan.uses_block_sampler
        )
        if is_best_again:
            return plan
        self.weigh(best)
        if any(entry.runs_like(plan) for entry in self.weighed):
            return plan
        rival, to_beat = (
            _Entry(plan, best.sampling),
            (_PLAIN_MARGIN if is_plain else _MARGIN) * self.weigh(best),
        )
        has_a_chance = rival.rate(_FREE_MIXING, rival.likely_time) > to_beat
        if has_a_chance and self.can_afford(rival.pilot_time) and self.weigh(rival) > to_beat:
            self.best = rival
        return plan


def chosen(candidates: Candidates, sampling: Sampling) -> Plan:
    """The first candidate, unless the run is long enough to weigh others and one of them is faster."""
    waiting = dict(candidates)
    first = next(plan for name in candidates if (plan := waiting.pop(name)()))
    if sampling.settings.n_iter < _SHORTEST_RUN:
        return first
    contest, setbacks = _Contest(_Entry(first, sampling)), first.setbacks
    if first.recoveries and not first.mixes_freely and AS_WRITTEN in waiting:
        written = waiting[AS_WRITTEN]()
        waiting[AS_WRITTEN] = lambda: written
        if written and contest.best.pilot_time > _BUDGET * (plain := _Entry(written, sampling)).run_time:
            # Merely trying the first would cost too much, unless the model as written mixes badly.
            contest, waiting = _Contest(plain), {first.candidate: lambda: first}
    for name, build in waiting.items():
        if rival := contest.challenge(build, is_plain=name in PLAIN):
            setbacks = max(setbacks, rival.setbacks, key=len)
    weighed = contest.weighed if len(contest.weighed) > 1 else []
    comparison = tuple(entry.sentence + " Chosen." * (entry is contest.best) for entry in weighed)
    return replace(contest.best.plan, comparison=comparison, setbacks=setbacks)


def _widths_of_quantiles(plan: Plan) -> dict[str, float]:
    """The ranges of those new variables whose slice samplers take in the whole range at once."""
    bounds = plan.graph.bounds({})
    widths = {
        name: float(np.ptp(bounds[name][:, 0]))
        for name in plan.untuned
        if name in bounds.keys() - plan.outputs.keys()
    }
    return {name: width for name, width in widths.items() if width < 1}


def _watched(plan: Plan, graph: Graph) -> Cells:
    """Effects, states and missing values seldom mix worse than what governs them."""
    observed = {plate.name for plate in graph.observed}
    governed = observed | {
        plate.name for plate in graph.parameters if has_unknown_parents(graph, plate).any()
    }
    watched: Cells = {}
    for name in sorted(plan.outputs, key=lambda name: (name in observed, len(plan.outputs[name]))):
        cells = plan.outputs[name]
        is_many = len(cells) > (_FEW_GOVERNED if name in governed else _MOST_WATCHED)
        if not watched or not (is_many or name in observed):
            watched[name] = cells[:_MOST_WATCHED]
    return watched
