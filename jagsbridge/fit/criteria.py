"""A fit's deviance, log-likelihood and information criteria."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING

import xarray as xr

from jagsbridge.arrays import FloatArray, Names
from jagsbridge.fit.summaries import Summaries
from jagsbridge.posterior import likelihood
from jagsbridge.report import criteria
from jagsbridge.report.dic import Dic, deviance_of, dic_of
from jagsbridge.report.units import Units

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData


class Criteria(Summaries):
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

    def _pointwise(self, var_names: Names) -> criteria.Pointwise:
        sample = self._sample("The log-likelihood")
        layout = likelihood.layout_of(self._model, sample, var_names)
        compute = partial(likelihood.log_likelihood, self._model, sample, layout)
        terms = self._cache.fetch(self.idata, compute) if var_names is None else compute()
        return criteria.Pointwise(sample, layout, Units(self._model, terms))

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
        return pointwise.by(pointwise.units.groups(by))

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
