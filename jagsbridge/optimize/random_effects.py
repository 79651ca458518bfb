"""Centre normal random effects, or standardise them, by how much their own data say about them.

Well-informed effects mix best when centred on their mean. Weakly informed ones tie their variance down,
unless they are sampled in units of their standard deviation.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Expression, Name, Number, Stochastic, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.newton import DIFFERENCE_STEP
from jagsbridge.modes.surface import Effects
from jagsbridge.optimize import quantiles
from jagsbridge.optimize.approximation import Findings, Roles
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import depends_on, parents
from jagsbridge.structure.latent import random_normals
from jagsbridge.structure.linear import Affine, Term, compact
from jagsbridge.structure.regression import Predictors

# Shares of an effect's precision that come from its own data. Below the first it is non-centred, above the
# second it is centred, and in between it is partly centred.
_WEAK_SHARE = 0.1
_STRONG_SHARE = 0.7
# The effects follow another parameter if they account for this share of its precision.
_LEAST_FOLLOWED = 0.2
# The probit of a float is at most 8.2. An effect beyond this is taken for a sign that the limit matters.
_FURTHEST = 6.5
# An untuned slice sampler does best where its first step, of 1, is about this many standard deviations.
_STEP = 4
# How often a slice sampler then evaluates a node's descendants in an update.
_EVALUATIONS_OF_QUANTILES = 2.2
_EVALUATIONS_OF_STEPS = 4.5

# Gives the log Jacobian of each effect's new coordinate, as (draws, effects).
type _LogJacobian = Callable[[Values], FloatArray]


@dataclass(frozen=True, eq=False)
class Conditional:
    """The normal approximation to a plate's effects, given the parameters that they follow."""

    mean: Affine
    precision: FloatArray
    # The part of that precision that does not come from their prior.
    information: FloatArray

    @property
    def share(self) -> FloatArray:
        """The share of each effect's precision that comes from its data."""
        return self.information / self.precision

    def take(self, instances: IntArray) -> "Conditional":
        return Conditional(self.mean.take(instances), self.precision[instances], self.information[instances])


def conditionals_of(plan: Plan, findings: Findings) -> dict[Plate, Conditional]:
    """Return the conditional of each plate of normal group effects that the search could measure."""
    mode = findings.mode
    if not (mode and mode.is_settled and (findings.is_complete or plan.vectorised)):
        return {}
    graph = findings.graph
    roles = Roles(graph, findings.predictors)
    result = {}
    for effects in mode.surface.effects:
        name = effects.name
        cells = effects.transform.cells
        priors = graph.priors_of(name)
        if any(plate.family != "dnorm" for plate in priors) or not roles.is_grouped(name):
            continue
        terms = tuple(
            term
            for term in _followed(mode, effects)
            if _can_follow(graph, name, term.name) and not roles.is_scale[term.name][term.cells[0]]
        )
        offset = mode.point[name][0, cells] - Affine(np.zeros(len(cells)), terms).at(mode.point)[0]
        slopes = effects.transform.slopes(effects.transform.read(mode.point))
        precision = (mode.context.sds[name] * slopes)[0] ** -2.0
        for plate in priors:
            own = cells.searchsorted(plate.target[:, 0])
            information = np.maximum(precision[own] - _prior_at(graph, plate, mode.point)[1][0], 0)
            result[plate] = Conditional(Affine(offset, terms).take(own), precision[own], information)
    return result


def _followed(mode: Mode, effects: Effects) -> list[Term]:
    """Return the slopes of the effects' modes on the scalars that they are strongly tied to."""
    scalars = mode.scalars
    if not len(scalars):
        return []
    sds = mode.context.sds[effects.name]
    precisions = np.square(np.linalg.inv(mode.basis)).sum(axis=1)
    steps = DIFFERENCE_STEP / np.sqrt(precisions)
    trials = mode.position + np.vstack([np.diag(steps), -np.diag(steps)])
    # All the effects move in turn, so that crossed ones do not each take up the whole of a step.
    up, down = np.split(effects.values(mode.at(trials)), 2)
    slopes = (up - down) / (2 * steps[:, None])
    explained = np.square(slopes / sds).sum(axis=1)
    slopes /= scalars.slopes(scalars.read(mode.point)).T
    return [
        Term(name, np.full(sds.size, cell), slopes[at])
        for at, (name, cell) in enumerate(scalars.nodes)
        if explained[at] > _LEAST_FOLLOWED * (explained[at] + precisions[at])
    ]


def _can_follow(graph: Graph, name: str, other: str) -> bool:
    """Whether the variable may be shifted by the other, which would be circular if that depended on it."""
    priors = graph.priors_of(other)
    return bool(priors) and other != name and not any(depends_on(graph, plate, {name}) for plate in priors)


def _prior_at(graph: Graph, plate: Plate, point: Values) -> tuple[FloatArray, FloatArray]:
    """Return a normal prior's mean and precision, as (draws, instances)."""
    arguments = graph.scope(plate, graph.complete(point, inputs_to([plate]))).parameters()[0]
    mean, precision, _ = np.broadcast_arrays(*arguments, np.empty(plate.size))
    return mean, precision


