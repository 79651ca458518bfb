"""Many jobs at once. A small model takes longer to prepare than to sample, so workers do whole fits."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from jagsbridge.engine import workers
from jagsbridge.engine.progress import new_bar
from jagsbridge.engine.resources import Resources
from jagsbridge.engine.workers import Lost, Tasks
from jagsbridge.errors import ConvergenceWarning, SamplingError, listing, warn
from jagsbridge.settings import Settings, Stream

# How many fits wait on an executor at once, unless n_jobs says otherwise.
_IN_FLIGHT_ON_EXECUTOR = 256
# The warning filters are global, and an executor may run tasks in threads.
_CATCHING_WARNINGS = threading.Lock()

# It makes one fit with the resources that it is given, and returns what is wanted of that.
type Job = Callable[[Resources], Any]


@dataclass(frozen=True)
class _Attempt:
    # The job's result, or its error.
    result: Any
    warned: list[tuple[type[Warning], str]] = field(default_factory=list)


type _Call = Callable[[], _Attempt]


def with_own_seed(settings: Settings, position: int) -> Settings:
    """Return the settings of one of many fits, whose seed follows from the shared one and its position."""
    return replace(settings, seed=int(settings.rng(Stream.MANY, position).integers(2**63)))


def run_each(jobs: Iterable[Job], keys: Sequence[Hashable], resources: Resources) -> dict[Hashable, Any]:
    """Return each job's result or error by its key, with one warning of each kind that the jobs gave.

    After Ctrl-C, it returns those that are done.
    """
    at_once = resources.n_jobs or (_IN_FLIGHT_ON_EXECUTOR if resources.executor else workers.usable_cores())
    # With fewer jobs than cores, each fit spreads its chains over its share.
    share = at_once // max(1, len(keys)) if resources.executor is None and not resources.in_process else 1
    within = Resources(n_jobs=share, progress=False, in_process=share < 2)
    done = _complete((partial(_attempt, job, within) for job in jobs), len(keys), at_once, resources)
    attempts = {key: done[position] for position, key in enumerate(keys) if position in done}
    _report_warnings(attempts, len(keys))
    return {key: attempt.result for key, attempt in attempts.items()}


def _attempt(job: Job, resources: Resources) -> _Attempt:
    """Run one job, and return its result or error with the warnings that it gave."""
    with _CATCHING_WARNINGS, warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = job(resources)
        except Exception as error:
            result = error
    return _Attempt(result, [(warning.category, str(warning.message)) for warning in caught])


def _complete(calls: Iterator[_Call], total: int, at_once: int, resources: Resources) -> dict[int, _Attempt]:
    """Run the calls, and return their attempts by position: all of them, unless Ctrl-C comes first."""
    done: dict[int, _Attempt] = {}
    try:
        with new_bar(resources.progress, total, "Fitting") as bar:
            if resources.in_process:
                attempts = ((position, call()) for position, call in enumerate(calls))
            else:
                attempts = _in_workers(calls, at_once, resources.executor, partial(bar.update, 0))
            with closing(attempts):
                for position, attempt in attempts:
                    done[position] = attempt
                    bar.update()
    except KeyboardInterrupt:
        workers.stop_idle()
        if all(isinstance(attempt.result, Exception) for attempt in done.values()):
            raise
    return done


def _in_workers(
    calls: Iterator[_Call], at_once: int, executor: Any, tick: Callable[[], object]
) -> Generator[tuple[int, _Attempt], None, None]:
    with closing(Tasks(executor)) as tasks:
        for position, attempt in tasks.map(calls, at_once, tick):
            if isinstance(attempt, Lost):
                error = SamplingError(
                    "No fit came back: JAGS crashed, its process was killed, or the data could not "
                    f"be sent. Fit this data set alone with jags.\nThe executor said: {attempt.cause}"
                )
                attempt = _Attempt(error)
            yield position, attempt


def _report_warnings(attempts: dict[Hashable, _Attempt], total: int) -> None:
    """Give one warning of each kind, however many fits gave it."""
    kinds: dict[type[Warning], dict[Hashable, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, attempt in attempts.items():
        for category, message in attempt.warned:
            kinds[category][key].append(message)
    for category, messages in kinds.items():
        what = "have not converged" if category is ConvergenceWarning else "gave warnings"
        distinct = list(dict.fromkeys(message for own in messages.values() for message in own))
        shown = distinct[: 1 if category is ConvergenceWarning else 5]
        warn("\n".join([f"{some_fits(list(messages), total)} {what}, such as:", *shown]), category)


def some_fits(keys: list[Hashable], total: int) -> str:
    return f"{len(keys):,} of {total:,} fits ({listing(list(map(repr, keys)))})"
