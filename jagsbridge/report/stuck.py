"""Discrete parameters that never move, though the model lets them. A constant has no R-hat to show it."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy.special import expit

from jagsbridge.arrays import Cells, FloatArray, IntArray, Values
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.posterior.draws import Sample

# A value that should have had this many of the draws is not missed by chance.
_EXPECTED_DRAWS = 20
# The search changes a draw by at most this many steps of 1, and evaluates so many numbers for each.
_MOST_STEPS, _NUMBERS_PER_STEP = 8, 100_000
_CHECKED_DRAWS = 15


def stuck_cell(sample: Sample, mirrored: Collection[str]) -> tuple[str, int] | None:
    """A cell that has one value in each chain, though another is probable; None if none is found.

    The chains may differ in the `mirrored` variables, whose labels are arbitrary.
    """
    graph = sample.graph
    names = (plate.name for plate in graph.parameters if plate.distribution.discrete)
    cells = {name: graph.parameter_cells[name] for name in names}
    places, is_constant = [], []
    for name, own in cells.items():
        draws = sample.variables[name].of(own)
        is_still = (draws.min(axis=1) == draws.max(axis=1)).all(axis=0)
        differs = is_still & (draws[:, 0] != draws[0, 0]).any(axis=0)
        if differs.any() and name not in mirrored:
            return name, own[differs][0]
        places += [(name, cell) for cell in own.tolist()]
        is_constant += (is_still & ~differs).tolist()
    if not any(is_constant):
        return None
    point = sample.values(np.linspace(0, len(sample) - 1, _CHECKED_DRAWS).astype(np.intp))
    last = {name: values[-1:] for name, values in point.items()}
    for steps in _possible_steps(graph, last, cells, np.flatnonzero(is_constant)):
        # Steps that suit one draw may suit no other.
        after, before = (
            graph.log_densities(_stepped(point, cells, own)).sum(0) for own in (steps, 0 * steps)
        )
        if len(sample) * np.median(expit(after - before)) > _EXPECTED_DRAWS:
            return places[np.flatnonzero(steps[0] * is_constant)[0]]
    return None


def _possible_steps(graph: Graph, point: Values, cells: Cells, constant: IntArray) -> Iterator[IntArray]:
    """For each number of steps, the likeliest change to the discrete cells that moves a constant one.

    A sum lets no cell move alone, so a step to an impossible point is followed by those that mend it.
    """
    n_cells = sum(map(len, cells.values()))
    most = max(2, _NUMBERS_PER_STEP // sum(plate.target.size for plate in graph.plates))
    paths, gaps, movable = np.zeros((1, n_cells), dtype=np.intp), None, constant
    for _ in range(_MOST_STEPS):
        movable = movable[:: 1 + 2 * len(movable) // (most + 1)]
        tries = np.arange(min(most, 2 * len(movable) * len(paths)))
        origin, at, is_up = np.unravel_index(tries, (len(paths), len(movable), 2))
        paths = paths[origin]
        paths[tries, movable[at]] += 2 * is_up - 1
        earlier, (densities, gaps) = gaps, _judged(graph, _stepped(point, cells, paths), len(paths))
        goes_on = paths[tries, movable[at]] * (2 * is_up - 1) > 0
        if earlier is not None:
            goes_on &= (gaps < earlier[origin]).any(axis=1)
        if (goes_on & np.isfinite(densities)).any():
            yield paths[[np.where(goes_on, densities, -np.inf).argmax()]]
        rows = np.flatnonzero(goes_on & gaps.any(axis=1))
        rows = np.array([*{paths[row].tobytes(): row for row in rows}.values()], dtype=np.intp)
        if not len(rows):
            return
        rows = rows[gaps[rows].sum(axis=1).argsort(kind="stable")]
        paths, gaps, movable = paths[rows], gaps[rows], np.arange(n_cells)


def _stepped(point: Values, cells: Cells, steps: IntArray) -> Values:
    """The point with the steps, as (1 or draws, discrete cells), added."""
    moved, start = dict(point), 0
    for name, own in cells.items():
        change = np.zeros((len(steps), point[name].shape[1]))
        change[:, own] = steps[:, start : start + len(own)]
        moved[name], start = point[name] + change, start + len(own)
    return moved


def _judged(graph: Graph, point: Values, n_draws: int) -> tuple[FloatArray, FloatArray]:
    """Each draw's log density, and how far each stochastic instance is from being possible."""
    plates = [*graph.parameters, *graph.observed]
    values, total, gaps = graph.complete(point, inputs_to(plates)), np.zeros(n_draws), []
    for plate in plates:
        scope = graph.scope(plate, values)
        density = np.broadcast_to(scope.log_density(), (n_draws, plate.size))
        gap = np.fmax(plate.distribution.gap(scope.outcome(), *scope.parameters()), 1)
        gaps.append(np.where(np.isfinite(density), 0, gap))
        total += np.where(np.isfinite(density), density, -np.inf).sum(axis=1)
    return total, np.hstack(gaps)
