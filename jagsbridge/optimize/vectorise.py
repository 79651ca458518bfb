"""Write any likelihood in vector nodes, with its constants folded and equal subexpressions computed once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.tree import Call, Expression, Name, Number, names_in
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.graph import inputs_to
from jagsbridge.optimize.cost import sampling_time
from jagsbridge.optimize.formulas import LOG_DENSITIES, PLACEHOLDERS, formula
from jagsbridge.optimize.vectors.layout import LARGEST_LOG_DENSITY, Vectors
from jagsbridge.optimize.vectors.terms import Terms, joined
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.plan.samplers.choice import likely_samplers
from jagsbridge.structure.dependencies import parent_names
from jagsbridge.structure.elimination.circuit import (
    MOST_ARGUMENTS,
    CannotSum,
    Circuit,
    Symbols,
    is_undefined,
    numbers,
)
from jagsbridge.structure.elimination.factors import validity
from jagsbridge.structure.elimination.tracing import traced_scopes
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.regression import trials_of

# Fewer rows take no longer than the nodes that would add them up.
_FEWEST_ROWS = 8
# The vectors must be this much quicker, as the counts are rough.
_LEAST_GAIN = 1.1
_NEARLY_CERTAIN = 1 - 1e-9


def plates_for_vectors(plan: Plan) -> list[Plate]:
    """Return the observed plates whose log densities could be summed in vector nodes."""
    graph = plan.graph
    plates = [plate for plate in graph.observed if plate.name not in plan.vectorised and _suits(plan, plate)]
    return plates if sum(plate.target.size for plate in plates) >= _FEWEST_ROWS else []


def vectorise(plan: Plan) -> Plan:
    """Sum the log-likelihood in a few vector nodes, if that is counted as clearly quicker."""
    graph = plan.graph
    if not (plates := plates_for_vectors(plan)):
        return plan
    try:
        vectors = _vectors_of(plan, plates)
    except CannotSum:
        return plan
    if not vectors.is_usable:
        return plan
    is_quicker = _LEAST_GAIN * vectors.time < sampling_time(
        graph, likely_samplers(graph), plates, plan.untuned
    )
    if not (is_quicker or _has_outliers(plan, plates) or _may_overflow(plan, plates)):
        return plan
    draft = Draft(plan, Kind.VECTORISE)
    for plate in plates:
        draft.remove(plate)
    n_parts = vectors.write(draft, plates[0].name, plates[0].relation.line)
    names = listing(list(dict.fromkeys(plate.name for plate in plates)))
    n_rows = sum(plate.size for plate in plates)
    draft.notes.append(
        f"Summed the log-likelihood of the {n_rows:,} rows of {names} in {n_parts:,} vector node(s)."
    )
    return draft.finish()


def _has_outliers(plan: Plan, plates: list[Plate]) -> bool:
    """Whether JAGS would round the chance of some failure to 0, which the vectors' log odds do not."""
    binomials = [plate for plate in plates if plate.family in ("dbern", "dbin")]
    values = plan.graph.complete(plan.start_point, inputs_to(binomials))
    scopes = (plan.graph.scope(plate, values) for plate in binomials)
    return any(
        (
            (scope.parameters()[0][0] > _NEARLY_CERTAIN)
            & (scope.outcome() < trials_of(plan.graph, scope.plate))
        ).any()
        for scope in scopes
    )


def _may_overflow(plan: Plan, plates: list[Plate]) -> bool:
    """Whether a Weibull's shape is sampled as a quantile. At those far out, JAGS's own density is NaN."""
    shapes = (plate.stochastic.arguments[0] for plate in plates if plate.family == "dweib")
    return not parent_names(plan.graph, names_in(*shapes)).isdisjoint(plan.untuned)


def _suits(plan: Plan, plate: Plate) -> bool:
    """Whether vectors may suit the plate. States and normal means have quicker samplers without them."""
    graph = plan.graph
    distribution = plate.distribution
    parents = parent_names(graph, inputs_to([plate]))
    sampled = [other.distribution for other in graph.parameters if other.name in parents]
    if (
        not sampled
        or any(prior.discrete or prior.rank > 1 for prior in sampled)
        or plate.name in graph.prior_terms
    ):
        return False
    if plate.stochastic.bounds_letter:
        # JAGS has the logarithm of a tail area only inside its own densities.
        return False
    if plate.family == "dnorm" and not plan.untuned:
        mean = Linear(graph).predictor(plate, plate.stochastic.arguments[0])
        return (
            mean is None
            or sum(not term.is_shared for term in mean.terms if term.name in graph.definitions) > 0
        )
    is_scalar = distribution.cdf is not None and len(distribution.parameters) < MOST_ARGUMENTS
    return is_scalar or plate.family in ("dcat", "dmulti")


def _vectors_of(plan: Plan, plates: list[Plate]) -> Vectors:
    graph = plan.graph
    circuit, scopes = traced_scopes(graph, plates)
    parts = list[Terms]()
    ceilings = []
    start = 0
    for scope in scopes:
        plate = scope.plate
        parts += _LogDensities(circuit, scope, start + np.arange(plate.size)).terms()
        ceilings.append(np.full(plate.size, 0 if plate.distribution.discrete else LARGEST_LOG_DENSITY))
        start += plate.size
    return Vectors(graph, circuit, joined(parts), np.concatenate(ceilings), plan.untuned)


