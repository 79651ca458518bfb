"""Whether the labels of the inputs agree with what the model does by position."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import Name, inputs_of, relations_in, targets_in, walk
from jagsbridge.data.levels import as_numbers, skipped_labels
from jagsbridge.errors import DataError, listing, warn
from jagsbridge.model.axes import LEVELS, Axes, Axis, describe, is_label, shifted_name
from jagsbridge.model.model import Model

type Labelled = tuple[Axis, pd.Index]


def check_alignment(axes: Axes) -> None:
    """JAGS matches inputs by position, so a label must have the same position in all that share an index."""
    for one, other in _differently_labelled(axes, axes.paired(with_shifts=True)):
        if _is_reordered(one[1], other[1]):
            raise DataError(f"{_mismatch(one, other, 'in different orders')} {_remedy(one, other)}")
    for one, other in _differently_labelled(axes, axes.paired(with_shifts=False)):
        shifts = _shifts(one, other)
        if not shifts - {0}:
            continue
        problem = f"{_mismatch(one, other, 'at different positions')} {_remedy(one, other)}"
        if len(shifts) > 1 or one[0][1] == other[0][1] == LEVELS:
            raise DataError(problem)
        problem += " Only if one is meant to lag behind the other, drop its labels with `.to_numpy()`."
        # Years and dates are often lagged on purpose, and names are not.
        if isinstance(_comparable(one[1])[0], str):
            raise DataError(problem)
        warn(problem)


def _differently_labelled(axes: Axes, families: list[list[Axis]]) -> Iterator[tuple[Labelled, Labelled]]:
    own = dict(axes.own_labels())
    for family in families:
        labels = {axis: own[axis] for axis in family if axis in own}
        for name, position in family:
            # Plain numbers that serve as subscripts are the positions of the groups that bear their name.
            if position == LEVELS and name in axes.data and (name, LEVELS) not in own:
                named = (index for index in own.values() if index.name == name)
                if count := next((len(index) for index in named if _counts_from_one(index)), 0):
                    labels[name, LEVELS] = pd.RangeIndex(1, count + 1, name=name)
        distinct: list[Labelled] = []
        for axis, index in sorted(labels.items()):
            if not any(index.equals(seen) and index.name == seen.name for _, seen in distinct):
                distinct.append((axis, index))
        yield from (pair for pair in combinations(distinct, 2) if not pair[0][1].equals(pair[1][1]))


def _counts_from_one(index: pd.Index) -> bool:
    return set(index) == set(range(1, len(index) + 1))


def _comparable(index: pd.Index) -> list[object]:
    """The labels without the differences that reading them as a factor would remove."""
    labels = index.tolist()
    if not all(isinstance(label, str) for label in labels):
        return labels
    texts = [label.strip() for label in labels]
    numbers = as_numbers(texts)
    return list(texts) if np.isnan(numbers).any() else numbers.tolist()


def _is_reordered(left: pd.Index, right: pd.Index) -> bool:
    if len(left) != len(right):
        return False
    first, second = _comparable(left), _comparable(right)
    return first != second and set(first) == set(second)


def _shifts(one: Labelled, other: Labelled) -> set[int]:
    """How far the shared labels lie apart. Empty unless both sets of labels name the same kind of thing."""
    for (_, position), index in (one, other):
        if not index.is_unique or not (position == LEVELS or is_label(index)):
            return set()
    left, right = one[1], other[1]
    positions = {label: position for position, label in enumerate(_comparable(right))}
    shifts = [positions[label] - at for at, label in enumerate(_comparable(left)) if label in positions]
    if one[0][1] == other[0][1] == LEVELS:
        return set(shifts)
    # Doses 1, 2, 4 and groups 1, 2, 3 overlap by chance.
    if pd.api.types.is_numeric_dtype(left.dtype) and left.name != right.name:
        return set()
    return set(shifts) if 2 * len(shifts) >= min(len(left), len(right)) else set()


def _mismatch(one: Labelled, other: Labelled, how: str) -> str:
    pairs = enumerate(zip(_comparable(one[1]), _comparable(other[1]), strict=False))
    at = next(position for position, (left, right) in pairs if left != right)
    return (
        f"{describe(one[0])} and {describe(other[0])} share an index in the model, and hold the same labels "
        f"{how}: position {at + 1} is {one[1].tolist()[at]!r} in one and {other[1].tolist()[at]!r} in the "
        "other."
    )


def _remedy(one: Labelled, other: Labelled) -> str:
    factors = [f"`{name}`" for (name, position), _ in (one, other) if position == LEVELS]
    if len(factors) == 2:
        return (
            "Make one list of all the labels, and give it to both with "
            "`pd.Categorical(column, categories=labels)`."
        )
    if len(one[1]) == len(other[1]) and set(_comparable(one[1])) == set(_comparable(other[1])):
        # A factor has no rows to move.
        leading = other if other[0][1] == LEVELS else one
        order = listing([repr(label) for label in leading[1][:4].tolist()], total=len(leading[1]))
        return f"Put them in one order with `.reindex()`, such as that of {describe(leading[0])}: {order}."
    return (
        "Make one list of all the labels. Give it to a labelled array with `.reindex()`, and to "
        "a factor or a key of `wide()` with `pd.Categorical(column, categories=labels)`."
    )


def warn_of_skipped_steps(model: Model) -> None:
    """From `z[t - 1]` to `z[t]` is one step, however far apart their labels are."""
    axes, own = model.axes, dict(model.axes.own_labels())
    for line, stepped in _stepped_axes(axes):
        for axis in sorted(own.keys() & axes.family(stepped)):
            index = own[axis]
            # The categories of a response are ranks, not times.
            if axis[1] == LEVELS and axis[0] in model.responses:
                continue
            # Dates skip weekends and holidays by design.
            if index.name is None or not pd.api.types.is_numeric_dtype(index.dtype):
                continue
            if (skipped := skipped_labels(index)) and not _is_told_of(model, index.to_numpy(float)):
                warn(
                    f"{model.source.at(line)}: the model takes equal steps along {describe(axis)}, but "
                    f"their labels skip {listing(skipped)}. Add the skipped steps, with `.reindex()` or by "
                    "listing them in a Categorical. Their values are 0 only if somebody looked and found "
                    "nothing, and NaN otherwise."
                )
                return


def _stepped_axes(axes: Axes) -> Iterator[tuple[int, Axis]]:
    """The axes along which a relation looks at a neighbouring node, each with its line."""
    nodes = targets_in(axes.program.model)
    for relation, loops in relations_in(axes.program.model):
        counters = {loop.counter for loop in loops}
        for reference in walk(relation.target, *inputs_of(relation)):
            if isinstance(reference, Name) and reference.text in nodes:
                for position, subscript in enumerate(reference.subscripts):
                    if (name := shifted_name(subscript)) and name.text in counters:
                        yield relation.line, (reference.text, position)


def _is_told_of(model: Model, times: FloatArray) -> bool:
    """Whether the data hold these times, or the gaps between them, in any unit."""
    gaps = np.diff(times)
    for variable in model.data.values():
        values = variable.values
        if values.ndim != 1 or variable.levels is not None or len(values) not in (len(gaps), len(times)):
            continue
        # Gaps in a table have a spare cell at one end.
        candidates = [values] if len(values) == len(gaps) else [np.diff(values), values[:-1], values[1:]]
        for found in candidates:
            if found[0] > 0 and np.allclose(found / found[0], gaps / gaps[0], rtol=0.01):
                return True
    return False
