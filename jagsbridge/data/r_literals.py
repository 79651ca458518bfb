"""Numbers and strings as R and WinBUGS spell them."""

import re

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import DataError

COMMENT = re.compile(r"#[^\n]*")
CONSTANTS = {
    **dict.fromkeys(["NA", "NA_real_", "NA_integer_", "NA_character_", "NaN"], np.nan),
    # T and F are left out: in BUGS data they are more often variables than truth values.
    **{"TRUE": 1.0, "FALSE": 0.0, "Inf": np.inf},
}

_STRING_OR_NA = re.compile(r'"(?:[^"\\]|\\.)*+"|NA')
_ESCAPE = re.compile(r"\\(?:u\{?([0-9a-fA-F]{1,4})\}?|U\{?(000[0-9a-fA-F]{5})\}?|(.))")
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}


def numbers(text: str, separator: str | None, where: str, line: int) -> FloatArray:
    """The numbers in `text`, which starts on `line`. A separator of None means white space."""
    plain = COMMENT.sub("", text)
    if not plain.strip():
        return np.empty(0)
    # Python's float() would take 1_000 too; no other underscore is left once the constants are replaced.
    ready = plain.replace("NA_real_", "NA").replace("NA_integer_", "NA").replace("_", "?")
    ready = ready.replace("NA", "nan").replace("TRUE", "1 ").replace("FALSE", "0 ").replace("L", " ")
    items = ready.split(separator)
    unread = iter(items)
    try:
        return np.fromiter(map(float, unread), np.float64, len(items))
    except ValueError:
        position = len(items) - len(list(unread)) - 1  # of the item that float() refused
    found = list(re.finditer(r"\S+" if separator is None else r"(?:^|(?<=,))[^,]*", plain))
    bad = found[min(position, len(found) - 1)]
    line += plain.count("\n", 0, bad.end() - len(bad[0].lstrip()))
    hint = "Look for a missing or extra comma" if separator else "Correct it"
    raise DataError(
        f"{where}, line {line}: {bad[0].strip()[:40]!r} is not a number. {hint}, and write NA for a "
        "missing value."
    )


def strings(text: str) -> np.ndarray:
    """The quoted strings in `text`, with None for each NA."""
    return np.array([None if item == "NA" else unquote(item) for item in _STRING_OR_NA.findall(text)], object)


def unquote(text: str) -> str:
    """The text without its quotes, and with R's escapes resolved. Unquoted text is unchanged."""
    if text[0] not in "\"'`":
        return text
    return _ESCAPE.sub(_unescape, text[1:-1])


def _unescape(match: re.Match[str]) -> str:
    code = match[1] or match[2]
    if not code:
        return _CONTROLS.get(match[3], match[3])
    # Half of a surrogate pair is no character, and pandas cannot store it.
    return match[0] if 0xD800 <= int(code, 16) <= 0xDFFF else chr(int(code, 16))
