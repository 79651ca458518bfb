"""The classical fit that matches a model, derived from the model itself."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import inputs_of, relations_in
from jagsbridge.classical import mixed
from jagsbridge.classical.comparison import Comparison, coding_note, compare_with_reference
from jagsbridge.classical.design import Design, design_of, refusal
from jagsbridge.classical.fits import fit_glm, glm_model
from jagsbridge.errors import listing
from jagsbridge.model.checks.values import used_as_numbers
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.posterior.record import Record
from jagsbridge.report.nodes import node_names, nodes_in
from jagsbridge.report.summary import Summary, moments

_LINK_OF_INVERSE = {"exp": "log", "ilogit": "logit", "phi": "probit", "icloglog": "cloglog"}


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
        comparison = compare_with_reference(moments(summary.nodes), reference, terms, deviance, notes)
        return replace(comparison, notes=(_sizes_note(model, len(reference.model.endog)), *comparison.notes))
    if terms is not None:
        raise ValueError("`terms` names the terms of a `reference`. Give both, or neither.")
    sample = record.sample(model.graph_for("The classical counterpart"))
    design = design_of(model, sample.graph)
    table = _coefficients(model, sample, list(design.fixed))
    fitted, note = _fitted(design, pd.DataFrame(dict(zip(table.index, design.fixed.values(), strict=True))))
    comparison = compare_with_reference(table, fitted, None, deviance, [note])
    if not design.random or design.regression.family != "dnorm":
        return comparison
    components = moments(nodes_in(mixed.posterior_components(design, sample)))
    components["estimate"] = pd.Series(mixed.estimated_components(design, fitted), dtype=float)
    return replace(
        comparison, table=pd.concat([comparison.table, components.reindex(columns=comparison.table.columns)])
    )


def _sizes_note(model: Model, n_rows: int) -> str:
    """How many observations each fit has, since statsmodels drops every row with a missing value."""
    sizes = {name: np.isfinite(model.data[name].values).sum() for name in model.responses}
    ours = listing([f"{size:,} of `{name}`" for name, size in sizes.items()])
    is_same = n_rows == max(sizes.values(), default=0)
    advice = "" if is_same else " Unless one holds totals of the other, fit both to the same rows."
    return f"Observations: JAGS has {ours or 'none'}, and the reference has {n_rows:,}.{advice}"


def _factors_used_as_numbers(model: Model) -> dict[str, list[object]]:
    parts = (part for relation, _ in relations_in(model.program.model) for part in inputs_of(relation))
    numbers = {name for part in parts for name in used_as_numbers(part)}
    factors = {name: variable.levels for name, variable in model.data.items() if name in numbers}
    return {name: levels.tolist() for name, levels in factors.items() if levels is not None}


def _coefficients(model: Model, sample: Sample, cells: list[tuple[str, int]]) -> pd.DataFrame:
    """The posterior summaries of the coefficients in `cells`, whether or not `params` listed them."""
    if not cells:
        raise refusal("it has no fixed coefficient")
    graph = sample.graph
    values = sample.gather([], lambda found, _: {name: found[name] for name, _ in cells})
    arrays = {name: draws.reshape(*draws.shape[:2], *graph.shapes[name]) for name, draws in values.items()}
    summary = Summary(Labeller(model).dataset(arrays, sample.draws))
    names = {name: node_names(summary.posterior[public_name(name)]) for name in arrays}
    return moments(summary.nodes).loc[[names[name][cell] for name, cell in cells]]


def _fitted(design: Design, columns: pd.DataFrame) -> tuple[Any, str]:
    """The statsmodels fit of the design, and a note that says what kind it is."""
    regression, random = design.regression, design.random
    if np.linalg.matrix_rank(columns / np.linalg.norm(columns, axis=0)) < columns.shape[1]:
        raise refusal(
            f"the data alone do not identify {listing(list(columns))}, which only their priors tell apart"
        )
    if regression.family == "dnorm":
        outcome = regression.outcome - design.offset
        if random:
            return _mixed(design, outcome, columns)
        fit = OLS(outcome, columns) if np.ptp(design.weights) == 0 else WLS(outcome, columns, design.weights)
        return fit.fit(), "The reference is the least-squares fit with the model's own design matrix."
    has_group_effects = any(len(np.unique(effect.term.cells)) < len(columns) for effect in random)
    if has_group_effects or len(random) > 1:
        raise refusal(
            "statsmodels has no maximum-likelihood fit for a generalised linear model with group effects"
        )
    family, outcome = "poisson", regression.outcome
    if regression.family == "dbin":
        family, outcome = "binomial", np.column_stack([outcome, regression.trials - outcome])
    family = f"quasi{family}" if random else family
    why = ", whose dispersion stands in for the model's effect per row" if random else ""
    fit = fit_glm(
        glm_model(outcome, columns, family, _LINK_OF_INVERSE[regression.inverse_link], design.offset)
    )
    return fit, f"The reference is the {family} glm with the model's own design matrix{why}."


def _mixed(design: Design, outcome: FloatArray, columns: pd.DataFrame) -> tuple[Any, str]:
    fit = mixed.fit_mixed(design, outcome, columns)
    if idle := mixed.idle_effect(design, fit):
        fit, note = _fitted(
            replace(design, random=[found for found in design.random if found is not idle]), columns
        )
        return fit, f"{note} `{idle.label}` is left out, since REML puts its variance at 0."
    labels = [effect.label for effect in design.random]
    kind = "independent " if all(effect.element is None for effect in design.random) else ""
    return (
        fit,
        f"The reference is the linear mixed model (REML) with {kind}random effects for {listing(labels)}.",
    )
