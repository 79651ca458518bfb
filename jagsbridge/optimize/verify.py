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
        self._location: Location | None = None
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
        """Roughly where the posterior lies, in the user's parameters.

        It is found once, in the first plan that is asked about. That may be much the quicker to evaluate,
        but must have the user's continuous parameters.
        """
        if self._location is None:
            starts, best = self._original.start_point, 0
            if plan.recoveries:
                # A sum has false modes, as where a mixture's classes coincide, which a poor start leads to.
                best = int(np.nan_to_num(plan.graph.log_densities(starts).sum(axis=0), nan=-np.inf).argmax())
            start = {name: values[best : best + 1] for name, values in starts.items()}
            n_chains = len(self._original.starts.chains)
            self._location = locate(plan.graph, start, n_chains, self.rng)
        return self._location

    def location_in(self, plan: Plan) -> Location:
        """The same place, in that plan's own parameters."""
        if plan.graph is self._original.graph:
            return self.location(plan)
        return location_of(self._probes[plan.graph])

    def _fault(self, old: Plan, new: Plan) -> str:
        if not self._probes:
            is_alike = new.graph.parameter_cells.keys() <= old.graph.parameter_cells.keys()
            around = probes_around(old.graph, self.location(new if is_alike else old))
            self._probes[old.graph] = stacked([around, old.start_point])
        probes = self._probes[old.graph]
        rewrite = new.rewrites[-1]
        self._probes[new.graph] = carried = rewrite.forward(probes)
        if rewrite.recovery:
            is_possible = np.isfinite(old.graph.log_densities(probes)).all(axis=0)
            if (is_possible & rewrite.recovery.rules_out(probes)).any():
                return "it fixes a state that the data leave open"
        points = stacked([carried, *beside_bounds(new.graph, location_of(carried))])
        found = discrepancy(old.graph, new.graph, points, [rewrite])
        return found and f"it could not be shown to be exact, as {found}"
