"""Replicates, censored as the observations were."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.bugs.tree import Name
from jagsbridge.model.builtins.multivariate import interval_ends
from jagsbridge.model.graph import Graph


@dataclass(frozen=True, eq=False)
class Censoring:
    """The intervals that a response's cells were observed to lie in. A value that is known is not NaN."""

    cells: IntArray
    observed: FloatArray
    low: FloatArray
    high: FloatArray

    @property
    def is_only_on_the_right(self) -> bool:
        return bool(np.isposinf(self.high[np.isnan(self.observed)]).all())

    def limits(self, n_draws: int, rng: Generator) -> tuple[FloatArray, FloatArray]:
        """The bounds within which each replicate would have been seen."""
        # Censoring on the left is censoring on the right of the negated values.
        lower = -_upper_limits(-self.observed, -self.high, -self.low, (n_draws,), rng)
        return lower, _upper_limits(self.observed, self.low, self.high, (n_draws,), rng)

    def uncensored(self, replicates: FloatArray, rng: Generator) -> FloatArray:
        """Replicates of (draw, cell), each replaced if need be by one that would not have been censored."""
        lower, upper = self.limits(len(replicates), rng)
        found, drawn = replicates.copy(), replicates[:, self.cells]
        found[:, self.cells] = _redrawn(drawn, (drawn > lower) & (drawn <= upper), rng)
        return found

    def follow_up(self, replicates: FloatArray, rng: Generator) -> tuple[FloatArray, BoolArray]:
        """When each row ends, and whether with its event: for the data, and then for each replicate."""
        is_event, drawn = ~np.isnan(self.observed), replicates[:, self.cells]
        ends = np.where(is_event, self.limits(len(drawn), rng)[1], self.low)
        times = np.vstack([np.where(is_event, self.observed, self.low), np.minimum(drawn, ends)])
        return times, np.vstack([is_event, drawn <= ends])


def censoring_of(graph: Graph, name: str) -> Censoring | None:
    parts = []
    for plate in graph.observed:
        value = plate.stochastic.arguments[0]
        if (
            plate.distribution.censors
            and isinstance(value, Name)
            and value in plate.cells
            and value.text == name
        ):
            scope = graph.scope(plate)
            (observed, cuts), _, _ = scope.parameters()
            columns = (plate.cells[value], observed, *interval_ends(scope.outcome(), cuts))
            parts.append([np.broadcast_to(column, (1, plate.size))[0] for column in columns])
    return Censoring(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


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
