"""What JAGS is asked to record, and what it then recorded.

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
from jagsbridge.model.graph import Graph
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.plan.plan import Plan
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.run.contents import Contents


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
        if self.contents.has_deviance and not self.plan.recoveries:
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
