"""Values that depend on a few discrete states, as tables with an entry for each of their values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.structure.elimination.circuit import (
    TABLE,
    CallRegister,
    CannotSum,
    Circuit,
    GrowingColumns,
    Symbols,
    flattened,
    has_tag,
    numbers,
    tagged,
)

# The most states that a table may depend on. A scope lists them in falling order, padded with 0,
# the number of a dummy state that has one value.
WIDTH = 4
# One step of tracing or elimination takes about 200 bytes for each entry.
MOST_ENTRIES = 6_000_000


class Supports:
    """For each state, by its number: its lowest value, how many values it has, and whether it is capped."""

    def __init__(self, most_entries: float) -> None:
        self._most_entries = min(most_entries, MOST_ENTRIES)
        self.lows = np.zeros(1)
        self.sizes = np.ones(1, np.intp)
        self.are_capped = np.zeros(1, bool)

    def add(self, lows: FloatArray, sizes: IntArray, are_capped: BoolArray | bool = False) -> IntArray:
        """Add states with these supports, and return their numbers."""
        start = len(self.sizes)
        self.lows = np.append(self.lows, lows)
        self.sizes = np.append(self.sizes, sizes)
        self.are_capped = np.append(self.are_capped, np.broadcast_to(are_capped, len(sizes)))
        return np.arange(start, len(self.sizes))

    def strides(self, scopes: IntArray) -> IntArray:
        """Return how many entries apart each state's values lie in its table. The first changes fastest."""
        sizes = self.sizes[scopes]
        return np.asarray(sizes.cumprod(axis=1) // sizes)

    def check_size(self, n_entries: float) -> None:
        if n_entries > self._most_entries:
            raise CannotSum(f"the sum would have more than {self._most_entries:,.0f} terms")

    def grid(self, scopes: IntArray) -> "TableGrid":
        self.check_size(self.sizes[scopes].prod(axis=1, dtype=float).sum())
        counts = self.sizes[scopes].prod(axis=1)
        owners, positions = ragged(counts)
        used = scopes[:, : max(1, np.count_nonzero(scopes, axis=1).max(initial=0))]
        indices = positions[:, None] // self.strides(used)[owners] % self.sizes[used][owners]
        return TableGrid(self, used, counts, owners, indices)


@dataclass(frozen=True, eq=False)
class TableGrid:
    """The layout of every entry of some tables, one table after another."""

    supports: Supports
    scopes: IntArray
    # The number of entries of each table.
    counts: IntArray
    # For each entry, its table, and the index of each state of that table's scope.
    owners: IntArray
    indices: IntArray

    def strides_of(self, scopes: IntArray, tables: IntArray | slice = slice(None)) -> IntArray:
        """Return the strides of these tables' states in other tables, whose narrower scopes are given."""
        is_same = self.scopes[tables][:, :, None] == scopes[:, None, :]
        return np.asarray((is_same * self.supports.strides(scopes)[:, None, :]).sum(axis=2))


def ragged(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return each item's run and its position within it, for runs of these lengths laid end to end."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - starts_of(counts)[owners]


def starts_of(counts: IntArray) -> IntArray:
    return np.asarray(counts.cumsum() - counts)


def joint_scopes(scopes: Sequence[IntArray]) -> IntArray:
    """Return the union of the scopes, row by row."""
    joined = -np.sort(-np.hstack(scopes), axis=1)
    joined[:, 1:][joined[:, 1:] == joined[:, :-1]] = 0
    joined = -np.sort(-joined, axis=1)
    if joined[:, WIDTH:].any():
        raise CannotSum(f"some node depends on more than {WIDTH} states at once")
    return joined[:, :WIDTH]


class Tables:
    """Arithmetic on symbols that may be tables, which is done entry by entry in the circuit."""

    def __init__(self, most_entries: float) -> None:
        self.circuit = Circuit()
        self.supports = Supports(most_entries)
        self._register = CallRegister()
        self._tables = GrowingColumns(scope=np.empty((0, WIDTH), np.intp), start=np.empty(0, np.intp))
        self._entries = GrowingColumns(value=np.empty(0))

    def of_states(self, states: IntArray) -> Symbols:
        """Return for each state the table of its own values, or a constant if it has only one."""
        scopes = np.pad(states[:, None], ((0, 0), (0, WIDTH - 1)))
        grid = self.supports.grid(scopes)
        lows = self.supports.lows[states]
        tables = self._add(scopes, grid, lows[grid.owners] + grid.indices[:, 0])
        return np.where(self.supports.sizes[states] > 1, tagged(TABLE, tables), lows)

    def _add(self, scopes: IntArray, grid: TableGrid, entries: Symbols) -> IntArray:
        starts = self._entries.size + starts_of(grid.counts)
        self._entries.append(len(entries), value=entries)
        return self._tables.append(len(scopes), scope=scopes, start=starts)

    def scopes(self, values: Symbols) -> IntArray:
        is_table = has_tag(values, TABLE)
        scopes = np.zeros((len(values), WIDTH), np.intp)
        scopes[is_table] = self._tables["scope"][numbers(values[is_table])]
        return scopes

    def align(self, arguments: Sequence[Symbols]) -> tuple[IntArray, TableGrid, list[Symbols]]:
        """Return the arguments' joint scopes, the grid over those, and each argument's entries on it."""
        own_scopes = [self.scopes(argument) for argument in arguments]
        scopes = joint_scopes(own_scopes)
        grid = self.supports.grid(scopes)
        aligned = []
        for argument, own in zip(arguments, own_scopes, strict=True):
            values = argument[grid.owners]
            if (is_table := has_tag(values, TABLE)).any():
                offsets = (grid.indices * grid.strides_of(own)[grid.owners]).sum(axis=1)
                starts = self._tables["start"][numbers(values[is_table])]
                values[is_table] = self._entries["value"][starts + offsets[is_table]]
            aligned.append(values)
        return scopes, grid, aligned

    def look_up(self, index: Symbols, options: Sequence[Symbols]) -> Symbols:
        """Return `options[index - 1]`, where the index holds whole numbers and no option is a table."""
        shape, (indices, *columns) = flattened([index, *options])
        scopes, grid, [positions] = self.align([indices])
        entries = np.stack(columns)[positions.astype(np.intp) - 1, grid.owners]
        tables = tagged(TABLE, self._add(scopes, grid, entries))
        return np.where(has_tag(indices, TABLE), tables, entries[starts_of(grid.counts)]).reshape(shape)

    def apply(self, function: str, *operands: Symbols | float) -> Symbols:
        shape, arguments = flattened(operands)
        has_table = np.logical_or.reduce([has_tag(argument, TABLE) for argument in arguments])
        if not has_table.any():
            return self.circuit.apply(function, *arguments).reshape(shape)
        result = np.empty(len(has_table))
        result[~has_table] = self.circuit.apply(function, *(argument[~has_table] for argument in arguments))
        arguments = [argument[has_table] for argument in arguments]
        found, new = self._register.look_up(function, arguments, self._tables.size)
        scopes, grid, aligned = self.align([argument[new] for argument in arguments])
        self._add(scopes, grid, self.circuit.apply(function, *aligned))
        result[has_table] = tagged(TABLE, found)
        return result.reshape(shape)
