"""Run a plan and audit it, and say what to run instead if it fails."""

from dataclasses import dataclass, replace

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.printer import program_text
from jagsbridge.engine.messages import Job, Monitor, State, seeded_stream
from jagsbridge.engine.resources import Resources
from jagsbridge.engine.run import Run
from jagsbridge.engine.runner import run_chains
from jagsbridge.memory import check_disk
from jagsbridge.model.model import Model
from jagsbridge.plan.plan import Plan, well_started
from jagsbridge.plan.prune import without_predictive_nodes
from jagsbridge.run.audit import Audit
from jagsbridge.run.jags_errors import error_for
from jagsbridge.run.monitors import Contents, Monitors, Recorded
from jagsbridge.settings import Settings, Stream, seed_sequence


@dataclass(frozen=True, eq=False)
class Attempt:
    plan: Plan
    run: Run
    # None if there are no draws, or they failed the audit.
    recorded: Recorded | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Sampling:
    contents: Contents
    # The model as written, with the chains' starts.
    written: Plan
    settings: Settings
    # Each chain's random number generator in JAGS.
    streams: list[FloatArray]
    resources: Resources
    # Those of earlier runs, which this one extends.
    iterations_before: int = 0

    def as_written(self) -> Plan:
        """The model as written, with its chains starting near its modes."""
        return well_started(self.written, self.settings, self.resources.progress)

    def resumed_plan(self) -> Plan | None:
        """The fallback that the checkpoint holds a run of, if it does."""
        checkpoint = self.resources.checkpoint
        if not (checkpoint and checkpoint.recorded()):
            return None
        plan = without_predictive_nodes(self.as_written())
        fallbacks = (plan, replace(plan, is_general=True))
        return next((plan for plan in fallbacks if checkpoint.holds(self._job(plan))), None)

    def _job(self, plan: Plan) -> Job:
        job = job_for(plan, Monitors(self.contents, plan).all, self.settings)
        return replace(job, first_draw=self.contents.n_draws - job.n_draws)

    def attempt(self, plan: Plan) -> Attempt:
        """Run the plan's chains, and audit their draws."""
        job = self._job(plan)
        on_disk = [monitor.cells for monitor in job.monitors if monitor.on_disk and monitor.cells is not None]
        check_disk(8 * self.contents.n_chains * job.n_draws * sum(map(len, on_disk)))
        audit = Audit(self.contents.model, plan, frozenset(monitor.name for monitor in job.monitors))
        run = run_chains(
            job, list(map(State, plan.starts.chains, self.streams)), self.resources, audit.inspect
        )
        chains, n_draws = run.usable()
        if run.is_unsound or not n_draws:
            return Attempt(plan, run, None)
        recorded = Monitors(self.contents, plan).recorded(run)
        states = [run.states[at] for at in chains]
        try:
            failure = audit.conclude(recorded, states)
        except KeyboardInterrupt:
            run.interrupted = True
            failure = audit.conclude(recorded, states)
        if failure:
            run.fail(failure)
            if self.resources.checkpoint:
                self.resources.checkpoint.clear()
        return Attempt(plan, run, None if failure else recorded)

    def fallback_after(self, attempt: Attempt) -> Plan | None:
        """The model as written, if the attempt failed in a way that this may mend.

        After a failed audit it has slice and Metropolis samplers.
        """
        plan = attempt.plan
        run = attempt.run
        failure = attempt.run.failure
        if failure is None or run.interrupted or plan.is_general:
            return None
        is_rewritten = plan.rewrites != self.written.rewrites
        if failure.stage == "audit":
            reasons = [f"A first run failed its audit, so the model ran as written. {failure.message}"]
        elif is_rewritten and (run.failed_to_start or failure.stage == "refused"):
            # Either the model is at fault, and the message should be about it as written, or the rewrite is.
            reasons = [f"JAGS could not start the rewritten model. {failure.message}"]
        elif is_rewritten and failure.stage == "sampling":
            reasons = [f"JAGS failed in the rewritten model. {failure.message}"]
        elif failure.stage == "starting":
            reasons = []
        else:
            return None
        if self.resources.checkpoint and failure.stage == "sampling":
            self.resources.checkpoint.clear()
        fallback = without_predictive_nodes(self.as_written())
        return replace(
            fallback, is_general=failure.stage == "audit", fallback_reasons=(*plan.fallback_reasons, *reasons)
        )


def job_for(plan: Plan, monitors: tuple[Monitor, ...], settings: Settings) -> Job:
    return Job(
        code=program_text(plan.script.program),
        data=plan.script.data,
        modules=settings.modules,
        factories=plan.script.factories,
        monitors=monitors,
        n_adapt=settings.n_adapt,
        n_burnin=settings.n_burnin,
        n_draws=settings.n_draws,
        n_thin=settings.n_thin,
        untuned=frozenset(plan.untuned),
    )


def seeded_streams(settings: Settings) -> list[FloatArray]:
    chains = range(settings.n_chains)
    return [seeded_stream(seed_sequence(settings.seed, Stream.CHAIN, chain)) for chain in chains]


def try_starting(
    model: Model, written: Plan, settings: Settings, resources: Resources, monitors: tuple[Monitor, ...] = ()
) -> Run:
    """Have JAGS start the model as written and draw the monitors once, and raise what it finds."""

    def run_with(plan: Plan) -> Run:
        job = job_for(plan, monitors, settings)
        job = replace(job, n_adapt=0, n_burnin=0, n_draws=1 if monitors else 0, n_thin=1)
        states = list(map(State, plan.starts.chains, seeded_streams(settings)))
        quiet = replace(resources, progress=False, checkpoint=None)
        return run_chains(job, states, quiet, Audit(model, plan).inspect_samplers)

    plan = well_started(written, settings, resources.progress)
    run = run_with(plan)
    if run.failure and run.failure.stage == "starting":
        plan = without_predictive_nodes(plan)
        run = run_with(plan)
    if run.interrupted:
        raise KeyboardInterrupt
    if run.failure:
        raise error_for(run.failure, model, plan, settings.seed)
    return run
