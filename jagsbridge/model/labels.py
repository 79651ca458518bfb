"""The labels that results show for each axis, and how they are written."""

import datetime
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jagsbridge.model.axes import Axes, Axis
from jagsbridge.model.evaluate import Shapes

# Control characters, on which a terminal acts, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def shown_labels(axes: Axes, shapes: Shapes) -> dict[Axis, pd.Index]:
    """Return each axis's labels: those that the ties carry, or those of a paired axis of its length."""

    def length(axis: Axis) -> int:
        shape = shapes.get(axis[0], ())
        return shape[axis[1]] if 0 <= axis[1] < len(shape) else 0

    labels = dict(axes.labels)
    for group in (*axes.paired_in_vectors, *_series_with_one_end(axes)):
        offers = [labels[axis] for axis in group if axis in labels and len(labels[axis]) == length(axis)]
        if offers and all(map(offers[0].equals, offers)):
            tied = {other for axis in group for other in axes.family(axis)}
            labels |= {axis: offers[0] for axis in tied - labels.keys() if length(axis) == len(offers[0])}
    return labels


def _series_with_one_end(axes: Axes) -> Iterator[list[Axis]]:
    """The axes of series whose loops end at the same limit, as `psi[t]` and `z[i, t]` do at `n.years`.

    A shared limit alone says too little: `for (rank in 1:n.treatments)` does not run over treatments.
    """
    ranges = [(last, axis) for (_, last), axis in axes.ranges if axis in axes.series]
    for end in dict.fromkeys(last for last, _ in ranges):
        yield [axis for last, axis in ranges if last == end]


def continued(labels: pd.Index, length: int) -> pd.Index:
    """Extend evenly spaced numbers or dates to `length`. Other labels are returned as they are."""
    if isinstance(labels, pd.DatetimeIndex) and (frequency := labels.freq or labels.inferred_freq):
        return pd.date_range(labels[0], periods=length, freq=frequency, name=labels.name, unit=labels.unit)
    if len(labels) > 1 and (labels.dtype.kind in "fiu" or isinstance(labels, pd.PeriodIndex)):
        step = labels[1] - labels[0]
        longer = pd.Index([labels[0] + at * step for at in range(length)], name=labels.name)
        if longer[: len(labels)].equals(labels):
            return longer
    return labels


def tells_cells_apart(labels: pd.Index) -> bool:
    """Whether the labels give every cell a name of its own."""
    if not labels.is_unique:
        return False
    if isinstance(labels, pd.MultiIndex):
        return True
    # 1 and "1" would give two nodes one name.
    return not labels.hasnans and (labels.dtype != object or len(set(map(str, labels))) == len(labels))


def label_text(label: object) -> str:
    """A label as it reads between the brackets of a node's name, with control characters spelled out."""
    match label:
        case tuple():
            return f"({','.join(map(label_text, label))})"
        case datetime.datetime() if label is not pd.NaT and label.time() == datetime.time():
            return label.date().isoformat()
        case float() if label.is_integer() and abs(label) < 1e15:
            # A column of whole numbers turns into floats as soon as it has held a NaN.
            return str(int(label))
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], str(label))


def label_texts(labels: pd.Index) -> list[str]:
    if labels.dtype == np.float32:
        # Python's floats would print 0.1 as 0.10000000149011612.
        return [label_text(float(str(label))) for label in labels.to_numpy()]
    return list(map(label_text, labels.tolist()))
