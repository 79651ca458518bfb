"""One chain, advanced in chunks of a fraction of a second. This runs in the worker.

Where the chunks end depends on the clock, and the draws do not.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.engine.console import Console, JagsFailure, configure
from jagsbridge.engine.messages import Chunk, Failure, Job, Setup, Snapshot, State

# The most iterations of tuning, which is rjags's default, and how often JAGS is asked if it needs more.
MAX_ADAPT = 1000
_ADAPT_STEP = 20
# A chunk takes _SECONDS, or longer if handing it over would take more than the share _OVERHEAD of that.
_SECONDS = 0.25
_MOST_SECONDS = 5.0
_OVERHEAD = 0.015
_CHUNK_BYTES = 8_000_000
# An update cannot be interrupted, so it aims at part of a chunk, and grows by a limited factor.
_UPDATES_PER_CHUNK = 4
_MOST_GROWTH = 8


class Chain:
    """One chain of a job in a JAGS console. A replay steps singly, to find the iteration that fails."""

    def __init__(self, job: Job, state: State, is_replay: bool = False) -> None:
        self.job = job
        self.state = state
        self.first_state = state
        self.is_replay = is_replay
        self.iteration = state.iteration
        self.n_adapted = 0
        self.names = list(dict.fromkeys(monitor.name for monitor in job.monitors))
        self.console: Console | None = None
        self.is_tuning = True
        self.is_untuned = False
        self.needs_snapshot = True
        self.seconds = _SECONDS
        self.step = 1
        # What it costs to begin recording, which a longer chunk would not raise.
        self.seconds_to_watch = 0.0
        # JAGS records whole arrays, of which only the monitored cells show the size.
        sizes = [1 if monitor.cells is None else monitor.cells.max(initial=0) + 1 for monitor in job.monitors]
        bytes_per_draw = 8 * int(1 + sum(sizes))
        self.longest_chunk = job.n_thin * max(1, _CHUNK_BYTES // bytes_per_draw)

    def advance(self) -> Chunk:
        """Run and return the next chunk. An error in JAGS comes back as its `failure`."""
        stage = "compiling"
        try:
            if self.console is None:
                self.console = Console(self.job)
                stage = "starting"
                self.console.start(self.state)
                if self.job.untuned and self.console.tunable_variables() <= self.job.untuned:
                    self.console.stop_tuning()
                    self.is_untuned = True
            stage = "sampling"
            return self._next_chunk(self.console)
        except JagsFailure as error:
            failure = Failure(stage, str(error), iteration=self.iteration)
        if stage == "sampling" and self.state is self.first_state and not self.is_replay:
            return self._salvage(failure)
        return Chunk(self.state, failure=failure)

    def _salvage(self, failure: Failure) -> Chunk:
        """Return the draws before a failure in the first chunk. JAGS drops them, so the chain is replayed."""
        found = _whole(Chain(self.job, self.first_state, is_replay=True)).failure or failure
        n_draws = (found.iteration - self.job.n_burnin) // self.job.n_thin
        if n_draws < 1:
            return Chunk(self.state, failure=found)
        shorter = Chain(replace(self.job, n_draws=n_draws), self.first_state, is_replay=True)
        return replace(_whole(shorter), failure=found)

    def _next_chunk(self, console: Console) -> Chunk:
        job = self.job
        setup = snapshot = None
        draws: list[FloatArray] = []
        deadline = time.monotonic() + self.seconds
        if self.is_tuning and self._tune(console, deadline):
            self.is_tuning = False
            setup = Setup(console.samplers(), None if self.is_untuned else self.n_adapted, console.version())
        if not self.is_tuning:
            self._run(console, job.n_burnin, deadline)
            if job.n_burnin <= self.iteration < job.n_iterations:
                draws, snapshot = self._sample(console, deadline)
        began = time.thread_time()
        self.state = console.state(self.iteration)
        overhead = time.thread_time() - began + self.seconds_to_watch
        self.seconds = min(max(_SECONDS, overhead / _OVERHEAD), _MOST_SECONDS)
        return Chunk(self.state, draws, self.is_tuning, setup, snapshot=snapshot)

    def _tune(self, console: Console, deadline: float) -> bool:
        """Tune until about the deadline, and return whether tuning is finished."""
        job = self.job
        least, most = (0, MAX_ADAPT) if job.n_adapt is None else (job.n_adapt, job.n_adapt)
        if (job.first_draw or self.first_state.iteration) and console.is_tunable():
            # A chain that goes on in a new console has lost the burn-in's tuning, and JAGS is soon content.
            least = max(least, min(MAX_ADAPT, job.first_draw * job.n_thin + job.n_iterations))
        while self.n_adapted < max(least, most):
            if self.n_adapted >= least and self.n_adapted % _ADAPT_STEP == 0 and not console.needs_tuning():
                break
            if time.monotonic() > deadline:
                return False
            console.update(1)
            self.n_adapted += 1
        if job.n_adapt is None and not self.iteration:
            # Tuning that the user did not ask for is the first part of the burn-in, as in R2jags.
            self.iteration = min(self.n_adapted, job.n_burnin)
        return True

    def _run(self, console: Console, until: int, deadline: float, unit: int = 1) -> None:
        """Iterate up to `until` or about the deadline, if possible in multiples of `unit`."""
        while self.iteration < until:
            began = time.monotonic()
            count = min(self.step, until - self.iteration)
            if count > unit:
                count -= count % unit
            console.update(count)
            self.iteration += count
            now = time.monotonic()
            if not self.is_replay:
                in_one_chunk = self.seconds * count / max(now - began, 1e-6)
                self.step = max(1, min(_MOST_GROWTH * self.step, int(in_one_chunk / _UPDATES_PER_CHUNK)))
            if now > deadline:
                return

    def _sample(self, console: Console, deadline: float) -> tuple[list[FloatArray], Snapshot | None]:
        """Return each monitor's draws until about the deadline, and a snapshot if they are the first."""
        job = self.job
        began = time.thread_time()
        console.stop_tuning()
        console.watch(self.names, job.n_thin)
        self.seconds_to_watch = time.thread_time() - began
        if self.iteration < self._next_draw():
            # A new monitor restarts the thinning, so a chunk that begins between two draws only runs up to
            # the next. It is still watched, since JAGS draws predictive nodes only while they are.
            self._run(console, self._next_draw(), deadline)
            console.collect(self.names)
            return [], None
        end = min(job.n_iterations, self.iteration + self.longest_chunk)
        snapshot = None
        if self.needs_snapshot:
            snapshot = console.step_with_snapshot(self.names)
            self.needs_snapshot = False
            self.iteration += 1
        self._run(console, end, deadline, job.n_thin)
        if self.step >= job.n_thin:
            self._run(console, self._next_draw(), np.inf)
        watched = console.collect(self.names)
        return [monitor.select(watched[monitor.name]) for monitor in job.monitors], snapshot

    def _next_draw(self) -> int:
        """Return the number of iterations that precede the next draw."""
        return self.job.n_burnin + self.job.draws_by(self.iteration) * self.job.n_thin


