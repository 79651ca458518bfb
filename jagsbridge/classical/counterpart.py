"""The classical fit that matches a model, derived from the model itself."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS
from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.tree import inputs_of, names_in, relations_in
from jagsbridge.classical.comparison import Comparison, coding_note, compare_with_reference
from jagsbridge.classical.fits import fit_glm
from jagsbridge.errors import ModelError, listing
from jagsbridge.model.checks.values import used_as_numbers
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.posterior.record import Record
from jagsbridge.report.nodes import node_names
from jagsbridge.report.summary import Summary
from jagsbridge.structure.effects import is_random_effect, scales_of
from jagsbridge.structure.linear import Affine, Linear, Term
from jagsbridge.structure.regression import Regression, regression_of

# A random effect's variance counts as 0 below this share of the residual variance.
_NO_VARIANCE = 1e-8
_LINK_OF_INVERSE = {"exp": "log", "ilogit": "logit", "phi": "probit", "icloglog": "cloglog"}


@dataclass(frozen=True)
class _Design:
    regression: Regression
    offset: FloatArray
    # The column of each fixed coefficient, by its variable and cell.
    fixed: dict[tuple[str, int], FloatArray]
    random: list[Term]
    # Known multiples of the precision of a normal outcome.
    weights: FloatArray


def compare_classically(
    model: Model,
    record: Record,
    summary: Summary,
    deviance: FloatArray | None,
    reference: Any,
    terms: Mapping[str, str] | None,
) -> Comparison:
    """The posterior beside `reference`, or with none, beside a fit derived from the model."""
    if reference is not None:
        factors = _factors_used_as_numbers(model)
        notes = [coding_note(factors)] if factors else []
        return compare_with_reference(summary.moments(summary.nodes), reference, terms, deviance, notes)
    if terms is not None:
        raise ValueError("`terms` names the terms of a `reference`. Give both, or neither.")
    design = _design(model, model.graph_for("The classical counterpart"))
    table = _coefficients(model, record, list(design.fixed))
    fitted, note = _fitted(design, pd.DataFrame(dict(zip(table.index, design.fixed.values(), strict=True))))
    return compare_with_reference(table, fitted, None, deviance, [note])


def _factors_used_as_numbers(model: Model) -> dict[str, list[object]]:
    parts = (part for relation, _ in relations_in(model.program.model) for part in inputs_of(relation))
    numbers = {name for part in parts for name in used_as_numbers(part)}
    factors = {name: variable.levels for name, variable in model.data.items() if name in numbers}
    return {name: levels.tolist() for name, levels in factors.items() if levels is not None}


def _refusal(reason: str) -> ModelError:
    return ModelError(
        f"This model has no classical counterpart that jagsbridge can derive: {reason}. "
        "Fit one with lm, glm or statsmodels, and pass it as frequentist(reference, terms)."
    )


def _design(model: Model, graph: Graph) -> _Design:
    """The model as a regression: its predictor as an offset, fixed columns and random effects."""
    if len(graph.observed) != 1:
        raise _refusal(f"it has {len(graph.observed)} observed relations, where a regression has one")
    scales = {name: scales_of(graph, name) for name in graph.parameter_cells}
    # With its scale held at 1, an effect such as `sigma * z[j]` is linear.
    units = {scale: np.ones((1, 1)) for scale in chain(*scales.values()) if not graph.shapes[scale]}
    linear = Linear(replace(graph, known=graph.complete(units)) if units else graph)
    [plate] = graph.observed
    if (regression := regression_of(linear, plate)) is None:
        raise _refusal(
            f"{model.at(plate)} is not a normal, binomial or Poisson outcome with a linear predictor"
        )
    offset, pending = regression.predictor.offset, list(regression.predictor.terms)
    fixed: dict[tuple[str, int], FloatArray] = {}
    random = []
    while pending:
        term = pending.pop(0)
        priors = _priors_of(graph, term)
        if scales[term.name] & units.keys():
            random.append(term)
        elif not term.is_shared and is_random_effect(graph, priors):
            mean = _population_mean(linear, term, priors)
            offset, pending = offset + mean.offset, [*pending, *mean.terms]
            random.append(term)
        else:
            for cell in np.unique(term.cells[term.weights != 0]).tolist():
                column = np.where(term.cells == cell, term.weights, 0.0)
                fixed[term.name, cell] = fixed.get((term.name, cell), 0.0) + column
    is_normal = regression.family == "dnorm"
    weights = _precision_weights(Linear(graph), plate) if is_normal else np.ones(plate.size)
    return _Design(regression, offset, fixed, random, weights)


def _priors_of(graph: Graph, term: Term) -> list[Plate]:
    candidates = (prior for prior in graph.parameters if prior.name == term.name)
    priors = [prior for prior in candidates if np.isin(term.cells, prior.target).any()]
    if not priors or any(prior.distribution.discrete for prior in priors):
        raise _refusal(f"its predictor is not linear in continuous parameters, because of `{term.name}`")
    return priors


def _population_mean(linear: Linear, term: Term, priors: list[Plate]) -> Affine:
    """What a random effect's mean adds to each row's predictor."""
    prior, *others = priors
    relation = prior.stochastic
    is_normal = not others and relation.distribution == "dnorm" and not relation.bounds_letter
    mean = linear.predictor(prior, relation.arguments[0]) if is_normal else None
    if mean is None or np.ptp(_precision_weights(linear, prior)):
        raise _refusal(f"the random effect `{term.name}` is not one normal population with a linear mean")
    # For each row, the pass through the prior's loops that defines its effect.
    order = np.argsort(prior.target[:, 0])
    passes = order[np.searchsorted(prior.target[order, 0], term.cells).clip(max=prior.size - 1)]
    return mean.map(lambda array: array[passes]).times(term.weights)


def _precision_weights(linear: Linear, plate: Plate) -> FloatArray:
    """The known factors by which the rows' precisions differ from one unknown one."""
    expression = plate.stochastic.arguments[1]
    precision = linear.predictor(plate, expression)
    if precision and precision.is_multiple and precision.terms[0].is_shared:
        return precision.terms[0].weights
    if precision is None and not names_in(expression) & plate.counters.keys():
        return np.ones(plate.size)
    raise _refusal(f"`{plate.name}` does not have one unknown variance")


