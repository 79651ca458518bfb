"""R's `lm` and `glm`: statsmodels fits whose numbers equal R's."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLMResultsWrapper
from statsmodels.regression.linear_model import RegressionResultsWrapper
from statsmodels.tools.sm_exceptions import DomainWarning

from jagsbridge.arrays import FloatArray
from jagsbridge.classical.formula import ModelFrame, bind
from jagsbridge.classical.formula_expressions import Expression
from jagsbridge.classical.statsmodels_models import GLM, OLS, WLS, FormulaData
from jagsbridge.errors import DataError, did_you_mean, listing, warn

# R's own tolerances: for successes that should be whole numbers, and for the rank of a QR decomposition.
_WHOLE_NUMBER_TOLERANCE = 1e-3
_RANK_TOLERANCE = 1e-7

# R's likelihoods take the dispersion from the deviance, though its standard errors take Pearson's.


def _gaussian_likelihood(model: GLM, mean: FloatArray, deviance: float) -> FloatArray:
    variance = deviance / len(mean) / model.var_weights
    return -(np.log(2 * np.pi * variance) + 1) / 2


def _gamma_likelihood(model: GLM, mean: FloatArray, deviance: float) -> FloatArray:
    dispersion = deviance / model.var_weights.sum()
    return model.var_weights * stats.gamma.logpdf(model.endog, 1 / dispersion, scale=mean * dispersion)


def _poisson_likelihood(model: GLM, mean: FloatArray, deviance: float) -> FloatArray:
    return model.var_weights * stats.poisson.logpmf(model.endog, mean)


def _binomial_likelihood(model: GLM, mean: FloatArray, deviance: float) -> FloatArray:
    """Return each row's log-likelihood. Weights repeat the rows of a cbind(), or else are the trials."""
    weights = model.var_weights * model.n_trials
    trials = model.n_trials if (model.n_trials > 1).any() else weights
    return weights / trials * stats.binom.logpmf(np.round(trials * model.endog), np.round(trials), mean)


@dataclass(frozen=True)
class _Family:
    distribution: type
    default_link: str
    # Each row's log-likelihood. A quasi family has none.
    likelihood: Callable[[GLM, FloatArray, float], FloatArray] | None
    free_dispersion: bool = False


_FAMILIES = {
    "gaussian": _Family(families.Gaussian, "identity", _gaussian_likelihood, free_dispersion=True),
    "binomial": _Family(families.Binomial, "logit", _binomial_likelihood),
    "poisson": _Family(families.Poisson, "log", _poisson_likelihood),
    "quasibinomial": _Family(families.Binomial, "logit", None, free_dispersion=True),
    "quasipoisson": _Family(families.Poisson, "log", None, free_dispersion=True),
    "gamma": _Family(families.Gamma, "inverse", _gamma_likelihood, free_dispersion=True),
}
_LINKS = {
    "identity": families.links.Identity,
    "log": families.links.Log,
    "logit": families.links.Logit,
    "probit": families.links.Probit,
    "cloglog": families.links.CLogLog,
    "inverse": families.links.InversePower,
    "sqrt": families.links.Sqrt,
}


