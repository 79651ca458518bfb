"""Statements and data to a Graph: loops are unrolled, shapes found and constants worked out."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.bugs.tree import (
    Call,
    Expression,
    Loop,
    Name,
    Relation,
    Statement,
    children_of,
    free_names,
    inputs_of,
    names_in,
    relations_in,
    walk,
)
from jagsbridge.model.builtins.distribution import is_nearly_whole
from jagsbridge.model.builtins.functions import MAX_CELLS, SHAPE_FUNCTIONS, TooLarge
from jagsbridge.model.evaluate import NOWHERE, Block, Scope
from jagsbridge.model.graph import Graph
from jagsbridge.model.order import IN_CYCLE, components, stages_of
from jagsbridge.model.reads import MAX_READS, TooManyReads, cells_at, least_cells, range_lengths

type Definition = tuple[Relation, tuple[Loop, ...]]


@dataclass
class Unfollowed(Exception):
    """The evaluator cannot follow a line. JAGS may still run it."""

    line: int
    reason: str


@dataclass
class BadIndex(Exception):
    """A subscript or a loop limit is missing, fractional or out of range at some instances."""

    block: Block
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
    with np.errstate(all="ignore"):
        return _Unroller(data).graph(list(relations_in(statements)), declarations)


@contextmanager
def _following(line: int) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise Unfollowed(line, str(error)) from error
    except TooLarge as size:
        raise TooLarge(size.cells, size.line or line) from None
    except ValueError as error:  # NumPy could not broadcast.
        raise Unfollowed(line, "its parts differ in length") from error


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


class _Unroller:
    def __init__(self, data: Mapping[str, FloatArray]) -> None:
        self.shapes = {name: values.shape for name, values in data.items()}
        self.known: Values = {name: values.reshape(1, -1) for name, values in data.items()}
        self.passes: dict[tuple[int, ...], tuple[int, dict[str, FloatArray]]] = {(): (1, {})}
        self.n_reads = 0

    def graph(self, relations: list[Definition], declarations: Iterable[Name]) -> Graph:
        definitions: dict[str, list[Definition]] = defaultdict(list)
        parents: dict[str, set[str]] = defaultdict(set)
        for relation, loops in relations:
            definitions[relation.target.text].append((relation, loops))
            parents[relation.target.text] |= free_names(relation, loops)
        for declared in declarations:
            self.declare(declared, relations[0][0])
        # Parents first, since a loop's limit or a subscript may be a constant that the model computes.
        blocks = []
        for names in components(parents):
            blocks += self.settle([block for name in names for block in self.expand(name, definitions[name])])
        position = {id(relation): index for index, (relation, _) in enumerate(relations)}
        return Graph(self.shapes, self.known, sorted(blocks, key=lambda block: position[id(block.relation)]))

    def declare(self, declared: Name, any_relation: Relation) -> None:
        if declared.text not in self.shapes:
            outside = self.scope(Block(any_relation, (), 1, {}))
            with _following(0):
                self.allocate(
                    declared.text,
                    [_nearest_if_whole(outside.value(size).max(initial=0)) for size in children_of(declared)],
                    0,
                )

    def expand(self, name: str, definitions: list[Definition]) -> list[Block]:
        """The blocks of one variable, which is allocated if their subscripts give its shape."""
        blocks = []
        for relation, loops in definitions:
            with _following(relation.line):
                size, counters = self.counters(relation, loops)
            if size:
                blocks.append(Block(relation, loops, size, counters))
        if blocks and name not in self.shapes and all(block.relation.target.subscripts for block in blocks):
            self.allocate(name, self.extent(blocks), blocks[0].relation.line)
        return blocks

    def scope(self, block: Block) -> Scope:
        return Scope(self.shapes, self.known, block)

    def allocate(self, name: str, sizes: Iterable[float], line: int) -> None:
        sizes = tuple(sizes)
        if not all(size >= 1 for size in sizes):
            raise Unfollowed(line, f"`{name}` has no cells")
        if math.prod(sizes) > MAX_CELLS:
            raise TooLarge(math.prod(sizes), line)
        self.shapes[name] = tuple(map(int, sizes))
        self.known[name] = np.full((1, math.prod(self.shapes[name])), np.nan)

    def counters(self, relation: Relation, loops: tuple[Loop, ...]) -> tuple[int, dict[str, FloatArray]]:
        """The number of passes through the loops, and each counter's value at each pass."""
        key = tuple(map(id, loops))
        if key not in self.passes:
            size, outer = self.counters(relation, loops[:-1])
            self.passes[key] = (
                self.descend(Block(relation, loops[:-1], size, outer), loops[-1]) if size else (0, {})
            )
        return self.passes[key]

    def descend(self, outer: Block, loop: Loop) -> tuple[int, dict[str, FloatArray]]:
        def limit(expression: Expression) -> FloatArray:
            for reference in references_in([expression], outer.counters):
                self.checked_subscripts(outer, reference)
            values = self.scope(outer).positions(expression)[0]
            if (bad := ~is_nearly_whole(values)).any():
                raise BadIndex(
                    Block(outer.relation, (*outer.loops, loop), outer.size, outer.counters),
                    expression,
                    values,
                    bad,
                )
            return np.broadcast_to(np.rint(values), (outer.size, values.shape[1]))

        if isinstance(loop.values, Call) and loop.values.function == ":":
            ends = np.hstack([limit(end) for end in loop.values.arguments])
            if ends.shape[1] != 2:
                raise Unfollowed(loop.line, "a limit of the loop is not a single number")
            first, last = ends.T
            if (total := np.maximum(last - first + 1, 0).sum()) > MAX_CELLS:
                raise TooLarge(total, loop.line)
            counts = np.maximum(last - first + 1, 0).astype(np.intp)
            values = np.arange(total) + np.repeat(first - (counts.cumsum() - counts), counts)
        else:
            table = limit(loop.values)
            counts, values = np.full(outer.size, table.shape[1]), table.ravel()
        repeated = {name: np.repeat(counter, counts) for name, counter in outer.counters.items()}
        return len(values), repeated | {loop.counter: values}

    def extent(self, blocks: list[Block]) -> list[float]:
        """The size of each axis of an array that only its definitions describe."""
        sizes: dict[int, float] = defaultdict(float)
        for block in blocks:
            for axis, subscript in enumerate(block.relation.target.subscripts):
                sizes[axis] += 0
                if subscript is not None:
                    is_range = isinstance(subscript, Call) and subscript.function == ":"
                    with _following(block.relation.line):
                        top = self.scope(block).value(children_of(subscript)[1] if is_range else subscript)
                    sizes[axis] = max(sizes[axis], _nearest_if_whole(np.nan_to_num(top).max(initial=1)))
        return list(sizes.values())

    def settle(self, blocks: list[Block]) -> list[Block]:
        """Resolve the blocks of variables that define one another, and work out their constant cells."""
        pending = [block for block in blocks if block.name not in self.shapes]
        while pending:
            ready = [b for b in pending if names_in(*inputs_of(b.relation)) <= {*self.shapes, *b.counters}]
            # With none ready the definitions are circular, which the checks will report.
            for block in ready or pending:
                self.allocate(block.name, self.event_shape(block) if ready else (), block.relation.line)
            pending = [block for block in pending if block.name not in self.shapes]
        resolved = []
        for block in blocks:
            with _following(block.relation.line):
                self.foresee_reads(block)
                resolved += [self.resolve(part) for part in self.split(block)]
        owned: set[str] = set()
        for stage in stages_of([block for block in resolved if not block.is_random]):
            stage.check_depth()
            is_circular = stage.is_recursive and any((levels == IN_CYCLE).any() for levels in stage.levels)
            # A recursion is slow to run, and has few constant cells unless all its inputs are known.
            is_open = stage.is_recursive and any(
                np.isnan(self.known[name]).all() for name in stage.parents - stage.names
            )
            for block in () if is_circular or is_open else stage.steps:
                with _following(block.relation.line):
                    self.scope(block).store(self.scope(block).result(), owned)
        return resolved

    def event_shape(self, block: Block) -> tuple[int, ...]:
        with _following(block.relation.line):
            scope = self.scope(block.take(np.arange(1)))
            if not block.is_random:
                return scope.result().shape[2:]
            if not block.distribution.rank and not block.distribution.variadic:
                return ()
            typical = block.distribution.typical(*scope.parameters()[0])
            return tuple(size for size in np.shape(typical)[2:] if size > 1)

    def foresee_reads(self, block: Block) -> None:
        """Refuse ranges such as `x[1:i]` at once, before `resolve` lists their cells length by length."""
        scope, inputs = self.scope(block), inputs_of(block.relation)
        references = dict.fromkeys(references_in(inputs, block.counters))
        in_references = sum(least_cells(scope, reference) for reference in references)
        in_longest_range = max(range_lengths(scope, part).sum() for part in walk(*inputs))
        self.check_reads(max(in_references, in_longest_range), block)

    def check_reads(self, further: float, block: Block) -> None:
        if self.n_reads + further > MAX_READS:
            raise TooManyReads(self.n_reads + further, block.relation.line)

    def locate(self, block: Block, name: str, subscripts: list[FloatArray]) -> IntArray:
        self.check_reads(cells_at(subscripts), block)
        return self.scope(block).locate(name, subscripts)[0]

    def split(self, block: Block) -> Iterator[Block]:
        """Separate the instances whose ranges differ in length, as in `p[i, 1:n[i]]`."""
        lengths = []
        for part in walk(block.relation.target, *inputs_of(block.relation)):
            if (
                isinstance(part, Call)
                and part.function in (":", "rep")
                and names_in(part) & block.counters.keys()
            ):
                length = Call("-", part.arguments) if part.function == ":" else part.arguments[1]
                values = self.scope(block).positions(length)[0]
                lengths.append(np.broadcast_to(values, (block.size, values.shape[1])))
        if not lengths or all((values == values[0]).all() for values in lengths):
            yield block
            return
        _, kinds, counts = np.unique(
            np.nan_to_num(np.hstack(lengths)), axis=0, return_inverse=True, return_counts=True
        )
        yield from map(block.take, np.split(np.argsort(kinds.ravel(), kind="stable"), counts.cumsum()[:-1]))

    def resolve(self, block: Block) -> Block:
        """Fill in the block's cells and reads."""
        scope, target = self.scope(block), block.relation.target
        for reference in dict.fromkeys(references_in(inputs_of(block.relation), block.counters)):
            subscripts = self.checked_subscripts(block, reference)
            cells = self.locate(block, reference.text, subscripts)
            if (cells != NOWHERE).all():
                block.cells[reference] = cells
            else:
                # A subscript that is itself random may select any position on its axis.
                anywhere = scope.subscripts(Name(reference.text))
                reach = [
                    whole if np.isnan(own).any() else own
                    for own, whole in zip(subscripts, anywhere, strict=True)
                ]
                cells = self.locate(block, reference.text, reach)
            self.n_reads += cells.size
            block.reads.append((reference, cells.reshape(len(cells), -1)))
        for reference in references_in(children_of(target), block.counters):
            self.checked_subscripts(block, reference)
        block.cells[target] = scope.locate(target.text, self.checked_subscripts(block, target, fixed=True))[0]
        # The cells are final only now.
        vars(block).pop("runs", None)
        if block.is_random:
            arguments = scope.parameters()[0]
            lengths = {size for value in (scope.outcome(), *arguments) for size in value.shape[2:]}
            if not block.distribution.degenerate and (
                len(lengths) > 1 or scope.outcome().ndim - 2 > block.distribution.rank
            ):
                raise NotImplementedError("the target and the parameters differ in length")
        return block

    def checked_subscripts(self, block: Block, reference: Name, fixed: bool = False) -> list[FloatArray]:
        subscripts, shape = self.scope(block).subscripts(reference), self.scope(block).shape(reference.text)
        for axis, (part, positions) in enumerate(zip(reference.subscripts, subscripts, strict=False)):
            if part is None:
                continue
            bad = (
                (positions < 0.5)
                | (positions > shape[axis] + 0.5)
                | ~(is_nearly_whole(positions) | np.isnan(positions))
            )
            if (bad := bad | (fixed & np.isnan(positions))).any():
                raise BadIndex(block, part, positions[0], bad[0], reference, axis, shape[axis])
        return subscripts
