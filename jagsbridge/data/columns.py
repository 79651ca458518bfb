"""The text cells of a table's columns, as numbers, booleans, dates or text."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd

from jagsbridge.data.levels import as_numbers
from jagsbridge.errors import DataError

# Among numbers, all of these mean missing. Among text, "null" or "." may be a level, so only NA does.
MISSING_NUMBER = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "."}
_MISSING_TEXT = {"", "NA"}
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
# 1,234 or 1.234: the mark may be a decimal or a thousands separator.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_CODE = re.compile(r"[0-9]{3,}|[01]{2}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?")
# Any integer of this many digits fits in an int64.
_MOST_DIGITS = 18


def clean(text: str) -> str:
    """The text without outer spaces, with one spelling for each accent, and with a plain minus sign."""
    return unicodedata.normalize("NFC", text).strip().replace("\u2212", "-")


def typed_columns(cells: pd.DataFrame, where: str, separator: str | None) -> pd.DataFrame:
    """The table with each column as numbers, booleans, dates or text.

    A column that is neither plainly numbers nor plainly text stays text, and is refused if it is used.
    """
    # Each distinct text is looked at once.
    coded = [pd.factorize(column) for _, column in cells.items()]
    texts = [list(map(clean, found.tolist())) for _, found in coded]
    commas = [text for column in texts for text in column if "," in text and _COMMA_NUMBER.fullmatch(text)]
    # 1,234 alone could be either a thousand or one; 1,5 settles it for the whole file.
    decimal_comma = not all(map(_AMBIGUOUS.fullmatch, commas))
    if decimal_comma or separator == ";":
        _refuse_grouping_points(texts, cells.columns, where, decimal_comma)
    typed = [_typed(texts[at], decimal_comma).take(codes) for at, (codes, _) in enumerate(coded)]
    return pd.DataFrame(dict(enumerate(typed))).set_axis(cells.columns, axis="columns")


def _refuse_grouping_points(texts: list[list[str]], names: pd.Index, where: str, decimal_comma: bool) -> None:
    """Refuse a column of numbers such as 1.234, unless the file shows that its points are decimal ones."""
    pointed = [[text for text in column if "." in text and text[-1].isdigit()] for column in texts]
    if not decimal_comma and not all(_AMBIGUOUS.fullmatch(text) for column in pointed for text in column):
        return
    for name, column in zip(names, pointed, strict=True):
        if column and all(map(_AMBIGUOUS.fullmatch, column)):
            raise DataError(
                f"{where}: {column[0]} in column `{name}` could have a decimal point or a thousands "
                "separator. Save the file without thousands separators, or with commas between its cells "
                "and decimal points."
            )


def _are_codes(texts: list[str]) -> bool:
    """Whether they are digits that a number would spoil, as in the capture history 0010, and not 01 to 12."""
    widths = set(map(len, texts))
    if len(widths) != 1 or not all(map(_CODE.fullmatch, texts)):
        return False
    return min(widths) > _MOST_DIGITS or any(text.startswith("0") for text in texts)


def _typed(texts: list[str], decimal_comma: bool) -> pd.Index:
    """A column's distinct texts as the first type that suits them all."""
    present = [text for text in texts if text not in MISSING_NUMBER]
    spelled = [text.replace(",", ".") for text in texts] if decimal_comma else texts
    values = as_numbers(spelled)
    known = np.count_nonzero(~np.isnan(values))
    if known == len(present) and not _are_codes(present):
        if all(text.lstrip("+-").isdigit() and len(text) <= _MOST_DIGITS for text in texts):
            return pd.Index([int(text) for text in texts])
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
