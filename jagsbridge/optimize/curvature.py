"""A rough normal approximation to the posterior of a model's regression coefficients.

It only steers the choice of coordinates, so its errors can cost speed but never change the posterior.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.builtins.functions import FUNCTIONS, INVERSE_LINKS
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.optimize.coefficients import Coefficients
from jagsbridge.structure.linear import Affine
from jagsbridge.structure.regression import Regression

_MOST_STEPS = 15
_SETTLED = 0.05
_LEAST_VARIANCE = 0.05
# A covariate that is this much larger than what the earlier ones leave of it has a square with six digits.
_WORST_CONDITION = 1e5
_DENSE_CELLS = 300_000
# The information that a row is taken to carry when its outcome is of a kind that we cannot fit.
_NOMINAL_WEIGHT = 0.25
_LINKS = {inverse: link for link, inverse in INVERSE_LINKS.items()}
# Beyond these a mean rounds to an end of its range.
_USABLE_PREDICTORS = {"exp": (-30, 40), "ilogit": (-12, 12), "phi": (-5, 5), "icloglog": (-12, 2.5)}


@dataclass(frozen=True, eq=False)
class Curvature:
    is_global: BoolArray
    mode: FloatArray
    # Upper triangular. The global coefficients times this are nearly uncorrelated, and of one scale.
    basis: FloatArray
    # Minus the second derivatives of the log-likelihood and of the log prior; dense or sparse. For the
    # global coefficients they are taken in that basis, since otherwise they could lose every digit.
    likelihood: Any
    prior: Any
    # For each regression, its linear predictor at the mode.
    predictors: list[FloatArray]

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether JAGS's block sampler, which works with the squares of the covariates, would lose them."""
        return bool((np.abs(self.basis).max(axis=0) > _WORST_CONDITION * np.abs(self.basis.diagonal())).any())

    def random_steps(self, count: int, rng: Generator) -> FloatArray:
        """Moves of the global coefficients given the group effects, and of each of those given the rest."""
        total, top = self.likelihood + self.prior, np.flatnonzero(self.is_global)
        noise = rng.normal(size=(count, len(self.mode)))
        steps = noise / np.sqrt(total.diagonal())
        root = np.linalg.cholesky(dense(total[top][:, top])).T @ self.basis
        steps[:, top] = noise[:, top] @ np.linalg.inv(root).T
        return np.asarray(steps)


def dense(matrix: Any) -> FloatArray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def solve(matrix: Any, right: FloatArray) -> FloatArray:
    if isinstance(matrix, np.ndarray):
        return np.linalg.solve(matrix, right)
    from scipy.sparse.linalg import splu

    return np.asarray(splu(matrix.tocsc(), diag_pivot_thresh=0).solve(right))


