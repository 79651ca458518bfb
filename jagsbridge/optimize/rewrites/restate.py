"""Write a regression row by row in the sampled nodes, so that what has cancelled is not computed."""

from jagsbridge.bugs.tree import Stochastic, call
from jagsbridge.plan.draft import TINY, Draft, finest_detail
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.linear import Linear, compact
from jagsbridge.structure.regression import Predictors, Regression, regression_of


def restate_predictors(plan: Plan) -> Plan:
    draft, linear = Draft(plan, Kind.RESTATE), Linear(plan.graph)
    for plate in plan.graph.observed:
        if regression := regression_of(linear, plate):
            _restate(draft, regression)
    return draft.finish()


def has_tiny_weights(predictors: Predictors) -> bool:
    """As written, JAGS would take their rows for one another."""
    return any(0 < finest_detail(term.weights) < TINY for form in predictors.forms for term in form.terms)


def _restate(draft: Draft, regression: Regression) -> None:
    plate, name, family = regression.plate, regression.plate.name, regression.family
    predictor = draft.sum_of(compact(regression.predictor))
    arguments = [call(regression.inverse_link, predictor) if regression.inverse_link else predictor]
    if family == "dnorm":
        arguments.append(draft.borrowed(plate, plate.stochastic.arguments[1]))
    elif (regression.trials != 1).any():
        arguments.append(draft.numbers(f"{name}.trials", regression.trials))
    elif family == "dbin":
        family = "dbern"
    outcome = draft.column(f"{name}.rows", regression.outcome)
    draft.add(plate.size, Stochastic(outcome, family, tuple(arguments), line=plate.relation.line))
    draft.remove(plate)
    draft.notes.append(f"Wrote the linear predictor of {name} in the sampled nodes.")
