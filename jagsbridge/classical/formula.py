"""A formula bound to its table, and coded as a design matrix. formulaic expands its terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.classical.formula_expressions import (
    Column,
    Constant,
    Expression,
    FormulaCall,
    States,
    column_of,
    columns_in,
    evaluate,
    parse,
)
from jagsbridge.classical.formula_functions import (
    Contrasted,
    Logical,
    factor,
    holds_labels,
    numbers,
    without_contrast,
)
from jagsbridge.data.variable import row_text
from jagsbridge.errors import DataError, listing

# formulaic has no spelling for an empty set of terms.
_NO_TERMS = "(none - none)"


@dataclass(frozen=True)
class PredictorCoding:
    """The variables, bases and levels of a fit, with which new rows are coded."""

    variables: list[Expression]
    states: States
    levels: dict[str, pd.Index]
    spec: ModelSpec

    def matrix(self, table: Any) -> pd.DataFrame:
        """Return the design matrix of a new table or a single row, with NaN for incomplete rows."""
        if isinstance(table, pd.Series):
            is_column = any(table.name in columns_in(variable) for variable in self.variables)
            table = table.to_frame() if is_column else table.to_frame().T
        elif isinstance(table, dict) and all(np.ndim(value) == 0 for value in table.values()):
            table = [table]
        frame = as_frame(table)
        values = {variable.label: _variable(variable, frame, self.states) for variable in self.variables}
        complete = _complete(values.values(), len(frame))
        coded = {label: _coded(label, values[label], complete, self.levels.get(label)) for label in values}
        matrix = np.full((len(frame), len(self.spec.column_names)), np.nan)
        matrix[complete] = self.spec.get_model_matrix(_no_columns(complete), context=coded)
        return pd.DataFrame(matrix, frame.index, list(self.spec.column_names))


@dataclass(frozen=True)
class ModelFrame:
    """A formula bound to the complete rows of its table."""

    rows: pd.DataFrame
    response_name: str
    response: Any  # two columns for cbind()
    matrix: pd.DataFrame
    has_intercept: bool
    offset: FloatArray | None
    weights: FloatArray | None
    predictors: PredictorCoding
    # The whole table's index, and the position in it of each of `rows`.
    table_index: pd.Index
    positions: IntArray
    # The terms as products of variables, with () for the intercept. The offsets are no terms.
    terms: list[tuple[Expression, ...]]
    offsets: list[FormulaCall]

    def row_text(self, row: int | np.integer) -> str:
        return row_text(self.table_index, int(self.positions[row]))


def bind(
    formula: str,
    table: Any,
    weights: Any = None,
    fixed: Expression | None = None,
    also_needed: Iterable[Expression] = (),
) -> ModelFrame:
    """Return the response, design matrix, offset and weights that R would make from the table.

    For a mixed model, `fixed` stands for the right side, and `also_needed` has the random effects' variables.
    """
    frame = as_frame(table)
    response_name, left, right = parse(formula, list(frame.columns))
    dot = [Column(name) for name in frame.columns if name not in columns_in(left)]
    variables, terms = _expand(formula, fixed or right, dot)

    # R works out each variable on the whole table, and only then drops incomplete rows.
    states: States = {}
    values = {variable: _variable(variable, frame, states) for variable in [left, *variables, *also_needed]}
    complete = _complete(values.values(), len(frame))
    needed = [variable.label for variable in values]
    if weights is not None:
        weights = _weights(weights, frame)
        complete &= ~np.isnan(weights)
        needed.append("the weights")
    if not complete.any():
        raise DataError(f"No row of the table has values for all of {listing(needed, 12)}.")

    offsets = [each for each in variables if isinstance(each, FormulaCall) and each.function == "offset"]
    terms = [term for term in terms if set(term).isdisjoint(offsets) and term != (left,)]
    used = [variable for variable in variables if any(variable in term for term in terms)]
    levels = {each.label: _levels(values[each], complete) for each in used if _is_factor(values[each])}
    coded = {each.label: _coded(each.label, values[each], complete, levels.get(each.label)) for each in used}
    spec = ModelSpec(_in_order(terms, levels), output="numpy", na_action="ignore")
    try:
        matrix = spec.get_model_matrix(_no_columns(complete), context=coded)
    except (FormulaicError, ValueError) as error:
        raise ValueError(f"The formula {formula!r} cannot be worked out: {error}") from error
    if not matrix.shape[1]:
        raise ValueError(f"The formula {formula!r} leaves nothing to estimate. Add a term or the intercept.")

    response = without_contrast(values[left])
    return ModelFrame(
        rows=frame[complete],
        response_name=response_name,
        response=factor(response[complete]) if holds_labels(response) else numbers(response)[complete],
        matrix=pd.DataFrame(np.asarray(matrix), frame.index[complete], list(matrix.model_spec.column_names)),
        table_index=frame.index,
        positions=np.flatnonzero(complete),
        terms=terms,
        offsets=offsets,
        has_intercept=() in terms,
        offset=np.sum([values[offset] for offset in offsets], axis=0)[complete] if offsets else None,
        weights=None if weights is None else weights[complete],
        predictors=PredictorCoding(used, states, levels, matrix.model_spec),
    )


def as_frame(table: Any) -> pd.DataFrame:
    return pd.DataFrame(table.to_pandas() if hasattr(table, "to_pandas") else table).rename(columns=str)


def _no_columns(rows: np.ndarray) -> pd.DataFrame:
    """Return a table of no columns, with a row for each True in `rows`.

    formulaic counts the rows of its table, but a variable of several columns must come as context.
    """
    return pd.DataFrame(index=range(rows.sum()))


def _expand(
    formula: str, right: Expression, dot: list[Column]
) -> tuple[list[Expression], list[tuple[Expression, ...]]]:
    """Return the variables of the right side, and its terms as products of them. The intercept is ()."""
    # formulaic sees only placeholders, so it can take no name or label for code.
    placeholders: dict[Expression, str] = {}
    has_intercept = True

    def restate(expression: Expression, removed: bool = False) -> str:
        """Return the expression in formulaic's syntax. It is `removed` under an odd number of `-`."""
        nonlocal has_intercept
        match expression:
            case Constant(_, 0 | 1 as number):
                # In R these set the intercept even from inside parentheses, and add no term.
                has_intercept = bool(number) != removed
                return _NO_TERMS
            case Column(".") if expression not in dot:
                return f"({' + '.join(map(restate, dot)) or _NO_TERMS})"
            case FormulaCall(_, "(", [inside]):
                return f"({restate(inside, removed)})"
            case FormulaCall(_, "+" | "-" as sign, [operand]):
                return f"({sign}{restate(operand, removed != (sign == '-'))})"
            case FormulaCall(_, "+" | "-" | "*" | "/" | ":" as symbol, [first, second]):
                return f"{restate(first, removed)} {symbol} {restate(second, removed != (symbol == '-'))}"
            case FormulaCall(_, "%in%", [inner, outer]) if columns_in(outer):
                return f"(({restate(inner)}):({restate(outer).replace('+', ':')}))"
            case FormulaCall(_, "^", [base, Constant(_, int(power))]) if power > 0:
                # formulaic's own ^ would put interactions among the main effects.
                crossed = f"({restate(base)})"
                return f"({' * '.join([crossed] * min(power, len(placeholders) + 1))})"
            case Constant() | FormulaCall(_, "^"):
                raise ValueError(
                    f"The formula {formula!r} cannot be worked out: `{expression.label}` is not a term. "
                    "Put arithmetic inside I(), as in I(x / 2)."
                )
            case FormulaCall(_, "|" | "||"):
                raise ValueError(
                    f"The formula {formula!r} holds `|`, but lm and glm fit no random effects. "
                    "Use from_formula with a term such as `(1 | g)`, or I(a | b) for a logical or."
                )
        return placeholders.setdefault(expression, f"v{len(placeholders)}")

    try:
        expanded: Any = Formula(f"0 + {restate(right)}", _ordering="none")
    except (FormulaicError, TypeError) as error:
        raise ValueError(
            f"The formula {formula!r} cannot be worked out. Put arithmetic inside I(), as in I(1 / x)."
        ) from error
    labels = [variable.label for variable in placeholders]
    if duplicates := [label for label in labels if labels.count(label) > 1]:
        raise DataError(f"`{duplicates[0]}` names both a column and a computed term. Rename the column.")
    variables = {placeholder: variable for variable, placeholder in placeholders.items()}
    terms = [tuple(variables[part.expr] for part in term.factors) for term in expanded]
    return list(placeholders), [(), *terms] if has_intercept else terms


