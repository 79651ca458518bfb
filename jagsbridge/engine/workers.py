"""Worker processes that stay warm between calls, and the calls under way in them or on a user's executor."""

import math
import multiprocessing.resource_tracker
import multiprocessing.util
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pickle import PicklingError
from typing import Any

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
_SECONDS_TO_WIND_DOWN = 1.0
_LOSSES = (BrokenExecutor, MemoryError, PicklingError)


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


@dataclass(frozen=True)
class Lost:
    """What stands in for a result when the call could not be sent or its process is gone."""

    cause: str


class Tasks:
    """Calls under way. Those with one key go to one worker of our own, until the key is released."""

    def __init__(self, executor: Any = None) -> None:
        self._executor = executor
        self._held: dict[int, Worker] = {}
        self._active: dict[Future[Any], int] = {}
        # A worker may have died while it was idle. Its first call then gets a second try, but only if it
        # also failed to answer beforehand, since otherwise that call is what killed it.
        self._retries: dict[int, tuple[Future[Any], Callable[[], Any]]] = {}
        self._deadline: float | None = None

    def start(self, key: int, call: Callable[[], Any]) -> None:
        if self._executor is None and key not in self._held:
            self._held[key] = take()
            self._retries[key] = self._submit(key, os.getpid), call
        self._active[self._submit(key, call)] = key

    def _submit(self, key: int, call: Callable[[], Any]) -> Future[Any]:
        try:
            return self._held.get(key, self._executor).submit(call)
        except Exception as error:
            future: Future[Any] = Future()
            future.set_exception(error)
            return future

    def release(self, key: int) -> None:
        if key in self._held:
            give_back(self._held.pop(key))

    def wind_down(self) -> None:
        """End `results` soon, even if calls are still running."""
        self._deadline = self._deadline or time.monotonic() + _SECONDS_TO_WIND_DOWN

    def results(self, while_waiting: Callable[[], object] = lambda: None) -> Iterator[tuple[int, Any]]:
        """Yield each key and result as it comes, for as long as calls are under way."""
        while self._active and (self._deadline is None or time.monotonic() < self._deadline):
            if not wait(self._active, timeout=0.2, return_when=FIRST_COMPLETED).done:
                while_waiting()
            for future in [future for future in self._active if future.done()]:
                key = self._active.pop(future)
                result = self._result(future)
                retry = self._retries.pop(key, None)
                if isinstance(result, Lost) and key in self._held:
                    # Asked first, since a worker that is stopped while it boots never answers.
                    was_dead = retry is not None and isinstance(self._result(retry[0]), Lost)
                    stop(self._held.pop(key))
                    if retry and was_dead:
                        self._held[key] = new_worker()
                        self.start(key, retry[1])
                        continue
                yield key, result

    def map(
        self,
        calls: Iterable[Callable[[], Any]],
        at_once: int,
        while_waiting: Callable[[], object] = lambda: None,
    ) -> Iterator[tuple[int, Any]]:
        """Yield each call's position and result as it comes, with no more than `at_once` under way."""
        numbered = enumerate(calls)
        for position, call in islice(numbered, at_once):
            self.start(position, call)
        for position, result in self.results(while_waiting):
            self.release(position)
            if following := next(numbered, None):
                self.start(*following)
            yield position, result

    def close(self) -> None:
        if self._executor is not None:
            for future in self._active:
                future.cancel()
        # JAGS cannot be interrupted in the middle of an update.
        while self._held:
            stop(self._held.popitem()[1])

    def _result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except Exception as error:
            # Each kind of executor has its own error for a lost worker.
            if self._executor is None and not isinstance(error, _LOSSES):
                raise
            return Lost(f"{type(error).__name__}: {' '.join(str(error).split())}")
