"""The steps from a model's text to the record of a fit. Every way to run a model goes through them."""

from dataclasses import asdict, dataclass, replace

from jagsbridge.arrays import Arrays
from jagsbridge.bugs.printer import program_text
from jagsbridge.bugs.source import Source
from jagsbridge.engine.checkpoint import Checkpoint, digest, digest_values
from jagsbridge.engine.console import check_modules
from jagsbridge.engine.resources import Resources
from jagsbridge.errors import ModelError, SamplingError, log_fallback, option
from jagsbridge.memory import check_room
from jagsbridge.model.checks.structure import has_gaps
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE, read_model
from jagsbridge.model.selection import Requests, read_params
from jagsbridge.optimize.sequence import optimized
from jagsbridge.plan.plan import Plan, as_written
from jagsbridge.plan.prune import prune
from jagsbridge.plan.samplers.choice import check_exactness
from jagsbridge.posterior.derived import with_derived
from jagsbridge.posterior.record import Record
from jagsbridge.run.assemble import assemble
from jagsbridge.run.jags_errors import error_for
from jagsbridge.run.monitors import Contents, Monitors
from jagsbridge.run.sampling import Attempt, Sampling, seeded_streams, try_starting
from jagsbridge.settings import Settings, Stream
from jagsbridge.starts.inits import read_inits
from jagsbridge.starts.search import Starts, find_starts
from jagsbridge.structure.dependencies import folded_variables
from jagsbridge.structure.elimination.summation import CapTooLow

# Fewer draws than this are not worth a trial run to learn their size.
_FEW_DRAWS = 10_000


@dataclass(frozen=True)
class Request:
    """What to fit, with `data`, `params` and `inits` as the user gave them."""

    source: Source
    data: object
    params: object
    inits: object
    settings: Settings


@dataclass
class Unfinished(Exception):
    """A run failed, but had made some draws."""

    error: SamplingError
    record: Record


def run(request: Request, resources: Resources) -> tuple[Record, Model]:
    """Read and check the model, find valid starts, and sample. Return the record and the model."""
    model, listed_inits = _checked_model(request)
    choice = read_params(model, request.params)
    requests = choice.requests
    if (DEVIANCE, "") in choice.left_out:
        request = replace(request, settings=replace(request.settings, dic=False))
    starts = _starts(request, model, listed_inits, requests, resources.checkpoint)
    sampling = _first_sampling(model, requests, starts, request.settings, resources)
    return _sample(sampling), model


def _sample(sampling: Sampling, earlier: Record | None = None) -> Record:
    """Optimise, sample, audit and assemble; and again with a wider sum if a count came near its cap."""
    checkpoint = sampling.resources.checkpoint
    n_doublings = checkpoint.n_doublings() if checkpoint else 0
    while True:
        attempt = None
        try:
            attempt = sampling.attempt(_plan(sampling, n_doublings))
            if fallback := sampling.fallback_after(attempt):
                attempt = sampling.attempt(fallback)
            return _record(sampling, attempt, earlier)
        except CapTooLow as error:
            n_doublings += 1
            if checkpoint:
                checkpoint.start_wider(n_doublings)
            if (attempt and attempt.run.interrupted) or isinstance(error.__context__, KeyboardInterrupt):
                # The draws so far are not the posterior's, and the user has asked for no more.
                raise KeyboardInterrupt from None


def extend(record: Record, model: Model, n_iter: int, resources: Resources) -> tuple[Record, Model]:
    """Return the record with `n_iter` more iterations. The chains go on from their last states."""
    before = record.settings
    done = before.n_burnin + record.n_draws * before.n_thin if record.cut_short else before.n_iter
    settings = replace(before, n_chains=len(record.states), n_iter=n_iter, n_burnin=0)
    contents = Contents(
        model=model,
        requests=record.requests,
        wants_deviance=settings.dic,
        n_chains=settings.n_chains,
        n_draws=record.n_draws + settings.n_draws,
    )
    check_room(max(contents.bytes_per_draw, record.posterior.nbytes / record.n_draws), contents.n_draws)
    starts = Starts([state.values for state in record.states], complete=model.graph is not None)
    sampling = Sampling(
        contents=contents,
        written=_written(model, starts),
        settings=settings,
        streams=[state.rng for state in record.states],
        resources=resources,
        iterations_before=done,
    )
    return _sample(sampling, record), model


