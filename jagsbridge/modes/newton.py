"""Newton's method on finite differences, for many points at once.

Each point carries its own basis, which every step turns and stretches until its rows are uncorrelated moves
of one standard deviation. So neither the data's units nor a narrow ridge costs the differences any digits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray

# From trials of each point, as (points, trials, dimensions), to their log densities; -inf where impossible.
type LogDensity = Callable[[FloatArray], FloatArray]

# Finite differences are this share of a standard deviation.
DIFFERENCE_STEP = 0.2
MOST_STEPS = 40
_MOST_GUESSES = 10
# One step may lengthen or shorten a row of the basis by this factor.
_MOST_STRETCH = 1e3
# A basis that changes by less than this factor is settled.
_SETTLED_STRETCH = 4
# Newton's step is tried cut to each of these lengths, in standard deviations, and then at these multiples.
_RADII = np.array([0.3, 1, 3, 10, 30, 100, 1e3, 1e5])
_MULTIPLES = np.array([0.5, 1, 2, 4, 16])
# Each direction is also tried alone, lest a poor step in another spoil it.
_RADIUS_ALONE = 15
# A smaller rise of the log density is no progress.
_LEAST_RISE = 0.1
_LEAST_RISE_OF_RIVALS = 0.7
# A rise that the slope does not account for by this much is a leap.
_LEAP = 1
# With a curvature below this, in a row of the basis, a point is in a valley.
_SADDLE = -0.5
# At a kink or the edge of a plateau the basis never settles, so a point stops after this many idle steps.
_MOST_IDLE_STEPS = 4
# As shares of the log density: its rounding error, and the least change that differences should show.
_ROUNDING = 1e-14
_LEAST_CHANGE = 1e-8


@dataclass(eq=False)
class Climbers:
    # As (points, dimensions), and (points, rows, dimensions).
    position: FloatArray
    basis: FloatArray
    log_density: FloatArray
    # The last step left the basis about as it was.
    is_settled: BoolArray
    # The highest log density from which a step began, and the steps since the last rise.
    best_start: FloatArray
    n_idle: IntArray

    @classmethod
    def at(cls, log_density: LogDensity, position: FloatArray, widths: FloatArray) -> "Climbers":
        """Set up points that have yet to climb. `widths` are guesses at each axis's sd, however wrong."""
        count, n_dimensions = position.shape
        identity = np.eye(n_dimensions)
        axes = DIFFERENCE_STEP * np.vstack([np.zeros(n_dimensions), identity, -identity])
        for _ in range(_MOST_GUESSES):
            log_densities = log_density(position[:, None] + axes * widths[:, None])
            slopes, curvatures = _differences(log_densities)
            stretch = np.where(np.isfinite(curvatures), _stretch(slopes, curvatures), 1 / _MOST_STRETCH)
            widths = widths * stretch
            is_possible = np.isfinite(log_densities[:, 0])
            if not np.isin(stretch[is_possible], [1 / _MOST_STRETCH, _MOST_STRETCH]).any():
                break
        return cls(
            position=position.copy(),
            basis=widths[:, :, None] * identity,
            log_density=log_densities[:, 0],
            is_settled=np.zeros(count, bool),
            best_start=np.full(count, -np.inf),
            n_idle=np.zeros(count, np.intp),
        )

    @property
    def has_stopped(self) -> BoolArray:
        return np.asarray(self.n_idle >= np.where(self.is_settled, 1, _MOST_IDLE_STEPS))

    def step(self, log_density: LogDensity, chosen: IntArray, is_thorough: BoolArray) -> None:
        """Move the chosen points uphill, in place.

        Unless it `is_thorough`, a point stays put in each direction in which it is within one sd of the
        top. So it stays on a plateau, whose mass may matter however low it is.
        """
        position = self.position[chosen]
        basis = self.basis[chosen]
        stencil = position[:, None] + _stencil(position.shape[1]) @ basis
        near = log_density(stencil)
        basis, stretch, slopes, curvatures = _whitened(basis, *_derivatives(near, position.shape[1]))
        moves = _trial_moves(slopes, curvatures, is_thorough)
        trials = position[:, None] + moves @ basis

        # A difference may itself have landed far higher, as across a step function.
        beside = np.where(near > near[:, :1] + 1, near, -np.inf)
        # A very long move may overflow to NaN.
        log_densities = np.hstack([near[:, :1], beside[:, 1:], np.fmax(log_density(trials), -np.inf)])
        # From level ground, a leap would be to some other mode.
        is_level = ((np.abs(slopes) < 1) & (curvatures > _SADDLE)).all(axis=1) & ~is_thorough
        promised = np.pad(np.einsum("ptk,pk->pt", moves, slopes), ((0, 0), (near.shape[1], 0)))
        log_densities[is_level[:, None] & (log_densities > near[:, :1] + promised + _LEAP)] = -np.inf

        least_rise = np.where(is_thorough, _LEAST_RISE, _LEAST_RISE_OF_RIVALS)
        has_risen = log_densities.max(axis=1) > near[:, 0] + least_rise
        rows = np.arange(len(chosen))
        best = log_densities.argmax(axis=1) * (has_risen | is_thorough)
        self.position[chosen] = np.hstack([stencil, trials])[rows, best]
        self.basis[chosen] = basis
        self.log_density[chosen] = log_densities[rows, best]
        self.is_settled[chosen] = (np.abs(np.log(stretch)) < np.log(_SETTLED_STRETCH)).all(axis=1)
        # Where the density is itself an approximation, an earlier rise may not have been real.
        has_risen &= near[:, 0] >= self.best_start[chosen] - _LEAST_RISE
        self.best_start[chosen] = np.maximum(self.best_start[chosen], near[:, 0])
        # A point that is still finding the length of a ridge is not idle.
        is_idle = (stretch < _SETTLED_STRETCH).all(axis=1) | (stretch < 1 / _SETTLED_STRETCH).any(axis=1)
        self.n_idle[chosen] = np.where(has_risen, 0, self.n_idle[chosen] + is_idle)


