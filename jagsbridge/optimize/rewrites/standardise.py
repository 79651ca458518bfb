"""Non-centre random effects, wholly or in part, as each effect's own data suggest."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.bugs.tree import Name, Number, Stochastic, call
from jagsbridge.model.evaluate import Plate
from jagsbridge.optimize import quantiles
from jagsbridge.optimize.conditionals import Conditional, prior_at, random_normals, value_of
from jagsbridge.optimize.rewrites.centre import redefine, shift
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan

# An effect is simply non-centred if the data give less than this share of its precision.
LEAST_SHARE = 0.1
# An effect with a fixed prior is sampled as a quantile of that, unless its data give more than this share.
_MOST_SHARE_FOR_QUANTILES = 0.8
# The probit of a float is at most 8.2. An effect beyond this is taken for a sign that the limit matters.
_FURTHEST = 6.5
# An untuned slice sampler does best where its first step, of 1, is about this many standard deviations.
_STEP = 4
_EVALUATIONS_OF_QUANTILES, _EVALUATIONS_OF_STEPS = 2.2, 4.5


def standardise(plan: Plan, given: dict[Plate, Conditional], grouped: list[str]) -> Plan:
    """Sample random effects in units of their own sd, about their own mean, as both follow the variance.

    Otherwise the variance could move only as far as the effects let it, and they only as far as it does.
    Those without a conditional are non-centred: the mean and the sd are their prior's.
    """
    graph, draft = plan.graph, Draft(plan, Kind.STANDARDISE)
    random, jacobians = random_normals(graph), []
    for plate in random:
        found = given.get(plate)
        is_informed = found.share > LEAST_SHARE if found else np.zeros(plate.size, bool)
        if not is_informed.all():
            own = plate.take(~is_informed)
            as_quantiles = plate.name in grouped and not plate.stochastic.bounds_letter
            jacobians.append(_as_quantiles(draft, own) if as_quantiles else _non_centre(draft, own))
        if found and is_informed.any():
            jacobians.append(
                _partly_centre(draft, plate.take(is_informed), found.take(np.flatnonzero(is_informed)))
            )
        draft.notes.append(
            f"Sampled {plate.name} in units of its standard deviation: {plate.size - is_informed.sum():,} "
            f"effect(s) non-centred, and {is_informed.sum():,} partly centred."
        )
    for plate, found in given.items():
        if plate in random:
            continue
        if np.median(found.share) < _MOST_SHARE_FOR_QUANTILES:
            jacobians.append(_as_quantiles(draft, plate))
            draft.notes.append(f"Sampled {plate.name} as quantiles of its prior.")
        elif found.mean.terms:
            shift(draft, plate, replace(found.mean, offset=np.zeros(plate.size)).times(np.array(-1.0)))
    draft.log_jacobian = lambda point: sum((own(point).sum(axis=1) for own in jacobians), np.zeros(1))
    positions = [
        name for name in draft.new_parameters if name.startswith(tuple(f"{own}.quantile" for own in grouped))
    ]
    draft.is_cut_off = lambda point: any(
        ndtri(quantiles.STRETCH * point[name]).max() > _FURTHEST for name in positions
    )
    return draft.finish()


def _non_centre(draft: Draft, plate: Plate) -> Callable[[Values], FloatArray]:
    """u ~ N(m, tau) becomes u = m + e / sqrt(tau), with e ~ N(0, 1). Returns the log Jacobian."""
    relation, name, graph = plate.stochastic, draft.fresh(f"{plate.name}.standard"), draft.graph
    mean, precision = (draft.borrowed(plate, argument) for argument in relation.arguments)
    standard, root = Name(name, (draft.counter,)), call("sqrt", precision)
    lower, upper = (
        bound and call("*", call("-", draft.borrowed(plate, bound), mean), root)
        for bound in (relation.lower, relation.upper)
    )
    letter = "T" if lower or upper else ""
    prior = Stochastic(standard, "dnorm", (Number(0), Number(1)), lower, upper, letter, relation.line)
    deviation = call("/", standard, root)
    redefine(draft, plate, prior, deviation if mean == Number(0) else call("+", mean, deviation))

    def standardised(point: Values) -> FloatArray:
        mean, precision = prior_at(graph, plate, point)
        return (point[plate.name][:, plate.target[:, 0]] - mean) * np.sqrt(precision)

    draft.new_parameters[name] = standardised
    return lambda point: -np.log(prior_at(graph, plate, point)[1]) / 2


def _as_quantiles(draft: Draft, plate: Plate) -> Callable[[Values], FloatArray]:
    """Non-centred too, with e = probit(q) and q uniform, for the reason that `quantiles` gives."""
    name, graph = draft.fresh(f"{plate.name}.quantile"), draft.graph
    mean, precision = (draft.borrowed(plate, argument) for argument in plate.stochastic.arguments)
    position = Name(name, (draft.counter,))
    deviation = call(
        "/", call("probit", call("*", Number(quantiles.STRETCH), position)), call("sqrt", precision)
    )
    redefine(
        draft,
        plate,
        quantiles.uniform(position, 0),
        deviation if mean == Number(0) else call("+", mean, deviation),
    )
    draft.untuned[name] = _EVALUATIONS_OF_QUANTILES

    def forward(point: Values) -> FloatArray:
        mean, precision = prior_at(graph, plate, point)
        standard = (point[plate.name][:, plate.target[:, 0]] - mean) * np.sqrt(precision)
        return np.asarray(ndtr(np.clip(standard, -_FURTHEST, _FURTHEST)) / quantiles.STRETCH)

    def log_jacobian(point: Values) -> FloatArray:
        return (
            np.asarray(ndtri(quantiles.STRETCH * point[name]) ** 2 - np.log(prior_at(graph, plate, point)[1]))
            / 2
        )

    draft.new_parameters[name] = forward
    return log_jacobian


def _partly_centre(draft: Draft, plate: Plate, found: Conditional) -> Callable[[Values], FloatArray]:
    """With the information h, u ~ N(m, tau) has about the posterior sd 1 / r, where r = sqrt(h + tau).

    If the conditional has the mean c and the precision p, the posterior mean is about m - d / r, where
    d = p (m - c) / r. So u = m + (e - d) / r, and e has the prior N(d, tau / r^2). The node is e / _STEP.
    """
    relation, name, graph = plate.stochastic, draft.fresh(f"{plate.name}.standard"), draft.graph
    mean, precision = (draft.borrowed(plate, argument) for argument in relation.arguments)
    # In units of the conditional, so that JAGS meets no tiny constant.
    unit = draft.numbers(f"{name}.unit", np.sqrt(found.precision) / _STEP)
    share = call("/", precision, call("*", unit, unit))
    total = call(
        "+",
        draft.numbers(f"{name}.share", found.share),
        call("/", share, Number(_STEP**2)),
    )
    standard, root = Name(name, (draft.counter,)), call("sqrt", total)
    gap = draft.sum_of(found.mean.times(-np.sqrt(found.precision) / _STEP))
    pull = call("/", gap if mean == Number(0) else call("+", gap, call("*", unit, mean)), root)
    draft.untuned[name] = _EVALUATIONS_OF_STEPS
    prior = Stochastic(standard, "dnorm", (pull, call("/", share, total)), line=relation.line)
    deviation = call("/", call("-", standard, pull), call("*", unit, root))
    redefine(draft, plate, prior, deviation if mean == Number(0) else call("+", mean, deviation))

    def root_at(point: Values) -> FloatArray:
        return np.sqrt(found.information + prior_at(graph, plate, point)[1])

    def standardised(point: Values) -> FloatArray:
        mean, root = prior_at(graph, plate, point)[0], root_at(point)
        pull = found.precision * (mean - value_of(found.mean, point)) / root
        return ((point[plate.name][:, plate.target[:, 0]] - mean) * root + pull) / _STEP

    draft.new_parameters[name] = standardised
    return lambda point: -np.log(root_at(point))
