"""Many fits at once. A small model takes longer to prepare than to sample, so workers do whole fits."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd
from loky import wrap_non_picklable_objects
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from jagsbridge.data.sources import gather
from jagsbridge.engine import workers
from jagsbridge.engine.progress import new_bar
from jagsbridge.engine.resources import Resources
from jagsbridge.engine.workers import Lost, Tasks
from jagsbridge.errors import ConvergenceWarning, JagsBridgeError, SamplingError, listing, warn
from jagsbridge.fit import Fit, new_fit
from jagsbridge.run.pipeline import Request
from jagsbridge.settings import Stream
from jagsbridge.starts.inits import sets_in

# How many fits wait on an executor at once, unless n_jobs says otherwise.
_IN_FLIGHT_ON_EXECUTOR = 256
# The warning filters are global, and an executor may run tasks in threads.
_CATCHING_WARNINGS = threading.Lock()


@dataclass(frozen=True)
class _Attempt:
    result: Fit | Exception
    warned: list[tuple[type[Warning], str]] = field(default_factory=list)


type _Call = Callable[[], _Attempt]


def fit_each(request: Request, resources: Resources) -> Any:
    """Return a fit or an error for each of the request's data sets, by their keys or in their order."""
    keyed, is_keyed = _keyed(request.data)
    at_once = resources.n_jobs or (_IN_FLIGHT_ON_EXECUTOR if resources.executor else workers.usable_cores())
    # With fewer data sets than cores, each fit spreads its chains over its share.
    share = at_once // max(1, len(keyed)) if resources.executor is None and not resources.in_process else 1
    within = Resources(n_jobs=share, progress=False, in_process=share < 2)
    params = list(request.params) if isinstance(request.params, Iterator) else request.params
    request = replace(request, params=params, inits=_portable(request.inits))
    settings = request.settings

    def calls() -> Iterator[_Call]:
        for position, data in enumerate(keyed.values()):
            own = replace(settings, seed=int(settings.rng(Stream.MANY, position).integers(2**63)))
            try:
                # Files are read here, since the workers may not see them.
                yield partial(_attempt, replace(request, data=gather(data), settings=own), within)
            except JagsBridgeError as error:
                yield partial(_Attempt, error)

    done = _complete(calls(), len(keyed), at_once, resources)
    unfinished = _Attempt(JagsBridgeError("The run was interrupted before this data set was fitted."))
    attempts = {key: done.get(position, unfinished) for position, key in enumerate(keyed)}
    results = {key: attempt.result for key, attempt in attempts.items()}
    _report_failures(results)
    _report_warnings(attempts)
    return results if is_keyed else list(results.values())


def _keyed(datasets: Any) -> tuple[dict[Hashable, Any], bool]:
    """Return the data sets by key or position, and whether they had keys."""
    if isinstance(datasets, Mapping):
        return dict(datasets), True
    if isinstance(datasets, DataFrameGroupBy | SeriesGroupBy):
        return dict(iter(datasets)), True
    if isinstance(datasets, pd.DataFrame | str | PathLike) or not isinstance(datasets, Iterable):
        raise ValueError(
            "jags_many takes several data sets: a list, a mapping or a groupby. For one, use jags."
        )
    return dict(enumerate(datasets)), False


def _portable(inits: Any) -> Any:
    """Return the initial values in a form that needs neither the caller's files nor its `__main__`."""
    if callable(inits):
        return wrap_non_picklable_objects(inits, keep_wrapper=False)
    return None if inits is None else [gather(chain) for chain in sets_in(inits)]


def _attempt(request: Request, resources: Resources) -> _Attempt:
    """Fit one data set, and return its fit or error with the warnings that it gave."""
    result: Fit | Exception
    with _CATCHING_WARNINGS, warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = new_fit(request, resources)
        except Exception as error:
            result = error
    if not isinstance(result, Exception) and result.cut_short:
        raise KeyboardInterrupt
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


def _report_failures(results: dict[Hashable, Fit | Exception]) -> None:
    failed = {key: result for key, result in results.items() if isinstance(result, Exception)}
    if not failed:
        return
    first = next(iter(failed.values()))
    if len(failed) == len(results):
        raise first
    warn(f"{_some(list(failed), len(results))} failed, and have errors in their places. The first: {first}")


def _report_warnings(attempts: dict[Hashable, _Attempt]) -> None:
    """Give one warning of each kind, however many fits gave it."""
    kinds: dict[type[Warning], dict[Hashable, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, attempt in attempts.items():
        for category, message in attempt.warned:
            kinds[category][key].append(message)
    for category, messages in kinds.items():
        what = "have not converged" if category is ConvergenceWarning else "gave warnings"
        distinct = list(dict.fromkeys(message for own in messages.values() for message in own))
        shown = distinct[: 1 if category is ConvergenceWarning else 5]
        warn("\n".join([f"{_some(list(messages), len(attempts))} {what}, such as:", *shown]), category)


def _some(keys: list[Hashable], total: int) -> str:
    return f"{len(keys):,} of {total:,} fits ({listing(list(map(repr, keys)))})"
