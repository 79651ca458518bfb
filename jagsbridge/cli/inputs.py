"""The data that the files and the options give: factors first, then arrays, new names and constants."""

from argparse import Namespace
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from jagsbridge.data.files import read_data
from jagsbridge.data.levels import as_numbers, natural_order
from jagsbridge.data.reshape import wide
from jagsbridge.data.sources import File, OfferedData, gather
from jagsbridge.errors import DataError, did_you_mean, listing
from jagsbridge.model.labels import label_texts

_WORKBOOKS = (".xlsx", ".xlsm", ".xls")


class _Columns:
    """The data by name: the values that options have made, or else those of the files."""

    def __init__(self, inputs: OfferedData, renamed: Mapping[str, str]) -> None:
        self.inputs = inputs
        self.renamed = renamed
        self.made: dict[str, Any] = {}

    def own_name(self, name: str, option: str) -> str:
        """The column's name in the files. An option may use its old name or its new one."""
        if name in self.made or name in self.inputs:
            return name
        if name in self.renamed and self.renamed[name] in self.inputs:
            return self.renamed[name]
        hint = did_you_mean(name, self.inputs) or f" The data have: {listing(list(self.inputs), 10)}."
        raise DataError(f"{option} names `{name}`, which is no column.{hint}")

    def column(self, name: str, option: str) -> pd.Series:
        value: Any = self.made[name] if name in self.made else self.inputs.as_given(name)
        if np.ndim(value) != 1:
            raise DataError(f"{option} takes columns, but `{name}` has {np.ndim(value)} dimensions.")
        return (value.to_series() if hasattr(value, "to_series") else pd.Series(value)).rename(name)


def prepared_table(arguments: Namespace) -> pd.DataFrame:
    """The one table that a formula reads, after --factor and --rename."""
    file, *others = files = _files(arguments)
    table = file.contents
    if isinstance(table, dict) and len(table) == 1:
        table = next(iter(table.values()))
    if others or arguments.wide or arguments.set or not isinstance(table, pd.DataFrame):
        raise ValueError("--formula takes one table as its DATA, with no MODEL, --wide or --set.")
    inputs = gather(files)
    return table.assign(**_made(arguments, inputs))


def prepared_data(arguments: Namespace) -> Mapping[str, object]:
    """The files' data, after --factor, --wide, --rename and --set."""
    inputs = gather(_files(arguments))
    return ChainMap(_made(arguments, inputs), cast("Any", inputs))


def _made(arguments: Namespace, inputs: OfferedData) -> dict[str, Any]:
    """The values that the options make, which hide any of the files' that have their names."""
    renamed = {
        name: column for column, name in (_pair(text, "--rename", "COLUMN=NAME") for text in arguments.rename)
    }
    columns = _Columns(inputs, renamed)
    for text in arguments.factor:
        name, has_order, levels = (text, "", "") if text in columns.inputs else text.partition("=")
        name = columns.own_name(name, "--factor")
        order = [level.strip() for level in levels.split(",")] if has_order else None
        columns.made[name] = _factor(columns.column(name, "--factor"), order)
    if arguments.fill is not None and not arguments.wide:
        raise ValueError("--fill is for the arrays of --wide. Give both, or neither.")
    arrays = dict(_array(columns, text, arguments.fill) for text in arguments.wide)
    # Each key now runs along its own axis, and no longer down the long table.
    columns.made |= {str(key): array[key] for array in arrays.values() for key in array.dims} | arrays
    sources = {name: columns.own_name(column, "--rename") for name, column in renamed.items()}
    new = {
        name: columns.made[own] if own in columns.made else inputs.as_given(own)
        for name, own in sources.items()
    }
    return columns.made | new | dict(_constant(text) for text in arguments.set)