def lm(
    formula: str, frame: pd.DataFrame, *, weights: str | ArrayLike | None = None
) -> RegressionResultsWrapper:
    """Fit a linear model as R's `lm` does.

    Parameters
    ----------
    formula : str
        `response ~ terms` as in R, with backticks around unusual column names. It is never run as Python.
        The Notes list what it may hold.
    frame : DataFrame
        The table. Each variable is worked out on all of it, and then rows with a missing value are dropped.
    weights : str or array-like, optional
        A column's name, or one number for each row. A row's variance is inversely proportional to its
        weight. A row with a missing weight is dropped. A row of weight 0 is left out, also from
        `fittedvalues`, `resid`, `aic` and `bic`; `predict(frame)` covers it.

    Returns
    -------
    statsmodels.regression.linear_model.RegressionResultsWrapper
        A statsmodels result with R's numbers. Its `predict` takes a table, and reuses the fit's bases and
        levels. As in R, a summary such as `mean(x)` is taken afresh from the new rows.

    Raises
    ------
    DataError
        If the table does not suit the formula. A term that R would report as `NA` is such an error, except
        that a lone `f:g` is coded without the redundant column.
    ValueError
        If the formula cannot be worked out, or holds an `offset()`, which needs `glm`.

    Notes
    -----
    Terms
        `+`, `-`, `*`, `:`, `/`, `^`, `%in%`, `.`, and `0` or `- 1` for no intercept.
    Operators inside `I()` and other calls
        `+ - * / ^ %% %/% %in% : == != < <= > >= ! & |`, with R's precedence. `TRUE` counts as 1.
    Numbers
        `log`, `log2`, `log10`, `log1p`, `exp`, `sqrt`, `abs`, `sign`, `floor`, `ceiling`, `round`, `sin`,
        `cos`, `tan`, `asin`, `acos`, `atan`, `pmin`, `pmax`, `ifelse`, `is.na`, `as.numeric`, `c`, and
        NumPy's ufuncs, written as `np.tanh`.
    Summaries
        `mean`, `median`, `sd`, `min`, `max` and `sum`. They skip missing values.
    Bases
        `scale`, `poly`, and formulaic's `center`, `standardize`, `bs`, `cr` and `cc`.
    Factors
        `factor`, `as.factor`, `relevel`, and `C(f, Sum)` with `Treatment`, `Sum`, `Helmert`, `Diff` or
        `Poly`. The default, for ordered factors too, is treatment contrasts against a Categorical's first
        category, or else the first level in dictionary order.

    Terms have statsmodels' names, such as `Intercept`, `extract[T.cucumber]`, `I(x ** 2)` and
    `poly(x, 2)[0]`. They also have its order, which a sequential `anova_lm` follows: factors come before
    numeric variables.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> line = jb.lm("growth ~ tannin", jb.example_data("regression"))
    >>> line.params.round(2).to_dict()
    {'Intercept': 11.76, 'tannin': -1.22}
    >>> line.predict({"tannin": [0, 4]}).round(2).tolist()
    [11.76, 6.89]
    """
    design = bind(formula, frame, weights)
    if design.offset is not None:
        raise ValueError('lm takes no offset. Use glm(formula, frame, "gaussian"), which does.')
    design, response = _rows_that_count(design, _numeric_response(design))
    # Left to itself, statsmodels finds an intercept in `0 + factor`, and R-squared and F are not R's.
    if design.weights is None:
        model = OLS(response, design.matrix, hasconst=design.has_intercept)
    else:
        model = WLS(response, design.matrix, design.weights, hasconst=design.has_intercept)
    model.formula = formula
    model.data = FormulaData(design, response)
    return model.fit()


def glm(
    formula: str,
    frame: pd.DataFrame,
    family: str = "gaussian",
    *,
    link: str | None = None,
    weights: str | ArrayLike | None = None,
) -> GLMResultsWrapper:
    """Fit a generalised linear model as R's `glm` does.

    Parameters
    ----------
    formula : str
        As for `lm`, and it may hold `offset()`. A binomial response is `cbind(successes, failures)`, 0 or 1,
        a factor whose first level is failure, or a proportion with `weights`.
    frame : DataFrame
        The table. Rows with a missing value are dropped.
    family : {"gaussian", "binomial", "poisson", "quasibinomial", "quasipoisson", "gamma"}
        The distribution of the response.
    link : {"identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"}, optional
        By default R's: identity for gaussian, logit for binomial, log for poisson and inverse for gamma.
    weights : str or array-like, optional
        As for `lm`. For a binomial proportion, as in `count / sample ~ extract`, the numbers of trials.
        With weights of 0, `aic` and `bic` are those of the other rows. R's `glm` differs: it counts such
        rows in the BIC, and gives a gaussian fit an infinite AIC.

    Returns
    -------
    statsmodels.genmod.generalized_linear_model.GLMResultsWrapper
        A statsmodels result with R's numbers. The dispersion is its `scale`. Its `conf_int()` gives Wald
        intervals, and its `predict()` takes a table, with offsets as `offset=`.

    Raises
    ------
    DataError
        If the table does not suit the formula or the family.
    ValueError
        If the formula cannot be worked out, or there is no such family or link.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> seeds = jb.example_data("germination")
    >>> fit = jb.glm("cbind(count, sample - count) ~ extract", seeds, "quasibinomial")
    >>> fit.params.round(2).to_dict()
    {'Intercept': -0.51, 'extract[T.cucumber]': 1.06}
    >>> round(float(fit.scale), 2)
    2.17
    """
    family = choice("family", family, _FAMILIES)
    kind = _FAMILIES[family]
    link = choice("link", link or kind.default_link, _LINKS)
    design = bind(formula, frame, weights)
    design, response = _rows_that_count(design, _glm_response(design, kind))
    model = glm_model(response, design.matrix, family, link, design.offset, design.weights)
    model.has_intercept = design.has_intercept
    model.formula = formula
    model.data = FormulaData(design, response)
    return fit_glm(model)


