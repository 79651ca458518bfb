"""The classical fit that matches a model, derived from the model itself."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from statsmodels.regression.linear_model import OLS, WLS
from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

from jagsbridge.arrays import SAMPLE_DIMS, FloatArray, IntArray, Values
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Number, inputs_of, names_in, relations_in
from jagsbridge.classical.comparison import Comparison, coding_note, compare_with_reference
from jagsbridge.classical.fits import fit_glm, glm_model
from jagsbridge.errors import ModelError, listing
from jagsbridge.model.builtins.multivariate import inverse
from jagsbridge.model.checks.values import used_as_numbers
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.posterior.record import Record
from jagsbridge.report.nodes import node_names, nodes_in
from jagsbridge.report.summary import Summary, moments
from jagsbridge.structure.latent import is_random_effect, scales_of
from jagsbridge.structure.linear import Affine, Linear, Term
from jagsbridge.structure.regression import Regression, regression_of

_LINK_OF_INVERSE = {"exp": "log", "ilogit": "logit", "phi": "probit", "icloglog": "cloglog"}
# A random effect's variance counts as 0 below this share of the residual variance.
_NO_VARIANCE = 1e-8
_RESIDUAL = "sd(residual)"


@dataclass(frozen=True, eq=False)
class RandomEffect:
    term: Term
    prior: Plate
    # It is drawn from a standard distribution, and a parameter scales it in the predictor.
    is_standardised: bool = False

    @cached_property
    def _places(self) -> tuple[IntArray, IntArray]:
        """For each row, the pass through the prior's loops that defines its effect, and its element."""
        cells = self.prior.target.ravel()
        order = np.argsort(cells)
        found = order[np.searchsorted(cells[order], self.term.cells).clip(max=len(cells) - 1)]
        passes, elements = np.divmod(found, self.prior.target.shape[1])
        return passes, elements

    @property
    def passes(self) -> IntArray:
        return self._places[0]

    @property
    def element(self) -> int | None:
        """The effect's position in a multivariate node, or None if its prior is univariate."""
        if not self.prior.distribution.rank:
            return None
        elements = self._places[1][self.term.weights != 0]
        if np.ptp(elements):
            raise _refusal(f"the rows use different elements of the multivariate `{self.term.name}`")
        return int(elements[0])

    @property
    def label(self) -> str:
        """The effect's name in tables, such as `u`, `B[,2]` or `B[j,2]`."""
        target = self.prior.relation.target
        if self.element is not None:
            return f"{target.text}[,{self.element + 1}]"
        is_part = any(isinstance(part, Number) for part in target.subscripts)
        return expression_text(target).replace(" ", "") if is_part else target.text


@dataclass(frozen=True)
class Design:
    regression: Regression
    offset: FloatArray
    # The column of each fixed coefficient, by its variable and cell.
    fixed: dict[tuple[str, int], FloatArray]
    random: list[RandomEffect]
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
    """Compare the posterior with `reference`, or if there is none, with a fit derived from the model."""
    if reference is not None:
        factors = _factors_used_as_numbers(model)
        notes = [coding_note(factors)] if factors else []
        comparison = compare_with_reference(moments(summary.nodes), reference, terms, deviance, notes)
        return replace(comparison, notes=(_sizes_note(model, len(reference.model.endog)), *comparison.notes))
    if terms is not None:
        raise ValueError("`terms` names the terms of a `reference`. Give both, or neither.")
    sample = record.sample(model.graph_for("The classical counterpart"))
    design = _design_of(model, sample.graph)
    table = _coefficients(model, sample, list(design.fixed))
    fitted, note = _fitted(design, pd.DataFrame(dict(zip(table.index, design.fixed.values(), strict=True))))
    comparison = compare_with_reference(table, fitted, None, deviance, [note])
    if not design.random or design.regression.family != "dnorm":
        return comparison
    components = moments(nodes_in(_posterior_components(design, sample)))
    components["estimate"] = pd.Series(_estimated_components(design, fitted), dtype=float)
    return replace(
        comparison, table=pd.concat([comparison.table, components.reindex(columns=comparison.table.columns)])
    )


