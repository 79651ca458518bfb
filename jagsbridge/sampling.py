"""From a checked model and its starting values to the record of a fit."""

from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata

from jagsbridge import __version__
from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.printer import program_text
from jagsbridge.engine.records import Job, Setup, State, seeded_stream
from jagsbridge.engine.run import Run
from jagsbridge.engine.runner import Resources, run_chains
from jagsbridge.errors import JagsBridgeError, ModelError
from jagsbridge.failures import error_for
from jagsbridge.memory import check_room
from jagsbridge.model.model import Model
from jagsbridge.model.plan import Plan, as_written
from jagsbridge.model.samplers import BLOCK_SAMPLERS
from jagsbridge.model.selection import Requests
from jagsbridge.model.starts import Starts
from jagsbridge.optimize import optimized
from jagsbridge.posterior.keeping import Keeping
from jagsbridge.posterior.record import Record
from jagsbridge.settings import Settings, Stream, seed_sequence


@dataclass(frozen=True)
class Outcome:
    """A run that fails midway has both."""

    record: Record | None
    error: JagsBridgeError | None = None


def sample(
    model: Model, requests: Requests, starts: Starts, settings: Settings, resources: Resources
) -> Outcome:
    keeping = Keeping(model, requests, settings.dic, settings.n_chains, settings.n_draws)
    if not keeping.names and not keeping.has_deviance:
        raise ModelError("The model has no observed node, and so no deviance. List other nodes in `params`.")
    return _sample(keeping, starts, _streams(settings), settings, resources)


def extend(model: Model, record: Record, n_iter: int, resources: Resources) -> Outcome:
    """The record with the draws of `n_iter` more iterations."""
    before = record.settings
    done = before.n_burnin + record.n_draws * before.n_thin if record.cut_short else before.n_iter
    settings = replace(before, n_chains=len(record.states), n_iter=n_iter, n_burnin=0)
    total = record.n_draws + settings.n_draws
    keeping = Keeping(model, record.requests, settings.dic, settings.n_chains, total, record.hidden_every)
    starts = Starts([state.values for state in record.states], complete=model.graph is not None)
    outcome = _sample(keeping, starts, [state.rng for state in record.states], settings, resources)
    if outcome.record is None or len(outcome.record.states) < settings.n_chains:
        if outcome.error is None:
            raise KeyboardInterrupt
        return Outcome(record, outcome.error)
    settings = replace(before, n_chains=settings.n_chains, n_iter=done + n_iter)
    return replace(outcome, record=replace(record.followed_by(outcome.record), settings=settings))


def try_starting(model: Model, starts: Starts, settings: Settings) -> None:
    """Have JAGS compile and start the model as written, and raise what it finds."""
    plan = as_written(model, starts)
    job = Job(program_text(plan.program), plan.data, settings.modules, plan.avoided_samplers, (), 0, 0, 0, 1)
    run = run_chains(job, list(map(State, starts.chains, _streams(settings))), Resources(progress=False))
    if run.interrupted:
        raise KeyboardInterrupt
    if run.failure:
        raise error_for(run.failure, model, plan, settings.seed)


def _streams(settings: Settings) -> list[FloatArray]:
    return [
        seeded_stream(seed_sequence(settings.seed, Stream.CHAIN, chain)) for chain in range(settings.n_chains)
    ]


def _sample(
    keeping: Keeping, starts: Starts, streams: list[FloatArray], settings: Settings, resources: Resources
) -> Outcome:
    def run_with(plan: Plan) -> Run:
        job = Job(
            program_text(plan.program),
            plan.data,
            settings.modules,
            plan.avoided_samplers,
            keeping.monitors(plan),
            settings.n_adapt,
            settings.n_burnin,
            settings.n_draws,
            settings.n_thin,
            first_draw=keeping.n_draws - settings.n_draws,
        )
        return run_chains(job, list(map(State, plan.starts.chains, streams)), resources)

    check_room(keeping.bytes_per_draw, keeping.n_draws, settings.n_thin)
    plan = written = as_written(keeping.model, starts)
    if settings.optimize:
        plan = optimized(written, keeping.names, keeping.hidden_every == 1, settings.rng(Stream.REWRITES))
    run = run_with(plan)
    if run.failure and run.failure.stage in ("compiling", "starting") and plan.graph is not written.graph:
        # Either the model is at fault, and the message should be about it as written, or the rewrite is.
        run = run_with(plan := written)
    error = run.failure and error_for(run.failure, keeping.model, plan, settings.seed)
    if not run.usable()[1]:
        if error is None:
            raise KeyboardInterrupt
        return Outcome(None, error)
    return Outcome(_record(keeping, plan, run, settings), error)


def _record(keeping: Keeping, plan: Plan, run: Run, settings: Settings) -> Record:
    assert run.setup is not None
    model, (chains, n_draws) = keeping.model, run.usable()
    states = [run.states[chain] for chain in chains]
    rng = settings.rng(Stream.DEFERRED, run.job.first_draw)
    posterior, hidden = keeping.assemble(plan, run.trimmed(), (len(chains), n_draws), states[0], rng)
    if model.graph:
        states = [
            replace(state, values=model.graph.chain(plan.parameters_at(state.values, model.graph), 0))
            for state in states
        ]
    cause = "a chain failed" if run.failure else "the run was interrupted"
    is_short = len(chains) < settings.n_chains or n_draws < settings.n_draws
    shortfall = f"{cause} with {n_draws:,} of {settings.n_draws:,} draws in {len(chains)} of {settings.n_chains} chains."
    versions = {"jagsbridge": __version__, "pyjags": _pyjags_version(), "JAGS": run.setup.version}
    posterior.attrs |= {
        "inference_library": "jagsbridge",
        "inference_library_version": __version__,
        "seed": str(settings.seed),
    }
    if is_short:
        posterior.attrs["cut_short"] = shortfall
    return Record(
        model.source,
        model.data,
        keeping.requests,
        settings,
        posterior,
        hidden,
        keeping.hidden_every,
        states,
        _explanation(plan, run.setup, run.job.code),
        versions,
        shortfall if is_short else "",
    )


@cache
def _pyjags_version() -> str:
    return metadata.version("pyjags")


def _explanation(plan: Plan, setup: Setup, code: str) -> str:
    samplers = [
        f"  {sampler}: "
        + ", ".join(name if count == 1 else f"{name} ({count:,} nodes)" for name, count in nodes.items())
        for sampler, nodes in setup.samplers.items()
    ] or ["  none: every node is drawn from its prior"]
    if set(BLOCK_SAMPLERS) <= set(plan.avoided_samplers):
        samplers.append(
            "  The glm module's block samplers are off: they would be approximate, or slower, here."
        )
    rewrites = [f"  {rewrite}" for rewrite in plan.rewrites] or ["  none"]
    heading = (
        f"Samplers of JAGS {setup.version}, tuned for {setup.n_adapt:,} iterations and during the burn-in:"
    )
    return "\n".join([heading, *samplers, "Rewrites:", *rewrites, "BUGS code that ran:", code])
