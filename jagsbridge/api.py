"""The ways to start a run. Each only puts the steps together.

Each imports what needs pandas and SciPy only after it has started the workers, which boot meanwhile.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from jagsbridge.bugs.source import read_source, refuse_formula
from jagsbridge.engine.resources import Resources, read_resources
from jagsbridge.settings import DaskClient, Data, FilePath, Inits, Targets, read_settings, read_targets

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

    Parameters
    ----------
    data : DataFrame, mapping, path, list of these, or None
        The values that the model reads, by name. Names that it does not use are ignored.
    params : str or list of str
        The nodes to monitor. Parts such as "b[1,2]" and "alpha[1:3]" work too, as do "sigma*" and "~b[1]".
    model_file : path, optional
        A file of BUGS code. Give either this or `model_code`.
    n_chains : int, default 3
        The number of chains.
    model_code : str, optional
        The BUGS code itself.
    n_iter : int, default 2000
        Iterations per chain, burn-in included. A float such as 1e5 will do.
    n_burnin : int, optional
        Iterations to discard from the start of each chain. By default, half of `n_iter`.
    n_thin : int, optional
        Keep one draw in this many. The default, ``max(1, (n_iter - n_burnin) // 1000)``, leaves a long
        chain with about 1,000 draws.
    n_adapt : int, optional
        Iterations that tune the samplers before the burn-in, which also tunes them. By default there are
        none, but a short burn-in goes on until the samplers are tuned, for up to 1,000 iterations.
    inits : mapping, path, list or function, optional
        Initial values: one set for all chains, a list with one per chain, or a function that returns a
        set. The function may take `chain` (counted from 0) and `rng` (a NumPy generator). Values that you
        leave out, by default all, are found for each chain.
    seed : int, optional
        One seed gives the same draws, whatever `n_jobs` or `executor`. By default a fresh one is chosen,
        and kept as `fit.seed`.
    dic : bool, default True
        Monitor the deviance, which DIC needs.
    modules : str or list of str, optional
        More JAGS modules to load, such as "mix" or "msm". By default, none.
    optimize : bool, default True
        Rewrite the model so that it runs faster, with the same posterior. `Fit.explain` shows what ran.
    n_jobs : int, optional
        The number of worker processes. By default it suits the chains and the cores.
    executor : concurrent.futures.Executor or Dask client, optional
        Run the chains there, and not in local workers. It should use processes, not threads.
    checkpoint : path, optional
        A folder in which to keep the run's progress, so that the same call resumes if the run is killed.
        With no `seed`, it takes the one in the folder. By default nothing is written.
    progress : bool, optional
        Show a progress bar. By default, only in terminals and notebooks.

    Returns
    -------
    Fit
        The draws, with the model and the data. Print it for a summary.

    Raises
    ------
    ModelError, DataError
        If the model, the data or the initial values are wrong.
    SamplingError
        If JAGS fails while it runs.
    ValueError
        If a setting is wrong.

    Warns
    -----
    ConvergenceWarning
        If the chains have not converged.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(1, 1); germinated ~ dbin(p, sown) }"
    >>> fit = jb.jags({"germinated": 5, "sown": 18}, "p", model_code=code, seed=1)
    >>> print(fit.summary().loc["p", "mean"].round(1))
    0.3
    """
    refuse_formula(data)
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs, executor, progress, checkpoint)
    if seed is None and resources.checkpoint:
        seed = resources.checkpoint.recorded().get("seed")
    settings = read_settings(n_chains, n_iter, n_burnin, n_thin, n_adapt, seed, dic, modules, optimize)
    resources.warm_up(settings.n_chains)

    from jagsbridge.fit import new_fit
    from jagsbridge.run.pipeline import Request

    return new_fit(Request(source, data, params, inits, settings), resources)


def check(
    data: Data,
    model_file: FilePath | None = None,
    *,
    model_code: str | None = None,
    inits: Inits = None,
    modules: str | Iterable[str] = (),
) -> None:
    """Check a model and its data, without sampling.

    It gives the errors and warnings that `jags` would give before it samples.

    Parameters
    ----------
    data, model_file, model_code, inits, modules
        As for `jags`.

    Returns
    -------
    None
        If nothing is wrong. Otherwise it raises a `ModelError` or a `DataError`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(1, 1); germinated ~ dbin(p, sown) }"
    >>> jb.check({"germinated": 5, "sown": 18}, model_code=code)
    >>> try:
    ...     jb.check({"germinated": 25, "sown": 18}, model_code=code)
    ... except jb.DataError:
    ...     print("More seeds germinated than were sown.")
    More seeds germinated than were sown.
    """
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs=1, progress=False)
    resources.warm_up(1)

    from jagsbridge.run import pipeline
    from jagsbridge.starts.inits import sets_in

    settings = read_settings(len(sets_in(inits)), seed=0, modules=modules)
    pipeline.check(pipeline.Request(source, data, (), inits, settings), resources)


