"""Panels that set data, in black, against what replicates of them would be."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import stats

from jagsbridge.arrays import BoolArray, FloatArray

_MOST_OBSERVATIONS = 100
_MOST_CURVES = 50
_MOST_STEPS = 400
_MOST_BARS = 25
_BINS = 10


def _evenly(total: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions among `total`."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def draw_distribution(panel: Axes, replicates: FloatArray, data: FloatArray, colour: str) -> None:
    known = replicates[~np.isnan(replicates)]
    whole = np.all(data == np.round(data)) and np.all(known == np.round(known))
    low, high = np.quantile(known, [0.001, 0.999], method="nearest")
    low, high = min(low, data.min()), max(high, data.max())
    few_values = whole and high - low < _MOST_BARS
    if data.size == 1:
        edges = np.arange(low - 0.5, high + 1) if whole and high - low < 100 else 40
        counts, edges = np.histogram(known, edges, range=(low, high))
        panel.stairs(counts / known.size, edges, fill=True, color=colour, alpha=0.5)
        panel.axvline(data[0], color="black")
        panel.set(xlabel="value", ylabel="share of predictions")
    elif few_values:
        values = np.arange(low, high + 1)
        counts = np.array([(replicates == value).sum(axis=1) for value in values])
        draw_against(panel, values, counts.T, (data[:, None] == values).sum(axis=0), colour)
        panel.set(xlabel="value", ylabel="number of observations")
    else:
        # Cumulative curves need no bandwidth, so they suit nine points, skewed data and large counts alike.
        for replicate in replicates[_evenly(len(replicates), _MOST_CURVES)]:
            _draw_cumulative(panel, replicate, color=colour, alpha=0.25, linewidth=0.7)
        _draw_cumulative(panel, data, color="black", linewidth=1.6)
        margin = 0.05 * (high - low) or 0.5
        panel.set(xlabel="value", ylabel="cumulative share", xlim=(low - margin, high + margin))
    if few_values:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_cumulative(panel: Axes, values: FloatArray, **style: Any) -> None:
    ordered = np.sort(values[~np.isnan(values)])
    if ordered.size:
        steps = _evenly(ordered.size, _MOST_STEPS)
        shares = np.r_[0, (steps + 1) / ordered.size]
        panel.step(ordered[np.r_[0, steps]], shares, where="post", **style)


def draw_observations(panel: Axes, replicates: FloatArray, data: FloatArray, colour: str) -> None:
    order = np.argsort(np.nanmean(replicates, axis=0), kind="stable")
    ranks = _evenly(data.size, _MOST_OBSERVATIONS)
    draw_against(panel, ranks + 1, replicates[:, order[ranks]], data[order[ranks]], colour)
    subset = f" ({len(ranks)} of {data.size:,})" if len(ranks) < data.size else ""
    panel.set(xlabel=f"observations in order of predicted mean{subset}", ylabel="value")
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def draw_against(panel: Axes, x: np.ndarray, replicates: np.ndarray, data: np.ndarray, colour: str) -> None:
    low, high = np.nanquantile(replicates, [0.025, 0.975], axis=0)
    means, width = np.nanmean(replicates, axis=0), min(6, 120 / len(x))
    panel.vlines(x, low, high, color=colour, alpha=0.5, linewidth=width)
    panel.scatter(x, means, (2 * width) ** 2, colour, marker="_")
    panel.scatter(x, data, min(16, 500 / len(x)), "black", zorder=3)


def draw_bins(panel: Axes, replicates: FloatArray, data: FloatArray, colour: str) -> None:
    """The mean of single outcomes, within groups that have about the same prediction."""
    # Other replicates set the order, or chance would give these a slope that the data lack.
    ordering, replicates = np.array_split(replicates, 2) if len(replicates) > 1 else (replicates, replicates)
    bins = np.array_split(np.argsort(ordering.mean(axis=0), kind="stable"), min(_BINS, len(data)))
    means = np.column_stack([replicates[:, cells].mean(axis=1) for cells in bins])
    draw_against(
        panel, np.arange(1, len(bins) + 1), means, np.array([data[cells].mean() for cells in bins]), colour
    )
    panel.set_xlabel("groups of observations, in order of predicted mean")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_survival(panel: Axes, times: FloatArray, is_event: BoolArray, colour: str) -> None:
    """Kaplan-Meier curves of the first row, which is the data's, and of the replicates after it."""
    styles: dict[int, dict[str, Any]] = {
        row: {"color": colour, "alpha": 0.25, "linewidth": 0.7}
        for row in 1 + _evenly(len(times) - 1, _MOST_CURVES)
    }
    for row, style in (styles | {0: {"color": "black", "linewidth": 1.6}}).items():
        is_known = np.isfinite(times[row])
        curve = stats.ecdf(
            stats.CensoredData.right_censored(times[row, is_known], ~is_event[row, is_known])
        ).sf
        steps = _evenly(len(curve.quantiles), _MOST_STEPS)
        start = min(0, curve.quantiles[0])
        panel.step(
            np.r_[start, curve.quantiles[steps]], np.r_[1, curve.probabilities[steps]], where="post", **style
        )
    panel.set(
        xlabel="time",
        ylabel="share surviving",
        ylim=(0, 1.02),
        xlim=(min(0, times[0].min()), 1.05 * times[0].max()),
    )
