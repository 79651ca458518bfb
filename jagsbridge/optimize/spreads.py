"""Typical values of the variances in a model with random effects.

They have no useful joint mode with the effects, which all coincide there. So each is weighed along a grid,
under its own prior, while the effects follow it.
"""

from dataclasses import replace

import numpy as np

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.optimize.laplace import Laplace
from jagsbridge.optimize.scales import Scales

# Moves on the log scale.
_RUNGS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 16, 32])
_GRID = np.r_[-_RUNGS[::-1], 0, _RUNGS]
_SETTLED = 0.15


def prior_at(graph: Graph, plate: Plate, point: Values) -> tuple[FloatArray, FloatArray]:
    """A normal prior's mean and precision, as (draws, instances)."""
    arguments = graph.scope(plate, graph.complete(point, inputs_to([plate]))).parameters()[0]
    mean, precision, _ = np.broadcast_arrays(*arguments, np.empty(plate.size))
    return mean, precision


def settle(spreads: Scales, seed: int, found: Laplace) -> tuple[Laplace, bool]:
    """Move each spread to about its posterior mean. Also tells whether any moved far."""
    has_moved = False
    for at in range(len(spreads.cells)):
        spread = spreads.take(np.array([at]))
        present = spread.working(spread.read(found.centre))
        natural = spread.natural(present + _GRID[:, None])
        # The same noise every time, so that the spreads can settle.
        scattered = found.scattered(1, np.random.default_rng(seed))
        point, ratios = _following(found, spread.written(scattered, natural))
        log_jacobian = sum(np.log(own).sum(axis=1) for own in ratios.values())
        heights = found.heights(point) + spread.log_room(natural)[:, 0] + log_jacobian
        if not np.isfinite(heights).any():
            continue
        heights = np.nan_to_num(heights, nan=-np.inf, posinf=-np.inf)
        move = np.average(_GRID, weights=np.exp(heights - heights.max()) * np.gradient(_GRID))
        centre, ratios = _following(found, spread.written(found.centre, spread.natural(present + move)))
        sds = {name: own * ratios[name][0] for name, own in found.by_group.sds.items()}
        found = replace(found, centre=centre, by_group=replace(found.by_group, sds=sds))
        has_moved |= abs(move) > _SETTLED
    return found, has_moved


def _following(found: Laplace, point: Values) -> tuple[Values, Values]:
    """For each draw of the spreads, effects that lie equally far from their mode; and how their sds grow.

    An effect whose prior N(m, tau) gives it the mode u and the precision p has, under N(m, tau'),
    the precision p' = p - tau + tau' and the mode m + (u - m) p / p'.
    """
    graph, n_draws = found.graph, max(map(len, point.values()))
    moved, ratios = dict(point), {}
    for group in reversed(found.groups):
        moved[group.name] = point[group.name].repeat(n_draws, axis=0)
        ratios[group.name] = np.ones((n_draws, len(group.cells)))
        for plate in (p for p in graph.parameters if p.name == group.name and p.family == "dnorm"):
            cells, own = plate.target[:, 0], group.cells.searchsorted(plate.target[:, 0])
            (mean, before), (new_mean, after) = (prior_at(graph, plate, at) for at in (found.centre, moved))
            precision = np.maximum(found.by_group.sds[group.name][own] ** -2, before)
            share = precision / (precision - before + after)
            mode = found.centre[group.name][:, cells]
            noise = point[group.name][:, cells] - mode
            moved[group.name][:, cells] = new_mean + (mode - mean) * share + noise * np.sqrt(share)
            ratios[group.name][:, own] = np.sqrt(share)
    return moved, ratios
