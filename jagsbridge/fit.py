"""`Fit`, the result of a run. It holds the record, and imports each feature when that is first used."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jagsbridge.arrays import FloatArray, Names
from jagsbridge.engine.resources import Resources, read_resources
from jagsbridge.errors import ConvergenceWarning, ModelError, either, warn
from jagsbridge.model.checks.censoring import censoring_notes
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE, reread
from jagsbridge.model.selection import Requests, as_params
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.posterior.derived import with_derived, with_derived_relations
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import data_tree
from jagsbridge.posterior.record import Record
from jagsbridge.prediction import simulate as prediction
from jagsbridge.report import criteria, tables
from jagsbridge.report.cautions import cautions_for, unidentified_nodes
from jagsbridge.report.choice import chosen_nodes, long_state_arrays, prior_draws_of
from jagsbridge.report.criteria import LikelihoodCache, LikelihoodTerms
from jagsbridge.report.dic import Dic, deviance_of, dic_of
from jagsbridge.report.explain import Text
from jagsbridge.report.printout import Printout, printout
from jagsbridge.report.quantiles import probability
from jagsbridge.report.summary import QUANTILES, Summary, moments, summary_table
from jagsbridge.report.verdict import Convergence, convergence_of
from jagsbridge.run import pipeline
from jagsbridge.run.other_priors import with_priors
from jagsbridge.settings import DaskClient, Data, FilePath, Inits, Settings, Stream, whole_number
from jagsbridge.structure.tricks import Trick, tricks_in

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from statsmodels.base.model import Results
    from statsmodels.base.wrapper import ResultsWrapper

    from jagsbridge.classical.comparison import Comparison
    from jagsbridge.report.effect import Effect
    from jagsbridge.report.evidence import Evidence, MarginalLikelihood
    from jagsbridge.report.kfold import KFold
    from jagsbridge.report.plots.chains import Shown
    from jagsbridge.report.ppc import PredictiveCheck, Statistic
    from jagsbridge.report.sensitivity import Sensitivity


class Fit:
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

    def __init__(self, record: Record, model: Model | None = None, idata: xr.DataTree | None = None) -> None:
        self._record = record
        self._summary = Summary(record.posterior)
        self._cache = LikelihoodCache()
        # What is already at hand goes where the cached properties would put it.
        if model is not None:
            self._model = model
        if idata is not None:
            self.idata = idata

    @cached_property
    def _model(self) -> Model:
        return reread(self._record.source, self._record.data)

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self._record, self._model)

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
        `to_arviz` adds those that ArviZ's `loo` and predictive plots need.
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

    def summary(
        self,
        var_names: Names = None,
        *,
        quantiles: ArrayLike = QUANTILES,
        hdi: float | None = None,
        mcse: bool = False,
    ) -> pd.DataFrame:
        """Summarise the posterior in a table.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default, those monitored.
        quantiles : list of float, default (0.025, 0.25, 0.5, 0.75, 0.975)
            The quantiles to give.
        hdi : float, optional
            Add `hdi_low` and `hdi_high`, the ends of the shortest interval with this probability.
        mcse : bool, default False
            Add `mcse`, the Monte Carlo standard error of the mean.

        Returns
        -------
        pandas.DataFrame
            One row per node. The columns are `mean`, `sd`, the quantiles from `2.5%` to `97.5%`,
            `r_hat`, and the effective sample sizes `ess_bulk` and `ess_tail`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.summary("b")[["mean", "r_hat"]].round(1)
           mean  r_hat
        b  -1.2    1.0
        """
        return summary_table(chosen_nodes(self._catalogue, var_names), quantiles, hdi, mcse)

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
        nodes = self._summary.nodes
        posterior = self._record.posterior
        index = pd.MultiIndex.from_product([posterior.indexes["chain"], posterior.indexes["draw"]])
        by_node = nodes.draws().reshape(len(nodes), -1)
        return pd.DataFrame(by_node.T, index=index, columns=nodes.names, copy=False)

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
        return Text(self._record.explanation)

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

    @cached_property
    def _layout(self) -> likelihood.LikelihoodLayout:
        """The log-likelihood's terms for all responses. Summing out counts takes a pass over the draws."""
        return likelihood.layout_of(self._model, self._sample("The log-likelihood"))

    def _pointwise(self, var_names: Names) -> criteria.Pointwise:
        sample = self._sample("The log-likelihood")
        layout = self._layout if var_names is None else likelihood.layout_of(self._model, sample, var_names)
        compute = partial(likelihood.log_likelihood, self._model, sample, layout)
        terms = self._cache.fetch(self.idata, compute) if var_names is None else compute()
        return criteria.Pointwise(sample, layout, LikelihoodTerms(self._model, terms))

    def log_likelihood(self, var_names: Names = None, *, by: str | None = None) -> xr.Dataset:
        """Compute the log-likelihood of each observation, or of each group of them, at each draw.

        Parameters
        ----------
        var_names : str or list of str, optional
            The responses, or parts of them. By default, all.
        by : str, optional
            Give one term for each group, with the effects that belong to it alone integrated out. It names a
            dimension of the log-likelihood, or a factor or whole-number variable that runs along one.

        Returns
        -------
        xarray.Dataset
            One variable per response, with NaN where nothing was observed. Where effects are integrated out,
            the responses share one. The default is also put in `idata`, unless you have put your own there.

        Raises
        ------
        ModelError
            If `var_names` or `by` does not suit the model, or the groups' effects cannot be integrated out.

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
        pointwise = self._pointwise(var_names)
        return pointwise.grouped(pointwise.units.groups(by))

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
        pointwise = self._pointwise(var_names)
        return criteria.loo(pointwise, pointwise.units.groups(by))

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
        pointwise = self._pointwise(var_names)
        return criteria.waic(pointwise, pointwise.units.groups(by))

    def _refit(
        self, k: int, var_names: Names, seed: int, resources: Resources
    ) -> Callable[[criteria.Pointwise, criteria.Groups | None], KFold]:
        from jagsbridge.run.refits import cross_validate

        return partial(cross_validate, self._record, var_names, k, seed, resources)

    def kfold(
        self,
        k: int = 10,
        var_names: Names = None,
        *,
        by: str | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        executor: Executor | DaskClient | None = None,
        progress: bool | None = None,
    ) -> KFold:
        """Cross-validate by refits: leave out each of `k` random parts of the data, and predict it.

        It estimates the same as `loo`. It is slower, but holds where `loo` warns. Each refit has this fit's
        settings.

        Parameters
        ----------
        k : int, default 10
            The number of folds. With as many as there are units, or more, each is left out by itself.
        var_names, by
            The responses to predict, and the groups to leave out whole, as for `log_likelihood`. A group that
            is left out gets new random effects.
        seed : int, default 0
            It decides the folds, which are thus the same for all fits to the same units.
        n_jobs, executor, progress
            As for `jags_many`.

        Returns
        -------
        KFold
            `elpd`, `se`, `p` and `elpd_i` are as for `loo`.

        Raises
        ------
        ModelError
            If the model of the other observations reads those left out, as in an autoregression.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
        >>> fit = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1)
        >>> round(fit.kfold(20).elpd)
        -11
        """
        resources = read_resources(n_jobs, executor, progress)
        refit = self._refit(
            whole_number("k", k, 2), var_names, whole_number("seed", seed, 0, np.inf), resources
        )
        pointwise = self._pointwise(var_names)
        return refit(pointwise, pointwise.units.groups(by))

    @cached_property
    def _evidence(self) -> Evidence:
        from jagsbridge.report.evidence import evidence_of

        sample = self._sample("The marginal likelihood")
        return evidence_of(self._model, sample, self._convergence, self.settings.rng(Stream.BRIDGE))

    def marginal_likelihood(self) -> MarginalLikelihood:
        """Estimate the probability of the data under the model, by bridge sampling.

        Discrete latent states are summed out. The result depends on every prior, however vague.

        Returns
        -------
        MarginalLikelihood
            Its `log`, and that figure's Monte Carlo `error`.

        Raises
        ------
        ModelError
            If the chains have not converged, a normalising constant is not known, as with a zeros trick, a
            discrete node cannot be summed out, or there are too few draws for so many parameters.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = "model { p ~ dbeta(1, 1); germinated ~ dbin(p, 18) }"
        >>> fit = jb.jags({"germinated": 5}, "p", model_code=code, seed=1)
        >>> round(fit.marginal_likelihood().log, 1)  # each count from 0 to 18 has the chance 1 / 19
        -2.9
        """
        return self._evidence.estimate

    @cached_property
    def _model_with_derived(self) -> Model:
        return with_derived_relations(self._catalogue)

    def _rng(self, seed: int | None) -> np.random.Generator:
        settings = self.settings
        if seed is not None:
            settings = replace(settings, seed=whole_number("seed", seed, 0, np.inf))
        return settings.rng(Stream.PREDICTION)

    def _requested(self, var_names: Names) -> Requests:
        return prediction.requested(self._model, self._tricks, var_names)

    def predict(
        self, new_data: Data = None, var_names: Names = None, *, seed: int | None = None
    ) -> xr.Dataset:
        """Draw from the posterior predictive distribution, for the fitted cases or for new ones.

        Parameters
        ----------
        new_data : DataFrame, mapping, path or list of these, optional
            The inputs of the new cases, or values for any nodes. All that depends on those is computed or
            drawn again. What you leave out keeps its fitted value, and so does a statistic such as
            ``mean(x)``. By default, the fitted cases are replicated.
        var_names : str or list of str, optional
            Any nodes, monitored, derived or neither, or parts of them. By default, the responses.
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
        model = self._model_with_derived
        rng = self._rng(seed)
        draws = self._record.sample(model.graph_for("Prediction"))
        requests = prediction.requested(model, self._tricks, var_names)
        if new_data is None:
            return prediction.replicates(model, draws, requests, rng)
        return prediction.new_cases(model, draws, new_data, requests, rng)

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
        return prediction.prior_draws(
            self._model, self._tricks, whole_number("n_draws", n_draws, 1), self._rng(seed)
        )

    def effect(
        self,
        node: str,
        along: str,
        *,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        prob: float = 0.95,
        average: bool = False,
    ) -> Effect:
        """Work out a node against one covariate, with all else held at a typical value, or averaged over.

        Other covariates are at their means, and factors at their first levels. Random effects and latent
        states are at their population's mean, except for the groups that `along`, `by`, `at` or a subscript
        names. Statistics such as ``mean(x)`` keep their fitted values.

        Parameters
        ----------
        node : str
            Any node of the model, such as "psi" or "p[, 2]". A response gives its mean.
        along : str
            A variable in the data, a column of a design matrix, or a dimension of the node. A number runs
            over its range in 50 steps, and a factor over its levels.
        by : str, optional
            A second one, which gets a curve for each level. A number with more than five values gets its
            10%, 50% and 90% quantiles.
        at : mapping, optional
            One value for any other input or parameter, or several for `along` and `by`. An input that gets
            as many as `along` moves with it.
        prob : float, default 0.95
            The probability within the band.
        average : bool, default False
            Give the node's mean over the fitted rows, each with its own other covariates, and over new random
            effects and states. A number then runs over its range in 20 steps.

        Returns
        -------
        Effect
            Print it, or use its `table`, `draws`, `contrast()` and `plot()`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.effect("mu", "tannin", at={"tannin": [3, 8]}).table[["tannin", "mean"]].round()
           tannin  mean
        0       3   8.0
        1       8   2.0
        """
        from jagsbridge.prediction.effects.curves import curves
        from jagsbridge.prediction.effects.inputs import read_inputs
        from jagsbridge.report.effect import effect_of

        model = self._model_with_derived
        prob = probability("prob", prob)
        inputs = read_inputs(model, node, along, by, at, bool(average))
        sample = self._record.sample(model.graph_for("An effect"))
        return effect_of(inputs, sample, curves(inputs, sample, self._rng(None)), node, prob)

    def _shown(self, var_names: Names, limits: tuple[int, int], combined: bool = False) -> Shown:
        """Return the nodes to plot. `limits` has the most to draw by default, and when they are named."""
        from jagsbridge.report.plots.chains import shown

        if var_names is None:
            return shown(self._summary.nodes, limits[0], combined, long_state_arrays(self._catalogue))
        return shown(chosen_nodes(self._catalogue, var_names), limits[1], combined)

    def plot(
        self,
        var_names: Names = None,
        *,
        combined: bool = False,
        sort: bool = False,
        log: bool = False,
        reference: float | None = None,
        caption: bool = True,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each node's median and its 50% and 95% credible intervals.

        An interval that is far from those of the other chains is a sign of poor convergence.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default, those monitored.
        combined : bool, default False
            Pool the chains.
        sort : bool, default False
            Order each variable's nodes by their medians.
        log : bool, default False
            Use a log axis, as suits odds ratios and hazard ratios.
        reference : float, optional
            Draw a line at this value. By default it is at 0, or on a log axis at 1, if that is in view.
        caption : bool, default True
            Say under the figure what it shows.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in. By default, a new figure has one for each variable.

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
        from jagsbridge.report.plots.intervals import Scale

        shown = self._shown(var_names, chains.ROWS, combined)
        return chains.plot_intervals(shown, sort, ax, Scale(log, reference), caption)

    def plot_trace(self, var_names: Names = None, *, ax: Axes | None = None) -> Figure:
        """Plot each node's draws in order.

        Chains that have converged overlap, and show no trend.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default, those monitored.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if there is one node.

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

        return chains.plot_trace(self._shown(var_names, chains.PANELS), ax)

    def plot_density(
        self, var_names: Names = None, *, combined: bool = False, prior: bool = False, ax: Axes | None = None
    ) -> Figure:
        """Plot each node's posterior density.

        A discrete node gets bars, and a value with a probability of its own gets a spike.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default, those monitored.
        combined : bool, default False
            Pool the chains.
        prior : bool, default False
            Draw each node's prior behind its posterior.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if there is one node.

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

        shown = self._shown(var_names, chains.PANELS, combined)
        priors = prior_draws_of(self._catalogue, self._tricks, shown.nodes) if prior else None
        return chains.plot_density(shown, priors, ax)

    def plot_autocorr(self, var_names: Names = None, *, ax: Axes | None = None) -> Figure:
        """Plot each node's autocorrelation against the lag, counted in draws after thinning.

        The sooner it falls to 0, the better the chains mix.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default, those monitored.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if there is one node.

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

        return chains.plot_autocorr(self._shown(var_names, chains.PANELS), ax)

    def plot_pairs(self, var_names: Names = None) -> Figure:
        """Plot nodes against one another, to see a ridge, a funnel or separate modes.

        Parameters
        ----------
        var_names : str or list of str, optional
            Up to 10 nodes of the model. By default, the four that mix worst or are not identified.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per pair, and one colour per chain.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_pairs(["a", "b"]).savefig("pairs.png")
        """
        from jagsbridge.report.plots import chains

        if var_names is None:
            names = [*unidentified_nodes(self._record, self._model), *self._convergence.culprits()]
            var_names = list(dict.fromkeys(names))[: chains.PAIRS[0]] or None
        return chains.plot_pairs(self._shown(var_names, chains.PAIRS))

    def plot_ppc(self, var_names: Names = None) -> Figure:
        """Plot the observations beside replicates drawn from the fit: a posterior predictive check.

        Parameters
        ----------
        var_names : str or list of str, optional
            The observed variables to draw. By default, all.

        Returns
        -------
        matplotlib.figure.Figure
            Two panels per variable: its distribution, and its single values. Binary and categorical data
            are totalled by row and by column, binomial counts are shown as shares, and times that are
            censored on the right as survival curves.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_ppc().savefig("check.png")
        """
        from jagsbridge.report.plots.ppc import plot_ppc

        return plot_ppc(
            self._model, self._sample("A predictive check"), self._requested(var_names), self._rng(None)
        )

    def plot_series(
        self,
        node: str,
        *,
        observed: str | None = None,
        time: str | ArrayLike | None = None,
        caption: bool = True,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot a node along its time axis, as a median within 50% and 95% ribbons.

        Parameters
        ----------
        node : str
            Any array of the model, or a part such as "N[2, ]". Time is the axis that has dates, or that a
            recursion runs along, or else the last. Other axes get a panel for each position, up to 30.
            An observed node is drawn as its replicates.
        observed : str, optional
            A variable in the data, to draw as points.
        time : str or array-like, optional
            A variable in the data, or the times themselves. By default, the axis's labels. Evenly spaced
            times go on into steps that the model projects, and a dashed line marks where the data end.
        caption : bool, default True
            Say under the figure what it shows.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if the plot has only one.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = '''model { x[1] ~ dnorm(2, 1); for (t in 2:T) { x[t] ~ dnorm(x[t - 1], 25) }
        ...           for (t in 1:T) { N[t] <- exp(x[t]); count[t] ~ dpois(N[t]) } }'''
        >>> fit = jb.jags({"count": [8, 11, 9, 14, 17, 15]}, "N", model_code=code, seed=1)
        >>> fit.plot_series("N", observed="count").savefig("series.png")
        """
        from jagsbridge.report.plots.series import plot_series, series_of

        return plot_series(series_of(self._catalogue, node, observed, time), caption, ax)

    def ppc(
        self, var_name: str | None = None, *, statistic: Statistic | None = None, by: Names = None
    ) -> PredictiveCheck:
        """Test the fit: compare a statistic of the data with that of a replicate, at each draw.

        By default it tests dispersion, group totals, trend, outliers and shape at once.

        Parameters
        ----------
        var_name : str, optional
            The response, or a part of it. It may be left out if there is only one.
        statistic : {"freeman-tukey", "chi-square"} or function, optional
            With E and V the mean and variance at a draw, these are the sums of (sqrt(y) - sqrt(E))^2 and of
            (y - E)^2 / V. A function, such as `np.max`, gets one data set as an array, with NaN for gaps.
        by : str or list of str, optional
            Test only the totals within each position of these dimensions, or level of these factors. The
            statistic is then by default Freeman-Tukey for discrete data, and otherwise chi-square.

        Returns
        -------
        PredictiveCheck
            Print it, or use its `p_value`, `c_hat` and `plot()`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> 0.1 < fit.ppc(statistic="chi-square").p_value < 0.9
        True
        """
        from jagsbridge.report.ppc import predictive_check

        sample = self._sample("A predictive check")
        return predictive_check(
            self._model, sample, self._requested(var_name), statistic, by, self._rng(None)
        )

    def __reduce__(self) -> tuple[object, ...]:
        idata = self._cache.left_out_of(self.idata) if "idata" in vars(self) else None
        return Fit, (self._record, None, idata)

    def _printout(self) -> Printout:
        try:
            dic = str(self.dic()) if DEVIANCE in self._record.posterior else ""
        except ModelError as refusal:
            dic = str(refusal)
        notes = [*censoring_notes(self._model), *self._cautions]
        return printout(self._record, self._convergence, long_state_arrays(self._catalogue), dic, notes)

    def __repr__(self) -> str:
        return tables.as_text(**vars(self._printout()))

    def _repr_html_(self) -> str:
        return tables.as_html(**vars(self._printout()))

    def derive(self, /, **expressions: str) -> Fit:
        """Add nodes that are worked out from the others, such as contrasts, odds ratios or P(b > 0).

        Parameters
        ----------
        expressions : str
            For each new name, a BUGS expression in any of the model's nodes and data, monitored or not, and
            in the nodes before it. A subscript is a position, or a label that could not be one.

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
        n_thin = self.settings.n_thin
        n_iter = whole_number("n_iter", n_iter, 0, self._record.complete_draws[-1] * n_thin)
        return with_warnings(Fit(self._record.thinned(math.ceil(n_iter / n_thin), 1), self._model))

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
            one such as "b[2]" or "b[age]", even within a loop. It may be a one-to-one function of a
            parameter, as `sigma` is of `tau`, and then replaces that one's prior.
            The label "original" is taken by this fit.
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
        sources = {
            label: with_priors(self._model, self._record, label, changes) for label, changes in priors.items()
        }
        params = as_params(self._record.requests)
        resources = read_resources(n_jobs, executor, progress)
        fits = {"original": self}
        for label, source in sources.items():
            request = pipeline.Request(source, self._record.data, params, inits, self.settings)
            fits[label] = new_fit(request, resources)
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
        with keeping_draws_on_error():
            record, model = pipeline.extend(self._record, self._model, n_iter, resources)
        return with_warnings(Fit(record, model))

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
        terms = likelihood.log_likelihood(self._model, sample, self._layout)
        return complete_tree(self._model, self._tricks, self.idata, terms, sample, self._rng(None))

    def methods(self) -> str:
        """Describe the fit for the methods section of a paper.

        Returns
        -------
        str
            A paragraph on the software, the settings, any rewrites and the diagnostics, and then a table of
            the priors. Print it to read it.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> jb.jags(data, ["a", "b"], model, seed=1).methods().split(" in JAGS")[0]
        'We fitted the model by Markov chain Monte Carlo'
        """
        from jagsbridge.report.methods import methods_text

        return Text(methods_text(self._record, self._model, self._convergence))

    def to_rds(self, path: FilePath) -> None:
        """Write the fit as a list for R's `readRDS`, with the names that jagsUI's result has.

        They are `sims.list`, `mean`, `sd`, `q2.5`, `q50`, `q97.5`, `summary`, `mcmc.info`, and `model` for
        the model's text. Arrays have the data's labels as their dimnames.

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
        >>> jb.jags(data, ["a", "b"], model, seed=1).to_rds("fit.rds")
        """
        from jagsbridge.storage.rds import write_rds

        write_rds(path, self._record, self.summary())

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


def new_fit(request: pipeline.Request, resources: Resources) -> Fit:
    """Run a model, and return its fit with any warnings."""
    with keeping_draws_on_error():
        record, model = pipeline.run(request, resources)
    return with_warnings(Fit(record, model))


@contextmanager
def keeping_draws_on_error() -> Iterator[None]:
    """Give the error of a run that fails a fit of the draws that it had made."""
    try:
        yield
    except pipeline.Unfinished as unfinished:
        error = unfinished.error
        error.fit = Fit(unfinished.record)
        n_draws = unfinished.record.n_draws
        error.add_note(f"The error's `fit` holds the {n_draws:,} draws per chain made so far.")
        raise error from None


def with_warnings(fit: Fit, *, of_convergence: bool = True) -> Fit:
    """Warn if the fit is cut short, has not converged or presses against a prior, and return it."""
    if fit.cut_short:
        warn(
            f"This fit is cut short: {fit._record.cut_short} Use {either('update()', 'jagsbridge update')} "
            "to go on."
        )
    elif of_convergence and (message := fit._convergence.warning()):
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
