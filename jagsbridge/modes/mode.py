"""One mode or plateau: its normal approximation, and its rough mass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp, softmax

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.modes.surface import Context, Surface
from jagsbridge.modes.transform import Transform

# The posterior is weighed at these distances along each row of the basis, in standard deviations.
_RUNGS = np.r_[0.1, 0.5, 1, 1.5, 2.1, 2.8, 4, 6, 10, 20, 50, 150, 500, 2000, 1e4, 1e5]
_LINE = np.r_[-_RUNGS[::-1], _RUNGS]
_LOG_SPACING = np.log(np.gradient(_LINE))
# A mode ends where its log density has fallen by this much, and a plateau also where it has risen.
_FALL_AT_EDGE = 4
_RISE_AT_EDGE = 2
# A line that has fallen by this much, this far out, is followed no further.
_FALL_TO_NOTHING = 17
_NEAR = 6
# Log masses that are this close cannot be told apart.
_ROUGHNESS_OF_MASS = 1.5
# As a share of a line's mass. The tail of an ordinary mode has less.
_LEAST_PLATEAU = 0.1
_MOST_WIDENING = 1.4


@dataclass(frozen=True, eq=False)
class Mode:
    surface: Surface
    context: Context
    # On the scalars' working scales. The rows of the basis are uncorrelated moves of about one sd.
    position: FloatArray
    basis: FloatArray
    log_density: float
    # The log density along each row of the basis, less that at the position, as (rows, _LINE).
    lines: FloatArray
    # The curvature is known, and the surface is level here.
    is_settled: bool

    @property
    def scalars(self) -> Transform:
        return self.surface.scalars

    @property
    def point(self) -> Values:
        """Every parameter, as one draw."""
        return self.context.values

    @cached_property
    def _own_lines(self) -> FloatArray:
        """The lines, as far as the mode's edge on each side."""
        is_outside = (self.lines < -_FALL_AT_EDGE) | (self.lines > _RISE_AT_EDGE)
        below, above = np.split(is_outside, 2, axis=1)
        is_past = np.hstack([below[:, ::-1].cumsum(axis=1)[:, ::-1], above.cumsum(axis=1)]) > 0
        return np.where(is_past & (np.abs(_LINE) > _RUNGS[0]), -np.inf, self.lines)

    @property
    def is_on_a_slope(self) -> bool:
        """Whether the density rises right beside it, so that it is no mode or plateau after all."""
        return bool((self.lines[:, np.abs(_LINE) <= 1] > _RISE_AT_EDGE / 2).any())

    @cached_property
    def log_mass(self) -> float:
        """Laplace's approximation, with the integral along each line in place of a normal's."""
        widths = logsumexp(self._own_lines + _LOG_SPACING, axis=1)
        return float(self.log_density + widths.sum() + np.linalg.slogdet(self.basis)[1])

    @cached_property
    def own_normal(self) -> tuple[FloatArray, FloatArray]:
        """The centre and a basis of a normal distribution with the mean and the spread of this mode alone."""
        means, sds = np.nan_to_num(_moments(self._own_lines))
        return self.position + means @ self.basis, np.maximum(sds, _RUNGS[0])[:, None] * self.basis

    @property
    def sds(self) -> FloatArray:
        return np.asarray(np.linalg.norm(self.own_normal[1], axis=0))

    def deviates(self, working: FloatArray) -> FloatArray:
        """How many sds of `own_normal` the points lie from its centre, along each row of its basis."""
        centre, basis = self.own_normal
        return np.asarray((working - centre) @ np.linalg.pinv(basis, rcond=0))

    def higher_on_a_line(self) -> FloatArray | None:
        """The highest point on the lines, if the climb stopped well short of it, as in a funnel's neck."""
        row, rung = np.unravel_index(self.lines.argmax(), self.lines.shape)
        return self.position + _LINE[rung] * self.basis[row] if self.lines.max() > _RISE_AT_EDGE else None

    def plateaus(self) -> Iterator["Mode"]:
        """The stretches of its lines that lie beyond its edge, and yet hold much of their mass.

        One that slopes gently up to the mode would stop no climb.
        """
        is_outer = np.isinf(self._own_lines)
        for side in (_LINE < 0, _LINE > 0):
            outer = np.where(is_outer & side, self.lines, -np.inf)
            shares = softmax(self.lines + _LOG_SPACING, axis=1).sum(axis=1, where=is_outer & side)
            for row in np.flatnonzero(shares > _LEAST_PLATEAU):
                [mean], [sd] = _moments(outer[[row]])
                position = self.position + mean * self.basis[row]
                basis = self.basis.copy()
                basis[row] *= max(1, sd / 2)
                context = self.surface.at(self.context, position[None])
                yield mode_at(self.surface, context, position, basis, is_settled=False)

    def covering_normal(self, widening: float) -> tuple[FloatArray, FloatArray]:
        """Return the centre and a basis of a normal distribution that covers all the mass on the lines."""
        means, sds = _moments(self.lines)
        widening = max(widening, min(1 + self._departure, _MOST_WIDENING))
        return self.position + means @ self.basis, widening * sds[:, None] * self.basis

    @property
    def _departure(self) -> float:
        """How far the worst line's mean and log variance are from those that the curvature implies."""
        means, sds = _moments(self.lines)
        return float(np.hypot(means, 2 * np.log(sds)).max(initial=0)) if self.is_settled else np.inf

    @property
    def is_usable(self) -> bool:
        """Whether each line is fine enough and long enough to hold its mass."""
        sds = _moments(self.lines)[1]
        return bool(((sds > _RUNGS[0]) & (sds < _RUNGS[-1] / 3)).all())

    def reordered(self, order: IntArray) -> "Mode":
        """Return the mode with its scalars in another order."""
        surface = replace(self.surface, scalars=self.scalars.take(order))
        return replace(self, surface=surface, position=self.position[order], basis=self.basis[:, order])

    def at(self, working: FloatArray, rng: Generator | None = None) -> Values:
        """Points with these scalars. The effects follow them and, with `rng`, are drawn about their modes."""
        context = self.surface.at(self.context.take(np.zeros(len(working), np.intp)), working)
        point = context.values
        if rng:
            for effects in self.surface.effects:
                noise = context.sds[effects.name] * rng.normal(size=context.sds[effects.name].shape)
                point = effects.written(point, effects.values(point) + noise)
        return {name: np.broadcast_to(own, (len(working), own.shape[1])) for name, own in point.items()}


