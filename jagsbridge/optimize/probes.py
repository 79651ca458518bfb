"""Locate a posterior roughly, and choose the points around there at which a rewrite is verified.

The location only steers probes and scales, so its errors can never change the posterior.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, where
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.roles import is_constrained, is_continuous
from jagsbridge.plan.plan import Plan
from jagsbridge.structure.dependencies import parents

N_STEPS = 4
# The cells of a larger variable are probed together.
_MOST_SINGLE_CELLS = 4


@dataclass(frozen=True, eq=False)
class Location:
    """A point near the middle of the posterior, and some steps that show its width."""

    # One draw, at which the model is possible.
    centre: Values
    # N_STEPS random moves from there, each of about the posterior's own size.
    steps: Values

    def scales(self, name: str) -> FloatArray:
        return np.asarray(np.abs(self.steps[name]).mean(axis=0))


def axes_of(graph: Graph) -> Iterator[tuple[str, IntArray]]:
    """Yield the continuous parameters' names and cells: one at a time, or many of one relation."""
    for plate in filter(is_continuous, graph.parameters):
        cells = plate.target.ravel()
        is_split = len(cells) <= _MOST_SINGLE_CELLS and not is_constrained(plate)
        yield from ((plate.name, own) for own in (cells[:, None] if is_split else cells[None]))


def locate(plan: Plan, mode: Mode | None, rng: Generator) -> Location:
    """Return the location of the mode. Any parameters that the mode lacks are at their first start."""
    graph = plan.graph
    centre = {name: values[:1] for name, values in plan.start_point.items()}
    steps = {name: np.zeros((N_STEPS, values.shape[1])) for name, values in centre.items()}
    if mode:
        summation = mode.surface.summation
        # At their modes, effects would lie too close together.
        drawn = mode.at(mode.position[None], rng)
        centre |= {
            name: drawn[name] for name in drawn.keys() - (summation.ranges.keys() if summation else set())
        }
        steps |= _steps_about(mode, rng)
    values = graph.complete(centre, inputs_to(graph.parameters))
    bounds = graph.bounds(centre)
    for plate in filter(is_continuous, graph.parameters):
        here = centre[plate.name][:, plate.target]
        own = steps[plate.name][:, plate.target]
        if is_constrained(plate) or not own.any():
            # Supports are convex, so a step towards a draw from the prior stays inside.
            drawn_from_prior = graph.scope(plate, values).draw(rng, N_STEPS).reshape(own.shape)
            own = np.nan_to_num(drawn_from_prior - here, posinf=0, neginf=0) / 10
        if not is_constrained(plate):
            room = np.abs(bounds[plate.name][:, plate.target] - here).min(axis=0) / 2
            own = own.clip(-room, room)
        steps[plate.name][:, plate.target] = own
    return Location(centre, steps)


def _steps_about(mode: Mode, rng: Generator) -> Values:
    """Return random moves of the scalars, and of the effects given the scalars."""
    steps = {name: np.zeros((N_STEPS, values.shape[1])) for name, values in mode.point.items()}
    moves = [(mode.scalars, rng.normal(size=(N_STEPS, len(mode.basis))) @ mode.own_normal[1])]
    for effects in mode.surface.effects:
        sds = mode.context.sds[effects.name]
        moves.append((effects.transform, sds * rng.normal(size=(N_STEPS, sds.shape[1]))))
    for transform, working in moves:
        steps = transform.written(steps, working * transform.slopes(transform.read(mode.point)))
    return steps


# As a share of the posterior's scale.
_DISTANCE_FROM_BOUND = 1e-3
_MOST_REPAIRS = 20
_FAR = 30


def stacked(points: Sequence[Values]) -> Values:
    return {name: np.concatenate([point[name] for point in points]) for name in points[0]}


def probes_around(graph: Graph, location: Location) -> Values:
    """Return the points at which to verify a rewrite. The location's centre and steps come first."""
    centre = location.centre
    scattered = {name: own + location.steps[name] for name, own in centre.items()}
    # The location may be rough, and a vague prior changes little nearby.
    points = [
        centre,
        scattered,
        {name: own + _FAR * location.steps[name][:2] for name, own in centre.items()},
    ]
    # One parameter at a time too, since a step in all of them may break an order or a total.
    for at, (name, cells) in enumerate(axes_of(graph)):
        moved = centre[name].copy()
        moved[0, cells] = scattered[name][at % N_STEPS, cells]
        points.append(centre | {name: moved})
    points += beside_bounds(graph, location)
    for name in dict.fromkeys(plate.name for plate in graph.parameters if plate.distribution.discrete):
        points += [_other_states(graph, centre, name, change) for change in (-1, 1)]
    return stacked(points)


def location_of(probes: Values) -> Location:
    """Return the location that a set of probes was made around."""
    return Location(
        {name: values[:1] for name, values in probes.items()},
        {name: values[1 : N_STEPS + 1] - values[:1] for name, values in probes.items()},
    )


def beside_bounds(graph: Graph, location: Location) -> Iterator[Values]:
    """Yield points just inside and just outside each finite bound of each continuous parameter."""
    centre = location.centre
    bounds = graph.bounds(centre)
    for name, cells in axes_of(graph):
        low, high = (end[cells] for end in bounds[name])
        distance = _DISTANCE_FROM_BOUND * np.fmin(location.scales(name)[cells], high - low)
        for end in (low, high):
            is_finite = np.isfinite(end)
            for side in (-1, 1) if is_finite.any() else ():
                moved = centre[name].copy()
                moved[0, cells[is_finite]] = (end + side * distance)[is_finite]
                yield centre | {name: moved}


def _impossible(graph: Graph, plates: list[Plate], values: Values) -> list[Plate]:
    return where(plates, lambda plate: ~np.isfinite(graph.scope(plate, values).log_density()[0]))


def _other_states(graph: Graph, centre: Values, name: str, change: int) -> Values:
    """Return the centre with as many of a discrete variable's cells changed as the model allows.

    All are changed at once, and those that make some node impossible are put back.
    """
    (low, high) = graph.bounds(centre)[name]
    cells = graph.parameter_cells[name]
    states = centre[name].copy()
    states[0, cells] = np.clip(states[0, cells] + change, np.ceil(low[cells]), np.floor(high[cells]))
    plates = [*graph.observed, *graph.parameters]
    for _ in range(_MOST_REPAIRS):
        values = graph.complete(centre | {name: states}, inputs_to(plates))
        broken = _impossible(graph, plates, values)
        if not broken:
            break
        states = np.where(parents(graph, broken)[name] | graph.masks(broken)[name], centre[name], states)
    return centre | {name: states}
