"""The expressions in R's formulas: parsed and worked out on a table, but never run as Python.

formulaic is not given the user's text, since it runs the inside of a call as Python, where `%%` and `!` are
errors and `x^2` is an exclusive or.
"""

import ast
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from lark import Lark, Token, Tree, UnexpectedInput

from jagsbridge.classical.formula_functions import (
    CONSTANTS,
    FUNCTIONS,
    STATEFUL,
    logical,
)
from jagsbridge.errors import DataError, did_you_mean, listing

# From the loosest operator to the tightest, as in R's ?Syntax.
_GRAMMAR = r"""
formula: either "~" either
!?either: both | either ("|" | "||") both -> binary
!?both: relation | both "&" relation -> binary
!?relation: sum | sum ("==" | "!=" | "<" | "<=" | ">" | ">=") sum -> binary
!?sum: product | sum ("+" | "-") product -> binary
!?product: special | product ("*" | "/") special -> binary
!?special: range | special ("%%" | "%/%" | "%in%") range -> binary
!?range: signed | range ":" signed -> binary
!?signed: power | ("+" | "-") signed -> unary | "!" relation -> unary
!?power: atom | atom ("^" | "**") signed -> binary
?atom: NUMBER | TEXT | NAME | BACKTICKED
     | "(" either ")" -> group
     | NAME "(" (argument ("," argument)*)? ")" -> call
?argument: either | NAME "=" either -> option

NUMBER.2: /(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?L?/
TEXT: /"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'/
NAME: /([^\W\d]|\.)[\w.]*/
BACKTICKED: /`[^`]+`/
%ignore /\s+/
"""
# How the names of terms spell these.
_SPELLING = {"TRUE": "True", "T": "True", "FALSE": "False", "F": "False", "pi": "np.pi"}


@dataclass(frozen=True)
class Column:
    label: str


@dataclass(frozen=True)
class Constant:
    label: str
    value: Any


@dataclass(frozen=True)
class FormulaCall:
    """A call of a function. As in R, operators and parentheses are calls too."""

    label: str
    function: str
    arguments: tuple["Expression", ...]
    options: tuple[tuple[str, "Expression"], ...] = ()


type Expression = Column | Constant | FormulaCall
type States = dict[FormulaCall, dict[str, Any]]


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="formula", parser="lalr", propagate_positions=True)


def parse(formula: str, columns: list[str]) -> tuple[str, Expression, Expression]:
    """Return the response as it is written, and the two sides of the formula as expressions."""
    if not isinstance(formula, str) or "~" not in formula.strip()[1:-1]:
        raise ValueError(f"A formula reads `response ~ terms`, as in `growth ~ tannin`, not {formula!r}.")
    try:
        left, right = _parser().parse(formula).children
    except UnexpectedInput as error:
        ends_early = getattr(error, "token", None) == ""
        problem = "ends too soon" if ends_early else f"goes wrong at {formula[error.pos_in_stream :]!r}"
        raise ValueError(
            f"The formula {formula!r} cannot be worked out: it {problem}. "
            "Write it as in R, with `backticks` around unusual column names."
        ) from None
    span = left if isinstance(left, Token) else left.meta
    written = formula[span.start_pos : span.end_pos].strip("`")
    return written, _expression(left, columns), _expression(right, columns)


