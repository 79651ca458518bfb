"""Roughly where a posterior lies and how wide it is, in whatever units the data have.

It only steers probes, scales and starts, so its errors can never change the posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.starts.climb import Line, is_constrained, is_continuous, lines_of

N_STEPS = 4
# The cells of a larger variable are searched together.
_MOST_SINGLE_CELLS = 4


@dataclass(frozen=True, eq=False)
class Location:
    # One draw, at which the model is possible.
    centre: Values
    # Several random moves from there, each of about the posterior's own size.
    steps: Values

    def scattered(self, count: int) -> Values:
        return {name: centre + self.steps[name][:count] for name, centre in self.centre.items()}

    def scales(self, name: str) -> FloatArray:
        return np.asarray(np.abs(self.steps[name]).mean(axis=0))

    def within_bounds(self, graph: Graph) -> "Location":
        steps = dict(self.steps)
        for name, (low, high) in graph.bounds(self.centre).items():
            steps[name] = np.clip(steps[name], (low - self.centre[name]) / 2, (high - self.centre[name]) / 2)
        return Location(self.centre, steps)


def axes_of(graph: Graph) -> Iterator[tuple[str, IntArray]]:
    """The continuous parameters, as single cells or as the many cells of one relation."""
    for plate in filter(is_continuous, graph.parameters):
        yield from ((line.name, line.cells) for line in lines_of(graph, plate, _MOST_SINGLE_CELLS))


def locate(graph: Graph, start: Values, n_steps: int, rng: Generator) -> Location:
    """By one line search along each axis."""
    centre = {name: values.copy() for name, values in start.items()}
    steps = {name: np.zeros((max(n_steps, N_STEPS), values.shape[1])) for name, values in start.items()}
    is_free, bounds = graph.masks(p for p in graph.parameters if not is_constrained(p)), graph.bounds(centre)
    for name, cells in axes_of(graph):
        if is_free[name][cells].all():
            [scale] = Line(graph, name, cells).climb(centre, bounds[name][0][cells])
            # Moving n cells alike costs n times what moving one does.
            size = (len(steps[name]), len(cells))
            steps[name][:, cells] = scale * np.sqrt(len(cells)) * rng.normal(size=size)
    for plate in filter(is_constrained, graph.parameters):
        if not plate.distribution.discrete:
            # Their supports are convex, so a step towards a draw from the prior stays inside.
            drawn = graph.scope(plate, graph.complete(centre, inputs_to([plate]))).draw(
                rng, len(steps[plate.name])
            )
            towards = drawn.reshape(len(drawn), *plate.target.shape) - centre[plate.name][:, plate.target]
            steps[plate.name][:, plate.target] = np.nan_to_num(towards) / 10
    return Location(centre, steps).within_bounds(graph)
