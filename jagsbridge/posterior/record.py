"""All that a fit consists of. The rest is worked out from it."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from jagsbridge.bugs.source import Source
from jagsbridge.data.variable import Variable
from jagsbridge.engine.messages import State
from jagsbridge.memory import concatenate
from jagsbridge.model.graph import Graph
from jagsbridge.model.selection import Requests
from jagsbridge.modes.rivals import Rivals
from jagsbridge.posterior.draws import CellDraws, Sample, flat
from jagsbridge.posterior.labelling import public_name
from jagsbridge.settings import Settings


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    source: Source
    data: dict[str, Variable]
    requests: Requests
    settings: Settings
    posterior: xr.Dataset
    # The parameters that `params` left out, for likelihoods and predictions.
    unmonitored: dict[str, CellDraws]
    # The draws that those are at: all, but in some saved fits only every 2nd, 4th, 8th... from the first.
    complete_draws: range
    # In the user's own nodes, whatever rewrites ran.
    states: list[State]
    explanation: str
    versions: dict[str, str]
    # Why there are fewer draws than the settings ask for; empty when there are not.
    cut_short: str = ""
    # The name and the BUGS expression of each node that was added to the posterior afterwards.
    derived: tuple[tuple[str, str], ...] = ()
    # The modes that the search found, if there are several.
    rivals: Rivals | None = None

    @property
    def n_draws(self) -> int:
        return self.posterior.sizes["draw"]

    @property
    def iterations(self) -> range:
        """The iteration of each draw, counted from 1. JAGS keeps the first of every n_thin."""
        first = self.settings.n_burnin + 1
        return range(first, first + self.n_draws * self.settings.n_thin, self.settings.n_thin)

    def sample(self, graph: Graph) -> Sample:
        """Return the draws of every parameter, and of the predictive nodes that were monitored whole."""
        variables = dict(self.unmonitored)
        for name in {plate.name for plate in graph.latent} & self.requests.keys():
            draws = flat(self.posterior.variables[public_name(name)].values)[:, :: self.complete_draws.step]
            if draws.shape[2] < graph.known[name].shape[1]:
                continue
            if not np.isnan(draws[0][:, graph.masks(graph.latent)[name]]).any():
                variables[name] = CellDraws(np.arange(draws.shape[2]), draws)
            elif name in graph.parameter_cells and name not in variables:
                # Ctrl-C came before its other cells were drawn.
                cells = graph.parameter_cells[name]
                variables[name] = CellDraws(cells, draws[..., cells])
        return Sample(graph, self.posterior.sizes["chain"], self.complete_draws, variables)

    def marked_short(self, cause: str) -> "Record":
        return replace(self, posterior=self.posterior.assign_attrs(cut_short=cause), cut_short=cause)

    def thinned(self, start: int, step: int) -> "Record":
        """Return every `step`th draw (a power of two) from `start` on, with settings to match."""
        complete = self.complete_draws
        first = min(bisect_left(complete, start), len(complete) - 1)
        rows = slice(first, None, max(1, step // complete.step))
        posterior = self.posterior.isel(draw=slice(complete[first], None, step)).copy(deep=True)
        n_burnin = self.settings.n_burnin + complete[first] * self.settings.n_thin
        return replace(
            self,
            settings=replace(self.settings, n_burnin=n_burnin, n_thin=self.settings.n_thin * step),
            posterior=posterior.assign_coords(draw=np.arange(posterior.sizes["draw"])),
            unmonitored={
                name: CellDraws(found.cells, concatenate([found.draws[:, rows]], axis=1))
                for name, found in self.unmonitored.items()
            },
            complete_draws=range(0, posterior.sizes["draw"], max(1, complete.step // step)),
        )

    def followed_by(self, later: "Record", iteration: int) -> "Record":
        """Return these draws, and then those of a run that went on from their end, at that iteration."""
        step = self.complete_draws.step
        unmonitored = {}
        for name, found in later.unmonitored.items():
            parts = [self.unmonitored[name].draws, found.draws[:, -self.n_draws % step :: step]]
            unmonitored[name] = CellDraws(found.cells, concatenate(parts, axis=1))
        # By position, since a saved fit's axes may have had other labels.
        variables = {
            name: (found.dims, np.concatenate([self.posterior[name].values, found.values], axis=1))
            for name, found in later.posterior.items()
        }
        posterior = later.posterior.drop_dims("draw").assign(variables)
        return replace(
            later,
            rivals=self.rivals or later.rivals,
            settings=replace(
                self.settings, n_chains=len(self.states), n_iter=iteration + later.settings.n_iter
            ),
            posterior=posterior.assign_coords(draw=np.arange(posterior.sizes["draw"])),
            unmonitored=unmonitored,
            complete_draws=range(0, posterior.sizes["draw"], step),
        )