def _sizes_note(model: Model, n_rows: int) -> str:
    """Return a note of each fit's number of observations, since statsmodels drops incomplete rows."""
    sizes = {name: np.isfinite(model.data[name].values).sum() for name in model.responses}
    ours = listing([f"{size:,} of `{name}`" for name, size in sizes.items()])
    is_same = n_rows == max(sizes.values(), default=0)
    advice = "" if is_same else " Unless one holds totals of the other, fit both to the same rows."
    return f"Observations: JAGS has {ours or 'none'}, and the classical fit has {n_rows:,}.{advice}"


def _factors_used_as_numbers(model: Model) -> dict[str, list[object]]:
    parts = (part for relation, _ in relations_in(model.program.model) for part in inputs_of(relation))
    numbers = {name for part in parts for name in used_as_numbers(part)}
    factors = {name: variable.levels for name, variable in model.data.items() if name in numbers}
    return {name: levels.tolist() for name, levels in factors.items() if levels is not None}


def _coefficients(model: Model, sample: Sample, cells: list[tuple[str, int]]) -> pd.DataFrame:
    """Return the posterior summaries of the coefficients in `cells`, whether or not `params` listed them."""
    if not cells:
        raise _refusal("it has no fixed coefficient")
    graph = sample.graph
    values = sample.gather([], lambda found, _: {name: found[name] for name, _ in cells})
    arrays = {name: draws.reshape(*draws.shape[:2], *graph.shapes[name]) for name, draws in values.items()}
    summary = Summary(Labeller(model).dataset(arrays, sample.draws))
    names = {name: node_names(summary.posterior[public_name(name)]) for name in arrays}
    return moments(summary.nodes).loc[[names[name][cell] for name, cell in cells]]


def _fitted(design: Design, columns: pd.DataFrame) -> tuple[Any, str]:
    """Return the statsmodels fit of the design, and a note that says what kind it is."""
    regression = design.regression
    random = design.random
    if np.linalg.matrix_rank(columns / np.linalg.norm(columns, axis=0)) < columns.shape[1]:
        raise _refusal(
            f"the data alone do not identify {listing(list(columns))}, which only their priors tell apart"
        )
    if regression.family == "dnorm":
        outcome = regression.outcome - design.offset
        if random:
            return _mixed(design, outcome, columns)
        fit = OLS(outcome, columns) if np.ptp(design.weights) == 0 else WLS(outcome, columns, design.weights)
        return fit.fit(), "The classical fit is the lm with the model's own predictors."
    has_group_effects = any(len(np.unique(effect.term.cells)) < len(columns) for effect in random)
    if has_group_effects or len(random) > 1:
        raise _refusal(
            "statsmodels has no maximum-likelihood fit for a generalised linear model with group effects"
        )
    family = "poisson"
    outcome = regression.outcome
    if regression.family == "dbin":
        family = "binomial"
        outcome = np.column_stack([outcome, regression.trials - outcome])
    family = f"quasi{family}" if random else family
    why = ", whose dispersion stands in for the model's effect per row" if random else ""
    fit = fit_glm(
        glm_model(outcome, columns, family, _LINK_OF_INVERSE[regression.inverse_link], design.offset)
    )
    return fit, f"The classical fit is the {family} glm with the model's own predictors{why}."


def _mixed(design: Design, outcome: FloatArray, columns: pd.DataFrame) -> tuple[Any, str]:
    """Fit the mixed model, without any effect whose variance is 0. Return the fit and a note."""
    fit = _fit_mixed(design, outcome, columns)
    if negligible := _zero_variance_effect(design, fit):
        fit, note = _fitted(
            replace(design, random=[found for found in design.random if found is not negligible]), columns
        )
        return fit, f"{note} `{negligible.label}` is left out, since REML puts its variance at 0."
    labels = [effect.label for effect in design.random]
    kind = "independent " if all(effect.element is None for effect in design.random) else ""
    return (
        fit,
        f"The classical fit is a linear mixed model (REML) with {kind}random effects for {listing(labels)}.",
    )


def _refusal(reason: str) -> ModelError:
    return ModelError(
        f"This model has no classical counterpart that jagsbridge can derive: {reason}. "
        "Fit one with lm, glm or statsmodels, and pass it as frequentist(reference, terms)."
    )


