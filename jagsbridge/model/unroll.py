"""Statements and data to a Graph: loops are unrolled, shapes found and constants worked out."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.bugs.tree import (
    Call,
    Expression,
    Loop,
    Name,
    Relation,
    Statement,
    calls_in,
    children_of,
    free_names,
    inputs_of,
    names_in,
    relations_in,
    walk,
)
from jagsbridge.model.builtins.distribution import is_nearly_whole
from jagsbridge.model.builtins.functions import SHAPE_FUNCTIONS, TooLarge, check_size
from jagsbridge.model.evaluate import NOWHERE, Plate, Scope
from jagsbridge.model.graph import Graph
from jagsbridge.model.order import components, stages_of

type Definition = tuple[Relation, tuple[Loop, ...]]
# A cell takes memory, here and in JAGS, in every pass through a loop that reads it.
MAX_READS = 100_000_000


@dataclass
class Unsupported(Exception):
    """The evaluator does not support a line. JAGS may still run it."""

    line: int
    reason: str


@dataclass
class BadIndex(Exception):
    """A subscript or a loop limit is missing, fractional or out of range at some instances."""

    plate: Plate
    expression: Expression
    # As (instances or 1, positions).
    positions: FloatArray
    bad: BoolArray
    # The array that it indexes, if it is not a loop limit.
    array: Name | None = None
    axis: int = 0
    length: float = math.inf


def unroll(
    statements: Iterable[Statement], declarations: Iterable[Name], data: Mapping[str, FloatArray]
) -> Graph:
    """Unroll the statements' loops over the data, and return the graph."""
    with np.errstate(all="ignore"):
        return _Unroller(data).graph(list(relations_in(statements)), declarations)


@contextmanager
def _evaluating(line: int) -> Iterator[None]:
    """Attach the line number to any error that the evaluator raises."""
    try:
        yield
    except NotImplementedError as error:
        raise Unsupported(line, str(error)) from error
    except TooLarge as error:
        raise TooLarge(error.problem, error.line or line) from None
    except ValueError as error:  # NumPy could not broadcast.
        raise Unsupported(line, "its parts differ in length") from error


def references_in(expressions: Iterable[Expression], counters: Iterable[str]) -> Iterator[Name]:
    """The variables whose values the expressions read."""
    for expression in expressions:
        if isinstance(expression, Call) and expression.function in SHAPE_FUNCTIONS:
            continue
        yield from references_in(children_of(expression), counters)
        if isinstance(expression, Name) and expression.text not in counters:
            yield expression


def _nearest_if_whole(size: float) -> float:
    return float(np.rint(size) if is_nearly_whole(np.array(size)) else size)


def _range_lengths(scope: Scope, expression: Expression) -> FloatArray:
    """Return a range's length in each pass, or one length if all agree. Anything but a range counts as 1."""
    match expression:
        case Call(":", (first, last)):
            lengths = scope.positions(Call("-", (last, first)))[0, :, 0] + 1
            return np.asarray(np.fmax(lengths, 0))
    return np.ones(1)


def _check_lengths(scope: Scope) -> None:
    """Refuse a stochastic relation whose target and parameters differ in length."""
    arguments = scope.parameters()[0]
    outcome = scope.outcome()
    lengths = {size for value in (outcome, *arguments) for size in value.shape[2:]}
    is_misshapen = len(lengths) > 1 or outcome.ndim - 2 > scope.plate.distribution.rank
    if is_misshapen and not scope.plate.distribution.degenerate:
        raise NotImplementedError("the target and the parameters differ in length")


