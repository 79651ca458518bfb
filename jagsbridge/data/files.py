"""`read_data`: tells a file's format from its content and hands it to that format's reader."""

import io
import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.data.coding import Unusable, to_variable
from jagsbridge.data.r_text import Block, parse_bugs_data, parse_dump
from jagsbridge.data.tables import read_text_table, read_workbook
from jagsbridge.errors import DataError, did_you_mean, listing, warn

type Contents = pd.DataFrame | dict[str, Any]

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


def read_data(path: str | os.PathLike[str], *, sheet: str | None = None) -> Contents:
    """Read a data file: a DataFrame for a table, or a dict of arrays for R, WinBUGS and JSON files.

    Missing values are NaN. `sheet` names the sheet of an Excel workbook that has several.
    """
    file, where = Path(path).expanduser(), os.fspath(path)
    content = _read_bytes(file, where)
    if content.startswith(_WORKBOOK_STARTS):
        return read_workbook(content, where, sheet)
    if sheet is not None:
        raise ValueError(f"`sheet` is for Excel workbooks, and {where} is not one.")
    if _R_BINARY_START.match(content):
        from jagsbridge.data.r_binary import read_r_binary

        found = read_r_binary(content, where, file.stem)
        return (
            found
            if isinstance(found, pd.DataFrame)
            else _opened(found if isinstance(found, dict) else {file.stem: found})
        )

    text, suffix = _decode(content, where), file.suffix.lower()
    if suffix == ".json" or _JSON_START.match(text):
        return _read_json(text, where)
    opening = _R_OR_BUGS_LINE.search(text, 0, _SNIFFED_CHARACTERS)
    if opening and not opening["dump"]:
        return _merged(parse_bugs_data(text, where), where)
    if opening or suffix in (".r", ".rdump", ".rdata"):
        return _opened(parse_dump(text, where))
    return read_text_table(text, where)


def _read_bytes(file: Path, where: str) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        beside = [other.name for other in file.parent.glob("*")]
        raise DataError(
            f"There is no file {where} (looked for {file.absolute()}).{did_you_mean(file.name, beside)}"
        ) from None
    except OSError as error:
        raise DataError(f"{where} cannot be read: {error.strerror}. Give the path of a data file.") from None


def _decode(content: bytes, where: str) -> str:
    advice = 'Save it again as UTF-8 ("CSV UTF-8" in Excel), or read it with pandas and its `encoding`.'
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"{where}, line {line}: this is not UTF-8 text. {advice}") from None
    if "\0" in text:
        raise DataError(f"{where} holds NUL characters, so it is not plain UTF-8 text. {advice}")
    if not text.strip():
        raise DataError(f"{where} is empty. Check how it was saved.")
    return text


def _opened(objects: dict[str, Any]) -> dict[str, Any]:
    """A file that holds only `data <- list(...)` means the entries of that list."""
    match list(objects.values()):
        case [dict() as entries]:
            return entries
    return objects


def _merged(blocks: list[Block], where: str) -> dict[str, object]:
    data = [block for block in blocks if not block.inits]
    if data and len(data) < len(blocks):
        # Taken as data, initial values would pin the parameters.
        names = sorted({name for block in blocks for name in block}.difference(*data))
        warn(f"{where} also has initial values ({listing(names)}), which were left out of the data.")
    merged: dict[str, object] = {}
    for block in data or blocks:
        for name, value in block.items():
            clash = name in merged and not _same(merged[name], value)
            twice = Unusable(f"{where} gives it twice, with different values. Keep one, or split the file.")
            merged[name] = twice if clash else value
    return merged


def _same(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) and pd.Series(np.ravel(first)).equals(
        pd.Series(np.ravel(second))
    )


def _read_json(text: str, where: str) -> Contents:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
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
