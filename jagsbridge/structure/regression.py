"""Observed nodes seen as the outcome of a generalised linear model."""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.model.evaluate import Block
from jagsbridge.structure.linear import Affine, Linear

# The inverse links that each family may have; "" is the identity.
_INVERSE_LINKS = {
    "dnorm": ("",),
    "dpois": ("exp",),
    "dbern": ("ilogit", "phi", "icloglog"),
    "dbin": ("ilogit", "phi", "icloglog"),
}


@dataclass(frozen=True, eq=False)
class Regression:
    block: Block
    # "dnorm", "dpois" or "dbin", which includes Bernoulli outcomes.
    family: str
    inverse_link: str
    predictor: Affine
    outcome: FloatArray
    # All 1 except for a binomial.
    trials: FloatArray


def regression_of(linear: Linear, block: Block) -> Regression | None:
    relation, scope = block.stochastic, linear.graph.scope(block)
    name = block.family
    if relation.lower or relation.upper:
        return None
    for inverse_link in _INVERSE_LINKS.get(name, ()):
        if (predictor := linear.predictor(block, relation.arguments[0], inverse_link)) and predictor.terms:
            trials = np.broadcast_to(
                scope.value(relation.arguments[1])[0] if name == "dbin" else 1.0, block.size
            )
            if not np.isnan(trials).any():
                return Regression(
                    block, name.replace("dbern", "dbin"), inverse_link, predictor, scope.outcome()[0], trials
                )
    return None
