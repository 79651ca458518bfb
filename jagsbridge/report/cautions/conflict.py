"""Priors that are far from where the data alone would put their parameters.

The posterior cannot show this by itself: an unknown variance can swell until the data say next to nothing,
and leave the parameter at its prior. So the likelihood is asked, first at the prior's edges, and then, if it
is higher there, for its maximum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.model.evaluate import Plate
from jagsbridge.modes.newton import maximum
from jagsbridge.modes.transform import Transform
from jagsbridge.posterior.labelling import node_name
from jagsbridge.report.cautions.fixed_priors import FixedPriors, Prior
from jagsbridge.structure.dependencies import parents
from jagsbridge.structure.latent import scales_of

# A normal prior's log density falls by this much in 4 standard deviations, and in 10.
_FAR, _VERY_FAR = 8, 50
# A prior whose log density changes by this much over a posterior sd moves the posterior by this many sds.
_LEAST_PULL = 0.5
# The data's own value counts as another answer when it is this many posterior sds away.
_ELSEWHERE = 3
# In posterior sds. With a prior's edge further off than the last, the data have settled the parameter.
_STEPS = np.linspace(0, 8, 33)
# These bound the cost. A variable's cells are taken in the order of their priors' surprise.
_MOST_CELLS_PER_PRIOR, _MOST_SEARCHES, _MOST_PARTNERS = 4, 4, 24
# One draw may fit a few observations exactly by chance, so a conflict must show from this many.
_WITNESSES = 3
# A weaker correlation may be the sample's noise, which a long move would magnify.
_LEAST_CORRELATION = 0.3
# A log-likelihood that is within this of its maximum is as high.
_LEAST_RISE = 0.25
# The normal distribution's mean and one sd to either side.
_QUANTILES = (0.16, 0.5, 0.84)


@dataclass(frozen=True, eq=False)
class _Axis:
    """Parameters on a scale without bounds, measured from their posterior medians in posterior sds."""

    prior: Prior
    centre: FloatArray
    spread: FloatArray

    @property
    def name(self) -> str:
        return self.prior.plate.name

    @property
    def varies(self) -> BoolArray:
        return np.asarray((self.spread > 0) & np.isfinite(self.spread))

    def only(self, at: int) -> "_Axis":
        return _Axis(self.prior.only(at), self.centre[at : at + 1], self.spread[at : at + 1])

    def value(self, steps: FloatArray) -> FloatArray:
        """The parameters' values at some steps from their medians, as (steps, cells)."""
        return _transform_of(self.prior).natural(self.centre + self.spread * steps[:, None])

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
        free = bounded + _transform_of(prior).log_distances(values)
        fall, free_fall = bounded[:1] - bounded[1:], free[:1] - free[1:]
        return np.where(np.isfinite(free[:1]), np.minimum(fall, free_fall), fall)


def _transform_of(prior: Prior) -> Transform:
    low, high, count = prior.low[0], prior.high[0], len(prior.cells)
    is_free = np.isinf(low) & np.isinf(high)
    return Transform(np.full(count, prior.plate.name), prior.cells, low, high, is_free, np.full(count, -1))


def _axis_of(fixed: FixedPriors, prior: Prior) -> _Axis:
    ordered = np.sort(fixed.draws(prior.plate.name, prior.cells), axis=0)
    quantiles = ordered[[int(share * len(ordered)) for share in _QUANTILES]]
    below, centre, above = _transform_of(prior).working(quantiles)
    return _Axis(prior, centre, (above - below) / 2)


