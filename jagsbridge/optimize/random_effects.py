"""Non-centre random effects, wholly or in part, as each effect's own data suggest."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from jagsbridge.arrays import FloatArray, IntArray, Masks, Values
from jagsbridge.bugs.tree import Deterministic, Expression, Name, Number, Stochastic, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.newton import DIFFERENCE_STEP
from jagsbridge.modes.surface import Effects
from jagsbridge.optimize import quantiles
from jagsbridge.optimize.approximation import Roles
from jagsbridge.optimize.units import restate_predictors
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import depends_on
from jagsbridge.structure.latent import random_normals
from jagsbridge.structure.linear import Affine, Term, compact
from jagsbridge.structure.regression import Predictors

# The effects follow another parameter if they account for this share of its precision.
_LEAST_FOLLOWED = 0.2


def value_of(form: Affine, point: Values) -> FloatArray:
    return sum((point[term.name][:, term.cells] * term.weights for term in form.terms), form.offset[None])


def prior_at(graph: Graph, plate: Plate, point: Values) -> tuple[FloatArray, FloatArray]:
    """A normal prior's mean and precision, as (draws, instances)."""
    arguments = graph.scope(plate, graph.complete(point, inputs_to([plate]))).parameters()[0]
    mean, precision, _ = np.broadcast_arrays(*arguments, np.empty(plate.size))
    return mean, precision


def can_follow(graph: Graph, name: str, other: str) -> bool:
    """Whether the variable may be shifted by the other, which would be circular if that depended on it."""
    priors = graph.priors_of(other)
    return bool(priors) and other != name and not any(depends_on(graph, plate, {name}) for plate in priors)


@dataclass(frozen=True, eq=False)
class Conditional:
    """The normal approximation to a plate's effects, given the parameters that they follow."""

    mean: Affine
    precision: FloatArray
    # The part of that precision that does not come from their prior.
    information: FloatArray

    @property
    def share(self) -> FloatArray:
        return self.information / self.precision

    def take(self, instances: IntArray) -> "Conditional":
        return Conditional(self.mean.take(instances), self.precision[instances], self.information[instances])


def conditionals(mode: Mode, graph: Graph, is_spread: Masks) -> dict[Plate, Conditional]:
    """The conditional of each plate of normal effects that the search integrated out."""
    result = {}
    for effects in mode.surface.effects:
        name, cells = effects.name, effects.transform.cells
        priors = graph.priors_of(name)
        if any(plate.family != "dnorm" or plate.stochastic.bounds_letter for plate in priors):
            continue
        terms = tuple(
            term
            for term in _followed(mode, effects)
            if can_follow(graph, name, term.name) and not is_spread[term.name][term.cells[0]]
        )
        offset = mode.point[name][0, cells] - value_of(Affine(np.zeros(len(cells)), terms), mode.point)[0]
        precision = mode.context.sds[name][0] ** -2.0
        for plate in priors:
            own = cells.searchsorted(plate.target[:, 0])
            information = np.maximum(precision[own] - prior_at(graph, plate, mode.point)[1][0], 0)
            result[plate] = Conditional(Affine(offset, terms).take(own), precision[own], information)
    return result


def _followed(mode: Mode, effects: Effects) -> list[Term]:
    """The slopes of the effects' modes on the scalars that they are strongly tied to."""
    scalars, sds = mode.scalars, mode.context.sds[effects.name]
    if not len(scalars):
        return []
    precisions = np.square(np.linalg.inv(mode.basis)).sum(axis=1)
    steps = DIFFERENCE_STEP / np.sqrt(precisions)
    moved = scalars.written(
        mode.point, scalars.natural(mode.position + np.vstack([np.diag(steps), -np.diag(steps)]))
    )
    up, down = np.split(effects.values(effects.followed(moved, sds.repeat(2 * len(steps), axis=0))[0]), 2)
    slopes = (up - down) / (2 * steps[:, None])
    explained = np.square(slopes / sds).sum(axis=1)
    slopes /= scalars.slopes(scalars.read(mode.point)).T
    return [
        Term(name, np.full(sds.size, cell), slopes[at])
        for at, (name, cell) in enumerate(scalars.nodes)
        if explained[at] > _LEAST_FOLLOWED * (explained[at] + precisions[at])
    ]


_STRONG_SHARE = 0.7


def reparameterize_effects(
    plan: Plan, mode: Mode | None, predictors: Predictors, verifier: Verifier, all_fitted: bool
) -> Plan:
    graph = plan.graph
    roles = Roles(graph, predictors)
    if not random_normals(graph) and not any(map(roles.is_grouped, graph.parameter_cells)):
        return plan
    given = {}
    if mode and mode.is_settled:
        given = {
            p: own for p, own in conditionals(mode, graph, roles.spreads).items() if roles.is_grouped(p.name)
        }
    is_unknown = plan.vectorised and any(plate not in given for plate in random_normals(graph))
    is_weak = (all_fitted or plan.vectorised) and (
        is_unknown or any(np.median(own.share) < _STRONG_SHARE for own in given.values())
    )
    way = "centred"
    if is_weak:
        way = "partly" if any(np.median(own.share) > LEAST_SHARE for own in given.values()) else "non"
    if way != "centred":
        return verifier.apply(standardise, plan, given if way == "partly" else {}, predictors.grouped)
    centred = verifier.apply(centre, plan, predictors)
    # Only once it is restated does the likelihood lose what has cancelled.
    return plan if centred is plan else verifier.apply(restate_predictors, centred)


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
