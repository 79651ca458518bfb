"""Plots of the draws, chain by chain or pooled: intervals, traces, densities, autocorrelations and pairs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import listing
from jagsbridge.report.nodes import Nodes, fair_share
from jagsbridge.report.plots.figures import (
    PLAIN,
    coloured,
    colours,
    finish,
    new_figure,
    panel_grid,
    shorten,
    simplify_axes,
)
from jagsbridge.report.plots.intervals import MOST_ROWS, USUAL_ROWS, Scale, draw_intervals

# The most nodes that are drawn by default, and the most when they are named.
ROWS = (USUAL_ROWS, MOST_ROWS)
PANELS = (30, 200)
PAIRS = (4, 10)
_MOST_PAIRED_POINTS = 3000
_MOST_TRACE_POINTS = 5000
_MOST_LAGS = 40
_PRIOR_COLOUR = "#bbbbbb"
_MOST_BARS = 40
# A value that this share of the draws take, in most chains, is a point mass and not a sampler at rest.
_LEAST_SPIKE = 0.02
# Fewer of a prior's draws in view say only that its density is next to nothing.
_FEWEST_FOR_CURVE = 50
# The view widens to take in a prior that is at most this many times as wide.
_WIDEST_PRIOR = 4


@dataclass(frozen=True, eq=False)
class Shown:
    """The nodes that a figure has room for."""

    nodes: Nodes
    # As (node, chain, draw), with NaN for infinity.
    draws: FloatArray
    # One for each chain. Pooled chains have an empty one.
    labels: list[str]
    left_out: str

    @property
    def legend(self) -> dict[str, str]:
        return coloured(self.labels) if any(self.labels) else {}


def shown(nodes: Nodes, most: int, combined: bool = False, hidden: Sequence[str] = ()) -> Shown:
    """Choose at most `most` of the nodes, leaving out the `hidden` variables, and read their draws."""
    others = nodes.without(hidden) if hidden else nodes
    positions, left_out = fair_share(others.variables, most)
    if hidden:
        left_out = f"{left_out} The latent states {listing(hidden)} are left out.".strip()
    nodes = others.take(positions)
    draws = nodes.draws()
    if not draws.size:
        raise ValueError("There are no draws to plot. Name at least one node that has draws in `var_names`.")
    draws[np.isinf(draws)] = np.nan
    labels = [""] if combined else [f"chain {chain + 1}" for chain in range(draws.shape[1])]
    draws = draws.reshape(len(draws), len(labels), -1)
    return Shown(nodes, draws, labels, f"{left_out} Choose others with var_names." if left_out else "")


def plot_intervals(
    chosen: Shown,
    sort: bool = False,
    ax: Axes | None = None,
    scale: Scale | None = None,
    has_caption: bool = True,
) -> Figure:
    """Plot each node's median and its 50% and 95% intervals."""
    draws = chosen.draws.copy()
    order = np.arange(len(chosen.draws))
    draws[np.isnan(draws).all(axis=-1)] = np.inf  # a chain with nothing to show; drawn as a gap
    with np.errstate(invalid="ignore"):
        points = np.nanquantile(draws, [0.5, 0.025, 0.975, 0.25, 0.75], axis=-1)
        if sort:
            # Each variable has a scale of its own, unless all share the user's panel.
            panels = pd.factorize(np.array(chosen.nodes.variables))[0] * (ax is None)
            order = np.lexsort([np.nanmedian(draws, axis=(1, 2)), panels])
    series = dict(zip(chosen.labels, points[:, order].transpose(2, 1, 0), strict=True))
    caption = ("Medians, with 50% and 95% credible intervals.", chosen.left_out) if has_caption else ()
    return draw_intervals(chosen.nodes.take(order).names, series, ax, *caption, scale=scale)


def plot_trace(chosen: Shown, ax: Axes | None = None) -> Figure:
    """Plot each node's draws in order."""
    panels = panel_grid(chosen.nodes.names, ax)
    length = chosen.draws.shape[-1]
    step = math.ceil(length / _MOST_TRACE_POINTS)
    numbers = np.arange(1, length + 1, step)
    for panel, chains in zip(panels, chosen.draws, strict=True):
        for chain, colour in zip(chains[:, ::step], colours(len(chains)), strict=True):
            [line] = panel.plot(numbers, chain, color=colour, linewidth=0.6, alpha=0.75)
            if constant_value(chain) is not None:
                # The other chains would cover a stuck one.
                line.set(zorder=3, linewidth=1.5, alpha=1, marker="." if length == 1 else "")
    thinned = f" One draw in {step:,} is drawn." if step > 1 else ""
    return finish(panels[0], ax, chosen.legend, f"Value against draw.{thinned}", chosen.left_out)


