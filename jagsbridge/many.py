"""Many fits at once.

Threads prepare each model and label its draws, while worker processes sample.
"""

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from os import PathLike
from typing import Any

import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from jagsbridge.engine import workers
from jagsbridge.engine.progress import new_bar
from jagsbridge.engine.runner import Resources
from jagsbridge.errors import ConvergenceWarning, JagsBridgeError, listing, warn
from jagsbridge.fit import Fit
from jagsbridge.settings import Settings, Stream, seed_sequence

# How many fits wait on a cluster at once, unless n_jobs says otherwise.
_IN_FLIGHT_ON_EXECUTOR = 32


def fit_each(
    datasets: Any,
    fit_one: Callable[[Any, Settings, Resources], Fit],
    settings: Settings,
    resources: Resources,
) -> Any:
    if isinstance(datasets, pd.DataFrame | str | PathLike):
        raise ValueError(
            "jags_many takes several data sets: a list, a mapping or a groupby. For one, use jags."
        )
    is_keyed = isinstance(datasets, Mapping | DataFrameGroupBy)
    keyed = dict(
        datasets.items()
        if isinstance(datasets, Mapping)
        else iter(datasets)
        if is_keyed
        else enumerate(datasets)
    )
    # One more than the cores keeps them busy while a thread is preparing.
    at_once = resources.n_jobs or (
        _IN_FLIGHT_ON_EXECUTOR if resources.executor else workers.usable_cores() + 1
    )
    each = replace(resources, n_jobs=max(1, at_once // max(1, len(keyed))), progress=False)

    def attempt(position: int, data: Any) -> Fit | Exception:
        seed = int(seed_sequence(settings.seed, Stream.MANY, position).generate_state(1, "uint64")[0]) >> 1
        try:
            return fit_one(data, replace(settings, seed=seed), each)
        except Exception as error:
            return error

    futures: dict[Hashable, Future[Fit | Exception]] = {}
    poor: set[Hashable] = set()
    bar = new_bar(resources.progress, len(keyed), "Fitting")
    with ThreadPoolExecutor(at_once) as threads:
        try:
            futures.update(
                (key, threads.submit(attempt, at, data)) for at, (key, data) in enumerate(keyed.items())
            )
            keys = {future: key for key, future in futures.items()}
            for future in as_completed(keys):
                if isinstance(fit := future.result(), Fit) and fit._summary.warning():
                    poor.add(keys[future])
                if bar is not None:
                    bar.update()
        except KeyboardInterrupt:
            each.cancelled.set()
            threads.shutdown(cancel_futures=True)
        finally:
            if bar is not None:
                bar.close()
    results = {key: _result(futures.get(key)) for key in keyed}
    if failed := {key: result for key, result in results.items() if not isinstance(result, Fit)}:
        first = next(iter(failed.values()))
        if len(failed) == len(results):
            raise KeyboardInterrupt if each.cancelled.is_set() else first
        warn(
            f"{len(failed):,} of {len(results):,} fits failed ({listing(list(map(repr, failed)))}), and have their errors in "
            f"their places. The first: {first}"
        )
    if poor:
        warn(
            f"{len(poor):,} of {len(results):,} fits have not converged: {listing([repr(key) for key in keyed if key in poor])}. "
            "Print one to see its worst nodes, and raise n_iter.",
            ConvergenceWarning,
        )
    return results if is_keyed else list(results.values())


def _result(future: Future[Fit | Exception] | None) -> Fit | Exception:
    if future is None or future.cancelled() or future.exception():
        return JagsBridgeError("Interrupted before this data set had any draws.")
    return future.result()
