"""Whether a sheet or a text table is just numbers, with no header."""

import numpy as np

from jagsbridge.data.columns import MISSING_NUMBER
from jagsbridge.data.header import Rows, filled_width, has_number, numbers_occasions
from jagsbridge.data.levels import as_numbers
from jagsbridge.errors import DataError


class InDoubt(DataError):
    """The cells were told apart well, so another separator is no way out."""


def first_line_of_numbers(rows: Rows, where: str) -> int | None:
    """Of a file that has nothing else, but for comments and a title; otherwise None."""
    texts = [line for line, row in rows.items() if not all(map(_is_value, row))]
    numbers = [line for line in rows if line > max(texts, default=0)]
    if not numbers or len(numbers) + len(texts) < len(rows):
        return None
    first, *body = (rows[line] for line in numbers)
    if not all(_is_title(rows[line], line + 1 < numbers[0], filled_width(first)) for line in texts):
        return None
    if not first[0] and numbers_occasions(first, [row[1:] for row in body]):
        return None
    # Any two numbers may rise, unless they are years; and distances may count up from 0.
    could_be_names = (len(first) > 2 or len(first[0]) == 4) and (as_numbers(first) > 0).all()
    if body and could_be_names and numbers_occasions(first, body):
        raise InDoubt(
            f"{where}, line {numbers[0]}: {', '.join(first)[:60]} could be values or the names of the "
            "columns. If they are names, remove that line. If they are values, write the array as JSON or "
            "an R dump."
        )
    return numbers[0]


def _is_value(cell: str) -> bool:
    return cell in MISSING_NUMBER or has_number([cell]) or not np.isnan(as_numbers([cell])[0])


def _is_title(row: list[str], has_gap_below: bool, width: int) -> bool:
    """A row as wide as the numbers could be their header, and a spreadsheet's `#DIV/0!` is no comment."""
    if row[0].startswith("#") and not row[0].endswith(("!", "?")):
        return True
    return filled_width(row) not in (width, width - 1) and (has_gap_below or filled_width(row) == 1)