def approximate(coefficients: Coefficients, point: Values | None) -> Curvature:
    """Iteratively reweighted least squares, with Schall's updates of the unknown prior precisions.

    Normal outcomes have their precision at the `point`, or else a guess.
    """
    graph, regressions, priors = coefficients.graph, coefficients.regressions, coefficients.priors
    forms = [*(regression.predictor for regression in regressions), *coefficients.other_predictors]
    n_rows = max(sum(len(form.offset) for form in forms), coefficients.count)
    is_dense = n_rows * coefficients.count < _DENSE_CELLS or bool(coefficients.is_global.all())
    design, offset = _stacked(forms, coefficients, is_dense)
    deviations, prior_offset = _stacked([prior.deviation for prior in priors], coefficients, is_dense)
    stated = np.concatenate([prior.precision for prior in priors])
    owners = np.repeat(np.arange(len(priors)), [len(prior.precision) for prior in priors])
    cuts = np.cumsum([len(regression.outcome) for regression in regressions], dtype=int)
    values = point and graph.complete(point, inputs_to(regression.plate for regression in regressions))
    nominal = [
        (np.full(len(form.offset), _NOMINAL_WEIGHT), form.offset) for form in coefficients.other_predictors
    ]

    def working(etas: list[FloatArray]) -> tuple[FloatArray, FloatArray]:
        pairs = [_working(graph, values, *pair) for pair in zip(regressions, etas, strict=True)]
        weights, response = map(np.concatenate, zip(*pairs, *nominal, strict=True))
        return weights, response

    etas = [_first_guess(regression) for regression in regressions]
    weights, response = working(etas)
    squared = design * design
    is_normal = all(regression.family == "dnorm" for regression in regressions)
    units = _unit_variances(squared, owners, 1 / weights.mean() if is_normal and not nominal else 1.0)
    precision = np.where(np.isnan(stated), 1 / units[owners], stated)
    top = np.flatnonzero(coefficients.is_global)
    weighted = (
        dense(design[:, top]) * np.sqrt(weights)[:, None],
        dense(deviations[:, top]) * np.sqrt(precision)[:, None],
    )
    basis = np.linalg.qr(np.vstack(weighted), mode="r")
    basis *= np.sign(basis.diagonal())[:, None]
    from_basis = _embedded(np.linalg.inv(basis), top, coefficients.count, is_dense)
    design, deviations, mode = design @ from_basis, deviations @ from_basis, np.zeros(coefficients.count)
    for _ in range(_MOST_STEPS):
        likelihood = design.T @ (design * weights[:, None])
        prior = deviations.T @ (deviations * precision[:, None])
        pull = design.T @ (weights * (response - offset)) - deviations.T @ (precision * prior_offset)
        step = solve(likelihood + prior, pull) - mode
        mode = mode + step
        etas = np.split(design @ mode + offset, cuts)[:-1]
        information = squared.T @ weights
        # One more effect, of a small size, keeps a precision finite when the groups do not differ.
        freedom = np.bincount(owners, information / (information + precision)) + 1
        squares = np.bincount(owners, (deviations @ mode + prior_offset) ** 2) + _LEAST_VARIANCE * units
        previous, precision = precision, np.where(np.isnan(stated), (freedom / squares)[owners], stated)
        if max(step @ (likelihood @ step), np.abs(np.log(precision / previous)).max()) < _SETTLED:
            break
        weights, response = working(etas)
    return Curvature(coefficients.is_global, from_basis @ mode, basis, likelihood, prior, etas)


def _unit_variances(squared_design: Any, owners: IntArray, outcome_variance: float) -> FloatArray:
    """For each prior, the variance at which its coefficients would matter as much as the outcome's noise."""
    squares = np.bincount(owners, squared_design.sum(axis=0))
    n_rows = np.bincount(owners, (squared_design > 0).sum(axis=0))
    return outcome_variance * np.where(squares > 0, n_rows / squares, 1)


def _embedded(inner: FloatArray, at: IntArray, size: int, is_dense: bool) -> Any:
    """The identity matrix, with the inner one in those rows and columns."""
    if is_dense:
        matrix = np.eye(size)
    else:
        from scipy.sparse import eye_array

        matrix = eye_array(size, format="lil")
    matrix[np.ix_(at, at)] = inner
    return matrix if is_dense else matrix.tocsr()  # type: ignore[attr-defined]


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


def _working(
    graph: Graph, values: Values | None, regression: Regression, eta: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The rows' weights and working responses."""
    y, n = regression.outcome, regression.trials
    if regression.family == "dnorm":
        return np.broadcast_to(_normal_precision(graph, values, regression), len(y)), y
    eta = np.clip(eta, *_USABLE_PREDICTORS[regression.inverse_link])
    mean, above = FUNCTIONS[regression.inverse_link].apply(np.stack([eta, eta + 1e-5]))
    slope = (above - mean) / 1e-5
    variance = mean if regression.family == "dpois" else mean * (1 - mean)
    return n * slope**2 / variance, eta + (y / np.maximum(n, 1) - mean) / slope


def _normal_precision(graph: Graph, values: Values | None, regression: Regression) -> FloatArray:
    """At the values or as stated; or as the compressed rows' sum of squares, or the rows' spread, implies."""
    expression = regression.plate.stochastic.arguments[1]
    precision = graph.scope(regression.plate, values).value(expression)[0]
    if not np.isnan(precision).any():
        return precision
    for plate in graph.observed:
        if plate.stochastic.distribution == "dgamma" and plate.stochastic.arguments[1] == expression:
            scope = graph.scope(plate)
            return np.asarray((scope.parameters()[0][0] / scope.outcome()).mean())
    residuals = regression.outcome - regression.predictor.offset
    return np.nan_to_num(precision, nan=1 / (residuals.var() or np.square(residuals).mean() or 1))
