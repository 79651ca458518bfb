"""From what JAGS recorded to the record of a fit, in the user's own nodes."""

from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge import __version__
from jagsbridge.arrays import ChainValues, FloatArray
from jagsbridge.engine.messages import State
from jagsbridge.engine.progress import new_bar
from jagsbridge.errors import warn
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Selection
from jagsbridge.plan.equivalence import translated
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import CellDraws, Sample, flat
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.posterior.record import Record
from jagsbridge.report.explain import explanation
from jagsbridge.run.monitors import Recorded
from jagsbridge.run.sampling import Attempt, Sampling
from jagsbridge.settings import Stream


@dataclass(frozen=True, eq=False)
class _Draws:
    kept: ChainValues
    selections: dict[str, Selection]
    deviance: FloatArray | None
    unkept: dict[str, CellDraws] = field(default_factory=dict)


def assemble(sampling: Sampling, attempt: Attempt) -> Record:
    """Ctrl-C here loses no draw of JAGS's: what was still to be worked out from them is left as NaN."""
    contents, settings, run = sampling.contents, sampling.settings, attempt.run
    try:
        record = _record(sampling, attempt, may_compute=True)
    except KeyboardInterrupt:
        return _record(sampling, attempt, may_compute=False).marked_short(
            "it was interrupted while other nodes were worked out from the parameters' draws, so those nodes "
            "are NaN. predict(var_names=...) gives them."
        )
    if (len(record.states), record.n_draws) == (settings.n_chains, settings.n_draws):
        return record
    cause = "a chain failed" if run.failure else "the run was interrupted"
    return record.marked_short(
        f"{cause} with {run.job.first_draw + record.n_draws:,} of {contents.n_draws:,} draws "
        f"in {len(record.states)} of {settings.n_chains} chains."
    )


def _record(sampling: Sampling, attempt: Attempt, may_compute: bool) -> Record:
    plan, run, recorded = attempt.plan, attempt.run, attempt.recorded
    assert recorded is not None and run.setup is not None
    contents, model = sampling.contents, sampling.contents.model
    states = [run.states[chain] for chain in run.usable()[0]]
    if model.graph:
        rng = sampling.settings.rng(Stream.AFTERWARDS, sampling.iterations_before)
        draws = _worked_out(sampling, plan, recorded, rng, may_compute)
        if draws.deviance is not None and plan.rewrites and not plan.recoveries:
            draws.deviance[:] += _deviance_shift(model.graph, plan, states[0], rng)
        if may_compute and draws.deviance is not None and contents.unkept_every == 1 and not plan.recoveries:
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
        requests=contents.requests,
        settings=sampling.settings,
        posterior=posterior,
        unkept=draws.unkept,
        unkept_every=contents.unkept_every,
        states=states,
        explanation=explanation(plan, run.setup, run.job.code),
        versions={"jagsbridge": __version__, "pyjags": _pyjags_version(), "JAGS": run.setup.version},
    )


def _as_recorded(sampling: Sampling, recorded: Recorded) -> _Draws:
    """Of a model with no graph, whose shapes JAGS has now told."""
    kept: ChainValues = {}
    selections = {}
    for name, draws in recorded.whole.items():
        # JAGS reports a scalar as a vector of one, so the model's subscripts decide.
        is_scalar = draws.shape[2:] == (1,) and (name, 0) not in sampling.contents.model.axes.neighbours
        selections[name] = sampling.contents.selection(name, () if is_scalar else draws.shape[2:])
        kept[name] = flat(draws)[..., selections[name].cells]
    return _Draws(kept, selections, recorded.deviance)


