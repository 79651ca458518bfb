"""The mode and curvature of a posterior that has few parameters, from its log density alone.

They only steer the choice of coordinates, so their errors can cost speed but never change the posterior.
"""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.locate import Location

_MOST_STEPS = 12
# Newton's method has arrived when a step would raise the log density by less than this.
_ARRIVED = 0.1
# Finite differences are this share of a parameter's scale.
_NUDGE = 0.01
_STEP_SIZES = 2.0 ** np.arange(1, -7, -1)


@dataclass(frozen=True, eq=False)
class Laplace:
    mode: FloatArray
    # Minus the second derivatives of the log density there.
    precision: FloatArray


def laplace(graph: Graph, cells: list[tuple[str, int]], location: Location) -> Laplace | None:
    """By Newton's method along those cells. None if it finds no mode inside the bounds."""

    def log_density(points: FloatArray) -> FloatArray:
        values: Values = {
            name: np.repeat(held, len(points), axis=0) for name, held in location.centre.items()
        }
        for (name, cell), column in zip(cells, points.T, strict=True):
            values[name][:, cell] = column
        return np.asarray(graph.log_densities(values).sum(axis=0))

    mode = np.array([location.centre[name][0, cell] for name, cell in cells])
    scales = np.array([location.scales(name)[cell] for name, cell in cells])
    first, second = np.triu_indices(len(cells), 1)
    for _ in range(_MOST_STEPS):
        nudges = np.diag(_NUDGE * scales)
        heights = log_density(mode + np.vstack([0 * scales, nudges, -nudges, nudges[first] + nudges[second]]))
        if not np.isfinite(heights).all():
            return None
        up, down, both = np.split(heights[1:] - heights[0], [len(cells), 2 * len(cells)])
        # In units of the nudges.
        slope, curvature = (up - down) / 2, np.diag(-up - down)
        curvature[first, second] = curvature[second, first] = up[first] + up[second] - both
        strengths, directions = np.linalg.eigh(curvature)
        if not np.abs(strengths).min() > 0:
            return None
        # Where the surface curves the wrong way, the step still goes uphill.
        step = directions @ (directions.T @ slope / np.abs(strengths))
        if strengths.min() > 0 and step @ slope / 2 < _ARRIVED:
            return Laplace(mode, curvature / np.outer(nudges.diagonal(), nudges.diagonal()))
        options = mode + _STEP_SIZES[:, None] * (step @ nudges)
        mode = options[log_density(options).argmax()]
    return None
