"""A node along its time axis, with the data that belong beside it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.errors import ModelError
from jagsbridge.model.axes import LEVELS, Axis
from jagsbridge.model.labels import label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Choice, Grid, one_node
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.prediction.simulate import replicated
from jagsbridge.report.quantiles import quantiles

_MOST_PANELS = 30
_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


@dataclass(frozen=True, eq=False, kw_only=True)
class Series:
    node: str
    observed: str
    # Named for the axis.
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
    name, inside = one_node(node, catalogue.own_names)
    model, own, grid = catalogue.model, catalogue.own_names[name], catalogue.grid(name)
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
    wanted = np.intersect1d(rows, cells)
    is_predictive = own in model.responses
    if is_predictive:
        found = _predicted(catalogue, own, wanted)
    else:
        found = catalogue.draws_of({name: wanted})[name].draws
    figures = np.full((*rows.shape, len(_LEVELS)), np.nan)
    is_wanted = np.isin(rows, wanted)
    figures[is_wanted] = quantiles(np.moveaxis(found, 2, 0), _LEVELS)[wanted.searchsorted(rows[is_wanted])]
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
        quantiles=figures,
        points=[
            _points(model, observed, own, grid.shape, time, place)[:, positions[time]] for place in places
        ],
        left_out=f"{hidden:,} more series are left out. Choose others with subscripts." if hidden else "",
        is_predictive=is_predictive,
    )


def _predicted(catalogue: Catalogue, name: str, cells: IntArray) -> FloatArray:
    """The draws of a response's cells, with a replicate in place of each observed value."""
    graph, rng = catalogue.model.graph_for("Prediction"), catalogue.rng()

    def draw(values: Values, n_draws: int) -> Values:
        replicate = replicated(graph, [name], values, rng, n_draws)[name]
        return {name: np.where(np.isnan(graph.known[name]), values[name], replicate)[:, cells]}

    return catalogue.record.sample(graph).gather([name], draw, rng)[name]


def _time_axis(model: Model, name: str, labels: list[pd.Index], axes: list[int]) -> int:
    """The last that has dates or that a recursion runs along; failing that, the last of all."""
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
    """The `year` of a long table, in which `y[i]` belongs to `N[year[i]]`."""
    factors = (name for name, axis in model.axes.family(time) if axis == LEVELS and name in model.data)
    alike = (name for name in factors if model.data[name].values.shape == model.data[data].values.shape)
    return next(alike, None)


def _by_code(values: FloatArray, codes: FloatArray, length: int) -> FloatArray:
    """Each value in the column of its code, below the earlier ones."""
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
    values = np.where(Grid.of(model, name, values.shape).mask([inside]), values, np.nan)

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
