"""The variables in new data: inputs put in the fit's layout and coding, and values given for nodes."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs import tree
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, Program, Relation, Statement
from jagsbridge.data.levels import as_numbers
from jagsbridge.data.variable import Variable, is_label
from jagsbridge.errors import DataError, did_you_mean, listing
from jagsbridge.model.axes import LEVELS, Axis, is_range
from jagsbridge.model.evaluate import right_side
from jagsbridge.model.model import Model


def matched_inputs(model: Model, offered: Mapping[str, Variable], predicted: set[str]) -> dict[str, Variable]:
    """The offered variables that the model reads, each put in the fit's rank, order and coding."""
    names = [name for name in model.data if name in offered]
    if not names:
        hints = (did_you_mean(name, model.data) for name in offered)
        raise DataError(
            f"new_data has none of the model's inputs, which are {listing(list(model.data), 10)}."
            f"{next(filter(None, hints), '')}"
        )
    ranked = {name: _with_old_rank(model, name, _as_scalar(model, name, offered[name])) for name in names}
    shaped = {name: _with_old_columns(model, name, new) for name, new in ranked.items()}
    coded = {name: new if name in predicted else _recoded(model, name, new) for name, new in shaped.items()}
    matched = {name: _by_group(model, name, coded) for name in names}
    for name in sorted(nodes_of(model).intersection(names)):
        _check_node_is_covered(model, name, matched[name])
    return matched


def _as_scalar(model: Model, name: str, new: Variable) -> Variable:
    """A node's column as a scalar if it repeats one value; any other variable as it is.

    Such a column, as `assign(u=0)` makes, is the only way for a table to set a parameter.
    """
    if name not in nodes_of(model) or new.values.ndim != 1 or (new.values != new.values[0]).any():
        return new
    is_column = new.axes[0] is not None and not is_label(new.axes[0])
    if not model.data[name].values.ndim or (is_column and not _is_per_row(model, (name, 0))):
        return replace(new, values=np.array(new.values[0]), axes=())
    return new


def _check_node_is_covered(model: Model, name: str, new: Variable) -> None:
    """Refuse values for a node in another shape than the fit's, unless for other cases or more groups."""
    shape = model.data[name].values.shape
    for position, length in enumerate(new.values.shape):
        has_more_groups = length > shape[position] and _can_grow(model, (name, position))
        if length != shape[position] and not _is_per_row(model, (name, position)) and not has_more_groups:
            raise DataError(
                f"`{name}` has the shape {shape} in the fit, but {new.values.shape} in new_data. Give a "
                "value for each cell, with NaN to keep the fitted draws, or a single value for all."
            )


def _by_group(model: Model, name: str, coded: Mapping[str, Variable]) -> Variable:
    """A variable with a labelled row per group, in the order of the factor's levels; others unchanged.

    A fitted group that is left out keeps its fitted row.
    """
    old = model.data[name]
    new = coded[name]
    if not new.axes or new.axes[0] is None or name in model.responses:
        return new
    is_node = name in nodes_of(model)
    sources = {**model.data, **coded} if is_node else coded
    factors = (sources.get(factor) for factor, at in model.axes.family((name, 0)) if at == LEVELS)
    levels = next((factor.levels for factor in factors if factor and factor.levels is not None), None)
    if levels is None and is_node and not _can_grow(model, (name, 0)):
        levels = old.axes[0]
    if levels is None or not is_label(new.axes[0]) or not new.axes[0].is_unique:
        return new
    rows = new.axes[0].get_indexer(levels)
    count = min(len(old.values), len(levels))
    if is_node and (strays := new.axes[0].difference(levels, sort=False).tolist()):
        raise DataError(
            f"`{name}` in new_data has a value for {listing(strays)}, but its labels are "
            f"{listing(levels.tolist())}. Check the spelling, or drop those values."
        )
    if not is_node and (lacking := levels[count:][rows[count:] < 0].tolist()):
        raise DataError(f"`{name}` in new_data has no row for the new group(s) {listing(lacking)}. Add them.")
    values = new.values[rows]
    unchanged = np.flatnonzero(rows[:count] < 0)
    values[rows < 0] = np.nan
    values[unchanged] = old.values[unchanged]
    return replace(new, values=values, axes=(levels, *new.axes[1:]))


