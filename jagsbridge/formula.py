"""R's model formulas, restated for patsy, with the rows and factor levels that R would use."""

import keyword
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import DataError, did_you_mean, listing

_TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | `(?P<quoted>[^`]+)`
      | (?P<name>(?:[^\W\d]|\.)[\w.]*)(?P<role>\s*(?:\(|=(?!=)))?
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False", "pi": "np.pi"}


class _Remembered:
    """A transform that patsy applies to new data as it did to the fitted data."""

    def __init__(self) -> None:
        self.fitted = np.empty(0)

    def memorize_chunk(self, x: Any, *_: Any, **__: Any) -> None:
        self.fitted = np.append(self.fitted, np.asarray(x, dtype=float))

    def memorize_finish(self) -> None:
        pass


class _Scale(_Remembered):
    """R divides by n - 1, where patsy's `scale` divides by n."""

    def transform(self, x: Any, center: bool = True, scale: bool = True) -> Any:
        middle = self.fitted.mean() if center else 0.0
        spread = np.sqrt(np.sum((self.fitted - middle) ** 2) / (self.fitted.size - 1))
        return (x - middle) / (spread if scale else 1.0)


class _Poly(_Remembered):
    """R's orthonormal polynomials."""

    def transform(self, x: Any, degree: int = 1, raw: bool = False) -> FloatArray:
        def powers(values: Any) -> FloatArray:
            values = np.asarray(values, dtype=float)
            return np.vander(values if raw else values - self.fitted.mean(), degree + 1, increasing=True)

        if raw:
            return powers(x)[:, 1:]
        r = np.linalg.qr(powers(self.fitted), mode="r")
        return (np.linalg.solve(r.T, powers(x).T).T * np.sign(np.diag(r)))[:, 1:]


def _factor(x: Any, *contrast: Any, **options: Any) -> Any:
    whole = isinstance(x, pd.Series) and x.dtype == float and (x % 1 == 0).all()
    return patsy.builtins.C(x.astype("int64") if whole else x, *contrast, **options)


FUNCTIONS: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: getattr(np, name) for name in ["log2", "log10", "log1p", "exp", "sqrt", "abs", "floor"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "asin", "mean", "median", "min", "max"]},
    "np": np,
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "ifelse": np.where,
    "C": _factor,
    "factor": _factor,
    "relevel": lambda x, ref: _factor(x, patsy.builtins.Treatment(ref)),
    "scale": patsy.stateful_transform(_Scale),
    "poly": patsy.stateful_transform(_Poly),
    "cbind": lambda *columns: np.column_stack(np.broadcast_arrays(*columns)),
    "offset": lambda x: x,
}
# R keeps functions and columns apart; in patsy a column named `Q` or `log` would hide the function.
_ALIAS = "r_function_"
NAMESPACE = FUNCTIONS | {_ALIAS + name: function for name, function in FUNCTIONS.items()}


@dataclass(frozen=True)
class Design:
    """A formula bound to the complete rows of its table."""

    rows: pd.DataFrame
    response_name: str
    response: pd.Series | np.ndarray  # an array for cbind()
    predictors: str  # in patsy's spelling
    offset: FloatArray | None


def bind(formula: str, frame: Any) -> Design:
    """Read `formula` as R would against `frame`."""
    frame = pd.DataFrame(frame.to_pandas() if hasattr(frame, "to_pandas") else frame).rename(columns=str)
    sides = list(_split(formula, "~"))
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise ValueError(f"A formula reads `response ~ terms`, as in `growth ~ tannin`, not {formula!r}.")
    left, used = _translate(sides[0], list(frame.columns), dot=[])
    right, more = _translate(sides[1], list(frame.columns), dot=[c for c in frame.columns if c not in used])
    rows = _complete_rows(frame, list(dict.fromkeys(used + more)))
    try:
        predictors, offsets = _without_offsets(right)
        response = _evaluate(left, rows)
        offset = sum(np.asarray(_evaluate(code, rows), dtype=float) for code in offsets)
    except (patsy.PatsyError, SyntaxError, TypeError) as error:
        raise unreadable(formula, error) from error
    return Design(
        rows,
        sides[0].strip().strip("`"),
        response if np.ndim(response) == 2 else pd.Series(response, index=rows.index),
        predictors,
        np.broadcast_to(offset, len(rows)) if offsets else None,
    )


def unreadable(formula: str, error: Exception) -> ValueError:
    return ValueError(f"The formula {formula!r} cannot be worked out: {error}")


