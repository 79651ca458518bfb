"""R-hat and effective sample sizes, from ArviZ, and a quick screen that says where to look first."""

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.engine import workers

COLUMNS = ("r_hat", "ess_bulk", "ess_tail")
# ArviZ takes about a microsecond per number, and a worker takes two seconds to import it.
_NUMBERS_WORTH_WORKERS = 5_000_000
_NUMBERS_PER_TASK = 500_000
_SCREENED_NUMBERS = 1_500_000
_BATCHES_PER_CHAIN = 10


def _varies(draws: FloatArray) -> np.ndarray:
    """Rounding noise, as in a sum of probabilities, is not variation."""
    with np.errstate(invalid="ignore"):
        low, high = draws.min(axis=(1, 2)), draws.max(axis=(1, 2))
        return np.asarray(high - low > 1e-13 * np.maximum(np.abs(low), np.abs(high)))


def _diagnose(draws: FloatArray) -> FloatArray:
    from arviz_stats.base import array_stats

    results = np.full((len(draws), len(COLUMNS)), np.nan)
    if (usable := _varies(draws)).any() and draws.shape[2] >= 4:
        draws = draws[usable]
        with np.errstate(all="ignore"):
            if draws.shape[1] > 1:
                results[usable, 0] = array_stats.rhat(draws)
            results[usable, 1] = array_stats.ess(draws, method="bulk")
            results[usable, 2] = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    return results


def diagnose(draws: FloatArray) -> FloatArray:
    """COLUMNS for each node of (node, chain, draw); NaN for a constant node."""
    cores = (
        workers.usable_cores() if draws.size > _NUMBERS_WORTH_WORKERS and workers.can_start_workers() else 1
    )
    if cores == 1:
        return _diagnose(draws)
    pieces = np.array_split(draws, min(len(draws), draws.size // _NUMBERS_PER_TASK))
    with workers.leased(cores) as pool:
        futures = [pool[at % cores].submit(_diagnose, piece) for at, piece in enumerate(pieces)]
        return np.concatenate([future.result() for future in futures])


def rough_ess(draws: FloatArray) -> FloatArray:
    """A batch-means estimate for each cell of (chain, draw, cell), good only for ranking; infinite for constants.

    Like ArviZ's R-hat it looks at ranks, and at the spread as well as the centre.
    """
    n_chains, n_draws, n_cells = draws.shape
    length = max(1, n_draws // _BATCHES_PER_CHAIN)
    step = max(1, min(length // 10, draws.size // _SCREENED_NUMBERS))
    length, batches = length // step, min(n_draws, _BATCHES_PER_CHAIN)
    estimates = np.full(n_cells, np.inf)
    for start in range(0, n_cells, 512):
        cells = slice(start, start + 512)
        values = draws[:, : batches * length * step : step, cells].reshape(n_chains * batches, length, -1)
        with np.errstate(all="ignore"):
            offsets = values - np.sort(values[:, 0], axis=0)[len(values) // 2]
            distances = np.abs(offsets)
            for flags in (offsets > 0, distances > np.sort(distances[:, -1], axis=0)[len(values) // 2]):
                shares = flags.mean(axis=1)
                overall = shares.mean(axis=0)
                estimates[cells] = np.fmin(
                    estimates[cells], len(shares) * overall * (1 - overall) / shares.var(axis=0)
                )
    return estimates
