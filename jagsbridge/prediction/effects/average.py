"""New random effects for an effect that is averaged over a population."""

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from jagsbridge.arrays import FloatArray
from jagsbridge.model.builtins.multivariate import inverse
from jagsbridge.model.evaluate import Scope


def spread_shares(n_draws: int, n_repeats: int, shape: tuple[int, int], rng: Generator) -> FloatArray:
    """Return uniform numbers as (draws * repeats, instances, cells), spread evenly within each draw.

    Each instance has one repeat in each of n_repeats equal parts, and the instances share each part out
    likewise. A mean over such a Latin hypercube has far less noise than one over independent numbers.
    """
    n_instances, n_cells = shape
    size = (n_draws, n_repeats, n_instances, n_cells)
    parts = rng.permuted(np.broadcast_to(np.arange(n_repeats)[:, None, None], size), axis=1)
    places = rng.permuted(np.broadcast_to(np.arange(n_instances)[:, None], size), axis=2)
    ranks = parts * n_instances + np.take_along_axis(places, parts, axis=1)
    return ((ranks + rng.uniform(1e-9, 1 - 1e-9, size)) / (n_repeats * n_instances)).reshape(-1, *shape)


def drawn_at(scope: Scope, shares: FloatArray) -> FloatArray:
    """Draw a stochastic node. The same shares give draws that move smoothly with its parameters."""
    plate = scope.plate
    arguments, lower, upper = scope.parameters()
    if plate.family == "dnorm" and lower is None and upper is None:
        return np.asarray(arguments[0] + ndtri(shares[..., 0]) / np.sqrt(arguments[1]))
    if plate.family == "dbern":
        return 1.0 * (shares[..., 0] < arguments[0])
    if plate.family == "dcat":
        totals = arguments[0].cumsum(axis=-1)
        return np.asarray(1.0 + (totals < shares * totals[..., -1:]).sum(axis=-1))
    if plate.family in ("dmnorm", "dmnorm.vcov"):
        covariance = inverse(arguments[1]) if plate.family == "dmnorm" else arguments[1]
        return np.asarray(arguments[0] + (np.linalg.cholesky(covariance) @ ndtri(shares)[..., None])[..., 0])
    if plate.distribution.cdf:
        return plate.distribution.quantile_within(shares[..., 0], arguments, lower, upper)
    return scope.draw(np.random.default_rng(int(shares.flat[0] * 2**53)), len(shares))
