"""R's `lm` and `glm`: statsmodels fits whose numbers equal R's."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS
from statsmodels.tools.sm_exceptions import DomainWarning

from jagsbridge.errors import DataError, did_you_mean, listing
from jagsbridge.formula import NAMESPACE, Design, bind, quote, unquote, unreadable, unshadow


@dataclass(frozen=True)
class _Family:
    distribution: type
    default_link: str
    free_dispersion: bool = False
    quasi: bool = False


_FAMILIES = {
    "gaussian": _Family(families.Gaussian, "identity", free_dispersion=True),
    "binomial": _Family(families.Binomial, "logit"),
    "poisson": _Family(families.Poisson, "log"),
    "quasibinomial": _Family(families.Binomial, "logit", free_dispersion=True, quasi=True),
    "quasipoisson": _Family(families.Poisson, "log", free_dispersion=True, quasi=True),
    "gamma": _Family(families.Gamma, "inverse", free_dispersion=True),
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


def lm(formula: str, frame: pd.DataFrame) -> Any:
    """Fit a linear model as R's `lm` does, and return the statsmodels result.

    The formula is R's: `*`, `:`, `^`, `.`, `I()`, `factor()`, `poly()`, `log()`, dotted and `backticked`
    names. Rows with missing values are dropped. Factors take treatment contrasts, ordered ones too, against
    a Categorical's first category or else the first level in dictionary order. Terms have statsmodels'
    names: `Intercept`, `extract[T.cucumber]`.
    """
    design = bind(formula, frame)
    if design.offset is not None:
        raise ValueError('lm takes no offset. Use glm(formula, frame, "gaussian"), which does.')
    result = _model(OLS, formula, design, _numeric_response(design)).fit()
    _report_likelihood(result, result.llf, len(result.params) + 1)
    return result


def glm(formula: str, frame: pd.DataFrame, family: str = "gaussian", *, link: str | None = None) -> Any:
    """Fit a generalised linear model as R's `glm` does, and return the statsmodels result.

    `family` is gaussian, binomial, poisson, quasibinomial, quasipoisson or gamma, and `link` defaults to
    R's (inverse for gamma). The formula is read as by `lm`, and may hold `offset()`. A binomial response
    is `cbind(successes, failures)`, 0/1, or a factor whose first level is failure. The dispersion is the
    result's `scale`. Its `conf_int()` gives Wald intervals, and its `predict()` takes offsets as `offset=`.
    """
    kind = _choice("family", family, _FAMILIES)
    with warnings.catch_warnings():
        # statsmodels objects to links that can leave the mean's range, R's default for gamma among them.
        warnings.simplefilter("ignore", DomainWarning)
        distribution = kind.distribution(_choice("link", link or kind.default_link, _LINKS)())
        design = bind(formula, frame)
        response = _glm_response(design, kind)
        model = _model(GLM, formula, design, response, family=distribution)
    return fit_glm(model, family)


def fit_glm(model: GLM, family: str) -> Any:
    """Fit a statsmodels GLM with R's dispersion, tests and likelihood for that family."""
    kind = _choice("family", family, _FAMILIES)
    result = model.fit()
    if kind.quasi:
        # statsmodels' own scale="X2" forgets the numbers of trials of a two-column response.
        result = model.fit(result.params, scale=float(result.pearson_chi2 / result.df_resid), use_t=True)
        _report_likelihood(result, np.nan, len(result.params))
    elif kind.free_dispersion:
        result = model.fit(result.params, use_t=True)
        # R's likelihood takes the dispersion from the deviance, though its standard errors take Pearson's.
        llf = result.llf_scaled(result.deviance / result.nobs)
        _report_likelihood(result, llf, len(result.params) + 1)
    return result


def _choice[T](what: str, name: object, table: dict[str, T]) -> T:
    key = str(name).lower()
    if key not in table:
        raise ValueError(
            f"There is no {what} {name!r}.{did_you_mean(key, table)} The choices are: {', '.join(table)}."
        )
    return table[key]


def _numeric_response(design: Design) -> pd.DataFrame:
    response = design.response
    if not isinstance(response, pd.Series):
        raise ValueError("A cbind() response needs glm with the binomial or quasibinomial family.")
    if not pd.api.types.is_numeric_dtype(response):
        raise DataError(f"The response `{design.response_name}` must be numbers, but it holds labels.")
    values = response.astype(float).to_frame(design.response_name)
    _refuse(design, np.isinf(values), values, "finite")
    return values


