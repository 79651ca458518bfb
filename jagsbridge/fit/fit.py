"""The `Fit` itself: its printout, the fits that follow from it, and handing it over."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from jagsbridge.arrays import Names
from jagsbridge.engine.resources import read_resources
from jagsbridge.errors import ConvergenceWarning, ModelError, either, warn
from jagsbridge.fit.criteria import Criteria
from jagsbridge.fit.plots import Plots
from jagsbridge.model.checks.censoring import censoring_notes
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import as_params
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.derived import with_derived
from jagsbridge.posterior.record import Record
from jagsbridge.report import tables
from jagsbridge.report.choice import crowding_states
from jagsbridge.report.printout import Printout, printout
from jagsbridge.report.ranking import Entry, ranking
from jagsbridge.report.summary import moments
from jagsbridge.run import pipeline
from jagsbridge.run.other_priors import with_priors
from jagsbridge.settings import DaskClient, FilePath, Inits, whole_number

if TYPE_CHECKING:
    from statsmodels.base.model import Results
    from statsmodels.base.wrapper import ResultsWrapper

    from jagsbridge.classical.comparison import Comparison
    from jagsbridge.report.sensitivity import Sensitivity


class Fit(Plots, Criteria):
    """Posterior draws, with the model and the data that they came from.

    `jags`, `autojags`, `jags_many` and `load` make one; do not call `Fit` yourself.

    Printing a fit, or showing it in a notebook, gives its settings, the summary of up to 100 nodes, the
    codes of factors, DIC, a verdict on convergence, and any caution about a prior, a bound or a zeros or
    ones trick.

    Notes
    -----
    `params` and every `var_names` choose nodes alike: "b", "b[2]", "b[1:3]", "B[2, ]", "b[ID7]", the pattern
    "sigma*", and "~deviance" to leave one out. A number that is both a position and a label is the position
    in `params`, as in BUGS, and the label in `var_names`, as results show it.

    How nodes are named in results:

    - Along an axis that has labels in the data, a node is `alpha[ID7]`, on a dimension named for the index.
    - With no labels, repeated or missing labels, or an unnamed integer index, it is `alpha[7]`, counted
      from 1, on the dimension `alpha_dim_0`.
    - An undefined cell of a ragged array is NaN in `idata`, and absent from the summary.
    - A node that your model calls `chain`, `draw` or `deviance` becomes `chain_`, `draw_` or `deviance_`.
    - A dimension with the name of a node takes the underscore itself, as in `plant_`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> data, model = jb.example_data("regression"), jb.example_model("regression")
    >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
    >>> print(fit.summary().loc["b", "mean"].round(1))
    -1.2
    """

    def __reduce__(self) -> tuple[object, ...]:
        idata = self._cache.left_out_of(self.idata) if "idata" in vars(self) else None
        return Fit, (self._record, None, idata)

    def _printout(self) -> Printout:
        try:
            dic = str(self.dic()) if DEVIANCE in self._record.posterior else ""
        except ModelError as refusal:
            dic = str(refusal)
        notes = [*censoring_notes(self._model), *self._cautions]
        return printout(self._record, self._convergence, crowding_states(self._catalogue), dic, notes)

    def __repr__(self) -> str:
        return tables.as_text(**vars(self._printout()))

    def _repr_html_(self) -> str:
        return tables.as_html(**vars(self._printout()))

    def derive(self, /, **expressions: str) -> Fit:
        """Add nodes that are worked out from the others, such as contrasts, odds ratios or P(b > 0).

        Parameters
        ----------
        expressions : str
            For each new name, a BUGS expression in any of the model's nodes and data, kept or not, and in
            the nodes before it. A subscript is a position, or a label that could not be one.

        Returns
        -------
        Fit
            A new fit. Its new nodes are summarised, plotted and saved, and `update` extends them.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> derived = fit.derive(falls="b < 0", at_four="a + 4 * b")
        >>> derived.summary(["falls", "at_four"])["mean"].round().tolist()
        [1.0, 7.0]
        """
        if not expressions:
            raise ValueError('Give each new node a BUGS expression, as in derive(diff="mu[2] - mu[1]").')
        return Fit(with_derived(self._record, self._model, expressions), self._model)

    def discard(self, n_iter: float) -> Fit:
        """Lengthen the burn-in.

        Parameters
        ----------
        n_iter : int
            Further iterations to discard from the start of each chain. It is rounded up to whole draws.

        Returns
        -------
        Fit
            A new fit, with the later draws. This one is unchanged.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.settings.n_burnin, fit.discard(400).settings.n_burnin
        (1000, 1400)
        """
        # The parameters that were not kept may be held for only some of the draws.
        record, every = self._record, self._record.unkept_every
        step = every * self.settings.n_thin
        n_iter = whole_number("n_iter", n_iter, 0, (record.n_draws - 1) // every * step)
        return finished(lambda: (record.thinned(-(-n_iter // step) * every, 1), self._model))

    def frequentist(
        self, reference: Results | ResultsWrapper | None = None, terms: Mapping[str, str] | None = None
    ) -> Comparison:
        """Set the posterior beside a classical fit.

        Parameters
        ----------
        reference : statsmodels result, optional
            The classical fit, such as `lm` and `glm` return. By default it is derived from the model, which
            must then be a linear, linear mixed, binomial or Poisson regression.
        terms : mapping of str to str, optional
            The term of `reference` that each node stands for, as in ``{"a": "Intercept"}``. By default,
            a term is paired with the node that has its name or label, as `age` is with `b[age]`.

        Returns
        -------
        Comparison
            Print it, or use its `table`, `reference` and `plot()`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.frequentist().table.loc[["b"], ["mean", "estimate"]].round(1)
           mean  estimate
        b  -1.2      -1.2
        """
        from jagsbridge.classical.counterpart import compare_classically

        unknown_constant = any(trick.log_constant is None and not trick.is_prior for trick in self._tricks)
        deviance = None if unknown_constant else self._deviance
        return compare_classically(self._model, self._record, self._summary, deviance, reference, terms)

    def sensitivity(
        self,
        priors: Mapping[str, Mapping[str, str]],
        *,
        inits: Inits = None,
        n_jobs: int | None = None,
        executor: Executor | DaskClient | None = None,
        progress: bool | None = None,
    ) -> Sensitivity:
        """Refit under other priors, to see how far the posterior moves.

        Each refit has this fit's data, settings and seed.

        Parameters
        ----------
        priors : mapping
            The alternatives, as ``{"label": {"node": "prior"}}``. A node is a variable, or a part of
            one such as "b[2]" or "b[age]", even within a loop. The label "original" is taken by this fit.
        inits : mapping, path, list or function, optional
            Initial values for the refits, as for `jags`. By default they are found for each chain; those
            given to this fit are not reused.
        n_jobs, executor, progress
            As for `jags`.

        Returns
        -------
        Sensitivity
            Print it, or use its `table` and `plot()`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
        >>> fit = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1)
        >>> moved = fit.sensitivity({"sceptical": {"p": "dbeta(8, 12)"}})
        >>> print(moved.table.loc[("sceptical", "p"), "mean"].round(1))
        0.6
        """
        from jagsbridge.report.sensitivity import sensitivity_report

        if not isinstance(priors, Mapping) or not priors or "original" in priors:
            raise ValueError(
                'Give one or more alternatives, none named "original", '
                'as in {"wide": {"tau": "dgamma(1, 1)"}}.'
            )
        sources = {label: with_priors(self._model, label, changes) for label, changes in priors.items()}
        data, params = self._record.data, as_params(self._record.requests)
        resources = read_resources(n_jobs, executor, progress)
        fits = {"original": self}
        for label, source in sources.items():
            request = pipeline.Request(source, data, params, inits, self.settings)
            fits[label] = finished(pipeline.run, request, resources)
            if self._record.derived:
                fits[label] = fits[label].derive(**dict(self._record.derived))
        summaries = {label: moments(fit._summary.nodes) for label, fit in fits.items()}
        return sensitivity_report(summaries)

    def update(
        self,
        n_iter: float,
        *,
        n_jobs: int | None = None,
        executor: Executor | DaskClient | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Run the chains for longer, from where they stopped.

        Parameters
        ----------
        n_iter : int
            Further iterations per chain. There is no new burn-in, and the thinning stays the same.
        n_jobs, executor, progress
            As for `jags`.

        Returns
        -------
        Fit
            A new fit, with the new draws after the old. This one is unchanged.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> longer = fit.update(500)
        >>> fit.settings.n_draws, longer.settings.n_draws
        (1000, 1500)
        """
        n_iter = whole_number("n_iter", n_iter, self.settings.n_thin)
        resources = read_resources(n_jobs, executor, progress)
        return finished(pipeline.extend, self._record, self._model, n_iter, resources)

    def save(self, path: FilePath) -> None:
        """Write the fit to one netCDF file, which `load` and ArviZ both open.

        The log-likelihood is left out, since it can be computed again, unless you added or changed it.

        Parameters
        ----------
        path : str or path
            The file to write. One that is already there is replaced.

        Returns
        -------
        None

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.save("fit.nc")
        """
        from jagsbridge.storage.fit_file import save_record

        save_record(path, self._record, self._cache.left_out_of(self.idata))

    def to_arviz(self) -> xr.DataTree:
        """Gather all that ArviZ's own `loo`, `compare`, and prior and predictive plots need.

        A response with missing or undefined cells becomes a list of the others, along `NAME_observation`,
        since ArviZ cannot skip them. With several responses, ArviZ's `loo` needs a `var_name`.

        Returns
        -------
        xarray.DataTree
            The groups of `idata`, and `log_likelihood`, `posterior_predictive`, `prior` and
            `prior_predictive`. Those that a zeros or ones trick gives no way to draw are left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> sorted(fit.to_arviz().children)[:3]
        ['constant_data', 'log_likelihood', 'observed_data']
        """
        from jagsbridge.report.arviz_groups import complete_tree

        sample = self._sample("A full set of groups")
        terms = likelihood.log_likelihood(self._model, sample, likelihood.layout_of(self._model, sample))
        return complete_tree(self._model, self._tricks, self.idata, terms, sample, self._rng(None))

    def to_coda(self, folder: FilePath) -> None:
        """Write the draws as CODA files, with their iteration numbers, for R's `coda::read.coda`.

        Parameters
        ----------
        folder : str or path
            It is made if need be, and gets `CODAindex.txt`, `CODAchain1.txt`, and so on. They replace any
            such files that are there.

        Returns
        -------
        None

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.to_coda("coda")
        >>> import pathlib
        >>> print(pathlib.Path("coda/CODAindex.txt").read_text())
        a 1 1000
        b 1001 2000
        deviance 2001 3000
        """
        from jagsbridge.storage.coda import write_coda

        write_coda(folder, self._summary.nodes, self._record.iterations)


