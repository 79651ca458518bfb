"""Replicates, censored as the observations were."""

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.bugs.tree import Name
from jagsbridge.model.builtins.multivariate import interval_ends
from jagsbridge.model.graph import Graph
from jagsbridge.posterior.draws import flat


def censored_alike(graph: Graph, predicted: xr.Dataset) -> xr.Dataset:
    """The replicates, each replaced if need be by one that would not have been censored.

    They can then be compared with the uncensored observations.
    """
    # A fixed seed, so that a fit always gives the same figure.
    rng = np.random.default_rng(0)
    for plate in graph.observed:
        value = plate.stochastic.arguments[0]
        is_interval = plate.distribution.censors
        if is_interval and isinstance(value, Name) and value in plate.cells and value.text in predicted:
            scope, found = graph.scope(plate), predicted[value.text]
            (observed, cuts), _, _ = scope.parameters()
            observed, low, high = (
                np.broadcast_to(part, (1, plate.size))[0]
                for part in (observed, *interval_ends(scope.outcome(), cuts))
            )
            values, cells = flat(found.values).copy(), plate.cells[value]
            drawn = values[..., cells]
            # Censoring on the left is censoring on the right of the negated values.
            lower = -_upper_limits(-observed, -high, -low, drawn.shape[:2], rng)
            upper = _upper_limits(observed, low, high, drawn.shape[:2], rng)
            values[..., cells] = _redrawn(drawn, (drawn > lower) & (drawn <= upper), rng)
            predicted = predicted.assign({value.text: found.copy(data=values.reshape(found.shape))})
    return predicted


def _redrawn(drawn: FloatArray, is_kept: BoolArray, rng: Generator) -> FloatArray:
    """The other draws replaced by kept ones of the same cell, or by NaN where it has none.

    Merely dropping them would give the rows with long follow-up more weight than they have in the data.
    """
    values = drawn.reshape(-1, drawn.shape[-1])
    kept = is_kept.reshape(values.shape)
    kept_first = np.take_along_axis(values, np.argsort(~kept, axis=0, kind="stable"), axis=0)
    picks = (rng.random(values.shape) * kept.sum(axis=0)).astype(int)
    substitutes = np.where(kept.any(axis=0), np.take_along_axis(kept_first, picks, axis=0), np.nan)
    return np.where(kept, values, substitutes).reshape(drawn.shape)


def _upper_limits(
    observed: FloatArray, low: FloatArray, high: FloatArray, n_draws: tuple[int, ...], rng: Generator
) -> FloatArray:
    """The time at which each replicate is censored, as (rows,) or (chain, draw, rows).

    It is the row's own limit, or where that is made up, a draw from the censoring times of the other rows.
    """
    is_event = ~np.isnan(observed)
    censoring_times = low[~is_event & np.isposinf(high) & np.isfinite(low)]
    rows = np.flatnonzero(is_event & np.isfinite(high))
    rows = rows[_is_made_up(high[rows], observed[rows], censoring_times)]
    if not len(rows):
        return high
    limits = np.tile(high, (*n_draws, 1))
    times, still_followed = _follow_up(censoring_times, observed[is_event])
    passed = np.searchsorted(1 - still_followed, rng.random((*n_draws, len(rows))))
    limits[..., rows] = np.append(times, np.inf)[passed]
    return limits


def _is_made_up(limits: FloatArray, events: FloatArray, censoring_times: FloatArray) -> BoolArray:
    """For each event, whether its censoring limit is a mere placeholder.

    Few tables say how long an event would have been waited for, but `dinterval` needs some limit. So it gets
    the event's own time, that plus a constant, or one number beyond the others.
    """
    if len(events) > 1 and np.ptp(events) > 0:
        is_offset = np.allclose(limits - events, limits[0] - events[0], atol=0)
        is_constant = np.ptp(limits) == 0 and (censoring_times < limits[0]).any()
        if is_offset or is_constant:
            return np.ones(len(events), dtype=bool)
    return np.isclose(limits, events, atol=0)


def _follow_up(censoring_times: FloatArray, events: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The distinct censoring times, and the chance of still being followed after each.

    This is the reverse Kaplan-Meier estimate, G(t) = prod over s <= t of (1 - lost(s) / at_risk(s)).
    """
    times, lost = np.unique(censoring_times, return_counts=True)
    # At a tie the event comes first.
    later_events = len(events) - np.searchsorted(np.sort(events), times, side="right")
    at_risk = later_events + np.cumsum(lost[::-1])[::-1]
    return times, np.cumprod(1 - lost / at_risk)
