"""Plots of a node against time or against a covariate: a line within a band."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.errors import ModelError
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.labels import label_text, label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import CellFinder, Choice, one_node
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.prediction.simulate import replicated
from jagsbridge.report.plots import figures
from jagsbridge.report.plots.figures import FIRST_COLOUR, PLAIN, finish, label_ticks, one_panel, panel_grid
from jagsbridge.report.quantiles import quantiles

_MOST_PANELS = 30
_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)
_MOST_IN_LEGEND = 24


@dataclass(frozen=True, eq=False, kw_only=True)
class Series:
    node: str
    observed: str
    # Its name is the axis's label.
    times: pd.Index
    # One for each position on the node's other axes.
    titles: list[str]
    # As (title, time, level).
    quantiles: FloatArray
    # For each title, as (any, time).
    points: list[FloatArray]
    left_out: str
    is_predictive: bool


def series_of(catalogue: Catalogue, node: str, observed: str | None) -> Series:
    """The quantiles of a node along its time axis, and the `observed` data, for each panel of a plot."""
    name, inside = one_node(node, catalogue.own_names)
    model = catalogue.model
    own = catalogue.own_names[name]
    grid = catalogue.grid(name)
    [(_, cells)] = catalogue.cells(Choice([(name, inside)], []))
    positions = [np.unique(along) for along in np.unravel_index(cells, grid.shape)] if grid.shape else []
    labels = [
        pd.RangeIndex(1, length + 1) if found is None or len(found) < length else found[:length]
        for found, length in zip(grid.labels, grid.shape, strict=True)
    ]
    time = _time_axis(model, own, labels, [axis for axis, along in enumerate(positions) if len(along) > 1])
    box = np.moveaxis(np.ravel_multi_index(np.ix_(*positions), grid.shape), time, -1)
    every_row = box.reshape(-1, box.shape[-1])
    rows = every_row[:_MOST_PANELS]
    starts = (enumerate(np.unravel_index(row[0], grid.shape)) for row in rows)
    places = [{axis: int(at) for axis, at in start if axis != time} for start in starts]
    times = labels[time][positions[time]]
    is_named = times.name is not None and times.name != f"{name}_dim_{time}"
    hidden = len(every_row) - len(rows)
    return Series(
        node=name,
        observed=observed or "",
        times=times.to_flat_index().rename(str(times.name).rstrip("_") if is_named else "step"),
        titles=[_title(name, labels, place) for place in places],
        quantiles=_quantiles(catalogue, name, rows, cells),
        points=[
            _points(model, observed, own, grid.shape, time, place)[:, positions[time]] for place in places
        ],
        left_out=f"{hidden:,} more series are left out. Choose others with subscripts." if hidden else "",
        is_predictive=own in model.responses,
    )


def _draws(catalogue: Catalogue, name: str, cells: IntArray) -> FloatArray:
    """The draws of some of a variable's cells. A response has a replicate in place of each observed value."""
    own = catalogue.own_names[name]
    if own not in catalogue.model.responses:
        return catalogue.draws_of({name: cells})[name].draws
    graph = catalogue.model.graph_for("Prediction")
    rng = catalogue.rng()

    def draw(values: Values, n_draws: int) -> Values:
        replicate = replicated(graph, [own], values, rng, n_draws)[own]
        return {own: np.where(np.isnan(graph.known[own]), values[own], replicate)[:, cells]}

    return catalogue.record.sample(graph).gather([own], draw, rng)[own]


def _quantiles(catalogue: Catalogue, name: str, rows: IntArray, cells: IntArray) -> FloatArray:
    """The quantiles of the cells in `rows`, as (series, time, level), with NaN for those not in `cells`."""
    wanted = np.intersect1d(rows, cells)
    found = quantiles(np.moveaxis(_draws(catalogue, name, wanted), 2, 0), _LEVELS)
    table = np.full((*rows.shape, len(_LEVELS)), np.nan)
    is_wanted = np.isin(rows, wanted)
    table[is_wanted] = found[wanted.searchsorted(rows[is_wanted])]
    return table


def _time_axis(model: Model, name: str, labels: list[pd.Index], axes: list[int]) -> int:
    """Which of `axes` is time: the last that has dates or a recursion, or else the last of all."""
    if not axes:
        raise ModelError(
            f'`{name}` is one number here, and a series needs several. Name an array, as in "N" or "N[2, ]".'
        )
    timed = [
        axis
        for axis in axes
        if (name, axis) in model.axes.series or isinstance(labels[axis], pd.DatetimeIndex | pd.PeriodIndex)
    ]
    return (timed or axes)[-1]


def _title(name: str, labels: list[pd.Index], place: dict[int, int]) -> str:
    texts = [
        label_texts(along[[place[axis]]])[0] if axis in place else "" for axis, along in enumerate(labels)
    ]
    return f"{name}[{','.join(texts)}]" if place else name


def _factor_between(model: Model, data: str, time: Axis) -> str | None:
    """The factor that gives each row of the data its time, as `year` does in `N[year[i]]`; or None."""
    factors = (name for name, axis in model.axes.family(time) if axis == LEVELS and name in model.data)
    alike = (name for name in factors if model.data[name].values.shape == model.data[data].values.shape)
    return next(alike, None)


def _by_code(values: FloatArray, codes: FloatArray, length: int) -> FloatArray:
    """A table with a column for each code, which lists the values that have that code."""
    table = pd.DataFrame({"value": values.ravel(), "code": codes.ravel()}).dropna()
    table["repeat"] = table.groupby("code").cumcount()
    wide = table.pivot(index="repeat", columns="code", values="value")
    return np.asarray(wide.reindex(columns=np.arange(1.0, length + 1)))


def _points(
    model: Model, observed: str | None, node: str, shape: tuple[int, ...], time: int, place: dict[int, int]
) -> FloatArray:
    """The data for one series, as (repeats, time)."""
    if observed is None:
        return np.empty((0, shape[time]))
    name, inside = one_node(observed, model.data, "observed", "variable in the data")
    values = model.data[name].values
    values = np.where(CellFinder.of(model, name, values.shape).mask([inside]), values, np.nan)

    def axis_along(axis: int) -> int | None:
        return next((at for other, at in model.axes.family((node, axis)) if other == name and at >= 0), None)

    along = axis_along(time)
    if along is None and (factor := _factor_between(model, name, (node, time))):
        return _by_code(values, model.data[factor].values, shape[time])
    # Data that the model does not tie to time must be a vector that fits, or have one axis of time's length.
    if along is None and values.ndim == 1 and len(values) <= shape[time]:
        along = 0
    if along is None and values.shape.count(shape[time]) != 1:
        raise ModelError(f"`{name}` does not run along the steps of `{node}`. Name other data.")
    along = values.shape.index(shape[time]) if along is None else along
    for axis, position in place.items():
        if (at := axis_along(axis)) is not None:
            values = values.take([position], at) if position < values.shape[at] else values.take([], at)
    by_time = np.moveaxis(values, along, -1).reshape(-1, values.shape[along])[:, : shape[time]]
    return np.pad(by_time, ((0, 0), (0, shape[time] - by_time.shape[1])), constant_values=np.nan)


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
