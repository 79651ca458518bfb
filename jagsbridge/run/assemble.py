"""From what JAGS recorded to the record of a fit, in the user's own nodes."""

from dataclasses import replace
from importlib import metadata

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge import __version__
from jagsbridge.arrays import ChainValues, FloatArray
from jagsbridge.engine.messages import State
from jagsbridge.errors import either
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import selection_of
from jagsbridge.plan.equivalence import translated
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import Sample, flat
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.posterior.record import Record
from jagsbridge.report.explain import explanation
from jagsbridge.run.afterwards import Draws, completed_draws
from jagsbridge.run.monitors import Recorded
from jagsbridge.run.sampling import Attempt, Sampling
from jagsbridge.settings import Stream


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
    plan = attempt.plan
    run = attempt.run
    recorded = attempt.recorded
    assert recorded is not None and run.setup is not None
    model = sampling.contents.model
    states = [run.states[chain] for chain in run.usable()[0]]
    if model.graph:
        rng = sampling.settings.rng(Stream.AFTERWARDS, sampling.iterations_before)
        draws = completed_draws(sampling, plan, recorded, rng, may_compute)
        if draws.deviance is not None and plan.rewrites and not plan.recoveries:
            draws.deviance[:] += _deviance_shift(model.graph, plan, states[0], rng)
        if may_compute and draws.deviance is not None and not plan.recoveries:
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
        candidate=plan.candidate,
        rivals=plan.rivals,
        explanation=explanation(plan, run.setup, run.job.code),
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
    own, _ = translated(point, plan.graph, graph, plan.recoveries, rng)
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
        point, _ = translated(plan.graph.point([state.values]), plan.graph, graph, plan.recoveries, rng)
        found.append(replace(state, values=graph.chains(point, 1)[0]))
    return found


def _labelled(model: Model, draws: Draws, recorded: Recorded) -> xr.Dataset:
    arrays = dict(draws.monitored)
    selections = dict(draws.selections)
    if draws.deviance is not None:
        arrays[DEVIANCE] = draws.deviance[..., None]
        selections[DEVIANCE] = selection_of(model, DEVIANCE, [""], ())
    return Labeller(model).selected(arrays, selections, range(recorded.n_draws))
