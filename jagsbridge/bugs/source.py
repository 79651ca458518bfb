"""A model's text as the user has it, and quotations from it."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

from jagsbridge.errors import ModelError, either
from jagsbridge.text_files import NotText, decoded

# What typesetting turns BUGS into.
_TYPESET = str.maketrans(
    dict.fromkeys("\u223c\u02dc\uff5e\u2053", "~")
    | dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "-")
    | dict.fromkeys("\ufeff\u00a0\u200b\u2009\u202f\x1a", " ")
    | dict.fromkeys("\u2217\u00d7", "*")
    | {"\u02c6": "^", "\u2190": "<-", "\ufb00": "ff", "\ufb01": "fi", "\ufb02": "fl"}
)
_COMMENT = re.compile(r"#[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
# One `~` that no distribution follows, and nothing that only a path or a model would have.
_FORMULA = re.compile(r"[^~/\\{#;\n]+~(?!\s*d[\w.]*\s*\()[^~{#;\\\n]+(?<!\.bug)(?<!\.txt)")
_LONGEST_QUOTE = 100


@dataclass(frozen=True)
class Source:
    text: str
    name: str = "the model"

    @cached_property
    def plain(self) -> str:
        """The text with typeset characters made plain and comments blanked."""
        text = re.sub(r"\r\n?", "\n", self.text).translate(_TYPESET)
        return _COMMENT.sub(lambda comment: re.sub(r"[^\n]", " ", comment[0]), text)

    @cached_property
    def lines(self) -> list[str]:
        return self.plain.split("\n")

    def at(self, line: int) -> str:
        """The line's number and a quotation of it, to open a message. For no line, the model's name."""
        if not 0 < line <= len(self.lines):
            return self.name
        quote = " ".join(self.lines[line - 1].split()).rstrip(";")
        if len(quote) > _LONGEST_QUOTE:
            quote = quote[:_LONGEST_QUOTE] + " ..."
        return f"line {line}, `{quote}`"


def refuse_formula(text: object) -> None:
    """Point a user who gives an R formula, in place of a model or data, to what takes one."""
    if isinstance(text, str) and _FORMULA.fullmatch(text) and not os.path.lexists(text):
        way = either(f"jb.from_formula({text!r}, table).fit()", f"jagsbridge fit --formula {text!r} DATA")
        raise ValueError(
            f"This is a formula, and not a BUGS model. To have its model written for you, use {way}."
        )


def read_source(model_file: str | PathLike[str] | None, model_code: str | None) -> Source:
    """The model's text, from whichever of a path and a string was given."""
    refuse_formula(model_file or model_code)
    if (model_file is None) == (model_code is None):
        raise ValueError("Give the model in exactly one way: a path as model_file, or text as model_code.")
    if model_file is None:
        if not isinstance(model_code, str) or re.fullmatch(r"[^{}~<#\n]+\.(bug|jags|txt)", model_code):
            raise ValueError("model_code must be the model's text. Give a path as model_file.")
        return Source(model_code)
    if not isinstance(model_file, str | PathLike):
        raise ValueError(f"model_file must be a path; it is {model_file!r}.")
    if isinstance(model_file, str) and "{" in model_file and re.search("~|<-", model_file):
        raise ValueError("model_file is a path, but this is a model's text. Pass it as model_code=...")
    path = Path(model_file).expanduser()
    try:
        return Source(decoded(path.read_bytes()), path.name)
    except NotText as error:
        raise ModelError(f"The model file {path} is {error}.") from None
    except OSError as error:
        raise ModelError(f"Cannot read the model file {path}: {error.strerror}. Check the path.") from None
