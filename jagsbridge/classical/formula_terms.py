"""A formula's variables and terms as BUGS expressions in the table's own columns."""

import re
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs import tree
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Name, Number, call, unused_name
from jagsbridge.classical.formula_expressions import Column, Constant, Expression, FormulaCall, evaluate
from jagsbridge.classical.formula_functions import Contrasted, Logical, factor, holds_labels, numbers
from jagsbridge.errors import DataError

# JAGS's keywords, and names that results use.
_RESERVED = ("model", "data", "var", "for", "in", "deviance", "chain", "draw", "Inf")
_SAME_IN_BUGS = ("+", "-", "*", "/", "^", "log", "exp", "sqrt", "abs", "sin", "cos", "tan")


@dataclass(frozen=True, eq=False)
class Covariate:
    """A number in each row. `name` is a hint for its coefficient's."""

    name: str
    expression: tree.Expression
    values: FloatArray


@dataclass(frozen=True, eq=False)
class Grouping:
    """A level in each row. `name` is its column in the data."""

    name: str
    values: pd.Categorical


@dataclass(eq=False)
class Table:
    """The data that a model's text reads, and the names that are in use."""

    frame: pd.DataFrame
    # Which rows have every value.
    rows: np.ndarray
    data: dict[str, Any] = field(default_factory=dict)
    # A comment for each name that is not simply a column's.
    comments: list[str] = field(default_factory=list)
    _names: dict[object, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._taken = {*_RESERVED, *self.frame.columns}
        self.counter = self.new_name("i")

    def new_name(self, hint: str) -> str:
        """Return a name that BUGS accepts, like the hint, and unlike any column or other node."""
        plain = ".".join(re.findall(r"[A-Za-z0-9_]+", hint))
        name = unused_name(plain if plain[:1].isalpha() else f"x{plain}", self._taken)
        self._taken.add(name)
        return name

    def column(self, label: str, values: Any) -> str:
        """Put a column or a computed variable in the data, given for the complete rows. Return its name."""
        is_factor = isinstance(values, pd.Categorical)
        if (key := (label, is_factor)) not in self._names:
            is_own = label in self.frame.columns and label not in (*_RESERVED, *self.data)
            name = (
                label if is_own and re.fullmatch(r"[A-Za-z][A-Za-z0-9._]*", label) else self.new_name(label)
            )
            if name != label:
                self.comments.append(f"{name} is {label!a}.")
            self._names[key] = name
            self.data[name] = pd.Series(values, self.frame.index[self.rows], name=name)
        return self._names[key]

    def at_row(self, name: str) -> Name:
        return Name(name, (Name(self.counter),))

    def value(self, variable: Expression) -> Any:
        return evaluate(variable, self.frame, {})

    def grouping(self, variable: Expression) -> Grouping:
        """Return a variable as a factor. `factor(g)` keeps its column's name."""
        values = self.value(variable)
        if isinstance(values, Contrasted):
            raise ValueError(
                f"`{variable.label}` chooses contrasts, but each level is compared with the first. "
                "Use `relevel`."
            )
        levels = factor(values)[self.rows].remove_unused_categories()
        if len(levels.categories) < 2:
            raise DataError(
                f"`{variable.label}` has only one level in the complete rows. Drop it from the formula."
            )
        match variable:
            case FormulaCall(_, "factor" | "relevel", [Column(label), *_]) if label not in self.data:
                return Grouping(self.column(label, levels), levels)
        return Grouping(self.column(variable.label, levels), levels)

    def parts(self, variable: Expression) -> list[Covariate | Grouping]:
        """Return a factor, a number, or the several numbers of a basis such as `poly(x, 2)`."""
        values = self.value(variable)
        if isinstance(values, Logical | Contrasted) or holds_labels(values):
            return [self.grouping(variable)]
        values = numbers(values)[self.rows]
        if values.ndim == 1 and self._can_write(variable):
            return [Covariate(variable.label.removeprefix("I("), self._written(variable), values)]
        columns = values.reshape(len(values), -1).T
        labels = (
            [f"{variable.label}[{at + 1}]" for at in range(len(columns))]
            if values.ndim > 1
            else [variable.label]
        )
        names = [self.column(label, own) for label, own in zip(labels, columns, strict=True)]
        return [Covariate(name, self.at_row(name), own) for name, own in zip(names, columns, strict=True)]

    def _can_write(self, variable: Expression) -> bool:
        """Whether BUGS has each of the variable's functions."""
        match variable:
            case Column():
                return not holds_labels(self.value(variable))
            case Constant(_, value):
                return type(value) in (int, float)
            case FormulaCall(_, function, arguments, options):
                is_known = function in (*_SAME_IN_BUGS, "I", "(", "offset", "scale")
                has_usual_arguments = not options and (len(arguments) == 1 or not function.isalpha())
                return is_known and has_usual_arguments and all(map(self._can_write, arguments))

    def _written(self, variable: Expression) -> tree.Expression:
        """Return the expression for one row."""
        match variable:
            case Column(label):
                return self.at_row(self.column(label, numbers(self.value(variable))[self.rows]))
            case Constant(_, value):
                return Number(value)
            case FormulaCall(_, "I" | "(" | "offset" | "+", [inner]):
                return self._written(inner)
            case FormulaCall(_, "-", [inner]):
                return call("neg", self._written(inner))
            case FormulaCall(_, "scale", [inner]):
                values = numbers(self.value(inner))
                centred = call("-", self._written(inner), Number(np.nanmean(values)))
                return call("/", centred, Number(np.nanstd(values, ddof=1)))
        assert isinstance(variable, FormulaCall)
        return call(variable.function, *map(self._written, variable.arguments))


@dataclass(frozen=True, eq=False)
class Term:
    """A product of numbers, with a coefficient for each combination of some factors' levels."""

    covariates: tuple[Covariate, ...]
    factors: tuple[Grouping, ...]
    # For each factor, 1 if its first level has the coefficient 0, and otherwise 0.
    starts: tuple[int, ...]
    label: str

    @property
    def cells(self) -> list[tuple[int, ...]]:
        """The levels, counted from 0, that have a coefficient to estimate."""
        sizes = (len(own.values.categories) for own in self.factors)
        return list(product(*map(range, self.starts, sizes)))

    def columns(self, n_rows: int) -> FloatArray:
        """Return its columns of the design matrix."""
        numeric = np.prod([np.ones(n_rows), *(own.values for own in self.covariates)], axis=0)
        columns = np.tile(numeric[:, None], len(self.cells))
        for own, levels in zip(self.factors, zip(*self.cells, strict=True), strict=False):
            columns *= own.values.codes[:, None] == np.array(levels)
        return columns

    def times(self, *coefficient: tree.Expression) -> str:
        """Return the text of the coefficient times the term's numbers."""
        factors = (*coefficient, *(own.expression for own in self.covariates))
        return expression_text(call("*", *factors) if len(factors) > 1 else factors[0])


def terms_of(table: Table, products: list[tuple[Expression, ...]]) -> list[Term]:
    """Code a formula's terms as R does: a factor drops its first level if the rest of its term is there."""
    products = sorted(products, key=len)
    present = set(map(frozenset, products))
    terms: list[Term] = []
    for variables in products:
        parts = [table.parts(variable) for variable in variables]
        factors = {
            variable: own[0]
            for variable, own in zip(variables, parts, strict=True)
            if isinstance(own[0], Grouping)
        }
        starts = tuple(int(frozenset(variables) - {variable} in present) for variable in factors)
        if factors and len(factors) == len(variables) and not any(starts):
            # A mean for each combination of levels takes the place of the intercept.
            terms = [term for term in terms if term.label]
            present.add(frozenset())
        for chosen in product(*parts):
            covariates = tuple(own for own in chosen if isinstance(own, Covariate))
            terms.append(
                Term(covariates, tuple(factors.values()), starts, ".".join(own.name for own in chosen))
            )
    return terms