def _worked_out(
    sampling: Sampling, plan: Plan, recorded: Recorded, rng: Generator, may_compute: bool
) -> _Draws:
    """One pass over the draws recovers the parameters that JAGS lacked, and computes all that is missing."""
    contents, size = sampling.contents, (recorded.n_chains, recorded.n_draws)
    graph, selections = contents.model.graph_for("Keeping"), contents.selections
    kept: ChainValues = {
        name: found.draws
        for name, found in recorded.dense.items()
        if name in selections and np.array_equal(found.cells, selections[name].cells)
    }
    computed = [name for name in selections if name not in kept]
    kept |= {name: np.full((*size, selections[name].wanted.size), np.nan) for name in computed}

    held = np.arange(recorded.n_draws)[recorded.thinned]
    unkept, recovered = {}, []
    for name, cells in contents.unkept.items():
        found = recorded.outputs.get(name)
        if found is None or len(found.cells) < len(cells):
            recovered.append(name)
            unkept[name] = CellDraws(cells, np.empty((recorded.n_chains, len(held), len(cells))))
        else:
            unkept[name] = CellDraws(cells, np.ascontiguousarray(found.of(cells)))

    lacks_deviance = contents.has_deviance and recorded.deviance is None
    deviance = np.full(size, np.nan) if lacks_deviance else recorded.deviance
    draws = _Draws(kept, selections, None if deviance is None else deviance.copy(), unkept)
    if not (computed or recovered or lacks_deviance):
        return draws

    sample = Sample(graph, recorded.n_chains, range(recorded.n_draws), recorded.dense)
    wanted = {*computed, *recovered, *(inputs_to(graph.observed) if lacks_deviance else ())}
    with new_bar(sampling.resources.progress, len(sample), "Computing") as bar:
        for rows in graph.batches(len(sample), wanted, simulating=True):
            chains, numbers = np.divmod(np.arange(rows.start, rows.stop), recorded.n_draws)
            values = graph.known | plan.recover(sample.values(rows), rng)
            if may_compute:
                values = graph.simulate(values, rng, len(chains), wanted)
            for name in computed:
                own = values[name] if selections[name].is_whole else values[name][:, selections[name].cells]
                kept[name].reshape(len(sample), -1)[rows] = own
            is_held = np.isin(numbers, held)
            for name in recovered:
                own = np.broadcast_to(values[name], (len(chains), values[name].shape[1]))[is_held]
                unkept[name].draws[chains[is_held], held.searchsorted(numbers[is_held])] = own[
                    :, unkept[name].cells
                ]
            if lacks_deviance and may_compute and draws.deviance is not None:
                draws.deviance[chains, numbers] = graph.deviance(values)
            bar.update(len(chains))
    if may_compute:
        for name in computed:
            _warn_if_undefined(contents.model, name, selections[name], kept[name])
    return draws


def _warn_if_undefined(model: Model, name: str, selection: Selection, draws: FloatArray) -> None:
    """JAGS would have stopped at such a draw. Afterwards, the rest of the run is worth keeping."""
    has_gaps = np.isnan(draws.min(axis=(0, 1)))
    if not has_gaps.any():
        return
    for plate in (plate for plate in model.graph_for("Keeping").plates if plate.name == name):
        if (found := np.flatnonzero(has_gaps & np.isin(selection.cells, plate.target))).size:
            share = np.isnan(draws[..., found[0]]).mean()
            warn(
                f"{model.at(plate)}: {name} is undefined{model.within(name, selection.cells[found[0]])} in "
                f"{share:.1%} of the draws, and is NaN there. An argument left its range, as a negative "
                "number does in `log`. Guard it with `max` or `ifelse`, or change the priors."
            )
            return


def _deviance_shift(graph: Graph, plan: Plan, state: State, rng: Generator) -> float:
    """The constant from a rewritten model's deviance to the user's, found at a draw to limit rounding."""
    point = plan.graph.point([state.values])
    own, _ = translated(point, plan.graph, graph, plan.recoveries, rng)
    return (
        -2
        * (
            graph.log_density_of(graph.observed, own) - plan.graph.log_density_of(plan.graph.observed, point)
        ).item()
    )


def _mend_infinite(deviance: FloatArray, sample: Sample) -> None:
    """JAGS's deviance is infinite where a probability rounds to 1, and the evaluator's is not."""
    if not np.isfinite(deviance).all():
        for rows, values in sample.batches(inputs_to(sample.graph.observed)):
            deviance.flat[rows] = sample.graph.deviance(values)


def _in_users_nodes(states: list[State], plan: Plan, graph: Graph, rng: Generator) -> list[State]:
    found = []
    for state in states:
        point, _ = translated(plan.graph.point([state.values]), plan.graph, graph, plan.recoveries, rng)
        found.append(replace(state, values=graph.chains(point, 1)[0]))
    return found


def _labelled(model: Model, draws: _Draws, recorded: Recorded) -> xr.Dataset:
    arrays, axes = {}, {}
    for name, selection in draws.selections.items():
        arrays[name] = draws.kept[name].reshape(recorded.n_chains, recorded.n_draws, *selection.wanted.shape)
        if not selection.wanted.all():
            arrays[name] = np.where(selection.wanted, arrays[name], np.nan)
        axes[name] = dict(enumerate(selection.positions))
    if draws.deviance is not None:
        arrays[DEVIANCE] = draws.deviance
    return Labeller(model).dataset(arrays, range(recorded.n_draws), axes)


@cache
def _pyjags_version() -> str:
    return metadata.version("pyjags")