def _with_old_rank(model: Model, name: str, new: Variable) -> Variable:
    """The variable with as many dimensions as in the fit. A scalar stays one."""
    rank = model.data[name].values.ndim
    if new.values.ndim in (0, rank):
        return new
    if new.values.size == 1:
        return replace(new, values=new.values.reshape((1,) * rank), axes=(None,) * rank)
    raise DataError(
        f"`{name}` had {rank} dimension(s) in the fit, but has {new.values.ndim} in new_data. "
        "Give it the same layout."
    )


def _with_old_columns(model: Model, name: str, new: Variable) -> Variable:
    """A matrix with the fit's columns in the fit's order, since each has its own coefficient."""
    old = model.data[name]
    if new.values.ndim != 2 or _can_grow(model, (name, 1)):
        return new
    (rows, after) = new.axes
    before = model.axes.labels.get((name, 1))
    count = old.values.shape[1]
    order = np.arange(new.values.shape[1])
    if before is not None and after is not None and is_label(after) and after.is_unique:
        order = after.get_indexer(before)
    if len(order) != count or (order < 0).any():
        named = "" if before is None else f" ({listing(before.tolist())})"
        raise DataError(f"`{name}` in new_data must have the fit's {count} columns{named}.")
    return replace(new, values=new.values[:, order], axes=(rows, old.axes[1]))


def _recoded(model: Model, name: str, new: Variable) -> Variable:
    """A factor with the fit's codes, and further codes for the levels that the fit never saw."""
    levels = model.data[name].levels
    if levels is None and new.levels is None:
        return new
    if levels is None:
        raise DataError(f"`{name}` held numbers in the fit, but is a factor in new_data. Pass numbers.")
    known = ~np.isnan(new.values)
    if new.levels is not None:
        labels = new.levels[new.values[known].astype(int) - 1]
    elif not np.isnan(_numbers_in(levels)).all():
        labels = pd.Index(new.values[known])
        _refuse_codes(name, labels, levels)
    else:
        raise DataError(f"`{name}` has the levels {listing(levels.tolist())}. Pass those, not numbers.")
    labels = _written_as(levels, labels)
    unseen = labels[levels.get_indexer(labels) < 0].unique()
    if len(unseen):
        if len(model.axes.family((name, LEVELS))) == 1:
            raise unseen_error(name, [repr(level) for level in unseen.tolist()])
        levels = levels.append(unseen).rename(levels.name)
    codes = np.full(new.values.shape, np.nan)
    codes[known] = levels.get_indexer(labels) + 1
    return Variable(codes, new.axes, levels)


def _numbers_in(labels: pd.Index) -> FloatArray:
    if pd.api.types.is_numeric_dtype(labels):
        return np.asarray(labels, dtype=float)
    return as_numbers([str(label) for label in labels])


def _written_as(levels: pd.Index, labels: pd.Index) -> pd.Index:
    """The labels as the levels are written, so that 308 and "308" are one level however a file was read."""
    if pd.api.types.is_numeric_dtype(levels) == pd.api.types.is_numeric_dtype(labels):
        return labels
    by_number = dict(zip(_numbers_in(levels).tolist(), levels, strict=True))
    numbers = _numbers_in(labels).tolist()
    return pd.Index([by_number.get(number, label) for number, label in zip(numbers, labels, strict=True)])


def _refuse_codes(name: str, numbers: pd.Index, levels: pd.Index) -> None:
    """Refuse a number that is no level but is the code of one: it may mean that level or a new one."""
    is_code = numbers.isin(np.arange(1, len(levels) + 1)) & ~numbers.isin(_numbers_in(levels))
    if is_code.any():
        code = int(numbers[is_code][0])
        level = levels.tolist()[code - 1]
        raise DataError(
            f"`{name}` is {code} in new_data, which is not one of its levels ({listing(levels.tolist())}) "
            f"but is the code of {level!r}. To mean that level, pass {level!r}. To mean a new one called "
            f"{code}, make the column Categorical."
        )


def _is_per_row(model: Model, axis: Axis) -> bool:
    """Whether a response runs along the axis."""
    return any(name in model.responses for name, _ in model.axes.family(axis))


