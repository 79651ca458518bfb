"""Find sign switching and label switching: changes to the draws that leave the model's density as it was.

Chains in mirror images of one mode agree on all that the data can tell. Folding takes every draw to the
same image, as `abs` and `sort` do, where the usual diagnostics show whether the chains differ in more.

A component is a set of cells that share one sign or one label, such as a column of loadings or a mixture's
class. A switch is an array of (draws, components): their signs, or the order in which to take them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, compress, islice

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.memory import has_room
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.report.diagnostics import rough_ess
from jagsbridge.structure.dependencies import parent_names
from jagsbridge.structure.latent import continuous_variables

# The screen gives a node with an R-hat of 1.01 about half of this.
DOUBTFUL_ESS = 1000
# A symmetry must hold at this many draws of each chain.
_CHECKED_PER_CHAIN = 10
_DRAWS_FOR_IMAGES = 200
_MOST_TRIES = 60
_MOST_LABELS = 50
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class _Move:
    """How a variable, or a pair of them side by side, changes under a switch."""

    names: tuple[str, ...]
    function: Callable[[FloatArray, IntArray], FloatArray]

    def apply(self, values: Values, switch: IntArray) -> Values:
        moved = self.function(_side_by_side(values, self.names), switch)
        return dict(zip(self.names, np.hsplit(moved, len(self.names)), strict=True))


@dataclass(frozen=True, eq=False)
class _Fold:
    """Moves that make the key cells of the first one positive or, if it `sorts`, put them in order."""

    moves: tuple[_Move, ...]
    # For each component, the cell that decides its sign or its place.
    keys: IntArray
    # The components that take part.
    chosen: IntArray
    sorts: bool
    # Make them negative, or put them in falling order.
    is_reversed: bool = False

    @property
    def no_switch(self) -> IntArray:
        return np.arange(len(self.keys)) if self.sorts else np.ones_like(self.keys)

    def switch(self, values: Values) -> IntArray:
        """Return the switch that folds each draw."""
        keys = _side_by_side(values, self.moves[0].names)[:, self.keys[self.chosen]]
        keys = -keys if self.is_reversed else keys
        switch = np.tile(self.no_switch, (len(keys), 1))
        switch[:, self.chosen] = self.chosen[keys.argsort()] if self.sorts else np.where(keys < 0, -1, 1)
        return switch

    def apply(self, values: Values, graph: Graph) -> Values:
        """Return the folded draws. Cells that the data give stay as they are."""
        switch = self.switch(values)
        values = dict(values)
        for move in self.moves:
            if move.names[0] in values:
                for name, moved in move.apply(values, switch).items():
                    values[name] = np.where(np.isnan(graph.known[name]), moved, graph.known[name])
        return values


@dataclass(frozen=True, eq=False)
class Folded:
    # The continuous parameters.
    variables: dict[str, CellDraws]
    # Every parameter at some draws that folding changes, as they were and as they are now.
    before: Values
    after: Values
    switches_labels: bool
    switches_signs: bool


def folded(sample: Sample) -> Folded | None:
    """Return the draws in one mirror image, or None if no symmetry explains why a parameter mixes poorly."""
    graph = sample.graph
    shape = (sample.n_chains, len(sample.draws), -1)
    names = continuous_variables(graph)
    if not has_room(8 * len(sample) * sum(graph.known[name].size for name in names)):
        return None
    draws = replace(sample, variables={name: sample.variables[name] for name in names}).values(slice(None))
    folds: list[_Fold] = []
    checked: list[int] = []

    def folded_at(rows: IntArray) -> Values:
        values = sample.values(rows)
        for fold in folds:
            values = fold.apply(values, graph)
        return values

    # Signs may show only once labels are in order, and labels once signs are.
    for _ in range(2):
        for fold in _helpful_folds(graph, draws, shape):
            switched = np.flatnonzero((fold.switch(draws) != fold.no_switch).any(axis=1))
            rows = switched[:: max(1, len(switched) // (_CHECKED_PER_CHAIN * sample.n_chains))]
            if symmetry := _as_symmetry(fold, graph, folded_at(rows)):
                # In place, so that the remaining folds are judged on the folded draws.
                draws.update(symmetry.apply(draws, graph))
                folds.append(symmetry)
                checked += rows.tolist()
        if not folds:
            return None
    cells = graph.parameter_cells
    variables = {name: CellDraws(cells[name], draws[name][:, cells[name]].reshape(shape)) for name in names}
    rows = np.array(checked)
    kinds = {fold.sorts for fold in folds}
    return Folded(variables, sample.values(rows), folded_at(rows), True in kinds, False in kinds)


@np.errstate(all="ignore")
def with_unvisited_image(sample: Sample) -> list[str]:
    """Return the variables of a symmetry that takes the draws where none of them is, or an empty list."""
    graph = sample.graph
    names = continuous_variables(graph)
    draws = sample.thinned_to(_DRAWS_FOR_IMAGES).values(slice(None))
    point = {name: values[:: len(values) // 3] for name, values in draws.items()}
    for sorts in (False, True):
        for own, components in _splits(graph, names, sorts):
            values = _side_by_side(draws, own)
            keys = _key_cells(values, components, sorts)
            means = np.nan_to_num(values[:, keys].mean(axis=0))
            # The components that are least likely to have switched.
            ends = np.unique([means.argmin(), means.argmax()] if sorts else np.abs(means).argmax())
            fold = _Fold((_component_move(own, components, sorts),), keys, ends, sorts)
            if np.ptp(switches := fold.switch(draws), axis=0).any():
                continue
            fold = replace(fold, is_reversed=bool((switches == fold.no_switch).all()))
            if symmetry := _as_symmetry(fold, graph, point):
                # A variable that is its own partner may only have undone the move.
                image = symmetry.apply(point, graph)
                cells = graph.parameter_cells
                if any((image[name] != point[name])[:, cells[name]].any() for name in own):
                    return list(own)
    return []


def _helpful_folds(graph: Graph, draws: Values, shape: tuple[int, ...]) -> Iterator[_Fold]:
    """Yield the folds of one variable or pair that would at least double its ESS, symmetries or not."""

    def ess(values: FloatArray) -> FloatArray:
        return rough_ess(values.reshape(shape))

    poor = [name for name, values in draws.items() if ess(values).min() < DOUBTFUL_ESS]
    for sorts in (False, True):
        for names, components in _splits(graph, poor, sorts):
            values = _side_by_side(draws, names)
            keys = _key_cells(values, components, sorts)
            doubtful = np.flatnonzero(ess(values[:, keys]) < DOUBTFUL_ESS)
            if not len(doubtful):
                continue
            every = np.arange(len(keys))
            for chosen in (every, doubtful) if len(doubtful) < len(every) else (every,):
                before = _side_by_side(draws, names)[:, keys[chosen]]
                after = np.sort(before) if sorts else np.abs(before)
                if ess(after).min() > 2 * ess(before).min():
                    yield _Fold((_component_move(names, components, sorts),), keys, chosen, sorts)


def _key_cells(values: FloatArray, components: IntArray, sorts: bool) -> IntArray:
    """Return each component's cell that tells the images apart best: furthest from the others, or from 0."""
    if sorts:
        distances = np.nan_to_num(values[:, components].std(axis=1).mean(axis=0))
        return components[:, distances.argmax()]
    sizes = np.nan_to_num(np.abs(values).mean(axis=0))
    return components[range(len(components)), sizes[components].argmax(axis=1)]


