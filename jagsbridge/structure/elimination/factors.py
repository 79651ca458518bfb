"""Densities as tables of weights, whose products and sums neither underflow nor take needless logarithms.

A weight is exp(constant) * plain * exp(log) * ratio^power, and an array of them has these five columns.
Probabilities go in `plain`, where they cost only arithmetic, until so many are multiplied that they
might underflow. A count's weights differ only in `constant` and `power`, so their sum is a polynomial.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import gammaln

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.model.builtins.distribution import OVERSHOOT, PROBABILITY, Domain
from jagsbridge.model.evaluate import Plate
from jagsbridge.structure.elimination.circuit import (
    MOST_ARGUMENTS,
    CannotSum,
    Circuit,
    Evaluation,
    Symbols,
    bits,
    is_undefined,
)
from jagsbridge.structure.elimination.tables import Supports, TableGrid, Tables, ragged, starts_of

type Weights = FloatArray

CONSTANT, PLAIN, LOG, RATIO, POWER = range(5)
SYMBOLIC = [PLAIN, LOG, RATIO]
# This many probabilities can underflow only if they average below 1e-12.
_MOST_FACTORS = 24
# Floats reach exp(709), so a polynomial's terms must stay below exp of this.
_LARGEST_EXPONENT = 500
# Log constants that are this close are added without rescaling.
_SIMILAR_EXPONENTS = 50
_LOWEST = -1e300
_ZERO = (-np.inf, 1, 0, 1, 0)
_FAR_BELOW = -1e100


def weights_of(
    constant: FloatArray | float = 0.0,
    plain: Symbols | float = 1.0,
    log: Symbols | float = 0.0,
    ratio: Symbols | float = 1.0,
    power: FloatArray | float = 0.0,
) -> Weights:
    """Build weights from columns. Numbers move into the constant, which is -inf for a weight of 0."""
    weights = np.column_stack(np.broadcast_arrays(constant, plain, log, ratio, power)).astype(float)
    constant, plain, log, ratio, power = weights.T
    numeric = (np.log(plain), log, np.where(power == 0, 0, power * np.log(ratio)))
    for column, neutral, part in zip(SYMBOLIC, (1, 0, 1), numeric, strict=True):
        is_number = ~np.isnan(weights[:, column])
        constant[is_number] += part[is_number]
        weights[is_number, column] = neutral
    power[ratio == 1] = 0
    weights[~(constant > -np.inf)] = _ZERO
    if is_undefined(weights).any():
        raise CannotSum("a density reads an undefined value")
    return weights


def is_zero(weights: Weights) -> BoolArray:
    return np.asarray(weights[:, CONSTANT] == -np.inf)


def logarithms(circuit: Circuit, weights: Weights) -> Symbols:
    """Return the symbols of the weights' logarithms, without their constants."""
    log = _without_power(circuit, weights)[:, LOG]
    return circuit.apply("+", log, circuit.apply("log", weights[:, PLAIN]))


def log_weights_at(evaluation: Evaluation, node_values: FloatArray, weights: Weights) -> FloatArray:
    """Compute the logarithms of the weights at some draws, as (weights, draws)."""
    total = np.repeat(weights[:, CONSTANT, None], node_values.shape[1], axis=1)
    for column, neutral in ((PLAIN, 1), (LOG, 0), (RATIO, 1)):
        is_raised = (column != RATIO) | (weights[:, POWER] != 0)
        used = np.flatnonzero((weights[:, column] != neutral) & is_raised)
        distinct, positions = np.unique(bits(weights[used, column]), return_inverse=True)
        values = evaluation.read(node_values, distinct.view(float))
        values = (values if column == LOG else np.log(values))[positions]
        total[used] += values * weights[used, POWER, None] if column == RATIO else values
    return np.where(np.isnan(total), -np.inf, total)


