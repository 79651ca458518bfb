"""A rough normal approximation to the posterior of a model's regression coefficients.

It only steers the choice of coordinates, so its errors can cost speed but never change the posterior.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.model.graph import Graph
from jagsbridge.model.linear import Affine
from jagsbridge.model.regression import Regression
from jagsbridge.model.vocabulary import FUNCTIONS, INVERSE_LINKS
from jagsbridge.optimize.coefficients import Coefficients

_MOST_STEPS = 15
_SETTLED = 0.05
_DENSE_CELLS = 300_000
# The information that a row is taken to carry when its outcome is of a kind that we cannot fit.
_NOMINAL_WEIGHT = 0.25
_LINKS = {inverse: link for link, inverse in INVERSE_LINKS.items()}
# Beyond these a mean rounds to an end of its range.
_USABLE_PREDICTORS = {"exp": (-30, 40), "ilogit": (-12, 12), "phi": (-5, 5), "icloglog": (-12, 2.5)}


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

    return np.asarray(splu(matrix.tocsc(), diag_pivot_thresh=0).solve(right))


def approximate(coefficients: Coefficients) -> Curvature:
    """Iteratively reweighted least squares, with Schall's updates of the unknown prior precisions."""
    regressions, priors, others = coefficients.regressions, coefficients.priors, coefficients.other_predictors
    forms = [*(regression.predictor for regression in regressions), *others]
    n_rows = max(sum(len(form.offset) for form in forms), coefficients.count)
    is_dense = n_rows * coefficients.count < _DENSE_CELLS or bool(coefficients.is_global.all())
    design, offset = _stacked(forms, coefficients, is_dense)
    deviations, prior_offset = _stacked([prior.deviation for prior in priors], coefficients, is_dense)
    stated = np.concatenate([prior.precision for prior in priors])
    owners = np.repeat(np.arange(len(priors)), [len(prior.precision) for prior in priors])
    cuts = np.cumsum([len(regression.outcome) for regression in regressions], dtype=int)
    nominal = [(np.full(len(form.offset), _NOMINAL_WEIGHT), form.offset) for form in others]
    mode, precision = np.zeros(coefficients.count), np.nan_to_num(stated, nan=1.0)
    etas = [_first_guess(regression) for regression in regressions]
    for _ in range(_MOST_STEPS):
        working = [_working(coefficients.graph, *pair) for pair in zip(regressions, etas, strict=True)]
        weights, response = map(np.concatenate, zip(*working, *nominal, strict=True))
        likelihood = design.T @ (design * weights[:, None])
        prior = deviations.T @ (deviations * precision[:, None])
        pull = design.T @ (weights * (response - offset)) - deviations.T @ (precision * prior_offset)
        step = solve(likelihood + prior, pull) - mode
        mode = mode + step
        etas = np.split(design @ mode + offset, cuts)[:-1]
        # The two constants keep a precision finite when the groups do not differ.
        freedom = np.bincount(owners, likelihood.diagonal() / (likelihood.diagonal() + precision)) + 1
        squares = np.bincount(owners, (deviations @ mode + prior_offset) ** 2) + 0.05
        previous, precision = precision, np.where(np.isnan(stated), (freedom / squares)[owners], stated)
        if max(step @ (likelihood @ step), np.abs(np.log(precision / previous)).max()) < _SETTLED:
            break
    return Curvature(mode, likelihood, prior, etas)


def _stacked(forms: list[Affine], coefficients: Coefficients, is_dense: bool) -> tuple[Any, FloatArray]:
    """The forms' rows as one matrix on the coefficients, and their offsets."""
    entries, start = [], 0
    for form in forms:
        for term in form.terms:
            columns = coefficients.columns_of(term.name, term.cells)
            rows = np.flatnonzero(columns >= 0)
            entries.append((start + rows, columns[rows], term.weights[rows]))
        start += len(form.offset)
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    offset, shape = np.concatenate([form.offset for form in forms]), (start, coefficients.count)
    if is_dense:
        return np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape), offset
    from scipy.sparse import csr_array

    return csr_array((values, (rows, columns)), shape=shape), offset


def _first_guess(regression: Regression) -> FloatArray:
    y = regression.outcome
    if regression.family == "dnorm":
        return y
    mean = y + 0.5 if regression.family == "dpois" else (y + 0.5) / (regression.trials + 1)
    return np.asarray(FUNCTIONS[_LINKS[regression.inverse_link]].apply(mean[None])[0])


def _working(graph: Graph, regression: Regression, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The rows' weights and working responses."""
    y, n = regression.outcome, regression.trials
    if regression.family == "dnorm":
        return np.broadcast_to(_normal_precision(graph, regression), len(y)), y
    eta = np.clip(eta, *_USABLE_PREDICTORS[regression.inverse_link])
    mean, above = FUNCTIONS[regression.inverse_link].apply(np.stack([eta, eta + 1e-5]))
    slope = (above - mean) / 1e-5
    variance = mean if regression.family == "dpois" else mean * (1 - mean)
    return n * slope**2 / variance, eta + (y / np.maximum(n, 1) - mean) / slope


def _normal_precision(graph: Graph, regression: Regression) -> FloatArray:
    """As stated, or as the compressed rows' sum of squares implies, or else 1."""
    expression = regression.block.stochastic.arguments[1]
    for block in graph.observed:
        if block.stochastic.distribution == "dgamma" and block.stochastic.arguments[1] == expression:
            scope = graph.scope(block)
            return np.asarray((scope.parameters()[0][0] / scope.outcome()).mean())
    return np.nan_to_num(graph.scope(regression.block).value(expression)[0], nan=1.0)
