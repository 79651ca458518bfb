"""Whether the data's names, ranks and indices suit the model, and the loop limits that they imply."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
    Loop,
    Name,
    Program,
    ancestors_of,
    free_names,
    names_in,
    parts_of,
    random_relations,
    relations_in,
    targets_in,
    variables_in,
)
from jagsbridge.data.levels import as_factor
from jagsbridge.data.variable import Variable, place_text
from jagsbridge.errors import DataError, JagsBridgeError, ModelError, did_you_mean, either, listing
from jagsbridge.model.axes import LEVELS, Axes, describe
from jagsbridge.model.builtins.distribution import is_nearly_whole
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Scope
from jagsbridge.model.model import Model
from jagsbridge.model.unroll import BadIndex


def group_remedy(name: str) -> str:
    """Advice for an index that may hold group IDs."""
    return f"If these are group IDs, {as_factor(name)} to number them 1..K."


def fitted_ranks(source: Source, program: Program, data: Mapping[str, Variable]) -> dict[str, Variable]:
    """The data with axes of length 1 added or dropped to suit the model's subscripts."""
    fitted = dict(data)
    first_use = {name.text: (name, 0) for name in program.declarations if name.subscripts}
    for relation, loops in relations_in(program.data + program.model):
        for use in parts_of(relation, loops):
            if not isinstance(use, Name) or not use.subscripts:
                continue
            where = source.at(relation.line)
            name = use.text
            rank = len(use.subscripts)
            if any(name == loop.counter for loop in loops) and use in parts_of(relation):
                raise ModelError(f"{where}: `{name}` is a loop's counter, so it takes no subscripts.")
            earlier, line = first_use.setdefault(name, (use, relation.line))
            if len(earlier.subscripts) != rank:
                raise ModelError(
                    f"{where}: `{expression_text(use)}` has {rank} subscript(s), but "
                    f"`{expression_text(earlier)}` {f'on line {line}' if line else 'as declared'} has "
                    f"{len(earlier.subscripts)}. Give it the same number everywhere."
                )
            if name in fitted and fitted[name].values.ndim != rank:
                fitted[name] = _with_rank(fitted[name], use, where)
    return fitted


def _with_rank(variable: Variable, use: Name, where: str) -> Variable:
    values = variable.values
    rank = len(use.subscripts)
    if values.size == 1:
        return replace(variable, values=values.reshape((1,) * rank), axes=(None,) * rank)
    long_axes = [axis for axis, length in enumerate(values.shape) if length > 1]
    if len(long_axes) == rank:
        axes = tuple(variable.axes[axis] for axis in long_axes)
        return replace(variable, values=values.squeeze(), axes=axes)
    reshape = either("wide()", f"--wide {use.text}=VALUES:ROWS,COLUMNS")
    remedy = f"Reshape a long table with `{reshape}`" if values.ndim < rank else "Pass one column"
    raise DataError(
        f"{where}: `{expression_text(use)}` has {rank} subscript(s), but `{use.text}` in the data has "
        f"{values.ndim} dimension(s), of shape {values.shape}. {remedy}, or change the subscripts."
    )


def check_infinities(program: Program, data: Mapping[str, Variable]) -> None:
    """Refuse infinite data, except as a bound, a cut point, or another parameter that allows them."""
    statements = program.data + program.model
    unbounded = set()
    for relation in random_relations(statements):
        unbounded |= names_in(*filter(None, (relation.lower, relation.upper)))
        if distribution := DISTRIBUTIONS.get(relation.distribution):
            for parameter, argument in zip(distribution.parameters, relation.arguments, strict=False):
                if parameter.domain.includes_infinity:
                    unbounded |= names_in(argument)
    unbounded |= ancestors_of(unbounded, statements, through_random=False)
    for name in sorted(data.keys() - targets_in(program.data) - unbounded):
        variable = data[name]
        if np.isinf(variable.values).any():
            place = place_text(variable.axes, variable.values.shape, int(np.isinf(variable.values).argmax()))
            raise DataError(
                f"`{name}` is infinite{place and ' in '}{place}. Look for a log of zero or a division by "
                "zero. Use NaN only for a value that was not observed."
            )


