"""The linear mixed model of a design, and its variance components beside the posterior's."""

import warnings
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

from jagsbridge.arrays import SAMPLE_DIMS, FloatArray, IntArray, Values
from jagsbridge.classical.design import Design, RandomEffect, refusal
from jagsbridge.model.builtins.multivariate import inverse
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to
from jagsbridge.posterior.draws import Sample
from jagsbridge.structure.linear import Term

# A random effect's variance counts as 0 below this share of the residual variance.
_NO_VARIANCE = 1e-8
RESIDUAL = "sd(residual)"


def _nests(cells: IntArray, groups: IntArray) -> bool:
    """Whether all the rows of each cell lie in one group."""
    return len(set(zip(cells, groups, strict=True))) == len(set(cells))


def _effect_columns(term: Term, rows: IntArray) -> FloatArray:
    """A random effect's design matrix in one group: a column for each of its cells that the rows use."""
    return (term.cells[rows, None] == np.unique(term.cells[rows])) * term.weights[rows, None]


def fit_mixed(design: Design, outcome: FloatArray, columns: pd.DataFrame) -> Any:
    """By REML. The elements of a multivariate effect are correlated, and all others independent."""
    if np.ptp(design.weights):
        raise refusal("statsmodels' mixed models take no weights")
    correlated, independent = _by_kind(design)
    # Groups must hold each effect whole. Crossed effects leave only one group, of all rows.
    candidates = [effect.passes for effect in design.random] + [np.zeros(len(outcome), dtype=np.intp)]
    if correlated:
        candidates = [correlated[0].passes]
    fitting = (found for found in candidates if all(_nests(effect.passes, found) for effect in design.random))
    if (groups := next(fitting, None)) is None or len({effect.prior for effect in correlated}) > 1:
        raise refusal("statsmodels takes one set of correlated effects, whose groups must hold any others")
    members = pd.Series(groups).groupby(groups).indices.values()
    matrices = [[_effect_columns(effect.term, rows) for rows in members] for effect in independent]
    labels = [[[str(at) for at in range(matrix.shape[1])] for matrix in found] for found in matrices]
    mixed = MixedLM(
        outcome,
        columns,
        groups,
        exog_re=np.column_stack([effect.term.weights for effect in correlated]) if correlated else None,
        exog_vc=VCSpec([effect.label for effect in independent], labels, matrices) if independent else None,
    )
    # The default optimisers can stop far from the optimum and report success. The warnings are of any
    # variance below 0.01, whatever the units.
    with warnings.catch_warnings(action="ignore"):
        fit = mixed.fit(method="powell", ftol=1e-10)
    if not fit.converged:
        raise refusal("statsmodels' fit of its mixed model does not converge")
    return fit


def _by_kind(design: Design) -> tuple[list[RandomEffect], list[RandomEffect]]:
    """The correlated effects, and the independent ones."""
    correlated = [effect for effect in design.random if effect.element is not None]
    return correlated, [effect for effect in design.random if effect not in correlated]


def idle_effect(design: Design, fit: Any) -> RandomEffect | None:
    """An independent effect whose variance REML puts at 0, where its standard errors are rounding noise."""
    _, independent = _by_kind(design)
    shares = fit.vcomp / fit.scale * [np.mean(effect.term.weights**2) for effect in independent]
    return independent[shares.argmin()] if shares.min(initial=np.inf) < _NO_VARIANCE else None


def _components(correlated: list[RandomEffect], covariance: FloatArray) -> dict[str, Any]:
    """The sds and correlations in matrices whose last two axes follow the effects."""
    sds = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    found = {f"sd({effect.label})": sds[..., at] for at, effect in enumerate(correlated)}
    for (one, first), (other, second) in combinations(enumerate(correlated), 2):
        found[f"cor({first.label}, {second.label})"] = (
            covariance[..., one, other] / sds[..., one] / sds[..., other]
        )
    return found


def estimated_components(design: Design, fit: Any) -> dict[str, float]:
    """An effect that was left out of the fit has an sd of 0."""
    correlated, independent = _by_kind(design)
    variances = dict(zip(fit.model.exog_vc.names, fit.vcomp, strict=True)) if hasattr(fit, "vcomp") else {}
    found = _components(correlated, np.asarray(fit.cov_re)) if correlated else {}
    found |= {f"sd({effect.label})": np.sqrt(variances.get(effect.label, 0)) for effect in independent}
    return found | {RESIDUAL: np.sqrt(fit.scale)}


def posterior_components(design: Design, sample: Sample) -> xr.Dataset:
    """Draws of the same figures, however the model spells its precisions."""
    graph, response = sample.graph, design.regression.plate
    correlated, independent = _by_kind(design)

    def argument(plate: Plate, position: int, values: Values, row: int = 0) -> FloatArray:
        scope = graph.scope(plate.take(np.array([row])), values)
        return scope.value(plate.stochastic.arguments[position])[:, 0]

    def spread(effect: RandomEffect, values: Values) -> FloatArray:
        if not effect.is_standardised:
            return argument(effect.prior, 1, values) ** -0.5
        # Its scale is how far the mean moves when the effect moves by 1.
        term, row = effect.term, int(np.abs(effect.term.weights).argmax())
        moved = values[term.name].copy()
        moved[:, term.cells[row]] += 1
        shift = argument(response, 0, graph.complete(values | {term.name: moved}, inputs_to([response])), row)
        return np.abs((shift - argument(response, 0, values, row)) / term.weights[row])

    def components(values: Values, _: int) -> Values:
        found = {}
        if correlated:
            prior, elements = correlated[0].prior, np.array([effect.element for effect in correlated])
            matrix = argument(prior, 1, values)
            covariance = matrix if prior.family == "dmnorm.vcov" else inverse(matrix)
            found = _components(correlated, covariance[:, elements][:, :, elements])
        found |= {f"sd({effect.label})": spread(effect, values) for effect in independent}
        found[RESIDUAL] = argument(response, 1, values) ** -0.5
        return {name: draws[:, None] for name, draws in found.items()}

    draws = sample.gather(inputs_to([response, *(effect.prior for effect in design.random)]), components)
    return xr.Dataset({name: (SAMPLE_DIMS, found[..., 0]) for name, found in draws.items()})