def _coefficients(model: Model, record: Record, cells: list[tuple[str, int]]) -> pd.DataFrame:
    """The posterior summaries of the coefficients in `cells`, whether or not `params` listed them."""
    if not cells:
        raise _refusal("it has no fixed coefficient")
    graph = model.graph_for("The classical counterpart")
    sample = record.sample(graph)
    values = sample.gather([], lambda found, _: {name: found[name] for name, _ in cells})
    arrays = {name: draws.reshape(*draws.shape[:2], *graph.shapes[name]) for name, draws in values.items()}
    summary = Summary(Labeller(model).dataset(arrays, sample.draws))
    names = {name: node_names(summary.posterior[public_name(name)]) for name in arrays}
    return summary.moments(summary.nodes).loc[[names[name][cell] for name, cell in cells]]


def _fitted(design: _Design, columns: pd.DataFrame) -> tuple[Any, str]:
    """The statsmodels fit of the design, and a note that says what kind it is."""
    regression, random = design.regression, design.random
    if np.linalg.matrix_rank(columns / np.linalg.norm(columns, axis=0)) < columns.shape[1]:
        raise _refusal(
            f"the data alone do not identify {listing(list(columns))}, which only their priors tell apart"
        )
    if regression.family == "dnorm":
        outcome = regression.outcome - design.offset
        if random:
            return _mixed(design, outcome, columns)
        fit = OLS(outcome, columns) if np.ptp(design.weights) == 0 else WLS(outcome, columns, design.weights)
        return fit.fit(), "The reference is the least-squares fit with the model's own design matrix."
    has_group_effects = any(len(np.unique(term.cells)) < len(columns) for term in random)
    if has_group_effects or len(random) > 1:
        raise _refusal(
            "statsmodels has no maximum-likelihood fit for a generalised linear model with group effects"
        )
    family, outcome = "poisson", regression.outcome
    if regression.family == "dbin":
        family, outcome = "binomial", np.column_stack([outcome, regression.trials - outcome])
    family = f"quasi{family}" if random else family
    why = ", whose dispersion stands in for the model's effect per row" if random else ""
    fit = fit_glm(outcome, columns, family, _LINK_OF_INVERSE[regression.inverse_link], design.offset)
    return fit, f"The reference is the {family} glm with the model's own design matrix{why}."


def _nests(cells: IntArray, groups: IntArray) -> bool:
    """Whether all the rows of each cell lie in one group."""
    return len(set(zip(cells, groups, strict=True))) == len(set(cells))


def _effect_columns(term: Term, rows: IntArray) -> FloatArray:
    """A random effect's design matrix in one group: a column for each of its cells that the rows use."""
    return (term.cells[rows, None] == np.unique(term.cells[rows])) * term.weights[rows, None]


def _mixed(design: _Design, outcome: FloatArray, columns: pd.DataFrame) -> tuple[Any, str]:
    """The linear mixed model's fit by REML, and a note. An effect of no variance is dropped."""
    if np.ptp(design.weights):
        raise _refusal("statsmodels' mixed models take no weights")
    # Groups must hold each effect whole. Crossed effects leave only one group, of all rows.
    candidates = [term.cells for term in design.random] + [np.zeros(len(outcome), dtype=np.intp)]
    groups = next(found for found in candidates if all(_nests(term.cells, found) for term in design.random))
    members = pd.Series(groups).groupby(groups).indices.values()
    matrices = [[_effect_columns(term, rows) for rows in members] for term in design.random]
    names = [term.name for term in design.random]
    labels = [[[str(at) for at in range(matrix.shape[1])] for matrix in found] for found in matrices]
    mixed = MixedLM(outcome, columns, groups, exog_vc=VCSpec(names, labels, matrices))
    # The default optimisers can stop far from the optimum and report success. The warnings are of any
    # variance below 0.01, whatever the units.
    with warnings.catch_warnings(action="ignore"):
        fit = mixed.fit(method="powell", ftol=1e-10)
    if not fit.converged:
        raise _refusal("statsmodels' fit of its mixed model does not converge")
    shares = fit.vcomp / fit.scale * [np.mean(term.weights**2) for term in design.random]
    if shares.min() < _NO_VARIANCE:
        # At a variance of 0, statsmodels' standard errors are rounding noise.
        idle = design.random[shares.argmin()]
        fit, note = _fitted(replace(design, random=[t for t in design.random if t is not idle]), columns)
        return fit, f"{note} `{idle.name}` is left out, since REML puts its variance at 0."
    effects = f"independent random effects for {listing(names)}"
    return fit, f"The reference is the linear mixed model (REML) with {effects}."
