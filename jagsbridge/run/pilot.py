"""Choose among the candidates for a run, by their mixing in a short pilot over their counted cost.

No clock is read, so one seed always gives one choice.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jagsbridge.arrays import Cells, FloatArray
from jagsbridge.engine.messages import Monitor, State, seeded_stream
from jagsbridge.engine.runner import run_chains
from jagsbridge.model.graph import Graph
from jagsbridge.plan.cost import iteration_time
from jagsbridge.plan.plan import Candidates, Plan
from jagsbridge.plan.samplers.choice import likely_samplers
from jagsbridge.run.audit import Audit
from jagsbridge.run.sampling import Sampling, job_for
from jagsbridge.settings import Stream, seed_sequence
from jagsbridge.structure.dependencies import has_unknown_parents

# A pilot has this share of a chain's iterations, within limits, and keeps its second half.
_SHARE, _FEWEST_ITERATIONS, _MOST_ITERATIONS = 0.05, 140, 2000
_N_CHAINS = 2
# In the counted nanoseconds of all chains: to build a candidate, and to compile one of its nodes.
_BUILDING_TIME, _COMPILING_TIME = 8e7, 1e4
# The comparisons may cost this share of the run; or the second, while the best mixes worse than the third.
_BUDGET, _BUDGET_IF_POOR, _POOR = 0.3, 1.0, 0.05
# A rival must be this much faster, as the estimates are rough.
_MARGIN = 1.25
# Effective draws per iteration, where a plan is known to mix freely.
_FREE_MIXING = 0.85
# A larger variable is not watched, nor one above the second size if its prior has parameters.
_MOST_WATCHED, _FEW_GOVERNED = 20, 2
_LAGS = (1, 3, 8)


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
    def pilot_time(self) -> float:
        if self.plan.mixes_freely:
            return 0
        n_nodes = sum(plate.size for plate in self.plan.graph.plates)
        return _N_CHAINS * (self.n_iterations * self.likely_time + _COMPILING_TIME * n_nodes)

    @cached_property
    def measured(self) -> tuple[float, float]:
        """Its effective draws per iteration, and an iteration's time with the samplers that JAGS chose."""
        plan, sampling = self.plan, self.sampling
        if plan.mixes_freely:
            return _FREE_MIXING, self.likely_time
        monitors = tuple(
            Monitor(name, cells) for name, cells in _watched(plan, sampling.written.graph).items()
        )
        half = self.n_iterations // 2
        job = replace(
            job_for(plan, monitors, sampling.settings), n_adapt=0, n_burnin=half, n_draws=half, n_thin=1
        )
        starts = plan.starts.chains
        states = [
            State(
                starts[chain % len(starts)],
                seeded_stream(seed_sequence(sampling.settings.seed, Stream.PILOT, chain)),
            )
            for chain in range(_N_CHAINS)
        ]
        quiet = replace(sampling.resources, progress=False, checkpoint=None)
        run = run_chains(job, states, quiet, Audit(sampling.contents.model, plan).inspect_samplers)
        if run.interrupted:
            raise KeyboardInterrupt
        if run.failure or run.setup is None or not run.draws:
            return 0.0, self.likely_time
        samplers = {name: sampler for sampler, nodes in run.setup.samplers.items() for name in nodes}
        return mixing(np.concatenate(run.draws, axis=2)), max(iteration_time(plan, samplers), 1.0)

    def runs_like(self, plan: Plan) -> bool:
        if plan.script.program != self.plan.script.program:
            return False
        return likely_samplers(plan.graph, plan.script.factories) == likely_samplers(
            plan.graph, self.plan.script.factories
        )

    def rate(self, per_iteration: float, time: float) -> float:
        """Effective draws per second of one chain. Thinning caps them at the draws that are kept."""
        n_thin = self.sampling.settings.n_thin
        return 1e9 * float(np.tanh(per_iteration * n_thin)) / n_thin / time

    @property
    def sentence(self) -> str:
        per_iteration, time = self.measured
        source = "expected" if self.plan.mixes_freely else "in a pilot"
        return f"{self.plan.candidate}: {per_iteration:.2g} effective draws per iteration ({source}), of about {time / 1000:,.1f} microseconds."


def chosen(candidates: Candidates, sampling: Sampling) -> Plan:
    """The first candidate, unless the run is long enough to weigh others and one of them is faster."""
    waiting = iter(candidates.values())
    best = _Entry(next(plan for build in waiting if (plan := build())), sampling)
    settings, weighed, setbacks = sampling.settings, list[_Entry](), best.plan.setbacks
    if settings.n_iter < 4 * _FEWEST_ITERATIONS:
        return best.plan
    spent = 0.0

    def can_afford(time: float) -> bool:
        is_poor = best in weighed and best.measured[0] * settings.n_thin < _POOR
        run_time = settings.n_chains * settings.n_iter * best.likely_time
        return spent + time <= (_BUDGET_IF_POOR if is_poor else _BUDGET) * run_time

    for build in waiting:
        if not can_afford(_BUILDING_TIME + (0 if best in weighed else best.pilot_time)):
            break
        if best not in weighed:
            spent += best.pilot_time
            weighed.append(best)
        if (plan := build()) is None or any(entry.runs_like(plan) for entry in weighed):
            continue
        rival, setbacks, to_beat = _Entry(plan, sampling), plan.setbacks, _MARGIN * best.rate(*best.measured)
        spent += _BUILDING_TIME
        if rival.rate(1, rival.likely_time) > to_beat and can_afford(rival.pilot_time):
            spent += rival.pilot_time
            weighed.append(rival)
            best = rival if rival.rate(*rival.measured) > to_beat else best
    comparison = [entry.sentence + " Chosen." * (entry is best) for entry in weighed if len(weighed) > 1]
    return replace(best.plan, comparison=tuple(comparison), setbacks=setbacks)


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


def mixing(draws: FloatArray) -> float:
    """The least effective draws per iteration among the cells of (chain, draw, cell), from very few draws.

    A series with the autocorrelation r^lag has (1 - r) / (1 + r). The mean squared jump at each of a few
    lags gives an r, far more precisely than a sum of autocorrelations would, and the largest counts.
    """
    from scipy.special import ndtri

    pooled = draws.reshape(-1, draws.shape[2])
    ranks = np.column_stack([np.sort(column).searchsorted(column) for column in pooled.T])
    scores = ndtri((ranks + 0.5) / len(pooled)).reshape(draws.shape)
    scores = scores[..., np.ptp(ranks, axis=0) > 0]
    if not scores.size:
        return 0.0
    variances, noise, slowest = scores.var(axis=(0, 1)), 2 / np.sqrt(len(pooled)), 0.0
    for lag in _LAGS:
        correlations = 1 - np.square(scores[:, lag:] - scores[:, :-lag]).mean(axis=(0, 1)) / (2 * variances)
        # A root would make much of a correlation that is only noise.
        largest = correlations.max()
        if lag == 1 or largest > 2 * noise:
            slowest = max(slowest, max(largest, 0) ** (1 / lag))
    return float((1 - slowest) / (1 + slowest))
