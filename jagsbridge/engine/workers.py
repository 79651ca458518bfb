"""Worker processes that stay warm between calls."""

import math
import multiprocessing.resource_tracker
import multiprocessing.util
import os
import signal
import threading
from functools import cache

import loky

from jagsbridge.engine.chain import prepare_worker

# Each worker has an executor to itself, so that a chain returns to the process that holds it,
# and a crash breaks no other chain's.
type Worker = loky.ProcessPoolExecutor

_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # loky replaces a worker that has grown by 300 MB, which would lose the chain that it holds.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}


class _IdleWorkers:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[Worker] = []
        # A child of multiprocessing waits for its own children before any other exit handler runs.
        multiprocessing.util.Finalize(None, stop_idle, exitpriority=100)


@cache
def _pool() -> _IdleWorkers:
    return _IdleWorkers()


os.register_at_fork(after_in_child=_pool.cache_clear)


def usable_cores() -> int:
    """Return the number of cores within the CPU limits of a container and the affinity of the process."""
    return int(loky.cpu_count())


def can_start_workers() -> bool:
    return not multiprocessing.current_process().daemon


def worker_count(n_chains: int, n_jobs: int | None) -> int:
    if n_jobs is not None:
        return min(n_chains, n_jobs)
    # Three chains on two cores finish sooner side by side than with one left to run alone.
    rounds = max(1, n_chains // usable_cores())
    return math.ceil(n_chains / rounds)


def new_worker() -> Worker:
    worker = loky.ProcessPoolExecutor(
        1, initializer=prepare_worker, initargs=(os.getpid(),), env=_ENVIRONMENT
    )
    # A process inherits blocked signals, which spares it Ctrl-C while it boots. The first start of the
    # resource tracker would unblock them.
    multiprocessing.resource_tracker.ensure_running()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        worker.submit(os.getpid)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return worker


def warm_up(count: int) -> None:
    """Have workers start now, while the caller reads the model."""
    pool = _pool()
    with pool.lock:
        pool.idle.extend(new_worker() for _ in range(count - len(pool.idle)))


def take() -> Worker:
    """Return a worker, which may have died while it was idle."""
    pool = _pool()
    with pool.lock:
        return pool.idle.pop() if pool.idle else new_worker()


def give_back(worker: Worker) -> None:
    _pool().idle.append(worker)


def stop(worker: Worker) -> None:
    worker.shutdown(wait=True, kill_workers=True)


def stop_idle() -> None:
    pool = _pool()
    with pool.lock:
        while pool.idle:
            stop(pool.idle.pop())
