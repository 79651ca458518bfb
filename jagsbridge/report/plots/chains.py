"""Plots of the draws, chain by chain."""

import math
from typing import Any

import arviz_plots
import numpy as np
import xarray as xr
from arviz_plots.backend import matplotlib as arviz_draw
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jagsbridge.arrays import FloatArray
from jagsbridge.report.nodes import Names, fair_share, select_nodes
from jagsbridge.report.plots.figures import add_caption, add_legend, colours, panel_grid
from jagsbridge.report.plots.intervals import MOST_ROWS, draw_intervals

_MOST_PANELS = 30
_MOST_TRACE_POINTS = 5000
_MOST_LAGS = 40
_MOST_BARS = 40


def plot_intervals(posterior: xr.Dataset, var_names: Names = None) -> Figure:
    """Each node's median and its 50% and 95% intervals, with one colour per chain."""
    names, draws, left_out = _chosen(posterior, var_names, MOST_ROWS)
    draws[np.isnan(draws).all(axis=-1)] = np.inf  # a chain with nothing to show; drawn as a gap
    with np.errstate(invalid="ignore"):
        points = np.nanquantile(draws, [0.5, 0.025, 0.975, 0.25, 0.75], axis=-1)
    series = dict(zip(_chain_labels(draws), points.transpose(2, 1, 0), strict=True))
    return draw_intervals(names, series, "Medians, with 50% and 95% credible intervals.", left_out)


def plot_trace(posterior: xr.Dataset, var_names: Names = None) -> Figure:
    """Each node's draws in order."""
    names, draws, left_out = _chosen(posterior, var_names, _MOST_PANELS)
    figure, panels = panel_grid(names)
    step = math.ceil(draws.shape[-1] / _MOST_TRACE_POINTS)
    _draw_traces(panels, draws, step)
    thinned = f"One draw in {step:,} is drawn." if step > 1 else ""
    return _finish(figure, draws, f"Value against draw. {thinned}".strip(), left_out)


