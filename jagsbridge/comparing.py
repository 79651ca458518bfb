"""The functions that compare fits: by their predictions, and by Bayes factors."""

from collections.abc import Mapping
from concurrent.futures import Executor

import pandas as pd

from jagsbridge.arrays import Names
from jagsbridge.engine.resources import read_resources
from jagsbridge.errors import ConvergenceWarning, ModelError, warn
from jagsbridge.fit import Fit
from jagsbridge.report import evidence
from jagsbridge.report.ranking import Entry, ranking
from jagsbridge.settings import DaskClient, whole_number


def compare(
    fits: Mapping[str, Fit],
    var_names: Names = None,
    *,
    by: str | None = None,
    kfold: int | None = None,
    n_jobs: int | None = None,
    executor: Executor | DaskClient | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Compare fits to the same observations by LOO or K-fold cross-validation, and by DIC where that is fair.

    Parameters
    ----------
    fits : mapping of str to Fit
        The fits, by name.
    var_names, by
        The responses that LOO predicts, and the groups that it leaves out, as for `Fit.log_likelihood`.
        If the fits have the same rows, it is enough that one of the models uses the variable `by`.
    kfold : int, optional
        Use `Fit.kfold` with this many folds, the same for each fit, in place of LOO.
    n_jobs, executor, progress
        For those refits, as for `jags_many`.

    Returns
    -------
    pandas.DataFrame
        One row per fit, with the best LOO first. The columns are:

        - `elpd_loo`, `se`, `p_loo`: the expected log predictive density (higher is better), its standard
          error, and the effective number of parameters.
        - `elpd_diff`, `se_diff`: the difference from the best fit, and its standard error.
        - `high_k`: the number of units for which the estimate is unreliable.
        - `dic`, `dic_mcse`, `p_dic`: DIC (lower is better), its Monte Carlo error, and its penalty, which
          is half the variance of the deviance. They are NaN unless the deviances measure the same thing.

    Raises
    ------
    DataError
        If the fits have different observations, or different units to leave out.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(k, k); for (i in 1:N) { alive[i] ~ dbern(p) } }"
    >>> alive = [1] * 16 + [0] * 4
    >>> even = jb.jags({"alive": alive, "k": 1000}, "p", model_code=code, seed=1)
    >>> free = jb.jags({"alive": alive, "k": 1}, "p", model_code=code, seed=1)
    >>> jb.compare({"even": even, "free": free})[["elpd_loo"]].round()
          elpd_loo
    free     -11.0
    even     -14.0
    """
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ValueError('compare takes fits by name, as in compare({"full": full, "additive": additive}).')
    k = None if kfold is None else whole_number("kfold", kfold, 2)
    resources = read_resources(n_jobs, executor, progress)
    entries = {
        name: Entry(
            fit._pointwise(var_names), fit._deviance, fit._refit(k, var_names, 0, resources) if k else None
        )
        for name, fit in fits.items()
    }
    table = ranking(entries, var_names is not None, by)
    for name, fit in fits.items():
        if message := fit._convergence.warning():
            warn(f"In the fit {name!r}: {message}", ConvergenceWarning)
    return table


def bayes_factor(fit1: Fit, fit0: Fit) -> evidence.BayesFactor:
    """Estimate how many times more probable the data are under one model than under another.

    It is the ratio of their `Fit.marginal_likelihood`. It depends on the priors that the models do not share,
    however many data there are, and a warning says when a vague one decides it.

    Parameters
    ----------
    fit1, fit0 : Fit
        Two fits to the same observations.

    Returns
    -------
    BayesFactor
        Its `value` and `log` are in favour of `fit1`. `error` is the Monte Carlo error of `log`.

    Raises
    ------
    DataError
        If the fits have different observations.
    ModelError
        If one has no marginal likelihood.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(k, k); for (i in 1:N) { alive[i] ~ dbern(p) } }"
    >>> alive = [1] * 16 + [0] * 4
    >>> even = jb.jags({"alive": alive, "k": 1000}, "p", model_code=code, seed=1)
    >>> free = jb.jags({"alive": alive, "k": 1}, "p", model_code=code, seed=1)
    >>> round(jb.bayes_factor(free, even).value)
    10
    """
    if not isinstance(fit1, Fit) or not isinstance(fit0, Fit):
        raise ValueError("bayes_factor takes two fits, as in bayes_factor(with_effect, without).")
    return evidence.bayes_factor(*_evidence({"the first fit": fit1, "the second fit": fit0}).values())


def bayes_factors(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Return the table of each fit's marginal likelihood, and its Bayes factor against the best."""
    return evidence.evidence_table(_evidence(fits))


def _evidence(fits: Mapping[str, Fit]) -> dict[str, evidence.Evidence]:
    evidence.check_same_data({name: fit._model for name, fit in fits.items()})
    found = {}
    for name, fit in fits.items():
        try:
            found[name] = fit._evidence
        except ModelError as error:
            raise ModelError(f"In {name}: {error}") from None
    return found
