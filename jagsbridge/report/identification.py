"""Find parameters that the data say nothing about, or bound on one side only, so that their priors decide.

Good samplers converge on such a posterior, so the chains cannot show it. The model is asked instead: is
there a direction in which the parameters can move while every observation's density stays as it was?
Directions are in posterior sds, on scales without bounds, so that no finding depends on the data's units.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from jagsbridge.arrays import BoolArray, Cells, FloatArray, IntArray, Values
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to, where
from jagsbridge.model.selection import Requests, selection_of
from jagsbridge.posterior.labelling import Labeller, node_name
from jagsbridge.report.diagnostics import rough_ess
from jagsbridge.report.priors import FixedPriors, Prior, is_unbounded, transform_of
from jagsbridge.structure.dependencies import has_unknown_parents
from jagsbridge.structure.latent import is_standardised

# A parameter is suspect if its posterior fills this share of its prior, or if it has so few effective draws.
_WIDE = 0.03
_POOR_ESS = 200
# A prior is vague if the posteriors of the other cells that have it fill less than this share of it.
_FAR_NARROWER = 0.2
# These limit the cost. The parameters whose posteriors fill most of their priors are taken first.
_MOST_PARAMETERS = 300
_MOST_NUMBERS = 3_000_000
# The step of a derivative, in sds given the other parameters. Rounding spoils a shorter one.
_STEP = 3e-4
# A derivative that is this much smaller than others of its kind is rounding error.
_EXACT = 1e-7
# Densities that change by less than this in all, over a posterior sd, hold no information.
_SILENT = 0.1
# A redundancy matters if some parameter would be this many times better known, were the others known.
_INFLATION = 3
# The likelihood must not fall over this many posterior sds, along one of so many rays.
_FAR = 1000
_MOST_RAYS = 100
# An sd of more than this is vague for a coefficient on the log, logit or probit scale.
_VAGUE_SD = 5

_ONE_SIDED = (
    "the data bound {them} on one side only, as when a group has no events or a covariate separates the "
    "outcomes. The prior then sets how far out the summaries lie. Give a prior that covers only plausible "
    "values, such as `dnorm(0, 0.16)` on a logit, or merge such a group with another."
)
_REDUNDANT = (
    "the data measure only a combination, since a change in {them} can be cancelled out exactly. So the "
    "priors set the summaries. Drop a node that is one too many, or fix it, as with 0 for a factor's first "
    "level. Or add data that tell the nodes apart, or monitor only a sum or difference that they measure."
)
_IDLE = (
    "the data say nothing about {them}, so only the prior is summarised. Check for a level with no rows or a "
    "covariate that is always 0, or leave {them} out."
)


@dataclass(frozen=True)
class Unidentified:
    """Nodes, by their names in results, and a sentence on why the data do not identify them."""

    nodes: list[str]
    message: str


@dataclass(frozen=True, eq=False)
class _Space:
    """The parameters that have fixed priors, and then a shift of each whole array of random effects."""

    fixed: FixedPriors
    priors: list[Prior]
    shifted: Cells
    # The densities that must stay as they are: those of the observations and of the random effects.
    densities: list[Plate]
    steps: FloatArray

    @cached_property
    def nodes(self) -> list[tuple[str, int]]:
        return [(prior.plate.name, cell) for prior in self.priors for cell in prior.cells.tolist()]

    @cached_property
    def draws(self) -> FloatArray:
        """The parameters' draws on their unbounded scales, and each array's mean, as (draws, coordinates)."""
        columns = []
        for prior in self.priors:
            transform = transform_of(prior)
            working = transform.working(self.fixed.draws(prior.plate.name, prior.cells))
            columns.append(working.clip(*transform.ends))
        means = [self.fixed.draws(name, cells).mean(axis=1) for name, cells in self.shifted.items()]
        return np.column_stack([*columns, *means])

    @cached_property
    def sds(self) -> FloatArray:
        return np.asarray(self.draws.std(axis=0))

    def per_node(self, of_priors: Iterator[np.ndarray]) -> FloatArray:
        """Join each prior's figures, with 0 for the shifts."""
        return np.concatenate([*(figures.ravel() for figures in of_priors), np.zeros(len(self.shifted))])

    def moved(self, point: Values, steps: FloatArray) -> Values:
        """Return copies of one draw, each moved by a row of steps."""
        names = {*(name for name, _ in self.nodes), *self.shifted}
        moved = point | {name: point[name].repeat(len(steps), axis=0) for name in names}
        sizes = [len(prior.cells) for prior in self.priors]
        *moves, shifts = np.split(steps * self.sds, np.cumsum(sizes), axis=1)
        for prior, move in zip(self.priors, moves, strict=True):
            transform = transform_of(prior)
            working = transform.working(point[prior.plate.name][:, prior.cells]).clip(*transform.ends)
            moved[prior.plate.name][:, prior.cells] = transform.natural(working + move)
        for (name, cells), shift in zip(self.shifted.items(), shifts.T, strict=True):
            moved[name][:, cells] += shift[:, None]
        return moved

    def gains(self, point: Values, steps: FloatArray) -> FloatArray:
        """Return the change in the log-likelihood at each row of steps."""
        with_none = np.pad(steps, ((1, 0), (0, 0)))
        here, *there = self.fixed.graph.log_density_of(self.densities, self.moved(point, with_none))
        return np.array(there) - here

    def around(self, point: Values, wanted: set[str]) -> Values:
        """Return the model's values a small step up each coordinate, and then a small step down each."""
        steps = np.diag(self.steps)
        return self.fixed.graph.complete(self.moved(point, np.vstack([steps, -steps])), wanted)

    def slopes(self, values: FloatArray) -> FloatArray:
        """Return the derivatives of what was computed `around` a point, as (numbers, coordinates)."""
        if len(values) == 1:
            return np.empty((0, len(self.sds)))
        up, down = np.split(values.reshape(len(values), -1), 2)
        return np.nan_to_num((up - down).T / (2 * self.steps), posinf=0, neginf=0)

    def scores(self, values: Values) -> FloatArray:
        """Return the derivatives of each log density."""
        scopes = (self.fixed.graph.scope(plate, values) for plate in self.densities)
        return np.vstack([self.slopes(scope.log_density()) for scope in scopes])

    def exactly_flat(self, point: Values) -> tuple[FloatArray, FloatArray]:
        """Return the directions that change no distribution, and each coordinate's effect on the densities.

        The arguments count too, since one density, such as a multinomial's, can inform several parameters.
        """
        values = self.around(point, inputs_to(self.densities))
        scores = self.scores(values)
        blocks = [scores / _SILENT]
        for plate in self.densities:
            scope = self.fixed.graph.scope(plate, values)
            arguments, *bounds = scope.parameters()
            if plate.name in self.shifted:
                arguments[0] = arguments[0] - scope.outcome()
            for argument in (*arguments, *(bound for bound in bounds if bound is not None)):
                slopes = self.slopes(argument)
                if tolerance := _EXACT * np.linalg.norm(slopes):
                    blocks.append(slopes / tolerance)
        return _null_space(np.vstack(blocks), 1), np.linalg.norm(scores, axis=0)


