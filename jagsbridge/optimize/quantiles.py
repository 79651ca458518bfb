"""Coordinates in which a posterior is nearly uniform on a short interval.

JAGS's slice sampler steps out no further than a node's bounds. Untuned, its first step is 1, which covers
such an interval whole. So it proposes any point of it at once, and nearly always accepts: one evaluation
gives an independent draw, where a tuned sampler takes six for two thirds of one.
This is the quantile slice sampler of Heiner, Johnson, Christensen and Dahl (2024).
"""

from dataclasses import replace

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import Expression, Name, Number, Stochastic, call
from jagsbridge.optimize.probes import Location
from jagsbridge.plan.plan import Plan

# A power of 2, so that multiplying by it is exact.
STRETCH = 128
# How often the sampler evaluates a node's descendants in an update, on average.
EVALUATIONS = 1.5
# With this, the deviate's quantiles are the standard normal's up to about 2, and beyond that further out.
_SCALE = 1.3
# Nearer to an end, a position would round to it.
_LEAST_ROOM = 1e-14
# A deviate this large still has that room.
FURTHEST = 4000
# The posterior sds between which an untuned slice sampler does well.
_NARROWEST_UNTUNED = 0.005
_WIDEST_UNTUNED = 1.5


def uniform(target: Name, low: float) -> Stochastic:
    """Return the prior of a node that, times STRETCH, is uniform from `low` to 1."""
    return Stochastic(target, "dunif", (Number(low / STRETCH), Number(1 / STRETCH)))


def deviate_and_log_slope(node: Name) -> tuple[Expression, Expression]:
    """Return expressions for the deviate z = s x / (1 - x^2)^(1/4) at x in -1..1, and for log dz/dx.

    z has the tails of a t with 4 degrees of freedom, and in floats reaches 10,000.
    """
    x = call("*", Number(STRETCH), node)
    room = call("-", Number(1), call("*", x, x))
    root = call("^", room, Number(0.25))
    slope = call("/", call("+", Number(1), room), call("*", room, root))
    return call("/", call("*", Number(_SCALE * STRETCH), node), root), call("log", slope)


def position_of(deviates: FloatArray) -> FloatArray:
    """Return the values of the uniform nodes that give these deviates."""
    squares = 2 / (1 + np.sqrt(1 + 4 / (deviates / _SCALE) ** 4))
    return np.asarray(np.sign(deviates) * np.sqrt(np.minimum(squares, 1 - _LEAST_ROOM)) / STRETCH)


def log_slope_at(positions: FloatArray) -> FloatArray:
    """Return log dz/dx at these values of the uniform nodes, up to a constant."""
    room = 1 - np.square(STRETCH * positions)
    return np.asarray(np.log1p(room) - 1.25 * np.log(room))


def skip_tuning(plan: Plan, location: Location | None) -> Plan:
    """Mark the other variables for which a first step of 1 does well, so that JAGS need tune nothing.

    JAGS tunes all its samplers or none. A location that can be trusted gives the scale of a normal
    variable. For other variables, only narrow bounds do.
    """
    if not plan.untuned:
        return plan
    graph = plan.graph
    untuned = dict(plan.untuned)
    bounds = graph.bounds({})
    for name in sorted(graph.parameter_cells.keys() - untuned.keys()):
        cells = graph.parameter_cells[name]
        priors = [plate.distribution for plate in graph.priors_of(name)]
        if any(prior.discrete or prior.rank for prior in priors):
            continue
        scales = np.diff(bounds[name][:, cells], axis=0) / 4
        if location and all(prior.locations == (0,) for prior in priors):
            scales = location.scales(name)[cells]
        scale = float(np.quantile(np.nan_to_num(scales, nan=1e9, posinf=1e9), 0.75))
        if _NARROWEST_UNTUNED < scale < _WIDEST_UNTUNED:
            # The sampler halves its interval until that fits.
            untuned[name] = 4.5 + max(0, np.log2(0.2 / scale))
    return replace(plan, untuned=untuned)
