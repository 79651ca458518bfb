"""Changes of sign and of labels that leave the model's density as it was, and the draws without them.

Chains in mirror images of one mode agree on all that the data can tell. Folding takes every draw to the
same image, where the usual diagnostics can show whether they differ in anything else.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.memory import has_room
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.report.diagnostics import rough_ess
from jagsbridge.structure.dependencies import parent_names

# The screen gives a node with an R-hat of 1.01 about half of this.
DOUBTFUL_ESS = 1000
_CHECKED_PER_CHAIN, _MOST_TRIES, _MOST_LABELS = 10, 60, 50
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class _Move:
    """What some variables do, given each draw's signs or order of labels as (draws, components)."""

    names: tuple[str, ...]
    apply: Callable[[FloatArray, np.ndarray], FloatArray]

    def of(self, values: Values, change: np.ndarray) -> Values:
        moved = self.apply(_joined(values, self.names), change)
        return dict(zip(self.names, np.hsplit(moved, len(self.names)), strict=True))


@dataclass(frozen=True, eq=False)
class _Fold:
    """Moves that make the key cells of the first one positive, or put them in order."""

    moves: tuple[_Move, ...]
    # One for each component.
    keys: IntArray
    # The components that take part.
    chosen: IntArray
    sorts: bool

    def change(self, values: Values) -> np.ndarray:
        keys = _joined(values, self.moves[0].names)[:, self.keys[self.chosen]]
        change = np.tile(self.no_change, (len(keys), 1))
        change[:, self.chosen] = self.chosen[keys.argsort()] if self.sorts else np.where(keys < 0, -1, 1)
        return change

    @property
    def no_change(self) -> IntArray:
        return np.arange(len(self.keys)) if self.sorts else np.ones_like(self.keys)

    def of(self, values: Values, graph: Graph) -> Values:
        change, values = self.change(values), dict(values)
        for move in (move for move in self.moves if move.names[0] in values):
            for name, moved in move.of(values, change).items():
                values[name] = np.where(np.isnan(graph.known[name]), moved, graph.known[name])
        return values


@dataclass(frozen=True, eq=False)
class Folded:
    # The continuous parameters.
    variables: dict[str, CellDraws]
    # Every parameter at some draws that folding changes, as they were and as they are now.
    before: Values
    after: Values


