"""Worker processes that stay warm between calls."""

import math
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager

import loky

from jagsbridge.engine.chain import prepare_worker

_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # loky replaces a worker that has grown by 300 MB, which would lose the chain that it holds.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
_lock = threading.Lock()
# Each worker has an executor to itself, so that a chain returns to the process that holds it,
# and a crash breaks no other chain's.
_idle: list[Executor] = []
os.register_at_fork(after_in_child=_idle.clear)


def usable_cores() -> int:
    """loky counts within the CPU limits of a container and the affinity of the process."""
    return int(loky.cpu_count())


def can_start_workers() -> bool:
    return not multiprocessing.current_process().daemon


def worker_count(n_chains: int, n_jobs: int | None) -> int:
    if n_jobs is not None:
        return min(n_chains, n_jobs)
    # Three chains on two cores finish sooner side by side than with one left to run alone.
    return math.ceil(n_chains / max(1, n_chains // usable_cores()))


def _new_worker() -> Executor:
    worker: Executor = loky.ProcessPoolExecutor(
        1, initializer=prepare_worker, initargs=(os.getpid(),), env=_ENVIRONMENT
    )
    worker.submit(os.getpid)
    return worker


def warm_up(count: int) -> None:
    """Have workers start now, while the caller reads the model."""
    with _lock:
        _idle.extend(_new_worker() for _ in range(count - len(_idle)) if can_start_workers())


def _living_worker() -> Executor:
    while True:
        with _lock:
            if not _idle:
                return _new_worker()
            worker = _idle.pop()
        try:
            worker.submit(os.getpid).result()
        except BrokenExecutor:
            stop(worker)
        except BaseException:
            stop(worker)
            raise
        else:
            return worker


def stop(worker: Executor) -> None:
    worker.shutdown(wait=True, kill_workers=True)  # type: ignore[call-arg]


def stop_idle() -> None:
    with _lock:
        while _idle:
            stop(_idle.pop())


@contextmanager
def leased(count: int) -> Iterator[list[Executor]]:
    """Workers for one run. Those still in the list at the end are kept warm."""
    workers: list[Executor] = []
    try:
        workers.extend(_living_worker() for _ in range(count))
        yield workers
    finally:
        with _lock:
            _idle.extend(workers)
