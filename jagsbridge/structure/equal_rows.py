"""Find the rows of a relation that are alike."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import Call, Expression, Name, children_of
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.structure.dependencies import definitions_of

type Keys = np.ndarray[Any, np.dtype[np.uint64]]


def group_rows(*columns: np.ndarray) -> tuple[IntArray, IntArray]:
    """Group equal rows. Return each row's group, in order of appearance, and each group's first row."""
    groups = pd.factorize(columns[0])[0]
    for column in columns[1:]:
        codes, distinct = pd.factorize(column)
        groups = pd.factorize(groups * len(distinct) + codes)[0]
    return groups, np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


def _hashed(word: str, *parts: Keys) -> Keys:
    """Return a hash of a word and of each row of the parts."""
    key = np.array([zlib.crc32(word.encode())], dtype=np.uint64)
    for part in parts:
        key = pd.util.hash_array(key * np.uint64(31) + part)
    return key


def _along_rows(keys: Keys) -> Keys:
    """Hash each row's vector or matrix of keys into one key."""
    keys = keys.reshape(len(keys), -1)
    places = pd.util.hash_array(np.arange(1, keys.shape[1] + 1))
    return pd.util.hash_array((keys ^ places).ravel()).reshape(keys.shape).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes of an expression, equal in rows where it is the same function of the same nodes."""

    graph: Graph
    _cells: dict[str, Keys] = field(default_factory=dict)

    def groups(self, plate: Plate, expression: Expression) -> tuple[IntArray, IntArray]:
        return group_rows(np.broadcast_to(self._of(plate, expression), plate.size))

    def _of(self, plate: Plate, expression: Expression) -> Keys:
        if isinstance(expression, Name) and expression in plate.cells:
            return _along_rows(self._of_cells(expression.text)[plate.cells[expression]])
        if isinstance(expression, Name) and expression.text not in plate.counters:
            present = "".join("," if part is None else "x" for part in expression.subscripts)
            subscripts = (self._of(plate, part) for part in children_of(expression))
            return _hashed(expression.text + present, *subscripts)
        if isinstance(expression, Call) and expression.function not in ("length", "dim"):
            return _hashed(expression.function, *(self._of(plate, part) for part in expression.arguments))
        return _along_rows((self.graph.scope(plate).value(expression)[0] + 0.0).view(np.uint64))

    def _of_cells(self, name: str) -> Keys:
        """Return a key for each cell: its value if known, that of its formula, or else one of its own."""
        if name not in self._cells:
            known = self.graph.known[name][0]
            is_unknown = np.isnan(known)
            keys = (known + 0.0).view(np.uint64)
            keys[is_unknown] = _hashed(name, np.flatnonzero(is_unknown).astype(np.uint64))
            for plate in definitions_of(self.graph, name):
                own = self._of(plate, plate.expression)
                own = own[:, None] + np.arange(plate.target.shape[1], dtype=np.uint64)
                keys[plate.target] = np.where(is_unknown[plate.target], own, keys[plate.target])
            self._cells[name] = keys
        return self._cells[name]