def autojags(
    data: Data | Fit,
    params: str | Iterable[str] = (),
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
    """Fit a BUGS model, and go on sampling until the chains have converged.

    The targets hold for every monitored node and every continuous parameter. A run that has to be
    extended gets a longer burn-in, and may be thinned; `fit.settings` has the result.

    Parameters
    ----------
    data, params, model_file, n_chains
        As for `jags`. Or `data` is a `Fit` to go on from, which keeps its own model, nodes and settings.
    rhat : float, default 1.01
        The highest R-hat allowed.
    min_ess : int, default 400
        The lowest bulk and tail effective sample size allowed.
    max_iter : int, default 1_000_000
        The iterations per chain at which to give up, with a `ConvergenceWarning`.
    n_iter : int, optional
        Iterations per chain before the first look at the targets, burn-in included. By default, enough
        for the burn-in and 1,000 draws: 2,000 unless you set `n_burnin` or `n_thin`. At most `max_iter`.
    n_burnin, n_thin, n_adapt
        As for `jags`, for that first stretch.
    model_code, inits, seed, dic, modules, optimize, n_jobs, executor, progress
        As for `jags`.

    Returns
    -------
    Fit
        The draws, as from `jags`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> data, model = jb.example_data("regression"), jb.example_model("regression")
    >>> fit = jb.autojags(data, ["a", "b"], model, min_ess=3000, seed=1)
    >>> print(fit.summary()["ess_bulk"].min() >= 3000)
    True
    """
    resources = read_resources(n_jobs, executor, progress)
    targets = read_targets(rhat, min_ess, max_iter)
    # Whoever has a fit has imported its module, which is slow to load.
    if "jagsbridge.fit" in sys.modules and isinstance(data, sys.modules["jagsbridge.fit"].Fit):
        optional = (model_file, model_code, n_iter, n_burnin, n_thin, n_adapt, inits, seed)
        changes_defaults = params or modules or n_chains != 3 or not dic or not optimize
        if changes_defaults or any(value is not None for value in optional):
            raise ValueError(
                "A fit keeps its own model, nodes and settings. With one, autojags takes only rhat, min_ess, "
                "max_iter, n_jobs, executor and progress."
            )
        return _go_on(data, targets, resources)
    source = read_source(model_file, model_code)
    n_iter = targets.first_n_iter(n_iter, n_burnin, n_thin)
    settings = read_settings(n_chains, n_iter, n_burnin, n_thin, n_adapt, seed, dic, modules, optimize)
    resources.warm_up(settings.n_chains)

    from jagsbridge.fit import Fit, keeping_draws_on_error, with_warnings
    from jagsbridge.run.pipeline import Request, run
    from jagsbridge.run.until_converged import sample_until

    with keeping_draws_on_error():
        record, model = run(Request(source, data, params, inits, settings), resources)
        record = sample_until(targets, record, model, resources)
    return with_warnings(Fit(record, model), of_convergence=False)


def _go_on(fit: Fit, targets: Targets, resources: Resources) -> Fit:
    from jagsbridge.fit import Fit, keeping_draws_on_error, with_warnings
    from jagsbridge.run.until_converged import extend_until

    with keeping_draws_on_error():
        record = extend_until(targets, fit._record, fit._model, resources)
    return with_warnings(Fit(record, fit._model), of_convergence=False)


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
    """Fit one model to each of several data sets, in parallel.

    Parameters
    ----------
    datasets : list, mapping or pandas groupby
        The data sets, each in any form that `jags` takes as `data`.
    params, model_file, n_chains, model_code, n_iter, n_burnin, n_thin, n_adapt, inits
        As for `jags`, and the same for every data set.
    seed : int, optional
        Each fit gets a seed of its own, from this one and its position. By default a fresh one is chosen.
    n_jobs : int, optional
        The number of fits at once. By default, one per core, or 256 on an `executor`.
    dic, modules, optimize, executor, progress
        As for `jags`.

    Returns
    -------
    list or dict
        One `Fit` per data set: a list for a sequence, and a dict for a mapping or a groupby. A data set
        that fails has its error in place of its fit, with a warning. If all fail, the first error is raised.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(1, 1); germinated ~ dbin(p, 18) }"
    >>> plots = {"shade": {"germinated": 5}, "sun": {"germinated": 15}}
    >>> fits = jb.jags_many(plots, "p", model_code=code, seed=1)
    >>> for name, fit in fits.items():
    ...     print(name, fit.summary().loc["p", "mean"].round(1))
    shade 0.3
    sun 0.8
    """
    source = read_source(model_file, model_code)
    resources = read_resources(n_jobs, executor, progress)
    settings = read_settings(n_chains, n_iter, n_burnin, n_thin, n_adapt, seed, dic, modules, optimize)

    from jagsbridge.many import fit_each
    from jagsbridge.run.pipeline import Request

    return fit_each(Request(source, datasets, params, inits, settings), resources)
