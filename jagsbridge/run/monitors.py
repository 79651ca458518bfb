"""What JAGS is asked to record, and what it then recorded.

JAGS records the kept nodes of a model that runs as written. Otherwise it records only the plan's outputs,
and the evaluator works out the kept nodes afterwards.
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
    # Of a model with a graph, the cells that were recorded at every draw.
    dense: dict[str, CellDraws]
    # Of a model with none, the kept variables as (chain, draw, *shape).
    whole: dict[str, FloatArray]
    # Every output of the plan, at those draws that the unkept parameters are thinned to.
    outputs: dict[str, CellDraws]
    thinned: slice
    deviance: FloatArray | None

    def sample(self, graph: Graph) -> Sample:
        """The outputs."""
        return Sample(graph, self.n_chains, range(self.n_draws)[self.thinned], self.outputs)


@dataclass(frozen=True, eq=False)
class Monitors:
    contents: Contents
    plan: Plan

    @cached_property
    def _dense(self) -> Cells:
        """The cells to record at every draw."""
        contents, plan, graph = self.contents, self.plan, self.contents.model.graph
        if graph is None:
            return {}
        if not plan.rewrites:
            # JAGS knows nothing of data that its model does not define.
            defined = targets_in(plan.program.model)
            return {name: found.cells for name, found in contents.selections.items() if name in defined}
        if plan.recoveries or contents.unkept_every == 1:
            return plan.outputs
        kept = graph.masks()
        for name, selection in contents.selections.items():
            kept[name][selection.cells] = True
        needed = graph.ancestry(kept)
        return {
            name: cells[needed[name][cells]] for name, cells in plan.outputs.items() if needed[name].any()
        }

    @cached_property
    def _whole(self) -> list[str]:
        return [] if self.contents.model.graph else self.contents.names

    @cached_property
    def _thinned(self) -> Cells:
        """The outputs that `_dense` does not cover."""
        outputs = self.plan.outputs.items()
        return {name: cells for name, cells in outputs if not np.isin(cells, self._dense.get(name, ())).all()}

    @cached_property
    def all(self) -> tuple[Monitor, ...]:
        contents = self.contents
        # What the fit will thin is needed in full only until the kept nodes are worked out.
        passing = contents.unkept.keys() if self.plan.rewrites and contents.unkept_every > 1 else set()
        has_deviance = contents.has_deviance and not self.plan.recoveries
        return (
            *(Monitor(name, cells, on_disk=name in passing) for name, cells in self._dense.items()),
            *(Monitor(name) for name in self._whole),
            *(Monitor(name, cells, contents.unkept_every) for name, cells in self._thinned.items()),
            *([Monitor(DEVIANCE)] if has_deviance else []),
            *(Monitor(name) for name in self.plan.prior_penalties if has_deviance),
        )

    def recorded(self, run: Run) -> Recorded:
        """The usable draws of a run with these monitors."""
        (chains, n_draws), stores = run.usable(), iter(run.trimmed())
        dense = {name: CellDraws(cells, next(stores)) for name, cells in self._dense.items()}
        whole = {name: next(stores) for name in self._whole}
        outputs = {name: CellDraws(cells, next(stores)) for name, cells in self._thinned.items()}
        deviance = next(stores, None)
        if deviance is not None:
            # JAGS counts the zeros trick as data, even where it states a prior.
            deviance = deviance - 2 * sum(penalties.sum(axis=2, keepdims=True) for penalties in stores)
        every = self.contents.unkept_every
        thinned = slice(-run.job.first_draw % every, None, every)
        for name in self.plan.outputs.keys() - outputs.keys():
            outputs[name] = dense[name].at(thinned)
        return Recorded(
            n_chains=len(chains),
            n_draws=n_draws,
            dense=dense,
            whole=whole,
            outputs=outputs,
            thinned=thinned,
            deviance=None if deviance is None else deviance.reshape(len(chains), n_draws),
        )