def _design_of(model: Model, graph: Graph) -> Design:
    """Split the model's linear predictor into an offset, fixed columns and random effects."""
    if len(graph.observed) != 1:
        raise _refusal(f"{len(graph.observed)} of its `~` lines have data, and a regression has only one")
    scales = {name: scales_of(graph, name) for name in graph.parameter_cells}
    # With its scale held at 1, an effect such as `sigma * z[j]` is linear.
    units = {scale: np.ones((1, 1)) for scale in chain(*scales.values()) if not graph.shapes[scale]}
    linear = Linear(replace(graph, known=graph.complete(units)) if units else graph)
    [plate] = graph.observed
    if (regression := regression_of(linear, plate)) is None:
        raise _refusal(
            f"{model.at(plate)} is not a normal, binomial or Poisson outcome with a linear predictor"
        )
    offset = regression.predictor.offset
    pending = list(regression.predictor.terms)
    fixed: dict[tuple[str, int], FloatArray] = {}
    random = []
    while pending:
        term = pending.pop(0)
        priors = _priors_of(graph, term)
        if scales[term.name] & units.keys():
            random.append(RandomEffect(term, priors[0], is_standardised=True))
        elif not term.is_shared and is_random_effect(graph, priors):
            random.append(RandomEffect(term, priors[0]))
            mean = _population_mean(linear, random[-1], is_only_prior=len(priors) == 1)
            offset = offset + mean.offset
            pending.extend(mean.terms)
        else:
            for cell in np.unique(term.cells[term.weights != 0]).tolist():
                column = np.where(term.cells == cell, term.weights, 0.0)
                fixed[term.name, cell] = fixed.get((term.name, cell), 0.0) + column
    is_normal = regression.family == "dnorm"
    weights = _precision_weights(Linear(graph), plate) if is_normal else np.ones(plate.size)
    return Design(regression, offset, fixed, random, weights)


def _priors_of(graph: Graph, term: Term) -> list[Plate]:
    candidates = (prior for prior in graph.parameters if prior.name == term.name)
    priors = [prior for prior in candidates if np.isin(term.cells, prior.target).any()]
    if not priors or any(prior.distribution.discrete for prior in priors):
        raise _refusal(f"its predictor is not linear in continuous parameters, because of `{term.name}`")
    return priors


def _population_mean(linear: Linear, effect: RandomEffect, is_only_prior: bool) -> Affine:
    """Return what a random effect's mean adds to each row's predictor."""
    prior = effect.prior
    relation = prior.stochastic
    is_normal = (
        is_only_prior and prior.family in ("dnorm", "dmnorm", "dmnorm.vcov") and not relation.bounds_letter
    )
    mean = linear.predictor(prior, relation.arguments[0], element=effect.element) if is_normal else None
    if mean is None or not _has_one_variance(linear, prior):
        raise _refusal(f"the random effect `{prior.name}` is not one normal population with a linear mean")
    return mean.map(lambda array: array[effect.passes]).times(effect.term.weights)


def _has_one_variance(linear: Linear, prior: Plate) -> bool:
    if prior.distribution.rank:
        return not names_in(prior.stochastic.arguments[1]) & prior.counters.keys()
    return not np.ptp(_precision_weights(linear, prior))


def _precision_weights(linear: Linear, plate: Plate) -> FloatArray:
    """Return the known factors by which the rows' precisions differ from one unknown one."""
    expression = plate.stochastic.arguments[1]
    precision = linear.predictor(plate, expression)
    if precision and precision.is_multiple and precision.terms[0].is_shared:
        return precision.terms[0].weights
    if precision is None and not names_in(expression) & plate.counters.keys():
        return np.ones(plate.size)
    raise _refusal(f"`{plate.name}` does not have one unknown variance")


def _nests(cells: IntArray, groups: IntArray) -> bool:
    """Return whether all the rows of each cell lie in one group."""
    return len(set(zip(cells, groups, strict=True))) == len(set(cells))


def _effect_columns(term: Term, rows: IntArray) -> FloatArray:
    """Return a random effect's design matrix in one group, with a column for each cell in use."""
    return (term.cells[rows, None] == np.unique(term.cells[rows])) * term.weights[rows, None]


