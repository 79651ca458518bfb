"""WinBUGS's rectangular format: a header such as `x[] Y[,1] Y[,2]`, rows of numbers, and END."""

import math
import re

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.data.r_literals import COMMENT, numbers
from jagsbridge.errors import DataError

_COLUMN = re.compile(r"\s*+([\w.]++)[ \t]*+\[([^\]\n]*+)\]")
_SUBSCRIPTS = re.compile(r"\s*+(?:,\s*+[1-9][0-9]{0,5}\s*+){0,8}")
# 800 MB of floats. A larger array is taken for a mistyped subscript.
_MOST_CELLS = 10**8

# A variable's name, and its subscripts after the first, counted from 0.
type Column = tuple[str, tuple[int, ...]]


def read_rectangular(text: str, where: str, line: int) -> dict[str, object]:
    text = COMMENT.sub("", text).removesuffix("END")
    columns, end = _header(text, f"{where}, line {line}")
    header_lines = text.count("\n", 0, end)
    body, line = text[end:], line + header_lines
    if "[" in body:
        line += body.count("\n", 0, body.index("["))
        raise DataError(f"{where}, line {line}: a new header begins. Put END after the rows above it.")
    cells = numbers(body, None, where, line)
    # Rows may wrap only if the header does. Otherwise a gap would shift every later value.
    if not header_lines or cells.size % len(columns):
        for offset, row in enumerate(body.split("\n")):
            if (count := len(row.split())) not in (0, len(columns)):
                raise DataError(
                    f"{where}, line {line + offset}: {count} values for {len(columns)} columns. "
                    "Give every column a value in every row, and write NA for a missing one."
                )
    table = cells.reshape(-1, len(columns))
    parts: dict[str, dict[tuple[int, ...], FloatArray]] = {}
    for (name, subscripts), column in zip(columns, table.T, strict=True):
        parts.setdefault(name, {})[subscripts] = column
    return {name: _assemble(f"{where}: `{name}`", part, len(table)) for name, part in parts.items()}


def _header(text: str, place: str) -> tuple[list[Column], int]:
    """The columns that the header names, and the position in `text` at which it ends."""
    columns: dict[Column, None] = {}
    end = 0
    while match := _COLUMN.match(text, end):
        if not _SUBSCRIPTS.fullmatch(match[2]):
            raise DataError(
                f"{place}: `{match[0].strip()}` is not a column heading. Leave the first subscript empty and "
                "number the others from 1, as in x[] or Y[,2]."
            )
        column = (match[1], tuple(int(number) - 1 for number in match[2].split(",")[1:]))
        if column in columns:
            raise DataError(f"{place}: `{match[0].strip()}` heads two columns. Drop or rename one.")
        columns[column], end = None, match.end()
    if not columns:
        raise DataError(f"{place}: a column heading is not closed. Write it as x[] or Y[,2].")
    return list(columns), end


def _assemble(what: str, part: dict[tuple[int, ...], FloatArray], rows: int) -> FloatArray:
    """One variable's array from its columns. Cells that no column gives are NaN."""
    if len(set(map(len, part))) > 1:
        raise DataError(f"{what} has headings with different numbers of subscripts. Make them agree.")
    shape = (rows, *(max(positions) + 1 for positions in zip(*part, strict=True)))
    if max(rows, 1) * math.prod(shape[1:]) > _MOST_CELLS:
        raise DataError(f"{what} would have the shape {shape}. Check the subscripts in its headings.")
    array = np.full(shape, np.nan)
    for subscripts, column in part.items():
        np.moveaxis(array, 0, -1)[subscripts] = column
    return array
