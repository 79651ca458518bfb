"""Drive the chains of a job to their end, an interrupt or a failure."""

import threading
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from jagsbridge.engine import chain as worker_side
from jagsbridge.engine import workers
from jagsbridge.engine.checkpoint import Checkpoint
from jagsbridge.engine.progress import progress_bar
from jagsbridge.engine.records import Chunk, Failure, Job, State
from jagsbridge.engine.run import Run
from jagsbridge.settings import whole_number


@dataclass(frozen=True)
class Resources:
    """Where and how chains run. None of it changes the draws."""

    n_jobs: int | None = None
    executor: Any = None
    progress: bool | None = None
    checkpoint: Checkpoint | None = None
    # Lets another thread interrupt the run, since Ctrl-C reaches only the main one.
    cancelled: threading.Event = field(default_factory=threading.Event)


def read_resources(n_jobs: Any = None, executor: Any = None, progress: bool | None = None) -> Resources:
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(
            f"executor must be a concurrent.futures executor or a Dask client; it is {executor!r}."
        )
    # -1 is joblib's way to ask for every core, which is the default here.
    return Resources(None if n_jobs in (None, -1) else whole_number("n_jobs", n_jobs, 1), executor, progress)


def run_chains(job: Job, states: list[State], resources: Resources) -> Run:
    run, checkpoint = Run(job, list(states)), resources.checkpoint
    with ExitStack() as stack:
        if checkpoint:
            stack.enter_context(checkpoint.recording(run))
        report = stack.enter_context(progress_bar(run, resources.progress))
        # Closing the stretches stops whatever is still running.
        stretches = _stretches(run, resources)
        stack.callback(stretches.close)
        try:
            for chain, chunk in stretches:
                run.add(chain, chunk)
                if chunk.failure:
                    run.failure = replace(chunk.failure, chain=chain)
                    break
                report(chunk.is_tuning)
                if checkpoint:
                    checkpoint.note(run)
        except KeyboardInterrupt:
            run.interrupted = True
    if run.interrupted:
        workers.stop_idle()
    return run


def _stretches(run: Run, resources: Resources) -> Generator[tuple[int, Chunk], None, None]:
    job = run.job
    waiting = [chain for chain, state in enumerate(run.states) if not 0 < state.iteration == job.n_iterations]
    active: dict[Future[Chunk], tuple[int, Executor]] = {}
    with ExitStack() as stack:
        executor = resources.executor
        if executor is None and not workers.can_start_workers():
            executor = stack.enter_context(ThreadPoolExecutor(1))
        own = (
            []
            if executor
            else stack.enter_context(workers.leased(workers.worker_count(len(waiting), resources.n_jobs)))
        )

        def start_next(place: Executor) -> None:
            if waiting:
                chain = waiting.pop(0)
                task = worker_side.run_whole if executor else worker_side.begin
                active[place.submit(task, job, run.states[chain])] = chain, place

        try:
            # A Dask client is not an executor, but has one.
            shared = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
            for place in [shared] * len(waiting) if executor else own:
                start_next(place)
            while active:
                if resources.cancelled.is_set():
                    raise KeyboardInterrupt
                for future in wait(active, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    chain, place = active[future]
                    chunk = _outcome(future, run.states[chain], is_own=not executor)
                    if chunk.failure is None:
                        # The worker goes on while the caller stores what it sent.
                        if worker_side.is_last(job, chunk):
                            start_next(place)
                        else:
                            active[place.submit(worker_side.resume)] = chain, place
                    if not chunk.failure or chunk.failure.stage != "crashed":
                        del active[future]
                    yield chain, chunk
        finally:
            _abandon(active, own)


def _outcome(future: Future[Chunk], state: State, is_own: bool) -> Chunk:
    try:
        return future.result()
    except Exception as error:
        # Each kind of executor has its own error for a lost worker.
        if is_own and not isinstance(error, BrokenExecutor | MemoryError):
            raise
        words = f"{type(error).__name__}: {' '.join(str(error).split())}"
        return Chunk(state, failure=Failure("crashed", words, iteration=state.iteration))


def _abandon(active: dict[Future[Chunk], tuple[int, Executor]], own: list[Executor]) -> None:
    for future, (_, place) in active.items():
        if place not in own:
            future.cancel()
        else:
            # JAGS cannot be interrupted in the middle of an update.
            own.remove(place)
            workers.stop(place)