def evaluations_per_step(n_dimensions: int) -> int:
    return 1 + n_dimensions * (n_dimensions + 2) + len(_RADII) + len(_MULTIPLES)


def maximum(log_density: LogDensity, start: FloatArray) -> tuple[FloatArray, float]:
    """Return the highest point reached from one start, with first steps of about 1, and its log density."""
    climber = Climbers.at(log_density, start[None], np.ones((1, len(start))))
    for _ in range(MOST_STEPS):
        # One step more, once it has stopped, gives the digits that a message shows.
        is_last = climber.has_stopped.all()
        climber.step(log_density, np.zeros(1, np.intp), np.ones(1, bool))
        if is_last:
            break
    return climber.position[0], climber.log_density.item()


def _whitened(basis: FloatArray, gradient: FloatArray, curvature: FloatArray) -> tuple[FloatArray, ...]:
    """Turn and stretch a basis to the curvature. Return it, and each row's stretch, slope and curvature."""
    curvatures, directions = np.linalg.eigh(curvature)
    slopes = np.einsum("pa,pak->pk", gradient, directions)
    stretch = _stretch(slopes, curvatures)
    return stretch[:, :, None] * (directions.mT @ basis), stretch, slopes * stretch, curvatures * stretch**2


def _trial_moves(slopes: FloatArray, curvatures: FloatArray, is_thorough: BoolArray) -> FloatArray:
    """Return Newton's step in several lengths, as (points, trials, rows), uphill whatever the curvature."""
    strengths = np.maximum(np.abs(curvatures), 1e-200)
    lengths = np.abs(slopes) / strengths
    lengths[(slopes**2 < strengths) & ~is_thorough[:, None]] = 0
    # At a saddle there is no slope to follow.
    step = np.copysign(np.maximum(lengths, 2 * (curvatures < _SADDLE)), slopes)[:, None]
    alone = step.clip(-_RADIUS_ALONE, _RADIUS_ALONE) * np.eye(slopes.shape[1])
    return np.hstack([step.clip(-_RADII[:, None], _RADII[:, None]), step * _MULTIPLES[:, None], alone])


def _stencil(n_dimensions: int) -> FloatArray:
    """Return the finite-difference moves: none, along each row and each pair of rows, and their opposites."""
    first, second = np.triu_indices(n_dimensions, 1)
    axes = DIFFERENCE_STEP * np.eye(n_dimensions)
    moves = np.vstack([axes, axes[first] + axes[second]])
    return np.vstack([np.zeros((1, n_dimensions)), moves, -moves])


def _stretch(slopes: FloatArray, curvatures: FloatArray) -> FloatArray:
    """Return the sd along each row of a basis or, with no curvature, how far the density takes to change."""
    # Even a steep row doubles, or its curvature might stay hidden in rounding errors.
    stretch = np.minimum(np.abs(curvatures) ** -0.5, np.maximum(2, 0.5 / np.abs(slopes)))
    return np.asarray(stretch.clip(1 / _MOST_STRETCH, _MOST_STRETCH))


def _differences(log_densities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return slopes and curvatures, from the log densities at no move, some moves and their opposites."""
    up, down = np.split(log_densities[:, 1:] - log_densities[:, :1], 2, axis=1)
    # Far below the top, rounding would swamp a change of 1.
    scale = np.maximum(1, _LEAST_CHANGE * np.abs(log_densities[:, :1]))
    noise = _ROUNDING * np.abs(log_densities[:, :1])
    first, second = (np.where(np.abs(own) < noise, 0, own) for own in (up - down, up + down))
    return first / scale / (2 * DIFFERENCE_STEP), -second / scale / DIFFERENCE_STEP**2


def _derivatives(log_densities: FloatArray, n_dimensions: int) -> tuple[FloatArray, FloatArray]:
    """Return the gradient and minus the Hessian, given the log densities at the stencil."""
    first, second = _differences(log_densities)
    along = second[:, :n_dimensions]
    paired = second[:, n_dimensions:]
    rows, columns = np.triu_indices(n_dimensions, 1)
    crossed = (paired - along[:, rows] - along[:, columns]) / 2
    # Where a difference has left the support, the next is made ten times shorter.
    is_inside = np.isfinite(along)
    curvature = np.where(is_inside, along, 100)[:, :, None] * np.eye(n_dimensions)
    curvature[:, rows, columns] = curvature[:, columns, rows] = np.where(np.isfinite(crossed), crossed, 0)
    return np.where(is_inside, first[:, :n_dimensions], 0), curvature
