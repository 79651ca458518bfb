"""What crosses between the caller and a worker: frozen records of text and arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jagsbridge.arrays import Arrays, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Monitor:
    name: str
    # The cells to record, in C order; None for all.
    cells: IntArray | None = None
    # Whether its draws may go to a temporary file if they are many.
    on_disk: bool = False

    def select(self, draws: FloatArray) -> FloatArray:
        """Return this monitor's cells from the draws of its whole variable."""
        if self.cells is None:
            return draws
        positions: tuple[Any, ...] = np.unravel_index(self.cells, draws.shape[1:])
        return draws[:, *positions]


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    code: str
    data: Arrays
    modules: tuple[str, ...]
    # The sampler factories that JAGS may use; None for all.
    factories: tuple[str, ...] | None
    monitors: tuple[Monitor, ...]
    # None tunes until JAGS is content.
    n_adapt: int | None
    n_burnin: int
    n_draws: int
    n_thin: int
    # If these are all the variables whose samplers can be tuned, none is.
    untuned: frozenset[str] = frozenset()
    # The number of the first draw, when the job extends an earlier run.
    first_draw: int = 0

    @property
    def n_iterations(self) -> int:
        return self.n_burnin + self.n_draws * self.n_thin

    def draws_by(self, iteration: int) -> int:
        """Return how many draws a chain has by that iteration. JAGS keeps the first of every n_thin."""
        return len(range(self.n_burnin, iteration, self.n_thin))


@dataclass(frozen=True, eq=False)
class State:
    """All that a chain needs in order to go on."""

    values: Arrays
    rng: FloatArray
    iteration: int = 0


@dataclass(frozen=True)
class Failure:
    # JAGS was "compiling", "starting" or "sampling"; its process "crashed"; or we stopped it, as it failed
    # the "audit" or cannot sample the model exactly, which is then "refused".
    stage: str
    message: str
    chain: int = 0
    iteration: int = 0


@dataclass(frozen=True, eq=False)
class Setup:
    # For each kind of sampler, how many nodes of each variable it updates.
    samplers: dict[str, dict[str, int]]
    # None if the samplers were left untuned on purpose.
    n_adapt: int | None
    version: str


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What JAGS made of the model at one draw: the values of all its nodes, and its deviance."""

    values: Arrays
    # None if no node is observed.
    deviance: float | None


@dataclass(frozen=True, eq=False)
class Chunk:
    """The next few iterations of one chain."""

    state: State
    # For each monitor, (draws, *shape), or (draws, cells) if it lists cells. Empty before the first draw.
    draws: list[FloatArray] = field(default_factory=list)
    is_tuning: bool = False
    setup: Setup | None = None
    failure: Failure | None = None
    # Of the first draw that the chain's console made.
    snapshot: Snapshot | None = None


def seeded_stream(seed: np.random.SeedSequence) -> FloatArray:
    """Return a whole Mersenne Twister state. JAGS's seeds have 31 bits, so two of many chains would meet.

    The state is a position, here the end, and then 624 words, halved to fit JAGS's signed integers.
    """
    return np.concatenate([[624.0], seed.generate_state(624) >> 1])
