"""Find the counts whose full conditional has a valley between two modes, where JAGS's slice sampler errs.

It doubles its interval until it has tried both ends, but accepts as if it had stopped once both lay outside
the slice. That does no harm if the slice is in one piece, and otherwise its moves are not reversible.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.plan.samplers.children import Children
from jagsbridge.plan.samplers.table import sliced_counts
from jagsbridge.posterior.draws import CellDraws
from jagsbridge.structure.dependencies import densities_with, largest_among_children, largest_among_parents

# A count is tried at this many quantiles of its draws, and at as many evenly spaced values.
_STEPS = 10
# The quantiles come from about this many draws of each chain.
_DRAWS_PER_CHAIN = 500
# Its conditional is examined at as many draws as make this many densities, within limits.
_DENSITIES = 200_000
_FEWEST_DRAWS = 2
_MOST_DRAWS = 8
# If a variable's cells share so many children that they make more groups than this, the rest are left out.
_MOST_GROUPS = 50
# The mass that would fill a conditional's valleys, as a share of its own. The bias is a small part of that.
_LARGEST_VALLEY = 0.01


def count_with_valley(
    graph: Graph, names: Collection[str], point: Values, draws: Mapping[str, CellDraws]
) -> tuple[Plate, int] | None:
    """Return the plate and cell of a sliced count that has two modes at one of the point's draws, or None."""
    # JAGS draws a node that no data depend on from its prior, so it is in no conditional.
    graph = replace(graph, anchors={}) if graph.anchors else graph
    is_sliced = sliced_counts(Children(graph))
    for name in sorted(is_sliced.keys() & point.keys() & set(names)):
        grid = _grid(point[name], draws.get(name))
        plates = densities_with(graph, name, [*graph.parameters, *graph.observed])
        size = len(grid) * sum(plate.target.size for plate in plates)
        n_draws = np.clip(_DENSITIES // size, _FEWEST_DRAWS, _MOST_DRAWS)
        some = {key: values[:n_draws] for key, values in point.items()}
        wide = np.flatnonzero(is_sliced[name] & (np.ptp(grid, axis=0) > 1))
        for cells, owners in _unrelated_groups(graph, name, wide, plates):
            log_density = _conditionals(graph, some, name, cells, grid[:, cells], plates, owners)
            shares = _valley_shares(grid[:, cells], log_density)
            if shares.max() > _LARGEST_VALLEY:
                cell = int(cells[shares.argmax()])
                flagged = graph.masks()
                flagged[name][cell] = True
                return select(graph.parameters, flagged)[0], cell
    return None


def _grid(few: FloatArray, recorded: CellDraws | None) -> FloatArray:
    """Return rising whole numbers across each cell's draws, as (values, cells)."""

    def across(draws: FloatArray) -> FloatArray:
        quantiles = np.quantile(draws, np.linspace(0, 1, _STEPS), axis=0, method="nearest")
        even = np.linspace(quantiles[0], quantiles[-1], _STEPS + 2)[1:-1]
        return np.sort(np.vstack([quantiles, np.rint(even)]), axis=0)

    grid = across(few)
    if recorded and recorded.draws.size:
        step = max(1, recorded.draws.shape[1] // _DRAWS_PER_CHAIN)
        grid[:, recorded.cells] = across(recorded.draws[:, ::step].reshape(-1, len(recorded.cells)))
    return grid


def _unrelated_groups(
    graph: Graph, name: str, cells: IntArray, plates: list[Plate]
) -> Iterator[tuple[IntArray, list[IntArray]]]:
    """Yield groups of cells that share no density, and each instance's place in the group, or -1.

    Luby's method: the cells are ranked at random, and those that outrank all their neighbours make a group.
    """
    rng = np.random.default_rng(0)
    for _ in range(_MOST_GROUPS):
        if not cells.size:
            return
        cells = rng.permutation(cells)
        ranks = np.zeros(graph.known[name].size)
        ranks[cells] = np.arange(1, cells.size + 1)
        highest = largest_among_parents(graph, name, ranks, plates)
        is_chosen = largest_among_children(graph, plates, highest)[name][cells] == ranks[cells]
        places = np.append(-1, np.where(is_chosen, is_chosen.cumsum() - 1, -1))
        yield cells[is_chosen], [places[rank.astype(np.intp)] for rank in highest]
        cells = cells[~is_chosen]


@np.errstate(all="ignore")
def _conditionals(
    graph: Graph,
    point: Values,
    name: str,
    cells: IntArray,
    grid: FloatArray,
    plates: list[Plate],
    owners: list[IntArray],
) -> FloatArray:
    """Return each cell's log full conditional along its grid, as (draws, values, cells)."""
    n_draws = len(point[name])
    wanted = inputs_to(plates)
    at_draw, at_value = np.divmod(np.arange(n_draws * len(grid)), len(grid))
    total = np.zeros((len(at_draw), len(cells)))
    for rows in graph.batches(len(total), wanted | {plate.name for plate in plates}):
        moved = {key: values[at_draw[rows]] for key, values in point.items()}
        moved[name][:, cells] = grid[at_value[rows]]
        values = graph.complete(moved, wanted)
        for plate, owner in zip(plates, owners, strict=True):
            if (is_owned := owner >= 0).any():
                density = graph.scope(plate.take(is_owned), values).log_density()
                np.add.at(total[rows], (slice(None), owner[is_owned]), density)
    return np.where(np.isfinite(total), total, -np.inf).reshape(n_draws, len(grid), len(cells))


@np.errstate(all="ignore")
def _valley_shares(grid: FloatArray, log_density: FloatArray) -> FloatArray:
    """Return, for each cell, the largest mass that would fill a conditional's valleys, as a share of it."""
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    from_left = np.maximum.accumulate(density, axis=1)
    from_right = np.maximum.accumulate(density[:, ::-1], axis=1)[:, ::-1]
    widths = np.gradient(grid, axis=0)
    filling = ((np.minimum(from_left, from_right) - density) * widths).sum(axis=1)
    return np.asarray(np.nan_to_num(filling / (density * widths).sum(axis=1)).max(axis=0))
