"""Roughly where a posterior lies and how wide it is, in whatever units the data have.

It only steers probes, scales and starts, so its errors can never change the posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.optimize.coefficients import Coefficients, find_coefficients
from jagsbridge.optimize.curvature import approximate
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


def axes_of(graph: Graph) -> Iterator[tuple[str, IntArray]]:
    """The continuous parameters, as single cells or as the many cells of one relation."""
    for plate in filter(is_continuous, graph.parameters):
        yield from ((line.name, line.cells) for line in lines_of(graph, plate, _MOST_SINGLE_CELLS))


def locate(graph: Graph, start: Values, n_steps: int, rng: Generator) -> Location:
    """Regression coefficients come from their normal approximation, and the rest from a line search."""
    centre = {name: values.copy() for name, values in start.items()}
    steps = {name: np.zeros((max(n_steps, N_STEPS), values.shape[1])) for name, values in start.items()}
    location, coefficients = Location(centre, steps), find_coefficients(graph)
    searched = graph.masks(plate for plate in graph.parameters if not is_constrained(plate))
    if coefficients and not coefficients.other_predictors and _place(coefficients, location, None, rng):
        for prior in coefficients.priors:
            searched[prior.plate.name][prior.plate.target] = False
        # The coefficients' mode and the normal outcomes' precision each depend on the other.
        if any(regression.family == "dnorm" for regression in coefficients.regressions):
            _search(graph, location, searched, rng)
            _place(coefficients, location, centre, rng)
    _search(graph, location, searched, rng)
    values = graph.complete(centre, inputs_to(graph.parameters))
    for plate in filter(is_constrained, graph.parameters):
        if not plate.distribution.discrete:
            # Their supports are convex, so a step towards a draw from the prior stays inside.
            drawn = graph.scope(plate, values).draw(rng, len(steps[plate.name]))
            towards = drawn.reshape(len(drawn), *plate.target.shape) - centre[plate.name][:, plate.target]
            steps[plate.name][:, plate.target] = np.nan_to_num(towards) / 10
    for name, (low, high) in graph.bounds(centre).items():
        steps[name] = np.clip(steps[name], (low - centre[name]) / 2, (high - centre[name]) / 2)
    return location


def _place(coefficients: Coefficients, location: Location, point: Values | None, rng: Generator) -> bool:
    """Move the coefficients to their mode, unless the model is impossible there."""
    graph, curvature = coefficients.graph, approximate(coefficients, point)
    n_steps = len(next(iter(location.steps.values())))
    steps = curvature.random_steps(n_steps + 1, rng)
    # Group effects at their mode lie too close together to show their own spread.
    placed = curvature.mode + np.where(coefficients.is_global, 0, steps[-1])
    centre, bounds = (
        {name: values.copy() for name, values in location.centre.items()},
        graph.bounds(location.centre),
    )
    for prior in coefficients.priors:
        name, cells = prior.plate.name, prior.plate.target.ravel()
        columns, (low, high) = coefficients.columns_of(name, cells), bounds[name]
        margin = np.fmin(np.abs(steps[:, columns]).mean(axis=0), (high - low)[cells]) / 10
        centre[name][0, cells] = np.clip(placed[columns], low[cells] + margin, high[cells] - margin)
        location.steps[name][:, cells] = steps[:-1, columns]
    is_possible = bool(np.isfinite(graph.log_densities(centre)).all())
    if is_possible:
        location.centre.update(centre)
    return is_possible


def _search(graph: Graph, location: Location, searched: dict[str, np.ndarray], rng: Generator) -> None:
    axes = [(name, cells) for name, cells in axes_of(graph) if searched[name][cells].all()]
    bounds = graph.bounds(location.centre) if axes else {}
    for name, cells in axes:
        [scale] = Line(graph, name, cells).climb(location.centre, bounds[name][0][cells])
        # Moving n cells alike costs n times what moving one does.
        size = (len(location.steps[name]), len(cells))
        location.steps[name][:, cells] = scale * np.sqrt(len(cells)) * rng.normal(size=size)
