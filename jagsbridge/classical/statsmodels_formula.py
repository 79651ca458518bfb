"""What statsmodels does with a model's formula: prediction from a table, and tests of whole terms.

statsmodels takes its formula engine from one global option, whose default is patsy. Changing that option
would break the user's own statsmodels fits, so these fits answer to either setting.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from statsmodels.base.data import PandasData
from statsmodels.formula._manager import FormulaManager

from jagsbridge.classical.formula import Design, Predictors
from jagsbridge.classical.r_expressions import columns_in


def attach_formula(result: Any, design: Design) -> None:
    """Make `result` behave as one that statsmodels had fitted from the formula."""
    result.model.formula = design.formula
    data = result.model.data
    data.__class__ = _FormulaData
    data.predictors, data.frame, data.ynames = design.predictors, design.rows, design.response_name
    _predict_from_tables(result)
    result.model.fit = partial(_refit, result.model.fit)


def _predict_from_tables(result: Any) -> None:
    predictors = result.model.data.predictors
    result.predict = partial(_on_new_rows, result.predict, predictors)
    result.get_prediction = partial(_on_new_rows, result.get_prediction, predictors)
    if hasattr(result, "get_robustcov_results"):
        result.get_robustcov_results = partial(_refit, result.get_robustcov_results)


def _refit(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a method that returns a new result, and make that result predict from tables too."""
    result = method(*arguments, **options)
    _predict_from_tables(result)
    return result


def _on_new_rows(
    method: Callable[..., Any],
    predictors: Predictors,
    exog: Any = None,
    *,
    transform: bool = True,
    **options: Any,
) -> Any:
    """Call a prediction method with the design matrix of `exog`, which is a table or a single row."""
    if exog is None or not transform:
        return method(exog, transform=False, **options)
    if isinstance(exog, pd.Series):
        is_column = any(exog.name in columns_in(variable) for variable in predictors.variables)
        exog = exog.to_frame() if is_column else exog.to_frame().T
    elif isinstance(exog, dict) and all(np.ndim(value) == 0 for value in exog.values()):
        exog = [exog]
    return method(predictors.matrix(exog), transform=False, **options)


class _FormulaData(PandasData):
    predictors: Predictors

    # A property, since unpickling would rebuild an attribute from the formula with the global engine.
    @property
    def model_spec(self) -> Any:
        spec = self.predictors.spec
        return spec if FormulaManager().engine == "formulaic" else _DesignInfo(spec)


@dataclass(frozen=True)
class _Term:
    factors: tuple[Any, ...]

    def name(self) -> str:
        return ":".join(factor.expr for factor in self.factors)


class _DesignInfo:
    """What `anova_lm`, `wald_test_terms` and `t_test_pairwise` read under the default engine."""

    def __init__(self, spec: ModelSpec) -> None:
        intercept = FormulaManager().intercept_term
        self.design_info = self
        self.column_names = spec.column_names
        self.term_slices = {
            _Term(term.factors) if term.degree else intercept: span for term, span in spec.term_slices.items()
        }
        self.terms = list(self.term_slices)
        self.term_names = [term.name() for term in self.terms]
        self.factor_infos = {}
        self.term_codings = {}
        for factor, contrasts in spec.factor_contrasts.items():
            self.factor_infos[factor] = SimpleNamespace(categories=contrasts.levels)
            if span := self.term_slices.get(_Term((factor,))):
                matrix = contrasts.get_coding_matrix(span.stop - span.start < len(contrasts.levels))
                matrices = {factor: SimpleNamespace(matrix=np.asarray(matrix))}
                self.term_codings[_Term((factor,))] = [SimpleNamespace(contrast_matrices=matrices)]

    def slice(self, term: Any) -> slice:
        return self.term_slices[self.terms[self.term_names.index(term)] if isinstance(term, str) else term]
