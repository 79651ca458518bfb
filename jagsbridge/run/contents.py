"""What a fit is to hold, and whether there is room for it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jagsbridge.arrays import Cells
from jagsbridge.errors import either
from jagsbridge.memory import has_room, least_thinning, no_room
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Requests, Selection, selection_of
from jagsbridge.structure.latent import state_variables

# The parameters that `params` left out are thinned until they take no more than this.
UNKEPT_BYTES = 200_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Contents:
    model: Model
    requests: Requests
    wants_deviance: bool
    n_chains: int
    # Of the whole fit, earlier runs included.
    n_draws: int
    # How far earlier runs have thinned the unkept parameters.
    least_every: int = 1

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self.requests if name != DEVIANCE]

    @cached_property
    def selections(self) -> dict[str, Selection]:
        """Empty when the model has no graph, and only JAGS knows the shapes."""
        if (graph := self.model.graph) is None:
            return {}
        return {name: self.selection(name, graph.shapes[name]) for name in self.names}

    def selection(self, name: str, shape: tuple[int, ...]) -> Selection:
        return selection_of(self.model, name, self.requests[name], shape)

    @cached_property
    def unkept(self) -> Cells:
        """The parameters of each variable that is not kept whole."""
        parameters = self.model.graph.parameter_cells if self.model.graph else {}
        whole = {name for name, selection in self.selections.items() if selection.is_whole}
        return {name: cells for name, cells in parameters.items() if name not in whole}

    @cached_property
    def unkept_types(self) -> dict[str, np.dtype]:
        """A state with few values takes one byte."""
        graph, types = self.model.graph_for("Keeping"), {}
        bounds, states = graph.bounds({}), state_variables(graph)
        for name, cells in self.unkept.items():
            low, high = bounds[name][:, cells]
            is_byte = name in states and low.min() >= 0 and high.max() <= np.iinfo(np.uint8).max
            types[name] = np.dtype(np.uint8 if is_byte else float)
        return types

    @property
    def _unkept_bytes_per_draw(self) -> int:
        sizes = (len(cells) * self.unkept_types[name].itemsize for name, cells in self.unkept.items())
        return self.n_chains * sum(sizes)

    @cached_property
    def unkept_every(self) -> int:
        every = self.least_every
        while self._unkept_bytes_per_draw * self.n_draws > every * UNKEPT_BYTES and every < self.n_draws:
            every *= 2
        return every

    @property
    def has_deviance(self) -> bool:
        return bool(self.model.responses) and (self.wants_deviance or DEVIANCE in self.requests)

    @property
    def bytes_per_draw(self) -> float:
        n_kept = sum(selection.wanted.size for selection in self.selections.values()) + self.has_deviance
        return 8 * self.n_chains * n_kept + self._unkept_bytes_per_draw / self.unkept_every

    def check_room(self, n_thin: int, measured_bytes_per_draw: float) -> None:
        def n_bytes(factor: int) -> float:
            thinned = self if factor == 1 else replace(self, n_draws=self.n_draws // factor)
            return max(thinned.bytes_per_draw, measured_bytes_per_draw) * thinned.n_draws

        if not has_room(n_bytes(1)):
            raise no_room(
                n_bytes(1),
                f"Use {either('n_thin=', '--n-thin ')}{n_thin * least_thinning(n_bytes, self.n_draws)} or "
                "more",
            )