def check(request: Request, resources: Resources) -> None:
    """Take the steps of `run` as far as starting JAGS, and raise any error that they find."""
    model, listed_inits = _checked_model(request)
    starts = _starts(request, model, listed_inits, {}, None)
    try_starting(model, _written(model, starts), request.settings, resources)


def _checked_model(request: Request) -> tuple[Model, list[object]]:
    """Parse the model, bind its data and check it. Also return any initial values in its file."""
    settings = request.settings
    check_modules(settings.modules)
    model, listed = read_model(
        request.source, request.data, settings.modules, settings.rng(Stream.DATA_BLOCK)
    )
    check_exactness(model)
    return model, [*listed]


def _starts(
    request: Request, model: Model, listed: list[object], requests: Requests, checkpoint: Checkpoint | None
) -> Starts:
    """Return a valid start for each chain, with any initial values that the user gave."""
    settings = request.settings
    rng = settings.rng(Stream.STARTS)
    inits = read_inits(model, request.inits, listed, settings.n_chains, rng)
    if checkpoint:
        inits = checkpoint.first_drawn(inits) if callable(request.inits) else inits
        checkpoint.identify(_identity(model, requests, inits, settings))
    return find_starts(model, inits, rng)


def _written(model: Model, starts: Starts) -> Plan:
    """Return the model as written, without the nodes that read a gap, which JAGS cannot compile."""
    plan = as_written(model, starts)
    return prune(plan) if has_gaps(model) else plan


def _identity(model: Model, requests: Requests, inits: list[Arrays], settings: Settings) -> dict[str, object]:
    """Return what must be the same to resume from a checkpoint, by the name that a refusal gives it."""
    return {
        "model": digest(program_text(model.program)),
        "seed": settings.seed,
        "data": digest_values({name: variable.values for name, variable in model.data.items()}),
        **asdict(settings),
        "modules": list(settings.modules),
        "params": digest(requests),
        "initial values": digest(*map(digest_values, inits)),
    }


def _first_sampling(
    model: Model, requests: Requests, starts: Starts, settings: Settings, resources: Resources
) -> Sampling:
    """Work out what a new run must record, and check that there is room for it."""
    contents = Contents(
        model=model,
        requests=requests,
        wants_deviance=settings.dic,
        n_chains=settings.n_chains,
        n_draws=settings.n_draws,
    )
    if not contents.names and not contents.has_deviance:
        raise ModelError(
            f"The model has no observed node, and so no deviance. List other nodes in `{option('params')}`."
        )
    written = _written(model, starts)
    measured = 0
    written = replace(written, folded=frozenset(folded_variables(written.graph) - requests.keys()))
    if model.graph is None and settings.n_chains * settings.n_draws > _FEW_DRAWS:
        # Only JAGS knows the shapes.
        trial = try_starting(model, written, settings, resources, Monitors(contents, written).all)
        measured = sum(store.nbytes for store in trial.draws)
    contents.check_room(settings.n_thin, measured)
    streams = seeded_streams(settings)
    return Sampling(
        contents=contents, written=written, settings=settings, streams=streams, resources=resources
    )


def _plan(sampling: Sampling, n_doublings: int) -> Plan:
    """Return the plan to run: rewritten for speed if that is wanted, with its starts near modes."""
    if resumed := sampling.resumed_plan():
        return resumed
    settings = sampling.settings
    written = sampling.written
    if not settings.optimize:
        return sampling.as_written()
    return optimized(written, settings, n_doublings, sampling.resources.progress)


def _record(sampling: Sampling, attempt: Attempt, earlier: Record | None = None) -> Record:
    """Return the labelled draws, after any earlier ones; or raise the run's error."""
    record = earlier
    run = attempt.run
    if attempt.recorded:
        record = assemble(sampling, attempt)
        if earlier:
            record = earlier.followed_by(record, sampling.iterations_before)
            record = with_derived(record, sampling.contents.model, dict(earlier.derived))
        for reason in attempt.plan.fallback_reasons:
            log_fallback(reason)
    elif run.interrupted:
        raise KeyboardInterrupt
    if run.failure:
        error = error_for(run.failure, sampling.contents.model, attempt.plan, sampling.settings.seed)
        raise Unfinished(error, record) if record and isinstance(error, SamplingError) else error
    assert record is not None
    return record
