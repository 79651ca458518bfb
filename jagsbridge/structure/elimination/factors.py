"""Each density as a table of weights over the states that it depends on."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.model.builtins.distribution import Domain
from jagsbridge.model.evaluate import Plate
from jagsbridge.structure.elimination.circuit import MOST_ARGUMENTS, CannotSum, Circuit, Symbols
from jagsbridge.structure.elimination.tables import Supports, TableGrid, Tables, starts_of
from jagsbridge.structure.elimination.weights import Weights, weights_of

_FAR_BELOW = -1e100


@dataclass(frozen=True, eq=False)
class Factors:
    """Tables of weights, one for each row of `scopes`."""

    scopes: IntArray
    # The entries of one table after another.
    weights: Weights
    # For each factor, the number of a stochastic instance whose density it holds; -1 if it holds none.
    origins: IntArray

    def take(self, supports: Supports, chosen: BoolArray) -> "Factors":
        is_taken = np.repeat(chosen, supports.sizes[self.scopes].prod(axis=1))
        return Factors(self.scopes[chosen], self.weights[is_taken], self.origins[chosen])


def joined(parts: list[Factors]) -> Factors:
    columns = zip(*((part.scopes, part.weights, part.origins) for part in parts), strict=True)
    return Factors(*map(np.concatenate, columns))


def validity(arithmetic: Circuit | Tables, domain: Domain, value: Symbols) -> Symbols:
    """Return 1 where a parameter is in its domain, and otherwise 0; as a constant where that is certain."""
    apply = arithmetic.apply
    above = apply(">=", value, domain.low) if domain.low > -np.inf else 1.0
    below = apply(">=", domain.high, value) if domain.high < np.inf else 1.0
    return np.where(domain.excess(value) > 0, 0.0, apply("*", above, below))


def densities(
    circuit: Circuit, plate: Plate, grid: TableGrid, x: Symbols, arguments: list[Symbols]
) -> Weights:
    """Return the plate's density of the scalar `x` at each entry of the grid."""
    if np.isnan(x).any():
        raise CannotSum("a parameter's prior depends on it")
    apply = circuit.apply
    valid = np.ones(len(x))
    for parameter, value in zip(plate.distribution.parameters, arguments, strict=True):
        valid = apply("*", valid, validity(circuit, parameter.domain, value))
    if plate.family == "dbern":
        [p] = arguments
        return weights_of(plain=apply("*", valid, np.where(x == 1, p, apply("-", 1, p))))
    # JAGS will not start at the logarithm of a negative number, even one that `ifelse` passes over.
    arguments = [
        np.where(np.isnan(value) | (valid == 0), apply("ifelse", valid, value, 1), value)
        for value in arguments
    ]

    def where_valid(log: Symbols, **columns: FloatArray | float) -> Weights:
        # A sum is scaled by its largest `log`, which must not be that of a term of weight 0.
        return weights_of(plain=valid, log=apply("ifelse", valid, log, _FAR_BELOW), **columns)

    match plate.family, arguments:
        case "dpois", [mean]:
            # mean^x exp(-mean) / x!
            power = _power_within(grid, x)
            log = apply("-", apply("*", x - power, apply("log", mean)), mean)
            return where_valid(log, constant=-gammaln(x + 1), ratio=mean, power=power)
        case "dbin", [p, n] if not np.isnan(n).any():
            # choose(n, x) p^x (1 - p)^(n - x)
            failures = np.maximum(n - x, 0)
            constant = np.where(x <= n, gammaln(n + 1) - gammaln(x + 1) - gammaln(failures + 1), -np.inf)
            q = apply("-", 1, p)
            power = _power_within(grid, failures)
            log = apply("+", apply("*", x, apply("log", p)), apply("*", failures - power, apply("log", q)))
            return where_valid(log, constant=constant, ratio=q, power=power)
        case "dnorm", [mean, precision]:
            # sqrt(tau / 2 pi) exp(-tau (x - mean)^2 / 2)
            distance = apply("-", x, mean)
            square = apply("*", apply("*", 0.5, precision), apply("*", distance, distance))
            log = apply("-", apply("*", 0.5, apply("log", precision)), square)
            return where_valid(log, constant=-np.log(2 * np.pi) / 2)
    if not plate.distribution.law or len(arguments) >= MOST_ARGUMENTS:
        raise CannotSum(f"jagsbridge has no sum over the parents of `{plate.family}`")
    return where_valid(apply(f"logdensity.{plate.family[1:]}", x, *arguments))


def _power_within(grid: TableGrid, exponent: FloatArray) -> FloatArray:
    """Return the part of an exponent that grows with a capped count, which is that count's index.

    It is 0 in a table for which that would leave a negative rest.
    """
    is_capped = grid.supports.are_capped[grid.scopes][grid.owners]
    power = (grid.indices * is_capped).max(axis=1)
    fits = np.minimum.reduceat(exponent - power, starts_of(grid.counts)) >= 0
    return np.where(fits[grid.owners], power, 0.0)
