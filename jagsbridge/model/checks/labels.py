"""Whether the labels of the inputs agree with what the model does by position."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import parts_of, relations_in, targets_in
from jagsbridge.data.levels import as_numbers, skipped_labels
from jagsbridge.errors import DataError, either, listing, warn
from jagsbridge.model.axes import LEVELS, Axes, Axis, describe, is_label, shifted_name, subscripts_in
from jagsbridge.model.model import Model


@dataclass(frozen=True, eq=False)
class _Labelled:
    axis: Axis
    index: pd.Index

    @property
    def is_factor(self) -> bool:
        return self.axis[1] == LEVELS

    @cached_property
    def comparable(self) -> list[object]:
        """The labels without the differences that reading them as a factor would remove."""
        labels = self.index.tolist()
        if not all(isinstance(label, str) for label in labels):
            return labels
        texts = [label.strip() for label in labels]
        numbers = as_numbers(texts)
        return list(texts) if np.isnan(numbers).any() else numbers.tolist()

    def has_labels_of(self, other: "_Labelled") -> bool:
        """Whether the two hold the same labels, in any order."""
        return len(self.index) == len(other.index) and set(self.comparable) == set(other.comparable)


def check_alignment(axes: Axes) -> None:
    """Refuse inputs that share an index but have a label at different positions, by which JAGS pairs."""
    for one, other in _differently_labelled(axes, axes.paired(with_shifts=True)):
        if one.has_labels_of(other) and one.comparable != other.comparable:
            raise DataError(f"{_mismatch(one, other, 'in different orders')} {_remedy()}")
    for one, other in _differently_labelled(axes, axes.paired(with_shifts=False)):
        shifts = _shifts(one, other)
        if not shifts - {0}:
            continue
        problem = f"{_mismatch(one, other, 'at different positions')} {_remedy()}"
        if len(shifts) > 1 or (one.is_factor and other.is_factor):
            raise DataError(problem)
        problem += " Only if one is meant to lag behind the other, drop its labels"
        problem += either(" with `.to_numpy()`.", ".")
        # Years and dates are often lagged on purpose, and names are not.
        if isinstance(one.comparable[0], str):
            raise DataError(problem)
        warn(problem)


def _differently_labelled(axes: Axes, families: list[list[Axis]]) -> Iterator[tuple[_Labelled, _Labelled]]:
    """Each pair of axes in one family whose labels are not equal."""
    own = dict(axes.own_labels())
    for family in families:
        labels = {axis: own[axis] for axis in family if axis in own}
        for name, position in family:
            # Plain numbers that serve as subscripts are the positions of the groups that bear their name.
            if position == LEVELS and name in axes.data and (name, LEVELS) not in own:
                named = (index for index in own.values() if index.name == name)
                if count := next((len(index) for index in named if _counts_from_one(index)), 0):
                    labels[name, LEVELS] = pd.RangeIndex(1, count + 1, name=name)
        distinct: list[_Labelled] = []
        for axis, index in sorted(labels.items()):
            if not any(index.equals(seen.index) and index.name == seen.index.name for seen in distinct):
                distinct.append(_Labelled(axis, index))
        yield from ((a, b) for a, b in combinations(distinct, 2) if not a.index.equals(b.index))


def _counts_from_one(index: pd.Index) -> bool:
    return set(index) == set(range(1, len(index) + 1))


def _shifts(one: _Labelled, other: _Labelled) -> set[int]:
    """How far the shared labels lie apart. Empty unless both sets of labels name the same kind of thing."""
    if not all(side.index.is_unique and (side.is_factor or is_label(side.index)) for side in (one, other)):
        return set()
    left, right = one.index, other.index
    positions = {label: position for position, label in enumerate(other.comparable)}
    shifts = [positions[label] - at for at, label in enumerate(one.comparable) if label in positions]
    if one.is_factor and other.is_factor:
        return set(shifts)
    # Doses 1, 2, 4 and groups 1, 2, 3 overlap by chance.
    if pd.api.types.is_numeric_dtype(left.dtype) and left.name != right.name:
        return set()
    return set(shifts) if 2 * len(shifts) >= min(len(left), len(right)) else set()


def _mismatch(one: _Labelled, other: _Labelled, how: str) -> str:
    pairs = enumerate(zip(one.comparable, other.comparable, strict=False))
    at = next(position for position, (left, right) in pairs if left != right)
    return (
        f"{describe(one.axis)} and {describe(other.axis)} share an index in the model, and hold the same "
        f"labels {how}: position {at + 1} is {one.index.tolist()[at]!r} in one and "
        f"{other.index.tolist()[at]!r} in the other."
    )


def _remedy() -> str:
    return either(
        "Make one list of all the labels, in the order of any input that has none. Give it to a labelled "
        "array with `.reindex()`, and to a factor or a key of `wide()` with "
        "`pd.Categorical(column, categories=labels)`.",
        "Put the files' rows in one order, and give each factor the same `--factor COLUMN=a,b,c`.",
    )


def warn_of_skipped_steps(model: Model) -> None:
    """Warn of labels that skip a time, since from `z[t - 1]` to `z[t]` is always one step."""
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
                way = either(
                    "`.reindex()` or by listing them in a Categorical", f"`--factor {index.name}=...`"
                )
                warn(
                    f"{model.source.at(line)}: the model takes equal steps along {describe(axis)}, but "
                    f"their labels skip {listing(skipped)}. Add the skipped steps, with {way}. "
                    "Their values are 0 only if somebody looked and found "
                    "nothing, and NaN otherwise."
                )
                return


def _stepped_axes(axes: Axes) -> Iterator[tuple[int, Axis]]:
    """The axes along which a relation looks at a neighbouring node, each with its line."""
    nodes = targets_in(axes.program.model)
    for relation, loops in relations_in(axes.program.model):
        counters = {loop.counter for loop in loops}
        for axis, subscript in subscripts_in(parts_of(relation)):
            if axis[0] in nodes and (name := shifted_name(subscript)) and name.text in counters:
                yield relation.line, axis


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
