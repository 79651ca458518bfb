"""The posterior predictive check: the data, in black, beside data sets that the fitted model would produce.

`sets` is (data or replicate, draws, cells). The data differ between draws only where the fit draws them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.random import Generator
from scipy import stats

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.errors import DataError, listing
from jagsbridge.model.builtins.moments import has_moments
from jagsbridge.model.labels import label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Requests
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.report.plots import figures
from jagsbridge.report.plots.figures import FIRST_COLOUR, PLAIN, finish, label_ticks
from jagsbridge.report.ppc import Response, by_tenths, few_draws, gather_sets, response_of, totals

_MOST_VARIABLES = 6
# Beyond this many, the categories of a table share one pair of panels.
_MOST_CATEGORIES = 6
_MOST_POINTS = 3000
_MOST_OBSERVATIONS = 100
_MOST_CURVES = 50
_MOST_STEPS = 400
_MOST_BARS = 25


def plot_ppc(model: Model, sample: Sample, requests: Requests, rng: Generator) -> Figure:
    """Plot the data beside replicates, in two panels for each response or for each of its categories."""
    responses = {name: response_of(model, name, texts) for name, texts in requests.items()}
    shown = [response for response in responses.values() if len(_cells(response))][:_MOST_VARIABLES]
    if not shown:
        raise DataError("None of those cells was observed. Name others.")
    titles = [title for response in shown for title in _titles(response)]
    panels = figures.panel_grid([title for title in titles for _ in range(2)], columns=2)
    figures.figure_of(panels[0]).set_size_inches(9.5, 2.5 * len(titles) + 1.2)
    free_panels = iter(panels)
    for response in shown:
        _draw_response(free_panels, response, few_draws(sample, response), rng)
    hidden = [name for name, response in responses.items() if response not in shown]
    left_out = f"Left out: {listing(hidden)}. Choose others with var_names." if hidden else ""
    caption = "If the model is right, about 19 black points in 20 lie on their vertical bars."
    return finish(panels[0], None, {"observed": "black", "predicted": FIRST_COLOUR}, caption, left_out)


def _cells(response: Response) -> IntArray:
    """The cells to plot: those that are compared, without binomial counts that have no trials."""
    return response.cells if response.trials is None else response.cells[response.trials[response.cells] > 0]


def _tabled(response: Response) -> dict[float, str]:
    """The categories of a table that are totalled by row and by column, since single ones fit any model."""
    if len(response.model.shapes[response.name]) < 2 or len(response.categories) > _MOST_CATEGORIES:
        return {}
    return {1: "1"} if response.is_binary else response.categories


def _titles(response: Response) -> list[str]:
    name = response.name
    is_share = response.trials is not None and not response.is_binary
    titles = [f"{name} = {label}" for label in _tabled(response).values()]
    return titles or [f"{name}, as a share of its trials" if is_share else name]


def _draw_response(panels: Iterator[Axes], response: Response, sample: Sample, rng: Generator) -> None:
    """Draw the response in the next of the panels, in the way that suits its kind of data."""
    cells = _cells(response)
    trials = 1 if response.trials is None else response.trials[cells]
    known = response.graph.known[response.name][0, cells]
    is_observed = ~np.isnan(known)
    # A category, or a value that the fit draws, says little by itself.
    is_grouped = bool(response.categories) or not is_observed.all()

    def compute(sets: FloatArray, values: Values) -> Values:
        found = {"sets": np.where(np.isfinite(sets), sets, np.nan)[..., cells] / trials}
        if is_grouped and all(has_moments(plate.family) for plate in response.plates):
            expected = response.moments(values, sets.shape[1])[0][..., cells]
            means = response.codes @ expected if len(response.codes) else expected[:, 0] / trials
            sums = by_tenths(np.concatenate([found["sets"], np.ones((1, *means.shape))]), means, rng)
            found["tenths"] = sums[:2] / sums[2]
        return found

    found = gather_sets(response, sample, rng, compute)
    sets = found["sets"]
    if _tabled(response):
        for code in _tabled(response):
            _draw_margins(next(panels), next(panels), response, 1.0 * (sets == code))
        return
    left, right = next(panels), next(panels)
    times = np.where(is_observed, known, response.censoring_times[cells])
    if response.categories:
        codes = np.array(list(response.categories))
        _draw_frequencies(left, sets, codes)
        label_ticks(left, codes, list(response.categories.values()))
    elif not is_observed.all() and not np.isnan(times).any():
        _draw_survival(left, times, is_observed, sets[1], rng)
    else:
        _draw_distribution(left, sets)
    if "tenths" in found:
        _draw_against(right, np.arange(np.size(found["tenths"], 2)) + 1, found["tenths"])
        right.set_xlabel("groups of observations, in order of predicted mean")
        right.set_ylabel("share of 1s" if response.is_binary else "mean value")
    else:
        ranks = _evenly(len(cells), _MOST_OBSERVATIONS)
        _draw_against(right, ranks + 1, sets[..., sets[1].mean(axis=0).argsort()[ranks]])
        subset = f" ({len(ranks)} of {len(cells):,})" if len(ranks) < len(cells) else ""
        right.set(xlabel=f"observations in order of predicted mean{subset}", ylabel="value")


def _draw_margins(left: Axes, right: Axes, response: Response, sets: FloatArray) -> None:
    """Draw the distribution of a table's row totals, and the total of each column."""
    shape = response.model.shapes[response.name]
    labeller = Labeller(response.model)
    rows, columns = np.array(np.unravel_index(_cells(response), shape))[[0, -1]]
    row_dim, _ = labeller.coordinate(response.name, 0, np.arange(shape[0]))
    column_dim, labels = labeller.coordinate(response.name, len(shape) - 1, np.arange(shape[-1]))
    texts = label_texts(labels[np.unique(columns)])
    _draw_distribution(left, totals(sets, rows))
    left.set_xlabel(f"total per {'row' if '_dim_' in row_dim else row_dim.rstrip('_')}", **PLAIN)
    _draw_against(right, np.arange(len(texts)), totals(sets, columns))
    label_ticks(right, np.arange(len(texts)), texts)
    right.set_xlabel("column" if "_dim_" in column_dim else column_dim.rstrip("_"), **PLAIN)
    right.set_ylabel("total")