def are_weakly_informed(plan: Plan, conditionals: dict[Plate, Conditional]) -> bool:
    """Whether some random effects owe much of their precision to their prior.

    Effects that could not be measured count only in a model with summed-out states, where each acts on a
    few detections.
    """
    return any(
        np.median(conditionals[plate].share) < _STRONG_SHARE
        if plate in conditionals
        else bool(plan.vectorised)
        for plate in _exchangeable(plan.graph)
    )


def _exchangeable(graph: Graph) -> list[Plate]:
    """Return the normal effects that are no series, in which a non-centred step would move all later ones."""
    return [
        plate
        for plate in random_normals(graph)
        if not parents(graph, [plate])[plate.name][plate.target].any()
    ]


def centre_effects(plan: Plan, conditionals: dict[Plate, Conditional], predictors: Predictors) -> Plan:
    """Have the finest effects take in their group's mean of each other term of the linear predictors.

    A coefficient of a group-level covariate then leaves the likelihood, and becomes cheap and conjugate.
    """
    terms = [term for form in predictors.forms for term in form.terms]
    measured = {plate.name for plate in conditionals} & {term.name for term in terms}
    names = [name for name in predictors.grouped if name in measured]
    if not names:
        return plan
    # Intercepts take in slopes.
    name = min(names, key=lambda name: any(np.ptp(term.weights) for term in terms if term.name == name))
    means = _group_means(plan.graph, predictors.forms, name)
    draft = Draft(plan, Kind.CENTRE)
    for plate in plan.graph.priors_of(name):
        if (amount := compact(means.take(plate.target[:, 0]))).terms:
            _shift(draft, plate, amount)
    return draft.finish()


def _group_means(graph: Graph, forms: list[Affine], name: str) -> Affine:
    """Regress on each cell's term those other terms that read one cell in all its rows."""
    size = graph.known[name].size
    squares = np.zeros(size)
    found = []
    for form in forms:
        own = [term for term in form.terms if term.name == name]
        if len(own) != 1:
            continue
        groups = own[0].cells
        weights = own[0].weights
        squares += np.bincount(groups, weights**2, size)
        for term in (term for term in form.terms if _can_follow(graph, name, term.name)):
            cells = np.full(size, term.cells[0])
            cells[groups] = term.cells
            is_sampled = np.isin(cells, graph.parameter_cells[term.name]).all()
            if is_sampled and (cells[groups] == term.cells).all():
                found.append(Term(term.name, cells, np.bincount(groups, weights * term.weights, size)))
    return Affine(np.zeros(size), tuple(found)).times(1 / np.where(squares > 0, squares, np.inf))


def _shift(draft: Draft, plate: Plate, amount: Affine) -> None:
    """Sample the plate's nodes plus `amount`, with their prior's mean and any bounds moved along."""
    name = draft.fresh(f"{plate.name}.centred")
    shifted = Name(name, (draft.counter,))
    by = draft.sum_of(amount)
    mean, precision = draft.arguments(plate)
    prior = _normal_prior(draft, plate, shifted, (_plus(mean, by), precision), lambda bound: _plus(bound, by))
    draft.redefine(plate, prior, call("-", shifted, by))
    draft.new_parameters[name] = lambda point: point[plate.name][:, plate.target[:, 0]] + amount.at(point)
    followed = listing(list(dict.fromkeys(term.name for term in amount.terms)), 8)
    draft.notes.append(f"Centred {plate.name} hierarchically, on {followed}.")


def _normal_prior(
    draft: Draft,
    plate: Plate,
    target: Name,
    arguments: tuple[Expression, Expression],
    convert: Callable[[Expression], Expression],
) -> Stochastic:
    """Return a normal prior for a new node, truncated at the plate's bounds as `convert` gives them."""
    relation = plate.stochastic
    lower, upper = (end and convert(draft.borrowed(plate, end)) for end in (relation.lower, relation.upper))
    return Stochastic(target, "dnorm", arguments, lower, upper, "T" if lower or upper else "", relation.line)


def _plus(mean: Expression, other: Expression) -> Expression:
    return other if mean == Number(0) else call("+", mean, other)


def standardise_effects(plan: Plan, conditionals: dict[Plate, Conditional], predictors: Predictors) -> Plan:
    """Sample random effects in units of their own sd, about their own mean, as both follow the variance.

    For those that are truncated, unmeasured or very weakly informed, the mean and the sd are their prior's.
    """
    draft = Draft(plan, Kind.STANDARDISE)
    jacobians = []
    for plate in _exchangeable(plan.graph):
        is_truncated = bool(plate.stochastic.bounds_letter)
        found = None if is_truncated else conditionals.get(plate)
        is_informed = found.share > _WEAK_SHARE if found else np.zeros(plate.size, bool)
        if not is_informed.all():
            non_centre = (
                _as_quantiles if plate.name in predictors.grouped and not is_truncated else _non_centre
            )
            jacobians.append(non_centre(draft, plate.take(~is_informed)))
        if found and is_informed.any():
            informed = found.take(np.flatnonzero(is_informed))
            jacobians.append(_partly_centre(draft, plate.take(is_informed), informed))
        draft.notes.append(
            f"Sampled {plate.name} in units of its standard deviation: {plate.size - is_informed.sum():,} "
            f"effect(s) non-centred, and {is_informed.sum():,} partly centred."
        )
    draft.log_jacobian = lambda point: sum((own(point).sum(axis=1) for own in jacobians), np.zeros(1))
    prefixes = tuple(f"{name}.quantile" for name in predictors.grouped)
    positions = [name for name in draft.new_parameters if name.startswith(prefixes)]
    draft.is_cut_off = lambda point: any(
        ndtri(quantiles.STRETCH * point[name]).max() > _FURTHEST for name in positions
    )
    return draft.finish()


