"""Work out, from the draws of a plan's outputs, what JAGS did not record: states, kept nodes and deviance."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import ChainValues, FloatArray, IntArray, Values
from jagsbridge.engine.progress import new_bar
from jagsbridge.engine.workers import usable_cores
from jagsbridge.errors import warn
from jagsbridge.model.checks.structure import has_gaps
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Selection
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.run.contents import Contents
from jagsbridge.run.monitors import Recorded

# A batch may take some hundreds of megabytes, and memory's speed soon sets the limit.
_MOST_THREADS = 4
# Drawing states takes some milliseconds for a batch, however few draws it has.
_LEAST_RECOVERED = 12
# A draw that overflows is held as this.
_LARGEST = np.finfo(float).max


@dataclass(frozen=True, eq=False)
class Draws:
    kept: ChainValues
    selections: dict[str, Selection]
    deviance: FloatArray | None
    unkept: dict[str, CellDraws]


def worked_out(
    contents: Contents,
    plan: Plan,
    recorded: Recorded,
    rng: Generator,
    may_compute: bool,
    progress: bool | None,
) -> Draws:
    """In one pass over the draws. Unless it `may_compute`, all but the parameters are left as NaN."""
    graph, selections = contents.model.graph_for("Keeping"), contents.selections
    sample = Sample(graph, recorded.n_chains, range(recorded.n_draws), recorded.dense)
    kept, computed = _kept(contents, recorded)
    unkept, recovered = _unkept(contents, recorded)
    lacks_deviance = contents.has_deviance and recorded.deviance is None
    deviance = np.full((recorded.n_chains, recorded.n_draws), np.nan)
    wanted = {*computed, *recovered, *(inputs_to(graph.observed) if lacks_deviance else ())}

    def fill(rows: slice, rng: Generator) -> int:
        chains, draws = np.divmod(np.arange(rows.start, rows.stop), recorded.n_draws)
        values = graph.known | plan.recover(sample.values(rows), rng)
        _hold(values, {name: unkept[name] for name in recovered}, chains, draws, recorded.thinned)
        if may_compute:
            values = graph.simulate(values, rng, len(draws), wanted)
        if may_compute and lacks_deviance:
            deviance[chains, draws] = graph.deviance(values)
        for name in computed:
            cells = slice(None) if selections[name].is_whole else selections[name].cells
            kept[name].reshape(len(sample), -1)[rows] = values[name][:, cells]
        return len(draws)

    if wanted:
        least = _LEAST_RECOVERED if plan.recoveries else 1
        _in_threads(
            fill, list(graph.batches(len(sample), wanted, simulating=True, least=least)), rng, progress
        )
    if may_compute:
        for name in computed:
            _warn_if_unusable(contents.model, name, selections[name], kept[name])
    if recorded.deviance is not None:
        deviance[:] = recorded.deviance
    return Draws(kept, selections, deviance if contents.has_deviance else None, unkept)


def _in_threads(
    fill: Callable[[slice, Generator], int], batches: list[slice], rng: Generator, progress: bool | None
) -> None:
    """NumPy lets other threads run. Each batch has its own stream, so their order does not matter."""
    pool, streams = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)), rng.spawn(len(batches))
    try:
        with new_bar(progress, batches[-1].stop, "Computing") as bar:
            # The first batch works out what all of them share.
            bar.update(fill(batches[0], streams[0]))
            for n_draws in pool.map(fill, batches[1:], streams[1:]):
                bar.update(n_draws)
    finally:
        pool.shutdown(cancel_futures=True)


def _kept(contents: Contents, recorded: Recorded) -> tuple[ChainValues, list[str]]:
    """The kept nodes' draws, and the names of those that are still to be filled in."""
    kept: ChainValues = {}
    missing = []
    for name, selection in contents.selections.items():
        found = recorded.dense.get(name)
        if found and np.array_equal(found.cells, selection.cells):
            kept[name] = found.draws
        else:
            kept[name] = np.empty((recorded.n_chains, recorded.n_draws, selection.wanted.size))
            missing.append(name)
    return kept, missing


def _unkept(contents: Contents, recorded: Recorded) -> tuple[dict[str, CellDraws], list[str]]:
    """The same for the unkept parameters."""
    unkept, missing = {}, []
    for name, cells in contents.unkept.items():
        if (found := recorded.outputs.get(name)) and np.isin(cells, found.cells).all():
            draws = np.ascontiguousarray(found.of(cells), contents.unkept_types[name])
        else:
            n_draws = len(range(recorded.n_draws)[recorded.thinned])
            draws = np.empty((recorded.n_chains, n_draws, len(cells)), contents.unkept_types[name])
            missing.append(name)
        unkept[name] = CellDraws(cells, draws)
    return unkept, missing


def _hold(
    values: Values, unkept: dict[str, CellDraws], chains: IntArray, draws: IntArray, thinned: slice
) -> None:
    """Store those of a batch's draws that the unkept parameters are thinned to."""
    positions, remainders = np.divmod(draws - thinned.start, thinned.step)
    is_held = remainders == 0
    for name, found in unkept.items():
        found.draws[chains[is_held], positions[is_held]] = values[name][is_held].take(found.cells, axis=1)


def _warn_if_unusable(model: Model, name: str, selection: Selection, draws: FloatArray) -> None:
    """JAGS would have stopped at such a draw. Afterwards, the rest of the run is worth keeping."""
    highest = draws.max(axis=(0, 1))
    is_unusable = np.isnan(highest) | (highest == _LARGEST)
    if is_unusable.any() and has_gaps(model):
        # A node that reads a gap in the data is rightly NaN at every draw.
        is_unusable &= ~np.isnan(draws).all(axis=(0, 1))
    if not is_unusable.any():
        return
    for plate in (plate for plate in model.graph_for("Keeping").plates if plate.name == name):
        if (found := np.flatnonzero(is_unusable & np.isin(selection.cells, plate.target))).size:
            own, place = draws[..., found[0]], model.within(name, selection.cells[found[0]])
            warn(
                f"{model.at(plate)}: {name} is undefined{place} in {np.isnan(own).mean():.1%} of the draws, "
                "and is NaN there. An argument left its range, as a negative number does in `log`. Guard it "
                "with `max` or `ifelse`, or change the priors."
                if np.isnan(own).any()
                else f"{model.at(plate)}: {name} is too large for a float{place} in "
                f"{(own == _LARGEST).mean():.1%} of the draws, and is {_LARGEST:.1e} there, so use its "
                "median and not its mean. Little but the priors limits it, as when every time is censored. "
                "Give its parameters priors that rule such values out."
            )
            return
