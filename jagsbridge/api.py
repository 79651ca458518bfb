"""The ways to start a run. Each only puts the steps together.

Each imports what needs pandas and SciPy only after it has started the workers, which boot meanwhile.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING

from jagsbridge.bugs.source import read_source
from jagsbridge.engine.resources import read_resources
from jagsbridge.settings import DaskClient, Data, FilePath, Inits, read_settings, read_targets

if TYPE_CHECKING:
    from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

    from jagsbridge.fit import Fit


def jags(
    data: Data,
    params: str | Iterable[str],
    model_file: FilePath | None = None,
    n_chains: int = 3,
    *,
    model_code: str | None = None,
    n_iter: float = 2000,
    n_burnin: float | None = None,
    n_thin: float | None = None,
    n_adapt: float | None = None,
    inits: Inits = None,
    seed: int | None = None,
    dic: bool = True,
    modules: str | Iterable[str] = (),
    optimize: bool = True,
    n_jobs: int | None = None,
    executor: Executor | DaskClient | None = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a BUGS model in JAGS.

    `data` is a DataFrame, a mapping, a path or a list of these, and `params` names the nodes to keep.
    `n_iter` counts iterations per chain and includes the burn-in, which is half by default.
    One `seed` gives the same draws however the chains are spread over `n_jobs` or an `executor`.
    The same call resumes from its `checkpoint` folder. docs/reference.md describes every argument.
    """
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs, executor, progress, checkpoint)
    if seed is None and resources.checkpoint:
        seed = resources.checkpoint.recorded().get("seed")
    settings = read_settings(n_chains, n_iter, n_burnin, n_thin, n_adapt, seed, dic, modules, optimize)
    resources.warm_up(settings.n_chains)

    from jagsbridge.fit import finished
    from jagsbridge.run import pipeline

    return finished(pipeline.run, pipeline.Request(source, data, params, inits, settings), resources)


def check(
    data: Data,
    model_file: FilePath | None = None,
    *,
    model_code: str | None = None,
    inits: Inits = None,
    modules: str | Iterable[str] = (),
) -> None:
    """Raise, and warn of, what `jags` would before it samples."""
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs=1, progress=False)
    n_chains = len(inits) if isinstance(inits, list | tuple) else 1
    settings = read_settings(n_chains, seed=0, modules=modules)
    resources.warm_up(1)

    from jagsbridge.run import pipeline

    pipeline.check(pipeline.Request(source, data, (), inits, settings), resources)


def autojags(
    data: Data,
    params: str | Iterable[str],
    model_file: FilePath | None = None,
    n_chains: int = 3,
    *,
    rhat: float = 1.01,
    min_ess: float = 400,
    max_iter: float = 1_000_000,
    model_code: str | None = None,
    n_iter: float | None = None,
    n_burnin: float | None = None,
    n_thin: float | None = None,
    n_adapt: float | None = None,
    inits: Inits = None,
    seed: int | None = None,
    dic: bool = True,
    modules: str | Iterable[str] = (),
    optimize: bool = True,
    n_jobs: int | None = None,
    executor: Executor | DaskClient | None = None,
    progress: bool | None = None,
) -> Fit:
    """Like `jags`, but go on until that R-hat and bulk and tail ESS are met, or until `max_iter`.

    The targets hold for every kept node and every continuous parameter.
    Other keywords are those of `jags`, and describe the first stretch.
    """
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs, executor, progress)
    targets = read_targets(rhat, min_ess, max_iter)
    n_iter = targets.first_n_iter(n_iter, n_burnin, n_thin)
    settings = read_settings(n_chains, n_iter, n_burnin, n_thin, n_adapt, seed, dic, modules, optimize)
    resources.warm_up(settings.n_chains)

    from jagsbridge.fit import finished
    from jagsbridge.run.pipeline import Request
    from jagsbridge.run.until_converged import run_until

    request = Request(source, data, params, inits, settings)
    return finished(run_until, targets, request, resources, judge=False)


def jags_many[Key: Hashable](
    datasets: Iterable[Data] | Mapping[Key, Data] | DataFrameGroupBy | SeriesGroupBy,
    params: str | Iterable[str],
    model_file: FilePath | None = None,
    n_chains: int = 3,
    *,
    model_code: str | None = None,
    n_iter: float = 2000,
    n_burnin: float | None = None,
    n_thin: float | None = None,
    n_adapt: float | None = None,
    inits: Inits = None,
    seed: int | None = None,
    dic: bool = True,
    modules: str | Iterable[str] = (),
    optimize: bool = True,
    n_jobs: int | None = None,
    executor: Executor | DaskClient | None = None,
    progress: bool | None = None,
) -> list[Fit | Exception] | dict[Key, Fit | Exception]:
    """One fit per data set, in parallel: a list for a sequence, a dict for a mapping or a groupby.

    A data set that fails has its error in place of its fit. Other keywords are those of `jags`.
    """
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs, executor, progress)
    settings = read_settings(n_chains, n_iter, n_burnin, n_thin, n_adapt, seed, dic, modules, optimize)

    from jagsbridge.fit import finished
    from jagsbridge.run import pipeline
    from jagsbridge.run.many import fit_each

    request = pipeline.Request(source, datasets, params, inits, settings)
    return fit_each(partial(finished, pipeline.run), request, resources)  # type: ignore[arg-type]