def _splits(graph: Graph, names: Sequence[str], sorts: bool) -> Iterator[tuple[tuple[str, ...], IntArray]]:
    """Yield each way to split a variable, or a pair of like ones, into cells of (components, members)."""
    for name in names:
        cells = np.arange(graph.known[name].size).reshape(graph.shapes[name])
        by_axis = [cells.swapaxes(0, axis).reshape(length, -1) for axis, length in enumerate(cells.shape)]
        if sorts:
            splits = [components for components in by_axis if 1 < len(components) <= _MOST_LABELS]
        else:
            by_cell = [cells.reshape(-1, 1)] if cells.ndim > 1 else []
            splits = [*by_cell, *by_axis, cells.reshape(1, -1)]
        yield from (((name,), components) for components in splits)
    if sorts:
        kinds = {plate.name: (plate.family, graph.shapes[plate.name]) for plate in graph.parameters}
        for first, second in combinations(names, 2):
            if kinds[first] == kinds[second]:
                yield (first, second), np.arange(2 * graph.known[first].size).reshape(2, -1)


def _as_symmetry(start: _Fold, graph: Graph, point: Values) -> _Fold | None:
    """Return the fold with the fewest further moves that leaves the point's densities unchanged, or None."""
    # Densities of one family may trade places, so only their total need stay the same.
    by_family: dict[tuple[str, bool], list[Plate]] = {}
    for plate in (*graph.parameters, *graph.observed):
        by_family.setdefault((plate.family, plate in graph.observed), []).append(plate)
    groups = list(by_family.values())
    before = graph.log_densities(point, groups)
    if not np.isfinite(before).all():
        return None
    moves = _partner_moves(start, graph)
    involved = [parent_names(graph, inputs_to(group)) | {plate.name for plate in group} for group in groups]
    moves_by_group = [[move for move in moves if names.intersection(move.names)] for names in involved]
    # A breadth-first search: the queue grows while it is read.
    queue = [start]
    seen = set()
    for fold in islice(queue, _MOST_TRIES):
        after = graph.log_densities(fold.apply(point, graph), groups)
        is_changed = ~np.isclose(after, before, _ROUNDING, _ROUNDING).all(axis=1)
        if not is_changed.any():
            return fold
        # Any density that has changed must be restored, so the one with the fewest ways is enough.
        for move in min(compress(moves_by_group, is_changed), key=len):
            if move not in fold.moves and (together := frozenset((*fold.moves, move))) not in seen:
                seen.add(together)
                queue.append(replace(fold, moves=(*fold.moves, move)))
    return None


