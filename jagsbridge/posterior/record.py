"""All that a fit consists of. The rest is worked out from it."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.source import Source
from jagsbridge.data.variable import Variable
from jagsbridge.engine.messages import State
from jagsbridge.model.selection import Requests
from jagsbridge.settings import Settings


@dataclass(frozen=True, eq=False)
class Hidden:
    """Draws of a variable's parameters that `params` left out, kept for likelihoods and predictions."""

    cells: IntArray
    # As (chain, draw, cell).
    draws: FloatArray


@dataclass(frozen=True, eq=False)
class Record:
    source: Source
    data: dict[str, Variable]
    requests: Requests
    settings: Settings
    posterior: xr.Dataset
    hidden: dict[str, Hidden]
    # The hidden draws are those whose number is a multiple of this power of two.
    hidden_every: int
    # In the user's own nodes, whatever rewrites ran.
    states: list[State]
    explanation: str
    versions: dict[str, str]
    # Why there are fewer draws than the settings ask for; empty when there are not.
    cut_short: str = ""

    @property
    def n_draws(self) -> int:
        return self.posterior.sizes["draw"]

    def marked_short(self, cause: str) -> "Record":
        return replace(self, posterior=self.posterior.assign_attrs(cut_short=cause), cut_short=cause)

    def thinned(self, start: int, step: int) -> "Record":
        """Every `step`th draw (a power of two) from about `start` on, with settings to match."""
        every, settings = self.hidden_every, self.settings
        start -= start % every
        posterior = self.posterior.isel(draw=slice(start, None, step)).copy(deep=True)
        rows = slice(start // every, None, max(1, step // every))
        return replace(
            self,
            settings=replace(
                settings, n_burnin=settings.n_burnin + start * settings.n_thin, n_thin=settings.n_thin * step
            ),
            posterior=posterior.assign_coords(draw=np.arange(posterior.sizes["draw"])),
            hidden={
                name: replace(found, draws=found.draws[:, rows].copy()) for name, found in self.hidden.items()
            },
            hidden_every=max(1, every // step),
        )

    def followed_by(self, later: "Record") -> "Record":
        """These draws, and then those of a run that went on from their end."""
        step = later.hidden_every // self.hidden_every
        posterior = xr.concat(
            [self.posterior, later.posterior], "draw", join="override", combine_attrs="override"
        )
        posterior.attrs = later.posterior.attrs
        return replace(
            later,
            posterior=posterior.assign_coords(draw=np.arange(posterior.sizes["draw"])),
            hidden={
                name: replace(
                    found, draws=np.concatenate([self.hidden[name].draws[:, ::step], found.draws], axis=1)
                )
                for name, found in later.hidden.items()
            },
        )
