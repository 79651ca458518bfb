"""R-hat and effective sample sizes, and a quick screen that says where to look first.

The figures are ArviZ's, after Vehtari et al. (2021), but for many nodes at once: ArviZ loops over them.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

from jagsbridge.arrays import FloatArray
from jagsbridge.report.quantiles import quantiles

COLUMNS = ("r_hat", "ess_bulk", "ess_tail")
# Few enough to stay in the processor's cache.
_NUMBERS_PER_BLOCK = 200_000
_BATCHES_PER_HALF = 5
_ROUNDING = 1e-13
# Stands for infinity, whose distance from the median may be undefined.
_HUGE = 1e300
# An ESS needs four in each half of a chain.
FEWEST_DRAWS = 8


def _varies(draws: FloatArray) -> np.ndarray:
    """Return for each node whether its draws differ by more than rounding, as a sum of shares may not."""
    with np.errstate(invalid="ignore"):
        low, high = draws.min(axis=(1, 2)), draws.max(axis=(1, 2))
        return np.asarray((high - low > _ROUNDING * np.abs(low)) | (np.isinf(low) & (low < high)))


def normal_scores(draws: FloatArray) -> FloatArray:
    """Return each node's S draws as normal scores of their ranks r: z = ndtri((r - 3/8) / (S + 1/4))."""
    values = draws.reshape(len(draws), -1)
    count = values.shape[1]
    # Positions in the flattened array, which are quicker to follow than those along an axis.
    order = (values.argsort(axis=1) + count * np.arange(len(values))[:, None]).ravel()
    ordered = values.ravel()[order]
    by_half_rank = ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    ranked = np.tile(by_half_rank[::2], len(values))
    # Tied draws share the mean of their run's first and last ranks.
    is_tied_to_next = ordered[1:] == ordered[:-1]
    is_tied_to_next[count - 1 :: count] = False
    firsts, lasts = np.flatnonzero(np.diff(is_tied_to_next, prepend=False, append=False)).reshape(-1, 2).T
    is_tied = np.append(is_tied_to_next, False)
    is_tied[lasts] = True
    ranked[is_tied] = by_half_rank[firsts % count + lasts % count].repeat(lasts - firsts + 1)
    scores = np.empty(values.size)
    scores[order] = ranked
    return scores.reshape(draws.shape)


def _halves(draws: np.ndarray) -> np.ndarray:
    """Split each chain of (node, chain, draw) in two, to give (node, 2 * chain, draw // 2)."""
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _r_hat(chains: FloatArray) -> FloatArray:
    """Return each node's R-hat: sqrt((n - 1) / n + var(chains' means) / mean(chains' variances))."""
    between = chains.mean(axis=2).var(axis=1, ddof=1)
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(1 - 1 / chains.shape[2] + between / within))


def _ess(chains: np.ndarray) -> FloatArray:
    """Return each node's ESS from (node, chain, draw): the draws over 1 + 2 (sum of autocorrelations).

    The sum is Geyer's: over pairs of lags for as long as they are positive, with each no more than the last.
    """
    n_nodes, n_chains, length = chains.shape
    means = chains.mean(axis=2)
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(chains - means[..., None], padded).view(float)
    squares = np.einsum("ncf,ncf->nf", spectra, spectra)
    covariances = fft.irfft(squares[:, ::2] + squares[:, 1::2], padded)[:, :length] / (n_chains * length)
    total_variance = covariances[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    correlations = 1 - (covariances[:, :1] * length / (length - 1) - covariances) / total_variance
    correlations[:, 0] = 1
    n_pairs = (length - 1) // 2
    evens = correlations[:, : 2 * n_pairs : 2]
    pairs = evens + correlations[:, 1 : 2 * n_pairs : 2]
    last = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1).sum(axis=1)
    total = (np.minimum.accumulate(pairs, axis=1) * (np.arange(n_pairs) < last[:, None])).sum(axis=1)
    last_even = evens[np.arange(n_nodes), last]
    last_pair = pairs[np.arange(n_nodes), last]
    time = 2 * total - 1 + np.where((last_even > 0) | (last_pair >= 0), last_even, 0)
    size = n_chains * length
    return np.where(total_variance[:, 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size)


def _diagnose_block(draws: FloatArray) -> FloatArray:
    """Return the rank R-hat, bulk ESS and tail ESS of nodes that vary."""
    halves = _halves(draws)
    scores = normal_scores(halves)
    r_hat = np.full(len(draws), np.nan)
    if draws.shape[1] > 1:
        medians = quantiles(halves, [0.5])[..., None]
        distances = np.abs(halves - medians)
        r_hat = np.fmax(_r_hat(scores), _r_hat(normal_scores(distances)))
    ends = quantiles(draws, [0.05, 0.95]).T[..., None, None]
    return np.column_stack([r_hat, _ess(scores), np.minimum(*(_ess(halves <= end) for end in ends))])


def diagnose(draws: FloatArray) -> FloatArray:
    """Return R-hat, bulk ESS and tail ESS for each node of (node, chain, draw), or NaN for a constant."""
    results = np.full((len(draws), len(COLUMNS)), np.nan)
    if draws.shape[2] >= FEWEST_DRAWS and (usable := _varies(draws)).any():
        with np.errstate(all="ignore"):
            results[usable] = _diagnose_block(draws[usable].clip(-_HUGE, _HUGE))
    return results


def error_of_mean(draws: FloatArray) -> FloatArray:
    """Return each node's Monte Carlo standard error: its sd over the root of the ESS of its raw draws."""
    if draws.shape[2] < FEWEST_DRAWS:
        return np.full(len(draws), np.nan)
    with np.errstate(all="ignore"):
        return np.asarray(draws.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_halves(draws))))


def rough_ess(draws: FloatArray) -> FloatArray:
    """Return a quick ESS for each cell of (chain, draw, cell), good for ranking, and infinite if constant."""
    n_chains, n_draws, n_cells = draws.shape
    if n_draws < FEWEST_DRAWS:
        return np.full(n_cells, np.inf)
    step = max(8, _NUMBERS_PER_BLOCK // (n_chains * n_draws))
    with np.errstate(all="ignore"):
        blocks = (draws[..., start : start + step] for start in range(0, n_cells, step))
        return np.concatenate([_screen(block) for block in blocks])


def _screen(draws: FloatArray) -> FloatArray:
    """Return each cell's ESS by batch means: the number of batches * var(draws) / var(batch means).

    It is the lesser of those for the draws and for their distances from the median, as rank R-hat looks at
    both. Clipping, at the further of the 5% and 95% quantiles, stands in for ranks.
    """
    n_chains, n_draws, n_cells = draws.shape
    n_halves = 2 * n_chains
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
