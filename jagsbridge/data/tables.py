"""Text tables and Excel sheets. pandas reads the cells; this finds the layout and refuses doubtful ones."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from statistics import mode

import pandas as pd

from jagsbridge.data.columns import clean, typed_columns
from jagsbridge.data.header import SAMPLE_ROWS, Rows, filled_width, find_header, has_number
from jagsbridge.errors import DataError, listing

# In order of preference: a file separated by tabs or semicolons may be full of decimal commas.
_SEPARATORS = "\t;,|"
# A character that no text holds, for a table of one column.
_NO_SEPARATOR = "\x1f"
_COMMA_OUTSIDE_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")
_SUMMARY = re.compile(r"(?:grand |sub)?totals?:?|sum:?|mean:?|average:?", re.I)


def empty_file(where: str) -> DataError:
    return DataError(f"{where} is empty. Check how it was saved.")


def read_text_table(text: str, where: str) -> pd.DataFrame:
    lines = text.split("\n")
    errors = []
    for separator in _likely_separators(lines, text):
        try:
            return _read_separated(_prepared(lines, separator), separator, where)
        except DataError as error:
            errors.append(error)
    raise errors[0]


def read_workbook(content: bytes, where: str, sheet: str | None) -> pd.DataFrame:
    try:
        # openpyxl warns of styles and extensions, which have no bearing on values.
        with warnings.catch_warnings(action="ignore"):
            sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False)
    # Each engine has exceptions of its own for a damaged file.
    except Exception as error:
        raise DataError(
            f"{where} cannot be read as an Excel workbook ({error}). Save it again as .xlsx or CSV."
        ) from error
    filled = [name for name, cells in sheets.items() if not cells.empty]
    if not filled:
        raise empty_file(where)
    if sheet not in filled and (sheet is not None or len(filled) > 1):
        raise DataError(
            f"{where} has values in the sheets {listing([repr(name) for name in filled], 12)}. "
            f"Choose one, as in read_data(path, sheet={filled[0]!r})."
        )
    # With na_filter off, only an error cell such as #DIV/0! comes back as NaN.
    cells = sheets[sheet or filled[0]].map(lambda cell: "#ERROR" if cell != cell else str(cell).strip())
    cells = cells.loc[:, (cells != "").any()].set_axis(cells.index + 1)
    sample = cells[(cells != "").any(axis="columns")].head(SAMPLE_ROWS)
    rows = dict(zip(sample.index, sample.to_numpy().tolist(), strict=True))
    if not rows:
        raise empty_file(where)
    header = find_header(rows, where)
    return _frame(rows[header], cells.loc[header + 1 :], where, None)


def _likely_separators(lines: list[str], text: str) -> list[str]:
    """The separators to try, likeliest first."""
    sample = list(islice(filter(str.strip, lines), SAMPLE_ROWS))
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in sample[len(sample) // 2 :]]

    def splits(separator: str) -> bool:
        return 2 * sum(separator in line for line in _prepared(unquoted, separator)) >= len(unquoted)

    by_spaces = [" "] if splits(" ") else []
    match next(filter(splits, _SEPARATORS), None):
        case None:
            return by_spaces or [_NO_SEPARATOR]
        case "\t":
            # Hand-aligned tables mix tabs and spaces.
            return ["\t", *by_spaces]
        case "," if not _COMMA_OUTSIDE_NUMBER.search(text):
            return [",", *(by_spaces or [_NO_SEPARATOR])]
        case separator:
            return [separator]


def _prepared(lines: list[str], separator: str) -> list[str]:
    """The lines, with tabs as spaces and no indentation if the separator is a space."""
    return [line.replace("\t", " ").strip() for line in lines] if separator == " " else lines


def _records(lines: list[str], separator: str, where: str) -> Iterator[tuple[int, list[str]]]:
    """Each row and its first line. pandas pads a short row silently, so rows are measured here."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{where}, line {line}: a quotation mark is unmatched or misplaced ({error}). Quote whole cells "
            "only, and double any quotation mark inside one."
        ) from None