def _expression(node: Any, columns: list[str]) -> Expression:
    """Turn a node of the parse tree into an expression."""
    match node:
        case Token("NUMBER", text):
            digits = text.removesuffix("L")
            return Constant(text, int(digits) if digits.isdigit() else float(digits))
        case Token("TEXT", text):
            return Constant(text, ast.literal_eval(text))
        case Token("NAME", name) if name not in columns and _SPELLING.get(name, name) in CONSTANTS:
            label = _SPELLING.get(name, name)
            return Constant(label, CONSTANTS[label])
        case Token(_, name):
            return Column(name.strip("`"))
        case Tree("group", [inside]):
            inner = _expression(inside, columns)
            return FormulaCall(f"({inner.label})", "(", (inner,))
        case Tree("unary", [symbol, operand]):
            inner = _expression(operand, columns)
            return FormulaCall(f"{symbol}{inner.label}", str(symbol), (inner,))
        case Tree("binary", [first, Token(_, symbol), second]):
            left = _expression(first, columns)
            right = _expression(second, columns)
            between = {":": ":", "^": " ** "}.get(symbol, f" {symbol} ")
            return FormulaCall(left.label + between + right.label, symbol.replace("**", "^"), (left, right))
        case Tree("call", ["Q", Token("TEXT", text)]):
            return Column(ast.literal_eval(text))
    name, *arguments = node.children
    return _call("factor" if name == "as.factor" else str(name), arguments, columns)


def _call(function: str, nodes: list[Any], columns: list[str]) -> FormulaCall:
    """Return a call of one of the functions that formulas allow, or raise a ValueError."""
    if function not in FUNCTIONS:
        raise ValueError(
            f"Formulas have no function `{function}`.{did_you_mean(function, FUNCTIONS)} "
            "Compute the term as a column of the table instead."
        )
    arguments = []
    options = []
    labels = []
    for node in nodes:
        match node:
            case Tree("option", [name, value]):
                option = _expression(value, columns)
                options.append((str(name), option))
                labels.append(f"{name}={option.label}")
            case _:
                argument = _expression(node, columns)
                arguments.append(argument)
                labels.append(argument.label)
    return FormulaCall(f"{function}({', '.join(labels)})", function, tuple(arguments), tuple(options))


def columns_in(expression: Expression) -> set[str]:
    match expression:
        case Column(name):
            return {name}
        case FormulaCall(_, _, arguments, options):
            return set().union(*map(columns_in, [*arguments, *dict(options).values()]))
    return set()


def evaluate(expression: Expression, frame: pd.DataFrame, states: States) -> Any:
    """Return the expression's value on the table. `states` holds the fitted bases, such as `poly`'s."""
    if isinstance(expression, Constant):
        return expression.value
    if isinstance(expression, Column):
        return column_of(frame, expression.label)
    if expression.function not in FUNCTIONS:
        raise ValueError(f"`{expression.label}` cannot be worked out. Write `|` for a logical or.")
    arguments = [evaluate(argument, frame, states) for argument in expression.arguments]
    options = {name: evaluate(option, frame, states) for name, option in expression.options}
    if expression.function in STATEFUL:
        options["state"] = states.setdefault(expression, {})
    try:
        with np.errstate(all="ignore"):
            return FUNCTIONS[expression.function](*arguments, **options)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"`{expression.label}` cannot be worked out: {str(error).rstrip('.')}. "
            "Correct it, or compute it as a column of the table."
        ) from error


def column_of(frame: pd.DataFrame, name: str) -> Any:
    """Return a column as a formula's value: floats, a `Logical`, text or a Categorical."""
    columns = list(frame.columns)
    if name not in columns:
        raise DataError(
            f"The model uses `{name}`, but the table has no such column.{did_you_mean(name, columns)} "
            f"Its columns are: {listing(columns, 12)}."
        )
    if columns.count(name) > 1:
        raise DataError(f"The table has {columns.count(name)} columns named `{name}`. Rename all but one.")
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    present = column.dropna().infer_objects()
    if present.dtype.kind in "mM":
        raise DataError(f"`{name}` holds times. Turn it into a number, such as days since a start.")
    if len(present) and not pd.api.types.is_numeric_dtype(present):
        return column.to_numpy(dtype=object, na_value=np.nan)
    # Integers would overflow in `I(x^3)`, and refuse `I(x^-1)`.
    values = np.full(len(column), np.nan)
    values[column.notna().to_numpy()] = present.to_numpy(dtype=float)
    return logical(values) if pd.api.types.is_bool_dtype(present) else values
