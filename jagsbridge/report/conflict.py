"""Priors that are far from where the data alone would put their parameters.

The posterior cannot show this by itself: an unknown variance can swell until the data say next to nothing,
and leave the parameter at its prior. So the likelihood is asked, first at the prior's edges, and then, if it
is higher there, for its maximum.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from jagsbridge.arrays import FloatArray
from jagsbridge.report.fixed_priors import Cell, FixedPriors, Prior
from jagsbridge.report.unkept import node_name

# A normal prior's log density falls by this much in 4 standard deviations, and in 10.
_FAR, _VERY_FAR = 8, 50
# A prior whose log density changes by this much over a posterior sd moves the posterior by this many sds.
_LEAST_PULL = 0.5
# The data's own value counts as another answer when it is this many posterior sds away.
_ELSEWHERE = 3
# In posterior sds. With a prior's edge further off than the last, the data have settled the parameter.
_STEPS = np.linspace(0, 8, 33)
# These bound the cost. A variable's cells are taken in the order of their priors' surprise.
_MOST_CELLS_PER_PRIOR, _MOST_SEARCHES, _MOST_FREE_CELLS, _MOST_ITERATIONS = 4, 4, 24, 60
# In posterior sds, for finite differences.
_NUDGE = 1e-5
# The normal distribution's mean and one sd to either side.
_QUANTILES = (0.16, 0.5, 0.84)


@dataclass(frozen=True, eq=False)
class _Axis:
    """Parameters on a scale without bounds, measured from their posterior medians in posterior sds."""

    prior: Prior
    centre: FloatArray
    spread: FloatArray

    @property
    def cell(self) -> Cell:
        return self.prior.block.name, int(self.prior.cells[0])

    def only(self, at: int) -> "_Axis":
        return _Axis(self.prior.only(at), self.centre[at : at + 1], self.spread[at : at + 1])

    def value(self, steps: FloatArray) -> FloatArray:
        """As (steps, cells)."""
        free, low, high = self.centre + self.spread * steps[:, None], self.prior.low, self.prior.high
        return np.select(
            [np.isfinite(high - low), np.isfinite(low), np.isfinite(high)],
            [low + (high - low) * expit(free), low + np.exp(free), high - np.exp(-free)],
            free,
        )

    def surprise(self, steps: FloatArray) -> FloatArray:
        """How far the prior's log density is below that of its typical value.

        It is the lesser of the falls on the bounded scale and the free one, since a prior may be vague on
        either: `dunif` on the first, `dgamma(0.001, 0.001)` on the second.
        """
        prior = self.prior
        assert prior.distribution.log_formula is not None
        typical = np.clip(prior.distribution.typical(*prior.arguments), prior.low, prior.high)
        values = np.concatenate([typical, self.value(steps)])
        bounded = prior.distribution.log_formula(values, *prior.arguments)
        free = bounded + sum(_log_distances(prior, values))
        fall, free_fall = bounded[:1] - bounded[1:], free[:1] - free[1:]
        return np.where(np.isfinite(free[:1]), np.minimum(fall, free_fall), fall)


def _log_distances(prior: Prior, values: FloatArray) -> list[FloatArray]:
    """From the lower and the upper bound; 0 for a bound that is infinite."""
    return [
        np.where(np.isfinite(bound), np.log(np.abs(values - bound)), 0) for bound in (prior.low, prior.high)
    ]


def _axis_of(fixed: FixedPriors, prior: Prior) -> _Axis:
    ordered = np.sort(fixed.draws(prior.block.name, prior.cells), axis=0)
    quantiles = ordered[[int(share * len(ordered)) for share in _QUANTILES]]
    from_low, from_high = _log_distances(prior, quantiles)
    is_bounded = np.isfinite(prior.low) | np.isfinite(prior.high)
    below, centre, above = np.where(is_bounded, from_low - from_high, quantiles)
    return _Axis(prior, centre, (above - below) / 2)


def prior_conflicts(fixed: FixedPriors) -> Iterator[str]:
    axes = [_axis_of(fixed, prior) for prior in fixed.priors if not prior.block.distribution.discrete]
    suspects = [suspect for axis in axes if (suspect := _suspect_among(fixed, axis))]
    suspects.sort(key=lambda suspect: -suspect.surprise(np.zeros(1)).item())
    for suspect in suspects[:_MOST_SEARCHES]:
        steps, gain = _best_for_data(fixed, suspect, _partners(suspect, axes))
        if _is_conflict(suspect, steps, gain):
            model, block = fixed.model, suspect.prior.block
            median, alone = suspect.value(np.array([0, steps]))[:, 0]
            yield (
                f"{model.at(block)}: the prior of {node_name(model, *suspect.cell)} is far from the data, "
                f"which alone would put it near {_rounded(alone)} (the posterior median is "
                f"{_rounded(median)}), so if that prior was meant to be vague, widen it or rescale the data."
            )


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _suspect_among(fixed: FixedPriors, axis: _Axis) -> _Axis | None:
    """A cell that lies beyond its prior's edge, or whose likelihood is higher at that edge."""
    is_out = np.stack([axis.surprise(side * _STEPS) > _FAR for side in (-1, 1)])
    near = np.flatnonzero(is_out.any(axis=(0, 1)) & (axis.spread > 0) & np.isfinite(axis.spread))
    order = np.argsort(-axis.surprise(np.zeros(1))[0, near])
    for at in near[order][:_MOST_CELLS_PER_PRIOR].tolist():
        one = axis.only(at)
        if is_out[0, 0, at]:
            return one
        sides = zip((-1, 1), is_out[..., at], strict=True)
        edges = [side * _STEPS[out.argmax()] for side, out in sides if out.any()]
        point = fixed.moved(_middle_draw(fixed, one), {one.cell: one.value(np.array([0, *edges]))[:, 0]})
        here, *there = fixed.log_support(point)
        if max(there) > here:
            return one
    return None


