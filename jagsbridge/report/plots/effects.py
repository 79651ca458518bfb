"""The plot of an effect: lines within bands or points with intervals, in front of the data."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jagsbridge.model.labels import label_text, label_texts
from jagsbridge.report.plots import figures
from jagsbridge.report.plots.figures import PLAIN, label_ticks, positions_of

_MOST_IN_LEGEND = 24
_MOST_PANELS = 30
_MOST_POINTS = 2000


@dataclass(frozen=True, kw_only=True)
class EffectPlot:
    table: pd.DataFrame
    # Each observation's `place` on the horizontal axis, its `curve` and its `value`.
    observed: pd.DataFrame
    is_continuous: bool
    # Whether a place is the number of a row of the curve, and not the covariate's own value.
    is_by_position: bool
    xlabel: str
    ylabel: str


def plot_effect(effect: EffectPlot, panels: bool | None, caption: str, ax: Axes | None) -> Figure:
    """Plot each curve in its own colour, and by default in its own panel if the bands would overlap."""
    _, *by = effect.table.columns[:-3]
    curves = {"": effect.table}
    if by:
        groups = effect.table.groupby(by[0], sort=False, observed=True)
        curves = {f"{by[0]} = {_short(value)}": rows for value, rows in groups}
    if panels is None:
        panels = (
            ax is None
            and effect.is_continuous
            and len(curves) <= _MOST_PANELS
            and _overlap(list(curves.values()))
        )
    is_apart = panels and len(curves) > 1
    grid = figures.panel_grid(list(curves), ax) if is_apart else [figures.one_panel(ax)] * len(curves)
    legend = dict.fromkeys(curves, figures.colours(1)[0]) if is_apart else figures.coloured(list(curves))
    observed = effect.observed.sample(min(len(effect.observed), _MOST_POINTS), random_state=0)
    for number, (panel, (label, rows)) in enumerate(zip(grid, curves.items(), strict=True)):
        shift = 0 if is_apart else 0.6 * (number - (len(curves) - 1) / 2) / len(curves)
        _draw(panel, effect, rows, observed[observed["curve"] == number], legend[label], shift)
    columns = (
        {panel: spec.colspan.start for panel in grid if (spec := panel.get_subplotspec())} if is_apart else {}
    )
    for panel in dict.fromkeys(grid):
        if panel is not grid[0]:
            panel.sharey(grid[0])
        panel.set_xlabel(effect.xlabel, **PLAIN)
        panel.set_ylabel("" if columns.get(panel) else effect.ylabel, **PLAIN)
    grid[0].autoscale(axis="y")
    if caption and len(observed):
        some = f"{len(observed):,} of " if len(observed) < len(effect.observed) else ""
        caption += f" Dots are {some}the observations of {observed.index.name}, each at its own covariates."
    has_legend = by and not is_apart and len(legend) <= _MOST_IN_LEGEND
    return figures.finish(grid[0], ax, legend if has_legend else {}, caption)


def _overlap(curves: list[pd.DataFrame]) -> bool:
    """Whether two of the bands overlap along most of their length."""
    bands = [rows.iloc[:, -2:].to_numpy() for rows in curves]
    shares = (
        ((one[:, 0] < other[:, 1]) & (other[:, 0] < one[:, 1])).mean()
        for one, other in combinations(bands, 2)
    )
    return any(share > 0.5 for share in shares)


def _draw(
    panel: Axes, effect: EffectPlot, rows: pd.DataFrame, observed: pd.DataFrame, colour: str, shift: float
) -> None:
    labels = pd.Index(rows.iloc[:, 0])
    mean, lower, upper = rows.iloc[:, -3:].to_numpy().T
    if effect.is_continuous:
        x = positions_of(panel, labels)
        order = x.argsort()
        panel.fill_between(x[order], lower[order], upper[order], color=colour, alpha=0.2, linewidth=0)
        panel.plot(x[order], mean[order], color=colour)
    else:
        x = np.arange(len(rows)) + shift
        panel.vlines(x, lower, upper, color=colour, linewidth=2)
        panel.plot(x, mean, "o", color=colour)
        label_ticks(panel, np.arange(len(rows)), label_texts(labels))
        panel.set_xlim(-0.5, len(rows) - 0.5)
    if len(observed):
        places = observed["place"].to_numpy()
        places = x[places.astype(int)] if effect.is_by_position else places
        if not effect.is_continuous:
            places = places + np.random.default_rng(0).uniform(-0.08, 0.08, len(places))
        panel.scatter(places, observed["value"], 12, colour, alpha=0.4, linewidths=0, zorder=0.5)


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) and not value.is_integer() else label_text(value)
