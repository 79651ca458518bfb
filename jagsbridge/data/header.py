"""Which row of a sheet or text table holds the column names."""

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
# The header is looked for among this many of the first rows that span the table.
_MOST_CANDIDATES = 12


def has_number(row: list[str]) -> bool:
    return any(map(DRESSED_NUMBER.fullmatch, row))


def filled_width(row: list[str]) -> int:
    """The number of cells up to the last one that is not empty."""
    return max((at + 1 for at, cell in enumerate(row) if cell), default=0)


def find_header(rows: Rows, where: str) -> int:
    """The line of the header. What stands above it is a title or notes."""
    lines = list(rows)
    # The later half is data, however long the title.
    columns = list(zip_longest(*(rows[line] for line in lines[len(lines) // 2 :]), fillvalue=""))
    # A column that is mostly empty may be notes, and need have no name.
    used = [at for at, column in enumerate(columns) if 2 * sum(map(bool, column)) > len(column)]
    numeric = [at for at in used if _mostly_numbers(columns[at])]

    def cells(line: int, positions: list[int]) -> list[str]:
        return [rows[line][at] if at < len(rows[line]) else "" for at in positions]

    def spans_the_table(line: int) -> bool:
        # Row names have an empty corner above them.
        needed = [at for at in used if at or rows[line][0] or len(used) == 1]
        named = [at for at, cell in zip(needed, cells(line, needed), strict=True) if cell]
        return 2 * len(named) > len(needed) and set(numeric) - {0} <= set(named)

    def is_words(line: int) -> bool:
        above_numbers = cells(line, numeric)
        return not has_number(above_numbers) and not set(above_numbers) <= MISSING_NUMBER

    def is_note(line: int) -> bool:
        return rows[line][0].startswith("#") or filled_width(rows[line]) > len(columns)

    candidates = [line for line in lines if spans_the_table(line)] or lines
    # Notes that span the table ("Exported,2024") are told from the header by a gap, a # or their length.
    opening = [line for line in candidates[:_MOST_CANDIDATES] if line != lines[-1] and is_words(line)]
    header = candidates[0]
    for line in opening:
        above = [other for other in candidates if other < line]
        set_apart = line - 1 not in rows or all(map(is_note, above))
        if set_apart and not any(_all_numbers(cells(other, numeric)) for other in above):
            header = line

    if _all_numbers(cells(header, numeric)) and not _is_series_of_occasions(rows[header]):
        raise DataError(
            f"{where}, line {header}: the values begin with no row above that names every column. "
            "Add a header with one name for each column."
        )
    following = next((line for line in lines if line > header), None)
    if following is None:
        raise DataError(f"{where} has a header but no rows of data. Check how it was saved.")
    if is_words(following):
        raise DataError(
            f"{where}: line {following} ({', '.join(rows[following])[:60]}) has text where numbers should "
            f"begin, below the header on line {header}. Keep one row of column names, with no row of units "
            "or groups, and leave an empty line below a title."
        )
    return header


def _all_numbers(cells: list[str]) -> bool:
    return has_number(cells) and all(cell in MISSING_NUMBER or has_number([cell]) for cell in cells)


def _mostly_numbers(column: tuple[str, ...]) -> bool:
    present = [cell for cell in column if cell not in MISSING_NUMBER]
    return 2 * sum(has_number([cell]) for cell in present) > len(present)


def _is_series_of_occasions(row: list[str]) -> bool:
    """Whether the row is a name and then rising numbers, as in `plant,2,4,6` or `site,2019,2020`."""
    occasions = as_numbers(row[1 : filled_width(row)])
    rising = len(occasions) > 1 and all(earlier < later for earlier, later in pairwise(occasions))
    return bool(rising and np.isnan(as_numbers(row[:1])[0]))
