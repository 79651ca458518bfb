"""A rough normal approximation to the posterior of a model's regression coefficients.

It only steers the choice of coordinates, so its errors can cost speed but never change the posterior.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.model.linear import Affine
from jagsbridge.model.regression import Regression
from jagsbridge.model.vocabulary import FUNCTIONS, INVERSE_LINKS
from jagsbridge.optimize.coefficients import Coefficients

_MOST_STEPS = 15
_DENSE_CELLS = 300_000
# The information that a row is taken to carry when its outcome is of a kind that we cannot fit.
_NOMINAL_WEIGHT = 0.25
_LINKS = {inverse: link for link, inverse in INVERSE_LINKS.items()}


@dataclass(frozen=True, eq=False)
class Curvature:
    mode: FloatArray
    # Minus the second derivatives of the log-likelihood and of the log prior; dense or sparse.
    likelihood: Any
    prior: Any
    # For each regression, its linear predictor at the mode.
    predictors: list[FloatArray]


def dense(matrix: Any) -> FloatArray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def solve(matrix: Any, right: FloatArray) -> FloatArray:
    if isinstance(matrix, np.ndarray):
        return np.linalg.solve(matrix, right)
    from scipy.sparse.linalg import splu

    try:
        return np.asarray(splu(matrix.tocsc(), diag_pivot_thresh=0).solve(right))
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from error


def _matrix(
    rows: IntArray, columns: IntArray, values: FloatArray, shape: tuple[int, int], is_dense: bool
) -> Any:
    if is_dense:
        return np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape)
    from scipy.sparse import csr_array

    return csr_array((values, (rows, columns)), shape=shape)


def _design(forms: list[Affine], coefficients: Coefficients, is_dense: bool) -> Any:
    entries, start = [(np.empty(0, dtype=np.intp),) * 2 + (np.empty(0),)], 0
    for form in forms:
        for term in form.terms:
            columns = coefficients.columns_of(term.name, term.cells)
            rows = np.flatnonzero(columns >= 0)
            entries.append((start + rows, columns[rows], term.weights[rows]))
        start += len(form.offset)
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return _matrix(rows, columns, values, (start, coefficients.count), is_dense)


def _working(regression: Regression, eta: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """The weights and the working response of iteratively reweighted least squares."""
    y, n = regression.outcome, regression.trials
    if regression.family == "dnorm":
        return np.ones(len(y)), y
    if eta is None:
        guess = y + 0.5 if regression.family == "dpois" else (y + 0.5) / (n + 1)
        eta = FUNCTIONS[_LINKS[regression.inverse_link]].apply(guess[None])[0]
    eta = np.clip(
        eta,
        *(
            (-30, 40)
            if regression.family == "dpois"
            else (-12, 12)
            if regression.inverse_link == "ilogit"
            else (-5, 2.5)
        ),
    )
    mean, above = FUNCTIONS[regression.inverse_link].apply(np.stack([eta, eta + 1e-5]))
    slope = (above - mean) / 1e-5
    variance = mean if regression.family == "dpois" else mean * (1 - mean)
    return n * slope**2 / variance, eta + (y / np.maximum(n, 1) - mean) / slope


def approximate(coefficients: Coefficients) -> Curvature:
    regressions, priors = coefficients.regressions, coefficients.priors
    forms = [*(regression.predictor for regression in regressions), *coefficients.other_predictors]
    offset = np.concatenate([form.offset for form in forms])
    is_dense = (
        max(len(offset), coefficients.count) * coefficients.count < _DENSE_CELLS
        or coefficients.is_global.all()
    )
    design = _design(forms, coefficients, is_dense)
    deviations = _design([prior.deviation for prior in priors], coefficients, is_dense)
    prior_offset = np.concatenate([prior.deviation.offset for prior in priors])
    precision = np.concatenate([prior.precision for prior in priors])
    estimated: BoolArray = np.isnan(precision)
    precision[estimated] = 1.0
    owners = np.repeat(np.arange(len(priors)), [len(prior.precision) for prior in priors])
    cuts = np.cumsum([len(regression.outcome) for regression in regressions], dtype=int)
    others = offset[cuts[-1] :] if regressions else offset
    etas: list[Any] = [None] * len(regressions)
    mode = np.zeros(coefficients.count)
    for _ in range(_MOST_STEPS):
        working = [*map(_working, regressions, etas), (np.full(len(others), _NOMINAL_WEIGHT), others)]
        weights, response = map(np.concatenate, zip(*working, strict=True))
        likelihood = design.T @ (design * weights[:, None])
        prior = deviations.T @ (deviations * precision[:, None])
        pull = design.T @ (weights * (response - offset)) - deviations.T @ (precision * prior_offset)
        previous, mode = mode, solve(likelihood + prior, pull)
        etas = np.split(design @ mode + offset, cuts)[:-1]
        # Schall's update of a variance component, kept finite when the groups do not differ.
        information = likelihood.diagonal()
        freedom = np.bincount(owners, information / (information + precision)) + 1
        updated = np.where(
            estimated,
            (freedom / (np.bincount(owners, (deviations @ mode + prior_offset) ** 2) + 0.05))[owners],
            precision,
        )
        step, change, precision = mode - previous, np.abs(np.log(updated / precision)).max(), updated
        if (step @ (likelihood @ step) < 0.05 and change < 0.05) or all(
            r.family == "dnorm" for r in regressions
        ):
            break
    return Curvature(mode, likelihood, prior, etas)
