"""The functions and operators of formulas, with R's rules for logical and missing values.

A value is a scalar, an array of floats, a `Logical`, an object array of text, or a Categorical for a factor.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import listing


class Logical(np.ndarray):
    """1 for TRUE, 0 for FALSE and NaN for NA, so that arithmetic counts as R's does."""


@dataclass(frozen=True)
class Contrasted:
    """A factor with one of formulaic's contrasts, or None for treatment contrasts."""

    factor: pd.Categorical
    contrast: Any


def logical(truth: Any, missing: Any = False) -> Logical:
    """Return truth values as R has them: 1, 0, and NaN where `missing`."""
    return np.where(missing, np.nan, truth).view(Logical)


def without_contrast(value: Any) -> Any:
    return value.factor if isinstance(value, Contrasted) else value


def holds_labels(value: Any) -> bool:
    return isinstance(value, pd.Categorical | Contrasted) or np.asarray(value).dtype.kind in "OU"


def numbers(value: Any) -> FloatArray:
    if holds_labels(value):
        raise TypeError("it needs numbers, but is given labels")
    return np.asarray(value, dtype=float)


def factor(x: Any, levels: Any = None, labels: Any = None) -> pd.Categorical:
    """Return `x` as a factor, whose levels are by default the values that occur, in R's order."""
    x = without_contrast(x)
    values = np.asarray(x)
    present = pd.unique(values[pd.notna(values)])
    if levels is not None:
        levels = pd.Index(np.asarray(levels))
        if holds_labels(levels) != holds_labels(values):
            return factor(_as_text(values), _as_text(levels), labels)
    elif isinstance(x, pd.Categorical):
        levels = x.remove_unused_categories().categories
    elif holds_labels(x):
        # R sorts levels as a dictionary does (a, A, b, B); Python would put every capital first.
        levels = pd.Index(sorted(present, key=lambda level: (str(level).casefold(), str(level).swapcase())))
    else:
        levels = pd.Index(np.sort(present))
    codes = levels.get_indexer(values)
    if labels is not None:
        levels = pd.Index(np.asarray(labels))
    if isinstance(x, Logical) and labels is None:
        levels = levels.astype(bool)
    elif levels.dtype == float and np.all(levels % 1 == 0) and not isinstance(x, pd.Categorical):
        levels = pd.Index([int(level) for level in levels])
    return pd.Categorical.from_codes(codes, levels)


def _contrasted(x: Any, contrast: Any = None, levels: Any = None) -> Contrasted:
    return Contrasted(factor(x, levels), contrast)


def _relevel(x: Any, ref: Any, *, state: dict[str, Any]) -> pd.Categorical:
    x = factor(x)
    others = _among(x.categories, ref) == 0
    # New data need not hold the reference level.
    if not state and others.all():
        raise ValueError(f"{ref!r} is not among the levels, which are: {listing(list(x.categories), 12)}")
    state["fitted"] = True
    return x.reorder_categories([*x.categories[~others], *x.categories[others]])


def _as_numeric(x: Any) -> FloatArray:
    if isinstance(x, pd.Categorical):
        return np.where(x.codes < 0, np.nan, x.codes + 1.0)
    return numbers(pd.to_numeric(x, errors="coerce") if holds_labels(x) else x)


def _as_text(value: Any) -> np.ndarray:
    """Return the values as text. R compares labels so: `plot == 1` finds the level "1"."""

    def spell(label: Any) -> str:
        return f"{label:.15g}" if isinstance(label, float) else str(label)

    return np.vectorize(spell, otypes=[object])(np.asarray(value, dtype=object))


