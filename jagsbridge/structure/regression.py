"""Observed nodes seen as the outcome of a generalised linear model."""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.structure.linear import Affine, Linear

# The inverse links that each family may have; "" is the identity.
_INVERSE_LINKS = {
    "dnorm": ("",),
    "dpois": ("exp",),
    "dbin": ("ilogit", "phi", "icloglog"),
}


@dataclass(frozen=True, eq=False)
class Regression:
    plate: Plate
    # "dnorm", "dpois" or "dbin", which includes Bernoulli outcomes.
    family: str
    inverse_link: str
    predictor: Affine
    outcome: FloatArray
    # All 1 except for a binomial.
    trials: FloatArray


def trials_of(graph: Graph, plate: Plate) -> FloatArray:
    """Return each instance's number of trials: NaN if it is latent, and 1 for any node but a binomial."""
    is_binomial = plate.family == "dbin"
    trials = graph.scope(plate).value(plate.stochastic.arguments[1])[0] if is_binomial else 1.0
    return np.broadcast_to(trials, plate.size)


def regression_of(linear: Linear, plate: Plate) -> Regression | None:
    """Read an observed plate as a generalised linear model; None if it is not one."""
    relation = plate.stochastic
    graph = linear.graph
    trials = trials_of(graph, plate)
    if relation.lower or relation.upper or np.isnan(trials).any():
        return None
    family = "dbin" if plate.family == "dbern" else plate.family
    for inverse_link in _INVERSE_LINKS.get(family, ()):
        predictor = linear.predictor(plate, relation.arguments[0], inverse_link)
        if predictor and predictor.terms:
            return Regression(plate, family, inverse_link, predictor, graph.scope(plate).outcome()[0], trials)
    return None
