"""What a fit is to hold, and whether there is room for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import Cells
from jagsbridge.memory import check_disk, check_room
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Requests, Selection, selection_of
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