def _read_separated(lines: list[str], separator: str, where: str) -> pd.DataFrame:
    stripped = ((line, [cell.strip() for cell in row]) for line, row in _records(lines, separator, where))
    rows = dict(islice(((line, row) for line, row in stripped if any(row)), SAMPLE_ROWS))
    if not rows:
        raise empty_file(where)
    _add_row_name_corner(rows, lines, separator)
    header = find_header(rows, where)
    names = rows[header]

    starts, widest, fewest = [], len(names), filled_width(names)
    for line, row in _records(lines, separator, where):
        if line <= header:
            continue
        starts.append(line)
        if len(row) != len(names):
            widest, filled = max(widest, len(row)), filled_width([cell.strip() for cell in row])
            if filled and (len(row) < fewest or filled > len(names)):
                raise DataError(
                    f"{where}, line {line}: {len(row)} values, but the header on line {header} has "
                    f"{len(names)} columns. Write NA for a missing value, quote text that holds the "
                    f"separator, and remove notes. The line reads: {lines[line - 1][:80]!r}"
                )
    body = io.StringIO("\n".join(lines[starts[0] - 1 :]) + "\n")
    cells = pd.read_csv(
        body, sep=separator, names=range(widest), dtype=object, na_filter=False,
        skipinitialspace=True, skip_blank_lines=False, low_memory=False,
    )  # fmt: skip
    return _frame(names, cells.iloc[:, : len(names)].set_axis(starts), where, separator)


def _add_row_name_corner(rows: Rows, lines: list[str], separator: str) -> None:
    """Put an empty name at the start of a header that is one cell short, as R's write.table() leaves it."""
    width = mode(len(row) for row in list(rows.values())[len(rows) // 2 :])
    short = [line for line, row in rows.items() if len(row) == width - 1]
    if not short or short[-1] + 1 not in rows:
        return
    header = short[-1]
    body = [row for line, row in rows.items() if line > header]
    labels = [row[0] for row in body]
    numbered = labels == [str(number) for number in range(1, len(body) + 1)]
    # Anything else is as likely a header that lacks a name, or a decimal comma.
    plain_labels = (numbered or not has_number(labels)) and (width > 2 or separator != ",")
    has_row_names = (lines[header].startswith('"') or plain_labels) and len(set(labels)) == len(labels)
    starts_data = numbered or has_number(body[0][1:]) or "NA" in body[0]
    if has_row_names and starts_data and any(row[-1] for row in body) and not has_number(rows[header]):
        rows[header].insert(0, "")


def _frame(names: list[str], cells: pd.DataFrame, where: str, separator: str | None) -> pd.DataFrame:
    """The rows below the header, which are indexed by line, as a typed table."""
    filled = cells.map(str.strip).to_numpy() != ""
    kept_rows = filled.any(axis=1)
    kept = [at for at, name in enumerate(names) if name or filled[:, at].any()]
    last = kept_rows.nonzero()[0][-1]
    gaps = cells.index[:last][~kept_rows[:last]]
    if len(kept) == 1 and len(gaps):
        raise DataError(
            f"{where}, line {gaps[0]} is empty. In a table of one column that may be a missing value or "
            "just a gap. Write NA there, or remove the line."
        )
    cells = cells.iloc[kept_rows, kept]
    _refuse_summary_row(cells, where)
    headings = [clean(names[at]) or f"column {at + 1}" for at in kept]
    frame = typed_columns(cells.set_axis(headings, axis="columns"), where, separator)
    if names[kept[0]] or len(kept) == 1 or not frame.iloc[:, 0].is_unique:
        return frame
    labels, frame = pd.Index(frame.iloc[:, 0]).rename(None), frame.iloc[:, 1:]
    just_numbering = any(labels.equals(pd.RangeIndex(start, start + len(frame))) for start in (0, 1))
    return frame if just_numbering else frame.set_axis(labels)


def _refuse_summary_row(cells: pd.DataFrame, where: str) -> None:
    for _, column in cells.items():
        last = column.iloc[-1].strip()
        if _SUMMARY.fullmatch(last) and (column == column.iloc[-1]).sum() == 1:
            raise DataError(
                f"{where}, line {cells.index[-1]}: the last row says {last!r}, so it looks like a summary "
                "and not an observation. Remove it, or read the file with pandas if it is data."
            )
