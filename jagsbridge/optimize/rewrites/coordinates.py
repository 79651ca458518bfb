"""Better coordinates for a model whose likelihood is no regression, from the log density itself."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.bugs.tree import Deterministic, Name, Number, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, masked_instances, where
from jagsbridge.optimize.draft import Draft
from jagsbridge.optimize.laplace import laplace
from jagsbridge.optimize.locate import Location
from jagsbridge.optimize.rewrites.decorrelate import INFLATION, NEAR, combination, shift
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.starts.climb import is_continuous
from jagsbridge.structure.dependencies import has_unknown_parents, parents_of_arguments

# The curvature takes half the square of this many evaluations.
_MOST_CELLS = 40
# A weaker coupling, left in place, costs under a tenth of a parameter's variance. Undoing it costs nodes.
_LEAST_COUPLING = 0.3
# Effects are standardised unless their variance is this many times that of what the data say of each.
_STRONG_DATA = 2.5
_N_PROBES = 48


def shear(plan: Plan, location: Location) -> Plan:
    """Shift each parameter by others, as an intercept is by centring a covariate.

    With the precision H, effects u take in inv(H_uu) H_ub of the rest, b. With H = root' root, where root is
    upper triangular, the rows of root times b are then uncorrelated.
    """
    graph = plan.graph
    effects, singles = _movable(graph)
    cells = [(plate.name, cell) for plate in (*effects, *singles) for cell in plate.target[:, 0].tolist()]
    found = laplace(graph, cells, location) if singles and 1 < len(cells) <= _MOST_CELLS else None
    if found is None:
        return plan
    precision, n_effects = found.precision, len(cells) - len(singles)
    root, variances = np.linalg.cholesky(precision).T, np.linalg.inv(precision).diagonal()
    if (variances * precision.diagonal()).max() < INFLATION:
        return plan
    u, b = slice(n_effects), slice(n_effects, None)
    is_strong = np.abs(np.triu(root, 1)) > _LEAST_COUPLING * root.diagonal()
    shifts = is_strong * root / root.diagonal()[:, None]
    shifts[u, u] = 0
    is_absorbed = np.linalg.norm(root[u, b], axis=0) > _LEAST_COUPLING * root.diagonal()[b]
    shifts[u, b] = is_absorbed * np.linalg.solve(precision[u, u], precision[u, b])

    draft, shifted, bounds = Draft(plan, Kind.DECORRELATE), [], graph.bounds({})
    # Slanted coordinates would run into a bound that cuts the posterior.
    distances = np.array(
        [
            np.abs(bounds[name][:, cell] - mode).min()
            for (name, cell), mode in zip(cells, found.mode, strict=True)
        ]
    )
    shifts[distances <= NEAR * np.sqrt(variances)] = 0
    plates = [*effects, *singles]
    for plate, own in zip(
        plates, np.split(shifts, np.cumsum([plate.size for plate in plates])[:-1]), strict=True
    ):
        if plate.distribution.locations and own.any():
            shift(draft, plate, combination(cells, own))
            shifted.append(plate.name)
    names = listing(list(dict.fromkeys(shifted)), 8)
    draft.notes.append(f"Centred {names} on other parameters, with the priors shifted to match.")
    return draft.finish()


def _movable(graph: Graph) -> tuple[list[Plate], list[Plate]]:
    """The normal effects, and one plate for each continuous cell that has a fixed prior and sets no spread.

    Only a prior of a location family can shift, so the others come last.
    """
    spreads = parents_of_arguments(graph, graph.parameters, slice(1, None))
    scalars = [plate for plate in graph.parameters if is_continuous(plate) and not plate.distribution.rank]
    fixed = where(
        scalars, lambda plate: ~has_unknown_parents(graph, plate) & ~masked_instances(plate, spreads)
    )
    if sum(plate.size for plate in fixed) > _MOST_CELLS:
        return [], []
    singles = [plate.take(np.array([at])) for plate in fixed for at in range(plate.size)]
    singles.sort(key=lambda plate: not plate.distribution.locations)
    return [plate for plate in scalars if _is_effect(graph, plate)], singles


def standardise(plan: Plan, location: Location, rng: Generator) -> Plan:
    """Write u ~ N(m, tau) as u = m + e / sqrt(tau), with e ~ N(0, 1), where the data say little of each u.

    Otherwise m and tau could move only as far as the effects let them, and those only as far as m and tau do.
    """
    graph, draft = plan.graph, Draft(plan, Kind.STANDARDISE)
    effects = [plate for plate in graph.parameters if _is_effect(graph, plate)]
    weak = [plate for plate in effects if _variance_ratio(graph, plate, location, rng) < _STRONG_DATA]
    for plate in weak:
        _standardise(draft, plate)

    def log_jacobian(point: Values) -> FloatArray:
        return sum(
            (-np.log(_prior_at(graph, plate, point)[1]).sum(axis=1) / 2 for plate in weak), np.zeros(1)
        )

    draft.log_jacobian = log_jacobian
    names = listing(list(dict.fromkeys(plate.name for plate in weak)), 8)
    draft.notes.append(f"Sampled {names} in units of the prior's standard deviation, about its mean.")
    return draft.finish()


def _is_effect(graph: Graph, plate: Plate) -> bool:
    """Several normal nodes whose precision is a parameter, and that only observations depend on."""
    if plate.family != "dnorm" or plate.size < 3:
        return False
    precision = graph.scope(plate).value(plate.stochastic.arguments[1])
    has_latent_children = parents_of_arguments(graph, graph.parameters, slice(None))[plate.name].any()
    return bool(np.isnan(precision).all()) and not has_latent_children


def _prior_at(graph: Graph, plate: Plate, point: Values) -> tuple[FloatArray, FloatArray]:
    """The mean and the precision, as (draws, instances)."""
    arguments = graph.scope(plate, graph.complete(point, inputs_to([plate]))).parameters()[0]
    mean, precision, _ = np.broadcast_arrays(*arguments, np.empty(plate.size))
    return mean, precision


def _variance_ratio(graph: Graph, plate: Plate, location: Location, rng: Generator) -> float:
    """Roughly the effects' variance s^2 times the information h that the data hold on each.

    With all effects at their mean, the log-likelihood's slopes g have E g^2 = h + h^2 s^2. Random moves
    of all the effects at once give the sums of g^2 and of h.
    """
    name, cells, centre = plate.name, plate.target[:, 0], location.centre
    mean = _prior_at(graph, plate, centre)[0]
    signs = rng.choice([-1.0, 1.0], (_N_PROBES, plate.size))
    # Moves that add up to 0 are blind to an error in the mean.
    moves = (signs - signs.mean(axis=1, keepdims=True)) * location.scales(name)[cells].mean() / 4
    values = np.repeat(centre[name], 2 * _N_PROBES + 1, axis=0)
    values[:, cells] = (
        mean + (centre[name][:, cells] - mean).mean() + np.vstack([0 * moves[:1], moves, -moves])
    )
    heights = graph.log_density_of(graph.observed, centre | {name: values})
    up, down = np.split(heights[1:] - heights[0], 2)
    information = -(up + down).sum()
    return float(np.square((up - down) / 2).sum() / information - 1) if information > 0 else np.inf


def _standardise(draft: Draft, plate: Plate) -> None:
    relation, name, cells = plate.stochastic, draft.fresh(f"{plate.name}.standard"), plate.target[:, 0]
    mean, precision = (draft.borrowed(plate, argument) for argument in relation.arguments)
    standard, root = Name(name, (draft.counter,)), call("sqrt", precision)
    lower, upper = (
        bound and call("*", call("-", draft.borrowed(plate, bound), mean), root)
        for bound in (relation.lower, relation.upper)
    )
    letter = "T" if lower or upper else ""
    prior = replace(
        relation,
        target=standard,
        arguments=(Number(0), Number(1)),
        lower=lower,
        upper=upper,
        bounds_letter=letter,
    )
    value = call("+", mean, call("/", standard, root))
    draft.remove(plate)
    draft.add(plate.size, prior, Deterministic(draft.cell(plate.name, cells), value, line=relation.line))

    def standardised(point: Values) -> FloatArray:
        mean, precision = _prior_at(draft.graph, plate, point)
        return (point[plate.name][:, cells] - mean) * np.sqrt(precision)

    draft.new_parameters[name] = standardised
