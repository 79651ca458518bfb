"""What every plot shares: a figure outside pyplot, plain-text labels and colours."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# For any text that may hold a user's labels, in which `$` and `_` are not TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class NotebookFigure(Figure):
    """A figure that pyplot does not know of, so it needs no display and no closing."""

    def _repr_png_(self) -> bytes:
        # IPython can show a plain Figure only once pyplot has started its inline back end.
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def new_figure(width: float, height: float) -> Figure:
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def panel_grid(titles: Sequence[str], columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with one titled panel for each of `titles`."""
    if columns is None:
        columns = len(titles) if len(titles) <= 3 else min(5, math.ceil(math.sqrt(len(titles))))
    rows = math.ceil(len(titles) / columns)
    figure = new_figure(max(6.5, 2.7 * columns + 2), 1.7 * rows + 1.9)
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[position]) for position in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        # A fixed height spares matplotlib from measuring every tick label to place the title.
        panel.set_title(shorten(title), fontsize=10, y=1.0, **PLAIN)
        tidy(panel)
    return figure, panels


def tidy(panel: Axes) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)
    panel.locator_params(nbins=5)


def shorten(label: str, most: int = 32) -> str:
    """The label in at most `most` characters, cut from the middle, since labels differ at their ends."""
    return label if len(label) <= most else f"{label[: most // 2]}…{label[-(most // 2 - 1) :]}"


def colours(count: int) -> list[str]:
    cycle = rcParams["axes.prop_cycle"].by_key().get("color", [])
    chosen = cycle[:count] if count <= len(cycle) else colormaps["turbo"](np.linspace(0.05, 0.95, count))
    return [to_hex(colour) for colour in chosen]


def add_legend(figure: Figure, labels: Sequence[str], shades: Sequence[str] | None = None) -> None:
    handles = [Line2D([], [], color=shade, linewidth=2) for shade in shades or colours(len(labels))]
    texts = [shorten(label) for label in labels]
    columns = max(1, int(figure.get_figwidth() / (0.6 + 0.075 * max(map(len, texts)))))
    # The entries are named afterwards, because matplotlib may skip those that start with `_`.
    legend = figure.legend(
        handles, ["-"] * len(texts), loc="outside upper center", ncols=columns, frameon=False, fontsize=9
    )
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, **PLAIN)


def add_caption(figure: Figure, *sentences: str) -> None:
    width = int(figure.get_figwidth() * 14)
    lines = [textwrap.fill(sentence, width) for sentence in sentences if sentence]
    figure.supxlabel("\n".join(lines), fontsize=9, **PLAIN)