def _partner_moves(fold: _Fold, graph: Graph) -> list[_Move]:
    """Return the moves of other variables that may go with a fold's first move."""
    first = fold.moves[0].names
    # A table of transitions has labels on both axes, so it may be its own partner.
    names = [name for name in graph.parameter_cells if name not in first or len(graph.shapes[name]) > 1]
    splits = _splits(graph, names, fold.sorts)
    moves = [_component_move(own, parts, fold.sorts) for own, parts in splits if len(parts) == len(fold.keys)]
    has_two_images = len(fold.keys) == (2 if fold.sorts else 1)
    for name, family in dict.fromkeys((plate.name, plate.family) for plate in graph.parameters):
        if family == "dcat" and fold.sorts:
            moves.append(_Move((name,), _relabel))
        elif family in ("dbern", "dbin", "dbeta", "dunif") and has_two_images:
            moves.append(_Move((name,), partial(_complement, fold.no_switch)))
    return moves


def _component_move(names: tuple[str, ...], components: IntArray, sorts: bool) -> _Move:
    """Return the move that reorders the components, or changes their signs."""

    def function(values: FloatArray, switch: IntArray) -> FloatArray:
        own = values[:, components]
        moved = np.empty_like(values)
        moved[:, components] = (
            np.take_along_axis(own, switch[..., None], 1) if sorts else own * switch[..., None]
        )
        return moved

    return _Move(names, function)


def _relabel(classes: FloatArray, order: IntArray) -> FloatArray:
    positions = np.nan_to_num(classes - 1).astype(np.intp).clip(0, order.shape[1] - 1)
    return np.take_along_axis(order.argsort(), positions, axis=1) + classes - positions


def _complement(no_switch: IntArray, values: FloatArray, switch: IntArray) -> FloatArray:
    return np.where(switch[:, :1] == no_switch[0], values, 1 - values)


def _side_by_side(values: Values, names: tuple[str, ...]) -> FloatArray:
    return values[names[0]] if len(names) == 1 else np.hstack([values[name] for name in names])