def _fit_mixed(design: Design, outcome: FloatArray, columns: pd.DataFrame) -> Any:
    """Fit a linear mixed model by REML. Only the elements of a multivariate effect are correlated."""
    if np.ptp(design.weights):
        raise _refusal("statsmodels' mixed models take no weights")
    correlated, independent = _by_kind(design)
    # Groups must hold each effect whole. Crossed effects leave only one group, of all rows.
    candidates = [effect.passes for effect in design.random] + [np.zeros(len(outcome), dtype=np.intp)]
    if correlated:
        candidates = [correlated[0].passes]
    fitting = (found for found in candidates if all(_nests(effect.passes, found) for effect in design.random))
    if (groups := next(fitting, None)) is None or len({effect.prior for effect in correlated}) > 1:
        raise _refusal("statsmodels takes one set of correlated effects, whose groups must hold any others")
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
        raise _refusal("statsmodels' fit of its mixed model does not converge")
    return fit


def _by_kind(design: Design) -> tuple[list[RandomEffect], list[RandomEffect]]:
    """Return the correlated effects, and the independent ones."""
    correlated = [effect for effect in design.random if effect.element is not None]
    return correlated, [effect for effect in design.random if effect not in correlated]


def _zero_variance_effect(design: Design, fit: Any) -> RandomEffect | None:
    """Return an independent effect whose variance REML puts at 0, if there is one.

    The standard errors of such a fit are rounding noise.
    """
    _, independent = _by_kind(design)
    shares = fit.vcomp / fit.scale * [np.mean(effect.term.weights**2) for effect in independent]
    return independent[shares.argmin()] if shares.min(initial=np.inf) < _NO_VARIANCE else None


def _sds_and_correlations(correlated: list[RandomEffect], covariance: FloatArray) -> dict[str, Any]:
    """Return the sds and correlations of covariance matrices whose last two axes follow the effects."""
    sds = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    found = {f"sd({effect.label})": sds[..., at] for at, effect in enumerate(correlated)}
    for (one, first), (other, second) in combinations(enumerate(correlated), 2):
        found[f"cor({first.label}, {second.label})"] = (
            covariance[..., one, other] / sds[..., one] / sds[..., other]
        )
    return found


def _estimated_components(design: Design, fit: Any) -> dict[str, float]:
    """Return the fit's standard deviations and correlations. An effect left out has an sd of 0."""
    correlated, independent = _by_kind(design)
    variances = dict(zip(fit.model.exog_vc.names, fit.vcomp, strict=True)) if hasattr(fit, "vcomp") else {}
    found = _sds_and_correlations(correlated, np.asarray(fit.cov_re)) if correlated else {}
    found |= {f"sd({effect.label})": np.sqrt(variances.get(effect.label, 0)) for effect in independent}
    return found | {_RESIDUAL: np.sqrt(fit.scale)}


def _posterior_components(design: Design, sample: Sample) -> xr.Dataset:
    """Return draws of the random effects' sds and correlations, and of the residual sd."""
    graph = sample.graph
    response = design.regression.plate
    correlated, independent = _by_kind(design)

    def argument(plate: Plate, position: int, values: Values, row: int = 0) -> FloatArray:
        scope = graph.scope(plate.take(np.array([row])), values)
        return scope.value(plate.stochastic.arguments[position])[:, 0]

    def effect_sd(effect: RandomEffect, values: Values) -> FloatArray:
        if not effect.is_standardised:
            return argument(effect.prior, 1, values) ** -0.5
        # Its scale is how far the mean moves when the effect moves by 1.
        term = effect.term
        row = int(np.abs(term.weights).argmax())
        moved = values[term.name].copy()
        moved[:, term.cells[row]] += 1
        shift = argument(response, 0, graph.complete(values | {term.name: moved}, inputs_to([response])), row)
        return np.abs((shift - argument(response, 0, values, row)) / term.weights[row])

    def components(values: Values, _: int) -> Values:
        found = {}
        if correlated:
            prior = correlated[0].prior
            elements = np.array([effect.element for effect in correlated])
            matrix = argument(prior, 1, values)
            covariance = matrix if prior.family == "dmnorm.vcov" else inverse(matrix)
            found = _sds_and_correlations(correlated, covariance[:, elements][:, :, elements])
        found |= {f"sd({effect.label})": effect_sd(effect, values) for effect in independent}
        found[_RESIDUAL] = argument(response, 1, values) ** -0.5
        return {name: draws[:, None] for name, draws in found.items()}

    draws = sample.gather(inputs_to([response, *(effect.prior for effect in design.random)]), components)
    return xr.Dataset({name: (SAMPLE_DIMS, found[..., 0]) for name, found in draws.items()})