def _without_power(circuit: Circuit, weights: Weights) -> Weights:
    """Return the same weights, with ratio^power moved into the `log` column."""
    weights = weights.copy()
    raised = circuit.apply("*", weights[:, POWER], circuit.apply("log", weights[:, RATIO]))
    weights[:, LOG] = circuit.apply("+", weights[:, LOG], raised)
    weights[:, [RATIO, POWER]] = 1, 0
    return weights


def multiply(circuit: Circuit, a: Weights, b: Weights) -> Weights:
    """Return the products of two arrays of weights, row by row."""
    product = np.tile(_ZERO, (len(a), 1))
    is_possible = ~is_zero(a) & ~is_zero(b)
    a, b = a[is_possible], b[is_possible]
    if (differs := np.isnan(a[:, RATIO]) & np.isnan(b[:, RATIO]) & (a[:, POWER] != b[:, POWER])).any():
        b[differs] = _without_power(circuit, b[differs])
    plain = circuit.apply("*", a[:, PLAIN], b[:, PLAIN])
    log = circuit.apply("+", a[:, LOG], b[:, LOG])
    if (is_long := circuit.column("n_factors", plain, 0) > _MOST_FACTORS).any():
        log[is_long] = circuit.apply("+", log[is_long], circuit.apply("log", plain[is_long]))
        plain[is_long] = 1
    ratio = circuit.apply("*", a[:, RATIO], b[:, RATIO])
    power = np.maximum(a[:, POWER], b[:, POWER])
    product[is_possible] = np.column_stack([a[:, CONSTANT] + b[:, CONSTANT], plain, log, ratio, power])
    return product


def reduce_runs(
    combine: Callable[[FloatArray, FloatArray], FloatArray], items: FloatArray, counts: IntArray
) -> FloatArray:
    """Reduce each run of items to one, in pairs so that few passes are needed. No run may be empty."""
    while len(items) > len(counts):
        owners, positions = ragged(counts)
        firsts = np.flatnonzero(positions % 2 == 0)
        has_partner = positions[firsts] + 1 < counts[owners[firsts]]
        combined = items[firsts]
        combined[has_partner] = combine(combined[has_partner], items[firsts[has_partner] + 1])
        items = combined
        counts = (counts + 1) // 2
    return items


def sum_runs(circuit: Circuit, weights: Weights, counts: IntArray) -> Weights:
    """Add up each run of weights. `counts` are the lengths of the runs."""
    totals = np.tile(_ZERO, (len(counts), 1))
    owners = ragged(counts)[0][~is_zero(weights)]
    weights = weights[~is_zero(weights)]
    counts = np.bincount(owners, minlength=len(counts))
    is_polynomial = _are_polynomials(weights, owners, counts)
    for is_chosen, add_up in ((is_polynomial, _polynomials), (~is_polynomial & (counts > 0), _scaled_sums)):
        if is_chosen.any():
            totals[is_chosen] = add_up(circuit, weights[is_chosen[owners]], counts[is_chosen])
    return totals


def _all_in_run(flags: BoolArray, owners: IntArray, n_runs: int) -> BoolArray:
    return np.asarray(np.bincount(owners, ~flags, n_runs) == 0)


def _are_polynomials(weights: Weights, owners: IntArray, counts: IntArray) -> BoolArray:
    """Flag the runs whose powers count up, with all else the same, and whose sum cannot overflow.

    That is checked at the ratio for which the terms stop falling at the last. Above it a capped count has
    too low a cap, and a count with no cap has a ratio of at most 1.
    """
    first, last = starts_of(counts)[owners], (counts.cumsum() - 1)[owners]
    steps = np.arange(len(weights)) - first
    is_alike = (bits(weights[:, SYMBOLIC]) == bits(weights[first][:, SYMBOLIC])).all(axis=1)
    is_alike &= weights[:, POWER] == weights[first, POWER] + steps
    constants = weights[:, CONSTANT]
    log_ratio = np.maximum(constants[last - 1] - constants[last], 0)
    is_safe = np.abs(constants - constants[first] + steps * log_ratio) < _LARGEST_EXPONENT
    return _all_in_run(is_alike & is_safe, owners, len(counts)) & (counts > 2)


