"""Kill a checkpointed run at a random moment, resume it, and compare it with the exact posterior.
Exits with status 1 if any resumed run is wrong or short.

python -m benchmarks.kills [N_KILLS]
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

import jagsbridge as jb

CALL = {
    "data": {"y": 7},
    "params": "p",
    "model_code": "model { p ~ dunif(0, 1); y ~ dbin(p^1, 20) }",
    "n_iter": 2_400_000,
    "n_burnin": 400_000,
    "n_chains": 2,
}
POSTERIOR = stats.beta(8, 14)
# The run is unseeded. By chance, 2,000 draws lie this far from their distribution once in a million.
FURTHEST = 0.06


def start(folder: str) -> subprocess.Popen:
    code = f"import jagsbridge as jb; jb.jags(**{CALL!r}, checkpoint={folder!r})"
    return subprocess.Popen([sys.executable, "-c", code], start_new_session=True)


def kill_within(seconds: float, folder: str) -> bool:
    """Whether the run was still going when its moment came."""
    with start(folder) as process:
        time.sleep(seconds)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode == -signal.SIGKILL


def main(n_kills: int = 20) -> int:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        start(folder).wait()
        duration = time.perf_counter() - began
    rng, verdicts = np.random.default_rng(), []
    while len(verdicts) < n_kills:
        with tempfile.TemporaryDirectory() as folder:
            if not kill_within(moment := rng.uniform(0.2, 1) * duration, folder):
                continue
            saved = sum(path.stat().st_size // 8 for path in Path(folder).glob("chain-*-0.draws"))
            draws = jb.jags(**CALL, checkpoint=folder).to_dataframe()["p"]
        distance = stats.kstest(draws, POSTERIOR.cdf).statistic
        verdicts.append(draws.nunique() == len(draws) == 2000 and distance < FURTHEST)
        print(f"Killed at {moment:4.1f} s with {saved:4} draws saved: {len(draws)} draws, KS {distance:.3f}")
    print(f"{sum(verdicts)} of {n_kills} resumed to the right posterior.")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
