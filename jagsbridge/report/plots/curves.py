"""A node against a covariate or against time: a line within a band."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jagsbridge.model.labels import label_text, label_texts
from jagsbridge.report.plots import figures
from jagsbridge.report.plots.figures import FIRST_COLOUR, PLAIN, finish, label_ticks, one_panel, panel_grid
from jagsbridge.report.series import Series

_MOST_IN_LEGEND = 24


def _positions(panel: Axes, labels: pd.Index) -> np.ndarray:
    """Set up the x axis and return the labels' positions: numbers and dates as such, others evenly."""
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    labels = labels.infer_objects()
    if isinstance(labels, pd.DatetimeIndex):
        panel.xaxis.set_major_locator(locator := AutoDateLocator())
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return np.asarray(labels.tz_localize(None))
    if labels.dtype.kind in "fiu":
        is_whole = not (labels.to_numpy() % 1).any()
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=is_whole, steps=[1, 2, 5, 10]))
        return np.asarray(labels, dtype=float)
    label_ticks(panel, np.arange(len(labels)), label_texts(labels))
    return np.arange(len(labels))


def plot_effect(table: pd.DataFrame, node: str, is_continuous: bool, caption: str, ax: Axes | None) -> Figure:
    """Plot an `Effect.table`, as lines within bands if `is_continuous`, and else as points with intervals."""
    along, *by = table.columns[:-3]
    panel = one_panel(ax)
    curves = {"": table}
    if by:
        groups = table.groupby(by[0], sort=False, observed=True)
        curves = {f"{by[0]} = {_short(value)}": rows for value, rows in groups}
    legend = figures.coloured(list(curves))
    for number, (label, rows) in enumerate(curves.items()):
        colour = legend[label]
        mean, lower, upper = rows.iloc[:, -3:].to_numpy().T
        if is_continuous:
            x = _positions(panel, pd.Index(rows[along]))
            order = x.argsort()
            panel.fill_between(x[order], lower[order], upper[order], color=colour, alpha=0.2, linewidth=0)
            panel.plot(x[order], mean[order], color=colour)
        else:
            x = np.arange(len(rows)) + 0.5 * (number - (len(curves) - 1) / 2) / len(curves)
            panel.vlines(x, lower, upper, color=colour)
            panel.plot(x, mean, "o", color=colour)
            label_ticks(panel, np.arange(len(rows)), label_texts(pd.Index(rows[along])))
            panel.set_xlim(-0.5, len(rows) - 0.5)
    panel.set_xlabel(along, **PLAIN)
    panel.set_ylabel(node, **PLAIN)
    return finish(panel, ax, legend if by and len(legend) <= _MOST_IN_LEGEND else {}, caption)


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) and not value.is_integer() else label_text(value)


def plot_series(series: Series, ax: Axes | None) -> Figure:
    """Plot each series as its median within 50% and 95% ribbons, with any data as points."""
    panels = [one_panel(ax)] if len(series.titles) == 1 else panel_grid(series.titles, ax)
    for panel, ribbons, points in zip(panels, series.quantiles, series.points, strict=True):
        x = _positions(panel, series.times)
        order = x.argsort()
        lowest, low, median, high, highest = ribbons[order].T
        panel.fill_between(x[order], lowest, highest, color=FIRST_COLOUR, alpha=0.2, linewidth=0)
        panel.fill_between(x[order], low, high, color=FIRST_COLOUR, alpha=0.3, linewidth=0)
        panel.plot(x[order], median, color=FIRST_COLOUR)
        size = 4 if len(panels) == 1 and points.size < 300 else 2
        panel.plot(np.tile(x, len(points)), points.ravel(), "o", color="black", markersize=size)
    if len(panels) == 1:
        panels[0].set_ylabel(series.titles[0], **PLAIN)
        panels[0].set_xlabel(series.times.name, **PLAIN)
    ribbon = f"{series.node}, predicted" if series.is_predictive else series.node
    legend = {ribbon: FIRST_COLOUR, series.observed: "black"} if series.observed else {}
    kind = "predictive" if series.is_predictive else "credible"
    caption = f"Medians against {series.times.name}, with 50% and 95% {kind} intervals."
    return finish(panels[0], ax, legend, caption, series.left_out)
