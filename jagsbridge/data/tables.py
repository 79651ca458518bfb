"""Text tables and Excel sheets. pandas reads the cells; this finds the layout and refuses doubtful ones."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from jagsbridge.data.columns import clean, typed_columns
from jagsbridge.data.header import SAMPLE_ROWS, filled_width, find_header
from jagsbridge.data.headerless import InDoubt, first_line_of_numbers
from jagsbridge.errors import DataError, either, listing

# In order of preference: a file separated by tabs or semicolons may be full of decimal commas.
_SEPARATORS = "\t;,|"
# A character that no text holds, for a table of one column.
_NO_SEPARATOR = "\x1f"
_COMMA_OUTSIDE_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")
_SUMMARY = re.compile(r"(?:grand |sub)?totals?:?|sum:?|mean:?|average:?", re.I)


def empty_file(where: str) -> DataError:
    return DataError(f"{where} is empty. Check how it was saved.")


def read_text_table(text: str, where: str) -> pd.DataFrame | np.ndarray:
    lines = text.split("\n")
    errors = []
    for separator in _likely_separators(lines, text):
        try:
            return _read_separated(_prepared(lines, separator), separator, where)
        except InDoubt:
            raise
        except DataError as error:
            errors.append(error)
    raise errors[0]


def read_workbook(content: bytes, where: str, sheet: str | None) -> pd.DataFrame | np.ndarray:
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
            f"Choose one, as in {either(f'read_data(path, sheet={filled[0]!r})', f'--sheet {filled[0]!r}')}."
        )
    # With na_filter off, only an error cell such as #DIV/0! comes back as NaN.
    cells = sheets[sheet or filled[0]].map(lambda cell: "#ERROR" if cell != cell else str(cell).strip())
    cells = cells.loc[:, (cells != "").any()].set_axis(cells.index + 1)
    sample = cells[(cells != "").any(axis="columns")].head(SAMPLE_ROWS)
    rows = dict(zip(sample.index, sample.to_numpy().tolist(), strict=True))
    if not rows:
        raise empty_file(where)
    if (first := first_line_of_numbers(rows, where)) is not None:
        body = cells.loc[first:]
        return _numbers(body[(body != "").any(axis="columns")], where, None)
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
        case "," if (
            not _COMMA_OUTSIDE_NUMBER.search(text)
            and sample[0].count(",") == 0
            and not by_spaces
            and sample[-1].count(",") == 1
        ):
            # A header without a comma, above decimal commas.
            return [_NO_SEPARATOR]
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


def _read_separated(lines: list[str], separator: str, where: str) -> pd.DataFrame | np.ndarray:
    stripped = ((line, [cell.strip() for cell in row]) for line, row in _records(lines, separator, where))
    rows = dict(islice(((line, row) for line, row in stripped if any(row)), SAMPLE_ROWS))
    if not rows:
        raise empty_file(where)
    if (first := first_line_of_numbers(rows, where)) is not None:
        width = max(filled_width(row) for line, row in rows.items() if line >= first)
        cells = _cells_below(first - 1, ["unnamed"] * width, lines, separator, where)
        return _numbers(_without_empty_rows(cells, where), where, separator)
    header = find_header(rows, where)
    return _frame(rows[header], _cells_below(header, rows[header], lines, separator, where), where, separator)


def _cells_below(header: int, names: list[str], lines: list[str], separator: str, where: str) -> pd.DataFrame:
    """The rows after that line, as text and indexed by line. Each must have a cell for each name."""
    starts, widest, fewest = [], len(names), filled_width(names)
    for line, row in _records(lines, separator, where):
        if line <= header:
            continue
        starts.append(line)
        if len(row) != len(names):
            widest, filled = max(widest, len(row)), filled_width([cell.strip() for cell in row])
            if filled and (len(row) < fewest or filled > len(names)):
                raise DataError(
                    f"{where}, line {line}: {len(row)} values, but the table has "
                    f"{len(names)} columns. Write NA for a missing value, quote text that holds the "
                    f"separator, and remove notes. The line reads: {lines[line - 1][:80]!r}"
                )
    body = io.StringIO("\n".join(lines[starts[0] - 1 :]) + "\n")
    cells = pd.read_csv(
        body, sep=separator, names=range(widest), dtype=object, na_filter=False,
        skipinitialspace=True, skip_blank_lines=False, low_memory=False,
    )  # fmt: skip
    return cells.iloc[:, : len(names)].set_axis(starts)


def _numbers(cells: pd.DataFrame, where: str, separator: str | None) -> np.ndarray:
    """A matrix; or a vector, if there is one row or one column."""
    typed = typed_columns(cells.set_axis(range(1, cells.shape[1] + 1), axis="columns"), where, separator)
    is_numeric = all(dtype.kind in "fi" for dtype in typed.dtypes)
    return np.asarray(typed.to_numpy(float if is_numeric else object).squeeze())


def _without_empty_rows(cells: pd.DataFrame, where: str) -> pd.DataFrame:
    is_filled = (cells.map(str.strip).to_numpy() != "").any(axis=1)
    last = is_filled.nonzero()[0][-1]
    gaps = cells.index[:last][~is_filled[:last]]
    if cells.shape[1] == 1 and len(gaps):
        raise DataError(
            f"{where}, line {gaps[0]} is empty. In a table of one column that may be a missing value or "
            "just a gap. Write NA there, or remove the line."
        )
    return cells[is_filled]


def _frame(names: list[str], cells: pd.DataFrame, where: str, separator: str | None) -> pd.DataFrame:
    """The rows below the header, which are indexed by line, as a typed table."""
    kept = [at for at, name in enumerate(names) if name or cells.iloc[:, at].str.strip().any()]
    cells = _without_empty_rows(cells.iloc[:, kept], where)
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
                "and not an observation. Remove it, or give it another label if it is data."
            )
