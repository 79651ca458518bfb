"""Each density as a table of weights over the states that it depends on."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.model.builtins.distribution import Distribution, Domain
from jagsbridge.structure.elimination.circuit import MOST_ARGUMENTS, CannotSum, Circuit, Symbols
from jagsbridge.structure.elimination.tables import Grid, States, Tables, starts_of
from jagsbridge.structure.elimination.weights import Weights, weights_of

_FAR_BELOW = -1e100


@dataclass(frozen=True, eq=False)
class Factors:
    scopes: IntArray
    # The entries of one table after another.
    weights: Weights
    # For each factor, the number of a stochastic instance whose density it holds; -1 if it holds none.
    origins: IntArray

    def take(self, states: States, chosen: BoolArray) -> "Factors":
        is_taken = np.repeat(chosen, states.sizes[self.scopes].prod(axis=1))
        return Factors(self.scopes[chosen], self.weights[is_taken], self.origins[chosen])


def joined(parts: list[Factors]) -> Factors:
    columns = zip(*((part.scopes, part.weights, part.origins) for part in parts), strict=True)
    return Factors(*map(np.concatenate, columns))


def validity(arithmetic: Circuit | Tables, domain: Domain, value: Symbols) -> Symbols:
    """1 where a parameter is in its range, and otherwise 0. It costs nothing where that is certain."""
    apply = arithmetic.apply
    above = apply(">=", value, domain.low) if domain.low > -np.inf else 1.0
    below = apply(">=", domain.high, value) if domain.high < np.inf else 1.0
    return np.where(domain.excess(value) > 0, 0.0, apply("*", above, below))


def densities(
    circuit: Circuit,
    family: str,
    distribution: Distribution,
    grid: Grid,
    x: Symbols,
    arguments: list[Symbols],
) -> Weights:
    """The density at each entry of the grid, of one number x."""
    if np.isnan(x).any():
        raise CannotSum("a parameter's prior depends on it")
    valid = np.ones(len(x))
    for parameter, value in zip(distribution.parameters, arguments, strict=True):
        valid = circuit.apply("*", valid, validity(circuit, parameter.domain, value))
    apply, first = circuit.apply, arguments[0]
    if family == "dbern":
        return weights_of(plain=apply("*", valid, np.where(x == 1, first, apply("-", 1, first))))
    # JAGS will not start at the logarithm of a negative number, even one that `ifelse` passes over.
    arguments = [
        np.where(np.isnan(value) | (valid == 0), apply("ifelse", valid, value, 1), value)
        for value in arguments
    ]
    first = arguments[0]
    constant, ratio, power = np.zeros(len(x)), np.ones(len(x)), np.zeros(len(x))
    if family == "dpois":
        # mean^x exp(-mean) / x!
        constant, ratio, power = -gammaln(x + 1), first, _power_within(grid, x)
        log = apply("-", apply("*", x - power, apply("log", first)), first)
    elif family == "dbin" and not np.isnan(n := arguments[1]).any():
        # choose(n, x) p^x (1 - p)^(n - x)
        failures = np.maximum(n - x, 0)
        constant = np.where(x <= n, gammaln(n + 1) - gammaln(x + 1) - gammaln(failures + 1), -np.inf)
        ratio, power = apply("-", 1, first), _power_within(grid, failures)
        log = apply(
            "+", apply("*", x, apply("log", first)), apply("*", failures - power, apply("log", ratio))
        )
    elif family == "dnorm":
        # sqrt(tau / 2 pi) exp(-tau (x - mean)^2 / 2)
        distance, precision = apply("-", x, first), arguments[1]
        square = apply("*", apply("*", 0.5, precision), apply("*", distance, distance))
        constant -= np.log(2 * np.pi) / 2
        log = apply("-", apply("*", 0.5, apply("log", precision)), square)
    elif distribution.law and len(arguments) < MOST_ARGUMENTS:
        log = apply(f"logdensity.{family[1:]}", x, *arguments)
    else:
        raise CannotSum(f"jagsbridge has no sum over the parents of `{family}`")
    # A sum is scaled by its largest `log`, which must not be that of a term of weight 0.
    return weights_of(constant, valid, apply("ifelse", valid, log, _FAR_BELOW), ratio, power)


def _power_within(grid: Grid, exponent: FloatArray) -> FloatArray:
    """The part of an exponent that grows with a capped count: how far that is above its least value.

    It is 0 in a table for which that would leave a negative rest.
    """
    is_capped = grid.states.are_capped[grid.scopes][grid.owners]
    power = (grid.digits * is_capped).max(axis=1)
    fits = np.minimum.reduceat(exponent - power, starts_of(grid.counts)) >= 0
    return np.where(fits[grid.owners], power, 0.0)
