"""From what JAGS recorded to the record of a fit, in the user's own nodes.

What JAGS did not record is computed from its draws: summed-out states, monitored nodes and the deviance.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import metadata

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge import __version__
from jagsbridge.arrays import ChainValues, FloatArray, IntArray
from jagsbridge.engine.messages import State
from jagsbridge.engine.progress import new_bar
from jagsbridge.engine.workers import usable_cores
from jagsbridge.errors import either, warn
from jagsbridge.memory import allocate
from jagsbridge.model.checks.structure import has_gaps
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Selection, selection_of
from jagsbridge.plan.equivalence import translated
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import CellDraws, Sample, flat
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.posterior.record import Record
from jagsbridge.report.explain import explanation
from jagsbridge.run.monitors import Contents, Recorded
from jagsbridge.run.sampling import Attempt, Sampling
from jagsbridge.settings import Stream

# A batch may take some hundreds of megabytes, and memory's speed soon sets the limit.
_MOST_THREADS = 4
# Drawing states takes some milliseconds for a batch, however few draws it has.
_LEAST_BATCH_OF_STATES = 12
# A draw that overflows is held as this.
_LARGEST = np.finfo(float).max


@dataclass(frozen=True, eq=False)
class Draws:
    monitored: ChainValues
    selections: dict[str, Selection]
    deviance: FloatArray | None
    unmonitored: dict[str, CellDraws]


def assemble(sampling: Sampling, attempt: Attempt) -> Record:
    """Return the record of a run. Ctrl-C here loses none of JAGS's draws, and leaves computed nodes NaN."""
    settings = sampling.settings
    run = attempt.run
    try:
        record = _record(sampling, attempt, may_compute=True)
    except KeyboardInterrupt:
        return _record(sampling, attempt, may_compute=False).marked_short(
            "it was interrupted while other nodes were worked out from the parameters' draws, so those nodes "
            f"are NaN.{either(' predict(var_names=...) gives them.', '')}"
        )
    if (len(record.states), record.n_draws) == (settings.n_chains, settings.n_draws):
        return record
    cause = "a chain failed" if run.failure else "the run was interrupted"
    return record.marked_short(
        f"{cause} with {run.job.first_draw + record.n_draws:,} of {sampling.contents.n_draws:,} draws "
        f"in {len(record.states)} of {settings.n_chains} chains."
    )


def _record(sampling: Sampling, attempt: Attempt, may_compute: bool) -> Record:
    """Return the record of a run. Without `may_compute`, what JAGS did not record is NaN."""
    plan = attempt.plan
    run = attempt.run
    recorded = attempt.recorded
    assert recorded is not None and run.setup is not None
    model = sampling.contents.model
    states = [run.states[chain] for chain in run.usable()[0]]
    if model.graph:
        rng = sampling.settings.rng(Stream.AFTERWARDS, sampling.iterations_before)
        draws = _completed_draws(sampling, plan, recorded, rng, may_compute)
        if draws.deviance is not None and plan.rewrites and not plan.conditional_draws:
            draws.deviance[:] += _deviance_shift(model.graph, plan, states[0], rng)
        if may_compute and draws.deviance is not None and not plan.conditional_draws:
            _mend_infinite(draws.deviance, recorded.sample(model.graph))
        states = _in_users_nodes(states, plan, model.graph, rng)
    else:
        draws = _as_recorded(sampling, recorded)
    posterior = _labelled(model, draws, recorded)
    posterior.attrs |= {
        "inference_library": "jagsbridge",
        "inference_library_version": __version__,
        "seed": str(sampling.settings.seed),
    }
    return Record(
        source=model.source,
        data=model.data,
        requests=sampling.contents.requests,
        settings=sampling.settings,
        posterior=posterior,
        unmonitored=draws.unmonitored,
        complete_draws=range(recorded.n_draws),
        states=states,
        rivals=plan.rivals,
        explanation=explanation(model.source, plan, run.setup, run.job.code),
        versions={"jagsbridge": __version__, "pyjags": metadata.version("pyjags"), "JAGS": run.setup.version},
    )


def _as_recorded(sampling: Sampling, recorded: Recorded) -> Draws:
    """Return the draws of a model with no graph, whose shapes JAGS has now told."""
    monitored: ChainValues = {}
    selections = {}
    for name, draws in recorded.whole.items():
        # JAGS reports a scalar as a vector of one, so the model's subscripts decide.
        is_scalar = draws.shape[2:] == (1,) and (name, 0) not in sampling.contents.model.axes.neighbours
        selections[name] = sampling.contents.selection(name, () if is_scalar else draws.shape[2:])
        monitored[name] = flat(draws)[..., selections[name].cells]
    return Draws(monitored, selections, recorded.deviance, {})


def _deviance_shift(graph: Graph, plan: Plan, state: State, rng: Generator) -> float:
    """Return the user's deviance less the rewritten model's: a constant, found at one of the draws."""
    point = plan.graph.point([state.values])
    own, _ = translated(point, plan.graph, graph, plan.conditional_draws, rng)
    gap = graph.log_densities(own)[0] - plan.graph.log_densities(point)[0]
    return -2 * gap.item()


def _mend_infinite(deviance: FloatArray, sample: Sample) -> None:
    """Compute the deviance afresh if JAGS's is ever infinite, as where a probability rounds to 1."""
    if not np.isfinite(deviance).all():
        for rows, values in sample.batches(inputs_to(sample.graph.observed)):
            deviance.flat[rows] = sample.graph.deviance(values)


def _in_users_nodes(states: list[State], plan: Plan, graph: Graph, rng: Generator) -> list[State]:
    """Return the chains' last states in the nodes of the model as written."""
    found = []
    for state in states:
        point, _ = translated(
            plan.graph.point([state.values]), plan.graph, graph, plan.conditional_draws, rng
        )
        found.append(replace(state, values=graph.chains(point, 1)[0]))
    return found


def _labelled(model: Model, draws: Draws, recorded: Recorded) -> xr.Dataset:
    arrays = dict(draws.monitored)
    selections = dict(draws.selections)
    if draws.deviance is not None:
        arrays[DEVIANCE] = draws.deviance[..., None]
        selections[DEVIANCE] = selection_of(model, DEVIANCE, [""], ())
    return Labeller(model).selected(arrays, selections, range(recorded.n_draws))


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


def _completed_draws(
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
        values = graph.known | plan.draw_marginalized(sample.values(rows), rng)
        if may_compute:
            values = graph.simulate(values, rng, n_draws, wanted)
            if draws.deviance is not None and recorded.deviance is None:
                draws.deviance.reshape(-1)[rows] = graph.deviance(values)
        for name, target in unfilled:
            target.draws.reshape(len(sample), -1)[rows] = values[name].take(target.cells, axis=1)
        return n_draws

    if wanted:
        batches = sample.batch_rows(
            wanted, simulating=True, least=_LEAST_BATCH_OF_STATES if plan.conditional_draws else 1
        )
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