@dataclass(frozen=True)
class RandomTerm:
    """lme4's `(1 + x | g)`: the terms that vary, and the variables whose combinations are the groups."""

    products: list[tuple[Expression, ...]]
    groups: tuple[Expression, ...]
    is_correlated: bool

    @property
    def variables(self) -> list[Expression]:
        return [*self.groups, *(variable for term in self.products for variable in term)]


def split_random(formula: str, right: Expression) -> tuple[Expression, list[RandomTerm]]:
    """Return a right side without its random effects, and those."""
    random: list[RandomTerm] = []

    def without(expression: Expression) -> Expression | None:
        match expression:
            case FormulaCall(_, "(", [FormulaCall(_, "|" | "||" as bar, [terms, groups])]):
                products = _expand(formula, terms, [])[1]
                if not products:
                    raise ValueError(f"`{expression.label}` has no term that varies. Write `(1 | g)`.")
                random.extend(
                    RandomTerm(products, own, bar == "|") for own in _expand(formula, groups, [])[1] if own
                )
                return None
            case FormulaCall(label, "+" | "-" as sign, [first, second]):
                kept = (without(first), without(second) if sign == "+" else second)
                arguments = tuple(part for part in kept if part)
                return FormulaCall(label, sign, arguments) if arguments else None
        return expression

    return without(right) or Constant("1", 1), random


