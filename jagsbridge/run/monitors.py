"""What a fit is to hold, what JAGS is asked to record for that, and what it then recorded.

JAGS records the monitored nodes only of a model that runs as written. After a rewrite it records the plan's
outputs, from which the evaluator computes the monitored nodes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import Cells, FloatArray
from jagsbridge.bugs.tree import targets_in
from jagsbridge.engine.messages import Monitor
from jagsbridge.engine.run import Run
from jagsbridge.memory import check_disk, check_room
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Requests, Selection, selection_of
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.structure.latent import state_variables


@dataclass(frozen=True, eq=False, kw_only=True)
class Contents:
    model: Model
    requests: Requests
    wants_deviance: bool
    n_chains: int
    # Of the whole fit, earlier runs included.
    n_draws: int

    @cached_property
    def names(self) -> list[str]:
        """The monitored variables, without the deviance."""
        return [name for name in self.requests if name != DEVIANCE]

    @cached_property
    def selections(self) -> dict[str, Selection]:
        """The monitored cells of each variable. Empty if there is no graph, as only JAGS knows the shapes."""
        if (graph := self.model.graph) is None:
            return {}
        return {name: self.selection(name, graph.shapes[name]) for name in self.names}

    def selection(self, name: str, shape: tuple[int, ...]) -> Selection:
        return selection_of(self.model, name, self.requests[name], shape)

    @cached_property
    def unmonitored(self) -> Cells:
        """The parameters of each variable that is not monitored whole."""
        parameters = self.model.graph.parameter_cells if self.model.graph else {}
        whole = {name for name, selection in self.selections.items() if selection.is_whole}
        return {name: cells for name, cells in parameters.items() if name not in whole}

    @cached_property
    def unmonitored_types(self) -> dict[str, np.dtype]:
        """The type in which each unmonitored variable is held: one byte for a state with few values."""
        graph = self.model.graph_for("Monitoring")
        types = {}
        bounds = graph.bounds({})
        states = state_variables(graph)
        for name, cells in self.unmonitored.items():
            low, high = bounds[name][:, cells]
            is_byte = name in states and low.min() >= 0 and high.max() <= np.iinfo(np.uint8).max
            types[name] = np.dtype(np.uint8 if is_byte else float)
        return types

    @property
    def has_deviance(self) -> bool:
        return bool(self.model.responses) and (self.wants_deviance or DEVIANCE in self.requests)

    @property
    def bytes_per_draw(self) -> float:
        """The memory that one draw of the monitored nodes takes, over all chains."""
        n_cells = sum(selection.wanted.size for selection in self.selections.values()) + self.has_deviance
        return 8 * self.n_chains * n_cells

    def check_room(self, n_thin: int, measured_bytes_per_draw: float) -> None:
        """Refuse a run whose monitored draws do not fit in memory, or whose others do not fit on disk."""
        check_room(max(self.bytes_per_draw, measured_bytes_per_draw), self.n_draws, n_thin)
        sizes = (
            len(cells) * self.unmonitored_types[name].itemsize for name, cells in self.unmonitored.items()
        )
        check_disk(self.n_chains * self.n_draws * sum(sizes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Recorded:
    n_chains: int
    n_draws: int
    # If the model has a graph: all the cells that JAGS recorded, and the variables with the plan's outputs.
    variables: dict[str, CellDraws]
    outputs: dict[str, CellDraws]
    # If it has none: the monitored variables, as (chain, draw, *shape).
    whole: dict[str, FloatArray]
    deviance: FloatArray | None

    def sample(self, graph: Graph) -> Sample:
        """Return the draws of the plan's outputs."""
        return Sample(graph, self.n_chains, range(self.n_draws), self.outputs)


@dataclass(frozen=True, eq=False)
class Monitors:
    contents: Contents
    plan: Plan

    @cached_property
    def _cells(self) -> Cells:
        """The cells to record: the plan's outputs and, if it runs as written, the monitored nodes."""
        cells = dict(self.plan.outputs)
        # JAGS knows nothing of data that its model does not define.
        defined = set() if self.plan.rewrites else targets_in(self.plan.program.model)
        for name, selection in self.contents.selections.items():
            if name in defined:
                cells[name] = np.union1d(cells.get(name, selection.cells), selection.cells)
        return cells

    @cached_property
    def _whole(self) -> list[str]:
        return [] if self.contents.model.graph else self.contents.names

    @cached_property
    def all(self) -> tuple[Monitor, ...]:
        unmonitored = self.contents.unmonitored
        monitors = [Monitor(name, cells, on_disk=name in unmonitored) for name, cells in self._cells.items()]
        monitors += map(Monitor, self._whole)
        if self.contents.has_deviance and not self.plan.conditional_draws:
            monitors += map(Monitor, [DEVIANCE, *self.plan.prior_penalties])
        return tuple(monitors)

    def recorded(self, run: Run) -> Recorded:
        """Return the usable draws of a run with these monitors."""
        chains, n_draws = run.usable()
        stores = iter(run.trimmed())
        variables = {name: CellDraws(cells, next(stores)) for name, cells in self._cells.items()}
        whole = {name: next(stores) for name in self._whole}
        deviance = next(stores, None)
        if deviance is not None:
            # JAGS counts the zeros trick as data, even where it states a prior.
            deviance = deviance - 2 * sum(penalties.sum(axis=2, keepdims=True) for penalties in stores)
        return Recorded(
            n_chains=len(chains),
            n_draws=n_draws,
            variables=variables,
            outputs={name: variables[name] for name in self.plan.outputs},
            whole=whole,
            deviance=None if deviance is None else deviance.reshape(len(chains), n_draws),
        )
