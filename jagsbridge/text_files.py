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


class NotText(ValueError):
    """The message completes "this file is ..."."""


def decoded(content: bytes) -> str:
    """In any common encoding, with every line ending as a newline."""
    for start, description in _OTHER_FORMATS.items():
        if re.match(start, content):
            raise NotText(description)
    found = chardet.detect(
        content,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=max(1, len(content)),
        prefer_superset=True,
        no_match_encoding=None,
    )
    if found["encoding"] is None or "\0" in (text := content.decode(found["encoding"], errors="replace")):
        raise NotText("not text. Save it as plain text, or a table as CSV")
    return text.replace("\r\n", "\n").replace("\r", "\n")