def _compare(relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Logical:
    missing = pd.isna(left) | pd.isna(right)
    if relation in (operator.eq, operator.ne) and (holds_labels(left) or holds_labels(right)):
        return logical(relation(_as_text(left), _as_text(right)), missing)
    if getattr(left, "ordered", False) or getattr(right, "ordered", False):
        return logical(relation(left, right), missing)
    return logical(relation(numbers(left), numbers(right)), missing)


def _among(x: Any, choices: Any) -> Logical:
    return logical(pd.Index(_as_text(x).ravel()).isin(_as_text(choices).ravel()).reshape(np.shape(x)))


def _not(x: Any) -> Logical:
    return logical(numbers(x) == 0, np.isnan(numbers(x)))


def _and(left: Any, right: Any) -> Logical:
    """Return R's `left & right`, in which FALSE & NA is FALSE."""
    either_false = (numbers(left) == 0) | (numbers(right) == 0)
    return logical(~either_false, ~either_false & (pd.isna(left) | pd.isna(right)))


def _ifelse(test: Any, yes: Any, no: Any) -> np.ndarray:
    kind = object if holds_labels(yes) or holds_labels(no) else float
    chosen = np.where(numbers(test) != 0, np.asarray(yes, dtype=kind), np.asarray(no, dtype=kind))
    chosen[np.isnan(numbers(test))] = np.nan
    is_logical = isinstance(yes, Logical | bool) and isinstance(no, Logical | bool)
    return logical(chosen) if is_logical else chosen


def _combine(*values: Any) -> np.ndarray:
    kind = object if any(map(holds_labels, values)) else float
    return np.concatenate([np.asarray(value, dtype=kind).ravel() for value in values])


def _sequence(first: Any, last: Any) -> FloatArray:
    span = float(last) - float(first)
    return float(first) + np.sign(span) * np.arange(np.floor(abs(span)) + 1)


def _on_numbers(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    result = np.asarray(function(*map(numbers, arguments), **options))
    return logical(result) if result.dtype == bool else result


def _summary(function: Callable[[FloatArray], Any], x: Any, **options: Any) -> Any:
    """Summarise the values present, as with na.rm=TRUE: otherwise one NA would leave no row to fit."""
    if unknown := options.keys() - {"na.rm"}:
        raise TypeError(f"it has no option {listing(sorted(unknown))}")
    return function(numbers(x)[~np.isnan(numbers(x))])


def _stateful_transform(
    name: str, x: Any, *arguments: Any, state: dict[str, Any], **options: Any
) -> FloatArray:
    """Apply formulaic's transform `name`, whose `state` makes it treat new data as it did the fitted data."""
    x = numbers(x)
    present = ~np.isnan(x)
    result = TRANSFORMS[name](x[present], *arguments, _state=state, **options)
    columns = np.column_stack(list(result.values()) if isinstance(result, dict) else [np.asarray(result)])
    whole = np.full((len(x), columns.shape[1]), np.nan)
    whole[present] = columns
    return whole[:, 0] if columns.shape[1] == 1 else whole


def _poly(x: Any, degree: Any = 1, raw: bool = False, *, state: dict[str, Any]) -> FloatArray:
    if np.ndim(degree) or degree < 1:
        raise ValueError("it takes one variable and a degree of 1 or more")
    if not state and not raw and degree >= pd.Series(numbers(x)).nunique():
        raise ValueError("the degree must be less than the number of distinct values")
    return _stateful_transform("poly", x, int(degree), raw, state=state)


_NUMERIC: dict[str, Callable[..., Any]] = {
    **{f"np.{name}": function for name, function in vars(np).items() if isinstance(function, np.ufunc)},
    **{name: getattr(np, name) for name in ["log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "sign"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "asin", "acos", "atan"]},
    "+": lambda left, right=0.0: left + right,
    "-": lambda left, right=None: -left if right is None else left - right,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "ceiling": np.ceil,
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "pmin": lambda *values: np.min(np.broadcast_arrays(*values), axis=0),
    "pmax": lambda *values: np.max(np.broadcast_arrays(*values), axis=0),
    "cbind": lambda *columns: np.column_stack(np.broadcast_arrays(*columns)),
    "offset": lambda x: x,
}
_SUMMARIES: dict[str, Callable[[FloatArray], Any]] = {
    **{name: getattr(np, name) for name in ["mean", "median", "min", "max", "sum"]},
    **{f"np.{name}": getattr(np, name) for name in ["mean", "median", "min", "max", "sum", "std"]},
    "sd": partial(np.std, ddof=1),
}
_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# These take a `state` that lasts from the fit to its predictions.
STATEFUL: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_stateful_transform, name)
        for name in ["scale", "center", "standardize", "bs", "cr", "cc"]
    },
    "poly": _poly,
    "relevel": _relevel,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_on_numbers, function) for name, function in _NUMERIC.items()},
    **{name: partial(_summary, function) for name, function in _SUMMARIES.items()},
    **{symbol: partial(_compare, relation) for symbol, relation in _RELATIONS.items()},
    **STATEFUL,
    "(": lambda x: x,
    "I": lambda x: x,
    "!": _not,
    "&": _and,
    "|": lambda left, right: _not(_and(_not(left), _not(right))),
    ":": _sequence,
    "%in%": _among,
    "c": _combine,
    "is.na": lambda x: logical(pd.isna(x)),
    "ifelse": _ifelse,
    "np.where": _ifelse,
    "as.numeric": _as_numeric,
    "factor": factor,
    "C": _contrasted,
    "Treatment": TRANSFORMS["Treatment"],
}
CONSTANTS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ["Sum", "Helmert", "Diff", "Poly"]},
    "Treatment": None,
    "True": True,
    "False": False,
    "NA": np.nan,
    "np.pi": np.pi,
}