def folded(sample: Sample) -> Folded | None:
    """The draws in one mirror image; None if no symmetry explains why a parameter mixes poorly."""
    graph, shape = sample.graph, (sample.n_chains, len(sample.draws), -1)
    names = dict.fromkeys(plate.name for plate in graph.parameters if not plate.distribution.discrete)
    if not has_room(8 * len(sample) * sum(graph.known[name].size for name in names)):
        return None
    draws = replace(sample, variables={name: sample.variables[name] for name in names}).values(slice(None))
    folds: list[_Fold] = []
    checked: list[int] = []

    def folded_at(rows: IntArray) -> Values:
        values = sample.values(rows)
        for fold in folds:
            values = fold.of(values, graph)
        return values

    # Signs may show only once labels are in order, and labels once signs are.
    for _ in range(2):
        for start in _helpful_folds(graph, draws, shape):
            moved = np.flatnonzero((start.change(draws) != start.no_change).any(axis=1))
            rows = moved[:: max(1, len(moved) // (_CHECKED_PER_CHAIN * sample.n_chains))]
            if symmetry := _completed(start, graph, folded_at(rows)):
                draws |= symmetry.of(draws, graph)
                folds.append(symmetry)
                checked += rows.tolist()
        if not folds:
            return None
    cells = graph.parameter_cells
    variables = {name: CellDraws(cells[name], draws[name][:, cells[name]].reshape(shape)) for name in names}
    return Folded(variables, sample.values(np.array(checked)), folded_at(np.array(checked)))


def _helpful_folds(graph: Graph, draws: Values, shape: tuple[int, ...]) -> Iterator[_Fold]:
    """Folds of one variable or pair that would at least double its ESS, whether symmetries or not."""

    def ess(values: FloatArray) -> FloatArray:
        return rough_ess(values.reshape(shape))

    poor = [name for name, values in draws.items() if ess(values).min() < DOUBTFUL_ESS]
    for sorts in (False, True):
        for names, parts in _components(graph, poor, sorts):
            values = _joined(draws, names)
            # The cells that are furthest from 0, or from each other, tell the images apart best.
            if sorts:
                keys = parts[:, np.nan_to_num(values[:, parts].std(axis=1).mean(axis=0)).argmax()]
            else:
                keys = parts[range(len(parts)), np.nan_to_num(np.abs(values).mean(axis=0))[parts].argmax(1)]
            before = ess(values[:, keys])
            doubtful = np.flatnonzero(before < DOUBTFUL_ESS)
            for chosen in [np.arange(len(keys)), doubtful][: 1 + (len(doubtful) < len(keys))]:
                own = _joined(draws, names)[:, keys[chosen]]
                if len(doubtful) and ess(np.sort(own) if sorts else np.abs(own)).min() > 2 * ess(own).min():
                    yield _Fold((_move(names, parts, sorts),), keys, chosen, sorts)


def _components(
    graph: Graph, names: Sequence[str], sorts: bool
) -> Iterator[tuple[tuple[str, ...], IntArray]]:
    """Each way to split a variable, or a pair of like ones, as the cells of each component."""
    for name in names:
        cells = np.arange(graph.known[name].size).reshape(graph.shapes[name])
        splits = [cells.swapaxes(0, axis).reshape(length, -1) for axis, length in enumerate(cells.shape)]
        if not sorts:
            splits = [cells.reshape(-1, 1), *splits, cells.reshape(1, -1)][cells.ndim < 2 :]
        yield from (((name,), parts) for parts in splits if not sorts or 1 < len(parts) <= _MOST_LABELS)
    kinds = {plate.name: (plate.family, graph.shapes[plate.name]) for plate in graph.parameters}
    for first, second in combinations(names if sorts else (), 2):
        if kinds[first] == kinds[second]:
            yield (first, second), np.arange(2 * graph.known[first].size).reshape(2, -1)


def _completed(start: _Fold, graph: Graph, point: Values) -> _Fold | None:
    """The fold with the fewest further moves that restore the density at every draw of the point."""
    by_family: dict[tuple[str, bool], list[Plate]] = {}
    for plate in (*graph.parameters, *graph.observed):
        by_family.setdefault((plate.family, plate in graph.observed), []).append(plate)
    groups, moves = list(by_family.values()), _partners(start, graph)
    involved = [parent_names(graph, inputs_to(group)) | {plate.name for plate in group} for group in groups]
    before = graph.log_densities(point, groups)
    queue, seen = [start] if np.isfinite(before).all() else [], set()
    for fold in islice(queue, _MOST_TRIES):
        after = graph.log_densities(fold.of(point, graph), groups)
        is_changed = ~np.isclose(after, before, _ROUNDING, _ROUNDING).all(axis=1)
        if not is_changed.any():
            return fold
        # Any density that has changed must be restored, so the one with the fewest ways is enough.
        ways = ([move for move in moves if involved[at] & {*move.names}] for at in np.flatnonzero(is_changed))
        for move in min(ways, key=len):
            if move not in fold.moves and (together := frozenset((*fold.moves, move))) not in seen:
                seen.add(together)
                queue.append(replace(fold, moves=(*fold.moves, move)))
    return None


def _partners(fold: _Fold, graph: Graph) -> list[_Move]:
    """The moves that may go with a fold's first."""
    count, first = len(fold.keys), fold.moves[0].names
    # A table of transitions has labels on both axes, so it may be its own partner.
    names = [name for name in graph.parameter_cells if name not in first or len(graph.shapes[name]) > 1]
    splits = _components(graph, names, fold.sorts)
    moves = [_move(own, parts, fold.sorts) for own, parts in splits if len(parts) == count]
    for name, family in dict.fromkeys((plate.name, plate.family) for plate in graph.parameters):
        if family == "dcat" and fold.sorts:
            moves.append(_Move((name,), _relabelled))
        elif family in ("dbern", "dbin", "dbeta", "dunif") and count == 1 + fold.sorts:
            moves.append(_Move((name,), partial(_complemented, fold.no_change)))
    return moves


def _move(names: tuple[str, ...], parts: IntArray, sorts: bool) -> _Move:
    def apply(values: FloatArray, change: np.ndarray) -> FloatArray:
        own, change, moved = values[:, parts], change[..., None], np.empty_like(values)
        moved[:, parts] = np.take_along_axis(own, change, axis=1) if sorts else own * change
        return moved

    return _Move(names, apply)


def _relabelled(classes: FloatArray, order: IntArray) -> FloatArray:
    positions = np.nan_to_num(classes - 1).astype(np.intp).clip(0, order.shape[1] - 1)
    return np.take_along_axis(order.argsort(), positions, axis=1) + classes - positions


def _complemented(no_change: IntArray, values: FloatArray, change: IntArray) -> FloatArray:
    return np.where(change[:, :1] == no_change[0], values, 1 - values)


def _joined(values: Values, names: tuple[str, ...]) -> FloatArray:
    return values[names[0]] if len(names) == 1 else np.hstack([values[name] for name in names])
