"""Write expressions as linear forms in the model's nodes, however the model puts them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Call, Expression, Name
from jagsbridge.model.evaluate import Plate, logistic_argument
from jagsbridge.model.graph import Graph
from jagsbridge.structure.dependencies import definitions_of

_MOST_TERMS = 300
_LINEAR_FUNCTIONS = ("+", "-", "neg", "*", "/", "inprod", "%*%", "sum")
# Weights of one node whose sum is this share of their sizes cancel in exact arithmetic.
_CANCELLED = 2e-14


@dataclass(frozen=True, eq=False)
class Term:
    """For each row, a weight times one cell of a variable."""

    name: str
    cells: IntArray
    weights: FloatArray

    @property
    def is_shared(self) -> bool:
        """Whether every row has the same cell, as with a slope and unlike a group's effect."""
        return bool((self.cells == self.cells.flat[0]).all())


@dataclass(frozen=True, eq=False)
class Affine:
    """An offset plus terms. `predictor` gives arrays of (rows,); on the way they are (rows or 1, *event)."""

    offset: FloatArray
    terms: tuple[Term, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        shapes = (array.shape for term in self.terms for array in (term.cells, term.weights))
        return np.broadcast_shapes(self.offset.shape, *shapes)

    @property
    def is_multiple(self) -> bool:
        """Whether each row is a known positive multiple of one node."""
        return len(self.terms) == 1 and not self.offset.any() and bool((self.terms[0].weights > 0).all())

    def map(self, change: Callable[[Any], Any]) -> "Affine":
        terms = (Term(term.name, change(term.cells), change(term.weights)) for term in self.terms)
        return Affine(change(self.offset), tuple(terms))

    def take(self, rows: IntArray) -> "Affine":
        return self.map(lambda array: array[rows] if len(array) > 1 else array.reshape((1,) * rows.ndim))

    def column(self, at: int) -> "Affine":
        return self.map(lambda array: array[..., min(at, array.shape[-1] - 1)])

    def at(self, point: Values) -> FloatArray:
        """Return the form's value at draws of its variables, as (draws, instances)."""
        terms = (point[term.name][:, term.cells] * term.weights for term in self.terms)
        return sum(terms, self.offset[None])

    def times(self, factor: FloatArray) -> "Affine":
        terms = (replace(term, weights=term.weights * factor) for term in self.terms)
        return Affine(self.offset * factor, tuple(terms))


def compact(form: Affine) -> Affine:
    """Rewrite the form in as few terms as each variable needs, so that JAGS multiplies by few zeros."""
    terms: list[Term] = []
    for name in dict.fromkeys(term.name for term in form.terms):
        own = [term for term in form.terms if term.name == name and term.weights.any()]
        used = np.array([term.weights != 0 for term in own])
        if not own or (needed := used.sum(axis=0).max()) == len(own):
            terms += own
            continue
        order = np.argsort(~used, axis=0, kind="stable")[:needed]
        cells = np.take_along_axis(np.array([term.cells for term in own]), order, axis=0)
        weights = np.take_along_axis(np.array([term.weights for term in own]), order, axis=0)
        terms += [Term(name, *pair) for pair in zip(cells, weights, strict=True)]
    return Affine(form.offset, tuple(terms))


def _sum(parts: Iterable[Affine]) -> Affine:
    """Add linear forms, merging terms that read the same cells."""
    offset: Any = 0.0
    # Lists of the terms that have the same cells, under a key that is quick to compare.
    merged: dict[tuple[str, int, int], list[list[Term]]] = {}
    for part in parts:
        offset = offset + part.offset
        for term in part.terms:
            similar = merged.setdefault((term.name, int(term.cells.flat[0]), int(term.cells.flat[-1])), [])
            same = next((terms for terms in similar if np.all(terms[0].cells == term.cells)), None)
            if same is None:
                similar.append([term])
            else:
                same.append(term)
    return Affine(offset, tuple(_added(terms) for similar in merged.values() for terms in similar))


def _added(terms: list[Term]) -> Term:
    """Add up terms with the same cells. If they cancel in every row, no rounding error is left."""
    if len(terms) == 1:
        return terms[0]
    total = reduce(np.add, (term.weights for term in terms))
    size = reduce(np.add, (np.abs(term.weights) for term in terms))
    cancels = (np.abs(total) <= _CANCELLED * size).all()
    return replace(terms[0], weights=np.zeros_like(total) if cancels else total)


def _aligned(parts: list[Affine]) -> list[Affine]:
    rank = max(part.offset.ndim for part in parts)
    return [part.map(lambda a: a.reshape(a.shape + (1,) * (rank - a.ndim))) for part in parts]


def _product(factors: list[Affine]) -> Affine | None:
    """Multiply linear forms; None unless all but one are constant."""
    varying, *constants = sorted(_aligned(factors), key=lambda factor: not factor.terms)
    if any(factor.terms for factor in constants):
        return None
    return reduce(Affine.times, (factor.offset for factor in constants), varying)


def _sum_last_axis(vector: Affine | None) -> Affine | None:
    if vector is None or vector.offset.ndim == 1:
        return vector
    length = vector.shape[-1]
    if length > _MOST_TERMS:
        return None
    return _sum(map(vector.column, range(length)))


@dataclass(frozen=True, eq=False)
class Linear:
    """Finds linear forms in stochastic nodes, and in deterministic ones that are not linear themselves."""

    graph: Graph
    # Leave out whatever is not linear, for uses that need only the rough shape.
    lenient: bool = False
    _definitions: dict[tuple[Plate, str], Affine | None] = field(default_factory=dict)

    def predictor(
        self, plate: Plate, expression: Expression, inverse_link: str = "", element: int | None = None
    ) -> Affine | None:
        """Return the eta for which the expression, or one element of it, is `inverse_link(eta)`; or None."""
        with np.errstate(all="ignore"):
            found = self._affine(plate, expression, inverse_link)
        if found is not None and element is not None and found.offset.ndim == 2:
            found = found.column(element)
        if found is None or found.offset.ndim > 1 or len(found.terms) > _MOST_TERMS:
            return None
        numbers = (found.offset, *(term.weights for term in found.terms))
        if not all(np.isfinite(array).all() for array in numbers):
            return None
        return found.map(lambda array: np.broadcast_to(array, plate.size))

    def _affine(self, plate: Plate, expression: Expression, inverse_link: str = "") -> Affine | None:
        if isinstance(expression, Name) and expression in plate.cells:
            return self._reference(expression.text, plate.cells[expression], inverse_link)
        if inverse_link:
            return self._under_link(plate, expression, inverse_link)
        if not isinstance(expression, Call) or expression.function not in _LINEAR_FUNCTIONS:
            value = self.graph.scope(plate).value(expression)[0]
            return None if np.isnan(value).any() else Affine(value)
        found = _combined(expression.function, [self._affine(plate, part) for part in expression.arguments])
        if found is None and self.lenient and expression.function == "*":
            return Affine(np.zeros(1))
        return found

    def _under_link(self, plate: Plate, expression: Expression, inverse_link: str) -> Affine | None:
        match expression:
            case Call(function, (argument,)) if function == inverse_link:
                return self._affine(plate, argument)
            case Call("*", factors) if inverse_link == "exp":
                return _combined("+", [self._affine(plate, factor, inverse_link) for factor in factors])
        if inverse_link == "ilogit" and (logit := logistic_argument(expression)):
            return self._affine(plate, logit)
        constant = self._affine(plate, expression) if inverse_link == "exp" else None
        if constant is None or constant.terms or self.lenient:
            return None
        return Affine(np.log(constant.offset))

    def _reference(self, name: str, cells: IntArray, inverse_link: str) -> Affine | None:
        """Return the linear form of a variable's cells, with their definitions put in where linear."""
        known = self.graph.known[name][0][cells]
        open_cells = np.isnan(known)
        if inverse_link and not open_cells.all():
            return Affine(np.log(known)) if inverse_link == "exp" and not open_cells.any() else None
        parts = [Affine(np.where(open_cells, 0.0, known))]
        for source in definitions_of(self.graph, name):
            position = np.full(self.graph.known[name].shape[1], -1)
            position[source.target.ravel()] = np.arange(source.target.size)
            inside = open_cells & (position[cells] >= 0)
            if inside.any() and (definition := self._definition(source, inverse_link)):
                rows = np.where(inside, position[cells], position[cells][inside].flat[0])
                taken = definition.take(rows)
                parts.append(taken if inside.all() else taken.times(inside * 1.0))
                open_cells &= ~inside
        if open_cells.any():
            if inverse_link:
                return None
            own = Term(name, np.where(open_cells, cells, cells[open_cells].flat[0]), open_cells * 1.0)
            parts.append(Affine(np.zeros(1), (own,)))
        return _sum(parts)

    def _definition(self, plate: Plate, inverse_link: str) -> Affine | None:
        """Return the linear form of a deterministic plate, with a row for each cell that it defines."""
        if (plate, inverse_link) not in self._definitions:
            found = self._affine(plate, plate.expression, inverse_link)
            shape = (plate.size, *found.shape[1:]) if found else ()
            self._definitions[plate, inverse_link] = found and found.map(
                lambda a: a.ravel() if a.size == 1 else np.broadcast_to(a, shape).ravel()
            )
        return self._definitions[plate, inverse_link]


def _combined(function: str, operands: list[Affine | None]) -> Affine | None:
    """Apply a function to linear forms; None if the result is not linear."""
    parts = [operand for operand in operands if operand]
    if len(parts) < len(operands):
        return None
    first, last = parts[0], parts[-1]
    match function:
        case "+":
            return _sum(_aligned(parts))
        case "neg":
            return first.times(np.array(-1.0))
        case "-":
            return _sum(_aligned([first, last.times(np.array(-1.0))]))
        case "*":
            return _product(parts)
        case "/" if not last.terms:
            return _product([first, Affine(1 / last.offset)])
        case "sum" if len(parts) == 1 and first.offset.ndim <= 2:
            return _sum_last_axis(first)
        case "inprod" | "%*%" if max(first.offset.ndim, last.offset.ndim) <= 2:
            return _sum_last_axis(_product(parts))
        case "%*%" if (first.offset.ndim, last.offset.ndim) == (3, 2):
            return _sum_last_axis(_product([first, last.map(lambda array: array[:, None])]))
    return None