@dataclass(frozen=True, eq=False)
class _LogDensities:
    """The log densities of one plate."""

    circuit: Circuit
    scope: Scope
    rows: IntArray

    def terms(self) -> Iterator[Terms]:
        """Yield the weighted terms whose sum is each instance's log density."""
        plate = self.scope.plate
        arguments = self.scope.parameters()[0]
        values = [
            np.broadcast_to(value[0], (plate.size, *value.shape[2:]))
            for value in (self.scope.outcome(), *arguments)
        ]
        if any(is_undefined(value).any() for value in values):
            raise CannotSum("a density reads an undefined value")
        for parameter, value in zip(plate.distribution.parameters, values[1:], strict=True):
            for column in validity(self.circuit, parameter.domain, value).reshape(plate.size, -1).T:
                yield self._logarithm(1.0, column)
        if plate.family in ("dcat", "dmulti"):
            yield from self._categorical(values[0], values[1])
        elif plate.family in ("dbern", "dbin"):
            yield from self._binomial(
                values[0], values[1], values[2] if len(values) > 2 else np.ones(plate.size)
            )
        elif plate.family in LOG_DENSITIES:
            yield from self._sum(formula(LOG_DENSITIES[plate.family]), values)
        else:
            yield self._term(1.0, self.circuit.apply(f"logdensity.{plate.family[1:]}", *values))

    def _term(self, weights: FloatArray | float, symbols: Symbols) -> Terms:
        terms = Terms(*np.broadcast_arrays(self.rows, weights, symbols))
        terms = terms.take(terms.weights != 0)
        if is_undefined(terms.symbols).any() or np.isinf(terms.symbols).any():
            raise CannotSum("a density reads an undefined value")
        return terms

    def _logarithm(self, weights: FloatArray | float, symbols: Symbols) -> Terms:
        return self._term(weights, self.circuit.apply("log", np.where(weights == 0, 1, symbols)))

    def _sum(self, expression: Expression, values: list[Symbols], sign: float = 1) -> Iterator[Terms]:
        match expression:
            case Call("+", parts):
                for part in parts:
                    yield from self._sum(part, values, sign)
            case Call("-", (first, second)):
                yield from self._sum(first, values, sign)
                yield from self._sum(second, values, -sign)
            case Call("*", (first, *rest)) if not np.isnan(weights := self._value(first, values)).any():
                yield self._term(sign * weights, self._value(Call("*", tuple(rest)), values))
            case _:
                yield self._term(sign, self._value(expression, values))

    def _value(self, expression: Expression, values: list[Symbols]) -> Symbols:
        match expression:
            case Number(number):
                return np.array(float(number))
            case Name(text):
                return values[PLACEHOLDERS.index(text)]
        arguments = [self._value(part, values) for part in expression.arguments]
        apply = self.circuit.apply
        if expression.function in ("+", "*"):
            return reduce(partial(apply, expression.function), arguments)
        return apply(expression.function, *arguments)

    def _binomial(self, successes: FloatArray, chance: Symbols, trials: FloatArray) -> Iterator[Terms]:
        """Yield a binomial's terms.

        At the log odds h they are y h - n log(1 + exp(h)). A probit's failures have the chance phi(-h).
        """
        circuit = self.circuit
        apply = self.circuit.apply
        is_logit = circuit.is_call("ilogit", chance)
        is_probit = circuit.is_call("phi", chance)
        predictor = circuit.nodes["arguments"][np.where(is_logit | is_probit, numbers(chance), 0), 0]
        # The formula then gives only the binomial coefficient, less n log 2.
        yield from self._sum(
            formula(LOG_DENSITIES["dbin"]), [successes, np.where(is_logit | is_probit, 0.5, chance), trials]
        )
        yield self._term((is_logit | is_probit) * trials, np.array(np.log(2)))
        if is_logit.any():
            # Counted as failures, rows of all successes cannot overflow, however large their predictor.
            is_flipped = successes == trials
            log_odds = apply("*", np.where(is_flipped, -1.0, 1.0) * is_logit, predictor)
            yield self._term(np.where(is_flipped, 0, successes), log_odds)
            yield self._logarithm(-trials * is_logit, apply("+", 1, apply("exp", log_odds)))
        for sign, counts in ((1, successes), (-1, trials - successes)) if is_probit.any() else ():
            yield self._logarithm(
                counts * is_probit, apply("phi", apply("*", sign * np.sign(counts) * is_probit, predictor))
            )

    def _categorical(self, outcome: FloatArray, weights: Symbols) -> Iterator[Terms]:
        """Yield the terms of sum(x log(w / sum(w))), a multinomial's log density less its coefficient."""
        is_category = self.scope.plate.family == "dcat"
        counts = 1.0 * (outcome[:, None] == np.arange(1, weights.shape[1] + 1)) if is_category else outcome
        for column, own in zip(weights.T, counts.T, strict=True):
            if own.any():
                yield self._logarithm(own, column)
        yield self._logarithm(-counts.sum(axis=1), reduce(partial(self.circuit.apply, "+"), weights.T))
