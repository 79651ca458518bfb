"""Fits per second, use of the cores and the workers' memory over many small fits.

python -m benchmarks.many [N_FITS]
"""

import sys
import threading
import time
from contextlib import suppress

import numpy as np
import psutil

import jagsbridge as jb
from jagsbridge.engine.workers import usable_cores


def cpu_seconds() -> float:
    caller = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in [caller, *caller.children(recursive=True)])


def watch_memory(readings: list[float], done: threading.Event) -> None:
    while not done.wait(0.5):
        with suppress(psutil.NoSuchProcess):
            sizes = [child.memory_info().rss for child in psutil.Process().children()]
            readings.append(max(sizes, default=0) / 1e6)


def main(n_fits: int = 1000) -> None:
    rng, tannin = np.random.default_rng(1), np.arange(9)
    datasets = [{"tannin": tannin, "growth": rng.normal(12 - 1.2 * tannin, 1.7)} for _ in range(n_fits)]
    readings: list[float] = []
    done = threading.Event()
    threading.Thread(target=watch_memory, args=(readings, done), daemon=True).start()

    began, cpu = time.perf_counter(), cpu_seconds()
    fits = jb.jags_many(datasets, ["a", "b", "sigma"], jb.example_model("regression"), seed=1)
    seconds, cpu = time.perf_counter() - began, cpu_seconds() - cpu
    done.set()

    n_fitted, cores = sum(isinstance(fit, jb.Fit) for fit in fits), usable_cores()
    print(f"{n_fitted:,} fits in {seconds:.1f} s from a cold start: {n_fitted / seconds:.1f} per second")
    print(f"{cpu / seconds / cores:.0%} of {cores} cores; {1000 * cpu / n_fits:.0f} ms of CPU per fit")
    quarters = [f"{max(part):.0f}" for part in np.array_split(readings, 4) if len(part)]
    print(f"Largest worker in each quarter of the run: {', '.join(quarters)} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
