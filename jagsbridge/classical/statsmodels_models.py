"""statsmodels' models and results, extended to report R's likelihoods and to predict from a table.

The models keep statsmodels' names, since `summary()` prints them.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy
import statsmodels.formula
from formulaic import ModelSpec
from statsmodels.base.data import PandasData
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.genmod import generalized_linear_model
from statsmodels.genmod.generalized_linear_model import GLMResults, GLMResultsWrapper
from statsmodels.regression import linear_model
from statsmodels.regression.linear_model import OLSResults, RegressionResults, RegressionResultsWrapper

from jagsbridge.arrays import FloatArray
from jagsbridge.classical.formula import ModelFrame


class FormulaData(PandasData):
    """A model's data, with the formula's terms for `anova_lm`, `wald_test_terms` and `t_test_pairwise`."""

    def __init__(self, design: ModelFrame, response: pd.DataFrame) -> None:
        super().__init__(response, design.matrix, hasconst=design.has_intercept)
        self.predictors = design.predictors
        self.frame = design.rows
        self.ynames = design.response_name

    # A property, since statsmodels unpickles such an attribute by running the formula as Python.
    @property
    def model_spec(self) -> ModelSpec | patsy.DesignInfo:
        """The terms, in the form that statsmodels' global choice of formula engine expects."""
        spec = self.predictors.spec
        return _design_info(spec) if statsmodels.formula.options.formula_engine == "patsy" else spec


def _design_info(spec: ModelSpec) -> patsy.DesignInfo:
    """Describe to patsy which columns belong to each term, and how each main effect is coded."""
    factor_infos: dict[patsy.LookupFactor, patsy.FactorInfo] = {}
    codings = OrderedDict()
    for term, span in spec.term_slices.items():
        names = spec.column_names[span]
        factors = [patsy.LookupFactor(factor.expr) for factor in term.factors] if term.degree else []
        subterms = [patsy.SubtermInfo([], {}, 1)] * len(names)
        for factor in factors:
            factor_infos.setdefault(factor, patsy.FactorInfo(factor, "numerical", {}, num_columns=1))
        if term.degree == 1 and (contrasts := spec.factor_contrasts.get(term.factors[0])):
            [factor] = factors
            factor_infos[factor] = patsy.FactorInfo(factor, "categorical", {}, categories=contrasts.levels)
            matrix = contrasts.get_coding_matrix(reduced_rank=len(names) < len(contrasts.levels))
            subterms = [patsy.SubtermInfo(factors, {factor: patsy.ContrastMatrix(matrix, names)}, len(names))]
        codings[patsy.Term(factors)] = subterms
    return patsy.DesignInfo(spec.column_names, factor_infos, codings)


class _Results(LikelihoodModelResults):
    """A result that predicts from a table, and has R's AIC and BIC."""

    # These replace read-only properties, which do not count an estimated dispersion as a parameter.
    aic = bic = bic_llf = np.nan

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        n_parameters = len(self.params) + self.model.free_dispersion
        self.aic = -2 * self.llf + 2 * n_parameters
        self.bic = self.bic_llf = -2 * self.llf + np.log(self.nobs) * n_parameters

    def predict(self, exog: Any = None, *, transform: bool = True, **options: Any) -> Any:
        """Return the predicted mean for each row of a table, or by default for the fitted rows."""
        return super().predict(self._matrix(exog) if transform else exog, transform=False, **options)

    def get_prediction(self, exog: Any = None, *, transform: bool = True, **options: Any) -> Any:
        """Return the predictions for a table, with their standard errors and intervals."""
        return super().get_prediction(self._matrix(exog) if transform else exog, transform=False, **options)

    def _matrix(self, table: Any) -> Any:
        has_formula = isinstance(self.model.data, FormulaData)
        return self.model.data.predictors.matrix(table) if has_formula and table is not None else table


class _OLSResults(_Results, OLSResults):
    pass


class _WLSResults(_Results, RegressionResults):
    pass


class _LeastSquares(linear_model.RegressionModel):
    free_dispersion = True

    def fit(self, method: str = "pinv", *arguments: Any, **options: Any) -> RegressionResultsWrapper:
        """Fit the model, with statsmodels' options."""
        coefficients = np.asarray(super().fit(method).params)
        results = _OLSResults if isinstance(self, OLS) else _WLSResults
        result = results(self, coefficients, self.normalized_cov_params, 1.0, *arguments, **options)
        # Without these, anova_lm works them out and forgets the weights.
        result.effects = np.linalg.qr(self.wexog).Q.T @ self.wendog
        return RegressionResultsWrapper(result)


# The models keep statsmodels' names, since `summary()` prints them.
class OLS(_LeastSquares, linear_model.OLS):
    pass


class WLS(_LeastSquares, linear_model.WLS):
    pass


class GLM(generalized_linear_model.GLM):
    # Each row's log-likelihood, given the model, its means and its deviance. A quasi family has none.
    likelihood: Callable[["GLM", FloatArray, float], FloatArray] | None = None
    free_dispersion = False
    has_intercept = True

    def fit(
        self, *arguments: Any, cov_type: str = "nonrobust", cov_kwds: Any = None, **options: Any
    ) -> GLMResultsWrapper:
        """Fit the model, with statsmodels' options."""
        fit = super().fit(*arguments, **options)
        covariance = np.asarray(fit.normalized_cov_params)
        result = _GLMResults(
            self, np.asarray(fit.params), covariance, fit.scale, cov_type, cov_kwds, fit.use_t
        )
        for name in ["method", "converged", "fit_history", "mle_settings", "mle_retvals"]:
            if hasattr(fit, name):
                setattr(result, name, getattr(fit, name))
        # statsmodels takes one degree of freedom for an intercept, even where there is none.
        result.df_model += not self.has_intercept
        return GLMResultsWrapper(result)


class _GLMResults(_Results, GLMResults):
    @cached_property
    def llf(self) -> float:
        return self._log_likelihood(self.mu, self.deviance)

    @cached_property
    def llnull(self) -> float:
        return self._log_likelihood(np.asarray(self.null), self.null_deviance)

    @cached_property
    def null(self) -> FloatArray:
        """The means of the null model, which with no intercept is the offset alone."""
        if self.model.has_intercept:
            return super().null
        offset = np.zeros(len(self.mu)) if self.model.offset is None else self.model.offset
        # An inverse link makes these means infinite, and their deviance NaN as in R.
        with np.errstate(all="ignore"):
            return self.family.fitted(offset)

    @cached_property
    def null_deviance(self) -> float:
        with np.errstate(all="ignore"):
            return super().null_deviance

    @property
    def bic_deviance(self) -> float:
        return self.deviance - self.df_resid * np.log(self.nobs)

    def info_criteria(self, crit: str, scale: float | None = None, dk_params: int = 0) -> float:
        """Return statsmodels' "aic", "bic" or "qaic", counting an intercept only if there is one."""
        return super().info_criteria(crit, scale, dk_params - (not self.model.has_intercept))

    def _log_likelihood(self, mean: FloatArray, deviance: float) -> float:
        if self.model.likelihood is None:
            return np.nan
        with np.errstate(all="ignore"):
            return float(self.model.likelihood(self.model, mean, deviance).sum())
