"""Plots of the draws, chain by chain or pooled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import listing
from jagsbridge.report.nodes import Nodes, fair_share
from jagsbridge.report.plots.density import constant_value, draw_density, draw_prior, mark_if_constant
from jagsbridge.report.plots.figures import coloured, colours, finish, panel_grid
from jagsbridge.report.plots.intervals import MOST_ROWS, USUAL_ROWS, draw_intervals

# The most nodes that are drawn by default, and the most when they are named.
ROWS = (USUAL_ROWS, MOST_ROWS)
PANELS = (30, 200)
_MOST_TRACE_POINTS = 5000
_MOST_LAGS = 40
_PRIOR_COLOUR = "#bbbbbb"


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


def plot_intervals(chosen: Shown, sort: bool = False, ax: Axes | None = None) -> Figure:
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
    caption = "Medians, with 50% and 95% credible intervals."
    return draw_intervals(chosen.nodes.take(order).names, series, ax, caption, chosen.left_out)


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
