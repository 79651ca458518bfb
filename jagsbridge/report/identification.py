"""Find parameters that the data say nothing about, or bound on one side only, so that their priors decide.

Good samplers converge on such a posterior, so the chains cannot show it. The model is asked instead: is
there a direction in which the parameters can move while every observation's density stays as it was?
Directions are in posterior sds, on scales without bounds, so that no finding depends on the data's units.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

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
# These limit the cost. The parameters whose posteriors fill most of their priors are taken first.
_MOST_PARAMETERS = 300
_MOST_NUMBERS = 3_000_000
_STEP = 1e-4
# A derivative that is this much smaller than others of its kind is rounding error.
_EXACT = 1e-5
# Densities that change by less than this in all, over a posterior sd, hold no information.
_SILENT = 0.1
# A parameter is named if it would be this many times better known, were the others known.
_INFLATION = 3
# The likelihood must not fall over any of these distances.
_FAR = np.array([3.0, 30, 1000])
# An sd of more than this is vague for a coefficient on the log, logit or probit scale.
_VAGUE_SD = 5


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

    def per_node(self, of_priors: Iterator[FloatArray]) -> FloatArray:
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
        steps = _STEP * np.eye(len(self.sds))
        return self.fixed.graph.complete(self.moved(point, np.vstack([steps, -steps])), wanted)

    def slopes(self, values: FloatArray) -> FloatArray:
        """Return the derivatives of what was computed `around` a point, as (numbers, coordinates)."""
        if len(values) == 1:
            return np.empty((0, len(self.sds)))
        up, down = np.split(values.reshape(len(values), -1), 2)
        return np.nan_to_num((up - down).T / (2 * _STEP), posinf=0, neginf=0)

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
        blocks = [scores / (100 * _EXACT)]
        for plate in self.densities:
            arguments, *bounds = self.fixed.graph.scope(plate, values).parameters()
            for argument in (*arguments, *(bound for bound in bounds if bound is not None)):
                slopes = self.slopes(argument)
                rounding = np.abs(np.nan_to_num(argument[0], posinf=0, neginf=0)).max() * 1e-9
                if (tolerance := _EXACT * np.abs(slopes).max(initial=0) + rounding) > 0:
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
    silent = _silent_directions(space, centre)
    if (direction := _one_sided(space, centre, silent, draws)) is not None:
        lengths = np.abs(direction)
        is_named = lengths > lengths.max() / 2
        flat = np.outer(direction, direction)
        reason = (
            "the data bound {them} on one side only, as when a group has no events or a covariate separates "
            "the outcomes. How far out the summaries lie is then set by the prior. Give a prior that covers "
            "only plausible values, such as `dnorm(0, 0.16)` on a logit, or merge such a group with another."
        )
    elif silent.any():
        flat, is_named = _redundant(space, draws)
        reason = (
            "the data say nothing about {part}, so the prior alone sets the summaries. Drop a node that is "
            "one too many or fix it at a constant, as with a factor's first level; add data that tell; or "
            "monitor only what does not change, such as a sum or a difference."
        )
    else:
        return
    chosen = [node for node, flag in zip(space.nodes, is_named, strict=False) if flag]
    if chosen and _moves_monitored(space, draws[0], flat, requests):
        names = [node_name(fixed.model, *node) for node in chosen]
        words = {"them": "it", "part": "it"}
        if len(names) > 1:
            words = {"them": "them", "part": "them, or a combination of them"}
        yield _finding(names, reason.format(**words))


def _finding(names: list[str], reason: str) -> Unidentified:
    return Unidentified(
        names, f"{listing(names)} {'is' if len(names) == 1 else 'are'} not identified: {reason}"
    )


def _monitored_cells(fixed: FixedPriors, requests: Requests) -> Cells:
    shapes = fixed.graph.shapes
    selections = {
        name: selection_of(fixed.model, name, texts, shapes[name])
        for name, texts in requests.items()
        if name in shapes
    }
    return {name: found.cells[found.wanted.ravel()] for name, found in selections.items()}


def _unused(fixed: FixedPriors, requests: Requests) -> Iterator[Unidentified]:
    """Yield the monitored cells of a parameter that have only a fixed prior, as a level with no rows has."""
    graph = fixed.graph
    names = []
    for plate in where(graph.predictive, lambda plate: ~has_unknown_parents(graph, plate)):
        priors = graph.priors_of(plate.name)
        is_beside_used = any(prior.relation is plate.relation for prior in priors)
        is_data = plate.distribution.discrete or plate.name in fixed.model.responses
        if (
            plate.name in requests
            and is_beside_used
            and not is_data
            and not is_standardised(graph, plate.name)
        ):
            monitored = _monitored_cells(fixed, {plate.name: requests[plate.name]})[plate.name]
            names += Labeller(fixed.model).node_names(plate.name, np.intersect1d(plate.target, monitored))
    if names:
        yield _finding(
            names,
            "no observation depends on that part of the array, so its summary is only its prior. Check for "
            "a level with no rows, or leave that part out of the loop or of `params`.",
        )


def _suspects(fixed: FixedPriors) -> _Space | None:
    """Return the space to search, or None if every parameter mixes well and is far narrower than its prior."""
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
    room = np.clip(_MOST_NUMBERS // sum(plate.target.size for plate in densities), 4, _MOST_PARAMETERS)
    ranks = np.split((-np.concatenate(masses)).argsort().argsort(), np.cumsum(list(map(len, masses))))
    kept = (prior.only(np.flatnonzero(own < room)) for prior, own in zip(priors, ranks, strict=False))
    observed = {plate.name for plate in graph.observed}
    effects = {plate.name for plate in densities if is_unbounded(plate)} - observed
    shifted = {name: graph.parameter_cells[name] for name in sorted(effects - {p.plate.name for p in priors})}
    return _Space(fixed, [prior for prior in kept if len(prior.cells)], shifted, densities)


def _centre(fixed: FixedPriors) -> Values:
    """Return a draw whose unbounded parameters are at their posterior means."""
    point = {name: own.copy() for name, own in fixed.sample.values(np.array([0])).items()}
    for plate in filter(is_unbounded, fixed.graph.parameters):
        cells: IntArray = plate.target.ravel()
        point[plate.name][0, cells] = fixed.draws(plate.name, cells).mean(axis=0)
    return point


def _silent_directions(space: _Space, point: Values) -> FloatArray:
    """Return the projection onto the directions that change only densities with next to no information."""
    scores = space.scores(space.around(point, inputs_to(space.densities)))
    squares = (scores**2).sum(axis=1)
    order = squares.argsort()
    return _null_space(scores[order[squares[order].cumsum() > _SILENT**2]], 100 * _EXACT)


def _one_sided(space: _Space, centre: Values, silent: FloatArray, draws: list[Values]) -> FloatArray | None:
    """Return a direction in which the likelihood never falls, though it does in the opposite one, or None.

    The likelihood has pushed the posterior that way, so it is the way from the priors' centres.
    """
    is_free = space.per_node(np.isinf(prior.low) & np.isinf(prior.high) for prior in space.priors) > 0
    lower, middle, upper = (
        space.per_node(
            prior.distribution.quantile(np.array(share), prior.arguments) for prior in space.priors
        )
        for share in (0.16, 0.5, 0.84)
    )
    offsets = np.where(is_free, (space.draws.mean(axis=0) - middle) / space.sds, 0)
    is_vague = upper - lower > 2 * _VAGUE_SD
    for direction in (silent @ offsets * is_free, offsets * is_vague):
        if (length := np.linalg.norm(direction)) < 0.5:
            continue
        outward = np.outer(_FAR, direction / length)
        falls_inward = space.gains(centre, -2 * direction[None]) < -1
        if falls_inward and any((space.gains(at, outward) > -_SILENT).all() for at in (centre, *draws)):
            return np.asarray(direction / length)
    return None


def _redundant(space: _Space, draws: list[Values]) -> tuple[FloatArray, BoolArray]:
    """Return the directions that change nothing at the first draw, and flag those that all draws name."""
    graph = space.fixed.graph
    found = [space.exactly_flat(point) for point in draws]
    is_named = np.all([(flat.diagonal() > 0.01) & (effects > _INFLATION) for flat, effects in found], axis=0)
    is_idle = np.all([effects == 0 for _, effects in found], axis=0)
    # A state may have switched a parameter off for now, and one in a `step` acts only on longer moves.
    if is_idle.any() and not any(plate.distribution.discrete for plate in graph.parameters):
        moves = np.outer([-10, -3, 3, 10], is_idle)
        if all((np.abs(space.gains(point, moves)) < _EXACT).all() for point in draws):
            is_named |= is_idle
    return found[0][0], is_named


def _moves_monitored(space: _Space, point: Values, flat: FloatArray, requests: Requests) -> bool:
    """Whether a monitored node changes in the flat directions. If none does, the redundancy is harmless."""
    monitored = _monitored_cells(space.fixed, requests)
    values = space.around(point, set(monitored))
    for name, cells in monitored.items():
        slopes = space.slopes(values[name][:, cells])
        if (np.linalg.norm(slopes @ flat, axis=1) > 0.01 * np.linalg.norm(slopes, axis=1)).any():
            return True
    return False