def main_mode(modes: list[Mode]) -> Mode | None:
    """The highest of those that have about the greatest mass, since its curvature is the best known."""
    heavy = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _ROUGHNESS_OF_MASS]
    return max(heavy, key=lambda mode: mode.log_density, default=None)


def mode_at(
    surface: Surface, context: Context, position: FloatArray, basis: FloatArray, is_settled: bool
) -> Mode:
    """The mode at a point that has stopped climbing. Each line is followed far only if it stays high."""
    linear = np.flatnonzero(surface.scalars.is_linear)

    def log_density(moves: FloatArray) -> FloatArray:
        # A scalar on its own scale has no Jacobian.
        barriers = surface.scalars.take(linear).log_distances((position + moves)[:, linear]).sum(axis=1)
        return np.fmax(surface.log_density(context, (position + moves)[None])[0] - barriers, -np.inf)

    moves = _LINE[:, None] * basis[:, None]
    is_near = np.abs(_LINE) <= _NEAR
    lines = np.full(moves.shape[:2], -np.inf)
    log_densities = log_density(np.vstack([np.zeros(len(position)), *moves[:, is_near]]))
    lines[:, is_near] = np.reshape(log_densities[1:] - log_densities[0], (len(basis), is_near.sum()))
    last_near = np.searchsorted(_LINE, _LINE.clip(-_NEAR, _NEAR))
    if (is_wanted := ~is_near & (lines[:, last_near] > -_FALL_TO_NOTHING)).any():
        lines[is_wanted] = log_density(moves[is_wanted]) - log_densities[0]
    peak = log_densities[0] - surface.held_prior(context.values).item()
    return Mode(surface, context, position, basis, peak, lines, bool(is_settled))


def _moments(lines: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean and the standard deviation along each line."""
    weights = softmax(lines + _LOG_SPACING, axis=1)
    means = weights @ _LINE
    return means, np.sqrt((weights * np.square(_LINE - means[:, None])).sum(axis=1))
