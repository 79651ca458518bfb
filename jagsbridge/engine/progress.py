"""A bar with the phase of a run and the time left."""

import sys
from contextlib import AbstractContextManager
from typing import Any

from jagsbridge.engine.run import Run


class _NoBar(AbstractContextManager):
    """A bar that shows nothing, and spares a silent run the import of tqdm."""

    n = 0

    def update(self, n: int = 1) -> None:
        pass

    def set_description_str(self, description: str, refresh: bool) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


def _is_watched() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    # Loggers stand in for stderr with objects that only write.
    return is_notebook or getattr(sys.stderr, "isatty", lambda: False)()


def new_bar(wanted: bool | None, total: int, description: str, initial: int = 0) -> Any:
    """Return a tqdm bar, or a silent stand-in. If `wanted` is None, it shows only where a person watches."""
    if not (_is_watched() if wanted is None else wanted):
        return _NoBar()
    from tqdm import tqdm

    return tqdm(
        total=total,
        initial=initial,
        desc=description,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
        leave=bool(wanted),
        miniters=0,
        # Chains report in bursts, so only the average over the whole run gives a steady time left.
        smoothing=0,
        # A quick run would leave an empty box under a notebook's cell.
        delay=0 if wanted else 0.5,
    )


def show(bar: Any, run: Run, is_tuning: bool) -> None:
    """Bring the progress bar up to date with the run."""
    started = [state.iteration for state in run.states if state.iteration]
    phase = "Burning in" if min(started, default=0) < run.job.n_burnin else "Sampling"
    bar.set_description_str("Tuning" if is_tuning else phase, refresh=False)
    bar.update(run.iterations_done - bar.n)
