"""Keep JAGS indifferent to the units of the data.

Its slice samplers begin with steps of 1, and its conjugate and block samplers find slopes by adding 1.
So a parameter that is far wider than that is sampled in units of its own sd.
"""

from dataclasses import replace

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import Deterministic, Expression, Name, Stochastic, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.optimize.probes import Location
from jagsbridge.plan.draft import TINY, Draft, finest_detail
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.linear import Linear, compact
from jagsbridge.structure.regression import Predictors, Regression, regression_of

# A slice sampler's step grows by about a million in a thousand iterations of tuning.
_WIDEST = 1e5
# From a start that suits units of 1, a chain takes too long to find anything narrower.
_NARROWEST = 1e-10
# Of a coefficient, in its posterior standard deviations.
_MOST_SIZE = 1e7
# For each parameter of a distribution, the power of the variable's unit that it has.
_UNIT_POWERS = {
    "dnorm": (1, -2),
    "dt": (1, -2, 0),
    "dlogis": (1, -1),
    "ddexp": (1, -1),
    "dunif": (1, 1),
    "dgamma": (0, -1),
    "dexp": (-1,),
    "dpar": (0, 1),
    "dscaled.gamma": (-0.5, 0),
}


def is_ill_conditioned(plan: Plan, predictors: Predictors, location: Location) -> bool:
    """Whether JAGS would lose digits of the coefficients, unless they get new coordinates."""
    for name, cells in plan.graph.parameter_cells.items():
        scales = location.scales(name)[cells]
        is_far = np.abs(location.centre[name][0, cells]) > _MOST_SIZE * scales
        is_extreme = (scales > 0) & (is_far | (scales < _NARROWEST) | (scales > _WIDEST))
        if (is_extreme & predictors.coefficients[name][cells]).any():
            return True
    return predictors.is_ill_conditioned


def rescale(plan: Plan, location: Location) -> Plan:
    """Sample each parameter that is far wider than 1 in units of about its posterior sd."""
    wide = []
    for plate in plan.graph.parameters:
        scales = location.scales(plate.name)[plate.target[:, 0]]
        if plate.family in _UNIT_POWERS and (is_wide := scales > _WIDEST).any():
            # Multiplying by a power of 4 is exact, and so is its root.
            wide.append((plate.take(is_wide), 4 ** np.rint(np.log2(scales[is_wide]) / 2)))
    if not wide:
        return plan
    draft = Draft(plan, Kind.RESCALE)
    for plate, units in wide:
        _sample_in(draft, plate, units)
    names = list(dict.fromkeys(plate.name for plate, _ in wide))
    draft.notes.append(f"Sampled {listing(names, 8)} in larger units.")
    return draft.finish()


def _sample_in(draft: Draft, plate: Plate, units: FloatArray) -> None:
    """Define each node as its unit times a new node, whose prior is the old one in that unit."""
    relation = plate.stochastic
    name = draft.fresh(f"{plate.name}.scaled")
    cells = plate.target[:, 0]

    def converted(expression: Expression, power: float) -> Expression:
        borrowed = draft.borrowed(plate, expression)
        if not power:
            return borrowed
        return call("/" if power > 0 else "*", borrowed, draft.numbers(f"{name}.unit", units ** abs(power)))

    scaled = Name(name, (draft.counter,))
    prior = replace(
        relation,
        target=scaled,
        arguments=tuple(map(converted, relation.arguments, _UNIT_POWERS[plate.family])),
        lower=relation.lower and converted(relation.lower, 1),
        upper=relation.upper and converted(relation.upper, 1),
        bounds_letter="T" if relation.lower or relation.upper else "",
    )
    value = call("*", scaled, draft.numbers(f"{name}.unit", units))
    draft.remove(plate)
    draft.add(plate.size, prior, Deterministic(draft.cell(plate.name, cells), value, line=relation.line))
    draft.new_parameters[name] = lambda point: point[plate.name][:, cells] / units


def restate_predictors(plan: Plan) -> Plan:
    """Write each regression row by row in the sampled nodes, so that what has cancelled is not computed."""
    draft = Draft(plan, Kind.RESTATE)
    linear = Linear(plan.graph)
    for plate in plan.graph.observed:
        if regression := regression_of(linear, plate):
            _restate(draft, regression)
    return draft.finish()


def has_tiny_weights(predictors: Predictors) -> bool:
    """Whether some covariate's values are so close together that JAGS would take them for equal."""
    return any(0 < finest_detail(term.weights) < TINY for form in predictors.forms for term in form.terms)


def _restate(draft: Draft, regression: Regression) -> None:
    """Replace a regression's rows by ones whose linear predictor is written in the sampled nodes."""
    plate = regression.plate
    name = regression.plate.name
    family = regression.family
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
