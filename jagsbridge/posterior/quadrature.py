"""Adaptive Gauss-Hermite quadrature (Liu and Pierce 1994), for many small integrals at once.

A point is (draws, integrals, dimensions), and the log of the integrand there is (draws, integrals).
"""

from collections.abc import Callable
from itertools import combinations, product

import numpy as np

from jagsbridge.arrays import FloatArray

type LogIntegrand = Callable[[FloatArray], FloatArray]

_MOST_STEPS = 30
# Both are in standard deviations: the step of the finite differences, and a move too short to matter.
_DIFFERENCE_STEP = 0.1
_SHORT_MOVE = 0.3
# One step may widen a standard deviation 10 times. Where the curvature is wrong, it does so.
_LEAST_CURVATURE = 0.01


def log_integrals(log_f: LogIntegrand, start: FloatArray, sds: FloatArray, n_nodes: int) -> FloatArray:
    """Return the log of each integral, by a rule with `n_nodes` in each dimension around its mode.

    With x = mode + axes z, the integral of f is |axes| times the sum of weight f(x) exp(z'z / 2).
    """
    mode, axes = _mode_and_axes(log_f, start, sds)
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    log_weights = np.log(weights) + nodes**2 / 2
    total = np.full(start.shape[:2], -np.inf)
    for chosen in map(list, product(range(n_nodes), repeat=start.shape[2])):
        point = mode + np.einsum("...ij,j", axes, nodes[chosen])
        total = np.logaddexp(total, log_f(point) + log_weights[chosen].sum())
    return np.asarray(total + np.linalg.slogdet(axes)[1])


def _mode_and_axes(log_f: LogIntegrand, start: FloatArray, sds: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mode by Newton's method, and a root of the covariance there. `sds` is a first guess."""
    best = start
    highest = np.full(start.shape[:2], -np.inf)
    move = np.zeros(start.shape)
    axes = np.broadcast_to(sds[..., None] * np.eye(start.shape[2]), (*start.shape, start.shape[2]))
    for _ in range(_MOST_STEPS):
        here, gradient, hessian = _derivatives(log_f, best + move, axes)
        is_finite = np.isfinite(hessian).all(axis=(2, 3))
        curvatures, directions = np.linalg.eigh(np.where(is_finite[..., None, None], -hessian, 1))
        widths = np.maximum(curvatures, _LEAST_CURVATURE) ** -0.5
        new_axes = axes @ directions * widths[..., None, :]
        step = np.einsum("...ij,...i->...j", directions, gradient) * widths
        # A step that overshoots is tried again at a quarter of its length.
        is_better = is_finite & (here > highest - _SHORT_MOVE**2)
        best = np.where(is_better[..., None], best + move, best)
        highest = np.where(is_better, here, highest)
        move = np.where(is_better[..., None], np.einsum("...ij,...j->...i", new_axes, step), move / 4)
        axes = np.where(is_better[..., None, None], new_axes, axes)
        if is_better.all() and np.abs(step).max() < _SHORT_MOVE and widths.max() < 2:
            return best + move, axes
    return best, axes


def _derivatives(
    log_f: LogIntegrand, point: FloatArray, axes: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the value, gradient and Hessian along the axes, by finite differences."""
    steps = np.moveaxis(axes, -1, 0) * _DIFFERENCE_STEP
    here = log_f(point)
    up = np.stack([log_f(point + step) for step in steps], axis=-1)
    down = np.stack([log_f(point - step) for step in steps], axis=-1)
    hessian = (up + down - 2 * here[..., None])[..., None] * np.eye(len(steps))
    for i, j in combinations(range(len(steps)), 2):
        mixed = log_f(point + steps[i] + steps[j]) - up[..., i] - up[..., j] + here
        hessian[..., i, j] = hessian[..., j, i] = mixed
    return here, (up - down) / (2 * _DIFFERENCE_STEP), hessian / _DIFFERENCE_STEP**2