def inferred_limits(source: Source, axes: Axes, offered: Collection[str]) -> dict[str, int]:
    """Values for the names that nothing defines, which must all be loop limits that the data settle."""
    statements = axes.program.data + axes.program.model
    defined = {*axes.data, *targets_in(statements)}
    absent = variables_in(axes.program) - defined
    _check_measured(source, axes, offered)
    # A misspelt column also leaves its loop's limit unknown, so it is reported first.
    ordered = sorted(absent, key=lambda name: (bool(axes.ending_at(name)), name))
    limits = {}
    for name in ordered:
        lines = (found.line for found, loops in relations_in(statements) if name in free_names(found, loops))
        where = source.at(next(lines, 0))
        lengths = axes.lengths_for(name)
        if not lengths:
            given = listing(list(offered), 10) or "nothing"
            hint = did_you_mean(name, {*offered, *defined}) or f" The data have: {given}."
            raise DataError(
                f"{where}: `{name}` is neither in the data nor defined by the model.{hint} Supply or define "
                f"it{either('', f', as with `--rename COLUMN={name}` or `--set {name}=VALUE`')}."
            )
        if len(set(lengths.values())) > 1:
            found = [f"{describe(axis)} number {length}" for axis, length in lengths.items()]
            raise DataError(
                f"{where}: `{name}` is not given, and cannot be inferred, since {listing(found)}. "
                "Give each a cell for every position, with NaN where a value is missing. Only if the "
                f"extra cells come last and are not wanted, put `{name}` in the data."
            )
        if axes.goes_on_after(name) & lengths.keys():
            raise DataError(
                f"{where}: `{name}` is not given, and cannot be inferred, since another range goes on from "
                f"it through the same data. Put `{name}` in the data."
            )
        for (variable, position), length in lengths.items():
            if position == LEVELS:
                _check_codes(where, name, variable, axes.data[variable], length)
        limits[name] = max(lengths.values())
    return limits


def _check_measured(source: Source, axes: Axes, offered: Collection[str]) -> None:
    """Refuse a loop such as `1:length(y)` that itself defines a `y` which the data lack."""
    sized = {*axes.data, *(name.text for name in axes.program.declarations), *targets_in(axes.program.data)}
    by_name: dict[str, list[Loop | None]] = defaultdict(list)
    for relation, loops in relations_in(axes.program.model):
        name = relation.target.text
        by_name[name].append(next((loop for loop in loops if name in names_in(loop.values)), None))
    for name, (loop, *others) in by_name.items():
        if name not in sized and loop and all(others):
            raise DataError(
                f"{source.at(loop.line)}: `{name}` is not in the data, so this loop has no length."
                f"{did_you_mean(name, offered)} Supply it."
            )


def _check_codes(where: str, limit: str, name: str, variable: Variable, length: int) -> None:
    """Refuse to infer a limit from plain numbers that are not the codes 1..K."""
    given = variable.values[~np.isnan(variable.values)]
    codes = np.unique(np.where(is_nearly_whole(given), np.rint(given), given))
    if variable.levels is None and (len(codes) != length or codes[0] != 1):
        raise DataError(
            f"{where}: `{limit}` is not given, and `{name}` is used as an index, but its values "
            f"({listing([f'{code:g}' for code in codes[:5]], total=len(codes))}) are not 1..K. "
            f"{group_remedy(name)} If they are positions, put `{limit}` in the data."
        )


def bad_index_error(model: Model, index: BadIndex) -> JagsBridgeError:
    """The error for a subscript or a loop limit that is missing, fractional or out of range."""
    plate = index.plate
    text = expression_text(index.expression)
    instances = np.flatnonzero(index.bad.any(axis=1))
    value = index.positions[instances[0]][index.bad[instances[0]]][0]
    used = names_in(index.expression)
    row = ""
    others = ""
    remedy = "Check the loop limits against the lengths of the data."
    if isinstance(index.expression, Name) and (name := index.expression.text) in model.data:
        if model.data[name].values.ndim and used <= {*model.data, *plate.counters}:
            known = {key: variable.values.reshape(1, -1) for key, variable in model.data.items()}
            scope = Scope(model.shapes, known, plate)
            located = scope.locate(name, scope.subscripts(index.expression))[0]
            cells = np.unique(located.reshape(len(located), -1)[instances, 0])
            row = model.within(name, int(located[instances[0]].flat[0]))
            others = model.others(name, cells)
            if index.array and model.data[name].levels is None:
                remedy = group_remedy(name)
    elif counters := [name for name in plate.counters if name in used and name != text]:
        row = " at " + ", ".join(f"{name} = {plate.counters[name][instances[0]]:g}" for name in counters)
    if np.isnan(value):
        problem = (
            f"{text} is missing{row}. Loop limits and subscripts on the left must be known from the data."
        )
        remedy = "Supply its true value, drop the row from every input, or compute it in a data block."
    elif value != round(value):
        problem = f"{text} is {value:g}{row}, which is not a whole number."
        remedy = "Check that it is the variable that you meant."
        if index.array and row:
            remedy += f" {group_remedy(text.partition('[')[0])} Rounding could merge them."
    elif value < 1:
        problem = f"the subscript {text} is {value:g}{row}, but BUGS counts from 1."
    else:
        array = index.array.text if index.array else ""
        along = "" if index.array and len(index.array.subscripts) == 1 else f" on axis {index.axis + 1}"
        problem = (
            f"the subscript {text} is {value:g}{row}, but `{array}` has a length of only "
            f"{index.length:g}{along}."
        )
    involved = used | names_in(*(loop.values for loop in plate.loops), *filter(None, [index.array]))
    kind = DataError if involved & model.data.keys() else ModelError
    return kind(f"{model.at(plate)}: {problem}\n{remedy}{others}")
