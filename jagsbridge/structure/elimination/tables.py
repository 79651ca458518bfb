"""Values that depend on a few discrete states, held as a table with an entry for each of their values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, IntArray
from jagsbridge.structure.elimination.circuit import (
    TABLE,
    CannotSum,
    Circuit,
    Register,
    Rows,
    Symbols,
    is_kind,
    numbers,
    symbols,
)

# The most states that a table may depend on. A scope lists them in falling order, padded with the state 0,
# which has one value.
WIDTH = 4
# One step of tracing or elimination takes about 200 bytes for each entry.
MOST_ENTRIES = 6_000_000


class States:
    """The states' numbers, each with the range of whole values that it may take."""

    def __init__(self, most_entries: float) -> None:
        self._most_entries = min(most_entries, MOST_ENTRIES)
        self._rows = Rows(low=np.empty(0), size=np.empty(0, np.intp), is_capped=np.empty(0, bool))
        self.add(np.zeros(1), np.ones(1, np.intp))

    def add(self, low: np.ndarray, sizes: IntArray, is_capped: BoolArray | bool = False) -> IntArray:
        """`is_capped` says that the range ends where we chose, and the distribution does not."""
        return self._rows.append(len(low), low=low, size=sizes, is_capped=is_capped)

    @property
    def lows(self) -> np.ndarray:
        return self._rows["low"]

    @property
    def sizes(self) -> IntArray:
        return self._rows["size"]

    @property
    def are_capped(self) -> BoolArray:
        return self._rows["is_capped"]

    def strides(self, scopes: IntArray) -> IntArray:
        """A table's entries are in the order in which its scope's first state changes fastest."""
        sizes = self.sizes[scopes]
        return np.asarray(sizes.cumprod(axis=1) // sizes)

    def check_size(self, n_entries: float) -> None:
        if n_entries > self._most_entries:
            raise CannotSum(f"the sum would have more than {self._most_entries:,.0f} terms")

    def grid(self, scopes: IntArray) -> "Grid":
        self.check_size(self.sizes[scopes].prod(axis=1, dtype=float).sum())
        counts = self.sizes[scopes].prod(axis=1)
        owners, positions = ragged(counts)
        used = scopes[:, : max(1, np.count_nonzero(scopes, axis=1).max(initial=0))]
        digits = positions[:, None] // self.strides(used)[owners] % self.sizes[used][owners]
        return Grid(self, used, counts, owners, digits)


@dataclass(frozen=True, eq=False)
class Grid:
    """Every entry of some tables, one table after another."""

    states: States
    scopes: IntArray
    counts: IntArray
    # For each entry, its table, and the position in its range of each state of the scope.
    owners: IntArray
    digits: IntArray

    def strides_of(self, scopes: IntArray, tables: IntArray | slice = slice(None)) -> IntArray:
        """How far a step in each of the tables' states moves in a narrower table, given for each of them."""
        is_same = self.scopes[tables][:, :, None] == scopes[:, None, :]
        return np.asarray((is_same * self.states.strides(scopes)[:, None, :]).sum(axis=2))


def ragged(counts: IntArray) -> tuple[IntArray, IntArray]:
    """For runs of these lengths laid end to end: each item's run, and its position within it."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - starts_of(counts)[owners]


def starts_of(counts: IntArray) -> IntArray:
    return np.asarray(counts.cumsum() - counts)


def joint_scopes(scopes: Sequence[IntArray]) -> IntArray:
    """Row by row, the union."""
    joined = -np.sort(-np.hstack(scopes), axis=1)
    joined[:, 1:][joined[:, 1:] == joined[:, :-1]] = 0
    joined = -np.sort(-joined, axis=1)
    if joined[:, WIDTH:].any():
        raise CannotSum(f"some node depends on more than {WIDTH} states at once")
    return joined[:, :WIDTH]


class Tables:
    """Arithmetic on symbols that may be tables."""

    def __init__(self, most_entries: float) -> None:
        self.circuit, self.states, self._register = Circuit(), States(most_entries), Register()
        self._tables = Rows(scope=np.empty((0, WIDTH), np.intp), start=np.empty(0, np.intp))
        self._entries = Rows(value=np.empty(0))

    def of_states(self, states: IntArray) -> Symbols:
        """The states' own values. One that has a single value is that constant."""
        scopes = np.pad(states[:, None], ((0, 0), (0, WIDTH - 1)))
        grid = self.states.grid(scopes)
        tables = self._add(scopes, grid, self.states.lows[states][grid.owners] + grid.digits[:, 0])
        return np.where(self.states.sizes[states] > 1, symbols(TABLE, tables), self.states.lows[states])

    def _add(self, scopes: IntArray, grid: Grid, entries: Symbols) -> IntArray:
        starts = self._entries.size + starts_of(grid.counts)
        self._entries.append(len(entries), value=entries)
        return self._tables.append(len(scopes), scope=scopes, start=starts)

    def scopes(self, values: Symbols) -> IntArray:
        is_table = is_kind(values, TABLE)
        scopes = np.zeros((len(values), WIDTH), np.intp)
        scopes[is_table] = self._tables["scope"][numbers(values[is_table])]
        return scopes

    def spread(self, arguments: Sequence[Symbols]) -> tuple[IntArray, Grid, list[Symbols]]:
        """The arguments' joint scopes, the grid over those, and each argument's value at each entry."""
        own_scopes = [self.scopes(argument) for argument in arguments]
        scopes = joint_scopes(own_scopes)
        grid, spread = self.states.grid(scopes), []
        for argument, own in zip(arguments, own_scopes, strict=True):
            values = argument[grid.owners]
            if (is_table := is_kind(values, TABLE)).any():
                offsets = (grid.digits * grid.strides_of(own)[grid.owners]).sum(axis=1)
                starts = self._tables["start"][numbers(values[is_table])]
                values[is_table] = self._entries["value"][starts + offsets[is_table]]
            spread.append(values)
        return scopes, grid, spread

    def apply(self, function: str, *operands: Symbols | float) -> Symbols:
        shape = np.broadcast_shapes(*map(np.shape, operands))
        arguments = [np.broadcast_to(np.asarray(operand, dtype=float), shape).ravel() for operand in operands]
        has_table = np.logical_or.reduce([is_kind(argument, TABLE) for argument in arguments])
        result = np.empty(len(has_table))
        result[~has_table] = self.circuit.apply(function, *(argument[~has_table] for argument in arguments))
        if has_table.any():
            arguments = [argument[has_table] for argument in arguments]
            found, new = self._register.look_up(function, arguments, self._tables.size)
            scopes, grid, spread = self.spread([argument[new] for argument in arguments])
            self._add(scopes, grid, self.circuit.apply(function, *spread))
            result[has_table] = symbols(TABLE, found)
        return result.reshape(shape)
