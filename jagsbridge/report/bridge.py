"""Bridge sampling: the integral of a density, from draws of it and of a proposal that resembles it.

The estimate is Meng and Wong's (1996), and its error Frühwirth-Schnatter's (2004).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.report.diagnostics import error_of_mean

# Each coordinate is regressed on all the earlier ones among the first so many, and on few beyond them.
_LEADING = 20
_MOST_PREDICTORS = 30
_SCORING_STEPS = 4
# A coordinate's log variance stays this close to its usual value, however far out its predictors are.
_WIDEST_LOG_VARIANCE = 8
_PROPOSALS_PER_DRAW = 2


@dataclass(frozen=True, eq=False)
class _Conditional:
    """A normal distribution whose mean and log variance are linear in some earlier coordinates."""

    predictors: IntArray
    slopes: FloatArray
    variance_predictors: IntArray
    variance_slopes: FloatArray

    def mean_and_sd(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        shift = points[:, self.variance_predictors] @ self.variance_slopes[1:]
        log_variance = self.variance_slopes[0] + shift.clip(-_WIDEST_LOG_VARIANCE, _WIDEST_LOG_VARIANCE)
        return points[:, self.predictors] @ self.slopes, np.exp(log_variance / 2)


@dataclass(frozen=True, eq=False)
class _Proposal:
    """A normal distribution for each standardised coordinate, given those before it.

    A full covariance matrix of many random effects would be mostly noise, and would miss that their
    spread follows their sd. A few regressions for each effect have neither fault.
    """

    centre: FloatArray
    scale: FloatArray
    conditionals: list[_Conditional]

    @classmethod
    def fitted_to(cls, points: FloatArray) -> "_Proposal":
        centre = points.mean(axis=0)
        scale = points.std(axis=0)
        standard = np.asfortranarray((points - centre) / scale)
        correlations = standard.T @ standard / len(points)
        return cls(centre, scale, [_conditional(standard, correlations, at) for at in range(len(centre))])

    def draw(self, count: int, rng: Generator) -> FloatArray:
        standard = np.empty((count, len(self.centre)), order="F")
        for at, conditional in enumerate(self.conditionals):
            standard[:, at] = rng.normal(*conditional.mean_and_sd(standard))
        return self.centre + self.scale * standard

    def log_density(self, points: FloatArray) -> FloatArray:
        standard = np.asfortranarray((points - self.centre) / self.scale)
        total = np.full(len(points), -np.log(np.sqrt(2 * np.pi) * self.scale).sum())
        for at, conditional in enumerate(self.conditionals):
            mean, sd = conditional.mean_and_sd(standard)
            total -= np.log(sd) + ((standard[:, at] - mean) / sd) ** 2 / 2
        return total


def _conditional(standard: FloatArray, correlations: FloatArray, at: int) -> _Conditional:
    """Regress one coordinate on earlier ones, and then its squared residuals, with a log link."""
    n_draws = len(standard)
    if at < _LEADING:
        predictors = np.arange(at)
    else:
        predictors = _chosen(correlations[:at, :at], correlations[at, :at], n_draws)
    slopes = np.linalg.lstsq(correlations[np.ix_(predictors, predictors)], correlations[predictors, at])[0]
    squares = (standard[:, at] - standard[:, predictors] @ slopes) ** 2

    n_leading = min(at, _LEADING)
    with_squares = squares @ standard[:, :n_leading] / (n_draws * squares.std())
    variance_predictors = _chosen(correlations[:n_leading, :n_leading], with_squares, n_draws)
    design = np.column_stack([np.ones(n_draws), standard[:, variance_predictors]])
    variance_slopes = np.zeros(design.shape[1])
    variance_slopes[0] = np.log(squares.mean())
    projection = np.linalg.pinv(design)
    for _ in range(_SCORING_STEPS):
        # Fisher's scoring for a gamma regression, with steps that are too short to overshoot.
        variance_slopes += (projection @ (squares / np.exp(design @ variance_slopes) - 1)).clip(-0.5, 0.5)
    return _Conditional(predictors, slopes, variance_predictors, variance_slopes)


def _chosen(among: FloatArray, with_response: FloatArray, n_draws: int) -> IntArray:
    """Choose predictors one by one, from correlations, for as long as one explains more than chance."""
    covariances = with_response.copy()
    variances = np.ones(len(covariances))
    unexplained = 1.0
    # The rows of a Cholesky factor, which take each chosen predictor out of the others.
    rows = np.empty((0, len(covariances)))
    chosen: list[int] = []
    while len(chosen) < min(_MOST_PREDICTORS, len(covariances)):
        gains = covariances**2 / np.maximum(variances, 1e-9)
        best = int(gains.argmax())
        if n_draws * gains[best] < unexplained * 2 * np.log(20 * len(covariances)):
            break
        chosen.append(best)
        sd = np.sqrt(max(variances[best], 1e-9))
        row = (among[best] - rows[:, best] @ rows) / sd
        rows = np.vstack([rows, row])
        unexplained -= gains[best]
        covariances -= row * covariances[best] / sd
        variances -= row**2
    return np.array(chosen, np.intp)


def log_integral(
    log_density: Callable[[FloatArray], FloatArray], draws: FloatArray, rng: Generator
) -> tuple[float, float]:
    """Return the log of a density's integral and its error, given draws as (chain, draw, coordinate).

    A proposal that is fitted to the draws that it is compared with gives too low a value. So each half of
    the chains is compared with the other half's proposal. The two estimates' errors are not independent.
    """
    halves = np.array_split(draws, 2, axis=1)
    estimates = []
    for fitted, compared in (halves, halves[::-1]):
        proposal = _Proposal.fitted_to(fitted.reshape(-1, draws.shape[2]))
        points = compared.reshape(-1, draws.shape[2])
        proposed = proposal.draw(_PROPOSALS_PER_DRAW * len(points), rng)
        at_draws, at_proposed = (log_density(at) - proposal.log_density(at) for at in (points, proposed))
        estimates.append(_bridge(at_draws.reshape(compared.shape[:2]), at_proposed))
    log, error = np.mean(estimates, axis=0)
    return float(log), float(error)


def _bridge(at_draws: FloatArray, at_proposed: FloatArray) -> tuple[float, float]:
    """Return the log integral and its error, given log(density / proposal) at both sets of points.

    With w that ratio over the integral, and s the posterior's share of the effective draws, the integral
    makes the mean of w / (s w + 1 - s) over the proposals equal that of 1 / (s w + 1 - s) over the draws.
    """
    is_possible = np.isfinite(at_proposed)
    if not is_possible.any() or not np.isfinite(at_draws).all():
        return np.nan, np.inf
    ess = (at_draws.std() / error_of_mean(at_draws[None])[0]) ** 2
    share = ess / (ess + len(at_proposed))

    def terms(log: float) -> tuple[FloatArray, FloatArray]:
        offset = log - np.log(share / (1 - share))
        return expit(offset - at_draws) / (1 - share), expit(at_proposed - offset) / share

    def imbalance(log: float) -> float:
        of_draws, of_proposed = terms(log)
        return float(of_draws.mean() - of_proposed.mean())

    ratios = np.concatenate([at_draws.ravel(), at_proposed[is_possible]])
    log = brentq(imbalance, ratios.min() - 50, ratios.max() + 50, maxiter=1000)
    of_draws, of_proposed = terms(log)
    variance = error_of_mean(of_draws[None])[0] ** 2 + of_proposed.var() / len(of_proposed)
    return log, float(np.sqrt(variance) / of_draws.mean())
