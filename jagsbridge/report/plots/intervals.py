"""Rows of intervals, one colour per series: chains, methods or priors."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from jagsbridge.arrays import FloatArray
from jagsbridge.report.nodes import fair_share
from jagsbridge.report.plots import figures

# The most nodes that are drawn by default, and the most when they are named.
USUAL_ROWS = 60
MOST_ROWS = 1000
_AXIS_INCHES = 0.35
_COLUMN_INCHES = 9.0


@dataclass(frozen=True)
class Scale:
    """The horizontal axis of intervals."""

    is_log: bool = False
    # Where to draw a line. By default it is at no effect, 0 or 1, if that is in view.
    reference: float | None = None


def draw_intervals(
    names: Sequence[str],
    series: Mapping[str, FloatArray],
    ax: Axes | None,
    *caption: str,
    scale: Scale | None = None,
) -> Figure:
    """Draw a row of intervals for each node, in a panel for each variable, or all in `ax`.

    A series has one row per name: a point, then the two ends of each interval from the widest inwards.
    """
    if not names:
        raise ValueError("There are no nodes to plot.")
    scale = scale or Scale()
    if (
        scale.is_log
        and (negative := np.any([(own <= 0).any(axis=1) for own in series.values()], axis=0)).any()
    ):
        raise ValueError(
            f"{names[int(negative.argmax())]} reaches 0 or below, so it has no place on a log axis. "
            'Plot a ratio, such as derive(ratio="exp(b)").'
        )
    variables = [re.sub(r"\[.*\]$", "", name) for name in names]
    shown, left_out = fair_share(variables, MOST_ROWS)
    legend = figures.coloured(list(series)) if any(series) else {}
    if ax is not None:
        _draw_rows(ax, [names[i] for i in shown], [values[shown] for values in series.values()], scale)
        return figures.finish(ax, ax, legend)
    row_inches = min(0.6, max(0.22, 0.08 * len(series) + 0.04))
    runs: list[list[int]] = []
    for _, group in itertools.groupby(shown, variables.__getitem__):
        rows = list(group)
        n_panels = math.ceil(len(rows) * row_inches / _COLUMN_INCHES)
        runs += [run.tolist() for run in np.array_split(rows, n_panels)]
    columns = _in_columns(runs, row_inches)
    heights = [[len(run) * row_inches for run in column] for column in columns]
    tallest = max(sum(column) + _AXIS_INCHES * len(column) for column in heights)
    figure = figures.new_figure(2.5 + 4 * len(columns), tallest + 1.2)
    grid = figure.add_gridspec(1, len(columns))
    scales: dict[str, Axes] = {}
    for place, (column, ratios) in enumerate(zip(columns, heights, strict=True)):
        # A short column ends in a blank cell, so that its rows are not stretched.
        spare = tallest - sum(ratios) - _AXIS_INCHES * len(ratios)
        if spare > _AXIS_INCHES:
            ratios.append(spare)
        cells = grid[place].subgridspec(len(ratios), 1, height_ratios=ratios, hspace=0)
        for cell, run in enumerate(column):
            panel = figure.add_subplot(cells[cell], sharex=scales.get(variables[run[0]]))
            scales[variables[run[0]]] = panel
            figures.simplify_axes(panel)
            _draw_rows(panel, [names[i] for i in run], [values[run] for values in series.values()], scale)
    return figures.finish(figure.axes[0], None, legend, *caption, left_out)


def draw_tables(tables: Mapping[str, pd.DataFrame], caption: str, ax: Axes | None) -> Figure:
    """Draw intervals from tables of (point, low, high) by node. A node may be absent from some tables."""
    names = list(dict.fromkeys(name for table in tables.values() for name in table.index))
    series = {label: table.reindex(names).to_numpy(dtype=float) for label, table in tables.items()}
    return draw_intervals(names, series, ax, caption)


def _in_columns(runs: list[list[int]], row_inches: float) -> list[list[list[int]]]:
    """The runs of rows, in order, shared among up to three columns of about equal height."""
    inches = np.array([len(run) * row_inches + _AXIS_INCHES for run in runs])
    count = min(3, math.ceil(inches.sum() / _COLUMN_INCHES))
    places = ((inches.cumsum() - inches / 2) / inches.sum() * count).astype(int)
    return [[runs[i] for i in np.flatnonzero(places == place)] for place in np.unique(places)]


def _draw_rows(panel: Axes, names: list[str], series: list[FloatArray], scale: Scale) -> None:
    rows = np.arange(len(names))
    shifts = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.75 / len(series)
    for values, shift, colour in zip(series, shifts, figures.colours(len(series)), strict=True):
        values = np.where(np.isfinite(values), values, np.nan)
        heights = rows + shift
        for level in range(values.shape[1] // 2):
            # One line for all rows, broken by NaN, draws far faster than a line for each.
            ends = np.column_stack([values[:, 1 + 2 * level : 3 + 2 * level], np.full(len(rows), np.nan)])
            panel.plot(ends.ravel(), heights.repeat(3), color=colour, linewidth=1.1 + 1.5 * level)
        panel.scatter(values[:, 0], heights, 14, "white", edgecolors=colour, zorder=3)
    if scale.is_log:
        panel.set_xscale("log")
    low, high = panel.get_xlim()
    reference = float(scale.is_log) if scale.reference is None else scale.reference
    if scale.reference is not None or low < reference < high:
        panel.axvline(reference, color="0.6", linewidth=0.8, zorder=1)
    if scale.is_log:
        low, high = panel.get_xlim()
        steps = (1,) if high > 1000 * low else (1, 2, 5)
        panel.xaxis.set_major_locator(LogLocator(subs=steps) if high > 5 * low else MaxNLocator(5))
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
    panel.set_yticks(rows, [figures.shorten(name) for name in names], fontsize=9, **figures.PLAIN)
    panel.set_ylim(len(names) - 0.5, -0.5)
