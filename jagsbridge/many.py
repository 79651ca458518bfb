"""One model, fitted to each of several data sets."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd
from loky import wrap_non_picklable_objects
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from jagsbridge.data.sources import gather
from jagsbridge.engine.resources import Resources
from jagsbridge.errors import JagsBridgeError, warn
from jagsbridge.fit import Fit, new_fit
from jagsbridge.run.batch import Job, run_each, some_fits, with_own_seed
from jagsbridge.run.pipeline import Request
from jagsbridge.starts.inits import sets_in


def fit_each(request: Request, resources: Resources) -> Any:
    """Return a fit or an error for each of the request's data sets, by their keys or in their order."""
    keyed, is_keyed = _keyed(request.data)
    params = list(request.params) if isinstance(request.params, Iterator) else request.params
    request = replace(request, params=params, inits=_portable(request.inits))

    def jobs() -> Iterator[Job]:
        for position, data in enumerate(keyed.values()):
            own = with_own_seed(request.settings, position)
            try:
                # Files are read here, since the workers may not see them.
                yield partial(_whole_fit, replace(request, data=gather(data), settings=own))
            except JagsBridgeError as error:
                yield partial(_fail, error)

    done = run_each(jobs(), list(keyed), resources)
    unfinished = JagsBridgeError("The run was interrupted before this data set was fitted.")
    results = {key: done.get(key, unfinished) for key in keyed}
    _report_failures(results)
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


def _whole_fit(request: Request, resources: Resources) -> Fit:
    fit = new_fit(request, resources)
    if fit.cut_short:
        raise KeyboardInterrupt
    return fit


def _fail(error: Exception, _: Resources) -> None:
    raise error


def _report_failures(results: dict[Hashable, Fit | Exception]) -> None:
    failed = {key: result for key, result in results.items() if isinstance(result, Exception)}
    if not failed:
        return
    first = next(iter(failed.values()))
    if len(failed) == len(results):
        raise first
    which = some_fits(list(failed), len(results))
    warn(f"{which} failed, and have errors in their places. The first: {first}")
