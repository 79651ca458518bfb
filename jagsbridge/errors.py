"""The errors and warnings that jagsbridge raises, and the phrases that their messages share."""

import difflib
import logging
import warnings
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

IS_COMMAND_LINE = ContextVar("is_command_line", default=False)


class JagsBridgeError(Exception):
    """The base of every error but that for a wrong setting, which is a `ValueError`."""


class ModelError(JagsBridgeError):
    """The model text, or what was asked of it, is wrong."""


class DataError(JagsBridgeError):
    """The data, the initial values or a file do not suit the model or cannot be read."""


class SamplingError(JagsBridgeError):
    """JAGS failed while it ran. `fit` holds the draws made before that, or is None if there were none."""

    # A Fit or None. Importing Fit, even for its type, would tie every module into one cycle.
    fit: Any = None


class JagsBridgeWarning(UserWarning):
    """Something is legal but doubtful, and may not be what was meant."""


class ConvergenceWarning(JagsBridgeWarning):
    """The chains mixed too poorly for the summaries to be trusted. The message names the worst nodes."""


def warn(message: str, category: type[Warning] = JagsBridgeWarning) -> None:
    """Warn from the user's own line, however deep in the package the cause was found."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))


def either(in_python: str, on_command_line: str) -> str:
    """A piece of advice, in the terms of the interface that is in use."""
    return on_command_line if IS_COMMAND_LINE.get() else in_python


def option(argument: str) -> str:
    """An argument's name, such as `n_iter`, or the option that stands for it."""
    return either(argument, f"--{argument.replace('_', '-')}")


def passing(argument: str, value: str) -> str:
    """How to give `read_data` an argument, or the command line its option."""
    return either(f"read_data(path, {argument}={value!r})", f"{option(argument)} {value!r}")


def log_fallback(message: str) -> None:
    """Something was tried and given up. The fit is right all the same, so this is no warning."""
    logging.getLogger("jagsbridge").info(message)


def near_matches(name: str, known: Iterable[str]) -> list[str]:
    """The known names that `name` may be a slip for, best first."""
    by_lower = {other.lower(): other for other in sorted(known) if other != name}
    return [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.7)]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, with its leading space; empty when nothing is close."""
    matches = near_matches(name, known)
    return f" Did you mean `{matches[0]}`?" if matches else ""


def listing(items: Sequence[object], most: int = 5, total: int | None = None) -> str:
    """The first few items, and a count of the rest."""
    shown = items[:most]
    hidden = (len(items) if total is None else total) - len(shown)
    return ", ".join(map(str, shown)) + (f" and {hidden:,} more" if hidden else "")
