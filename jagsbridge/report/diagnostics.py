"""R-hat and effective sample sizes, from ArviZ, and a quick screen that says where to look first."""

from contextlib import closing
from functools import partial

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.engine import workers
from jagsbridge.engine.tasks import Lost, Tasks

COLUMNS = ("r_hat", "ess_bulk", "ess_tail")
# Fewer are done before a worker has imported ArviZ.
_NUMBERS_WORTH_WORKERS = 5_000_000
_NUMBERS_PER_TASK = 500_000
# Few enough to stay in the processor's cache.
_NUMBERS_PER_BLOCK = 200_000
_BATCHES_PER_HALF = 5
_ROUNDING = 1e-13
# Stands for infinity, whose distance from the median may be undefined.
_HUGE = 1e300
# ArviZ needs four in each half of a chain.
FEWEST_DRAWS = 8


def _varies(draws: FloatArray) -> np.ndarray:
    """For each node, whether its draws differ by more than rounding noise, as a sum of shares may not."""
    with np.errstate(invalid="ignore"):
        low, high = draws.min(axis=(1, 2)), draws.max(axis=(1, 2))
        return np.asarray((high - low > _ROUNDING * np.abs(low)) | (np.isinf(low) & (low < high)))


def _normal_scores(draws: FloatArray) -> FloatArray:
    """Each node's S draws as normal scores of their ranks r: z = ndtri((r - 3/8) / (S + 1/4)).

    This is the slowest of ArviZ's steps, done here for all nodes at once.
    """
    from scipy.special import ndtri

    values = draws.reshape(len(draws), -1)
    count, order = values.shape[1], values.argsort(axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    # Tied draws share the mean of their run's first and last ranks.
    edges = np.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    positions = np.arange(count)
    first = np.maximum.accumulate(np.where(edges[:, :-1], positions, 0), axis=1)
    last = np.minimum.accumulate(np.where(edges[:, 1:], positions, count)[:, ::-1], axis=1)[:, ::-1]
    quantiles = ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty_like(values)
    np.put_along_axis(scores, order, quantiles[first + last], axis=1)
    return scores.reshape(draws.shape)


def _halves(draws: np.ndarray) -> np.ndarray:
    """Each chain of (node, chain, draw) split in two, as (node, 2 * chain, draw // 2)."""
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _diagnose_block(draws: FloatArray) -> FloatArray:
    """ArviZ's rank R-hat, bulk ESS and tail ESS, with the ranking that they share done once."""
    from arviz_stats.base import array_stats

    halves = _halves(draws)
    scores = _normal_scores(halves)
    r_hat = np.full(len(draws), np.nan)
    if draws.shape[1] > 1:
        folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
        r_hat = np.fmax(*(array_stats.rhat(series, method="identity") for series in (scores, folded)))
    ends = np.quantile(draws, (0.05, 0.95), axis=(1, 2), keepdims=True)
    tail = np.minimum(*(array_stats.ess(_halves(draws <= end), method="identity") for end in ends))
    return np.column_stack([r_hat, array_stats.ess(scores, method="identity"), tail])


def _diagnose(draws: FloatArray) -> FloatArray:
    results = np.full((len(draws), len(COLUMNS)), np.nan)
    if draws.shape[2] >= FEWEST_DRAWS:
        usable, step = np.flatnonzero(_varies(draws)), max(1, _NUMBERS_PER_BLOCK // draws[0].size)
        with np.errstate(all="ignore"):
            for start in range(0, len(usable), step):
                block = usable[start : start + step]
                results[block] = _diagnose_block(draws[block].clip(-_HUGE, _HUGE))
    return results


def diagnose(draws: FloatArray) -> FloatArray:
    """COLUMNS for each node of (node, chain, draw); NaN for a constant node."""
    cores = workers.usable_cores() if draws.size > _NUMBERS_WORTH_WORKERS else 1
    if cores == 1 or not workers.can_start_workers():
        return _diagnose(draws)
    pieces = np.array_split(draws, min(len(draws), draws.size // _NUMBERS_PER_TASK))
    with closing(Tasks()) as tasks:
        results = dict(tasks.map((partial(_diagnose, piece) for piece in pieces), cores))
    for at, piece in enumerate(pieces):
        if isinstance(results[at], Lost):
            results[at] = _diagnose(piece)
    return np.concatenate([results[at] for at in range(len(pieces))])


def rough_ess(draws: FloatArray) -> FloatArray:
    """A quick estimate for each cell of (chain, draw, cell), good for ranking; infinite for constants."""
    n_chains, n_draws, n_cells = draws.shape
    if n_draws < FEWEST_DRAWS:
        return np.full(n_cells, np.inf)
    step = max(8, _NUMBERS_PER_BLOCK // (n_chains * n_draws))
    with np.errstate(all="ignore"):
        blocks = (draws[..., start : start + step] for start in range(0, n_cells, step))
        return np.concatenate([_screen(block) for block in blocks])


def _screen(draws: FloatArray) -> FloatArray:
    """Each cell's ESS by batch means: the number of batches * var(draws) / var(batch means).

    It is the lesser of those for the draws and for their distances from the median, as rank R-hat looks at
    both. Clipping, at the further of the 5% and 95% quantiles, stands in for ranks.
    """
    n_halves, n_draws, n_cells = 2 * len(draws), draws.shape[1], draws.shape[2]
    n_batches = min(_BATCHES_PER_HALF, n_draws // 2)
    length = n_draws // (2 * n_batches)
    few = np.sort(draws[:, :: max(1, n_draws // 20)].reshape(-1, n_cells), axis=0)
    low, middle, high = few[[len(few) // 20, len(few) // 2, -1 - len(few) // 20]]
    values = draws[:, : 2 * n_batches * length] - middle
    # A rare state must survive the clipping.
    reach = np.where(low < high, np.fmax(high - middle, middle - low), np.inf)
    values = np.clip(values, -reach, reach, out=values).reshape(n_halves, n_batches, length, n_cells)
    weights = np.full(length, 1 / length)
    squares = np.einsum("hbdc,hbdc->c", values, values) / values[..., 0].size
    means = np.stack([weights @ values, weights @ np.abs(values, out=values)])
    variances = squares - means.mean(axis=(1, 2)) ** 2
    by_batch = n_halves * n_batches * variances / means.var(axis=(1, 2), ddof=1)
    # Scaled so that halves whose means differ enough for an R-hat of 1.05 count as an ESS of 100.
    by_half = 10 * variances / means.mean(axis=2).var(axis=1, ddof=1)
    estimates = np.where(variances > 1e-9 * squares, np.fmin(by_batch, by_half), np.inf).min(axis=0)
    return np.where(squares > (_ROUNDING * middle) ** 2, estimates, np.inf)