def plot_density(
    chosen: Shown, priors: Mapping[str, FloatArray] | None = None, ax: Axes | None = None
) -> Figure:
    """Plot each node's density, in front of that of any draws from its prior. Discrete nodes get bars."""
    panels = panel_grid(chosen.nodes.names, ax)
    for panel, name, chains in zip(panels, chosen.nodes.names, chosen.draws, strict=True):
        if not mark_if_constant(panel, chains):
            draw_density(panel, chains.copy())
            if priors and name in priors:
                draw_prior(panel, priors[name], chains, _PRIOR_COLOUR)
    legend = chosen.legend
    caption = "Posterior density, or probability for discrete nodes."
    if priors:
        legend = (legend or coloured(["posterior"])) | {"prior": _PRIOR_COLOUR}
        caption += " A vague prior lies flat along the bottom."
    return finish(panels[0], ax, legend, caption, chosen.left_out)


def plot_autocorr(chosen: Shown, ax: Axes | None = None) -> Figure:
    """Plot each node's autocorrelation against the lag, counted in draws after thinning."""
    from arviz_stats.base import array_stats

    panels = panel_grid(chosen.nodes.names, ax)
    length = chosen.draws.shape[-1]
    lags = np.arange(min(_MOST_LAGS + 1, length))
    # The autocorrelations of n independent draws are about normal, with variance 1 / n. This holds 95%.
    noise = 1.96 / math.sqrt(length)
    for panel, chains in zip(panels, chosen.draws, strict=True):
        if mark_if_constant(panel, chains):
            continue
        # ArviZ's plot_autocorr sizes this band by the number of lags, not of draws.
        panel.axhspan(-noise, noise, color="0.88")
        correlations = array_stats.autocorr(chains)[:, lags]
        for chain, correlation, colour in zip(chains, correlations, colours(len(chains)), strict=True):
            values = correlation if constant_value(chain) is None else np.ones(len(lags))
            panel.plot(lags, values, color=colour, linewidth=1.1)
        panel.set_ylim(min(-0.25, panel.get_ylim()[0]), 1.05)
    caption = "Autocorrelation against lag. Independent draws would stay mostly within the grey band."
    return finish(panels[0], ax, chosen.legend, caption, chosen.left_out)


def plot_pairs(chosen: Shown) -> Figure:
    """Plot each node's draws against those of every other."""
    names = chosen.nodes.names
    if len(names) < 2:
        raise ValueError(f"A plot of pairs needs two or more nodes, but has only {names[0]}. Name others.")
    side = len(names) - 1
    figure = new_figure(max(5, 1.9 * side + 1), max(5, 1.9 * side + 1.4))
    grid = figure.add_gridspec(side, side)
    draws = chosen.draws[..., :: math.ceil(chosen.draws[0].size / _MOST_PAIRED_POINTS)]
    # In a random order, so that the last chain does not hide the others.
    order = np.random.default_rng(0).permutation(draws[0].size)
    shades = to_rgba_array(colours(draws.shape[1])).repeat(draws.shape[2], axis=0)[order]
    points = draws.reshape(len(names), -1)[:, order]
    for across, up in combinations(range(len(names)), 2):
        panel = figure.add_subplot(grid[up - 1, across])
        panel.scatter(points[across], points[up], 5, shades, alpha=0.5, linewidths=0, rasterized=True)
        simplify_axes(panel)
        if up == side:
            panel.set_xlabel(shorten(names[across], 24), **PLAIN)
        if across == 0:
            panel.set_ylabel(shorten(names[up], 24), **PLAIN)
    caption = "A line is a ridge, a wedge is a funnel, and separate clouds are modes."
    return finish(panel, None, chosen.legend, caption, chosen.left_out)


def draw_density(panel: Axes, chains: FloatArray) -> None:
    """Draw each chain's density, as a curve or as bars. The draws that it leaves out are set to NaN."""
    if (values := _few_values(chains)) is not None:
        _draw_bars(panel, chains, values)
        return
    spikes = _spikes(chains)
    shares = [(chains == spike).mean() for spike in spikes]
    chains[np.isin(chains, spikes)] = np.nan
    _cut_long_tails(panel, chains)
    for chain, colour in zip(chains, colours(len(chains)), strict=True):
        if (stuck := constant_value(chain)) is not None:
            # A stuck chain has no density to estimate, and is the very thing that must be seen.
            panel.axvline(stuck, color=colour, linestyle="--")
        else:
            panel.plot(*_curve(chain[~np.isnan(chain)], len(chain)), color=colour, linewidth=1.2)
    for spike, share in zip(spikes, shares, strict=True):
        panel.axvline(spike, 0, 0.85, color="black", linewidth=2)
        note = f"{share:.0%} at {spike + 0:g}"
        side = "left" if spike < np.nanmean(chains) else "right"
        panel.text(spike, 0.87, note, ha=side, fontsize=8, transform=panel.get_xaxis_transform())
    panel.set_ylim(0, panel.get_ylim()[1] * (1.2 if len(spikes) else 1))
    panel.set_yticks([])


