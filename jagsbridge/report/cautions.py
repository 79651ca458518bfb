"""Cautions about a posterior that a prior, a bound or a trick's constant decided, though it has converged."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.special import comb

from jagsbridge.arrays import BoolArray, FloatArray, Values
from jagsbridge.errors import log_fallback
from jagsbridge.model.checks.values import collapse_message
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import node_name
from jagsbridge.posterior.record import Record
from jagsbridge.report.identification import unidentified
from jagsbridge.report.priors import FixedPriors, Prior, prior_conflicts
from jagsbridge.structure.tricks import Trick

# Fewer draws cannot show a share of 5%.
_FEWEST_DRAWS = 100
# Draws press on a bound when this share of them lie in the tenth of their range that is nearest to it.
# A normal distribution does so when the bound is within 1.5 sds, and cuts off 7% of it.
_PRESSING_SHARE = 0.05
_NEAREST_PART = 0.1
# A posterior whose distribution function stays this close to its prior's has learnt nothing from the data.
_UNINFORMED = 0.08
# A larger array, such as animals' positions in a plot, is expected to have some cells at the edges.
_MOST_CELLS_JUDGED_SINGLY = 20
# In ranges of the posterior. The likelihood is higher this far past a bound if it peaks 2 sds or more beyond.
_WELL_BEYOND = 4
# A variance that shrinks this many times over the posterior's range is as good as zero at its end.
_VANISHING = 10
# The order of an array shows augmentation if chance would give it less than once in this many times.
_NO_COINCIDENCE = 1000
# The share of added rows that must be left out of the population in some draw.
_MOSTLY = 0.9
# How many draws a trick is evaluated at, and from how many of them its bound is approached.
_DRAWS_OF_A_TRICK = 300
_PROBES = 20
_ROUNDING = 1e-9
# An sd this small a share of the data is their rounding error in the computer.
_COLLAPSED = 1e-10


def cautions_for(record: Record, model: Model, tricks: list[Trick]) -> list[str]:
    """A sentence for each prior, bound or trick that decides the posterior in place of the data."""
    graph = model.graph
    if graph is None or not graph.parameters or record.cut_short:
        return []
    sample = record.sample(graph)
    if len(sample) < _FEWEST_DRAWS:
        return []
    fixed = FixedPriors.of(model, sample)
    checks = (
        _pressed_constants(model, sample, tricks),
        _pressed_ceilings(model, sample),
        _collapsed_scales(model, sample),
        _pressed_bounds(fixed),
        prior_conflicts(fixed),
        (finding.message for finding in unidentified(fixed, record.requests)),
    )
    found: list[str] = []
    for check in checks:
        try:
            # The checks try values where the model may be undefined.
            with np.errstate(all="ignore"):
                found += check
        except (NotImplementedError, ArithmeticError, ValueError) as error:
            # The draws must reach the user all the same.
            log_fallback(f"A check of the posterior could not be made: {error!r}")
    return found


def unidentified_nodes(record: Record, model: Model) -> list[str]:
    """Return the nodes that a caution says are not identified."""
    if model.graph is None or len(sample := record.sample(model.graph)) < _FEWEST_DRAWS:
        return []
    with suppress(NotImplementedError, ArithmeticError, ValueError), np.errstate(all="ignore"):
        findings = unidentified(FixedPriors.of(model, sample), record.requests)
        return [name for finding in findings for name in finding.nodes]
    return []


def _reach(distances: FloatArray) -> FloatArray:
    """The distance from the bound within which 95% of the draws lie."""
    return np.asarray(np.sort(distances, axis=0)[int(0.95 * len(distances))])


def _presses(distances: FloatArray) -> BoolArray:
    """Whether the draws press on a bound, given their distances from it along the first axis."""
    return np.asarray((distances <= _NEAREST_PART * _reach(distances)).mean(axis=0) > _PRESSING_SHARE)


def _pressed_bounds(fixed: FixedPriors) -> Iterator[str]:
    """A sentence for each bound of a uniform or truncated prior that cuts the posterior off."""
    for prior in fixed.priors:
        relation = prior.plate.stochastic
        is_uniform = prior.plate.family in ("dunif", "dcat")
        for side, bounds, written in ((1, prior.high, relation.upper), (-1, prior.low, relation.lower)):
            if not (is_uniform or written):
                continue
            draws = fixed.draws(prior.plate.name, prior.cells)
            pressed = np.flatnonzero(_presses(side * (bounds - draws)) & np.isfinite(bounds[0]))
            if len(prior.cells) > _MOST_CELLS_JUDGED_SINGLY:
                pressed = pressed[:1] if 2 * len(pressed) > len(prior.cells) else pressed[:0]
            cut = (at for at in pressed.tolist() if _cuts_off(fixed, prior.only(at), draws[:, at], side))
            if (at := next(cut, None)) is not None:
                name = node_name(fixed.model, prior.plate.name, prior.cells[at])
                yield (
                    f"{fixed.model.at(prior.plate)}: the posterior of {name} presses against its prior's "
                    f"{'upper' if side > 0 else 'lower'} bound of {bounds[0, at]:,g}. Unless values "
                    "beyond it are impossible, move the bound."
                )


def _cuts_off(fixed: FixedPriors, prior: Prior, draws: FloatArray, side: int) -> bool:
    """Whether the bound is the user's choice, and the data would go past it."""
    bound = (prior.high if side > 0 else prior.low).item()
    name = prior.plate.name
    distances = side * (bound - draws)
    nearest = int(distances.argmin())
    reach = _reach(distances).item()
    steps = reach * np.array([-1, 0, _NEAREST_PART, _WELL_BEYOND])
    if prior.plate.distribution.discrete:
        steps = np.fmax(np.ceil(steps), [-np.inf, 0, 1, 1])
    point = fixed.copies(nearest, len(steps), [name])
    point[name][:, prior.cells[0]] = bound + side * steps
    inside, _, just_beyond, well_beyond = fixed.log_likelihood(point)
    # A bound of 0 or 1 is mostly that of a scale, a probability or a correlation, and is meant.
    is_unit = abs(bound) == 1 and prior.low.item() >= -1 and prior.high.item() <= 1
    is_conventional = is_unit or abs(bound) <= _NEAREST_PART * reach
    if just_beyond == -np.inf or (is_conventional and well_beyond <= inside + _ROUNDING * abs(inside)):
        return False
    return not _variance_vanishes(fixed, point) and not _is_uninformed(prior, draws)


