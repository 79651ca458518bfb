"""What a fit predicts: replicates, new cases and effects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jagsbridge.arrays import Names
from jagsbridge.fit.summaries import Summaries
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Requests
from jagsbridge.posterior.derived import with_derived_relations
from jagsbridge.prediction import simulate as prediction
from jagsbridge.report.quantiles import probability
from jagsbridge.settings import Data, Stream, whole_number

if TYPE_CHECKING:
    from jagsbridge.report.effect import Effect


class Predictions(Summaries):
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
            Any nodes, kept, derived or neither, or parts of them. By default, the responses.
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
        model, rng = self._model_with_derived, self._rng(seed)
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
    ) -> Effect:
        """Work out a node against one covariate, with all else held at a typical value.

        Other covariates are at their means, and factors at their first levels. Random effects and latent
        states are at their population's mean, except for the groups that `along`, `by`, `at` or a subscript
        names. Statistics such as ``mean(x)`` keep their fitted values.

        Parameters
        ----------
        node : str
            Any node of the model, kept or not, such as "psi" or "p[, 2]". A response gives its mean.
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

        Returns
        -------
        Effect
            Print it, or use its `table` and `plot()`.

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

        model, prob = self._model_with_derived, probability("prob", prob)
        inputs = read_inputs(model, node, along, by, at)
        draws = curves(inputs, self._record.sample(model.graph_for("An effect")), self._rng(None))
        return effect_of(inputs, draws, node, prob)
