"""What very few draws can tell of a sampler."""

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.report.diagnostics import normal_scores

_LAGS = (1, 3, 8)


def slice_evaluations(draws: FloatArray, width: float) -> float:
    """Of a slice sampler that shrinks the whole range until it accepts. Unshrunk, it jumps a fifth."""
    jumps = np.maximum(np.abs(np.diff(draws, axis=1)), 1e-16 * width)
    return 1.2 + 1.6 * max(0.0, float(np.log(width / 4.5 / jumps).mean()))


def mixing(draws: FloatArray) -> float:
    """The least effective draws per iteration among the cells of (chain, draw, cell), from very few draws.

    A series with the autocorrelation r^lag has (1 - r) / (1 + r). The mean squared jump at each of a few
    lags gives an r, far more precisely than a sum of autocorrelations would, and the largest counts.
    """
    moving = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    if not moving.size:
        return 0.0
    scores = np.moveaxis(normal_scores(np.moveaxis(moving, 2, 0)), 0, 2)
    variances, noise, slowest = scores.var(axis=(0, 1)), 2 / np.sqrt(scores[..., 0].size), 0.0
    for lag in _LAGS:
        correlations = 1 - np.square(scores[:, lag:] - scores[:, :-lag]).mean(axis=(0, 1)) / (2 * variances)
        # A root would make much of a correlation that is only noise.
        largest = correlations.max()
        if lag == 1 or largest > 2 * noise:
            slowest = max(slowest, max(largest, 0) ** (1 / lag))
    return float((1 - slowest) / (1 + slowest))
