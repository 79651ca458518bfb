"""The points at which a rewrite is verified: wherever a wrong one could differ from the original."""

from collections.abc import Iterator, Sequence

import numpy as np

from jagsbridge.arrays import Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, where
from jagsbridge.optimize.locate import N_STEPS, Location, axes_of
from jagsbridge.structure.dependencies import parents

# As a share of the posterior's scale.
_DISTANCE_FROM_BOUND = 1e-3
_MOST_REPAIRS = 20
_FAR = 30


def stacked(points: Sequence[Values]) -> Values:
    return {name: np.concatenate([point[name] for point in points]) for name in points[0]}


def probes_around(graph: Graph, location: Location) -> Values:
    """The centre and the steps from it come first, as `location_of` expects."""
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
    return Location(
        {name: values[:1] for name, values in probes.items()},
        {name: values[1 : N_STEPS + 1] - values[:1] for name, values in probes.items()},
    )


def beside_bounds(graph: Graph, location: Location) -> Iterator[Values]:
    """Points just inside and just outside each finite bound of each continuous parameter."""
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
    """A point at which as many of a discrete variable's cells are changed as the model allows.

    All are changed at once, and those that make some node impossible are put back.
    """
    (low, high), cells = graph.bounds(centre)[name], graph.parameter_cells[name]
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
