"""Where and how chains run. None of it changes the draws."""

from dataclasses import dataclass
from typing import Any

from jagsbridge.engine import workers
from jagsbridge.engine.checkpoint import Checkpoint
from jagsbridge.settings import whole_number


@dataclass(frozen=True)
class Resources:
    n_jobs: int | None = None
    executor: Any = None
    progress: bool | None = None
    checkpoint: Checkpoint | None = None
    # Run the chains one after another in this process, which may not or should not start others.
    in_process: bool = False

    def chains_at_once(self, n_chains: int) -> int:
        if self.executor is not None:
            return min(n_chains, self.n_jobs or n_chains)
        return workers.worker_count(n_chains, self.n_jobs)

    def warm_up(self, n_chains: int) -> None:
        if self.executor is None and not self.in_process:
            workers.warm_up(self.chains_at_once(n_chains))


def read_resources(
    n_jobs: Any = None, executor: Any = None, progress: bool | None = None, checkpoint: Any = None
) -> Resources:
    if hasattr(executor, "get_executor"):
        # A Dask client is not an executor, but has one.
        executor = executor.get_executor(pure=False)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ValueError(
            f"executor must be a concurrent.futures executor or a Dask client; it is {executor!r}."
        )
    return Resources(
        # -1 is joblib's way to ask for every core, which is the default here.
        None if n_jobs in (None, -1) else whole_number("n_jobs", n_jobs, 1),
        executor,
        progress,
        None if checkpoint is None else Checkpoint(checkpoint),
        in_process=executor is None and not workers.can_start_workers(),
    )
