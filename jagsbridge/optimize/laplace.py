"""The mode and curvature of a posterior that has few parameters, from its log density alone.

They only steer the choice of coordinates, so their errors can cost speed but never change the posterior.
"""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.locate import Location

_MOST_STEPS = 20
# Newton's method has arrived when a step would raise the log density by less than this.
_ARRIVED = 0.1
# Finite differences are this share of a parameter's scale.
_NUDGE = 0.003
# The differences are trusted if the curvature along them varies by less than this factor.
_MOST_ELONGATION = 50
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
    nudges = np.diag([_NUDGE * location.scales(name)[cell] for name, cell in cells])
    first, second = np.triu_indices(len(cells), 1)
    for _ in range(_MOST_STEPS):
        heights = log_density(mode + np.vstack([0 * mode, nudges, -nudges, nudges[first] + nudges[second]]))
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
        is_round = strengths.min() > strengths.max() / _MOST_ELONGATION
        if is_round and step @ slope / 2 < _ARRIVED:
            inverse = np.linalg.inv(nudges)
            return Laplace(mode, inverse @ curvature @ inverse.T)
        options = mode + _STEP_SIZES[:, None] * (step @ nudges)
        mode = options[log_density(options).argmax()]
        # Along the posterior's own axes, a narrow ridge costs the differences no digits.
        nudges = (_NUDGE * directions / np.sqrt(np.abs(strengths))).T @ nudges
    return None