@dataclass(frozen=True, eq=False)
class _Suspect:
    """One parameter, and the likelihood as it moves from a draw at its median.

    The other nodes start from a real draw, since their medians would understate their spread.
    """

    fixed: FixedPriors
    axis: _Axis
    # Which draw, counted upwards from the median.
    rank: int = 0

    @cached_property
    def _draws(self) -> FloatArray:
        return self.fixed.draws(self.axis.name, self.axis.prior.cells)[:, 0]

    @cached_property
    def _followers(self) -> list[tuple[str, IntArray, FloatArray]]:
        """The cells that make up for it, as group effects do for an intercept, with their rates.

        A rate is the slope of a cell's draws on the suspect's: cov(cell, suspect) / var(suspect).
        """
        if np.isfinite(self.axis.prior.low) or np.isfinite(self.axis.prior.high):
            return []
        own, followers = self._draws - self._draws.mean(), []
        for plate in filter(_is_unbounded, self.fixed.graph.parameters):
            cells = plate.target.ravel()
            draws = self.fixed.draws(plate.name, cells)
            rates = own @ draws / (own @ own)
            follows = np.abs(rates) * own.std() > _LEAST_CORRELATION * draws.std(axis=0)
            if follows.any():
                followers.append((plate.name, cells[follows], rates[follows]))
        return followers

    def log_likelihood(self, steps: FloatArray, partners: Sequence[_Axis] = ()) -> FloatArray:
        """The log-likelihood at each row of steps, which holds the suspect's and then each partner's."""
        axis, middle = self.axis, int(np.argsort(self._draws)[len(self._draws) // 2 + self.rank])
        names = {axis.name, *(partner.name for partner in partners), *(name for name, *_ in self._followers)}
        point, own = self.fixed.copies(middle, len(steps), names), axis.value(steps[:, 0])
        for partner, column in zip(partners, steps.T[1:], strict=True):
            point[partner.name][:, partner.prior.cells] = partner.value(column)
        for name, cells, rates in self._followers:
            point[name][:, cells] += rates * (own - self._draws[middle])
        point[axis.name][:, axis.prior.cells] = own
        return self.fixed.log_support(point)


def _is_unbounded(plate: Plate) -> bool:
    is_located = plate.distribution.locations == (0,) or plate.family.startswith("dmnorm")
    return is_located and not plate.stochastic.bounds_letter


def prior_conflicts(fixed: FixedPriors) -> Iterator[str]:
    """A sentence for each prior that is far from where the data alone would put its parameter."""
    model = fixed.model
    axes = [_axis_of(fixed, prior) for prior in fixed.priors if not prior.plate.distribution.discrete]
    # The `dnorm(0, 1)` of an effect that an unknown sd scales is no choice of prior.
    chosen = (axis for axis in axes if not scales_of(fixed.graph, axis.name))
    suspects = [suspect for axis in chosen if (suspect := _suspect_among(fixed, axis))]
    suspects.sort(key=lambda suspect: -suspect.axis.surprise(np.zeros(1)).item())
    for suspect in suspects[:_MOST_SEARCHES]:
        axis, partners = suspect.axis, _partners(fixed, suspect.axis, axes)
        peak = _peak_for_data(suspect, partners)
        repeats = (_peak_for_data(replace(suspect, rank=rank), partners) for rank in range(1, _WITNESSES))
        if all(_is_conflict(axis, found) for found in chain([peak], repeats)):
            name = node_name(model, axis.name, axis.prior.cells[0])
            value = float(f"{axis.value(np.array([peak.steps])).item():.3g}")
            alone = "take it ever further out" if peak.is_endless else f"put it near {value:,g}"
            yield (
                f"{model.at(axis.prior.plate)}: the prior of {name} is far from the data, which alone would "
                f"{alone}, so if that prior was meant to be vague, widen it or rescale the data."
            )


def _suspect_among(fixed: FixedPriors, axis: _Axis) -> _Suspect | None:
    """A cell that lies beyond its prior's edge, or whose likelihood is higher at that edge."""
    is_out = np.stack([axis.surprise(side * _STEPS) > _FAR for side in (-1, 1)])
    near = np.flatnonzero(is_out.any(axis=(0, 1)) & axis.varies)
    order = np.argsort(-axis.surprise(np.zeros(1))[0, near])
    for at in near[order][:_MOST_CELLS_PER_PRIOR].tolist():
        suspect = _Suspect(fixed, axis.only(at))
        if is_out[0, 0, at]:
            return suspect
        sides = zip((-1, 1), is_out[..., at], strict=True)
        edges = [side * _STEPS[out.argmax()] for side, out in sides if out.any()]
        here, *there = suspect.log_likelihood(np.array([0, *edges])[:, None])
        if max(there) > here:
            return suspect
    return None


def _partners(fixed: FixedPriors, suspect: _Axis, axes: list[_Axis]) -> list[_Axis]:
    """The other parameters that the search moves: singly while they are few, and then an array as one."""
    cell = suspect.prior.cells[0]
    children = (plate for plate in fixed.dependants if parents(fixed.graph, [plate])[suspect.name][cell])
    # More could fit the suspect's children exactly, and so send any precision to infinity.
    room = min(_MOST_PARTNERS, sum(plate.target.size for plate in children) // 2)
    partners: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: len(axis.centre)):
        others = np.flatnonzero(axis.varies & ((axis.name != suspect.name) | (axis.prior.cells != cell)))
        if len(partners) + len(others) <= room:
            partners += map(axis.only, others.tolist())
        elif axis.prior.plate is suspect.prior.plate and axis.varies.all():
            partners.append(axis)
    return partners


@dataclass(frozen=True)
class _Peak:
    """A parameter's maximum likelihood, as seen from its posterior median."""

    steps: float
    # Of the profile log-likelihood.
    rise: float
    # The likelihood is as high twice as far out, as when a covariate separates a binary response.
    is_endless: bool


def _peak_for_data(suspect: _Suspect, partners: list[_Axis]) -> _Peak:
    def log_likelihood(trials: FloatArray, n_held: int = 0) -> FloatArray:
        return suspect.log_likelihood(np.pad(trials[0], ((0, 0), (n_held, 0))), partners)[None]

    start, held = maximum(partial(log_likelihood, n_held=1), np.zeros(len(partners)))
    best, free = maximum(log_likelihood, np.r_[0, start])
    further = log_likelihood(2 * best[None, None]).item()
    is_endless = abs(best[0]) > _ELSEWHERE and further > free - _LEAST_RISE
    return _Peak(float(best[0]), free - held, is_endless)


def _is_conflict(suspect: _Axis, peak: _Peak) -> bool:
    """Whether the peak lies beyond the prior's edge, and far enough from the posterior to matter.

    For a normal prior and likelihood, `here + rise` is z^2 / 2, where z = (peak - prior mean) / sqrt(prior
    variance + sampling variance).
    """
    below, here, above, there = suspect.surprise(np.array([-1, 0, 1, peak.steps]))[:, 0]
    matters = abs(above - below) / 2 > _LEAST_PULL or abs(peak.steps) > _ELSEWHERE or here > _VERY_FAR
    return bool(there > _FAR and here + peak.rise > _FAR and matters)