def plot_density(posterior: xr.Dataset, var_names: Names = None) -> Figure:
    """Each node's density, with one curve per chain. Discrete nodes get bars."""
    names, draws, left_out = _chosen(posterior, var_names, _MOST_PANELS)
    figure, panels = panel_grid(names)
    for panel, chains in zip(panels, draws, strict=True):
        if _mark_if_constant(panel, chains):
            continue
        values = np.unique(chains[~np.isnan(chains)])
        whole = bool(np.all(values == np.round(values)))
        if len(values) <= (_MOST_BARS if whole else min(10, chains.size // 10)):
            _draw_bars(panel, chains, values, whole)
            continue
        _cut_long_tails(panel, chains)
        _draw_curves(panel, chains)
    return _finish(figure, draws, "Posterior density, or probability for discrete nodes.", left_out)


def plot_autocorr(posterior: xr.Dataset, var_names: Names = None) -> Figure:
    """Each node's autocorrelation against the lag, counted in kept draws."""
    names, draws, left_out = _chosen(posterior, var_names, _MOST_PANELS)
    figure, panels = panel_grid(names)
    lags = np.arange(min(_MOST_LAGS + 1, draws.shape[-1]))
    # The autocorrelations of n independent draws are about normal, with variance 1 / n. This holds 95%.
    noise = 1.96 / math.sqrt(draws.shape[-1])
    for panel, chains in zip(panels, draws, strict=True):
        if _mark_if_constant(panel, chains):
            continue
        # ArviZ's plot_autocorr sizes this band by the number of lags, not of draws.
        arviz_draw.hspan(-noise, noise, panel, color="0.88")
        correlations = array_stats.autocorr(chains)[:, lags]
        for chain, correlation, colour in zip(chains, correlations, colours(len(chains)), strict=True):
            heights = correlation if _constant(chain) is None else np.ones(len(lags))
            arviz_draw.line(lags, heights, panel, color=colour, width=1.1)
        panel.set_ylim(min(-0.25, panel.get_ylim()[0]), 1.05)
    caption = "Autocorrelation against lag. Independent draws would stay mostly within the grey band."
    return _finish(figure, draws, caption, left_out)


def _chosen(posterior: xr.Dataset, var_names: Names, most: int) -> tuple[list[str], FloatArray, str]:
    """The names and draws of at most `most` nodes, with NaN for infinity, and a sentence on the rest."""
    nodes = select_nodes(posterior, var_names)
    shown, left_out = fair_share(nodes.variables, most)
    nodes = nodes.take(shown)
    draws = nodes.draws()
    if not draws.size:
        raise ValueError("There are no draws to plot. Name at least one node that has draws in `var_names`.")
    draws[np.isinf(draws)] = np.nan
    return nodes.names, draws, f"{left_out} Choose others with var_names." if left_out else ""


def _chain_labels(draws: FloatArray) -> list[str]:
    return [f"chain {chain + 1}" for chain in range(draws.shape[1])]


def _finish(figure: Figure, draws: FloatArray, *caption: str) -> Figure:
    add_legend(figure, _chain_labels(draws))
    add_caption(figure, *caption)
    return figure


def _draw_traces(panels: list[Axes], draws: FloatArray, step: int) -> None:
    """Have ArviZ draw the traces in our panels. Left to itself, it would open a figure in pyplot."""
    nodes, chains, length = draws.shape
    coords = {"node": np.arange(nodes), "chain": np.arange(chains), "draw": np.arange(1, length + 1, step)}
    data = xr.Dataset({"value": (tuple(coords), draws[..., ::step])}, coords)
    targets = np.empty(nodes, dtype=object)
    targets[:] = panels
    layout = xr.DataTree(xr.Dataset({"plot": ("node", targets)}, {"node": coords["node"]}))
    collection = arviz_plots.PlotCollection(
        data, layout, backend="matplotlib", aes={"color": ["chain"]}, color=colours(chains)
    )
    tree = xr.DataTree.from_dict({"posterior": data})
    visuals: Any = {"title": False, "xlabel": False, "ticklabels": False}
    visuals["trace"] = {"width": 0.6, "alpha": 0.75}
    arviz_plots.plot_trace(tree, plot_collection=collection, sample_dims=["chain", "draw"], visuals=visuals)
    for line in (line for panel in panels for line in panel.lines):
        # The other chains would cover a stuck one.
        if _constant(np.asarray(line.get_ydata())) is not None:
            line.set(zorder=3, linewidth=1.5, alpha=1, marker="." if length == 1 else "")


def _draw_curves(panel: Axes, chains: FloatArray) -> None:
    for chain, colour in zip(chains, colours(len(chains)), strict=True):
        if (stuck := _constant(chain)) is not None:
            # A stuck chain has no density to estimate, and is the very thing that must be seen.
            arviz_draw.vline(stuck, panel, color=colour)
        else:
            # ArviZ's default bandwidth can turn tied draws, such as large counts, into spikes.
            low, high = np.nanquantile(chain, [0.25, 0.75])
            grid, density, _ = array_stats.kde(chain, bw="silverman" if high > low else "scott")
            arviz_draw.line(grid, density, panel, color=colour, width=1.2)
    panel.set_ylim(bottom=0)
    panel.set_yticks([])


def _constant(values: FloatArray) -> float | None:
    """The one value that the draws take, give or take rounding; NaN if they have none."""
    known = values[~np.isnan(values)]
    if not known.size:
        return np.nan
    return float(known[0]) if np.ptp(known) <= 1e-12 * abs(known[0]) else None


def _mark_if_constant(panel: Axes, chains: FloatArray) -> bool:
    value = _constant(chains)
    if value is not None:
        text = "no finite draws" if np.isnan(value) else f"constant at {value:g}"
        panel.text(0.5, 0.5, text, ha="center", va="center", color="0.4", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
    return value is not None


def _draw_bars(panel: Axes, chains: FloatArray, values: FloatArray, whole: bool) -> None:
    width = 0.8 * np.diff(values).min() / len(chains)
    for number, (chain, colour) in enumerate(zip(chains, colours(len(chains)), strict=True)):
        shares = (chain[:, None] == values).mean(axis=0)
        places = values + (number - (len(chains) - 1) / 2) * width
        panel.bar(places, shares, width, color=colour, edgecolor=colour, linewidth=0.4)
    if whole:
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _cut_long_tails(panel: Axes, chains: FloatArray) -> None:
    """Set far outliers to NaN, in place, and say so in the panel.

    A precision's far tail can be a thousand times wider than the bulk, which it would hide.
    """
    low, first, third, high = np.nanquantile(chains, [0.025, 0.25, 0.75, 0.975])
    reach = 6 * (third - first)
    outside = (chains < min(low, first - reach)) | (chains > max(high, third + reach))
    # Never hide much of any one chain: it may have gone its own way.
    if reach > 0 and outside.any() and outside.mean(axis=1).max() < 0.1:
        chains[outside] = np.nan
        note = f"{100 * outside.mean():.2g}% of draws lie further out"
        panel.text(1, 1, note, ha="right", va="top", fontsize=7, color="0.4", transform=panel.transAxes)