def _null_space(matrix: FloatArray, tolerance: float) -> FloatArray:
    """Return the projection onto the directions that the matrix shrinks to less than the tolerance."""
    square = np.linalg.qr(np.pad(matrix, ((0, matrix.shape[1]), (0, 0))), mode="r")
    _, lengths, directions = np.linalg.svd(square)
    return np.asarray(directions[lengths < tolerance].T @ directions[lengths < tolerance])


def unidentified(fixed: FixedPriors, requests: Requests) -> Iterator[Unidentified]:
    """Yield the sets of parameters that the data do not identify, if a monitored node depends on them."""
    yield from _unused(fixed, requests)
    if not (space := _suspects(fixed)):
        return
    centre = _centre(fixed)
    draws = [fixed.sample.values(np.array([at])) for at in (0, len(fixed.sample) - 1)]
    scores = space.scores(space.around(centre, inputs_to(space.densities)))
    if (inflations := np.linalg.norm(scores, axis=0)).max() > _INFLATION:
        space = replace(space, steps=_STEP / np.maximum(inflations, 1))
        scores = space.scores(space.around(centre, inputs_to(space.densities)))
    silent = _silent_directions(scores)
    if (direction := _one_sided(space, draws, silent)) is not None:
        found = [
            (np.outer(direction, direction), np.abs(direction) > np.abs(direction).max() / 2, _ONE_SIDED)
        ]
    else:
        found = list(_redundant(space, draws)) if silent.any() else []
    for flat, is_named, reason in found:
        chosen = list(compress(space.nodes, is_named))
        if chosen and _moves_monitored(space, draws[0], flat, requests):
            chosen.sort(key=lambda node: (node[0] not in requests, node))
            yield _finding([node_name(fixed.model, *node) for node in chosen], reason)


