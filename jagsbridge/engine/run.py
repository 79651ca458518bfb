"""The draws of a run, as they come in."""

from dataclasses import dataclass, field, replace

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.engine.messages import Chunk, Failure, Job, Setup, State
from jagsbridge.memory import allocate, concatenate


@dataclass(eq=False)
class Run:
    job: Job
    states: list[State]
    # For each monitor, (chain, draw, ...). Made when the first draws show their shapes.
    draws: list[FloatArray] = field(default_factory=list)
    setup: Setup | None = None
    failure: Failure | None = None
    interrupted: bool = False
    # It failed the audit, so none of its draws may be used.
    is_unsound: bool = False

    def add(self, chain: int, chunk: Chunk) -> None:
        """Store a chain's chunk of draws, and its new state."""
        done = self.job.draws_by(self.states[chain].iteration)
        if chunk.draws and not self.draws:
            shape = (len(self.states), self.job.n_draws)
            self.draws = [
                (allocate if monitor.on_disk else np.empty)(shape + rows.shape[1:])
                for monitor, rows in zip(self.job.monitors, chunk.draws, strict=True)
            ]
        for store, rows in zip(self.draws, chunk.draws, strict=False):
            store[chain, done : done + len(rows)] = rows
        self.states[chain] = chunk.state
        self.setup = self.setup or chunk.setup
        if chunk.failure:
            self.fail(replace(chunk.failure, chain=chain))

    def fail(self, failure: Failure) -> None:
        """Record a failure. Of several, a crash is kept first, then a failed audit, then the lowest chain."""
        failures = [failure, *filter(None, [self.failure])]
        self.failure = min(failures, key=lambda found: (found.stage != "crashed", found.chain))
        if failure.stage in ("audit", "refused"):
            self.is_unsound = True
            if self.failure.stage != "crashed":
                self.failure = failure

    @property
    def failed_to_start(self) -> bool:
        return self.failure is not None and self.failure.stage in ("compiling", "starting")

    @property
    def iterations_done(self) -> int:
        return sum(state.iteration for state in self.states)

    def unfinished(self) -> list[int]:
        """Return the chains that have not ended. Even a job of no iterations must start its chains."""
        end = self.job.n_iterations
        return [chain for chain, state in enumerate(self.states) if state.iteration != end or end == 0]

    def usable(self) -> tuple[list[int], int]:
        """Return the chains to keep and their common length, which leave draws out if a run was cut short."""
        counts = np.array([self.job.draws_by(state.iteration) for state in self.states])
        lengths = np.sort(counts)
        # The draws that remain if the chains are cut to each length, and the shorter ones are left out.
        totals = lengths * np.arange(len(counts), 0, -1)
        # An extension needs every chain. Otherwise one is left out only if it would cost most of the draws.
        length = lengths[0] if self.job.first_draw else lengths[totals >= totals.max() / 2][0]
        return np.flatnonzero(counts >= length).tolist(), int(length)

    def trimmed(self) -> list[FloatArray]:
        """Return each monitor's draws, for the chains and the length that are `usable`."""
        chains, length = self.usable()
        if len(chains) == len(self.states) and length == self.job.n_draws:
            return self.draws
        return [concatenate([store[None, chain, :length] for chain in chains], 0) for store in self.draws]
