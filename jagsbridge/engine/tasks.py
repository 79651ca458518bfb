"""Calls under way, in workers of our own or on the user's executor."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from itertools import islice
from pickle import PicklingError
from typing import Any

from jagsbridge.engine import workers

_SECONDS_TO_WIND_DOWN = 1.0
_LOSSES = (BrokenExecutor, MemoryError, PicklingError)


@dataclass(frozen=True)
class Lost:
    """What stands in for a result when the call could not be sent or its process is gone."""

    cause: str


class Tasks:
    """Calls under way. Those with one key go to one worker of our own, until the key is released."""

    def __init__(self, executor: Any = None) -> None:
        self._executor = executor
        self._held: dict[int, workers.Worker] = {}
        self._active: dict[Future[Any], int] = {}
        # A worker may have died while it was idle. Its first call then gets a second try, but only if it
        # also failed to answer beforehand, since otherwise that call is what killed it.
        self._retries: dict[int, tuple[Future[Any], Callable[[], Any]]] = {}
        self._deadline: float | None = None

    def start(self, key: int, call: Callable[[], Any]) -> None:
        if self._executor is None and key not in self._held:
            self._held[key] = workers.take()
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
            workers.give_back(self._held.pop(key))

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
                    workers.stop(self._held.pop(key))
                    if retry and was_dead:
                        self._held[key] = workers.new_worker()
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
            workers.stop(self._held.popitem()[1])

    def _result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except Exception as error:
            # Each kind of executor has its own error for a lost worker.
            if self._executor is None and not isinstance(error, _LOSSES):
                raise
            return Lost(f"{type(error).__name__}: {' '.join(str(error).split())}")
