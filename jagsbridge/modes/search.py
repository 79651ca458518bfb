"""Climb from many dispersed points at once, and keep the distinct modes and plateaus that they reach."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Values
from jagsbridge.model.graph import Graph
from jagsbridge.modes import budget
from jagsbridge.modes.climb import climb, distinct, first_context
from jagsbridge.modes.dispersal import CENTRE, FIRST_START, as_counted, dispersed
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.roles import surface_of
from jagsbridge.modes.surface import Surface
from jagsbridge.starts.search import Starts
from jagsbridge.structure.dependencies import has_unknown_parents
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.regression import Predictors, regression_of

# A move of one scalar from the heaviest mode is followed up if the log density falls by less than this, and
# by this many times less than a normal's would. This share of the moves are changes of sign.
_MOST_FALL = 40
_TOO_HIGH = 50
_SHARE_FLIPPED = 0.125
# This many pairs of scalars are swapped. A point within this many sds of a known mode is in it.
_MOST_SWAPS = 30
_FAR_FROM_MODE = 3


def find_modes(
    graph: Graph, starts: Starts, predictors: Predictors, rng: Generator, progress: bool | None
) -> list[Mode]:
    """Return the modes and plateaus, the heaviest first. `predictors` are those of the user's model."""
    graph = replace(graph, like_jags=True)
    surface = surface_of(graph, predictors)
    while len(surface.scalars) and not budget.can_afford_a_climb(surface):
        surface = surface_of(graph, predictors, len(surface.scalars) // 2)
    n_points = 1 if _is_log_concave(graph) else budget.n_climbers(surface)
    pool = dispersed(surface, predictors.graph, starts, budget.n_screened(surface, n_points), rng)
    modes = climb(surface, _screened(surface, predictors.graph, pool, n_points, rng), progress)
    if counted := as_counted(surface, pool, starts.chosen):
        modes = distinct(modes + climb(surface, counted, progress))
    if not modes or not len(surface.scalars):
        return modes
    highest = max(modes, key=lambda mode: mode.log_density)
    if n_points > 1 and not surface.held and not highest.is_settled:
        # The leader may have been crawling along a curved valley, while the centre was given up too soon.
        modes = distinct(
            modes + climb(surface, {name: own[[CENTRE]] for name, own in pool.items()}, progress)
        )
        highest = max(modes, key=lambda mode: mode.log_density)
    if (higher := highest.higher_on_a_line()) is not None:
        modes = distinct(modes + climb(surface, highest.at(higher[None]), progress))
    if n_points > 1 and not surface.held and (beyond := _beyond(modes, pool, n_points // 3, rng)):
        modes = distinct(modes + climb(surface, beyond, progress, are_rivals=True))
    if n_points > 1 and not surface.held and (swapped := _swapped(modes, n_points // 3, rng)):
        modes = distinct(modes + climb(surface, swapped, progress, are_rivals=True))
    return distinct([*modes, *max(modes, key=lambda mode: mode.log_density).plateaus()])


def _is_log_concave(graph: Graph) -> bool:
    """Whether the model is a regression of counts with normal or flat priors, which has only one mode."""
    for plate in graph.parameters:
        if plate.family not in ("dnorm", "dunif") or has_unknown_parents(graph, plate).any():
            return False
    for found in map(partial(regression_of, Linear(graph)), graph.observed):
        if found is None or found.family == "dnorm":
            return False
        if any(term.name not in graph.parameter_cells for term in found.predictor.terms):
            return False
    return True


def _screened(surface: Surface, written: Graph, pool: Values, count: int, rng: Generator) -> Values:
    """Return the pool's highest points, and for variety a valid start and some from the upper half."""
    context, working = first_context(surface, pool)
    log_densities = surface.log_density(context, working[:, None])[:, 0] - surface.held_prior(context.values)
    # The priors' centre is the safest place to begin, unless the data are on another scale altogether.
    log_densities[CENTRE] += sum(plate.target.size for plate in written.observed)
    order = np.argsort(-log_densities, kind="stable")[: np.isfinite(log_densities).sum()]
    highest = order[: (count + 1) // 2]
    rows = [*highest, FIRST_START, *rng.permutation(order[len(highest) : max(count, len(order) // 2)])]
    chosen = np.array(list(dict.fromkeys(rows))[:count])
    return {name: values[chosen] for name, values in context.values.items()}


def _beyond(modes: list[Mode], pool: Values, count: int, rng: Generator) -> Values | None:
    """Return points that differ from the heaviest mode in one scalar, and are too high for its slopes."""
    best = modes[0]
    values = best.scalars.working(best.scalars.read(pool))
    rows, columns = np.arange(len(values)), rng.permutation(len(values)) % len(best.position)
    trials = np.tile(best.position, (len(values), 1))
    trials[rows, columns] = np.where(
        rng.random(len(rows)) < _SHARE_FLIPPED, -trials[rows, columns], values[rows, columns]
    )
    falls = best.log_density - best.surface.log_density(best.context, trials[None])[0]
    falls_if_normal = np.min([np.square(mode.deviates(trials)).sum(axis=1) / 2 for mode in modes], axis=0)
    found = np.flatnonzero((falls < _MOST_FALL) & (falls_if_normal > _TOO_HIGH * np.maximum(falls, 1)))
    return best.at(trials[rng.permutation(found)[: max(1, count)]]) if len(found) else None


def _swapped(modes: list[Mode], count: int, rng: Generator) -> Values | None:
    """Return the highest points at which two scalars of the heaviest mode have swapped, beyond a valley.

    Mixtures and sums of curves have modes there, which priors that differ keep from being mirror images.
    """
    best = modes[0]
    pairs = rng.permutation(np.transpose(np.triu_indices(len(best.position), 1)))[:_MOST_SWAPS]
    if not len(pairs):
        return None
    trials = np.tile(best.position, (len(pairs), 1))
    np.put_along_axis(trials, pairs, best.position[pairs[:, ::-1]], axis=1)
    with_midpoints = np.vstack([trials, (trials + best.position) / 2])
    log_densities = best.surface.log_density(best.context, with_midpoints[None])[0]
    falls, falls_midway = np.split(best.log_density - log_densities, 2)
    is_new = np.all([np.abs(mode.deviates(trials)).max(axis=1) > _FAR_FROM_MODE for mode in modes], axis=0)
    found = np.flatnonzero(is_new & (falls < falls_midway))
    return best.at(trials[found[np.argsort(falls[found])][: max(1, count)]]) if len(found) else None
