"""Roughly where a posterior lies and how wide it is, in whatever units the data have.

It only steers probes, scales and starts, so its errors can never change the posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Block
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.optimize.coefficients import Coefficients, find_coefficients
from jagsbridge.optimize.curvature import approximate

N_STEPS = 4
# The cells of a larger variable are searched together.
_MOST_SINGLE_CELLS = 4
# Multiples of a step to try, and of the distance from a lower bound.
_RUNGS = 4.0 ** np.arange(-4, 5)
_FACTORS = 2.0 ** np.array([-64, -16, -4, -1, 1, 4, 16, 64])
_MOST_CLIMBS = 30
_UNCONSTRAINED_VECTORS = ("dmnorm", "dmnorm.vcov", "dmt")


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
    for block in graph.parameters:
        if block.distribution.discrete or block.distribution.degenerate:
            continue
        cells = block.target.ravel()
        if len(cells) <= _MOST_SINGLE_CELLS and not _is_constrained(block):
            yield from ((block.name, cell) for cell in cells[:, None])
        else:
            yield block.name, cells


def _is_constrained(block: Block) -> bool:
    """Its cells cannot move one at a time, as those of proportions or of a precision matrix cannot."""
    return block.distribution.rank > 0 and block.family not in _UNCONSTRAINED_VECTORS


def locate(graph: Graph, start: Values, n_steps: int, rng: Generator) -> Location:
    """Regression coefficients come from their normal approximation, and the rest from a line search."""
    centre = {name: values.copy() for name, values in start.items()}
    steps = {name: np.zeros((max(n_steps, N_STEPS), values.shape[1])) for name, values in start.items()}
    location, coefficients = Location(centre, steps), find_coefficients(graph)
    searched = graph.marks(block for block in graph.parameters if not _is_constrained(block))
    if coefficients and not coefficients.other_predictors and _place(coefficients, location, None, rng):
        for prior in coefficients.priors:
            searched[prior.block.name][prior.block.target] = False
        # The coefficients' mode and the normal outcomes' precision each depend on the other.
        if any(regression.family == "dnorm" for regression in coefficients.regressions):
            _search(graph, location, searched, rng)
            _place(coefficients, location, centre, rng)
    _search(graph, location, searched, rng)
    values = graph.complete(centre, inputs_to(graph.parameters))
    for block in filter(_is_constrained, graph.parameters):
        if not block.distribution.discrete:
            # Their supports are convex, so a step towards a draw from the prior stays inside.
            drawn = graph.scope(block, values).draw(rng, len(steps[block.name]))
            towards = drawn.reshape(len(drawn), *block.target.shape) - centre[block.name][:, block.target]
            steps[block.name][:, block.target] = np.nan_to_num(towards) / 10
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
        name, cells = prior.block.name, prior.block.target.ravel()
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
        scale = _climb(graph, location.centre, name, cells, bounds[name][0][cells])
        # Moving n cells alike costs n times what moving one does.
        size = (len(location.steps[name]), len(cells))
        location.steps[name][:, cells] = scale * np.sqrt(len(cells)) * rng.normal(size=size)


def _climb(graph: Graph, centre: Values, name: str, cells: IntArray, low: FloatArray) -> float:
    """Move the cells to about their conditional mode. Returns the longest step that costs under 1 there."""
    is_bounded = bool(np.isfinite(low).all())
    step = np.abs(centre[name][0, cells]).mean() / 10 or 0.1
    for _ in range(_MOST_CLIMBS):
        present = centre[name][0, cells]
        options = [present, *(present + step * np.concatenate([_RUNGS, -_RUNGS])[:, None])]
        if is_bounded:
            options += list(low + (present - low) * _FACTORS[:, None])
        trials = np.repeat(centre[name], len(options), axis=0)
        trials[:, cells] = options
        density = graph.log_densities(centre | {name: trials}).sum(axis=0)
        if is_bounded:
            # On the log scale, or a density with a spike at the bound would have no mode.
            density = np.fmax(density + np.log(trials[:, cells] - low).sum(axis=1), -np.inf)
        gains = density - density[0]
        if gains.max() > 1:
            centre[name] = trials[[gains.argmax()]]
            step = np.abs(centre[name][0, cells] - present).mean()
            continue
        up, down = gains[1 : 2 * len(_RUNGS) + 1].reshape(2, -1)
        n_cheap = int(np.count_nonzero(np.fmax(up, down) > -1))
        step *= _RUNGS[max(n_cheap - 1, 0)]
        if 0 < n_cheap < len(_RUNGS):
            break
    return float(step)
