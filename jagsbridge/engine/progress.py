"""A bar with the phase of a run and the time left."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jagsbridge.engine.run import Run


def new_bar(wanted: bool | None, total: int, description: str, initial: int = 0) -> Any:
    """A tqdm bar, or None. Unasked, it shows only where a person watches."""
    if not (
        wanted or (wanted is None and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())))
    ):
        return None
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
    return tqdm(
        total=total, initial=initial, desc=description, bar_format=layout, leave=bool(wanted), miniters=0
    )


@contextmanager
def progress_bar(run: Run, wanted: bool | None) -> Iterator[Callable[[bool], None]]:
    def done() -> int:
        return sum(state.iteration for state in run.states)

    bar = new_bar(wanted, run.job.n_iterations * len(run.states), "Compiling", done())

    def report(is_tuning: bool) -> None:
        if bar is not None:
            started = [state.iteration for state in run.states if state.iteration]
            phase = "Burning in" if min(started, default=0) < run.job.n_burnin else "Sampling"
            bar.set_description_str("Tuning" if is_tuning else phase, refresh=False)
            bar.update(done() - bar.n)

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()
