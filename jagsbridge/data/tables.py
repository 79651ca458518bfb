"""Text tables and Excel sheets. Each is read once into rows of text, which then become a table."""

import csv
import io
import re
import warnings
from itertools import islice

import numpy as np
import pandas as pd

from jagsbridge.data.columns import clean, typed_columns
from jagsbridge.data.header import Rows, find_start
from jagsbridge.errors import DataError, listing, passing

# The layout of a table is judged from this many rows at its top.
_SAMPLE_ROWS = 200
# A character that no text holds, for a table of one column.
_NO_SEPARATOR = "\x1f"
_NOT_A_DECIMAL_COMMA = re.compile(r"(?<!\d),|,(?!\d)|,\d+[,.]|\.\d+,")
_ONE_NUMBER_OR_TWO = re.compile(r"-?\d+,\d+")
_SUMMARY = re.compile(r"(?:grand |sub)?totals?:?|sum:?|mean:?|average:?", re.I)


def read_text_table(
    text: str, where: str, header: bool | None = None, sep: str | None = None, decimal: str | None = None
) -> pd.DataFrame | np.ndarray:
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
    first, names = find_start(_sample(rows, where), where, header, quoted)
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
    first, names = find_start(_sample(rows, where), where, header, set())
    return _table(rows, first, names, where, decimal, None)


def _separator(lines: list[str], decimal: str | None) -> str:
    """The mark that most lines have outside quotes; or else spaces; or else none."""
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
    headings = dict(enumerate(map(clean, names or [])))
    kept = [at for at in cells if headings.get(at) or cells[at].any() or (at < width and not names)]
    cells = cells[kept].set_axis([headings.get(at) or f"column {at + 1}" for at in kept], axis="columns")
    _refuse_summary_row(cells, where)
    frame = typed_columns(cells, where, decimal, separator)
    if not names:
        is_numeric = all(dtype.kind in "fi" for dtype in frame.dtypes)
        return frame.to_numpy(float).squeeze() if is_numeric else frame
    if names[kept[0]] or len(kept) == 1 or not frame.iloc[:, 0].is_unique:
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