class _Unroller:
    def __init__(self, data: Mapping[str, FloatArray]) -> None:
        self.shapes = {name: values.shape for name, values in data.items()}
        self.known: Values = {name: values.reshape(1, -1) for name, values in data.items()}
        self.passes: dict[tuple[int, ...], tuple[int, dict[str, FloatArray]]] = {(): (1, {})}
        self.n_reads = 0

    def graph(self, relations: list[Definition], declarations: Iterable[Name]) -> Graph:
        """Expand the relations' loops, and return the graph of their instances."""
        definitions: dict[str, list[Definition]] = defaultdict(list)
        parents: dict[str, set[str]] = defaultdict(set)
        for relation, loops in relations:
            definitions[relation.target.text].append((relation, loops))
            parents[relation.target.text] |= free_names(relation, loops)
        for declared in declarations:
            self.declare(declared, relations[0][0])
        # Parents first, since a loop's limit or a subscript may be a constant that the model computes.
        plates = []
        for names in components(parents):
            expanded = [plate for name in names for plate in self.expand(name, definitions[name])]
            plates += self.resolve_together(expanded)
        position = {id(relation): index for index, (relation, _) in enumerate(relations)}
        return Graph(self.shapes, self.known, sorted(plates, key=lambda plate: position[id(plate.relation)]))

    def declare(self, declared: Name, any_relation: Relation) -> None:
        """Allocate a variable of the `var` block, unless the data have given its shape."""
        if declared.text not in self.shapes:
            outside = self.scope(Plate(any_relation, (), 1, {}))
            with _evaluating(0):
                sizes = [outside.value(size).max(initial=0) for size in children_of(declared)]
                self.allocate(declared.text, map(_nearest_if_whole, sizes), 0)

    def expand(self, name: str, definitions: list[Definition]) -> list[Plate]:
        """Return one variable's plates, and allocate it if their subscripts give its shape."""
        plates = []
        for relation, loops in definitions:
            with _evaluating(relation.line):
                size, counters = self.counters(relation, loops)
            if size:
                plates.append(Plate(relation, loops, size, counters))
        if plates and name not in self.shapes and all(plate.relation.target.subscripts for plate in plates):
            self.allocate(name, self.extent(plates), plates[0].relation.line)
        return plates

    def scope(self, plate: Plate) -> Scope:
        return Scope(self.shapes, self.known, plate)

    def allocate(self, name: str, sizes: Iterable[float], line: int) -> None:
        sizes = tuple(sizes)
        if not all(size >= 1 for size in sizes):
            raise Unsupported(line, f"`{name}` has no cells")
        check_size(math.prod(sizes), line)
        self.shapes[name] = tuple(map(int, sizes))
        self.known[name] = np.full((1, math.prod(self.shapes[name])), np.nan)

    def counters(self, relation: Relation, loops: tuple[Loop, ...]) -> tuple[int, dict[str, FloatArray]]:
        """The number of passes through the loops, and each counter's value at each pass."""
        key = tuple(map(id, loops))
        if key not in self.passes:
            size, outer = self.counters(relation, loops[:-1])
            around = Plate(relation, loops[:-1], size, outer)
            self.passes[key] = self.descend(around, loops[-1]) if size else (0, {})
        return self.passes[key]

    def descend(self, outer: Plate, loop: Loop) -> tuple[int, dict[str, FloatArray]]:
        """Return the number of passes and the counters' values, for `loop` inside the loops of `outer`."""

        def limit(expression: Expression) -> FloatArray:
            for reference in references_in([expression], outer.counters):
                self.checked_subscripts(outer, reference)
            values = self.scope(outer).positions(expression)[0]
            if (bad := ~is_nearly_whole(values)).any():
                raise BadIndex(replace(outer, loops=(*outer.loops, loop)), expression, values, bad)
            return np.broadcast_to(np.rint(values), (outer.size, values.shape[1]))

        if isinstance(loop.values, Call) and loop.values.function == ":":
            ends = np.hstack([limit(end) for end in loop.values.arguments])
            if ends.shape[1] != 2:
                raise Unsupported(loop.line, "a limit of the loop is not a single number")
            first, last = ends.T
            lengths = np.maximum(last - first + 1, 0)
            check_size(lengths.sum(), loop.line)
            counts = lengths.astype(np.intp)
            passes_before = counts.cumsum() - counts
            values = np.arange(lengths.sum()) + np.repeat(first - passes_before, counts)
        else:
            table = limit(loop.values)
            counts = np.full(outer.size, table.shape[1])
            values = table.ravel()
        repeated = {name: np.repeat(counter, counts) for name, counter in outer.counters.items()}
        return len(values), repeated | {loop.counter: values}

    def extent(self, plates: list[Plate]) -> list[float]:
        """The size of each axis of an array that only its definitions describe."""
        sizes: dict[int, float] = {}
        for plate in plates:
            for axis, subscript in enumerate(plate.relation.target.subscripts):
                sizes.setdefault(axis, 0.0)
                if subscript is not None:
                    is_range = isinstance(subscript, Call) and subscript.function == ":"
                    with _evaluating(plate.relation.line):
                        top = self.scope(plate).value(children_of(subscript)[1] if is_range else subscript)
                    sizes[axis] = max(sizes[axis], _nearest_if_whole(np.nan_to_num(top).max(initial=1)))
        return list(sizes.values())

    def resolve_together(self, plates: list[Plate]) -> list[Plate]:
        """Resolve the plates of variables that define one another, and work out their constant cells."""
        pending = [plate for plate in plates if plate.name not in self.shapes]
        while pending:
            ready = [p for p in pending if names_in(*inputs_of(p.relation)) <= {*self.shapes, *p.counters}]
            # With none ready the definitions are circular, which the checks will report.
            for plate in ready or pending:
                self.allocate(plate.name, self.event_shape(plate) if ready else (), plate.relation.line)
            pending = [plate for plate in pending if plate.name not in self.shapes]
        resolved = []
        for plate in plates:
            with _evaluating(plate.relation.line):
                self.foresee_reads(plate)
                resolved += [self.resolve(part) for part in self.split(plate)]
        owned: set[str] = set()
        for stage in stages_of([plate for plate in resolved if not plate.is_random]):
            stage.check_depth()
            unknown_inputs = (np.isnan(self.known[name]).all() for name in stage.parents - stage.names)
            # A recursion is slow to run, and has few constant cells unless all its inputs are known.
            if stage.is_recursive and (any(unknown_inputs) or stage.in_cycle):
                continue
            for plate in stage.steps:
                with _evaluating(plate.relation.line):
                    self.scope(plate).store(self.scope(plate).result(), owned)
        return resolved

    def event_shape(self, plate: Plate) -> tuple[int, ...]:
        """The shape of what one instance defines."""
        with _evaluating(plate.relation.line):
            scope = self.scope(plate.take(np.arange(1)))
            if not plate.is_random:
                return scope.result().shape[2:]
            if not plate.distribution.rank and not plate.distribution.variadic:
                return ()
            typical = plate.distribution.typical(*scope.parameters()[0])
            return tuple(size for size in np.shape(typical)[2:] if size > 1)

    def foresee_reads(self, plate: Plate) -> None:
        """Refuse ranges such as `x[1:i]` at once, before `resolve` lists their cells length by length."""
        scope = self.scope(plate)
        inputs = inputs_of(plate.relation)
        in_references = 0.0
        for reference in dict.fromkeys(references_in(inputs, plate.counters)):
            axes = zip(reference.subscripts, scope.shape(reference.text), strict=False)
            lengths = (length if part is None else _range_lengths(scope, part) for part, length in axes)
            in_references += np.sum(math.prod(lengths, start=1.0))
        in_longest_range = max(_range_lengths(scope, part).sum() for part in walk(*inputs))
        self.check_reads(max(in_references, in_longest_range), plate)

    def check_reads(self, further: float, plate: Plate) -> None:
        if self.n_reads + further > MAX_READS:
            raise TooLarge(
                f"with this line the model reads at least {self.n_reads + further:,.0f} cells, and the limit "
                f"is {MAX_READS:,}, since JAGS takes memory for each. Write a running total as "
                "`s[i] <- s[i - 1] + x[i]`, or compute what depends only on the data beforehand.",
                plate.relation.line,
            )

    def locate(self, plate: Plate, name: str, subscripts: list[FloatArray]) -> IntArray:
        """The cells at the subscripts. A selection that is the same in every pass is read once."""
        n_passes = max(positions.shape[1] for positions in subscripts)
        self.check_reads(n_passes * math.prod(positions.shape[2] for positions in subscripts), plate)
        return self.scope(plate).locate(name, subscripts)[0]

    def split(self, plate: Plate) -> Iterator[Plate]:
        """Separate the instances whose ranges differ in length, as in `p[i, 1:n[i]]`."""
        lengths = []
        for part in calls_in(plate.relation):
            if part.function in (":", "rep") and names_in(part) & plate.counters.keys():
                length = Call("-", part.arguments) if part.function == ":" else part.arguments[1]
                values = self.scope(plate).positions(length)[0]
                lengths.append(np.broadcast_to(values, (plate.size, values.shape[1])))
        if all((values == values[0]).all() for values in lengths):
            yield plate
            return
        table = np.nan_to_num(np.hstack(lengths))
        _, kinds, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
        by_kind = np.argsort(kinds.ravel(), kind="stable")
        yield from map(plate.take, np.split(by_kind, counts.cumsum()[:-1]))

    def resolve(self, plate: Plate) -> Plate:
        """Return the plate with the cells that it defines and reads filled in."""
        fixed_cells = {}
        reads = []
        for reference in dict.fromkeys(references_in(inputs_of(plate.relation), plate.counters)):
            subscripts = self.checked_subscripts(plate, reference)
            cells = self.locate(plate, reference.text, subscripts)
            if (cells != NOWHERE).all():
                fixed_cells[reference] = cells
            else:
                # A subscript that is itself random may select any position on its axis.
                pairs = zip(subscripts, self.scope(plate).subscripts(Name(reference.text)), strict=True)
                reach = [whole_axis if np.isnan(own).any() else own for own, whole_axis in pairs]
                cells = self.locate(plate, reference.text, reach)
            self.n_reads += cells.size
            reads.append((reference, cells.reshape(len(cells), -1)))
        target = plate.relation.target
        for reference in references_in(children_of(target), plate.counters):
            self.checked_subscripts(plate, reference)
        subscripts = self.checked_subscripts(plate, target, fixed=True)
        fixed_cells[target] = self.scope(plate).locate(target.text, subscripts)[0]
        plate = replace(plate, cells=fixed_cells, reads=reads)
        if plate.is_random:
            _check_lengths(self.scope(plate))
        return plate

    def checked_subscripts(self, plate: Plate, reference: Name, fixed: bool = False) -> list[FloatArray]:
        """The reference's positions on each axis, which must be whole, in range and, if `fixed`, known."""
        subscripts = self.scope(plate).subscripts(reference)
        shape = self.scope(plate).shape(reference.text)
        for axis, (part, positions) in enumerate(zip(reference.subscripts, subscripts, strict=False)):
            if part is None:
                continue
            is_valid = is_nearly_whole(positions) & (positions >= 0.5) & (positions <= shape[axis] + 0.5)
            bad = ~is_valid if fixed else ~is_valid & ~np.isnan(positions)
            if bad.any():
                raise BadIndex(plate, part, positions[0], bad[0], reference, axis, shape[axis])
        return subscripts
