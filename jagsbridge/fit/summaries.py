"""A fit's record, and its draws as tables."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jagsbridge.arrays import Names
from jagsbridge.model.binding import rebind
from jagsbridge.model.model import Model
from jagsbridge.model.reading import program_of
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import data_tree
from jagsbridge.posterior.record import Record
from jagsbridge.report.cache import LikelihoodCache
from jagsbridge.report.cautions.search import cautions_for
from jagsbridge.report.choice import chosen_nodes
from jagsbridge.report.explain import Text
from jagsbridge.report.summary import QUANTILES, Summary, summary_table
from jagsbridge.report.verdict import Convergence, convergence_of
from jagsbridge.settings import Settings
from jagsbridge.structure.tricks import Trick, tricks_in

if TYPE_CHECKING:
    pass


class Summaries:
    def __init__(self, record: Record, model: Model | None = None, idata: xr.DataTree | None = None) -> None:
        self._record, self._summary = record, Summary(record.posterior)
        self._cache = LikelihoodCache()
        # What is already at hand goes where the cached properties would put it.
        if model is not None:
            self._model = model
        if idata is not None:
            self.idata = idata

    @cached_property
    def _model(self) -> Model:
        return rebind(self._record.source, program_of(self._record.source), self._record.data)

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
            Any nodes of the model, kept or not, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default,
            those that were kept.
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
        nodes, posterior = self._summary.nodes, self._record.posterior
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
