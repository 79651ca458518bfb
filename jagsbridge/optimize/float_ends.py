"""The mass that lies beyond where a log or a logit can be turned back into a float.

Under `dgamma(0.001, 0.001)`, half the prior is below 1e-304. So the node stops at the last safe float, where
the likelihood has long been flat, while its prior goes on along the working scale.
"""

from collections.abc import Callable

import numpy as np

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.transform import HIGHEST_LOG, HIGHEST_LOGIT, LOWEST, Transform

# The log prior on the working scale at x, less that at the last safe value v, for parameters a and b.
_BEYOND = {
    "dgamma": "a * (x - v)",
    "dchisqr": "a / 2 * (x - v)",
    "dweib": "a * (x - v) - b * (exp(a * x) - exp(a * v))",
    "dbeta": "a * min(x - v, 0) - b * max(x - v, 0)",
    "dlnorm": "b / 2 * ((v - a)^2 - (x - a)^2)",
}
_CURVED = ("dweib", "dlnorm")
# Around an end, the density is compared at points this far apart.
_STRIDE = 4.0
_TOLERANCE = 0.01


def continuation(graph: Graph, plate: Plate) -> tuple[str, float, float] | None:
    """Return the formula that carries a prior past the ends of its floats, and those ends; or None."""
    if plate.family not in _BEYOND:
        return None
    arguments, lower, upper = graph.scope(plate).parameters()
    shapes = arguments if plate.family == "dbeta" else arguments[:1]
    has_spike = plate.family == "dlnorm" or not all((shape >= 1).all() for shape in shapes)
    if not has_spike or (lower is not None and not (lower <= 0).all()):
        return None
    # An upper bound makes the working scale a logit, which shifts the log. Only a straight tail ignores that.
    if upper is not None and plate.family in _CURVED:
        return None
    highest = HIGHEST_LOGIT if plate.family == "dbeta" else HIGHEST_LOG if plate.family in _CURVED else np.inf
    return _BEYOND[plate.family], LOWEST, highest if upper is None else np.inf


def lost_share(
    mode: Mode,
    scalars: Transform,
    centre: FloatArray,
    to_new: Callable[[FloatArray], tuple[Values, FloatArray]],
    rewritten: Graph,
) -> float:
    """Estimate the largest share of the posterior that a rewritten model loses beyond some scalar's end.

    From three points inside an end, the original's log density is continued as a parabola. Where that leaves
    real mass, the rewritten model must follow it. `to_new` takes the scalars' working values to its
    parameters, and gives the log Jacobian.
    """
    ends = [(at, end) for at in np.flatnonzero(~scalars.is_linear) for end in scalars.ends[:, at]]
    if not ends:
        return 0
    working = np.tile(centre, (len(ends), 4, 1))
    for row, (at, end) in enumerate(ends):
        working[row, :, at] = end + np.sign(end) * _STRIDE * np.array([-2, -1, 0, 3])
    natural = scalars.natural(np.vstack([centre, working[:, :3].reshape(-1, len(centre))]))
    log_densities = mode.surface.graph.log_densities(scalars.written(mode.point, natural)).sum(axis=0)
    log_densities += np.where(scalars.is_linear, 0, scalars.log_distances(natural)).sum(axis=1)
    first, second, last = (log_densities[1:] - log_densities[0]).reshape(-1, 3).T
    # The tail is about exponential, and the rest of the line about 1 wide.
    tails = np.exp(last) * _STRIDE / np.maximum(second - last, 1e-9)
    shares = np.nan_to_num(1 / (1 + 1 / tails))
    if not (real := np.flatnonzero(shares > 1e-9)).size:
        return 0
    point, log_jacobian = to_new(working[real, 2:].reshape(-1, len(centre)))
    at_end, beyond = (rewritten.log_densities(point).sum(axis=0) - log_jacobian).reshape(-1, 2).T
    # Three strides on, by Newton's backward differences.
    expected = (3 * (last - second) + 6 * (last - 2 * second + first))[real]
    is_followed = np.abs(beyond - at_end - expected) < _TOLERANCE * (1 + np.abs(expected))
    return float(shares[real][~is_followed].max(initial=0))
