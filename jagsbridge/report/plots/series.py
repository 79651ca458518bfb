"""The plot of a node against time: a line within ribbons."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.errors import ModelError
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.graph import masked_instances, where
from jagsbridge.model.labels import continued, label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import CellFinder, Choice, one_node
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.prediction.simulate import replicated
from jagsbridge.report.plots.figures import PLAIN, colours, finish, one_panel, panel_grid, positions_of
from jagsbridge.report.quantiles import quantiles

_MOST_PANELS = 30
_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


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
    # The position of the last step that observations inform, if the model projects beyond it.
    last_fitted: int | None


def series_of(catalogue: Catalogue, node: str, observed: str | None, times: str | ArrayLike | None) -> Series:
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
    steps = _times(model, (own, time), grid.labels[time], grid.shape[time], times)[positions[time]]
    is_named = steps.name is not None and steps.name != f"{name}_dim_{time}"
    hidden = len(every_row) - len(rows)
    return Series(
        node=name,
        observed=observed or "",
        times=steps.to_flat_index().rename(str(steps.name).rstrip("_") if is_named else "step"),
        titles=[_title(name, labels, place) for place in places],
        quantiles=_quantiles(catalogue, name, rows, cells),
        points=[
            _points(model, observed, own, grid.shape, time, place)[:, positions[time]] for place in places
        ],
        left_out=f"{hidden:,} more series are left out. Choose others with subscripts." if hidden else "",
        is_predictive=own in model.responses,
        last_fitted=_last_fitted(model, own, rows),
    )


def _times(
    model: Model, axis: Axis, labels: pd.Index | None, length: int, chosen: str | ArrayLike | None
) -> pd.Index:
    """Return the time of each step. Evenly spaced times go on into the steps that the model projects."""
    if chosen is None:
        numbers = pd.RangeIndex(1, length + 1)
        tied = (model.labels[other] for other in sorted(model.axes.family(axis)) if other in model.labels)
        offers = (
            continued(own, length) for own in (labels, *tied) if own is not None and not own.equals(numbers)
        )
        return next((own[:length] for own in offers if len(own) >= length), numbers)
    if isinstance(chosen, str):
        name, _ = one_node(chosen, model.data, "time", "variable in the data")
        variable = model.data[name]
        times = (
            pd.Index(variable.values.ravel(), name=name)
            if variable.levels is None
            else variable.levels.rename(name)
        )
    else:
        times = pd.Index(chosen, name=getattr(chosen, "name", None) or "time")
    if not times.is_unique or len(times := continued(times, max(length, len(times)))) < length:
        raise ValueError(
            f"`time` must have one value for each of the {length:,} steps, or evenly spaced ones for the "
            "first few."
        )
    return times[:length]


def _last_fitted(model: Model, name: str, rows: IntArray) -> int | None:
    """Return the position of the last step before the model projects, or None if it does not."""
    graph = model.graph
    if graph is None or name not in graph.known:
        return None
    # A step is projected if it is a new draw, or is computed from one.
    is_fitted = graph.ancestry(graph.masks(graph.observed), by_step=True)
    is_new = graph.masks(where(graph.latent, lambda plate: ~masked_instances(plate, is_fitted)))
    for stage in graph.deterministic:
        for plate in stage.steps:
            for reference, cells in plate.reads:
                is_new[plate.name][plate.target] |= is_new[reference.text][cells].any(axis=1)[:, None]
    # A total that no observation reads is fitted for as long as its parts are.
    kept = is_fitted[name] if is_fitted[name][rows].any() else ~is_new[name]
    steps = np.flatnonzero(kept[rows].any(axis=0))
    return int(steps[-1]) if len(steps) and steps[-1] < rows.shape[1] - 1 else None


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


def plot_series(series: Series, has_caption: bool, ax: Axes | None) -> Figure:
    """Plot each series as its median within 50% and 95% ribbons, with any data as points."""
    [colour] = colours(1)
    panels = [one_panel(ax)] if len(series.titles) == 1 else panel_grid(series.titles, ax)
    for panel, ribbons, points in zip(panels, series.quantiles, series.points, strict=True):
        x = positions_of(panel, series.times)
        order = x.argsort()
        lowest, low, median, high, highest = ribbons[order].T
        panel.fill_between(x[order], lowest, highest, color=colour, alpha=0.2, linewidth=0)
        panel.fill_between(x[order], low, high, color=colour, alpha=0.3, linewidth=0)
        panel.plot(x[order], median, color=colour)
        if series.last_fitted is not None:
            panel.axvline(x[series.last_fitted], color="0.4", linestyle="--", linewidth=0.9)
        size = 4 if len(panels) == 1 and points.size < 300 else 2
        panel.plot(np.tile(x, len(points)), points.ravel(), "o", color="black", markersize=size)
    if len(panels) == 1:
        panels[0].set_ylabel(series.titles[0], **PLAIN)
        panels[0].set_xlabel(series.times.name, **PLAIN)
    ribbon = f"{series.node}, predicted" if series.is_predictive else series.node
    legend = {ribbon: colour, series.observed: "black"} if series.observed else {}
    kind = "predictive" if series.is_predictive else "credible"
    caption = f"Medians against {series.times.name}, with 50% and 95% {kind} intervals."
    caption += "" if series.last_fitted is None else " The dashed line marks where the data end."
    return finish(panels[0], ax, legend, *((caption, series.left_out) if has_caption else ()))
