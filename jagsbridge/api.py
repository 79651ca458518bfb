"""The ways to start a run. Each only puts the steps together."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from os import PathLike
from typing import Any

from jagsbridge.bugs.source import Source, read_source
from jagsbridge.engine import workers
from jagsbridge.engine.checkpoint import Checkpoint, digest
from jagsbridge.engine.console import check_modules
from jagsbridge.engine.runner import Resources, read_resources
from jagsbridge.fit import Fit, finished
from jagsbridge.many import fit_each
from jagsbridge.model.inits import read_inits
from jagsbridge.model.model import Model
from jagsbridge.model.reading import read_model
from jagsbridge.model.selection import read_params
from jagsbridge.model.starts import Starts, find_starts
from jagsbridge.sampling import sample, try_starting
from jagsbridge.settings import Settings, Stream, read_settings
from jagsbridge.targets import read_targets, run_until

type Path = str | PathLike[str]
type Params = str | Iterable[str]


def jags(
    data: Any,
    params: Params,
    model_file: Path | None = None,
    n_chains: int = 3,
    *,
    model_code: str | None = None,
    n_iter: float = 2000,
    n_burnin: float | None = None,
    n_thin: float | None = None,
    n_adapt: float | None = None,
    inits: Any = None,
    seed: int | None = None,
    dic: bool = True,
    modules: str | Iterable[str] = (),
    optimize: bool = True,
    n_jobs: int | None = None,
    executor: Any = None,
    checkpoint: Path | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a BUGS model in JAGS.

    `data` is a DataFrame, a mapping, a path or a list of these, and `params` names the nodes to keep.
    `n_iter` counts iterations per chain and includes the burn-in, which is half by default.
    One `seed` gives the same draws however the chains are spread over `n_jobs` or an `executor`.
    The same call resumes from its `checkpoint` folder. docs/reference.md describes every argument.
    """
    resources = read_resources(n_jobs, executor, progress)
    if checkpoint is not None:
        resources = replace(resources, checkpoint=(folder := Checkpoint(checkpoint)))
        seed = folder.recorded().get("seed") if seed is None else seed
    settings = read_settings(n_chains, n_iter, n_burnin, n_thin, n_adapt, seed, dic, modules, optimize)
    return _fit(read_source(model_file, model_code), data, params, inits, settings, resources)


def _fit(
    source: Source,
    data: Any,
    params: Params,
    inits: Any,
    settings: Settings,
    resources: Resources,
    judge: bool = True,
) -> Fit:
    if resources.executor is None:
        workers.warm_up(workers.worker_count(settings.n_chains, resources.n_jobs))
    model, starts = _prepared(source, data, inits, settings)
    requests = read_params(model, params)
    if resources.checkpoint:
        resources.checkpoint.identity = {
            "model": digest(source.plain.split()),
            "data": digest(*model.data, *(variable.values for variable in model.data.values())),
            **{key: list(value) if key == "modules" else value for key, value in asdict(settings).items()},
            "params": requests,
            "initial values": digest(*(value for chain in starts.chains for value in chain.values())),
        }
    return finished(sample(model, requests, starts, settings, resources), model, judge)


def _prepared(source: Source, data: Any, inits: Any, settings: Settings) -> tuple[Model, Starts]:
    check_modules(settings.modules)
    model, listed_inits = read_model(source, data, settings.modules, settings.rng(Stream.DATA_BLOCK))
    rng = settings.rng(Stream.STARTS)
    return model, find_starts(model, read_inits(model, inits, listed_inits, settings.n_chains, rng), rng)


def check(
    data: Any,
    model_file: Path | None = None,
    *,
    model_code: str | None = None,
    inits: Any = None,
    modules: str | Iterable[str] = (),
) -> None:
    """Raise, and warn of, what `jags` would before it samples."""
    settings = read_settings(len(inits) if isinstance(inits, list | tuple) else 1, seed=0, modules=modules)
    workers.warm_up(1)
    try_starting(*_prepared(read_source(model_file, model_code), data, inits, settings), settings)


def autojags(
    data: Any,
    params: Params,
    model_file: Path | None = None,
    n_chains: int = 3,
    *,
    rhat: float = 1.01,
    min_ess: float = 400,
    max_iter: float = 1_000_000,
    model_code: str | None = None,
    inits: Any = None,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> Fit:
    """Like `jags`, but go on until every node has that R-hat and that bulk and tail ESS, or until `max_iter`."""
    targets = read_targets(rhat, min_ess, max_iter)
    first = read_settings(n_chains, **{"n_iter": min(2000, targets.max_iter)} | settings)
    resources = read_resources(n_jobs, executor, progress)
    fit = _fit(read_source(model_file, model_code), data, params, inits, first, resources, judge=False)
    return run_until(fit, targets, resources)


def jags_many(
    datasets: Any,
    params: Params,
    model_file: Path | None = None,
    n_chains: int = 3,
    *,
    model_code: str | None = None,
    inits: Any = None,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> Any:
    """One fit per data set, in parallel: a list for a sequence, a dict for a mapping or a groupby.

    A data set that fails has its error in place of its fit. Other arguments are those of `jags`.
    """
    source, names = read_source(model_file, model_code), params if isinstance(params, str) else list(params)

    def fit_one(data: Any, own: Settings, resources: Resources) -> Fit:
        return _fit(source, data, names, inits, own, resources, judge=False)

    return fit_each(
        datasets, fit_one, read_settings(n_chains, **settings), read_resources(n_jobs, executor, progress)
    )
