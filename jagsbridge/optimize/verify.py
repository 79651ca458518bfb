"""Try each rewrite, and keep it only if it has the density of the model before it at every probe."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Values
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.draft import Version
from jagsbridge.optimize.locate import Location, locate
from jagsbridge.optimize.probes import beside_bounds, location_of, probes_around, stacked
from jagsbridge.plan.equivalence import discrepancy


class Verifier:
    def __init__(self, original: Version, rng: Generator) -> None:
        self.rng = rng
        # A sentence for each rewrite that failed or was rejected.
        self.setbacks: list[str] = []
        self._original = original
        self._location: Location | None = None
        # The same points for every version, each in its own parameters.
        self._probes: dict[Graph, Values] = {}

    def apply(self, rewrite: Callable[..., Version], version: Version, *arguments: Any) -> Version:
        """The rewritten version, or this one if the rewrite raises an error or changes the posterior."""
        try:
            new = rewrite(version, *arguments)
            fault = "" if new is version else self._fault(version, new)
        except Exception as error:
            fault = f"it failed with {error!r}"
        if fault:
            self.setbacks.append(f"The rewrite {rewrite.__name__} was left out: {fault}.")
        return version if fault else new

    def location(self, version: Version) -> Location:
        """Roughly where the posterior lies, in the user's parameters.

        It is found once, in the first version that is asked about. That may be much the quicker to evaluate,
        but must have the user's continuous parameters.
        """
        if self._location is None:
            start = {name: values[:1] for name, values in self._original.point.items()}
            n_chains = max(map(len, self._original.point.values()))
            self._location = locate(version.graph, start, n_chains, self.rng)
        return self._location

    def location_in(self, version: Version) -> Location:
        """The same place, in that version's own parameters."""
        if version.graph is self._original.graph:
            return self.location(version)
        return location_of(self._probes[version.graph])

    def _fault(self, old: Version, new: Version) -> str:
        if not self._probes:
            is_alike = new.graph.parameter_cells.keys() <= old.graph.parameter_cells.keys()
            around = probes_around(old.graph, self.location(new if is_alike else old))
            self._probes[old.graph] = stacked([around, old.point])
        probes = self._probes[old.graph]
        self._probes[new.graph] = carried = new.carry(probes)
        if _fixes_a_free_cell(old.graph, new.graph, probes):
            return "it fixes a state that the data leave open"
        points = stacked([carried, *beside_bounds(new.graph, location_of(carried))])
        keeps_deviance = new.keeps_deviance == old.keeps_deviance
        found = discrepancy(old.graph, new.graph, points, keeps_deviance)
        return found and f"it could not be shown to be exact, as {found}"


def _fixes_a_free_cell(old: Graph, new: Graph, probes: Values) -> bool:
    """Whether a parameter that has become data can take another value, at some probe, in the old model."""
    n_probes = max(map(len, probes.values()))
    differs = np.zeros(n_probes, dtype=bool)
    for name, cells in old.parameter_cells.items():
        fixed = new.known[name][:, cells]
        differs |= ((probes[name][:, cells] != fixed) & ~np.isnan(fixed)).any(axis=1)
    if not differs.any():
        return False
    densities = old.log_densities({name: values[differs] for name, values in probes.items()})
    return bool(np.isfinite(densities).all(axis=0).any())
