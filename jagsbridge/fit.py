"""The result of a run. It holds the record and delegates the rest, importing each feature when first used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import FloatArray, Names
from jagsbridge.engine.resources import read_resources
from jagsbridge.errors import ConvergenceWarning, ModelError, warn
from jagsbridge.model.binding import rebind
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE, program_of
from jagsbridge.model.selection import as_params
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import data_tree, public_name
from jagsbridge.posterior.record import Record
from jagsbridge.prediction import dummies
from jagsbridge.prediction import simulate as prediction
from jagsbridge.report import criteria, tables
from jagsbridge.report.cache import LikelihoodCache
from jagsbridge.report.cautions.search import cautions_for
from jagsbridge.report.dic import Dic, deviance_of, dic_of
from jagsbridge.report.nodes import listed
from jagsbridge.report.printout import Printout, printout
from jagsbridge.report.ranking import Entry, ranking
from jagsbridge.report.summary import Summary
from jagsbridge.report.units import Units
from jagsbridge.report.verdict import Convergence, convergence_of
from jagsbridge.run import pipeline
from jagsbridge.run.other_priors import with_priors
from jagsbridge.settings import DaskClient, Data, FilePath, Inits, Settings, Stream, whole_number
from jagsbridge.structure.tricks import Trick, tricks_in

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData
    from matplotlib.figure import Figure
    from statsmodels.base.model import Results
    from statsmodels.base.wrapper import ResultsWrapper

    from jagsbridge.classical.comparison import Comparison
    from jagsbridge.report.sensitivity import Sensitivity


class Fit:
    """Posterior draws, with the model and the data that they came from.

    `jags`, `autojags`, `jags_many` and `load` make one; do not call `Fit` yourself.

    Printing a fit, or showing it in a notebook, gives its settings, the summary of up to 100 nodes, the
    codes of factors, DIC, a verdict on convergence, and any caution about a prior, a bound or a zeros or
    ones trick.

    Notes
    -----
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

    def __init__(self, record: Record, model: Model | None = None, idata: xr.DataTree | None = None) -> None:
        self._record, self._summary = record, Summary(record.posterior)
        self._cache = LikelihoodCache()
        # What is already at hand goes where the cached properties would put it.
        if model is not None:
            self._model = model
        if idata is not None:
            self.idata = idata

    def __reduce__(self) -> tuple[object, ...]:
        idata = self._cache.left_out_of(self.idata) if "idata" in vars(self) else None
        return Fit, (self._record, None, idata)

    @cached_property
    def _model(self) -> Model:
        return rebind(self._record.source, program_of(self._record.source), self._record.data)

    @cached_property
    def _convergence(self) -> Convergence:
        return convergence_of(self._record, self._model, self._summary)

    @cached_property
    def _tricks(self) -> list[Trick]:
        return tricks_in(self._model)

    @cached_property
    def _cautions(self) -> list[str]:
        return cautions_for(self._record, self._model, self._tricks)

    def _sample(self, feature: str) -> Sample:
        return self._record.sample(self._model.graph_for(feature))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws and the data, as an `xarray.DataTree` for ArviZ.

        Its groups are `posterior` and, where the model has such data, `observed_data` and `constant_data`.
        """
        return data_tree(self._model, self._record.posterior)

    @property
    def settings(self) -> Settings:
        """The run's chains, iterations, thinning and other settings, with the defaults filled in."""
        return self._record.settings

    @property
    def seed(self) -> int:
        """The run's seed, whether given or chosen. Pass it as `seed` to repeat the run."""
        return self.settings.seed

    @property
    def cut_short(self) -> bool:
        """Whether Ctrl-C or a failure left fewer draws than were asked for. `update` goes on from there."""
        return bool(self._record.cut_short)

    def summary(self, var_names: Names = None) -> pd.DataFrame:
        """Summarise the posterior in a table.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables to list, or single nodes such as "beta[ID7]". By default, all that were kept.

        Returns
        -------
        pandas.DataFrame
            One row per node. The columns are `mean`, `sd`, the percentiles `2.5%`, `25%`, `50%`, `75%` and
            `97.5%`, `r_hat`, and the effective sample sizes `ess_bulk` and `ess_tail`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.summary("b")[["mean", "r_hat"]].round(1)
           mean  r_hat
        b  -1.2    1.0
        """
        return self._summary.table(var_names)

    def to_dataframe(self) -> pd.DataFrame:
        """Put the draws in a table.

        Returns
        -------
        pandas.DataFrame
            One row per draw, indexed by chain and draw, and one column per node.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> draws = fit.to_dataframe()
        >>> print((draws["b"] < 0).mean().round(1))  # the probability that the slope is negative
        1.0
        """
        nodes, posterior = self._summary.nodes, self._record.posterior
        index = pd.MultiIndex.from_product([posterior.indexes["chain"], posterior.indexes["draw"]])
        by_node = nodes.draws().reshape(len(nodes), -1)
        return pd.DataFrame(by_node.T, index=index, columns=nodes.names, copy=False)

    def _printout(self) -> Printout:
        try:
            dic = str(self.dic()) if DEVIANCE in self._record.posterior else ""
        except ModelError as refusal:
            dic = str(refusal)
        return printout(self._record, self._convergence, dic, self._cautions)

    def __repr__(self) -> str:
        return tables.as_text(**vars(self._printout()))

    def _repr_html_(self) -> str:
        return tables.as_html(**vars(self._printout()))

    def explain(self) -> str:
        """Say how the model was run.

        Returns
        -------
        str
            The samplers used and avoided, the rewrites made for speed, and the BUGS code that ran.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> text = fit.explain()  # print it to read it
        >>> "dnorm" in text
        True
        """
        return self._record.explanation

    @cached_property
    def _deviance(self) -> FloatArray | None:
        return deviance_of(self._record, self._model, self._tricks)

    def dic(self, penalty: str = "variance") -> Dic:
        """Compute the deviance information criterion. Lower is better.

        Parameters
        ----------
        penalty : {"variance", "plugin", "plummer"}, default "variance"
            How to measure the model's complexity. "variance" is half the variance of the deviance, as in
            R2jags. "plugin" is the mean deviance less the deviance at the posterior means, as in WinBUGS.
            "plummer" is the divergence between chains, as in rjags.

        Returns
        -------
        Dic
            A record whose `value` is the sum of its `mean_deviance` and its `penalty`.

        Raises
        ------
        ModelError
            If the fit has no deviance, as with ``dic=False``, or the penalty does not suit the model.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
        >>> fit = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1)
        >>> round(fit.dic("plugin").value)
        22
        """
        return dic_of(self._record, self._model, self._tricks, self._deviance, penalty)

    def _units(self, var_names: Names) -> Units:
        def compute(names: list[str] | None = None) -> xr.Dataset:
            return likelihood.log_likelihood(self._model, self._sample("The log-likelihood"), names)

        terms = (
            self._cache.fetch(self.idata, compute) if var_names is None else compute(listed(var_names, []))
        )
        return Units(self._model, terms)

    def log_likelihood(self, var_names: Names = None, *, by: str | None = None) -> xr.Dataset:
        """Compute the log-likelihood of each observation, or of each group of them, at each draw.

        Parameters
        ----------
        var_names : str or list of str, optional
            The responses. By default, all.
        by : str, optional
            Sum the terms within groups. It names a dimension of the log-likelihood, or a factor or
            whole-number variable of the model's data that runs along one.

        Returns
        -------
        xarray.Dataset
            One variable per response, with NaN where nothing was observed. The default one is also put in
            `idata`, for ArviZ, unless you have put your own there.

        Raises
        ------
        ModelError
            If `var_names` or `by` does not suit the model. The message lists what would.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { for (i in 1:N) { y[i] ~ dpois(m[side[i]]) }; m[1] ~ dexp(1); m[2] ~ dexp(1) }"
        >>> fit = jb.jags({"y": [1, 2, 0, 1], "side": ["n", "n", "s", "s"]}, "m", model_code=code, seed=1)
        >>> fit.log_likelihood()["y"].shape  # chains, draws, observations
        (3, 1000, 4)
        >>> fit.log_likelihood(by="side")["side"].values.tolist()
        ['n', 's']
        """
        units = self._units(var_names)
        return units.totals(units.groups(by))

    def loo(self, var_names: Names = None, *, by: str | None = None) -> ELPDData:
        """Estimate how well the model predicts an observation or a group that was left out (PSIS-LOO).

        The terms of all responses are pooled. A warning says when the estimate is unreliable.

        Parameters
        ----------
        var_names, by
            The responses to predict, and the groups to leave out whole, as for `log_likelihood`. By
            default, each term of each response is left out in turn.

        Returns
        -------
        arviz_stats.utils.ELPDData
            ArviZ's result. `elpd` is the expected log predictive density (higher is better), `se` its
            standard error, and `p` the effective number of parameters. `elpd_i` and `pareto_k` have a value
            for each unit.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
        >>> fit = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1)
        >>> round(fit.loo().elpd)
        -11
        """
        units = self._units(var_names)
        return criteria.loo(self._record, units, units.groups(by))

    def waic(self, var_names: Names = None, *, by: str | None = None) -> criteria.Waic:
        """Estimate the same as `loo`, by the widely applicable information criterion.

        It warns if a unit's effective number of parameters is above 0.4. Prefer `loo` then.

        Parameters
        ----------
        var_names, by
            The responses to predict, and the groups to leave out whole, as for `log_likelihood`. By
            default, each term of each response is left out in turn.

        Returns
        -------
        Waic
            `elpd`, `se` and `p` are as for `loo`. `elpd_i` and `p_waic_i` have a value for each unit.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
        >>> fit = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1)
        >>> round(fit.waic().elpd)
        -11
        """
        units = self._units(var_names)
        return criteria.waic(self._record, units, units.groups(by))

    def _rng(self, seed: int | None) -> np.random.Generator:
        settings = self.settings
        if seed is not None:
            settings = replace(settings, seed=whole_number("seed", seed, 0, np.inf))
        return settings.rng(Stream.PREDICTION)

    def predict(
        self, new_data: Data = None, var_names: Names = None, *, seed: int | None = None
    ) -> xr.Dataset:
        """Draw from the posterior predictive distribution, for the fitted cases or for new ones.

        Parameters
        ----------
        new_data : DataFrame, mapping, path or list of these, optional
            The inputs of the new cases. What you leave out keeps its fitted value, and so does a statistic
            such as ``mean(x)``. By default, the fitted cases are replicated.
        var_names : str or list of str, optional
            Any nodes of the model, kept or not. By default, the responses.
        seed : int, optional
            By default it comes from the fit's seed, so that every call gives the same draws.

        Returns
        -------
        xarray.Dataset
            One variable per name, with `chain` and `draw` as its first dimensions.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> new = fit.predict({"tannin": [3, 8]})
        >>> new["growth"].mean(["chain", "draw"]).round().values.tolist()
        [8.0, 2.0]
        """
        draws, rng = self._sample("Prediction"), self._rng(seed)
        var_names = dummies.without_dummies(self._model, self._tricks, var_names)
        if new_data is None:
            return prediction.replicates(self._model, draws, var_names, rng)
        return prediction.new_cases(self._model, draws, new_data, var_names, rng)

    def prior_predictive(self, n_draws: int = 1000, *, seed: int | None = None) -> xr.Dataset:
        """Draw every node from the model with no response observed, to see what the priors imply.

        Parameters
        ----------
        n_draws : int, default 1000
            The number of draws.
        seed : int, optional
            By default it comes from the fit's seed, so that every call gives the same draws.

        Returns
        -------
        xarray.Dataset
            One variable per node, except the dummy of a zeros or ones trick.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
        >>> fit = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1)
        >>> prior = fit.prior_predictive()
        >>> round(prior["p"].mean().item(), 1)
        0.5
        """
        dummies.check_prior_can_be_drawn(self._model, self._tricks)
        draws = prediction.prior_draws(self._model, whole_number("n_draws", n_draws, 1), self._rng(seed))
        return draws.drop_vars({public_name(trick.plate.name) for trick in self._tricks})

    def plot(self, var_names: Names = None) -> Figure:
        """Plot each node's median and its 50% and 95% credible intervals.

        An interval that is far from those of the other chains is a sign of poor convergence.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables to draw, or single nodes such as "beta[ID7]". By default, all that were kept.

        Returns
        -------
        matplotlib.figure.Figure
            One row per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot(["a", "b"]).savefig("intervals.png")
        """
        from jagsbridge.report.plots import chains

        return chains.plot_intervals(self._record.posterior, var_names)

    def plot_trace(self, var_names: Names = None) -> Figure:
        """Plot each node's draws in order.

        Chains that have converged overlap, and show no trend.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables to draw, or single nodes such as "beta[ID7]". By default, all that were kept.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_trace("b").savefig("trace.png")
        """
        from jagsbridge.report.plots import chains

        return chains.plot_trace(self._record.posterior, var_names)

    def plot_density(self, var_names: Names = None) -> Figure:
        """Plot each node's posterior density.

        A discrete node gets bars.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables to draw, or single nodes such as "beta[ID7]". By default, all that were kept.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_density("b").savefig("density.png")
        """
        from jagsbridge.report.plots import chains

        return chains.plot_density(self._record.posterior, var_names)

    def plot_autocorr(self, var_names: Names = None) -> Figure:
        """Plot each node's autocorrelation against the lag, counted in kept draws.

        The sooner it falls to 0, the better the chains mix.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables to draw, or single nodes such as "beta[ID7]". By default, all that were kept.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_autocorr("b").savefig("autocorr.png")
        """
        from jagsbridge.report.plots import chains

        return chains.plot_autocorr(self._record.posterior, var_names)

    def plot_ppc(self, var_names: Names = None) -> Figure:
        """Plot the observations beside replicates drawn from the fit: a posterior predictive check.

        Parameters
        ----------
        var_names : str or list of str, optional
            The observed variables to draw. By default, all.

        Returns
        -------
        matplotlib.figure.Figure
            Two panels per variable: its distribution, and its single values. A caption says if variables
            were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_ppc().savefig("check.png")
        """
        from jagsbridge.report.plots.ppc import plot_ppc

        few = self._sample("A predictive check").thinned_to(200)
        # This refuses a dummy that was asked for by name.
        dummies.without_dummies(self._model, self._tricks, var_names)
        responses = dummies.without_dummies(self._model, self._tricks, None)
        replicates = prediction.replicates(self._model, few, responses, self._rng(None))
        observed = prediction.modelled_data(self._model)
        return plot_ppc(prediction.censored_alike(few.graph, replicates), observed, var_names)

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
            equal names are matched.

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
            The alternatives, as ``{"label": {"node": "prior"}}``. A node is a variable, or a target as the
            model writes it, such as "b[1]". The label "original" is taken by this fit.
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
        summaries = {label: fit._summary.moments(fit._summary.nodes) for label, fit in fits.items()}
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
        warn(f"This fit is cut short: {fit._record.cut_short} Use update() to go on.")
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
    """Compare fits to the same observations by DIC and LOO.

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

        - `dic`, `dic_mcse`, `p_dic`: DIC (lower is better), its Monte Carlo error, and its penalty, which
          is half the variance of the deviance. They cover all responses, and are NaN if those differ.
        - `elpd_loo`, `se`, `p_loo`: the expected log predictive density (higher is better), its standard
          error, and the effective number of parameters.
        - `elpd_diff`, `se_diff`: the difference from the best fit, and its standard error.
        - `high_k`: the number of units for which LOO is unreliable.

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
    entries = {name: Entry(fit._record, fit._units(var_names), fit._deviance) for name, fit in fits.items()}
    return ranking(entries, var_names is not None, by)
