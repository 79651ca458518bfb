"""Statements and data to a Graph: loops are unrolled, shapes found and constants worked out."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, Values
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
from jagsbridge.model.evaluate import NOWHERE, Block, Scope
from jagsbridge.model.graph import Graph
from jagsbridge.model.order import IN_CYCLE, components, stages_of
from jagsbridge.model.vocabulary import SHAPE_FUNCTIONS, with_rank

# JAGS takes some hundreds of bytes per node, and crashes rather than refusing.
MAX_CELLS = 50_000_000


@dataclass
class Unfollowed(Exception):
    """The evaluator cannot follow a line. JAGS may still run it."""

    line: int
    reason: str


@dataclass
class TooLarge(Exception):
    line: int
    cells: float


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
    return _Unroller(data).graph(list(relations_in(statements)), declarations)


@contextmanager
def _following(line: int) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise Unfollowed(line, str(error)) from error


def references_in(expressions: Iterable[Expression], counters: Iterable[str]) -> Iterator[Name]:
    """The variables whose values the expressions read."""
    for expression in expressions:
        if isinstance(expression, Call) and expression.function in SHAPE_FUNCTIONS:
            continue
        yield from references_in(children_of(expression), counters)
        if isinstance(expression, Name) and expression.text not in counters:
            yield expression


class _Unroller:
    def __init__(self, data: Mapping[str, FloatArray]) -> None:
        self.shapes = {name: values.shape for name, values in data.items()}
        self.known: Values = {name: values.reshape(1, -1) for name, values in data.items()}
        self.passes: dict[tuple[int, ...], tuple[int, dict[str, FloatArray]]] = {(): (1, {})}

    def graph(
        self, relations: list[tuple[Relation, tuple[Loop, ...]]], declarations: Iterable[Name]
    ) -> Graph:
        for declared in declarations:
            if declared.text not in self.shapes:
                outside = self.scope(Block(relations[0][0], (), 1, {}))
                sizes = [outside.value(size).item() for size in children_of(declared)]
                self.allocate(declared.text, sizes, 0)
        definitions: dict[str, list[Block]] = defaultdict(list)
        for relation, loops in relations:
            with _following(relation.line):
                size, counters = self.counters(relation, loops)
            definitions[relation.target.text] += [Block(relation, loops, size, counters)] if size else []
        for name, found in definitions.items():
            if name not in self.shapes and all(block.relation.target.subscripts for block in found):
                self.allocate(name, self.extent(found), found[0].relation.line if found else 0)
        parents = {
            name: set().union(*(free_names(block.relation, block.loops) for block in found))
            for name, found in definitions.items()
        }
        blocks = []
        for names in components(parents):
            blocks += self.settle([block for name in names for block in definitions[name]])
        position = {id(relation): index for index, (relation, _) in enumerate(relations)}
        return Graph(self.shapes, self.known, sorted(blocks, key=lambda block: position[id(block.relation)]))

    def scope(self, block: Block) -> Scope:
        return Scope(self.shapes, self.known, block)

    def allocate(self, name: str, sizes: Iterable[float], line: int) -> None:
        sizes = tuple(sizes)
        if not all(size >= 1 for size in sizes):
            raise Unfollowed(line, f"`{name}` has no cells")
        if math.prod(sizes) > MAX_CELLS:
            raise TooLarge(line, math.prod(sizes))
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
            values = with_rank(self.scope(outer).value(expression), 1)[0]
            if (bad := values != np.rint(values)).any():
                raise BadIndex(
                    Block(outer.relation, (*outer.loops, loop), outer.size, outer.counters),
                    expression,
                    values,
                    bad,
                )
            return np.broadcast_to(values, (outer.size, values.shape[1]))

        if isinstance(loop.values, Call) and loop.values.function == ":":
            first, last = (limit(end)[:, 0] for end in loop.values.arguments)
            if (total := np.maximum(last - first + 1, 0).sum()) > MAX_CELLS:
                raise TooLarge(loop.line, total)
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
                    sizes[axis] = max(sizes[axis], float(np.nan_to_num(top).max(initial=1)))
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
                resolved += [self.resolve(part) for part in self.split(block)]
        owned: set[str] = set()
        for stage in stages_of([block for block in resolved if not block.is_random]):
            is_circular = stage.is_recursive and any((levels == IN_CYCLE).any() for levels in stage.levels)
            # A recursion is slow to run, and has no constant cells worth that unless all its inputs are known.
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
            with np.errstate(all="ignore"):
                return tuple(
                    size
                    for size in np.shape(block.distribution.typical(*scope.parameters()[0]))[2:]
                    if size > 1
                )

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
                values = with_rank(self.scope(block).value(length), 1)[0]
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
            cells = scope.locate(reference.text, subscripts)[0]
            if (cells != NOWHERE).all():
                block.cells[reference] = cells
            else:
                # A subscript that is itself random may select any position on its axis.
                anywhere = scope.subscripts(Name(reference.text))
                reach = [
                    whole if np.isnan(own).any() else own
                    for own, whole in zip(subscripts, anywhere, strict=True)
                ]
                cells = scope.locate(reference.text, reach)[0]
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
        shape = self.shapes[reference.text] or (1,)
        if len(reference.subscripts) not in (0, len(shape)):
            raise NotImplementedError(f"`{reference.text}` has {len(shape)} dimensions")
        subscripts = self.scope(block).subscripts(reference)
        for axis, (part, positions) in enumerate(zip(reference.subscripts, subscripts, strict=False)):
            if part is None:
                continue
            if positions.ndim > 3 or not positions.size:
                raise NotImplementedError(f"a subscript of `{reference.text}` is an empty range or a matrix")
            bad = (
                (positions < 1) | (positions > shape[axis]) | (np.abs(positions - np.rint(positions)) > 1e-8)
            )
            if (bad := bad | (fixed & np.isnan(positions))).any():
                raise BadIndex(block, part, positions[0], bad[0], reference, axis, shape[axis])
        return subscripts
