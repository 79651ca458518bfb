"""A file's bytes as text, or the name of the program whose own format they are."""

import re

import chardet

# By their first bytes: what such a file is, and how to get text out of it.
_OTHER_FORMATS = {
    rb"\$FL[23]": "an SPSS file. In SPSS, choose File > Export > CSV Data; or use `haven::read_sav` in R",
    rb"\x00{12}\xc2\xea\x81\x60": "a SAS file. In SAS, write a CSV file with PROC EXPORT",
    rb"CDOo": "a WinBUGS document (.odc). In WinBUGS or OpenBUGS, choose File > Save As > Plain Text",
    rb"%PDF": "a PDF file. Copy its text into a plain text file",
    rb"\{\\rtf": "rich text (.rtf). Save it as plain text",
    rb"\x89HDF": "an HDF5 file, as a saved fit is. Give a text file",
}
# A few accents cannot tell one national encoding from another, so only the commonest is on offer.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class NotText(ValueError):
    """The message completes "this file is ..."."""


def decoded(content: bytes, encoding: str | None = None) -> str:
    """The text, with every line ending as a newline, and without the Ctrl-Z with which DOS ends a file."""
    for start, description in _OTHER_FORMATS.items():
        if re.match(start, content):
            raise NotText(description)
    content = content.removesuffix(b"\x1a")
    if encoding is None:
        found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=max(1, len(content)))
        encoding = found["encoding"] or "utf-8"
    try:
        # Bytes that the encoding lacks are spelled out, so that two labels never become one.
        text = content.decode(encoding, errors="backslashreplace")
    except LookupError:
        raise ValueError(f"{encoding!r} is no encoding. Give one such as 'cp1251' or 'shift_jis'.") from None
    if "\0" in text:
        raise NotText("not text. Save it as plain text, or a table as CSV")
    return text.replace("\r\n", "\n").replace("\r", "\n")
