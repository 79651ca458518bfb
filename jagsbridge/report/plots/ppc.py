"""The posterior predictive check: the data beside data sets that the fitted model would produce."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.errors import DataError, ModelError, listing
from jagsbridge.model.labels import label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Grid, Requests
from jagsbridge.posterior.draws import Sample, flat
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.prediction.responses import Response
from jagsbridge.prediction.simulate import outcomes_of, replicates
from jagsbridge.report.plots import against
from jagsbridge.report.plots.figures import (
    PLAIN,
    colours,
    figure_of,
    finish,
    label_ticks,
    one_panel,
    panel_grid,
)

_MOST_VARIABLES = 6
# Beyond this many, the categories of a table share one pair of panels.
_MOST_CATEGORIES = 6
_MOST_POINTS = 3000
_FEWEST_REPLICATES, _MOST_REPLICATES, _MOST_CELLS = 200, 1000, 4_000_000

# A title, and two functions that each draw in a panel with a colour.
type Pair = tuple[str, Callable[..., None], Callable[..., None]]


def plot_ppc(model: Model, sample: Sample, requests: Requests, rng: Generator) -> Figure:
    """Two panels for each response, or each of its categories, that suit its kind of data."""
    if strays := [name for name in requests if name not in model.responses]:
        raise ModelError(
            f"`{strays[0]}` is not an observed variable. These are: {listing(outcomes_of(model), 10)}."
        )
    names = list(requests)[:_MOST_VARIABLES]
    n_cells = sum(model.data[name].values.size for name in names)
    few = sample.thinned_to(int(np.clip(_MOST_CELLS // n_cells, _FEWEST_REPLICATES, _MOST_REPLICATES)))
    drawn = replicates(model, few, {name: [""] for name in names}, rng)
    pairs, checked = [], set()
    for name in names:
        is_wanted = Grid.of(model, name, model.shapes[name]).mask(requests[name]).ravel()
        values = flat(drawn[public_name(name)].values).reshape(len(few), -1)
        for pair in _pairs(
            Response(model, name), np.where(np.isfinite(values), values, np.nan), is_wanted, rng
        ):
            pairs.append(pair)
            checked.add(name)
    if not pairs:
        raise DataError("There is nothing to check: no variable has both observed values and predictions.")
    panels, [colour] = panel_grid([title for title, _, _ in pairs for _ in range(2)], columns=2), colours(1)
    figure_of(panels[0]).set_size_inches(9.5, 2.5 * len(pairs) + 1.2)
    for panel, draw in zip(panels, (draw for _, *both in pairs for draw in both), strict=True):
        draw(panel, colour=colour)
    hidden = [name for name in requests if name not in checked]
    left_out = f"Left out: {listing(hidden)}. Choose others with var_names." if hidden else ""
    caption = "Vertical lines are 95% predictive intervals. Missing values are not compared."
    return finish(panels[0], None, {"observed": "black", "predicted": colour}, caption, left_out)


def _pairs(response: Response, drawn: FloatArray, is_wanted: BoolArray, rng: Generator) -> Iterator[Pair]:
    """`drawn` is (draw, cell)."""
    name, censoring = response.name, response.censoring
    data = np.where(response.is_recorded, response.graph.known[name][0], np.nan)
    comparable = censoring.uncensored(drawn, rng) if censoring else drawn
    both = is_wanted & np.isfinite(data) & ~np.isnan(comparable).all(axis=0)
    if response.trials is not None:
        both &= response.trials > 0
    if not both.any():
        return
    if response.categories:
        yield from _of_categories(response, np.where(both, drawn, np.nan), np.where(both, data, np.nan))
        return
    scale = 1 if response.trials is None else response.trials[both]
    sets: dict[str, Any] = {"replicates": comparable[:, both] / scale, "data": data[both] / scale}
    whole: Callable[..., None] = partial(against.draw_distribution, **sets)
    if censoring and censoring.is_only_on_the_right:
        (times, is_event), rows = censoring.follow_up(drawn, rng), is_wanted[censoring.cells]
        whole = partial(against.draw_survival, times=times[:, rows], is_event=is_event[:, rows])
    title = name if response.trials is None else f"{name}, as a share of its trials"
    yield title, whole, partial(against.draw_observations, **sets)


def _of_categories(response: Response, drawn: FloatArray, data: FloatArray) -> Iterator[Pair]:
    """Almost any model gets the number of 0s and 1s right, so they are totalled by row and by column."""
    name, shape, categories = response.name, response.model.shapes[response.name], response.categories
    if len(shape) < 2 or len(categories) > _MOST_CATEGORIES:
        counts = partial(_draw_counts, replicates=drawn, data=data, categories=categories)
        is_seen = ~np.isnan(data)
        yield (
            name,
            counts,
            partial(
                _draw_bins, replicates=drawn[:, is_seen], data=data[is_seen], is_binary=response.is_binary
            ),
        )
        return
    labeller, last = Labeller(response.model), len(shape) - 1
    row_dim, _ = labeller.coordinate(name, 0, np.arange(shape[0]))
    column_dim, columns = labeller.coordinate(name, last, np.arange(shape[last]))
    is_seen = ~np.isnan(data).reshape(shape[0], -1, shape[last])
    has_row, has_column = is_seen.any(axis=(1, 2)), is_seen.any(axis=(0, 1))
    rows, along = _word(row_dim, "row"), _word(column_dim, "column")
    for code, label in {1: "1"}.items() if response.is_binary else categories.items():
        # The data come first.
        sets = (np.vstack([data, drawn]) == code).reshape(-1, *is_seen.shape)
        by_row = partial(_draw_row_totals, totals=sets.sum(axis=(2, 3))[:, has_row], rows=rows)
        by_column = partial(
            _draw_column_totals,
            totals=sets.sum(axis=(1, 2))[:, has_column],
            texts=label_texts(columns[has_column]),
            along=along,
        )
        yield f"{name} = {label}", by_row, by_column


def _word(dim: str, otherwise: str) -> str:
    return otherwise if "_dim_" in dim else dim.rstrip("_")


def _draw_counts(
    panel: Axes, replicates: FloatArray, data: FloatArray, categories: dict[float, str], colour: str
) -> None:
    codes = np.array(list(categories))
    counts = np.column_stack([(replicates == code).sum(axis=1) for code in codes])
    against.draw_against(panel, codes, counts, (data[:, None] == codes).sum(axis=0), colour)
    label_ticks(panel, codes, list(categories.values()))
    panel.set(ylabel="number of observations", xlim=(codes[0] - 0.5, codes[-1] + 0.5))


def _draw_bins(panel: Axes, replicates: FloatArray, data: FloatArray, is_binary: bool, colour: str) -> None:
    against.draw_bins(panel, replicates, data, colour)
    panel.set_ylabel("share of 1s" if is_binary else "mean number of the category")


def _draw_row_totals(panel: Axes, totals: np.ndarray, rows: str, colour: str) -> None:
    against.draw_distribution(panel, 1.0 * totals[1:], 1.0 * totals[0], colour)
    panel.set_xlabel(f"total per {rows}", **PLAIN)
    panel.set_ylabel(panel.get_ylabel().replace("number of observations", "frequency"))


def _draw_column_totals(panel: Axes, totals: np.ndarray, texts: list[str], along: str, colour: str) -> None:
    against.draw_against(panel, np.arange(len(texts)), totals[1:], totals[0], colour)
    label_ticks(panel, np.arange(len(texts)), texts)
    panel.set_xlabel(along, **PLAIN)
    panel.set(ylabel="total", xlim=(-0.5, len(texts) - 0.5))


def plot_statistics(observed: FloatArray, replicated: FloatArray, title: str, ax: Axes | None) -> Figure:
    panel, [colour] = one_panel(ax), colours(1)
    panel.set_title(title, fontsize=10, **PLAIN)
    if np.ptp(observed) == 0:
        against.draw_distribution(panel, replicated[:, None], observed[:1], colour)
        return finish(
            panel,
            ax,
            {"observed": "black", "replicated": colour},
            "The p-value is the share at or beyond the line.",
        )
    step = -(-len(observed) // _MOST_POINTS)
    panel.scatter(observed[::step], replicated[::step], 6, colour, alpha=0.35, linewidths=0)
    low, high = np.quantile([observed, replicated], [0.001, 0.999])
    ends = (low - 0.05 * (high - low), high + 0.05 * (high - low))
    panel.plot(ends, ends, color="black", linewidth=1)
    panel.set(xlabel="observed", ylabel="replicated", xlim=ends, ylim=ends)
    return finish(panel, ax, {}, "Each point is a draw. The p-value is the share above the line.")