def checked_design(
    formula: str, frame: pd.DataFrame, family: str, fixed: Expression, also_needed: list[Expression]
) -> tuple[ModelFrame, pd.DataFrame]:
    """Return the fixed effects' design and the response, with the rows and the checks that `glm` has."""
    design = bind(formula, frame, None, fixed, also_needed)
    return _rows_that_count(design, _glm_response(design, _FAMILIES[family]))


def glm_model(
    response: ArrayLike,
    matrix: pd.DataFrame,
    family: str,
    link: str,
    offset: FloatArray | None,
    weights: FloatArray | None = None,
) -> GLM:
    """Return the unfitted model of a design matrix, with R's likelihood for the family."""
    kind = _FAMILIES[family]
    # statsmodels objects to links that can leave the mean's range, R's default for gamma among them.
    with warnings.catch_warnings(action="ignore", category=DomainWarning):
        model = GLM(response, matrix, kind.distribution(_LINKS[link]()), offset=offset, var_weights=weights)
    model.likelihood = kind.likelihood
    model.free_dispersion = kind.free_dispersion
    return model


def fit_glm(model: GLM) -> GLMResultsWrapper:
    """Fit the model, with R's dispersion and its choice of t or z tests."""
    result = model.fit(_gamma_start(model) if isinstance(model.family, families.Gamma) else None)
    if model.likelihood is None:
        # statsmodels' own scale="X2" forgets the numbers of trials of a two-column response.
        result = model.fit(result.params, scale=float(result.pearson_chi2 / result.df_resid), use_t=True)
    elif model.free_dispersion:
        result = model.fit(result.params, use_t=True)
    return result


def _gamma_start(model: GLM) -> FloatArray:
    """Return starting coefficients: R's first step, from means equal to the response.

    From statsmodels' own start the fit can diverge.
    """
    predictor = model.family.link(model.endog) - (0.0 if model.offset is None else model.offset)
    return WLS(predictor, model.exog, model.var_weights * model.family.weights(model.endog)).fit().params


def choice(what: str, name: object, table: dict[str, Any]) -> str:
    """Return the key of `table` that `name` spells, in any case."""
    key = str(name).lower()
    if key not in table:
        raise ValueError(
            f"There is no {what} {name!r}.{did_you_mean(key, table)} The choices are: {', '.join(table)}."
        )
    return key


def _numeric_response(design: ModelFrame) -> pd.DataFrame:
    response = design.response
    if response.ndim == 2:
        raise ValueError("A cbind() response needs glm with the binomial or quasibinomial family.")
    if isinstance(response, pd.Categorical):
        raise DataError(
            f"The response `{design.response_name}` must be numbers, but it holds labels. For two labels, "
            "use the binomial family. For more, ordered or not, write a BUGS model with `dcat`."
        )
    values = pd.DataFrame({design.response_name: response}, design.rows.index)
    _refuse(design, np.isinf(values), values, "finite")
    return values