def _in_order(terms: list[tuple[Expression, ...]], levels: dict[str, pd.Index]) -> Formula:
    """Sort the terms as statsmodels does: factors, then each numeric variable's, lowest degree first."""
    groups: dict[frozenset[str], list[list[str]]] = {frozenset(): []}
    for term in terms:
        labels = [variable.label for variable in term]
        groups.setdefault(frozenset(labels - levels.keys()), []).append(labels)
    ordered = [labels for group in groups.values() for labels in sorted(group, key=len)]
    # formulaic tells factors apart by their text alone, and a column may be named 1.
    one = Factor("1.0" if any("1" in labels for labels in ordered) else "1", eval_method="literal")
    products = [Term([Factor(label) for label in labels] or [one]) for labels in ordered]
    return Formula(products, _ordering="none")


def _variable(expression: Expression, frame: pd.DataFrame, states: States) -> Any:
    """Evaluate a formula's variable, and check that it has a value for each row."""
    value = evaluate(expression, frame, states)
    if np.shape(without_contrast(value))[:1] != (len(frame),):
        raise ValueError(f"`{expression.label}` must give one value for each row. Make it use a column.")
    return value


def _weights(weights: Any, frame: pd.DataFrame) -> FloatArray:
    """Return each row's weight, given as a column's name or as values."""
    if isinstance(weights, str):
        values = column_of(frame, weights)
    elif np.shape(weights) != (len(frame),):
        raise DataError(
            f"`weights` has shape {np.shape(weights)}, but the table has {len(frame)} rows. "
            "Give a column's name, or one number for each row."
        )
    elif isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
        raise DataError(
            "`weights` has a different index from the table. "
            "Use weights.loc[frame.index] to pair them by label, or weights.to_numpy() by position."
        )
    else:
        values = column_of(pd.DataFrame({"weights": list(weights)}), "weights")
    if holds_labels(values):
        raise DataError("`weights` holds labels. Give numbers of 0 or more.")
    values = numbers(values)
    wrong = np.flatnonzero((values < 0) | np.isinf(values))
    if wrong.size:
        raise DataError(
            f"`weights` is {values[wrong[0]]:g} in row {row_text(frame.index, int(wrong[0]))}, "
            "but must be finite and 0 or more. A weight of 0 leaves a row out."
        )
    return values


def _complete(values: Iterable[Any], n_rows: int) -> np.ndarray:
    """Return a mask of the rows in which no variable is missing."""
    complete = np.ones(n_rows, dtype=bool)
    for value in values:
        missing = np.asarray(pd.isna(without_contrast(value)))
        complete &= ~(missing.any(axis=1) if missing.ndim == 2 else missing)
    return complete


def _is_factor(value: Any) -> bool:
    return isinstance(value, Logical) or holds_labels(value)


def _levels(value: Any, rows: np.ndarray) -> pd.Index:
    if isinstance(value, Logical):
        return pd.Index([False, True])
    return factor(value)[rows].remove_unused_categories().categories


@dataclass(frozen=True)
class _LevelName:
    text: str

    def __str__(self) -> str:
        return self.text


def _level_name(level: Any) -> Any:
    """Wrap a level that formulaic would name unlike statsmodels, or would skip for starting with __."""
    text = level if isinstance(level, str) else repr(level)
    return _LevelName(text) if text != str(level) or text.startswith("__") else level


def _coded(label: str, value: Any, rows: np.ndarray, levels: pd.Index | None) -> Any:
    """Return the variable in `rows` as formulaic takes it: numbers, or a factor with the given levels."""
    if levels is None:
        if holds_labels(value):
            raise DataError(f"`{label}` holds labels, but it held numbers in the fit. Give it numbers.")
        return numbers(value)[rows]
    found = factor(value)[rows].remove_unused_categories()
    position = {level: at for at, level in enumerate(levels)}
    if unseen := [level for level in found.categories if level not in position]:
        raise DataError(
            f"`{label}` is {unseen[0]!r} in the new data, but the fit has no such level. "
            f"Use one of: {listing(list(levels), 12)}."
        )
    codes = np.array([position[level] for level in found.categories], dtype=int)[found.codes]
    column = pd.Series(pd.Categorical.from_codes(codes, [_level_name(level) for level in levels]))
    return C(column, value.contrast if isinstance(value, Contrasted) else None)
