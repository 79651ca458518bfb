"""What every plot shares: its figure, plain-text labels and colours."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, get_backend, pyplot, rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jagsbridge.model.labels import label_texts

# For any text that may hold a user's labels, in which `$` and `_` are not TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
FIRST_COLOUR = "C0"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_MOST_TICKS = 25


class _Figure(Figure):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        # A notebook shows a cell's last value, and then each figure that is still open.
        if "inline" in get_backend():
            pyplot.close(self)
        return {}


def new_figure(width: float, height: float) -> Figure:
    return pyplot.figure(figsize=(width, height), layout="constrained", FigureClass=_Figure)


def figure_of(panel: Axes) -> Figure:
    figure = panel.get_figure(root=True)
    assert figure is not None
    return figure


def one_panel(ax: Axes | None) -> Axes:
    """The panel `ax`, or if that is None, the panel of a new figure."""
    if ax is not None:
        return ax
    panel = new_figure(6.5, 4.3).add_subplot()
    panel.spines[["top", "right"]].set_visible(False)
    return panel


def panel_grid(titles: Sequence[str], ax: Axes | None = None, columns: int | None = None) -> list[Axes]:
    """A titled panel for each of `titles`: those of a new figure, or the user's one."""
    if ax is not None and len(titles) > 1:
        raise ValueError(
            f"`ax` is one panel, but this plot has {len(titles)}. Name one node, or leave `ax` out."
        )
    if ax is not None:
        ax.set_title(shorten(titles[0]), **PLAIN)
        return [ax]
    if columns is None:
        columns = len(titles) if len(titles) <= 3 else min(5, math.ceil(math.sqrt(len(titles))))
    rows = math.ceil(len(titles) / columns)
    figure = new_figure(max(6.5, 2.7 * columns + 2), 1.7 * rows + 1.9)
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[position]) for position in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        # A fixed height spares matplotlib from measuring every tick label to place the title.
        panel.set_title(shorten(title), fontsize=10, y=1.0, **PLAIN)
        simplify_axes(panel)
    return panels


def simplify_axes(panel: Axes) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)
    panel.locator_params(nbins=5)


def shorten(label: str, most: int = 32) -> str:
    """The label in at most `most` characters, cut from the middle, since labels differ at their ends."""
    return label if len(label) <= most else f"{label[: most // 2]}…{label[-(most // 2 - 1) :]}"


def colours(count: int) -> list[str]:
    """Return distinct colours: those of the user's own style if they have set one."""
    is_default = rcParams["axes.prop_cycle"] == rcParamsDefault["axes.prop_cycle"]
    cycle = _COLOURS if is_default else rcParams["axes.prop_cycle"].by_key().get("color", [])
    chosen = cycle[:count] if count <= len(cycle) else colormaps["viridis"](np.linspace(0, 0.9, count))
    return [to_hex(colour) for colour in chosen]


def finish(panel: Axes, ax: Axes | None, legend: Mapping[str, str], *caption: str) -> Figure:
    """Add the legend, and the caption unless the figure is the user's own, and return the figure."""
    figure = figure_of(panel)
    if legend:
        _add_legend(figure, ax, legend)
    if ax is None and any(caption):
        width = int(figure.get_figwidth() * 14)
        lines = [textwrap.fill(sentence, width) for sentence in caption if sentence]
        figure.supxlabel("\n".join(lines), fontsize=9, **PLAIN)
    return figure


def _add_legend(figure: Figure, ax: Axes | None, shades: Mapping[str, str]) -> None:
    handles = [Line2D([], [], color=shade, linewidth=2) for shade in shades.values()]
    texts = [shorten(label) for label in shades]
    columns = max(1, int(figure.get_figwidth() / (0.6 + 0.075 * max(map(len, texts)))))
    # The entries are named afterwards, because matplotlib may skip those that start with `_`.
    blanks = ["-"] * len(texts)
    style = dict[str, Any](frameon=False, fontsize=9)
    if ax is None:
        legend = figure.legend(handles, blanks, loc="outside upper center", ncols=columns, **style)
    else:
        legend = ax.legend(handles, blanks, **style)
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, **PLAIN)


def coloured(labels: Sequence[str]) -> dict[str, str]:
    return dict(zip(labels, colours(len(labels)), strict=True))


def positions_of(panel: Axes, labels: pd.Index) -> np.ndarray:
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


def label_ticks(panel: Axes, positions: np.ndarray, texts: Sequence[str]) -> None:
    """Name the positions on the horizontal axis, or as many as there is room for."""
    step = math.ceil(len(texts) / _MOST_TICKS)
    shown = [shorten(text, 20) for text in texts[::step]]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, shown)) * len(shown) > 45 else {}
    panel.set_xticks(positions[::step], shown, **slant, **PLAIN)