def _glm_response(design: ModelFrame, kind: _Family) -> pd.DataFrame:
    response = design.response
    if kind.distribution is not families.Binomial:
        values = _numeric_response(design)
        if kind.distribution is families.Gamma:
            _refuse(design, values <= 0, values, "above 0")
        if kind.distribution is families.Poisson:
            _refuse(design, values < 0, values, "0 or more")
        return values
    if isinstance(response, pd.Categorical):
        return pd.DataFrame({design.response_name: response.codes > 0}, design.rows.index, dtype=float)
    if response.ndim == 2:
        if response.shape[1] != 2:
            raise ValueError("cbind() takes two columns of counts: cbind(successes, failures).")
        values = pd.DataFrame(response, design.rows.index, ["successes", "failures"])
        wrong = (values < 0) | np.isinf(values)
        _refuse(design, wrong, values, "two counts of 0 or more, successes and failures")
        return values
    values = _numeric_response(design)
    is_quasi = kind.likelihood is None
    if design.weights is None and not is_quasi:
        advice = "give counts as cbind(successes, failures), or proportions with the trials as `weights`"
        _refuse(design, ~values.isin([0, 1]), values, f"0 or 1; {advice}")
    _refuse(design, (values < 0) | (values > 1), values, "0 to 1; give counts as cbind(successes, failures)")
    if design.weights is not None and not is_quasi:
        successes = design.weights * response
        fractional = np.flatnonzero(np.abs(successes - np.round(successes)) > _WHOLE_NUMBER_TOLERANCE)
        if fractional.size:
            warn(
                f"`{design.response_name}` times `weights` is {successes[fractional[0]]:g} in row "
                f"{design.row_text(fractional[0])}, which is not a whole number of successes. "
                "Give the numbers of trials as `weights`, or use the quasibinomial family."
            )
    return values


def _refuse(design: ModelFrame, wrong: pd.DataFrame, values: pd.DataFrame, what: str) -> None:
    """Raise an error that names the rows flagged as wrong, if there are any."""
    rows = np.flatnonzero(wrong.to_numpy().any(axis=1) & _has_weight(design))
    if len(rows):
        others = listing(list(map(design.row_text, rows[1:6])), total=len(rows) - 1)
        raise DataError(
            f"The response `{design.response_name}` is {', '.join(f'{v:g}' for v in values.iloc[rows[0]])} "
            f"in row {design.row_text(rows[0])}, but must be {what}."
            + (f" More rows are like it: {others}." if others else "")
        )


def _has_weight(design: ModelFrame) -> np.ndarray:
    return np.ones(len(design.rows), dtype=bool) if design.weights is None else design.weights > 0


def _rows_that_count(design: ModelFrame, response: pd.DataFrame) -> tuple[ModelFrame, pd.DataFrame]:
    """Drop the rows of no weight or no trials, and check that the rest can be fitted.

    R gives such a row no degree of freedom; statsmodels would count it.
    """
    keep = _has_weight(design)
    if response.shape[1] == 2:
        keep &= response.to_numpy().any(axis=1)
    if not keep.any():
        raise DataError("Every complete row has a weight of 0 or no trials, so there is nothing to fit.")
    design = replace(
        design,
        rows=design.rows[keep],
        positions=design.positions[keep],
        response=design.response[keep],
        matrix=design.matrix[keep],
        offset=None if design.offset is None else design.offset[keep],
        weights=None if design.weights is None else design.weights[keep],
    )
    _require_finite(design, design.matrix)
    if design.offset is not None:
        _require_finite(design, pd.DataFrame({"offset()": design.offset}, design.rows.index))
    _require_full_rank(design.matrix)
    return design, response[keep]


def _require_finite(design: ModelFrame, terms: pd.DataFrame) -> None:
    rows, columns = np.nonzero(np.isinf(terms.to_numpy()))
    if rows.size:
        raise DataError(
            f"The term `{terms.columns[columns[0]]}` is infinite in row {design.row_text(rows[0])}. "
            "Drop such rows, or change the term."
        )


def _require_full_rank(terms: pd.DataFrame) -> None:
    """Refuse a redundant term. R reports it as NA; statsmodels would silently share out one effect."""
    exog = terms.to_numpy()
    # The part of each column that earlier columns leave unexplained.
    own = np.zeros(exog.shape[1])
    own[: min(exog.shape)] = np.abs(np.diag(np.linalg.qr(exog, mode="r")))
    redundant = np.flatnonzero(own <= _RANK_TOLERANCE * np.linalg.norm(exog, axis=0))
    if redundant.size:
        raise DataError(
            f"The term `{terms.columns[redundant[0]]}` cannot be estimated: in these {len(exog)} rows it "
            "is a combination of the other terms. Remove it, or merge levels that have no data."
        )