def _files(arguments: Namespace) -> list[File]:
    """Read each data file.

    --sheet and --n-groups go to the files that they suit, or else to all, whose errors then say why.
    """

    def suited(suffixes: tuple[str, ...]) -> list[str]:
        return [path for path in arguments.data if Path(path).suffix.lower() in suffixes] or arguments.data

    def is_among(path: str, listed: list[str] | None) -> bool:
        return listed is not None and Path(path) in map(Path, listed or [path])

    def read(path: str) -> File:
        has_header = True if is_among(path, arguments.header) else None
        contents = read_data(
            path,
            header=False if is_among(path, arguments.no_header) else has_header,
            sep=arguments.sep,
            decimal=arguments.decimal,
            encoding=arguments.encoding,
            sheet=arguments.sheet if path in suited(_WORKBOOKS) else None,
            n_groups=arguments.n_groups if path in suited((".inp",)) else None,
        )
        return File(path, contents)

    return list(map(read, arguments.data))


def _pair(text: str, option: str, form: str) -> tuple[str, str]:
    """Split an option's text at its last `=`."""
    left, _, right = text.rpartition("=")
    if not left or not right:
        raise ValueError(f"{option} takes {form}, not `{text}`.")
    return left, right


def _factor(column: pd.Series, order: list[str] | None) -> pd.Series:
    """Return the column as a factor, with its levels in the given order or else sorted."""
    codes, found = pd.factorize(column.replace("", None))
    texts = [text.strip() for text in label_texts(found)]
    if order is None:
        is_text = found.dtype.kind not in "biufM"
        levels = found[natural_order(texts)] if is_text else found.sort_values()
        return pd.Series(pd.Categorical(column.replace("", None), levels), column.index, name=column.name)
    if not set(texts) <= set(order) or len(set(order)) < len(order):
        raise DataError(
            f"--factor must list each level of `{column.name}` once. It has: {listing(texts, 12)}."
        )
    positions = np.array([*map(order.index, texts), -1])[codes]
    is_whole = all(level.isdigit() and level == str(int(level)) for level in order)
    ordered = pd.Categorical.from_codes(positions, list(map(int, order)) if is_whole else order, ordered=True)
    return pd.Series(ordered, column.index, name=column.name)


def _array(columns: _Columns, text: str, fill: str | None) -> tuple[str, Any]:
    """Return the name and the array that a `--wide` option describes."""
    name, _, rest = text.partition("=")
    values, _, listed = rest.partition(":")
    if not (name and values and listed):
        raise ValueError(f"--wide takes NAME=VALUES:ROWS,COLUMNS, as in Y=root:plant,week, not `{text}`.")
    keys = [columns.own_name(key.strip(), "--wide") for key in listed.split(",")]
    table = {key: columns.column(key, "--wide") for key in keys}
    if values not in columns.inputs and not np.isnan(constant := as_numbers([values])[0]):
        # A log has a row for each sighting, and no column of 1s.
        cells = pd.Series(constant, table[keys[0]].index)
    else:
        cells = columns.column(columns.own_name(values, "--wide"), "--wide")
    if len(table) < len(keys) or any(not key.index.equals(cells.index) for key in table.values()):
        raise DataError(f"--wide takes different columns of one table, and `{text}` names others.")
    title = f"{values} (values)" if values in table else values
    is_text = cells.dtype.kind not in "biuf"
    filler = fill if fill is None or is_text else _numbers(fill, "--fill")
    return name, wide(pd.DataFrame(table | {title: cells}), keys[0], keys[1:], title, fill=filler)


def _constant(text: str) -> tuple[str, object]:
    name, values = _pair(text, "--set", "NAME=VALUE")
    return name, _numbers(values, f"--set {name}")


def _numbers(text: str, option: str) -> Any:
    parts = [part.strip() for part in text.split(",")]
    numbers = as_numbers(parts)
    if strays := [
        part for part, number in zip(parts, numbers, strict=True) if np.isnan(number) and part != "NA"
    ]:
        raise ValueError(f"{option} takes numbers, with commas between them, and `{strays[0]}` is none.")
    return numbers if len(parts) > 1 else numbers.item()