def _finding(names: list[str], reason: str) -> Unidentified:
    verb, them = ("is", "it") if len(names) == 1 else ("are", "them")
    return Unidentified(names, f"{listing(names)} {verb} not identified: {reason.format(them=them)}")


def _monitored_cells(fixed: FixedPriors, requests: Requests) -> Cells:
    shapes = fixed.graph.shapes
    selections = {
        name: selection_of(fixed.model, name, texts, shapes[name])
        for name, texts in requests.items()
        if name in shapes
    }
    return {name: found.cells[found.wanted.ravel()] for name, found in selections.items()}


def _is_vague(fixed: FixedPriors, prior: Prior) -> bool:
    """Whether a prior is far wider than its cells' posteriors. That of a series' shocks, say, is not."""
    return bool(np.median(fixed.mass_under_posterior(prior)) < _FAR_NARROWER)


def _unused(fixed: FixedPriors, requests: Requests) -> Iterator[Unidentified]:
    """Yield the monitored cells of an array that have only a vague prior, as a level with no rows has."""
    graph = fixed.graph
    names = []
    for plate in where(graph.predictive, lambda plate: ~has_unknown_parents(graph, plate)):
        if plate.name not in requests or plate.distribution.discrete:
            continue
        used = (prior for prior in fixed.priors if prior.plate.relation is plate.relation)
        if any(_is_vague(fixed, prior) for prior in used):
            monitored = _monitored_cells(fixed, {plate.name: requests[plate.name]})[plate.name]
            names += Labeller(fixed.model).node_names(plate.name, np.intersect1d(plate.target, monitored))
    if names:
        yield _finding(names, _IDLE)