def _standardised(graph: Graph, plate: Plate, point: Values) -> FloatArray:
    """Return how many of their prior's sds the effects lie from its mean."""
    mean, precision = _prior_at(graph, plate, point)
    return np.asarray((point[plate.name][:, plate.target[:, 0]] - mean) * np.sqrt(precision))


def _non_centre(draft: Draft, plate: Plate) -> _LogJacobian:
    """Write u ~ N(m, tau) as u = m + e / sqrt(tau), with e ~ N(0, 1)."""
    graph = draft.graph
    name = draft.fresh(f"{plate.name}.standard")
    standard = Name(name, (draft.counter,))
    mean, precision = draft.arguments(plate)
    root = call("sqrt", precision)
    prior = _normal_prior(
        draft, plate, standard, (Number(0), Number(1)), lambda bound: call("*", call("-", bound, mean), root)
    )
    draft.redefine(plate, prior, _plus(mean, call("/", standard, root)))
    draft.new_parameters[name] = lambda point: _standardised(graph, plate, point)
    return lambda point: -np.log(_prior_at(graph, plate, point)[1]) / 2


def _as_quantiles(draft: Draft, plate: Plate) -> _LogJacobian:
    """Write u ~ N(m, tau) as u = m + probit(q) / sqrt(tau), with q uniform. `quantiles` says why."""
    graph = draft.graph
    name = draft.fresh(f"{plate.name}.quantile")
    position = Name(name, (draft.counter,))
    mean, precision = draft.arguments(plate)
    standard = call("probit", call("*", Number(quantiles.STRETCH), position))
    value = _plus(mean, call("/", standard, call("sqrt", precision)))
    draft.redefine(plate, quantiles.uniform(position, 0), value)
    draft.untuned[name] = _EVALUATIONS_OF_QUANTILES

    def positions(point: Values) -> FloatArray:
        deviates = np.clip(_standardised(graph, plate, point), -_FURTHEST, _FURTHEST)
        return np.asarray(ndtr(deviates) / quantiles.STRETCH)

    def log_jacobian(point: Values) -> FloatArray:
        deviates = ndtri(quantiles.STRETCH * point[name])
        return np.asarray(deviates**2 - np.log(_prior_at(graph, plate, point)[1])) / 2

    draft.new_parameters[name] = positions
    return log_jacobian


def _partly_centre(draft: Draft, plate: Plate, found: Conditional) -> _LogJacobian:
    """Write u ~ N(m, tau) as about its posterior mean, plus e times about its posterior sd.

    With the information h, that sd is 1 / r, where r = sqrt(h + tau). If the conditional has the mean c and
    the precision p, that mean is m - d / r, where d = p (m - c) / r. So u = m + (e - d) / r, and e has the
    prior N(d, tau / r^2). The node is e / _STEP.
    """
    graph = draft.graph
    name = draft.fresh(f"{plate.name}.standard")
    standard = Name(name, (draft.counter,))
    mean, precision = draft.arguments(plate)
    # In units of the conditional, so that JAGS meets no tiny constant.
    unit = draft.numbers(f"{name}.unit", np.sqrt(found.precision) / _STEP)
    share = call("/", precision, call("*", unit, unit))
    total = call("+", draft.numbers(f"{name}.share", found.share), call("/", share, Number(_STEP**2)))
    root = call("sqrt", total)
    gap = draft.sum_of(found.mean.times(-np.sqrt(found.precision) / _STEP))
    pull = call("/", gap if mean == Number(0) else call("+", gap, call("*", unit, mean)), root)
    prior = Stochastic(standard, "dnorm", (pull, call("/", share, total)), line=plate.relation.line)
    deviation = call("/", call("-", standard, pull), call("*", unit, root))
    draft.redefine(plate, prior, _plus(mean, deviation))
    draft.untuned[name] = _EVALUATIONS_OF_STEPS

    def root_at(point: Values) -> FloatArray:
        return np.sqrt(found.information + _prior_at(graph, plate, point)[1])

    def standardised(point: Values) -> FloatArray:
        mean = _prior_at(graph, plate, point)[0]
        root = root_at(point)
        pull = found.precision * (mean - found.mean.at(point)) / root
        return ((point[plate.name][:, plate.target[:, 0]] - mean) * root + pull) / _STEP

    draft.new_parameters[name] = standardised
    return lambda point: -np.log(root_at(point))