def _can_grow(model: Model, axis: Axis) -> bool:
    """Whether the axis runs over observations or groups, of which there can be more."""
    return _is_per_row(model, axis) or any(position == LEVELS for _, position in model.axes.family(axis))


def unseen_error(name: str, levels: list[str]) -> DataError:
    return DataError(
        f"new_data has {listing(levels)}, which the fit never saw, and `{name}` is a fixed effect, with no "
        "population to draw a new one from. Check the spelling, or drop those rows."
    )


def source_of(name: str) -> str:
    """The variable from which a node reads the values that are given for it."""
    return f"{name} in new_data"


def statements_of(model: Model) -> tuple[Statement, ...]:
    """The statements of the data block, followed by those of the model block."""
    return model.axes.program.data + model.program.model


def nodes_of(model: Model) -> set[str]:
    """The variables that the model defines, other than its responses."""
    return (tree.targets_in(statements_of(model)) & model.shapes.keys()) - set(model.responses)


def formulas_of_data_block(model: Model) -> set[str]:
    """The data block's results that follow from its inputs, as standardised covariates do."""
    block = model.axes.program.data
    drawn = {relation.target.text for relation in tree.random_relations(block)}
    return tree.targets_in(block) - drawn - tree.targets_in(model.program.model)


def given_nodes(model: Model, offered: Collection[str], wanted: Collection[str]) -> list[str]:
    """The model's nodes that the new data offer values for. One that affects nothing is refused."""
    statements = statements_of(model)
    names = sorted(nodes_of(model).intersection(offered))
    random = {relation.target.text for relation in tree.random_relations(statements)}
    effective = tree.ancestors_of({*random, *wanted}, statements)
    for name in names:
        if name not in effective:
            sources = sorted(tree.ancestors_of([name], statements, through_random=False) & random)
            instead = f", or give what it is computed from: {listing(sources)}" if sources else ""
            raise DataError(
                f"new_data gives `{name}`, but the model only reports it, so its value would change "
                f"nothing. Drop it{instead}."
            )
    return names


def with_nodes_as_inputs(model: Model, names: Collection[str]) -> Model:
    """The model with the named nodes among its data, so that their new values are matched like inputs."""
    graph = model.graph_for("Prediction")
    entries = {
        name: Variable(
            graph.known[name].reshape(graph.shapes[name]),
            tuple(model.axes.labels.get((name, axis)) for axis in range(len(graph.shapes[name]))),
        )
        for name in names
    }
    return replace(model, data=entries | model.data)


def check_shape(name: str, given: Variable, shape: tuple[int, ...]) -> None:
    if given.values.shape != shape:
        raise DataError(
            f"`{name}` has the shape {given.values.shape} in new_data, but for these data the model makes it "
            f"{shape}. Give that many values, or a single one for all."
        )


def with_given_values(
    program: Program, given: Mapping[str, Variable], scalars: Collection[str]
) -> tuple[Program, dict[str, Variable]]:
    """The program with the nodes read from data, and those data.

    A stochastic node that is given only in part keeps its distribution, and its cells are set later.
    """
    data = {}
    for name, variable in given.items():
        is_missing = np.isnan(variable.values)
        data[source_of(name)] = replace(variable, values=np.where(is_missing, 0, variable.values))
        data[f"{name} is given"] = replace(variable, values=np.where(is_missing, 0.0, 1.0))

    def reading(relation: Relation) -> Relation:
        target = relation.target
        if target.text not in given:
            return relation
        values = given[target.text].values
        value = Name(source_of(target.text), target.subscripts)
        if target.text in scalars and target.subscripts and all(map(_is_position, target.subscripts)):
            # It then fills as many cells as the loops come to define.
            value = Name(source_of(target.text), (Number(1),) * values.ndim)
        if not np.isnan(values).any():
            return Deterministic(target, value, line=relation.line)
        if isinstance(relation, Deterministic):
            is_given = Name(f"{target.text} is given", target.subscripts)
            either = Call("ifelse", (is_given, value, right_side(relation)))
            return Deterministic(target, either, line=relation.line)
        return relation

    data_block, model_block = (tree.map_relations(block, reading) for block in (program.data, program.model))
    return replace(program, data=data_block, model=model_block), data


def _is_position(subscript: Expression | None) -> bool:
    return subscript is not None and not is_range(subscript)
