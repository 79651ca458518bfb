"""A titled table with notes under it, as text and as HTML."""

import html
import textwrap
from collections.abc import Sequence

import pandas as pd

MOST_ROWS = 100


def as_text(title: str, table: pd.DataFrame, notes: Sequence[str]) -> str:
    body = table.to_string(float_format=_number, max_rows=MOST_ROWS, show_dimensions="truncate")
    paragraphs = (textwrap.fill(note, 100, break_on_hyphens=False) for note in notes)
    return "\n\n".join([title, body, *paragraphs])


def as_html(title: str, table: pd.DataFrame, notes: Sequence[str]) -> str:
    body = table.to_html(float_format=_number, max_rows=MOST_ROWS, show_dimensions="truncate", escape=True)
    heading = html.escape(title).replace("\n", "<br>")
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    # The classes keep notebooks from reading the text between two `$` as TeX.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{heading}</strong></p>{body}{paragraphs}</div>"
    )


def _number(value: float) -> str:
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.3g}"
