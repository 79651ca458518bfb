"""Text tables and Excel sheets. Each is read once into rows of text, which then become a table."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd

from jagsbridge.data.coding import AMBIGUOUS_NUMBER, DRESSED_NUMBER, two_readings
from jagsbridge.data.levels import as_numbers
from jagsbridge.errors import DataError, either, listing, passing

# The layout of a table is judged from this many rows at its top.
_SAMPLE_ROWS = 200
# A character that no text holds, for a table of one column.
_NO_SEPARATOR = "\x1f"
_NOT_A_DECIMAL_COMMA = re.compile(r"(?<!\d),|,(?!\d)|,\d+[,.]|\.\d+,")
_ONE_NUMBER_OR_TWO = re.compile(r"-?\d+,\d+")
_SUMMARY = re.compile(r"(?:grand |sub)?totals?:?|sum:?|mean:?|average:?", re.I)

# Stripped cells, by the line or sheet row on which they start. Empty rows are left out.
type Rows = dict[int, list[str]]

# A year, an occasion or a dose. A number with more decimals is a measurement.
_NUMBER_AS_NAME = re.compile(r"-?\d+(?:[.,]\d{1,3})?")
# Infinity, a spreadsheet's error such as #DIV/0!, or a number in full-width type.
_NO_NAME = re.compile(r"[-+]?inf|#[A-Z/0]+[!?]|\d+\uff0e\d+", re.I)
_YEAR = re.compile(r"(?:18|19|20)\d\d")

# Among numbers, all of these mean missing. Among text, "null" or "." may be a level, so only NA does.
_MISSING_NUMBER = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "."}
_MISSING_TEXT = {"", "NA"}
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
# With thousands separators, by the decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_CODE = re.compile(r"[0-9]{3,}|[01]{2}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?")
# Any integer of this many digits fits in an int64.
_MOST_DIGITS = 18


def read_text_table(
    text: str, where: str, header: bool | None = None, sep: str | None = None, decimal: str | None = None
) -> pd.DataFrame | np.ndarray:
    """The table in the text, or an array if it has only numbers and no header."""
    lines = text.split("\n")
    separator = sep or _separator(lines, decimal)
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    # pandas would pad a short row in silence, and does not say on which line a row began.
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows: Rows = {}
    line = 1
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{where}, line {line}: a quotation mark is unmatched or misplaced ({error}). Quote whole cells "
            "only, and double any quotation mark inside one."
        ) from None
    quoted = {line for line in islice(rows, _SAMPLE_ROWS) if lines[line - 1].startswith('"')}
    first, names = _find_start(_sample(rows, where), where, header, quoted)
    values = (lines[line - 1].strip() for line in rows if line >= first)
    if not (names or sep or decimal) and all(map(_ONE_NUMBER_OR_TWO.fullmatch, values)):
        raise DataError(
            f"{where}, line {first}: {lines[first - 1]} could be two values or one with a decimal comma. "
            f"Pass {passing('sep', ',')} for two columns, or {passing('decimal', ',')} for one."
        )
    return _table(rows, first, names, where, decimal, separator)


def read_workbook(
    content: bytes, where: str, sheet: str | None, header: bool | None, decimal: str | None
) -> pd.DataFrame | np.ndarray:
    """The table on one sheet of a workbook, or an array if it has only numbers and no header."""
    try:
        # openpyxl warns of styles and extensions, which have no bearing on values.
        with warnings.catch_warnings(action="ignore"):
            sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False)
    # Each engine has exceptions of its own for a damaged file.
    except Exception as error:
        raise DataError(
            f"{where} cannot be read as an Excel workbook ({error}). Save it again as .xlsx or CSV."
        ) from error
    filled = [name for name, cells in sheets.items() if not cells.empty] or list(sheets)[:1]
    if sheet not in filled and (sheet is not None or len(filled) > 1):
        raise DataError(
            f"{where} has values in the sheets {listing([repr(name) for name in filled], 12)}. "
            f"Choose one, as in {passing('sheet', filled[0])}."
        )

    def as_text(cell: object) -> str:
        if isinstance(cell, float):
            # With na_filter off, only an error cell such as #DIV/0! comes back as NaN.
            return "#ERROR!" if np.isnan(cell) else str(cell).replace(".", decimal or ".")
        return str(cell).strip()

    cells = sheets[sheet or filled[0]].map(as_text)
    cells = cells.loc[:, (cells != "").any()]
    rows = {line: row for line, row in enumerate(cells.to_numpy().tolist(), 1) if any(row)}
    first, names = _find_start(_sample(rows, where), where, header, set())
    return _table(rows, first, names, where, decimal, None)


def _separator(lines: list[str], decimal: str | None) -> str:
    """Return the column separator: the mark that most lines have outside quotes, or spaces, or none."""
    sample = [re.sub(r'"[^"]*"', "x", line) for line in islice(filter(str.strip, lines), _SAMPLE_ROWS)]
    # A title may have any mark, so only those of the later half count.
    later = sample[len(sample) // 2 :]
    # On a tie the first wins: a file separated by tabs or semicolons may be full of decimal commas.
    marks = [mark for mark in "\t;,|" if 2 * sum(mark in line for line in later) >= len(later)]
    # Tabs that vary in number only line the columns up.
    if "\t" in marks and len({line.count("\t") for line in later}) > 1:
        return " "
    if "," in marks and decimal != "." and not any(map(_NOT_A_DECIMAL_COMMA.search, sample)):
        marks.remove(",")
    if marks:
        return max(marks, key=lambda mark: sum(mark in line for line in sample))
    return " " if 2 * sum(" " in line.strip() for line in later) >= len(later) else _NO_SEPARATOR


def _sample(rows: Rows, where: str) -> Rows:
    if not rows:
        raise DataError(f"{where} is empty. Check how it was saved.")
    return dict(islice(rows.items(), _SAMPLE_ROWS))


def _table(
    rows: Rows, first: int, names: list[str] | None, where: str, decimal: str | None, separator: str | None
) -> pd.DataFrame | np.ndarray:
    """The rows from line `first` on, typed. Numbers with no names are a matrix, or a vector."""
    start = first + 1 if names else first
    body = {line: row for line, row in rows.items() if line >= start}
    if not body:
        raise DataError(f"{where} has a header but no rows of data. Check how it was saved.")
    width = max(
        at + 1 for row in ([names] if names else body.values()) for at, cell in enumerate(row) if cell
    )
    for line, row in body.items():
        if len(row) < width or (len(row) > width and any(row[len(names or row) :])):
            raise DataError(
                f"{where}, line {line}: {len(row)} values, but the table has {width} columns. Write NA for "
                "a missing value, quote text that holds the separator, and remove notes. If tabs and spaces "
                f"are mixed, pass {passing('sep', ' ')}. The line has: {listing([repr(c) for c in row], 8)}."
            )
    if width == 1 and not names and first == min(rows):
        start = 1  # The first value may be the missing one.
    if (width == 1 or not names) and (gaps := set(range(start, max(body))) - body.keys()):
        raise DataError(
            f"{where}, line {min(gaps)} is empty. With one column or no header, that may be missing values "
            "or just a gap. Write NA for each value there, or remove the line."
        )
    cells = pd.DataFrame(list(body.values()), list(body), dtype=object).fillna("")
    headings = dict(enumerate(map(_clean, names or [])))
    columns = [at for at in cells if headings.get(at) or cells[at].any() or (at < width and not names)]
    cells = cells[columns].set_axis(
        [headings.get(at) or f"column {at + 1}" for at in columns], axis="columns"
    )
    _refuse_summary_row(cells, where)
    frame = _typed_columns(cells, where, decimal, separator)
    if not names:
        is_numeric = all(dtype.kind in "fi" for dtype in frame.dtypes)
        return frame.to_numpy(float).squeeze() if is_numeric else frame
    if names[columns[0]] or len(columns) == 1 or not frame.iloc[:, 0].is_unique:
        return frame
    labels = pd.Index(frame.iloc[:, 0]).rename(None)
    just_numbering = any(labels.equals(pd.RangeIndex(one, one + len(frame))) for one in (0, 1))
    return frame.iloc[:, 1:] if just_numbering else frame.iloc[:, 1:].set_axis(labels)


def _refuse_summary_row(cells: pd.DataFrame, where: str) -> None:
    for _, column in cells.items():
        last = column.iloc[-1]
        if _SUMMARY.fullmatch(last) and (column == last).sum() == 1:
            raise DataError(
                f"{where}, line {cells.index[-1]}: the last row says {last!r}, so it looks like a summary "
                "and not an observation. Remove it, or give it another label if it is data."
            )


def _find_start(
    rows: Rows, where: str, header: bool | None, quoted: set[int]
) -> tuple[int, list[str] | None]:
    """The line on which the table begins, and the names there, or None if it holds values.

    `quoted` has the lines that begin with a quotation mark.
    """
    # The later half is data, however long the title.
    later = list(rows.values())[len(rows) // 2 :]
    width = sorted(map(len, later))[len(later) // 2]
    columns = [[row[at] for row in later if at < len(row) and row[at]] for at in range(width)]
    # A column that is mostly empty may be notes, and need have no name.
    used = [at for at, cells in enumerate(columns) if 2 * len(cells) > len(later)]
    present = [[cell for cell in cells if cell not in _MISSING_NUMBER] for cells in columns]
    numeric = [at for at, cells in enumerate(present) if 2 * len(_words(cells)) < len(cells)]

    def spans(row: list[str]) -> bool:
        """Whether a row belongs to the table, and is no title. One of mostly numbers does, at any length."""
        if _is_comment(row):
            return False
        if 2 * len(_words(row)) < sum(map(bool, row)):
            return True
        if len(row) <= max(used, default=0) or any(row[width:]):
            return False
        return 2 * sum(bool(row[at]) or at == 0 for at in used) > len(used)

    def names_numbers(row: list[str]) -> bool:
        """Whether a row has words above columns of numbers. Beside numbers, `about 3` is a spoilt value."""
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
    row = rows[first]
    body = [rows[line] for line in below]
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
    others = [cell for cell in cells if cell not in _MISSING_NUMBER and not DRESSED_NUMBER.fullmatch(cell)]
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
    """Whether a row is a header that numbers occasions: years, or three or more in order (`id,0.5,1,5`)."""
    words = _words(row)
    numbers = [cell.replace(",", ".") for cell in row if cell and cell not in words]
    # A word with a digit, or one that comes again below, labels a row.
    if not words or any(re.search(r"\d", word) or any(word in cells for cells in body) for word in words):
        return False
    steps = np.diff(as_numbers(numbers))
    is_in_order = len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())
    return is_in_order and (len(numbers) > 2 or all(map(_YEAR.fullmatch, numbers)))


def _clean(text: str) -> str:
    """The text without outer spaces, with one spelling for each accent, and with a plain minus sign."""
    return unicodedata.normalize("NFC", text).strip().replace("\u2212", "-")


def _typed_columns(cells: pd.DataFrame, where: str, decimal: str | None, sep: str | None) -> pd.DataFrame:
    """The table with each column as numbers, booleans, dates or text, by that column's own cells.

    A column that is neither plainly numbers nor plainly text stays text, and is refused if it is used.
    """
    typed = {}
    doubts = []
    # Semicolons separate cells where the comma is the decimal mark.
    is_continental = sep == ";"
    for at, (name, column) in enumerate(cells.items()):
        # Each distinct text is looked at once.
        codes, found = pd.factorize(column)
        texts = list(map(_clean, found.tolist()))
        # 1,234 could be a thousand or one, unless the column also has a number such as 1,5.
        commas = [text for text in texts if "," in text and _COMMA_NUMBER.fullmatch(text)]
        mark = decimal or ("." if all(map(AMBIGUOUS_NUMBER.fullmatch, commas)) else ",")
        spelled = [_ungrouped(text, decimal) for text in texts] if decimal else texts
        if mark == ",":
            spelled = [text.replace(",", ".") for text in spelled]
        typed[at] = _typed(texts, spelled).take(codes)
        is_continental |= mark == "," and typed[at].dtype.kind == "f"
        points = [text for text in texts if "." in text and text not in _MISSING_NUMBER]
        if sep and not decimal and points and all(map(AMBIGUOUS_NUMBER.fullmatch, points)):
            doubts.append(f"{where}, column `{name}`: {two_readings(points[0])}")
            # A column such as 987, 1.234, 2.500.
            is_continental |= sep == "\t" and any(map(str.isdigit, texts))
    if doubts and is_continental:
        raise DataError(doubts[0])
    return pd.DataFrame(typed).set_axis(cells.columns, axis="columns")


def _ungrouped(text: str, decimal: str) -> str:
    return text.replace("," if decimal == "." else ".", "") if _GROUPED[decimal].fullmatch(text) else text


def _are_codes(texts: list[str]) -> bool:
    """Whether the texts are digits that a number would spoil, as in the history 0010, but not 01 to 12."""
    widths = set(map(len, texts))
    if len(widths) != 1 or not all(map(_CODE.fullmatch, texts)):
        return False
    return min(widths) > _MOST_DIGITS or any(text.startswith("0") for text in texts)


def _typed(texts: list[str], spelled: list[str]) -> pd.Index:
    """A column's distinct texts as the first type that suits them all. `spelled` has plain numbers."""
    present = [text for text in texts if text not in _MISSING_NUMBER]
    values = as_numbers(spelled)
    known = np.count_nonzero(~np.isnan(values))
    if known == len(present) and not _are_codes(present):
        if all(text.lstrip("+-").isdigit() and len(text) <= _MOST_DIGITS for text in spelled):
            return pd.Index([int(text) for text in spelled])
        return pd.Index(values)
    if {text.lower() for text in present} <= {"true", "false"} or set(present) == {"T", "F"}:
        truths = [None if text in _MISSING_NUMBER else text[0] in "Tt" for text in texts]
        return pd.Index(truths, dtype="boolean" if None in truths else bool)
    missing = _MISSING_TEXT
    if 2 * known >= len(present):
        # Leave only the stray cells unreadable, so that the error on use names just those.
        texts = [texts[at] if np.isnan(value) else spelled[at] for at, value in enumerate(values)]
        missing = _MISSING_NUMBER
    column = pd.Index([None if text in missing else text for text in texts])
    if all(map(_ISO_DATE.fullmatch, present)):
        with suppress(ValueError):
            return pd.to_datetime(column, format="ISO8601")
    return column