def _glm_response(design: Design, kind: _Family) -> pd.DataFrame:
    response = design.response
    if kind.distribution is not families.Binomial:
        values = _numeric_response(design)
        if kind.distribution is families.Gamma:
            _refuse(design, values <= 0, values, "above 0")
        if kind.distribution is families.Poisson:
            _refuse(design, values < 0, values, "0 or more")
        return values
    if not isinstance(response, pd.Series):
        if response.shape[1] != 2 or response.dtype.kind not in "biuf":
            raise ValueError("cbind() takes two columns of counts: cbind(successes, failures).")
        names = [f"{design.response_name}[{part}]" for part in ("successes", "failures")]
        values = pd.DataFrame(response.astype(float), design.rows.index, names)
        _refuse(design, values < 0, values, "two counts of 0 or more, successes and failures")
        # R gives rows of no trials no weight and no degree of freedom; statsmodels would divide by 0.
        values.loc[response.sum(axis=1) == 0] = np.nan
        return values
    if isinstance(response.dtype, pd.CategoricalDtype):
        return (response.cat.codes > 0).astype(float).to_frame(design.response_name)
    values = _numeric_response(design)
    wrong = (values < 0) | (values > 1) if kind.quasi else values.notna() & ~values.isin([0, 1])
    _refuse(design, wrong, values, "0 or 1; give counts as cbind(successes, failures)")
    return values


def _refuse(design: Design, wrong: pd.DataFrame, values: pd.DataFrame, what: str) -> None:
    rows = values[wrong.to_numpy().any(axis=1)]
    if len(rows):
        raise DataError(
            f"The response `{design.response_name}` is {', '.join(f'{v:g}' for v in rows.iloc[0])} in row "
            f"{rows.index.tolist()[0]!r}, but must be {what}."
            + (f" More rows are like it: {listing(rows.index.tolist()[1:])}." if len(rows) > 1 else "")
        )


def _model(kind: Any, formula: str, design: Design, response: pd.DataFrame, **options: Any) -> Any:
    keep = response.notna().all(axis=1).to_numpy()
    rows = design.rows.assign(**{name: column.to_numpy() for name, column in response.items()})[keep]
    if design.offset is not None:
        options["offset"] = design.offset[keep]
    columns = list(rows.columns)
    predictors = unshadow(design.predictors, columns)
    left = unshadow(" + ".join(map(quote, response.columns)), columns)
    try:
        with np.errstate(divide="ignore"):
            terms = patsy.dmatrix(
                predictors, rows, patsy.EvalEnvironment([NAMESPACE]), return_type="dataframe"
            )
    except patsy.PatsyError as error:
        raise unreadable(formula, error) from error
    terms.columns = [unquote(term, columns) for term in terms.columns]
    _require_finite(terms)
    _require_full_rank(terms)
    model = kind.from_formula(f"{left} ~ {predictors}", rows, eval_env=NAMESPACE, **options)
    model.data.xnames = [unquote(term, columns) for term in model.exog_names]
    model.data.ynames = design.response_name
    return model


def _require_finite(terms: pd.DataFrame) -> None:
    rows, columns = np.nonzero(np.isinf(terms.to_numpy()))
    if rows.size:
        raise DataError(
            f"The term `{terms.columns[columns[0]]}` is infinite in row {terms.index.tolist()[rows[0]]!r}. "
            "Drop such rows, or change the term."
        )


def _require_full_rank(terms: pd.DataFrame) -> None:
    """Where R reports NA, statsmodels would silently share one effect among the redundant terms."""
    exog = terms.to_numpy()
    # The part of each column that earlier columns leave unexplained; R's tolerance.
    own = np.zeros(exog.shape[1])
    own[: min(exog.shape)] = np.abs(np.diag(np.linalg.qr(exog, mode="r")))
    redundant = np.flatnonzero(own <= 1e-7 * np.linalg.norm(exog, axis=0))
    if redundant.size:
        raise DataError(
            f"The term `{terms.columns[redundant[0]]}` cannot be estimated: in these {len(exog)} rows it "
            "is a combination of the other terms. Remove it, or merge levels that have no data."
        )


def _report_likelihood(result: Any, llf: float, n_parameters: int) -> None:
    """R counts the dispersion as a parameter in AIC and BIC, and statsmodels does not."""
    bic = -2 * llf + np.log(result.nobs) * n_parameters
    # These are read-only cached properties, so the cache is the one place to set them.
    result._results._cache.update(llf=llf, aic=-2 * llf + 2 * n_parameters, bic=bic, bic_llf=bic)