def _suspects(fixed: FixedPriors) -> _Space | None:
    """Return the space to search, or None if all mix well and are far narrower than their priors."""
    graph = fixed.graph
    standardised = [plate for plate in graph.parameters if is_standardised(graph, plate.name)]
    priors = [
        prior
        for prior in fixed.priors
        if not prior.plate.distribution.discrete and not is_standardised(graph, prior.plate.name)
    ]
    if not priors or not graph.observed:
        return None
    masses = [fixed.mass_under_posterior(prior) for prior in priors]
    draws = (fixed.sample.variables[prior.plate.name].of(prior.cells) for prior in priors)
    if max(map(np.max, masses)) < _WIDE and min(rough_ess(own).min() for own in draws) > _POOR_ESS:
        return None
    densities = [*fixed.dependants, *(plate for plate in standardised if plate not in fixed.dependants)]
    room = np.clip(_MOST_NUMBERS // _size(densities), 4, _MOST_PARAMETERS)
    ranks = np.split((-np.concatenate(masses)).argsort().argsort(), np.cumsum(list(map(len, masses))))
    kept = (prior.only(np.flatnonzero(own < room)) for prior, own in zip(priors, ranks, strict=False))
    observed = {plate.name for plate in graph.observed}
    effects = {plate.name for plate in densities if is_unbounded(plate)} - observed
    shifted = {name: graph.parameter_cells[name] for name in sorted(effects - {p.plate.name for p in priors})}
    size = min(room, sum(map(len, masses))) + len(shifted)
    return _Space(
        fixed, [prior for prior in kept if len(prior.cells)], shifted, densities, np.full(size, _STEP)
    )


def _size(plates: list[Plate]) -> int:
    return sum(plate.target.size for plate in plates)


def _centre(fixed: FixedPriors) -> Values:
    """Return a draw whose unbounded parameters are at their posterior means."""
    point = {name: own.copy() for name, own in fixed.sample.values(np.array([0])).items()}
    for plate in filter(is_unbounded, fixed.graph.parameters):
        cells: IntArray = plate.target.ravel()
        point[plate.name][0, cells] = fixed.draws(plate.name, cells).mean(axis=0)
    return point


def _silent_directions(scores: FloatArray) -> FloatArray:
    """Return the projection onto the directions that change only densities with next to no information."""
    squares = (scores**2).sum(axis=1)
    order = squares.argsort()
    return _null_space(scores[order[squares[order].cumsum() > _SILENT**2]], _SILENT)


def _one_sided(space: _Space, draws: list[Values], silent: FloatArray) -> FloatArray | None:
    """Return a direction in which the likelihood never falls, though it does in the opposite one, or None.

    The likelihood has pushed the posterior that way, so it leads from the priors' centres to the draws.
    """
    is_free = space.per_node(np.isinf(prior.low) & np.isinf(prior.high) for prior in space.priors) > 0
    lower, middle, upper = (
        space.per_node(
            prior.distribution.quantile(np.array(share), prior.arguments) for prior in space.priors
        )
        for share in (0.16, 0.5, 0.84)
    )
    offsets = np.where(is_free, (space.draws - middle) / space.sds, 0)
    # Only some draws may lead into the gap between separated outcomes.
    n_tried = np.clip(_MOST_NUMBERS // (10 * _size(space.densities)), 2, _MOST_RAYS)
    rays = offsets[:: math.ceil(len(offsets) / n_tried)] * (upper - lower > 2 * _VAGUE_SD)
    rays = np.vstack([silent @ offsets.mean(axis=0) * is_free, rays])
    rays = rays[np.linalg.norm(rays, axis=1) > 0.5]
    units = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    if len(rays) and (never_falls := space.gains(draws[0], _FAR * units) > -_SILENT).any():
        first = never_falls.argmax()
        further, inward = space.gains(draws[1], np.array([10 * _FAR * units[first], -2 * rays[first]]))
        if further > -_SILENT and inward < -1:
            return np.asarray(units[first])
    return None


def _redundant(space: _Space, draws: list[Values]) -> Iterator[tuple[FloatArray, BoolArray, str]]:
    """Yield directions that change nothing at the first draw, flags for the nodes that take part, and why."""
    flats, inflations = map(np.array, zip(*map(space.exactly_flat, draws), strict=True))
    inflation = inflations.max(axis=0)
    shares = flats.diagonal(axis1=1, axis2=2)
    takes_part = (shares.min(axis=0) > 1e-6) & (shares.max(axis=0) > 0.01) & (inflation > 1)
    if inflation[takes_part].max(initial=0) > _INFLATION:
        yield flats[0] * takes_part, takes_part, _REDUNDANT
    is_idle = inflation == 0
    stops = np.cumsum([len(prior.cells) for prior in space.priors])
    for prior, own in zip(space.priors, np.split(is_idle, stops), strict=False):
        if own.any() and not own.all():
            own &= _is_vague(space.fixed, prior.only(np.flatnonzero(~own)))
    # A state may have switched a parameter off for now, and one in a `step` acts only on longer moves.
    if is_idle.any() and not any(plate.distribution.discrete for plate in space.fixed.graph.parameters):
        moves = np.outer([-10, -3, 3, 10], is_idle)
        if all((space.gains(point, moves) == 0).all() for point in draws):
            yield np.diag(1.0 * is_idle), is_idle, _IDLE


def _moves_monitored(space: _Space, point: Values, flat: FloatArray, requests: Requests) -> bool:
    """Whether a monitored node changes in the flat directions. If none does, the redundancy is harmless."""
    monitored = _monitored_cells(space.fixed, requests)
    values = space.around(point, set(monitored))
    for name, cells in monitored.items():
        slopes = space.slopes(values[name][:, cells])
        if (np.linalg.norm(slopes @ flat, axis=1) > 0.01 * np.linalg.norm(slopes, axis=1)).any():
            return True
    return False
