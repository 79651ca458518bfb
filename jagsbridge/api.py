"""The ways to start a run. Each only puts the steps together.

Each imports what needs pandas and SciPy only after it has started the workers, which boot meanwhile.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any

from jagsbridge.bugs.source import read_source
from jagsbridge.engine.resources import Resources, read_resources
from jagsbridge.errors import did_you_mean
from jagsbridge.settings import Settings, read_settings, read_targets

if TYPE_CHECKING:
    from jagsbridge.fit import Fit
    from jagsbridge.run.pipeline import Request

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
    data: Any,
    model_file: Path | None = None,
    *,
    model_code: str | None = None,
    inits: Any = None,
    modules: str | Iterable[str] = (),
) -> None:
    """Raise, and warn of, what `jags` would before it samples."""
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs=1, progress=False)
    settings = read_settings(len(inits) if isinstance(inits, list | tuple) else 1, seed=0, modules=modules)
    resources.warm_up(1)

    from jagsbridge.run import pipeline

    pipeline.check(pipeline.Request(source, data, (), inits, settings), resources)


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
    **keywords: Any,
) -> Fit:
    """Like `jags`, but go on until that R-hat and bulk and tail ESS are met, or until `max_iter`.

    The targets hold for every kept node and every continuous parameter.
    Other keywords are those of `jags`, and describe the first stretch.
    """
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs, executor, progress)
    targets = read_targets(rhat, min_ess, max_iter)
    settings = _read_keywords("autojags", n_chains, targets.first_stretch(keywords))
    resources.warm_up(settings.n_chains)

    from jagsbridge.fit import finished
    from jagsbridge.run.pipeline import Request
    from jagsbridge.run.until_converged import run_until

    request = Request(source, data, params, inits, settings)
    return finished(run_until, targets, request, resources, judge=False)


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
    **keywords: Any,
) -> Any:
    """One fit per data set, in parallel: a list for a sequence, a dict for a mapping or a groupby.

    A data set that fails has its error in place of its fit. Other keywords are those of `jags`.
    """
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs, executor, progress)
    settings = _read_keywords("jags_many", n_chains, keywords)

    from jagsbridge.run import pipeline
    from jagsbridge.run.many import fit_each

    request = pipeline.Request(source, datasets, params, inits, settings)
    return fit_each(_fit_one, request, resources)


def _fit_one(request: Request, resources: Resources) -> Fit:
    from jagsbridge.fit import finished
    from jagsbridge.run import pipeline

    return finished(pipeline.run, request, resources)


def _read_keywords(function: str, n_chains: int, keywords: dict[str, Any]) -> Settings:
    known = inspect.signature(read_settings).parameters
    if unknown := [name for name in keywords if name not in known]:
        raise TypeError(f"{function}() takes no argument `{unknown[0]}`.{did_you_mean(unknown[0], known)}")
    return read_settings(n_chains, **keywords)