def _middle_draw(fixed: FixedPriors, axis: _Axis) -> int:
    """Other nodes are held at a real draw, since their medians would understate their spread."""
    draws = fixed.draws(axis.prior.block.name, axis.prior.cells)[:, 0]
    return int(np.argsort(draws)[len(draws) // 2])


def _partners(suspect: _Axis, axes: list[_Axis]) -> list[_Axis]:
    """The other parameters that may move with the suspect, scalars first."""
    partners: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: len(axis.centre)):
        if len(partners) + len(axis.centre) <= _MOST_FREE_CELLS:
            partners += map(axis.only, np.flatnonzero((axis.spread > 0) & np.isfinite(axis.spread)).tolist())
    return [partner for partner in partners if partner.cell != suspect.cell]


def _best_for_data(fixed: FixedPriors, suspect: _Axis, partners: list[_Axis]) -> tuple[float, float]:
    """The steps to the suspect's maximum likelihood, and the profile log-likelihood's rise on the way."""
    from scipy.optimize import minimize

    axes, draw = [suspect, *partners], _middle_draw(fixed, suspect)

    def loss(steps: FloatArray, is_held: bool) -> tuple[float, FloatArray]:
        points = steps + _NUDGE * np.eye(len(steps) + 1, len(steps), -1)
        if is_held:
            points[:, 0] = 0
        changes = {axis.cell: axis.value(column)[:, 0] for axis, column in zip(axes, points.T, strict=True)}
        losses = -fixed.log_support(fixed.moved(draw, changes))
        return losses[0], np.nan_to_num((losses[1:] - losses[0]) / _NUDGE, posinf=0, neginf=0)

    search = {"jac": True, "method": "BFGS", "options": {"maxiter": _MOST_ITERATIONS, "gtol": 1e-2}}
    held = minimize(loss, np.zeros(len(axes)), (True,), **search)
    free = minimize(loss, held.x, (False,), **search)
    return float(free.x[0]), float(held.fun - free.fun)


def _is_conflict(suspect: _Axis, steps: float, gain: float) -> bool:
    """For a normal prior and likelihood, `here + gain` is half the square of their difference's z-score."""
    below, here, above, there = suspect.surprise(np.array([-1, 0, 1, steps]))[:, 0]
    matters = abs(above - below) / 2 > _LEAST_PULL or abs(steps) > _ELSEWHERE or here > _VERY_FAR
    return bool(there > _FAR and here + gain > _FAR and matters)
