"""Try each rewrite, and keep it only if it has the density of the model before it at every probe."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Values
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.probes import Location, beside_bounds, location_of, probes_around, stacked
from jagsbridge.plan.equivalence import discrepancy
from jagsbridge.plan.plan import Plan

type Apply = Callable[..., Plan]
# A rewrite may lose this share of the posterior where its floats end.
_MOST_LOST = 1e-4


class Verifier:
    """Applies rewrites, and rejects any that changes the posterior's density at its probes."""

    def __init__(self, rng: Generator) -> None:
        self.rng = rng
        # A sentence for each rewrite that failed or was rejected.
        self.fallback_reasons: list[str] = []
        # The same points for every plan, each in its own parameters.
        self._probes: dict[Graph, Values] = {}
        self._unverified: list[tuple[Apply, Plan, Plan]] = []
        self._rejected: set[Apply] = set()

    def apply(self, rewrite: Apply, plan: Plan, *arguments: Any) -> Plan:
        """Return the rewritten plan, or this one if the rewrite raises an error or changes the posterior."""
        new = self.apply_on_trust(rewrite, plan, *arguments)
        return new if self.confirm() else plan

    def apply_on_trust(self, rewrite: Apply, plan: Plan, *arguments: Any) -> Plan:
        """Return the rewritten plan unchecked. `confirm` checks it, once the posterior has been located."""
        try:
            new = plan if rewrite in self._rejected else rewrite(plan, *arguments)
        except Exception as error:
            self._reject(rewrite, f"it failed with {error!r}")
            return plan
        if new.graph is not plan.graph:
            self._unverified.append((rewrite, plan, new))
        return new

    def confirm(self) -> bool:
        """Check the rewrites that were applied on trust. Return False, and reject it, if one is not exact."""
        unverified = self._unverified
        self._unverified = []
        for rewrite, old, new in unverified:
            try:
                fault = self._fault(old, new)
            except Exception as error:
                fault = f"it failed with {error!r}"
            if fault:
                self._reject(rewrite, fault)
                return False
        return True

    def location(self, plan: Plan) -> Location:
        """Return roughly where the posterior lies, in the plan's own parameters."""
        return location_of(self._probes[plan.graph])

    def relocate(self, plan: Plan, location: Location) -> None:
        """Probe this plan, and those that are made from it, around there."""
        self._probes[plan.graph] = stacked([probes_around(plan.graph, location), plan.start_point])

    def _reject(self, rewrite: Apply, fault: str) -> None:
        self._rejected.add(rewrite)
        self.fallback_reasons.append(f"The rewrite {rewrite.__name__} was left out: {fault}.")

    def _fault(self, old: Plan, new: Plan) -> str:
        """Return why the new plan's last rewrite is rejected, or an empty string."""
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
        if rewrite.conditional_draw:
            is_possible = np.isfinite(old.graph.log_densities(probes)).all(axis=0)
            if (is_possible & rewrite.conditional_draw.rules_out(probes)).any():
                return "it fixes a state that the data leave open"
        points = stacked([carried, *beside_bounds(new.graph, location_of(carried))])
        if found := discrepancy(old.graph, new.graph, _within_reach(new, points), [rewrite]):
            return f"it could not be shown to be exact, as {found}"
        if rewrite.lost_share and (share := rewrite.lost_share(new.graph)) > _MOST_LOST:
            return f"it could not be shown to be exact, as about {share:.2%} of the mass is beyond its floats"
        return ""


def _within_reach(plan: Plan, points: Values) -> Values:
    """Drop the points at which a closed form is known to round to 0. The audit watches for those."""
    rewrite = plan.rewrites[-1]
    if not rewrite.is_cut_off or not rewrite.conditional_draw:
        return points
    likelihood, prior = plan.graph.log_densities(points)
    is_kept = np.ones(len(prior), dtype=bool)
    for row in np.flatnonzero(np.isinf(likelihood) & np.isfinite(prior)):
        is_kept[row] = not rewrite.is_cut_off({name: own[[row]] for name, own in points.items()})
    return {name: own[is_kept] for name, own in points.items()}
