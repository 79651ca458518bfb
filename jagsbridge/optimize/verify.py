"""Try each rewrite, and keep it only if it has the density of the model before it at every probe."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Values
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.locate import Location, locate
from jagsbridge.optimize.probes import beside_bounds, location_of, probes_around, stacked
from jagsbridge.plan.equivalence import discrepancy
from jagsbridge.plan.plan import Plan


class Verifier:
    def __init__(self, original: Plan, rng: Generator) -> None:
        self.rng = rng
        # A sentence for each rewrite that failed or was rejected.
        self.setbacks: list[str] = []
        self._original = original
        # The same points for every plan, each in its own parameters.
        self._probes: dict[Graph, Values] = {}

    def apply(self, rewrite: Callable[..., Plan], plan: Plan, *arguments: Any) -> Plan:
        """The rewritten plan, or this one if the rewrite raises an error or changes the posterior."""
        try:
            new = rewrite(plan, *arguments)
            fault = "" if new.graph is plan.graph else self._fault(plan, new)
        except Exception as error:
            fault = f"it failed with {error!r}"
        if fault:
            self.setbacks.append(f"The rewrite {rewrite.__name__} was left out: {fault}.")
        return plan if fault else new

    def location(self, plan: Plan) -> Location:
        """Roughly where the posterior lies, in the plan's own parameters."""
        if plan.graph not in self._probes:
            self.relocate(plan, self._located(plan))
        return location_of(self._probes[plan.graph])

    def relocate(self, plan: Plan, location: Location) -> None:
        """Probe this plan, and those that are made from it, around there."""
        self._probes[plan.graph] = stacked([probes_around(plan.graph, location), plan.start_point])

    def _located(self, plan: Plan) -> Location:
        """In the user's parameters. The plan may be much the quicker to evaluate, but must have no others."""
        starts = self._original.start_point
        # A sum has false modes, as where a mixture's classes coincide, which a poor start leads to.
        best = int(plan.graph.log_densities(starts).sum(axis=0).argmax())
        start = {name: values[best : best + 1] for name, values in starts.items()}
        return locate(plan.graph, start, len(self._original.starts.chains), self.rng)

    def _fault(self, old: Plan, new: Plan) -> str:
        if old.graph not in self._probes:
            is_alike = new.graph.parameter_cells.keys() <= old.graph.parameter_cells.keys()
            self.relocate(old, self._located(new if is_alike else old))
        probes = self._probes[old.graph]
        rewrite = new.rewrites[-1]
        self._probes[new.graph] = carried = rewrite.forward(probes)
        # Where neither model is possible the two agree, so that alone would prove nothing.
        before, after = (
            np.isfinite(plan.graph.log_densities({name: own[:1] for name, own in points.items()})).all()
            for plan, points in ((old, probes), (new, carried))
        )
        if before and not after:
            return "it could not be shown to be exact, as it rules out the middle of the posterior"
        if rewrite.recovery:
            is_possible = np.isfinite(old.graph.log_densities(probes)).all(axis=0)
            if (is_possible & rewrite.recovery.rules_out(probes)).any():
                return "it fixes a state that the data leave open"
        points = stacked([carried, *beside_bounds(new.graph, location_of(carried))])
        found = discrepancy(old.graph, new.graph, points, [rewrite])
        return found and f"it could not be shown to be exact, as {found}"
