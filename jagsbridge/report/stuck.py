"""Find discrete parameters that never move, though the model lets them. A constant has no R-hat."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy.special import expit

from jagsbridge.arrays import BoolArray, Cells, FloatArray, IntArray, Values
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.posterior.draws import Sample

# A value that should have had this many of the draws is not missed by chance.
_EXPECTED_DRAWS = 20
# The search changes a draw by at most this many steps of 1, and evaluates so many numbers for each step.
_MOST_STEPS = 8
_NUMBERS_PER_STEP = 100_000
_CHECKED_DRAWS = 15


def stuck_cell(sample: Sample, mirrored: Collection[str]) -> tuple[str, int] | None:
    """Return a cell that has one value in each chain, though another is probable, or None.

    The chains may differ in the `mirrored` variables, whose labels are arbitrary.
    """
    graph = sample.graph
    names = (plate.name for plate in graph.parameters if plate.distribution.discrete)
    cells = {name: graph.parameter_cells[name] for name in names}
    places = []
    is_constant = []
    for name, own in cells.items():
        draws = sample.variables[name].of(own)
        is_still = (draws.min(axis=1) == draws.max(axis=1)).all(axis=0)
        differs = is_still & (draws[:, 0] != draws[0, 0]).any(axis=0)
        if differs.any() and name not in mirrored:
            return name, own[differs][0]
        places += [(name, cell) for cell in own.tolist()]
        is_constant += (is_still & ~differs).tolist()
    moved = _movable_cell(sample, cells, np.array(is_constant)) if any(is_constant) else None
    return None if moved is None else places[moved]


def _movable_cell(sample: Sample, cells: Cells, is_constant: BoolArray) -> int | None:
    """Return the position among `cells` of a constant one whose other value the draws should have shown."""
    graph = sample.graph
    point = sample.values(np.linspace(0, len(sample) - 1, _CHECKED_DRAWS).astype(np.intp))
    last = {name: values[-1:] for name, values in point.items()}
    for change in _possible_changes(graph, last, cells, np.flatnonzero(is_constant)):
        # A change that suits one draw may suit no other.
        before = graph.log_densities(point).sum(axis=0)
        after = graph.log_densities(_changed(point, cells, change)).sum(axis=0)
        if len(sample) * np.median(expit(after - before)) > _EXPECTED_DRAWS:
            return int(np.flatnonzero(change[0] * is_constant)[0])
    return None


def _possible_changes(graph: Graph, point: Values, cells: Cells, constant: IntArray) -> Iterator[IntArray]:
    """Yield, for 1 step, 2 steps and so on, the likeliest change to the cells that moves a constant one.

    A sum lets no cell move alone, so a step to an impossible point is followed by those that mend it.
    This is a beam search. Each row of `changes` is one path, with what it has added to each discrete cell.
    """
    n_cells = sum(map(len, cells.values()))
    width = max(2, _NUMBERS_PER_STEP // sum(plate.target.size for plate in graph.plates))
    changes = np.zeros((1, n_cells), dtype=np.intp)
    movable = constant
    earlier_gaps = None
    for _ in range(_MOST_STEPS):
        changes, origins, is_progress = _one_step_further(changes, movable, width)
        densities, gaps = _densities_and_gaps(graph, _changed(point, cells, changes), len(changes))
        if earlier_gaps is not None:
            is_progress &= (gaps < earlier_gaps[origins]).any(axis=1)
        if (is_progress & np.isfinite(densities)).any():
            yield changes[[np.where(is_progress, densities, -np.inf).argmax()]]
        # The paths that are still impossible go on, each once, and those nearest to being possible first.
        impossible = np.flatnonzero(is_progress & gaps.any(axis=1))
        distinct = {changes[row].tobytes(): row for row in impossible}
        if not (rows := sorted(distinct.values(), key=gaps.sum(axis=1).item)):
            return
        changes = changes[rows]
        earlier_gaps = gaps[rows]
        movable = np.arange(n_cells)


def _one_step_further(
    changes: IntArray, movable: IntArray, width: int
) -> tuple[IntArray, IntArray, BoolArray]:
    """Return up to `width` paths with a step more, the row that each came from, and whether it is longer."""
    movable = movable[:: 1 + 2 * len(movable) // (width + 1)]
    rows = np.arange(min(width, 2 * len(movable) * len(changes)))
    origins, at, is_up = np.unravel_index(rows, (len(changes), len(movable), 2))
    steps = 2 * is_up - 1
    further = changes[origins]
    further[rows, movable[at]] += steps
    return further, origins, further[rows, movable[at]] * steps > 0


def _changed(point: Values, cells: Cells, changes: IntArray) -> Values:
    """Return the point with the changes, as (1 or draws, discrete cells), added."""
    moved = dict(point)
    start = 0
    for name, own in cells.items():
        change = np.zeros((len(changes), point[name].shape[1]))
        change[:, own] = changes[:, start : start + len(own)]
        moved[name] = point[name] + change
        start += len(own)
    return moved


def _densities_and_gaps(graph: Graph, point: Values, n_draws: int) -> tuple[FloatArray, FloatArray]:
    """Return each draw's log density, and how far each stochastic instance is from being possible."""
    plates = [*graph.parameters, *graph.observed]
    values = graph.complete(point, inputs_to(plates))
    total = np.zeros(n_draws)
    gaps = []
    for plate in plates:
        scope = graph.scope(plate, values)
        density = np.broadcast_to(scope.log_density(), (n_draws, plate.size))
        gap = np.fmax(plate.distribution.gap(scope.outcome(), *scope.parameters()), 1)
        gaps.append(np.where(np.isfinite(density), 0, gap))
        total += np.where(np.isfinite(density), density, -np.inf).sum(axis=1)
    return total, np.hstack(gaps)