def _polynomials(circuit: Circuit, weights: Weights, counts: IntArray) -> Weights:
    """Sum each run by Horner's rule in ratio / scale, which gives its end terms the coefficient 1."""
    firsts = starts_of(counts)
    degrees = counts - 1
    constants = weights[:, CONSTANT]
    lowest = _without_power(circuit, weights[firsts])
    log_scale = (constants[firsts] - constants[firsts + degrees]) / degrees
    x = circuit.apply("*", np.exp(-log_scale), weights[firsts, RATIO])
    total = np.ones(len(counts))
    for step in range(1, degrees.max() + 1):
        runs = np.flatnonzero(degrees >= step)
        power = degrees[runs] - step
        first = firsts[runs]
        coefficient = np.exp(constants[first + power] - constants[first] + power * log_scale[runs])
        total[runs] = circuit.apply("+", coefficient, circuit.apply("*", total[runs], x[runs]))
    lowest[:, LOG] = circuit.apply("+", lowest[:, LOG], circuit.apply("log", total))
    return lowest


def _scaled_sums(circuit: Circuit, weights: Weights, counts: IntArray) -> Weights:
    """Sum each run as exp(top) * sum(plain * exp(log - top)), where top is its largest log."""
    owners = ragged(counts)[0]
    firsts = starts_of(counts)
    constants, plain, log = _without_power(circuit, weights)[:, :RATIO].T
    largest = np.maximum.reduceat(constants, firsts)
    shortfall = constants - largest[owners]
    # Where the logs are the same, and the constants similar, no exponential is needed.
    is_plain = (bits(log) == bits(log[firsts][owners])) & (shortfall > -_SIMILAR_EXPONENTS)
    is_plain = _all_in_run(is_plain, owners, len(counts))
    top = log[firsts]
    scales = np.exp(shortfall)
    rest = ~is_plain[owners]

    def larger(a: Symbols, b: Symbols) -> Symbols:
        return circuit.apply("ifelse", circuit.apply(">", a, b), a, b)

    if rest.any():
        shifted = circuit.apply("+", log[rest], shortfall[rest])
        # A sum whose terms are all 0 must not take -inf from -inf.
        top[~is_plain] = larger(reduce_runs(larger, shifted, counts[~is_plain]), np.array(_LOWEST))
        scales[rest] = circuit.apply("exp", circuit.apply("-", shifted, top[owners[rest]]))
    terms = circuit.apply("*", plain, scales)
    return weights_of(largest, reduce_runs(partial(circuit.apply, "+"), terms, counts), top)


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


def _at_most_one(circuit: Circuit, probability: Symbols) -> Symbols:
    """Return min(probability, 1), with no new node where the probability cannot be larger."""
    return circuit.apply("ifelse", circuit.apply(">=", 1, probability), probability, 1)


def densities(
    circuit: Circuit, plate: Plate, grid: TableGrid, x: Symbols, arguments: list[Symbols]
) -> Weights:
    """Return the plate's density of the scalar `x` at each entry of the grid."""
    if np.isnan(x).any():
        raise CannotSum("a parameter's prior depends on it")
    apply = circuit.apply
    valid = np.ones(len(x))
    arguments = list(arguments)
    for at, parameter in enumerate(plate.distribution.parameters):
        is_probability = parameter.domain is PROBABILITY
        domain = replace(PROBABILITY, high=1 + OVERSHOOT) if is_probability else parameter.domain
        valid = apply("*", valid, validity(circuit, domain, arguments[at]))
        if is_probability:
            arguments[at] = _at_most_one(circuit, arguments[at])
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
    if not plate.distribution.cdf or len(arguments) >= MOST_ARGUMENTS:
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
