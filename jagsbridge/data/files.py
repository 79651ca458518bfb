"""`read_data`: tells a file's format from its content and hands it to that format's reader."""

import io
import json
import os
import re
import warnings
from collections import Counter
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataReader

from jagsbridge.data.coding import Unusable, to_variable
from jagsbridge.data.mark import MARK_START, read_mark
from jagsbridge.data.r_text import Listing, parse_bugs_data, parse_dump
from jagsbridge.data.tables import read_text_table, read_workbook
from jagsbridge.errors import DataError, did_you_mean, listing, option, warn
from jagsbridge.settings import whole_number
from jagsbridge.text_files import NotText, decoded

MOST_BYTES = 500_000_000
# The first bytes of .xlsx (a zip file) and of .xls.
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# gzip, bzip2 and xz; then uncompressed workspaces and .rds files.
_R_BINARY_START = re.compile(
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|RD[XAB][23]\r?\n|[XB]\n[\x00\x02\x03]|A\r?\n[23]\r?\n\d{6}\r?\n"
)
_JSON_START = re.compile(r'\s*+(?:\{\s*+["}]|\[\s*+[\[{])')
_R_OR_BUGS_LINE = re.compile(
    r"""^[ \t]*+(?:
        (?P<dump>["'`]?[\w.]++["'`]?[ \t]*+(?:<-|=\s*+(?:c|list|structure)\())
        | (?:\w[\w :]{0,40}?)?\blist\s*+\(\s*+(?:\#[^\n]*+\s*+)*+(?:["'`]?[\w.]++["'`]?\s*+=|\))
        | [\w.]++[ \t]*+\[[ \t]*+(?:,[ \t\d,]*+)?\]
    )""",
    re.M | re.X,
)
# Enough to get past any opening comment.
_SNIFFED_CHARACTERS = 100_000

# Since Stata 13 a tag; before that the release, the byte order and the file's type.
_STATA_START = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")