def _variance_vanishes(fixed: FixedPriors, point: Values) -> bool:
    """Whether some precision is far greater in the point's second draw than in its first."""
    values = fixed.graph.complete(point, inputs_to(fixed.dependants))
    for plate in fixed.dependants:
        arguments = plate.stochastic.arguments
        for parameter, argument in zip(plate.distribution.parameters, arguments, strict=False):
            if parameter.name == "precision":
                precision = fixed.graph.scope(plate, values).value(argument)
                if len(precision) > 1 and (precision[1] > _VANISHING * precision[0]).any():
                    return True
    return False


def _is_uninformed(prior: Prior, draws: FloatArray) -> bool:
    """Whether the posterior is still the prior: max |F_prior - F_draws| over the deciles is small."""
    places = np.quantile(draws, np.linspace(0.1, 0.9, 9), method="nearest")[:, None]
    arguments = [np.broadcast_to(argument, places.shape) for argument in prior.arguments]
    below, whole = (prior.distribution.log_mass(arguments, prior.low, end) for end in (places, prior.high))
    return bool(np.abs(np.exp(below - whole)[:, 0] - (draws <= places).mean(axis=1)).max() < _UNINFORMED)


def _pressed_ceilings(model: Model, sample: Sample) -> Iterator[str]:
    """A sentence for each augmented population that presses against its number of rows.

    Augmentation adds rows of individuals that were never seen, each of which may or may not exist. Only their
    place at the end tells it from an occupancy model, where every site may well be occupied.
    """
    for plate in sample.graph.parameters:
        if plate.family != "dbern" or len(sample.graph.shapes[plate.name]) != 1:
            continue
        found = sample.variables[plate.name]
        size = sample.graph.shapes[plate.name][0]
        is_doubted = np.zeros(size, dtype=bool)
        is_doubted[found.cells] = found.draws.min(axis=(0, 1)) == 0
        n_seen = int(is_doubted.argmax())
        if is_doubted[n_seen:].mean() < _MOSTLY or comb(size, n_seen) <= _NO_COINCIDENCE:
            continue
        if plate.target.max() < size - 1 or not _has_one_probability(sample, plate):
            continue
        if _presses((found.draws == 0).sum(axis=2, dtype=float).ravel()):
            yield (
                f"{model.at(plate)}: the sum of {plate.name} presses against its ceiling of {size:,}. If "
                f"the last {size - n_seen:,} rows were added to augment the data, add more."
            )


def _has_one_probability(sample: Sample, plate: Plate) -> bool:
    values = sample.graph.complete(sample.values(slice(0, 1)), inputs_to([plate]))
    return not np.ptp(sample.graph.scope(plate, values).value(plate.stochastic.arguments[0]))


def _collapsed_scales(model: Model, sample: Sample) -> Iterator[str]:
    """A sentence for each sd that has collapsed onto tied observations, which more iterations cannot mend."""
    for plate in sample.graph.observed:
        if message := collapse_message(model, plate):
            last = sample.graph.complete(sample.values(slice(-1, None)), inputs_to([plate]))
            scope = sample.graph.scope(plate, last)
            if (scope.parameters()[0][1] ** -0.5 < _COLLAPSED * np.abs(scope.outcome()).max()).all():
                yield f"{model.at(plate)}: {message}"


def _pressed_constants(model: Model, sample: Sample, tricks: list[Trick]) -> Iterator[str]:
    """A sentence for each zeros or ones trick whose constant is too small for the posterior."""
    for trick in tricks:
        if _constant_cuts_off(sample.thinned_to(_DRAWS_OF_A_TRICK), trick):
            is_zeros = trick.is_zeros
            limit = "the Poisson mean cannot fall below 0" if is_zeros else "no probability can exceed 1"
            remedy = "add" if is_zeros else "divide by"
            yield (
                f"{model.at(trick.plate)}: the {trick.title} cuts the posterior off, since {limit}. "
                f"Do not trust these summaries: {remedy} a larger constant."
            )


def _constant_cuts_off(sample: Sample, trick: Trick) -> bool:
    """Whether the draws press on the limit that a trick's constant sets, and the model goes on beyond it."""
    graph = sample.graph
    wanted = inputs_to([trick.plate])
    slack = np.empty(len(sample))
    for rows, values in sample.batches(wanted):
        slack[rows] = trick.slack(graph, values)
    if not _presses(slack):
        return False
    # A probability may near 1 with no means to pass it. So go on from the nearest draws, away from others.
    order = np.argsort(slack)
    near = sample.values(order[:_PROBES])
    others = sample.values(order[-_PROBES:])
    discrete = {plate.name for plate in graph.latent if plate.distribution.discrete}
    beyond = near | {name: near[name] + (near[name] - others[name]) / 2 for name in near.keys() - discrete}
    has_crossed = trick.slack(graph, graph.complete(beyond, wanted)) < -_ROUNDING
    return bool((has_crossed & np.isfinite(graph.log_densities(beyond)[1])).any())
