"""Where a table begins, and whether its first row holds names or values."""

import re
from collections.abc import Iterable

import numpy as np

from jagsbridge.data.coding import DRESSED_NUMBER
from jagsbridge.data.columns import MISSING_NUMBER
from jagsbridge.data.levels import as_numbers
from jagsbridge.errors import DataError, either

# Stripped cells, by the line or sheet row on which they start. Empty rows are left out.
type Rows = dict[int, list[str]]

# A year, an occasion or a dose. A number with more decimals is a measurement.
_NUMBER_AS_NAME = re.compile(r"-?\d+(?:[.,]\d{1,3})?")
# Infinity, a spreadsheet's error such as #DIV/0!, or a number in full-width type.
_NO_NAME = re.compile(r"[-+]?inf|#[A-Z/0]+[!?]|\d+\uff0e\d+", re.I)
_YEAR = re.compile(r"(?:18|19|20)\d\d")


def find_start(rows: Rows, where: str, header: bool | None, quoted: set[int]) -> tuple[int, list[str] | None]:
    """The line on which the table begins, and the names there, or None if it holds values.

    `quoted` has the lines that begin with a quotation mark.
    """
    # The later half is data, however long the title.
    later = list(rows.values())[len(rows) // 2 :]
    width = sorted(map(len, later))[len(later) // 2]
    columns = [[row[at] for row in later if at < len(row) and row[at]] for at in range(width)]
    # A column that is mostly empty may be notes, and need have no name.
    used = [at for at, cells in enumerate(columns) if 2 * len(cells) > len(later)]
    present = [[cell for cell in cells if cell not in MISSING_NUMBER] for cells in columns]
    numeric = [at for at, cells in enumerate(present) if 2 * len(_words(cells)) < len(cells)]

    def spans(row: list[str]) -> bool:
        """Whether it is a row of the table, and no title. One of mostly numbers is, whatever its length."""
        if _is_comment(row):
            return False
        if 2 * len(_words(row)) < sum(map(bool, row)):
            return True
        if len(row) <= max(used, default=0) or any(row[width:]):
            return False
        return 2 * sum(bool(row[at]) or at == 0 for at in used) > len(used)

    def names_numbers(row: list[str]) -> bool:
        """Whether it has words above columns of numbers. Beside numbers, `about 3` is a spoilt value."""
        cells = [row[at] for at in numeric if at < len(row)]
        has_numbers = any(map(DRESSED_NUMBER.fullmatch, cells))
        return any(not (has_numbers and re.search(r"\d", word)) for word in _words(cells))

    first, *below = [line for line, row in rows.items() if spans(row)] or list(rows)
    while below and names_numbers(rows[first]) and names_numbers(rows[below[0]]):
        if below[0] - 1 in rows:
            raise DataError(
                f"{where}: line {below[0]} ({', '.join(rows[below[0]])[:60]}) has text where numbers should "
                f"begin, below the header on line {first}. Correct it. Keep one row of column names, with no "
                "row of units or groups, and leave an empty line below a title."
            )
        first = below.pop(0)
    row, body = rows[first], [rows[line] for line in below]
    if header is False:
        return first, None
    numbers = [cell for cell in row if DRESSED_NUMBER.fullmatch(cell)]
    has_names = names_numbers(row) or bool(_words(row) and not numeric)
    if has_names and not numbers:
        return first, row
    has_names = (has_names and _are_distinct(numbers)) or _numbers_occasions(row, body)

    above = rows.get(first - 1)
    if above and not _is_comment(above):
        labels = [cells[0] for cells in (row, *body)]
        is_counted = labels == [str(number + 1) for number in range(len(labels))]
        are_labels = header or first in quoted or is_counted or (_words(labels) and not has_names)
        # R's write.table leaves out the name above its row names.
        if len(above) == len(row) - 1 and are_labels and _are_distinct(labels) and _are_distinct(above):
            return first - 1, ["", *above]
        if any(above[1:]):
            raise DataError(
                f"{where}, line {first - 1}: {len(above)} names, which do not fit the {len(row)} columns "
                "below. Give each column one name, in one row, and quote any that holds the separator. If it "
                "is a title, put a # before it."
            )
    if header or has_names:
        return first, row
    if _words(row) or (body and _could_be_names(row)):
        raise DataError(
            f"{where}, line {first}: {', '.join(row)[:60]} could be the names of the columns or the first "
            f"row of values. Pass {either('read_data(path, header=True)', f'--header {where}')} for names, "
            f"or {either('read_data(path, header=False)', f'--no-header {where}')} for values."
        )
    return first, None


def _words(cells: Iterable[str]) -> list[str]:
    """The cells that are neither numbers nor missing."""
    others = [cell for cell in cells if cell not in MISSING_NUMBER and not DRESSED_NUMBER.fullmatch(cell)]
    return [cell for cell in others if not _NO_NAME.fullmatch(cell)]


def _are_distinct(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells)


def _is_comment(row: list[str]) -> bool:
    # Excel takes a first line of `sep=;` as an instruction.
    return row[0].startswith(("#", "sep=")) and bool(_words(row[:1]))


def _could_be_names(row: list[str]) -> bool:
    """Whether a row of numbers has two or more, and all different."""
    names = [cell for cell in row if cell]
    return len(names) > 1 and _are_distinct(names) and all(map(_NUMBER_AS_NAME.fullmatch, names))


def _numbers_occasions(row: list[str], body: list[list[str]]) -> bool:
    """Whether it is headings and then years, or three numbers or more in order, as in `animal,0.5,1,5`."""
    words = _words(row)
    numbers = [cell.replace(",", ".") for cell in row if cell and cell not in words]
    # A word with a digit, or one that comes again below, labels a row.
    if not words or any(re.search(r"\d", word) or any(word in cells for cells in body) for word in words):
        return False
    steps = np.diff(as_numbers(numbers))
    is_in_order = len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())
    return is_in_order and (len(numbers) > 2 or all(map(_YEAR.fullmatch, numbers)))
