"""Which row of a sheet or text table holds the column names.

The rule: the header is the first row that spans the table, unless a gap, a `#` or its length sets it apart
from a row of words below. Above a column of numbers it must have a word, or else number some occasions.
"""

from itertools import pairwise, zip_longest

import numpy as np

from jagsbridge.data.coding import DRESSED_NUMBER
from jagsbridge.data.columns import MISSING_NUMBER
from jagsbridge.data.levels import as_numbers
from jagsbridge.errors import DataError

# Stripped cells, by the line or sheet row on which they start. Empty rows are left out.
type Rows = dict[int, list[str]]

# The layout of a table is judged from this many rows at its top.
SAMPLE_ROWS = 200


def has_number(row: list[str]) -> bool:
    return any(map(DRESSED_NUMBER.fullmatch, row))


def filled_width(row: list[str]) -> int:
    """The number of cells up to the last one that is not empty."""
    return max((at + 1 for at, cell in enumerate(row) if cell), default=0)


def find_header(rows: Rows, where: str) -> int:
    """The line of the header. One that is a cell short, above R's row names, gets an empty first name."""
    # The later half is data, however long the title.
    columns = list(zip_longest(*list(rows.values())[len(rows) // 2 :], fillvalue=""))
    # A column that is mostly empty may be notes, and need have no name.
    used = [at for at, column in enumerate(columns) if 2 * sum(map(bool, column)) > len(column)]
    numeric = [at for at in used if _mostly_numbers(columns[at])]
    _add_corner(rows, len(columns))

    def cells(line: int, positions: list[int]) -> list[str]:
        return [rows[line][at] if at < len(rows[line]) else "" for at in positions]

    def spans(line: int) -> bool:
        named = [
            at
            for at, cell in zip(used, cells(line, used), strict=True)
            if cell or (at == 0 and len(used) > 1)
        ]
        return 2 * len(named) > len(used) and set(numeric) <= set(named)

    header, *below = [line for line in rows if spans(line)] or list(rows)
    for line in below:
        if has_number(cells(line, numeric)) or not _has_word(cells(line, numeric)):
            break
        is_note = rows[header][0].startswith("#") or filled_width(rows[header]) > len(columns)
        if line - 1 in rows and not is_note:
            raise DataError(
                f"{where}: line {line} ({', '.join(rows[line])[:60]}) has text where numbers should begin, "
                f"below the header on line {header}. Keep one row of column names, with no row of units "
                "or groups, and leave an empty line below a title."
            )
        header = line
    body = [row[1:] for line, row in rows.items() if line > header]
    is_numbered = not has_number(rows[header][:1]) and numbers_occasions(rows[header][1:], body)
    if numeric and not _has_word(cells(header, numeric)) and not is_numbered:
        raise DataError(
            f"{where} has no header: line {header} begins the values, with no row above that names every "
            "column. Add a header with one name for each column."
        )
    if not body:
        raise DataError(f"{where} has a header but no rows of data. Check how it was saved.")
    return header


def _has_word(cells: list[str]) -> bool:
    return any(cell not in MISSING_NUMBER and not has_number([cell]) for cell in cells)


def _mostly_numbers(column: tuple[str, ...]) -> bool:
    present = [cell for cell in column if cell not in MISSING_NUMBER]
    return 2 * sum(has_number([cell]) for cell in present) > len(present)


def _add_corner(rows: Rows, width: int) -> None:
    for (line, row), (next_line, first) in pairwise(rows.items()):
        if len(row) == width:
            return
        if len(first) == width:
            labels = [later[0] for at, later in rows.items() if at > line]
            is_named = not has_number(labels) or labels == [str(at + 1) for at in range(len(labels))]
            begins_data = next_line == line + 1 and (has_number(first) or "NA" in first) and _has_word(row)
            if len(row) == width - 1 and begins_data and is_named and len(set(labels)) == len(labels):
                row.insert(0, "")
            return


def numbers_occasions(row: list[str], body: list[list[str]]) -> bool:
    """Whether its numbers count up, as in `2,4,6` or `2019,2020`, where those of the rows below do not."""

    def counts_up(cells: list[str]) -> int:
        """2 for years, 1 for other equal steps or for four or more rising numbers, and otherwise 0."""
        numbers = as_numbers(cells)
        numbers = numbers[~np.isnan(numbers)]
        steps = np.diff(numbers)
        if not len(steps) or not (steps > 0).all():
            return 0
        is_whole = not (numbers % 1).any()
        if is_whole and 1800 < numbers[0] < numbers[-1] < 2200:
            return 2
        return int(len(steps) >= 3 or (is_whole and not np.ptp(steps)))

    own = counts_up(row)
    return own > 0 and 4 * sum(counts_up(other) >= own for other in body) < max(1, len(body))
