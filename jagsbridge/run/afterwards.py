"""Compute what JAGS did not record from the draws that it did: states, monitored nodes and deviance."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import ChainValues, FloatArray, IntArray
from jagsbridge.engine.progress import new_bar
from jagsbridge.engine.workers import usable_cores
from jagsbridge.errors import warn
from jagsbridge.memory import allocate
from jagsbridge.model.checks.structure import has_gaps
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Selection
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.run.contents import Contents
from jagsbridge.run.monitors import Recorded
from jagsbridge.run.sampling import Sampling

# A batch may take some hundreds of megabytes, and memory's speed soon sets the limit.
_MOST_THREADS = 4
# Drawing states takes some milliseconds for a batch, however few draws it has.
_LEAST_RECOVERED = 12
# A draw that overflows is held as this.
_LARGEST = np.finfo(float).max


@dataclass(frozen=True, eq=False)
class Draws:
    monitored: ChainValues
    selections: dict[str, Selection]
    deviance: FloatArray | None
    unmonitored: dict[str, CellDraws]


def _direct_draws(contents: Contents, recorded: Recorded) -> tuple[Draws, list[tuple[str, CellDraws]]]:
    """Return the fit's draws with all that JAGS recorded in place, and the arrays that are still to fill."""
    shape = (recorded.n_chains, recorded.n_draws)
    unfilled = []

    def as_recorded(name: str, cells: IntArray) -> FloatArray | None:
        found = recorded.variables.get(name)
        return found.of(cells) if found and np.isin(cells, found.cells).all() else None

    monitored = {}
    for name, selection in contents.selections.items():
        if (draws := as_recorded(name, selection.cells)) is None:
            draws = np.empty((*shape, len(selection.cells)))
            unfilled.append((name, CellDraws(selection.cells, draws)))
        monitored[name] = draws
    unmonitored = {}
    for name, cells in contents.unmonitored.items():
        draws = as_recorded(name, cells)
        if draws is None or draws.dtype != contents.unmonitored_types[name]:
            draws = allocate((*shape, len(cells)), contents.unmonitored_types[name])
            unfilled.append((name, CellDraws(cells, draws)))
        unmonitored[name] = CellDraws(cells, draws)
    deviance = np.full(shape, np.nan) if contents.has_deviance else None
    if recorded.deviance is not None:
        deviance = recorded.deviance.copy()
    return Draws(monitored, contents.selections, deviance, unmonitored), unfilled


def completed_draws(
    sampling: Sampling, plan: Plan, recorded: Recorded, rng: Generator, may_compute: bool
) -> Draws:
    """Return all the fit's draws, in one pass. Without `may_compute`, only the parameters are not NaN."""
    contents = sampling.contents
    graph = contents.model.graph_for("Monitoring")
    sample = Sample(graph, recorded.n_chains, range(recorded.n_draws), recorded.variables)
    draws, unfilled = _direct_draws(contents, recorded)
    wanted = {name for name, _ in unfilled}
    if contents.has_deviance and recorded.deviance is None:
        wanted |= inputs_to(graph.observed)

    def fill(rows: slice, rng: Generator) -> int:
        n_draws = rows.stop - rows.start
        values = graph.known | plan.recover(sample.values(rows), rng)
        if may_compute:
            values = graph.simulate(values, rng, n_draws, wanted)
            if draws.deviance is not None and recorded.deviance is None:
                draws.deviance.reshape(-1)[rows] = graph.deviance(values)
        for name, target in unfilled:
            target.draws.reshape(len(sample), -1)[rows] = values[name].take(target.cells, axis=1)
        return n_draws

    if wanted:
        batches = sample.batch_rows(wanted, simulating=True, least=_LEAST_RECOVERED if plan.recoveries else 1)
        _in_threads(fill, batches, rng, sampling.resources.progress)
    for name, target in unfilled:
        if may_compute and target.draws is draws.monitored.get(name):
            _warn_if_unusable(contents.model, name, target)
    return draws


def _in_threads(
    fill: Callable[[slice, Generator], int], batches: list[slice], rng: Generator, progress: bool | None
) -> None:
    """Call `fill` for each batch, in threads. Each has its own random stream, so any order will do."""
    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
    streams = rng.spawn(len(batches))
    try:
        with new_bar(progress, batches[-1].stop, "Computing") as bar:
            # The first batch works out what all of them share.
            bar.update(fill(batches[0], streams[0]))
            for n_draws in pool.map(fill, batches[1:], streams[1:]):
                bar.update(n_draws)
    finally:
        pool.shutdown(cancel_futures=True)


def _warn_if_unusable(model: Model, name: str, computed: CellDraws) -> None:
    """Warn of a computed node that is undefined or overflows at some draws, where JAGS would have stopped."""
    draws = computed.draws
    highest = draws.max(axis=(0, 1))
    is_unusable = np.isnan(highest) | (highest == _LARGEST)
    if is_unusable.any() and has_gaps(model):
        # A node that reads a gap in the data is rightly NaN at every draw.
        is_unusable &= ~np.isnan(draws).all(axis=(0, 1))
    if not is_unusable.any():
        return
    for plate in (plate for plate in model.graph_for("Monitoring").plates if plate.name == name):
        if (found := np.flatnonzero(is_unusable & np.isin(computed.cells, plate.target))).size:
            own = draws[..., found[0]]
            place = model.within(name, computed.cells[found[0]])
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
