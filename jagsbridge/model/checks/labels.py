"""Whether the data's labels and factor levels agree with what the model does by position or by code."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Expression,
    Name,
    Number,
    Stochastic,
    ancestors_of,
    inputs_of,
    names_in,
    parts_of,
    random_relations,
    relations_in,
    targets_in,
)
from jagsbridge.data.levels import as_numbers, skipped_labels, with_levels
from jagsbridge.data.variable import LevelOrder, is_label
from jagsbridge.errors import DataError, either, listing, warn
from jagsbridge.model.axes import LEVELS, Axes, Axis, describe, shifted_name, subscripts_in
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.checks.values import CATEGORICAL, terms_of, used_as_numbers
from jagsbridge.model.evaluate import family
from jagsbridge.model.model import Model

# What a category's probability may be wrapped in, to keep it positive or to mix it with others.
_WRAPPERS = ("max", "min", "abs", "ifelse", "c", "+", "*", "/")


@dataclass(frozen=True, eq=False)
class _Labelled:
    """An axis with its labels."""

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
    for paired in families:
        labels = {axis: own[axis] for axis in paired if axis in own}
        for name, position in paired:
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
    """Return the offsets between the positions of shared labels; none if they name different things."""
    if not all(side.index.is_unique and (side.is_factor or is_label(side.index)) for side in (one, other)):
        return set()
    left = one.index
    right = other.index
    positions = {label: position for position, label in enumerate(other.comparable)}
    shifts = [positions[label] - at for at, label in enumerate(one.comparable) if label in positions]
    if one.is_factor and other.is_factor:
        return set(shifts)
    # Doses 1, 2, 4 and groups 1, 2, 3 overlap by chance.
    if pd.api.types.is_numeric_dtype(left.dtype) and left.name != right.name:
        return set()
    return set(shifts) if 2 * len(shifts) >= min(len(left), len(right)) else set()


def _mismatch(one: _Labelled, other: _Labelled, how: str) -> str:
    """Say at which position two sets of labels first differ."""
    pairs = enumerate(zip(one.comparable, other.comparable, strict=False))
    at = next(position for position, (left, right) in pairs if left != right)
    return (
        f"{describe(one.axis)} and {describe(other.axis)} share an index in the model, and hold the same "
        f"labels {how}: position {at + 1} is {one.index.tolist()[at]!r} in one and "
        f"{other.index.tolist()[at]!r} in the other."
    )


def _remedy() -> str:
    """Return advice on labels that disagree."""
    return either(
        "Make one list of all the labels, in the order of any input that has none. Give it to a labelled "
        "array with `.reindex()`, and to a factor or a key of `wide()` with "
        "`pd.Categorical(column, categories=labels)`.",
        "Put the files' rows in one order, and give each factor the same `--factor COLUMN=a,b,c`.",
    )


def warn_of_skipped_steps(model: Model) -> None:
    """Warn of labels that skip a time, since from `z[t - 1]` to `z[t]` is always one step."""
    axes = model.axes
    own = dict(model.axes.own_labels())
    for line, stepped in _stepped_axes(axes):
        for axis in sorted(own.keys() & axes.family(stepped)):
            index = own[axis]
            # The categories of a response are ranks, not times.
            if axis[1] == LEVELS and axis[0] in model.responses:
                continue
            # Dates skip weekends and holidays by design.
            if index.name is None or not pd.api.types.is_numeric_dtype(index.dtype):
                continue
            if (skipped := skipped_labels(index)) and not _data_hold_times(model, index.to_numpy(float)):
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


def _data_hold_times(model: Model, times: FloatArray) -> bool:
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


def check_factors(model: Model) -> None:
    """Refuse a factor whose codes 1..K would be used as numbers. Two levels make a valid indicator."""
    for response in random_relations(model.program.model):
        if (variable := model.data.get(response.target.text)) and variable.levels is not None:
            _check_factor_response(model, response, variable.levels)
    levels_of = {name: variable.levels for name, variable in model.data.items()}
    factors = {name: levels for name, levels in levels_of.items() if levels is not None and len(levels) > 2}
    # Binding has run the data block, so only the axes still hold it.
    program = model.axes.program
    relations = [relation for relation, _ in relations_in(program.data + program.model)] if factors else []
    computing = []
    for relation in relations:
        match relation:
            case Deterministic(target, Name(original), None) if original in factors:
                factors[target.text] = factors[original]
            case _:
                computing.append(relation)
    for relation in computing:
        numbers = [name for expression in inputs_of(relation) for name in used_as_numbers(expression)]
        if name := next((name for name in numbers if name in factors), None):
            levels = factors[name]
            raise DataError(
                f"{model.source.at(relation.line)}: `{name}` is a factor with {len(levels)} levels "
                f"({listing(levels[:5].tolist(), total=len(levels))}), and is used as a number, which would "
                f"be its code 1..{len(levels)}. Use it as an index, as in `effect[{name}[i]]`, or pass the "
                "scores that you mean."
            )


def _check_factor_response(model: Model, response: Stochastic, levels: pd.Index) -> None:
    kind = family(response)
    labels = levels.tolist()
    is_discrete = kind in DISTRIBUTIONS and DISTRIBUTIONS[kind].discrete
    if kind in CATEGORICAL or (len(labels) <= 2 and not is_discrete):
        return
    if not isinstance(labels[0], str):
        remedy = f"Pass the numbers themselves, {either('with `column.astype(float)`', 'without --factor')}."
    else:
        # A comparison such as `column == "yes"` would turn missing values into 0s.
        mapping = ", ".join(f"{label!r}: ..." for label in labels[:5])
        if len(labels) > 5:
            mapping += ", ..."
        meaning = {
            "dbern": "1 for the outcome whose probability the model gives, and 0 for any other",
            "dinterval": "the number of limits below the value: with one limit, 1 above it and 0 otherwise",
        }.get(kind, "the number that each stands for")
        way = either(f"with `column.str.strip().map({{{mapping}}})`", "in the file")
        remedy = f"Recode it {way}, giving {meaning}."
    raise DataError(
        f"{model.source.at(response.line)}: `{response.target.text}` is a factor with {len(labels)} "
        f"level(s), so {response.distribution} would be given its codes, which count from 1. {remedy}"
    )


def check_ordinal_responses(model: Model) -> None:
    """Refuse, or warn of, a response whose categories have an order in the model but none in the data."""
    for relation in random_relations(model.program.model):
        name = relation.target.text
        variable = model.data.get(name)
        if variable is None or variable.levels is None or variable.level_order == LevelOrder.STATED:
            continue
        if not _is_ordinal(relation, model.axes):
            continue
        levels = listing([repr(level) for level in variable.levels.tolist()], most=8)
        problem = (
            f"{model.source.at(relation.line)}: the model takes the categories of `{name}` in order, but "
            f"the only order that they have is the alphabet's: {levels}. List them from lowest to highest, "
            f"as in {with_levels(name, 'low,medium,high')}."
        )
        if variable.level_order == LevelOrder.TEXT:
            raise DataError(problem)
        # These may have been listed on purpose, in an order that is also the alphabet's.
        warn(problem)


def _is_ordinal(response: Stochastic, axes: Axes) -> bool:
    if response.distribution != "dcat":
        return response.distribution.startswith("dordered.")
    statements = axes.program.model
    probabilities = response.arguments[0]
    if any(map(_is_difference, terms_of(probabilities, statements, through=_WRAPPERS))):
        return True
    computed = ancestors_of(names_in(probabilities), statements, through_random=False)
    categories = set(axes.family((response.target.text, LEVELS)))
    for relation, _ in relations_in(statements):
        if isinstance(relation, Deterministic) and relation.target.text in computed:
            for axis, subscript in subscripts_in([relation.target]):
                if axis in categories and isinstance(subscript, Name) and _counts_along(relation, subscript):
                    return True
    return False


def _is_difference(term: Expression) -> bool:
    """Whether a term subtracts from a node, as cumulative probabilities do. `1 - p[1] - p[2]` does not."""
    first = term
    while isinstance(first, Call) and first.function == "-":
        first = first.arguments[0]
    return first is not term and not isinstance(first, Number)


def _counts_along(relation: Deterministic, counter: Name) -> bool:
    """Whether the relation uses a category's number as a score, the categories up to it, or its neighbour."""
    if counter.text in used_as_numbers(relation.expression):
        return True
    references = [part for part in parts_of(relation) if isinstance(part, Name)]
    at_category = {reference.text for reference in references if counter in reference.subscripts}
    return any(
        subscript.function == ":" or reference.text in at_category
        for reference in references
        for subscript in reference.subscripts
        if isinstance(subscript, Call) and counter.text in names_in(subscript)
    )
