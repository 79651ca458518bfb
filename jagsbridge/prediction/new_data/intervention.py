"""What the values in new data reach. All of that is computed or drawn again, or the request is refused."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import Masks
from jagsbridge.errors import DataError, listing, warn
from jagsbridge.model.graph import Graph
from jagsbridge.prediction.new_data.layout import NewLayout


@dataclass(frozen=True, eq=False)
class Intervention:
    """The effect of the values in new data on the other nodes. All masks are of the new model's cells."""

    layout: NewLayout
    graph: Graph
    # The cells that the new data set, and those of them whose values were others in the fit.
    is_set: Masks
    is_changed: Masks
    # The cells that have the fit's observations, or draws that those informed.
    is_fitted: Masks

    def _has_cases(self, name: str) -> bool:
        return any(map(self.layout.can_grow, self.layout.axes_of(name)))

    @cached_property
    def _reached(self) -> dict[str, Masks]:
        """For each changed variable, the cells downstream of it."""
        return {name: self._downstream(name) for name, mask in self.is_changed.items() if mask.any()}

    def _downstream(self, source: str) -> Masks:
        reached = self.graph.masks() | {source: self.is_changed[source].copy()}
        for stage in self.graph.stages:
            if not any(reached[name].any() for name in stage.parents):
                continue
            for plate in stage.steps:
                # A prior that is scaled to the fitted cases, such as a g-prior, belongs to the fit.
                if plate.is_random and self._has_cases(source) and not self._has_cases(plate.name):
                    continue
                is_hit = np.zeros(plate.size, dtype=bool)
                for reference, cells in plate.reads:
                    is_hit |= reached[reference.text][cells].any(axis=1)
                targets = plate.target[is_hit]
                reached[plate.name][targets] |= ~self.is_set[plate.name][targets]
        return reached

    def _is_past(self, source: str, name: str) -> bool:
        """Whether the source holds for all steps of a series, and so acts only after the fitted ones."""
        return self.layout.has_steps(name) and not self.layout.has_steps(source)

    def stale_responses(self) -> Masks:
        """The fitted cells of responses that must be drawn again."""
        stale = self.graph.masks()
        for source, reached in self._reached.items():
            for name in stale.keys() & self.layout.model.responses:
                if not self._is_past(source, name):
                    stale[name] |= reached[name] & self.is_fitted[name]
        return stale

    def check(self, is_needed: Masks, is_drawn: Masks) -> None:
        """Refuse a request that needs a cell to change though it keeps its fitted draws."""
        states = [name for name in is_drawn if self.layout.has_steps(name) and self.is_fitted[name].any()]
        for source, reached in self._reached.items():
            is_stale = {name: reached[name] & self.is_fitted[name] & ~is_drawn[name] for name in reached}
            stale = [name for name in reached if (is_stale[name] & is_needed[name]).any()]
            goes_on = any((reached[name] & is_drawn[name] & is_needed[name]).any() for name in states)
            for name in stale:
                if not (goes_on and self._is_past(source, name)):
                    raise self._error(source, name)
            if stale:
                warn(
                    f"The value given for `{source}` acts only on the steps after the last observation. "
                    f"Up to there, `{listing(stale)}` stays as fitted."
                )

    def _error(self, source: str, name: str) -> DataError:
        remedies = []
        if self._is_past(source, name):
            remedies.append("ask for steps after the last observation, with a larger loop limit if need be")
        elif self.layout.has_steps(name):
            remedies.append(f"change `{source}` only after the last observation")
        if any(self.layout.can_grow(axis) for axis in set(self.layout.axes_of(name)) - self.layout.steps):
            remedies.append(
                "predict for new groups, or for rows with new labels or none (NaN will do for a response)"
            )
        remedies = remedies or [f"fit the model again with that `{source}`"]
        return DataError(
            f"The value given for `{source}` would change `{name}`, but the observations inform `{name}`, so "
            f"it cannot be drawn again. You can {'; '.join(remedies)}; give `{name}` a value too; or ask for "
            "nodes that do not depend on it."
        )