def finished[*Arguments](
    steps: Callable[[*Arguments], tuple[Record, Model]], *arguments: *Arguments, judge: bool = True
) -> Fit:
    """The fit that some steps of the pipeline make, with its warnings; or their error, with any draws."""
    try:
        fit = Fit(*steps(*arguments))
    except pipeline.Unfinished as unfinished:
        error, record = unfinished.error, unfinished.record
        error.fit = Fit(record)
        error.add_note(f"The error's `fit` holds the {record.n_draws:,} draws per chain made so far.")
        raise error from None
    if fit.cut_short:
        warn(
            f"This fit is cut short: {fit._record.cut_short} Use {either('update()', 'jagsbridge update')} "
            "to go on."
        )
    elif judge and (message := fit._convergence.warning()):
        warn(message, ConvergenceWarning)
    for caution in fit._cautions:
        warn(caution)
    return fit


def load(path: FilePath) -> Fit:
    """Read a fit that `Fit.save` wrote.

    Parameters
    ----------
    path : str or path
        The netCDF file.

    Returns
    -------
    Fit
        It does all that the original did, `update` included.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> data, model = jb.example_data("regression"), jb.example_model("regression")
    >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
    >>> fit.save("fit.nc")
    >>> jb.load("fit.nc").summary().equals(fit.summary())
    True
    """
    from jagsbridge.storage.fit_file import load_record

    record, idata = load_record(path)
    return Fit(record, idata=idata)


def compare(fits: Mapping[str, Fit], var_names: Names = None, *, by: str | None = None) -> pd.DataFrame:
    """Compare fits to the same observations by LOO, and by DIC where that is fair.

    Parameters
    ----------
    fits : mapping of str to Fit
        The fits, by name.
    var_names, by
        The responses that LOO predicts, and the groups that it leaves out, as for `Fit.log_likelihood`.
        Among fits with the same terms, only one model need use the variable `by`.

    Returns
    -------
    pandas.DataFrame
        One row per fit, with the best LOO first. The columns are:

        - `elpd_loo`, `se`, `p_loo`: the expected log predictive density (higher is better), its standard
          error, and the effective number of parameters.
        - `elpd_diff`, `se_diff`: the difference from the best fit, and its standard error.
        - `high_k`: the number of units for which LOO is unreliable.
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
    entries = {name: Entry(fit._pointwise(var_names), fit._deviance) for name, fit in fits.items()}
    table = ranking(entries, var_names is not None, by)
    for name, fit in fits.items():
        if message := fit._convergence.warning():
            warn(f"In the fit {name!r}: {message}", ConvergenceWarning)
    return table
