"""From a model's text and data to the record of a fit."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib import metadata
from typing import Any

from numpy.random import Generator

from jagsbridge import __version__
from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.printer import program_text
from jagsbridge.bugs.source import Source
from jagsbridge.engine.checkpoint import Checkpoint, digest, digest_values
from jagsbridge.engine.console import check_modules
from jagsbridge.engine.messages import Job, Monitor, State, seeded_stream
from jagsbridge.engine.resources import Resources
from jagsbridge.engine.run import Run
from jagsbridge.engine.runner import run_chains
from jagsbridge.errors import JagsBridgeError, ModelError, log_setback
from jagsbridge.memory import check_room, has_room, least_thinning, no_room
from jagsbridge.model.model import Model
from jagsbridge.model.reading import read_model
from jagsbridge.model.selection import Requests, read_params
from jagsbridge.optimize import optimized
from jagsbridge.plan.plan import Plan, as_written, without_leaves
from jagsbridge.plan.samplers.choice import check_exactness
from jagsbridge.posterior.record import Record
from jagsbridge.report.explain import explanation
from jagsbridge.run.audit import Audit
from jagsbridge.run.jags_errors import error_for
from jagsbridge.run.monitors import Keeping
from jagsbridge.settings import Settings, Stream, seed_sequence
from jagsbridge.starts.inits import read_inits
from jagsbridge.starts.modes import improved
from jagsbridge.starts.search import Starts, find_starts

# Fewer draws than this are not worth a trial run to learn their size.
_FEW_DRAWS = 10_000


@dataclass(frozen=True)
class Outcome:
    """A run that fails midway has both."""

    record: Record | None
    error: JagsBridgeError | None = None


def prepare(
    source: Source,
    data: Any,
    params: Any,
    inits: Any,
    settings: Settings,
    checkpoint: Checkpoint | None = None,
) -> tuple[Model, Requests, Starts]:
    """The model, bound to its data and checked; the nodes to keep; and where the chains start."""
    check_modules(settings.modules)
    model, listed_inits = read_model(source, data, settings.modules, settings.rng(Stream.DATA_BLOCK))
    check_exactness(model)
    requests, rng = read_params(model, params), settings.rng(Stream.STARTS)
    given = read_inits(model, inits, listed_inits, settings.n_chains, rng)
    if checkpoint:
        given = checkpoint.first_drawn(given) if callable(inits) else given
        checkpoint.identity |= {
            "model": digest(program_text(model.program)),
            "seed": settings.seed,
            "data": digest_values({name: variable.values for name, variable in model.data.items()}),
            **asdict(settings),
            "modules": list(settings.modules),
            "params": digest(requests),
            "initial values": digest(*map(digest_values, given)),
        }
    return model, requests, find_starts(model, given, rng)


def sample(
    model: Model, requests: Requests, starts: Starts, settings: Settings, resources: Resources
) -> Outcome:
    keeping = Keeping(model, requests, settings.dic, settings.n_chains, settings.n_draws)
    if not keeping.names and not keeping.has_deviance:
        raise ModelError("The model has no observed node, and so no deviance. List other nodes in `params`.")
    _check_room(keeping, starts, settings, resources)
    return _sample(keeping, starts, _streams(settings), settings, resources)


def extend(model: Model, record: Record, n_iter: int, resources: Resources) -> Outcome:
    """The record with the draws of `n_iter` more iterations."""
    before = record.settings
    done = before.n_burnin + record.n_draws * before.n_thin if record.cut_short else before.n_iter
    settings = replace(before, n_chains=len(record.states), n_iter=n_iter, n_burnin=0)
    total = record.n_draws + settings.n_draws
    keeping = Keeping(model, record.requests, settings.dic, settings.n_chains, total, record.hidden_every)
    starts = Starts([state.values for state in record.states], complete=model.graph is not None)
    check_room(max(keeping.bytes_per_draw, record.posterior.nbytes / record.n_draws), total)
    outcome = _sample(keeping, starts, [state.rng for state in record.states], settings, resources, done)
    if outcome.record is None:
        return Outcome(record, outcome.error)
    settings = replace(before, n_chains=settings.n_chains, n_iter=done + n_iter)
    return replace(outcome, record=replace(record.followed_by(outcome.record), settings=settings))


def try_starting(
    model: Model, starts: Starts, settings: Settings, resources: Resources, monitors: tuple[Monitor, ...] = ()
) -> Run:
    """Have JAGS start the model as written and draw the monitors once, and raise what it finds."""

    def run_with(plan: Plan) -> Run:
        job = replace(
            _job(plan, monitors, settings), n_adapt=0, n_burnin=0, n_draws=int(bool(monitors)), n_thin=1
        )
        states = list(map(State, plan.starts.chains, _streams(settings)))
        quiet = replace(resources, progress=False, checkpoint=None)
        return run_chains(job, states, quiet, Audit(model, plan).inspect_samplers)

    run = run_with(plan := _well_started(as_written(model, starts), settings))
    if run.failure and run.failure.stage == "starting" and (pruned := without_leaves(plan)):
        run = run_with(plan := pruned)
    if run.interrupted:
        raise KeyboardInterrupt
    if run.failure:
        raise error_for(run.failure, model, plan, settings.seed)
    return run


def _check_room(keeping: Keeping, starts: Starts, settings: Settings, resources: Resources) -> None:
    model, measured = keeping.model, 0
    if model.graph is None and settings.n_chains * settings.n_draws > _FEW_DRAWS:
        # Only JAGS knows the shapes.
        trial = try_starting(model, starts, settings, resources, keeping.monitors(as_written(model, starts)))
        measured = sum(store.nbytes for store in trial.draws)

    def n_bytes(factor: int) -> float:
        thinned = keeping if factor == 1 else replace(keeping, n_draws=keeping.n_draws // factor)
        return max(thinned.bytes_per_draw, measured) * thinned.n_draws

    if not has_room(n_bytes(1)):
        n_thin = settings.n_thin * least_thinning(n_bytes, keeping.n_draws)
        raise no_room(n_bytes(1), f"Use n_thin={n_thin} or more")


def _job(plan: Plan, monitors: tuple[Monitor, ...], settings: Settings, first_draw: int = 0) -> Job:
    return Job(
        program_text(plan.script.program),
        plan.script.data,
        settings.modules,
        plan.script.factories,
        monitors,
        settings.n_adapt,
        settings.n_burnin,
        settings.n_draws,
        settings.n_thin,
        first_draw,
    )


def _streams(settings: Settings) -> list[FloatArray]:
    return [
        seeded_stream(seed_sequence(settings.seed, Stream.CHAIN, chain)) for chain in range(settings.n_chains)
    ]


def _sample(
    keeping: Keeping,
    starts: Starts,
    streams: list[FloatArray],
    settings: Settings,
    resources: Resources,
    iterations_before: int = 0,
) -> Outcome:
    """Run the fastest plan, and then a safer one for as long as JAGS cannot start it or fails its audit."""
    model, checkpoint = keeping.model, resources.checkpoint

    def job_for(plan: Plan) -> Job:
        return _job(plan, keeping.monitors(plan), settings, keeping.n_draws - settings.n_draws)

    can_defer = keeping.hidden_every == 1
    written = as_written(model, starts, can_defer)
    plan = None
    if checkpoint and checkpoint.recorded():
        # A run that fell back resumes with the plan that it fell back on.
        started = _well_started(written, settings)
        fallbacks = (started, without_leaves(started), replace(started, is_general=True))
        plan = next((plan for plan in fallbacks if plan and checkpoint.holds(job_for(plan))), None)
    if plan is None:
        rng = settings.rng(Stream.REWRITES)
        plan = optimized(written, keeping.names, can_defer, rng) if settings.optimize else written
        plan = _well_started(plan, settings)
    while True:
        job = job_for(plan)
        audit = Audit(model, plan, frozenset(monitor.name for monitor in job.monitors))
        run = run_chains(job, list(map(State, plan.starts.chains, streams)), resources, audit.inspect)
        record = None
        if run.usable()[1] and not run.is_unsound:
            rng = settings.rng(Stream.DEFERRED, iterations_before)
            try:
                record = _audited_record(keeping, audit, run, settings, resources, rng)
            except KeyboardInterrupt:
                run.interrupted = True
                record = _audited_record(keeping, audit, run, settings, resources, None)
        if run.interrupted or (safer := _safer_plan(plan, written, run, can_defer)) is None:
            break
        plan = _well_started(safer, settings)
    if record:
        for setback in plan.setbacks:
            log_setback(setback)
    if record is None and run.interrupted:
        raise KeyboardInterrupt
    return Outcome(record, error_for(run.failure, model, plan, settings.seed) if run.failure else None)


def _well_started(plan: Plan, settings: Settings) -> Plan:
    """The starts are improved on the model that will run, where that costs least."""
    if plan.graph is None:
        return plan
    starts = improved(plan.graph, plan.starts, settings.rng(Stream.MODES))
    return replace(plan, starts=replace(starts, chosen=frozenset()))


def _safer_plan(plan: Plan, written: Plan, run: Run, can_defer: bool) -> Plan | None:
    if run.failure is None:
        return None
    if run.failure.stage == "audit" and not plan.is_general:
        setback = f"A first run failed its audit, so the model ran as written. {run.failure.message}"
        return replace(written, is_general=True, setbacks=(*plan.setbacks, setback))
    if plan.rewrites and (run.failed_to_start or run.failure.stage == "refused"):
        # Either the model is at fault, and the message should be about it as written, or the rewrite is.
        setback = f"JAGS could not start the rewritten model. {run.failure.message}"
        return replace(written, setbacks=(*plan.setbacks, setback))
    return without_leaves(plan) if run.failure.stage == "starting" and can_defer else None


def _audited_record(
    keeping: Keeping, audit: Audit, run: Run, settings: Settings, resources: Resources, rng: Generator | None
) -> Record | None:
    """None if the draws fail the audit, which is then the run's failure. For `rng`, see `assemble`."""
    assert run.setup is not None
    model, plan, (chains, n_draws) = keeping.model, audit.plan, run.usable()
    states, recorded = [run.states[chain] for chain in chains], keeping.recorded(plan, run)
    if failure := audit.conclude(recorded, states):
        run.fail(failure)
        if resources.checkpoint:
            resources.checkpoint.clear()
        return None
    posterior = keeping.assemble(plan, recorded, states[0], rng, resources.progress)
    if model.graph:
        states = [
            replace(state, values=model.graph.chain(plan.parameters_at(state.values, model.graph), 0))
            for state in states
        ]
    versions = {"jagsbridge": __version__, "pyjags": _pyjags_version(), "JAGS": run.setup.version}
    posterior.attrs |= {
        "inference_library": "jagsbridge",
        "inference_library_version": __version__,
        "seed": str(settings.seed),
    }
    record = Record(
        model.source,
        model.data,
        keeping.requests,
        settings,
        posterior,
        {name: recorded.parameters[name] for name in keeping.unlisted},
        keeping.hidden_every,
        states,
        explanation(plan, run.setup, run.job.code),
        versions,
    )
    if rng is None:
        return record.marked_short(
            "it was interrupted while other nodes were worked out from the parameters' draws, so those nodes "
            "are NaN. predict(var_names=...) gives them."
        )
    if (len(chains), n_draws) == (settings.n_chains, settings.n_draws):
        return record
    cause = "a chain failed" if run.failure else "the run was interrupted"
    return record.marked_short(
        f"{cause} with {run.job.first_draw + n_draws:,} of {keeping.n_draws:,} draws "
        f"in {len(chains)} of {settings.n_chains} chains."
    )


@cache
def _pyjags_version() -> str:
    return metadata.version("pyjags")
