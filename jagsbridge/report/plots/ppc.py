"""The posterior predictive check: the data beside data sets that the fitted model would produce."""

import numpy as np
import xarray as xr
from arviz_plots.backend import matplotlib as arviz_draw
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jagsbridge.arrays import SAMPLE_DIMS, FloatArray
from jagsbridge.errors import DataError, ModelError, did_you_mean, listing
from jagsbridge.report.nodes import Names, listed
from jagsbridge.report.plots.figures import add_caption, add_legend, colours, panel_grid

_MOST_VARIABLES = 6
_MOST_OBSERVATIONS = 100
_MOST_CURVES = 50
_MOST_STEPS = 400
_MOST_BARS = 25
_MOST_CELLS = 4_000_000


def plot_ppc(predictive: xr.Dataset, observed: xr.Dataset, var_names: Names = None) -> Figure:
    """For each observed variable, its distribution and its single values against their predictions."""
    known = [str(name) for name in predictive.data_vars if name in observed.data_vars]
    names = listed(var_names, known)
    for name in names:
        if name not in known:
            raise ModelError(
                f"`{name}` is not an observed variable with predictions.{did_you_mean(name, known)} "
                f"These are: {listing(known, 10) or 'none'}."
            )
    pairs = {name: _paired(predictive[name], observed[name]) for name in names[:_MOST_VARIABLES]}
    pairs = {name: pair for name, pair in pairs.items() if pair[0].size}
    if not pairs:
        raise DataError("There is nothing to check: no variable has both observed values and predictions.")
    figure, panels = panel_grid([name for name in pairs for _ in range(2)], columns=2)
    figure.set_size_inches(9.5, 2.5 * len(pairs) + 1.2)
    [colour] = colours(1)
    for (replicates, data), left, right in zip(pairs.values(), panels[::2], panels[1::2], strict=True):
        _draw_distribution(left, replicates, data, colour)
        _draw_observations(right, replicates, data, colour)
    add_legend(figure, ["observed", "predicted"], ["black", colour])
    hidden = [name for name in names if name not in pairs]
    left_out = f"Left out: {listing(hidden)}. Choose others with var_names." if hidden else ""
    caption = "Vertical lines are 95% predictive intervals. Missing values are not compared."
    add_caption(figure, caption, left_out)
    return figure


def _paired(predicted: xr.DataArray, observed: xr.DataArray) -> tuple[FloatArray, FloatArray]:
    """Replicates (draw, cell) and data (cell), for the cells that have both."""
    predicted, observed = xr.align(predicted, observed, join="inner", copy=False)
    values = predicted.transpose(*SAMPLE_DIMS, *observed.dims).values
    total = values.shape[0] * values.shape[1]
    picks = _evenly(total, min(2000, max(200, _MOST_CELLS // max(1, observed.size))))
    replicates = values[np.unravel_index(picks, values.shape[:2])].reshape(len(picks), observed.size)
    data = observed.values.astype(float).reshape(-1)
    both = np.isfinite(data) & np.isfinite(replicates).any(axis=0)
    return np.where(np.isfinite(replicates), replicates, np.nan)[:, both], data[both]


def _evenly(total: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions among `total`."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def _draw_distribution(panel: Axes, replicates: FloatArray, data: FloatArray, colour: str) -> None:
    known = replicates[~np.isnan(replicates)]
    whole = np.all(data == np.round(data)) and np.all(known == np.round(known))
    low, high = np.quantile(known, [0.001, 0.999], method="nearest")
    low, high = min(low, data.min()), max(high, data.max())
    few_values = whole and high - low < _MOST_BARS
    if data.size == 1:
        edges = np.arange(low - 0.5, high + 1) if whole and high - low < 100 else 40
        counts, edges = np.histogram(known, edges, range=(low, high))
        arviz_draw.hist(counts / known.size, edges[:-1], edges[1:], panel, color=colour, alpha=0.5)
        arviz_draw.vline(data[0], panel, color="black")
        panel.set(xlabel="value", ylabel="share of predictions")
    elif few_values:
        values = np.arange(low, high + 1)
        counts = np.array([(replicates == value).sum(axis=1) for value in values])
        _draw_against(panel, values, counts.T, (data[:, None] == values).sum(axis=0), colour)
        panel.set(xlabel="value", ylabel="number of observations")
    else:
        # Cumulative curves need no bandwidth, so they suit nine points, skewed data and large counts alike.
        for replicate in replicates[_evenly(len(replicates), _MOST_CURVES)]:
            _draw_cumulative(panel, replicate, color=colour, alpha=0.25, width=0.7)
        _draw_cumulative(panel, data, color="black", width=1.6)
        margin = 0.05 * (high - low) or 0.5
        panel.set(xlabel="value", ylabel="cumulative share", xlim=(low - margin, high + margin))
    if few_values:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_cumulative(panel: Axes, values: FloatArray, **style: object) -> None:
    ordered = np.sort(values[~np.isnan(values)])
    if ordered.size:
        steps = _evenly(ordered.size, _MOST_STEPS)
        shares = np.r_[0, (steps + 1) / ordered.size]
        arviz_draw.step(ordered[np.r_[0, steps]], shares, panel, step_mode="after", **style)


def _draw_observations(panel: Axes, replicates: FloatArray, data: FloatArray, colour: str) -> None:
    order = np.argsort(np.nanmean(replicates, axis=0), kind="stable")
    ranks = _evenly(data.size, _MOST_OBSERVATIONS)
    _draw_against(panel, ranks + 1, replicates[:, order[ranks]], data[order[ranks]], colour)
    subset = f" ({len(ranks)} of {data.size:,})" if len(ranks) < data.size else ""
    panel.set(xlabel=f"observations in order of predicted mean{subset}", ylabel="value")
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _draw_against(panel: Axes, x: np.ndarray, replicates: np.ndarray, data: np.ndarray, colour: str) -> None:
    low, high = np.nanquantile(replicates, [0.025, 0.975], axis=0)
    means, width = np.nanmean(replicates, axis=0), min(6, 120 / len(x))
    panel.vlines(x, low, high, color=colour, alpha=0.5, linewidth=width)
    arviz_draw.scatter(x, means, panel, color=colour, marker="_", size=(2 * width) ** 2)
    arviz_draw.scatter(x, data, panel, color="black", size=min(16, 500 / len(x)), zorder=3)