def _evenly(total: int, most: int) -> IntArray:
    """At most `most` evenly spaced positions among `total`."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def _draw_distribution(panel: Axes, sets: FloatArray) -> None:
    data = sets[0, 0]
    known = sets[1][~np.isnan(sets[1])]
    whole = not (data % 1).any() and not (known % 1).any()
    low, high = np.quantile(known, [0.001, 0.999], method="nearest")
    low, high = min(low, data.min()), max(high, data.max())
    if data.size == 1:
        edges = np.arange(low - 0.5, high + 1) if whole and high - low < 100 else 40
        counts, edges = np.histogram(known, edges, range=(low, high))
        panel.stairs(counts / known.size, edges, fill=True, color=FIRST_COLOUR, alpha=0.5)
        panel.axvline(data[0], color="black")
        panel.set(xlabel="value", ylabel="share of predictions")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=whole, min_n_ticks=1))
    elif whole and high - low < _MOST_BARS:
        _draw_frequencies(panel, sets, np.arange(low, high + 1))
    else:
        # Cumulative curves need no bandwidth, so they suit nine points, skewed data and large counts alike.
        rows = [*sets[1, _evenly(sets.shape[1], _MOST_CURVES)], data]
        margin = 0.05 * (high - low) or 0.5
        _draw_curves(panel, [stats.ecdf(row[~np.isnan(row)]).cdf for row in rows], low - margin)
        panel.set(xlabel="value", ylabel="cumulative share", xlim=(low - margin, high + margin))


def _draw_frequencies(panel: Axes, sets: FloatArray, values: FloatArray) -> None:
    _draw_against(panel, values, np.stack([(sets == value).sum(axis=2) for value in values], axis=2))
    panel.set(xlabel="value", ylabel="frequency")


def _draw_against(panel: Axes, x: np.ndarray, sets: np.ndarray) -> None:
    """Draw the data's means as points, and about them the 95% intervals of a replicate's difference."""
    data, replicates = sets
    points = data.mean(axis=0)
    # Where the data vary too, as censored ones do, a difference could otherwise reach an impossible value.
    ends = points + np.nanquantile(replicates - data, [0.025, 0.975], axis=0)
    low, high = ends.clip(np.nanmin(sets), np.nanmax(sets))
    width = min(6, 120 / len(x))
    panel.vlines(x, low, high, color=FIRST_COLOUR, alpha=0.5, linewidth=width)
    panel.scatter(x, np.nanmean(replicates, axis=0), (2 * width) ** 2, FIRST_COLOUR, marker="_")
    panel.scatter(x, points, min(16, 500 / len(x)), "black", zorder=3)
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    panel.margins(x=max(0.03, 0.5 / len(x)))


def _draw_survival(
    panel: Axes, times: FloatArray, is_event: BoolArray, replicates: FloatArray, rng: Generator
) -> None:
    """Draw the Kaplan-Meier curves of the data, and of replicates that are censored as the data were.

    A censored row keeps its time. An event's limit may be only a placeholder, so its censoring time is drawn
    from the Kaplan-Meier curve of the censoring times, beyond the event.
    """
    followed = _kaplan_meier(times, ~is_event)
    curves = []
    for replicate in replicates[_evenly(len(replicates), _MOST_CURVES)]:
        shares = followed.evaluate(times) * rng.random(len(times))
        drawn = np.append(followed.quantiles, np.inf)[np.searchsorted(-followed.probabilities, -shares)]
        ends = np.where(is_event, drawn, times)
        curves.append(_kaplan_meier(np.minimum(replicate, ends), replicate <= ends))
    start = min(0, times.min())
    _draw_curves(panel, [*curves, _kaplan_meier(times, is_event)], start)
    panel.set(xlabel="time", ylabel="share surviving", ylim=(0, 1.02), xlim=(start, 1.05 * times.max()))


def _kaplan_meier(times: FloatArray, is_event: BoolArray) -> Any:
    is_known = np.isfinite(times)
    return stats.ecdf(stats.CensoredData.right_censored(times[is_known], ~is_event[is_known])).sf


def _draw_curves(panel: Axes, curves: list[Any], start: float) -> None:
    """Draw SciPy's step functions: those of replicates, and last the data's."""
    for curve in curves:
        steps = np.sort(np.append(start, curve.quantiles[_evenly(len(curve.quantiles), _MOST_STEPS)]))
        panel.step(steps, curve.evaluate(steps), where="post", color=FIRST_COLOUR, alpha=0.25, linewidth=0.7)
    panel.lines[-1].set(color="black", alpha=1, linewidth=1.6)


def plot_statistics(observed: FloatArray, replicated: FloatArray, title: str, ax: Axes | None) -> Figure:
    """Plot a statistic of the replicates against that of the data, or as a histogram if that is constant."""
    panel = figures.one_panel(ax)
    panel.set_title(title, fontsize=10, **PLAIN)
    if np.ptp(observed) == 0:
        _draw_distribution(panel, np.stack([observed, replicated])[..., None])
        legend = {"observed": "black", "replicated": FIRST_COLOUR}
        return finish(panel, ax, legend, "The p-value is the share at or beyond the line.")
    shown = _evenly(len(observed), _MOST_POINTS)
    panel.scatter(observed[shown], replicated[shown], 6, FIRST_COLOUR, alpha=0.35, linewidths=0)
    low, high = np.quantile([observed, replicated], [0.001, 0.999])
    ends = (low - 0.05 * (high - low), high + 0.05 * (high - low))
    panel.plot(ends, ends, color="black", linewidth=1)
    panel.set(xlabel="observed", ylabel="replicated", xlim=ends, ylim=ends)
    return finish(panel, ax, {}, "Each point is a draw. The p-value is the share above the line.")