def read_data(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    n_groups: int | None = None,
) -> pd.DataFrame | dict[str, object]:
    """Read a data file of up to 500 MB, whose format is told from its content. Files are parsed, never run.

    Parameters
    ----------
    path : str or path-like
        A text table (separated by commas, tabs, semicolons, `|` or spaces), an Excel workbook, a Stata file,
        R's `dump()`, `.rds` or `.RData`, WinBUGS lists and rectangular blocks, MARK's `.inp`, or JSON.
    header : bool, optional
        Whether a table's first row, below any title, holds the names of its columns.
    sep : str, optional
        The character between a text table's cells. `" "` stands for any run of spaces and tabs.
    decimal : {".", ","}, optional
        A table's decimal mark. The other one may then separate thousands.
    encoding : str, optional
        That of a text file, such as `"cp1251"`, if it is neither Unicode nor Western European.
    sheet : str, optional
        The sheet to read, if several sheets of a workbook hold values.
    n_groups : int, optional
        The number of groups in a MARK file, where its columns leave that in doubt.

    Returns
    -------
    DataFrame or dict
        A DataFrame for a table, which includes a JSON list of records and an `.rds` data frame. A dict of
        arrays and scalars for other R, WinBUGS and JSON files. Missing numbers are NaN. R's factors become
        Categoricals, and its arrays with names become DataArrays. Numbers with no header are one array, named
        for the file. A MARK file gives `y`, with a row per animal, `first`, and any `group` and `covariates`.

    Raises
    ------
    DataError
        If the file cannot be read, or its layout is in doubt.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "counts.txt")
    ...     _ = path.write_text("list(N = 3, y = c(4, NA, 7))")
    ...     data = jb.read_data(path)
    >>> data["N"], data["y"].tolist()
    (3.0, [4.0, nan, 7.0])
    """
    if not isinstance(header, bool | None):
        raise ValueError(f"`header` is True or False, not {header!r}. A title above it is skipped anyway.")
    if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
        raise ValueError(f"`{option('sep')}` is one character, such as ';', or ' ' for spaces, not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"`{option('decimal')}` is '.' or ',', not {decimal!r}.")
    if n_groups is not None:
        n_groups = whole_number("n_groups", n_groups, 1)
    found = _contents(path, header, sep, decimal, encoding, sheet, n_groups)
    if isinstance(found, list):
        return _merged(found, os.fspath(path))
    return found if isinstance(found, pd.DataFrame | dict) else {Path(path).stem: found}


def read_chains(path: str | os.PathLike[str]) -> list[object]:
    """The sets of initial values in a file. A list that repeats a name begins the next chain's."""
    found = _contents(path)
    if not isinstance(found, list):
        return [path]
    chains: list[dict[str, object]] = []
    for entries in [entries for entries in found if entries.inits] or found:
        if not chains or chains[-1].keys() & entries.keys():
            chains.append({})
        chains[-1] |= entries
    return [*chains]


def _contents(
    path: str | os.PathLike[str],
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    n_groups: int | None = None,
) -> object:
    """A table, arrays by name, a list of WinBUGS's listings, or one value with no name."""
    file = Path(path).expanduser()
    where = os.fspath(path)
    content = _read_bytes(file, where)
    if content.startswith(_WORKBOOK_STARTS):
        return read_workbook(content, where, sheet, header, decimal)
    if sheet is not None:
        raise ValueError(f"`{option('sheet')}` is for Excel workbooks, and {where} is not one.")
    if _STATA_START.match(content):
        return read_stata(content, where)
    if _R_BINARY_START.match(content):
        from jagsbridge.data.r_binary import read_r_binary

        found = read_r_binary(content, where, file.stem)
        return _unwrapped(found) if isinstance(found, dict) else found

    try:
        text = decoded(content, encoding)
    except NotText as error:
        raise DataError(f"{where} is {error}.") from None
    if not text.strip():
        raise DataError(f"{where} is empty. Check how it was saved.")
    suffix = file.suffix.lower()
    if suffix == ".json" or _JSON_START.match(text):
        return _read_json(text, where)
    opening = _R_OR_BUGS_LINE.search(text, 0, _SNIFFED_CHARACTERS)
    if n_groups or MARK_START.match(text, 0, _SNIFFED_CHARACTERS) or (suffix == ".inp" and not opening):
        return read_mark(text, where, n_groups)
    if opening and not opening["dump"]:
        return parse_bugs_data(text, where)
    if opening or suffix in (".r", ".rdump", ".rdata"):
        return _unwrapped(parse_dump(text, where))
    return read_text_table(text, where, header, sep, decimal)


def _read_bytes(file: Path, where: str) -> bytes:
    try:
        if (size := file.stat().st_size) > MOST_BYTES:
            raise DataError(
                f"{where} has {size / 1e6:,.0f} MB, and the limit is {MOST_BYTES // 10**6}. Save only the "
                "columns that the model uses."
            )
        return file.read_bytes()
    except FileNotFoundError:
        beside = [other.name for other in file.parent.glob("*")]
        raise DataError(
            f"There is no file {where} (looked for {file.absolute()}).{did_you_mean(file.name, beside)}"
        ) from None
    except OSError as error:
        raise DataError(f"{where} cannot be read: {error.strerror}. Give the path of a data file.") from None


def _unwrapped(objects: dict[str, Any]) -> dict[str, Any]:
    """The objects of an R file, or the entries of its list if it holds only `data <- list(...)`."""
    match list(objects.values()):
        case [dict() as entries]:
            return entries
    return objects


def _merged(listings: list[Listing], where: str) -> dict[str, object]:
    """The data of a WinBUGS file in one dict. Initial values are left out, unless there is nothing else."""
    data = [entries for entries in listings if not entries.inits]
    if data and len(data) < len(listings):
        # Taken as data, initial values would pin the parameters.
        names = sorted({name for entries in listings for name in entries}.difference(*data))
        warn(f"{where} also has initial values ({listing(names)}), which were left out of the data.")
    merged: dict[str, object] = {}
    for entries in data or listings:
        for name, value in entries.items():
            clash = name in merged and not _same(merged[name], value)
            twice = Unusable(f"{where} gives it twice, with different values. Keep one, or split the file.")
            merged[name] = twice if clash else value
    return merged


def _same(first: Any, second: Any) -> bool:
    first_cells = pd.Series(np.ravel(first))
    second_cells = pd.Series(np.ravel(second))
    return np.shape(first) == np.shape(second) and first_cells.equals(second_cells)


def _read_json(text: str, where: str) -> pd.DataFrame | dict[str, object]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            name = Counter(name for name, _ in pairs).most_common(1)[0][0]
            raise DataError(f"{where} gives `{name}` twice in one object. Keep one.")
        return entries

    try:
        parsed = json.loads(text, object_pairs_hook=without_repeats)
        # JSON can escape half of a surrogate pair, which pandas cannot store.
        if re.search(r"\\u[dD]", text):
            json.dumps(parsed, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where} is not valid JSON: {error}. Write a missing value as null.") from None
    if isinstance(parsed, dict):
        return {name: _json_array(name, value) for name, value in parsed.items()}
    if isinstance(parsed, list) and parsed and all(isinstance(row, dict) for row in parsed):
        return pd.DataFrame(parsed)
    raise DataError(f'{where} gives its values no names. Write {{"y": [1, 2]}} or [{{"y": 1}}, {{"y": 2}}].')


def _json_array(name: str, value: Any) -> object:
    """A JSON value as an array or a scalar, or unchanged if it cannot be data."""
    # DataFrame.to_json() writes each column as an object keyed by row.
    if isinstance(value, dict) and list(value) == [str(row) for row in range(len(value))]:
        value = list(value.values())
    try:
        variable = to_variable(name, value)
    except DataError:
        # It is refused, with this same error, if the model uses it.
        return value
    if variable.levels is not None:
        return value if isinstance(value, str) else np.array(value, dtype=object)
    return variable.values if variable.values.ndim else variable.values.item()


def read_stata(content: bytes, where: str) -> pd.DataFrame:
    """A Stata file's table. A column is a factor only if its labels name the codes 1..K, each its own."""
    try:
        with warnings.catch_warnings(action="ignore"), StataReader(io.BytesIO(content)) as reader:
            table = reader.read(convert_categoricals=False)
            label_sets = reader.value_labels()
            # pandas has no public way to tell which set of labels a column uses.
            set_names = reader._lbllist
    # pandas reports a damaged file with whatever exception it happens to meet.
    except Exception as error:
        raise DataError(
            f"{where} cannot be read as a Stata file ({error}). In Stata, write it with `export delimited`."
        ) from error
    for name, set_name in zip(table.columns, set_names, strict=True):
        labels = label_sets.get(set_name, {})
        # Codes above a gap, such as 99 for "refused" or Stata's own missing values, are no levels.
        levels = list(takewhile(bool, map(labels.get, count(1))))
        is_named = table[name].dropna().isin(range(1, len(levels) + 1)).all()
        if levels and is_named and 0 not in labels and len(set(levels)) == len(levels):
            table[name] = pd.Categorical.from_codes(table[name].fillna(0).astype(int) - 1, levels, True)
    return table
