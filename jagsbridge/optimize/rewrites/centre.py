"""Centre group effects hierarchically."""

import numpy as np

from jagsbridge.bugs.tree import Deterministic, Expression, Name, Number, Stochastic, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.conditionals import can_follow, value_of
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.linear import Affine, Term, compact
from jagsbridge.structure.regression import Predictors


def centre(plan: Plan, predictors: Predictors) -> Plan:
    """The finest effects take in their group's mean of each other term of the predictors.

    A coefficient of a group-level covariate then leaves the likelihood, and becomes cheap and conjugate.
    """
    graph, draft = plan.graph, Draft(plan, Kind.CENTRE)
    terms = [term for form in predictors.forms for term in form.terms]
    names = [
        name
        for name in predictors.grouped
        if any(term.name == name for term in terms)
        and (priors := graph.priors_of(name))
        and all(plate.distribution.locations == (0,) for plate in priors)
    ]
    if not names:
        return plan
    # Intercepts take in slopes.
    name = min(names, key=lambda name: any(np.ptp(term.weights) for term in terms if term.name == name))
    means = _group_means(graph, predictors.forms, name)
    for plate in graph.priors_of(name):
        if (amount := compact(means.take(plate.target[:, 0]))).terms:
            shift(draft, plate, amount)
    return draft.finish()


def _group_means(graph: Graph, forms: list[Affine], name: str) -> Affine:
    """For each cell, the regression on its term of the other terms that read one cell in all its rows."""
    size = graph.known[name].size
    squares, found = np.zeros(size), list[Term]()
    for form in forms:
        own = [term for term in form.terms if term.name == name]
        if len(own) != 1:
            continue
        groups, weights = own[0].cells, own[0].weights
        squares += np.bincount(groups, weights**2, size)
        for term in (term for term in form.terms if can_follow(graph, name, term.name)):
            cells = np.full(size, term.cells[0])
            cells[groups] = term.cells
            is_sampled = np.isin(cells, graph.parameter_cells[term.name]).all()
            if is_sampled and (cells[groups] == term.cells).all():
                found.append(Term(term.name, cells, np.bincount(groups, weights * term.weights, size)))
    return Affine(np.zeros(size), tuple(found)).times(1 / np.where(squares > 0, squares, np.inf))


def shift(draft: Draft, plate: Plate, amount: Affine) -> None:
    """Sample the plate's nodes plus `amount`. The prior's location, and any bounds, move along."""
    relation, name = plate.stochastic, draft.fresh(f"{plate.name}.centred")
    shifted, by = Name(name, (draft.counter,)), draft.sum_of(amount)

    def moved(expression: Expression) -> Expression:
        return by if expression == Number(0) else call("+", draft.borrowed(plate, expression), by)

    location, *others = relation.arguments
    arguments = (moved(location), *(draft.borrowed(plate, other) for other in others))
    lower, upper = (bound and moved(bound) for bound in (relation.lower, relation.upper))
    prior = Stochastic(
        shifted, relation.distribution, arguments, lower, upper, "T" if lower or upper else "", relation.line
    )
    redefine(draft, plate, prior, call("-", shifted, by))
    draft.new_parameters[name] = lambda point: (
        point[plate.name][:, plate.target[:, 0]] + value_of(amount, point)
    )
    followed = listing(list(dict.fromkeys(term.name for term in amount.terms)), 8)
    draft.notes.append(f"Centred {plate.name} hierarchically, on {followed}.")


def redefine(draft: Draft, plate: Plate, prior: Stochastic, value: Expression) -> None:
    draft.remove(plate)
    draft.add(
        plate.size, prior, Deterministic(draft.cell(plate.name, plate.target[:, 0]), value, line=prior.line)
    )
