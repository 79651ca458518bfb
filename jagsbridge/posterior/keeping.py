"""What JAGS is asked to record, and how that becomes the posterior that the user asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import targets_in
from jagsbridge.engine.records import Monitor, State
from jagsbridge.errors import warn
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.plan import Plan
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Part, Requests, part_of
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.posterior.record import Hidden
from jagsbridge.posterior.sample import Sample, flat

HIDDEN_BYTES = 200_000_000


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

    def assemble(
        self, plan: Plan, draws: list[FloatArray], size: tuple[int, int], state: State, rng: Generator
    ) -> tuple[xr.Dataset, dict[str, Hidden]]:
        """The posterior and the hidden draws, from the draws of `monitors` in `size` (chains, draws)."""
        recorded = iter(draws)
        kept = dict(zip(self._monitored(plan), recorded, strict=False))
        hidden = {name: Hidden(self.parameters[name], next(recorded)) for name in self._hidden(plan)}
        parts = self.parts or {name: self._part_of_recorded(name, found) for name, found in kept.items()}
        if graph := self.model.graph:
            sample = Sample(graph, size[0], range(size[1]), hidden if plan.defers else {})
            kept |= self._computed(sample, [name for name in self.names if name not in kept], rng)
        else:
            kept = {name: flat(found)[..., parts[name].cells] for name, found in kept.items()}
        arrays = {name: kept[name].reshape(*size, *part.wanted.shape) for name, part in parts.items()}
        for name, part in parts.items():
            if not part.wanted.all():
                arrays[name] = np.where(part.wanted, arrays[name], np.nan)
        if self.has_deviance and not plan.keeps_deviance:
            arrays[DEVIANCE] = _deviance(sample).reshape(size)
        elif self.has_deviance:
            arrays[DEVIANCE] = next(recorded).reshape(size)
            if graph and plan.graph and plan.graph is not graph:
                arrays[DEVIANCE] += _deviance_shift(graph, plan, state)
        axes = {name: dict(enumerate(part.positions)) for name, part in parts.items()}
        posterior = Labeller(self.model).dataset(arrays, range(size[1]), axes)
        return posterior, {name: hidden[name] for name in self.unlisted}

    def _part_of_recorded(self, name: str, draws: FloatArray) -> Part:
        # JAGS reports a scalar as a vector of one, so the model's subscripts decide.
        is_scalar = draws.shape[2:] == (1,) and (name, 0) not in self.model.axes.neighbours
        return part_of(self.model, name, self.requests[name], () if is_scalar else draws.shape[2:])

    def _computed(self, sample: Sample, names: list[str], rng: Generator) -> Values:
        cells = {name: self.parts[name].cells for name in names}
        ready = {
            name: sample.variables[name].draws
            for name in names
            if name in sample.variables and np.array_equal(cells[name], sample.variables[name].cells)
        }
        rest = [name for name in names if name not in ready]

        def kept_cells(values: Values, _: int) -> Values:
            return {
                name: values[name] if self.parts[name].is_whole else values[name][:, cells[name]]
                for name in rest
            }

        computed = sample.gather(rest, kept_cells, rng) if rest else {}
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


def _deviance(sample: Sample) -> FloatArray:
    graph = sample.graph
    batches = graph.batches(len(sample), inputs_to(graph.observed))
    return -2 * np.concatenate([graph.log_likelihood(sample.values(rows)) for rows in batches])


def _deviance_shift(graph: Graph, plan: Plan, state: State) -> float:
    """The constant from a rewritten model's deviance to the user's, found at a draw to limit rounding."""
    assert plan.graph is not None
    own = graph.log_likelihood(plan.parameters_at(state.values, graph))
    return -2 * (own - plan.graph.log_likelihood(plan.graph.point([state.values]))).item()