# JAGS's random number code has static state, so a process runs one chain at a time.
_ONE_AT_A_TIME = threading.Lock()
_current: Chain | None = None


def _to_the_end(chain: Chain) -> Generator[Chunk, None, None]:
    while True:
        chunk = chain.advance()
        yield chunk
        if is_last(chain.job, chunk):
            return


def _whole(chain: Chain) -> Chunk:
    """Run a chain to its end, and return its chunks joined into one."""
    pieces = []
    setup = snapshot = None
    for chunk in _to_the_end(chain):
        if chunk.draws:
            pieces.append(chunk.draws)
        setup = setup or chunk.setup
        snapshot = snapshot or chunk.snapshot
    draws = [np.concatenate(rows) for rows in zip(*pieces, strict=True)]
    return replace(chunk, draws=draws, setup=setup, snapshot=snapshot)


def chunks(job: Job, state: State) -> Generator[Chunk, None, None]:
    """Yield the chunks of a chain that runs in the caller's own process."""
    with _ONE_AT_A_TIME:
        yield from _to_the_end(Chain(job, state))


def run_whole(job: Job, state: State) -> Chunk:
    """Run a chain from start to end, for executors whose tasks may land on any worker or thread."""
    with _ONE_AT_A_TIME:
        return _whole(Chain(job, state))


def is_last(job: Job, chunk: Chunk) -> bool:
    return chunk.failure is not None or (not chunk.is_tuning and chunk.state.iteration == job.n_iterations)


def begin(job: Job, state: State) -> Chunk:
    """Start a chain in a worker of our own, which keeps it for `resume`, and return its first chunk."""
    global _current
    _current = Chain(job, state)
    return resume()


def resume() -> Chunk:
    """Run and return the next chunk of the chain that this worker holds."""
    global _current
    assert _current is not None
    chunk = _current.advance()
    if is_last(_current.job, chunk):
        _current = None
    return chunk


def prepare_worker(parent: int) -> None:
    # Ctrl-C reaches the whole process group, and is for the caller to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # JAGS's library of mathematics prints a line for each far-out value that a sampler tries and rejects.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.3)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    configure()
