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
from jagsbridge.engine.records import Job, Monitor, Setup, State, seeded_stream
from jagsbridge.engine.resources import Resources
from jagsbridge.engine.run import Run
from jagsbridge.engine.runner import run_chains
from jagsbridge.errors import JagsBridgeError, ModelError
from jagsbridge.failures import error_for
from jagsbridge.memory import check_room, has_room, least_thinning, no_room
from jagsbridge.model.inits import read_inits
from jagsbridge.model.model import Model
from jagsbridge.model.plan import Plan, as_written
from jagsbridge.model.reading import read_model
from jagsbridge.model.samplers import BLOCK_SAMPLERS
from jagsbridge.model.selection import Requests, read_params
from jagsbridge.model.starts import Starts, find_starts
from jagsbridge.optimize import optimized
from jagsbridge.posterior.keeping import Keeping
from jagsbridge.posterior.record import Record
from jagsbridge.settings import Settings, Stream, seed_sequence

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
    plan = as_written(model, starts)
    job = replace(
        _job(plan, monitors, settings), n_adapt=0, n_burnin=0, n_draws=int(bool(monitors)), n_thin=1
    )
    states = list(map(State, starts.chains, _streams(settings)))
    run = run_chains(job, states, replace(resources, progress=False, checkpoint=None))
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
        program_text(plan.program),
        plan.data,
        settings.modules,
        plan.avoided_samplers,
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
    def job_for(plan: Plan) -> Job:
        return _job(plan, keeping.monitors(plan), settings, keeping.n_draws - settings.n_draws)

    def run_with(plan: Plan) -> Run:
        return run_chains(job_for(plan), list(map(State, plan.starts.chains, streams)), resources)

    plan = written = as_written(keeping.model, starts)
    # A run that fell back on the model as written resumes with it.
    if settings.optimize and not (resources.checkpoint and resources.checkpoint.holds(job_for(written))):
        plan = optimized(written, keeping.names, keeping.hidden_every == 1, settings.rng(Stream.REWRITES))
    run = run_with(plan)
    if run.failed_to_start and plan.graph is not written.graph:
        # Either the model is at fault, and the message should be about it as written, or the rewrite is.
        run = run_with(plan := written)
    error = error_for(run.failure, keeping.model, plan, settings.seed) if run.failure else None
    if not run.usable()[1]:
        if error is None:
            raise KeyboardInterrupt
        return Outcome(None, error)
    rng = settings.rng(Stream.DEFERRED, iterations_before)
    return Outcome(_record(keeping, plan, run, settings, rng), error)


def _record(keeping: Keeping, plan: Plan, run: Run, settings: Settings, rng: Generator) -> Record:
    assert run.setup is not None
    model, (chains, n_draws) = keeping.model, run.usable()
    states = [run.states[chain] for chain in chains]
    posterior, hidden = keeping.assemble(plan, run.trimmed(), (len(chains), n_draws), states[0], rng)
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
        hidden,
        keeping.hidden_every,
        states,
        _explanation(plan, run.setup, run.job.code),
        versions,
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
