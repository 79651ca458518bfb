"""What JAGS is asked to record, and how that becomes the posterior that the user asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import targets_in
from jagsbridge.engine.messages import Monitor, State
from jagsbridge.engine.progress import new_bar
from jagsbridge.engine.run import Run
from jagsbridge.errors import warn
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Part, Requests, part_of
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import Sample, flat
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.posterior.record import Hidden

HIDDEN_BYTES = 200_000_000


@dataclass(frozen=True, eq=False)
class Recorded:
    """What JAGS recorded in one run, as (chain, draw, ...)."""

    n_chains: int
    n_draws: int
    kept: Values
    # Every parameter of the user's model, whether it is kept or hidden.
    parameters: dict[str, Hidden]
    deviance: FloatArray | None
    # The draws at which the hidden parameters are held too.
    complete: range

    def sample(self, graph: Graph) -> Sample:
        variables = {
            name: found
            if found.draws.shape[1] < self.n_draws
            else Hidden(found.cells, self._thin(found.draws))
            for name, found in self.parameters.items()
        }
        return Sample(graph, self.n_chains, self.complete, variables)

    @property
    def sampled_deviance(self) -> FloatArray | None:
        """At the draws of `sample`, chain after chain."""
        return None if self.deviance is None else self._thin(self.deviance).ravel()

    def _thin(self, draws: FloatArray) -> FloatArray:
        return draws[:, self.complete.start :: self.complete.step]


@dataclass(frozen=True, eq=False)
class Keeping:
    model: Model
    requests: Requests
    wants_deviance: bool
    n_chains: int
    # Of the whole fit, earlier runs included.
    n_draws: int
    least_every: int = 1

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self.requests if name != DEVIANCE]

    @cached_property
    def parts(self) -> dict[str, Part]:
        """Empty when the evaluator cannot follow the model, and only JAGS knows the shapes."""
        graph = self.model.graph
        return {
            name: part_of(self.model, name, self.requests[name], graph.shapes[name])
            for name in self.names
            if graph
        }

    @property
    def parameters(self) -> dict[str, IntArray]:
        return self.model.graph.parameter_cells if self.model.graph else {}

    @cached_property
    def unlisted(self) -> list[str]:
        return [name for name in self.parameters if name not in self.parts or not self.parts[name].is_whole]

    @cached_property
    def hidden_every(self) -> int:
        size = 8 * self.n_chains * self.n_draws * sum(len(self.parameters[name]) for name in self.unlisted)
        every = self.least_every
        while size > every * HIDDEN_BYTES and every < self.n_draws:
            every *= 2
        return every

    @property
    def has_deviance(self) -> bool:
        is_observed = self.model.graph.observed if self.model.graph else self.model.responses
        return bool(is_observed) and (self.wants_deviance or DEVIANCE in self.requests)

    @property
    def bytes_per_draw(self) -> float:
        cells = sum(part.wanted.size for part in self.parts.values()) + 1
        hidden = sum(len(self.parameters[name]) for name in self.unlisted) / self.hidden_every
        return 8 * self.n_chains * (cells + hidden)

    def _monitored(self, plan: Plan) -> list[str]:
        """The kept variables that JAGS records. It knows nothing of data that its model does not define."""
        if plan.defers:
            return []
        defined = targets_in(plan.program.data + plan.program.model)
        return [name for name in self.names if name in defined or not self.model.graph]

    def _hidden(self, plan: Plan) -> list[str]:
        return list(self.parameters) if plan.defers else self.unlisted

    def monitors(self, plan: Plan) -> tuple[Monitor, ...]:
        return (
            *(
                Monitor(name, self.parts[name].cells if self.parts else None)
                for name in self._monitored(plan)
            ),
            *(Monitor(name, self.parameters[name], self.hidden_every) for name in self._hidden(plan)),
            *([Monitor(DEVIANCE)] if self.has_deviance and plan.keeps_deviance else []),
        )

    def recorded(self, plan: Plan, run: Run) -> Recorded:
        """The usable draws of a run with these `monitors`."""
        (chains, n_draws), draws = run.usable(), iter(run.trimmed())
        kept = dict(zip(self._monitored(plan), draws, strict=False))
        parameters = {name: Hidden(self.parameters[name], next(draws)) for name in self._hidden(plan)}
        for name in self.parameters.keys() - parameters.keys():
            parameters[name] = Hidden(self.parts[name].cells, kept[name])
        deviance = next(draws, None)
        return Recorded(
            n_chains=len(chains),
            n_draws=n_draws,
            kept=kept,
            parameters=parameters,
            deviance=None if deviance is None else deviance.reshape(len(chains), n_draws),
            complete=range(-run.job.first_draw % self.hidden_every, n_draws, self.hidden_every),
        )

    def assemble(
        self, plan: Plan, recorded: Recorded, state: State, rng: Generator | None, progress: bool | None
    ) -> xr.Dataset:
        """The posterior. With no `rng`, whatever would have to be worked out from the draws is NaN."""
        kept, size = dict(recorded.kept), (recorded.n_chains, recorded.n_draws)
        parts = self.parts or {name: self._part_of_recorded(name, found) for name, found in kept.items()}
        if graph := self.model.graph:
            sample = Sample(graph, size[0], range(size[1]), recorded.parameters if plan.defers else {})
            kept |= self._computed(sample, [name for name in self.names if name not in kept], rng, progress)
        else:
            kept = {name: flat(found)[..., parts[name].cells] for name, found in kept.items()}
        arrays = {name: kept[name].reshape(*size, *part.wanted.shape) for name, part in parts.items()}
        for name, part in parts.items():
            if not part.wanted.all():
                arrays[name] = np.where(part.wanted, arrays[name], np.nan)
        if self.has_deviance:
            arrays[DEVIANCE] = self._deviance(plan, recorded, state, may_compute=rng is not None)
        axes = {name: dict(enumerate(part.positions)) for name, part in parts.items()}
        return Labeller(self.model).dataset(arrays, range(size[1]), axes)

    def _deviance(self, plan: Plan, recorded: Recorded, state: State, may_compute: bool) -> FloatArray:
        graph, size = self.model.graph, (recorded.n_chains, recorded.n_draws)
        deviance = np.full(size, np.nan) if recorded.deviance is None else recorded.deviance.copy()
        if graph is None:
            return deviance
        # JAGS's deviance is infinite where a probability rounds to 1, and the evaluator's is not.
        if may_compute and not np.isfinite(deviance).all() and self.hidden_every == 1:
            return _computed_deviance(recorded.sample(graph)).reshape(size)
        return deviance + _deviance_shift(graph, plan, state) if plan.rewrites else deviance

    def _part_of_recorded(self, name: str, draws: FloatArray) -> Part:
        # JAGS reports a scalar as a vector of one, so the model's subscripts decide.
        is_scalar = draws.shape[2:] == (1,) and (name, 0) not in self.model.axes.neighbours
        return part_of(self.model, name, self.requests[name], () if is_scalar else draws.shape[2:])

    def _computed(
        self, sample: Sample, names: list[str], rng: Generator | None, progress: bool | None
    ) -> Values:
        cells = {name: self.parts[name].cells for name in names}
        ready = {
            name: sample.variables[name].draws
            for name in names
            if name in sample.variables and np.array_equal(cells[name], sample.variables[name].cells)
        }
        rest = [name for name in names if name not in ready]

        if not rest:
            return ready
        if rng is None:
            return ready | {name: _sampled_part(sample, name)[..., cells[name]] for name in rest}

        def kept_cells(values: Values, n_draws: int) -> Values:
            bar.update(n_draws)
            return {
                name: values[name] if self.parts[name].is_whole else values[name][:, cells[name]]
                for name in rest
            }

        with new_bar(progress, len(sample), "Computing") as bar:
            computed = sample.gather(rest, kept_cells, rng)
        for name, draws in computed.items():
            self._warn_if_undefined(name, cells[name], draws, sample.graph)
        return ready | computed

    def _warn_if_undefined(self, name: str, cells: IntArray, draws: FloatArray, graph: Graph) -> None:
        """JAGS would have stopped at such a draw. Afterwards, the rest of the run is worth keeping."""
        has_gaps = np.isnan(draws.min(axis=(0, 1)))
        for block in (block for block in graph.blocks if block.name == name) if has_gaps.any() else ():
            if (found := np.flatnonzero(has_gaps & np.isin(cells, block.target))).size:
                share = np.isnan(draws[..., found[0]]).mean()
                place = self.model.within(name, cells[found[0]])
                warn(
                    f"{self.model.at(block)}: {name} is undefined{place} in "
                    f"{share:.1%} of the draws, and is NaN there. An argument left its range, as a negative "
                    "number does in `log`. Guard it with `max` or `ifelse`, or change the priors."
                )
                return


def _sampled_part(sample: Sample, name: str) -> FloatArray:
    """A variable's data and parameters as (chain, draw, cell), with NaN for its other cells."""
    draws = np.tile(sample.graph.known[name], (sample.n_chains, len(sample.draws), 1))
    if found := sample.variables.get(name):
        draws[..., found.cells] = found.draws
    return draws


def _computed_deviance(sample: Sample) -> FloatArray:
    graph = sample.graph
    batches = graph.batches(len(sample), inputs_to(graph.observed))
    deviance = np.empty(len(sample))
    for rows in batches:
        deviance[rows] = -2 * graph.log_likelihood(sample.values(rows))
    return deviance


def _deviance_shift(graph: Graph, plan: Plan, state: State) -> float:
    """The constant from a rewritten model's deviance to the user's, found at a draw to limit rounding."""
    assert plan.graph is not None
    own = graph.log_likelihood(plan.parameters_at(state.values, graph))
    return -2 * (own - plan.graph.log_likelihood(plan.graph.point([state.values]))).item()
