"""The text cells of a table's columns, as numbers, booleans, dates or text."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd

from jagsbridge.data.coding import AMBIGUOUS_NUMBER, two_readings
from jagsbridge.data.levels import as_numbers
from jagsbridge.errors import DataError

# Among numbers, all of these mean missing. Among text, "null" or "." may be a level, so only NA does.
MISSING_NUMBER = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "."}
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


def clean(text: str) -> str:
    """The text without outer spaces, with one spelling for each accent, and with a plain minus sign."""
    return unicodedata.normalize("NFC", text).strip().replace("\u2212", "-")


def typed_columns(cells: pd.DataFrame, where: str, decimal: str | None, sep: str | None) -> pd.DataFrame:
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
        texts = list(map(clean, found.tolist()))
        # 1,234 could be a thousand or one, unless the column also has a number such as 1,5.
        commas = [text for text in texts if "," in text and _COMMA_NUMBER.fullmatch(text)]
        mark = decimal or ("." if all(map(AMBIGUOUS_NUMBER.fullmatch, commas)) else ",")
        spelled = [_ungrouped(text, decimal) for text in texts] if decimal else texts
        if mark == ",":
            spelled = [text.replace(",", ".") for text in spelled]
        typed[at] = _typed(texts, spelled).take(codes)
        is_continental |= mark == "," and typed[at].dtype.kind == "f"
        points = [text for text in texts if "." in text and text not in MISSING_NUMBER]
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
    """Whether they are digits that a number would spoil, as in the capture history 0010, and not 01 to 12."""
    widths = set(map(len, texts))
    if len(widths) != 1 or not all(map(_CODE.fullmatch, texts)):
        return False
    return min(widths) > _MOST_DIGITS or any(text.startswith("0") for text in texts)


def _typed(texts: list[str], spelled: list[str]) -> pd.Index:
    """A column's distinct texts as the first type that suits them all. `spelled` has plain numbers."""
    present = [text for text in texts if text not in MISSING_NUMBER]
    values = as_numbers(spelled)
    known = np.count_nonzero(~np.isnan(values))
    if known == len(present) and not _are_codes(present):
        if all(text.lstrip("+-").isdigit() and len(text) <= _MOST_DIGITS for text in spelled):
            return pd.Index([int(text) for text in spelled])
        return pd.Index(values)
    if {text.lower() for text in present} <= {"true", "false"} or set(present) == {"T", "F"}:
        truths = [None if text in MISSING_NUMBER else text[0] in "Tt" for text in texts]
        return pd.Index(truths, dtype="boolean" if None in truths else bool)
    missing = _MISSING_TEXT
    if 2 * known >= len(present):
        # Leave only the stray cells unreadable, so that the error on use names just those.
        texts = [texts[at] if np.isnan(value) else spelled[at] for at, value in enumerate(values)]
        missing = MISSING_NUMBER
    column = pd.Index([None if text in missing else text for text in texts])
    if all(map(_ISO_DATE.fullmatch, present)):
        with suppress(ValueError):
            return pd.to_datetime(column, format="ISO8601")
    return column