def quote(column: str) -> str:
    """A column's name as patsy code, so that whatever it holds is never run."""
    plain = column.isidentifier() and column.isascii() and not keyword.iskeyword(column)
    return column if plain else f"Q({column!r})"


def unshadow(code: str, columns: Sequence[str]) -> str:
    """Call by its alias each function that shares its name with a column."""

    def spell(token: re.Match[str]) -> str:
        hidden = token["role"] == "(" and token["name"] in columns and token["name"] in FUNCTIONS
        return _ALIAS * hidden + token[0]

    return _TOKEN.sub(spell, code)


def unquote(term: str, columns: Sequence[str]) -> str:
    term = term.replace(_ALIAS, "")
    for column in columns:
        term = term.replace(quote(column), column)
    return term


def _split(text: str, separator: str) -> Iterator[str]:
    start = 0
    for token in _TOKEN.finditer(text):
        if token["other"] == separator:
            yield text[start : token.start()]
            start = token.end()
    yield text[start:]


def _translate(side: str, columns: list[str], dot: list[str]) -> tuple[str, list[str]]:
    """One side of a formula as patsy code, and the columns that it reads."""
    code: list[str] = []
    used: list[str] = []
    for token in _TOKEN.finditer(side.strip()):
        name = token["quoted"] or token["name"]
        if token["other"] == "|":
            raise ValueError(
                f"`{side.strip()}` holds `|`, but lm and glm fit no random effects. "
                "Use statsmodels' mixedlm for those."
            )
        if name is None:
            if token["text"] and code[-1:] == ["Q("]:
                used.append(_column(token["text"][1:-1], columns))
            code.append({"^": "**", "\n": " "}.get(token[0], token[0]))
        elif token["role"]:
            code.append(_function(name) + "(" if token["role"].endswith("(") else token[0])
        elif name == "." and name not in columns:
            used += dot
            code.append(f"({' + '.join(map(quote, dot)) or '1'})")
        elif name not in columns and (name in _CONSTANTS or isinstance(FUNCTIONS.get(name), type)):
            code.append(_CONSTANTS.get(name, name))
        else:
            used.append(_column(name, columns))
            code.append(quote(name))
    return "".join(code), used


def _function(name: str) -> str:
    name = "factor" if name == "as.factor" else name
    if name not in FUNCTIONS and not name.startswith("np."):
        raise ValueError(
            f"Formulas have no function `{name}`.{did_you_mean(name, FUNCTIONS)} "
            "Compute the term as a column of the table instead."
        )
    return name


def _column(name: str, columns: list[str]) -> str:
    if name not in columns:
        raise DataError(
            f"The formula uses `{name}`, but the table has no such column.{did_you_mean(name, columns)} "
            f"Its columns are: {listing(columns, 12)}."
        )
    if columns.count(name) > 1:
        raise DataError(f"The table has {columns.count(name)} columns named `{name}`. Rename all but one.")
    return name


def _without_offsets(predictors: str) -> tuple[str, list[str]]:
    description = patsy.ModelDesc.from_formula(predictors)
    offsets = [
        factor.code
        for term in description.rhs_termlist
        for factor in term.factors
        if factor.code.startswith("offset(")
    ]
    return predictors + "".join(f" - {code}" for code in offsets), offsets


def _evaluate(code: str, rows: pd.DataFrame) -> Any:
    return patsy.EvalEnvironment([dict(rows.items()), NAMESPACE]).eval(unshadow(code, list(rows.columns)))


def _complete_rows(frame: pd.DataFrame, used: list[str]) -> pd.DataFrame:
    rows = frame[used].dropna()
    if rows.empty:
        raise DataError(f"No row of the table has values for all of {listing(used, 12)}.")
    return pd.DataFrame({name: _as_in_r(column) for name, column in rows.items()})


def _as_in_r(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    column = column.infer_objects()
    if pd.api.types.is_bool_dtype(column):
        return column.astype(bool)
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)  # integers would overflow in `I(x^3)`, and refuse `I(x^-1)`
    if column.dtype.kind in "mM":
        raise DataError(f"`{column.name}` holds times. Turn it into a number, such as days since a start.")
    # R sorts levels as a dictionary does (a, A, b, B); Python would put every capital first.
    levels = sorted(column.unique(), key=lambda level: (str(level).casefold(), str(level).swapcase()))
    return column.astype(pd.CategoricalDtype(levels))
