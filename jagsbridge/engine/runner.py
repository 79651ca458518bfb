"""Drive the chains of a job to their end, an interrupt or a failure."""

from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

from jagsbridge.engine import chain as worker_side
from jagsbridge.engine import progress, workers
from jagsbridge.engine.messages import Chunk, Failure, Job, State
from jagsbridge.engine.resources import Resources
from jagsbridge.engine.run import Run
from jagsbridge.engine.workers import Lost, Tasks

type Chunks = Generator[tuple[int, Chunk], None, None]
# Looks at a chunk before it is stored, and may find that the run has failed.
type Inspector = Callable[[Chunk], Failure | None]


def run_chains(job: Job, states: list[State], resources: Resources, inspect: Inspector | None = None) -> Run:
    """Run a job's chains, and return their draws. A failure or an interrupt is recorded, and not raised."""
    run = Run(job, list(states))
    checkpoint = resources.checkpoint
    with checkpoint.recording(run) if checkpoint else nullcontext():
        try:
            _drive(run, resources, inspect)
        except KeyboardInterrupt:
            run.interrupted = True
            workers.stop_idle()
    return run


def _drive(run: Run, resources: Resources, inspect: Inspector | None) -> None:
    """Run the chains to their end, storing and inspecting each chunk as it arrives."""
    total = run.job.n_iterations * len(run.states)
    with progress.new_bar(resources.progress, total, "Compiling", run.iterations_done) as bar:
        if resources.executor is not None:
            # Its chains report only when they end.
            bar.set_description_str("Sampling", refresh=False)
        tick = partial(bar.update, 0)
        chunks = _in_this_process(run) if resources.in_process else _in_workers(run, resources, tick)
        # Closing the chunks stops whatever is still running.
        with closing(chunks):
            for chain, chunk in chunks:
                if inspect and (failure := inspect(chunk)):
                    run.fail(replace(failure, chain=chain, iteration=chunk.state.iteration))
                    return
                run.add(chain, chunk)
                progress.show(bar, run, chunk.is_tuning)
                if resources.checkpoint:
                    resources.checkpoint.save_if_due(run)


def _in_this_process(run: Run) -> Chunks:
    for chain in run.unfinished():
        with closing(worker_side.chunks(run.job, run.states[chain])) as chunks:
            yield from ((chain, chunk) for chunk in chunks)
        if run.failure:
            return


def _in_workers(run: Run, resources: Resources, tick: Callable[[], object]) -> Chunks:
    job = run.job
    waiting = run.unfinished()
    first_call = worker_side.begin if resources.executor is None else worker_side.run_whole

    def start_next() -> None:
        if waiting:
            chain = waiting.pop(0)
            tasks.start(chain, partial(first_call, job, run.states[chain]))

    with closing(Tasks(resources.executor)) as tasks:
        for _ in range(resources.chains_at_once(len(waiting))):
            start_next()
        for chain, chunk in tasks.results(tick):
            if isinstance(chunk, Lost):
                state = run.states[chain]
                chunk = Chunk(state, failure=Failure("crashed", chunk.cause, iteration=state.iteration))
            # The worker goes on while the caller stores what it sent.
            if chunk.failure or run.failure:
                tasks.release(chain)
                tasks.wind_down()
            elif worker_side.is_last(job, chunk):
                tasks.release(chain)
                start_next()
            else:
                tasks.start(chain, worker_side.resume)
            yield chain, chunk