def draw_prior(panel: Axes, prior: FloatArray, posterior: FloatArray, colour: str) -> None:
    """Draw the prior's density behind the posterior's, on the same scale."""
    (low, high) = panel.get_xlim()
    (_, top) = panel.get_ylim()
    finite = prior[np.isfinite(prior)]
    if len(finite):
        ends = np.quantile(finite, [0.005, 0.995])
        if max(high, ends[1]) - min(low, ends[0]) <= _WIDEST_PRIOR * (high - low):
            low, high = min(low, ends[0]), max(high, ends[1])
    in_view = finite[(finite >= low) & (finite <= high)]
    if (few := _few_values(posterior)) is not None:
        values, counts = np.unique(in_view, return_counts=True)
        width = 0.9 * np.diff(np.union1d(values, few)).min()
        panel.bar(values, counts / len(prior), width, color=colour, zorder=0)
        return
    in_view = in_view[~np.isin(in_view, _spikes(posterior))]
    if len(in_view) < _FEWEST_FOR_CURVE or constant_value(in_view) is not None:
        grid = np.array([low, high])
        density = np.full(2, len(in_view) / len(prior) / (high - low))
    else:
        grid, density = _curve(in_view, len(prior))
    panel.fill_between(grid, density, color=colour, alpha=0.6, linewidth=2, zorder=0)
    panel.set(xlim=(low, high), ylim=(0, np.clip(1.05 * density.max(), top, 2 * top)))


def _few_values(chains: FloatArray) -> FloatArray | None:
    """The distinct values if they are few enough for bars, or else None."""
    values = np.unique(chains[~np.isnan(chains)])
    most = min(10, chains.size // 10) if (values % 1).any() else _MOST_BARS
    return values if len(values) <= most else None


def _spikes(chains: FloatArray) -> FloatArray:
    """The values that have a probability of their own, as 0 has in a spike-and-slab."""
    values, counts = np.unique(chains[~np.isnan(chains)], return_counts=True)
    padded = np.pad(counts, 1)
    beside = np.maximum(padded[2:], padded[:-2])
    common = values[(counts >= max(5, _LEAST_SPIKE * chains.size)) & (counts > 10 * beside)]
    return common[[(chains == value).any(axis=1).mean() > 0.5 for value in common]]


def _curve(draws: FloatArray, n_all: int) -> tuple[FloatArray, FloatArray]:
    """Points of the density of these draws, whose area is their share of `n_all`."""
    from arviz_stats.base import array_stats

    # ArviZ's default bandwidth can turn tied draws, such as large counts, into spikes.
    low, high = np.quantile(draws, [0.25, 0.75])
    grid, density, _ = array_stats.kde(draws, bw="silverman" if high > low else "scott")
    return grid, density * len(draws) / n_all


def constant_value(values: FloatArray) -> float | None:
    """The one value that the draws take, to within rounding. None if they vary, and NaN if all are NaN."""
    known = values[~np.isnan(values)]
    if not known.size:
        return np.nan
    return float(known[0]) if np.ptp(known) <= 1e-12 * abs(known[0]) else None


def mark_if_constant(panel: Axes, chains: FloatArray) -> bool:
    """Say so in the panel if the draws are constant, and return whether they are."""
    value = constant_value(chains)
    if value is not None:
        text = "no finite draws" if np.isnan(value) else f"constant at {value:g}"
        panel.text(0.5, 0.5, text, ha="center", va="center", color="0.4", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
    return value is not None


def _draw_bars(panel: Axes, chains: FloatArray, values: FloatArray) -> None:
    width = 0.8 * np.diff(values).min() / len(chains)
    for number, (chain, colour) in enumerate(zip(chains, colours(len(chains)), strict=True)):
        shares = (chain[:, None] == values).mean(axis=0)
        places = values + (number - (len(chains) - 1) / 2) * width
        panel.bar(places, shares, width, color=colour, edgecolor=colour, linewidth=0.4)
    if not (values % 1).any():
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
