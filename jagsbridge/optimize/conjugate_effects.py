"""Integrate out beta, gamma and Dirichlet random effects, under the likelihoods that they are conjugate to.

Each row of `_CONJUGATES` writes the marginal likelihood for JAGS, and says what an effect's observations add
to its prior's parameters. With that, the effects are drawn afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, Stochastic, call, names_in
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.optimize.formulas import LEAST_LOG_DIFFERENCE, filled, probability_between
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import (
    densities_with,
    has_unknown_parents,
    parent_names,
    sole_parent_cells,
)
from jagsbridge.structure.equal_rows import Fingerprints, group_rows
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.regression import trials_of

# Beyond this, differences of log gammas of a prior's shapes have too few digits.
_LARGEST_SHAPE = 1e10
# The log probability of a sequence of s successes and f failures, or of one with the counts y.
_BETA_BINOMIAL = (
    "loggam(a + s) + loggam(b + f) - loggam(a + b + n) + (loggam(a + b) - loggam(a) - loggam(b)"
    " + log(min(a, b) > 0))"
)
_DIRICHLET_MULTINOMIAL = (
    "sum(loggam(a + y)) - loggam(sum(a) + n) + (loggam(sum(a)) - sum(loggam(a)) + log(min(a) > 0))"
)


@dataclass(frozen=True, eq=False)
class _Effects:
    """A plate of effects, and the one plate of observations that depends on them."""

    graph: Graph
    prior: Plate
    rows: Plate
    # For each row, the instance of the prior that it depends on.
    owners: IntArray

    def totals(self, values: FloatArray) -> FloatArray:
        """Add up values of the rows, as (draws, rows, ...), for each effect."""
        values = np.broadcast_to(values, (len(values), self.rows.size, *values.shape[2:]))
        order = np.argsort(self.owners, kind="stable")
        firsts = self.owners[order].searchsorted(np.arange(self.prior.size))
        return np.add.reduceat(values[:, order], firsts, axis=1)

    @property
    def bounds(self) -> tuple[FloatArray | None, FloatArray | None]:
        """The constants at which the prior is truncated."""
        return self.graph.scope(self.prior).parameters()[1:]

    @property
    def counts(self) -> FloatArray:
        """The total of each effect's observations, as (1, effects, ...)."""
        outcome = self.graph.scope(self.rows).outcome()
        if self.rows.family == "dcat":
            outcome = 1.0 * (outcome[..., None] == np.arange(1, self.prior.target.shape[1] + 1))
        return self.totals(outcome)


@dataclass(frozen=True)
class _Conjugate:
    likelihoods: tuple[str, ...]
    # Gives each row's instance of the prior, or None if the rows do not read the effects in the right way.
    find_owners: Callable[[Graph, Plate, Plate], IntArray | None]
    write: Callable[[Draft, _Effects], None]
    # Gives what the data add to each of the prior's parameters, at some draws of the other parameters.
    updates: Callable[[_Effects, Values], list[FloatArray]]


def integrate_conjugate_effects(plan: Plan) -> Plan:
    """Integrate out one variable of random effects whose only children are conjugate observations."""
    graph = plan.graph
    for name in graph.parameter_cells:
        if not (effects := _conjugate_effects(graph, name)):
            continue
        draft = Draft(plan, Kind.INTEGRATE)
        draft.outputs = {other: cells for other, cells in plan.outputs.items() if other != name}
        draft.conditional_draw = posterior = _Posterior(effects)
        draft.is_cut_off = posterior.loses_digits
        draft.remove(effects.prior)
        draft.remove(effects.rows)
        _CONJUGATES[effects.prior.family].write(draft, effects)
        draft.notes.append(
            f"Integrated out the {effects.prior.size:,} conjugate effects {name}. They are drawn afterwards."
        )
        return draft.finish()
    return plan


def _conjugate_effects(graph: Graph, name: str) -> _Effects | None:
    """Return the variable with its observations, if it is a set of random effects in the table."""
    prior, *others = graph.priors_of(name)
    conjugate = _CONJUGATES.get(prior.family)
    if not conjugate or others or prior.size < 3:
        return None
    bounds = [bound for bound in graph.scope(prior).parameters()[1:] if bound is not None]
    if bounds and (
        prior.family != "dbeta" or not all(bound.size == 1 and np.isfinite(bound) for bound in bounds)
    ):
        return None
    if not has_unknown_parents(graph, prior).any() or name in parent_names(graph, inputs_to([prior])):
        return None
    if name in graph.definitions or (graph.scope(prior).parameters()[0][0] == 0).any():
        return None
    children = densities_with(graph, name, [*graph.observed, *graph.parameters])
    children.remove(prior)
    if len(children) != 1 or (rows := children[0]) not in graph.observed:
        return None
    if rows.family not in conjugate.likelihoods or rows.stochastic.bounds_letter:
        return None
    if any(np.isnan(trials).any() for trials in graph.scope(rows).parameters()[0][1:]):
        return None
    owners = conjugate.find_owners(graph, prior, rows)
    if owners is None or not np.array_equal(np.unique(owners), np.arange(prior.size)):
        return None
    return _Effects(graph, prior, rows, np.broadcast_to(owners, rows.size))


@dataclass(frozen=True, eq=False)
class _Posterior:
    """The effects' distribution given their observations and the other parameters."""

    effects: _Effects

    def _parameters(self, values: Values) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return the parameters of the effects' prior, and those of their posterior."""
        graph = self.effects.graph
        prior = self.effects.prior
        before = graph.scope(prior, graph.complete(values, inputs_to([prior]))).parameters()[0]
        updates = _CONJUGATES[prior.family].updates(self.effects, values)
        return before, [own + update for own, update in zip(before, updates, strict=True)]

    @np.errstate(all="ignore")
    def draw(
        self, values: Values, rng: Generator, with_log_probability: bool = False
    ) -> tuple[Values, FloatArray]:
        effects = self.effects
        prior = effects.prior
        n_draws = max(map(len, values.values()))
        _, parameters = self._parameters(values)
        drawn = prior.distribution.draw(rng, (n_draws, prior.size), parameters, *effects.bounds)
        held = effects.graph.known[prior.name].repeat(n_draws, axis=0)
        held[:, prior.target] = drawn.reshape(n_draws, *prior.target.shape)
        scores = np.zeros(n_draws)
        if with_log_probability:
            scores = prior.distribution.log_density(drawn, parameters, *effects.bounds).sum(axis=1)
        return values | {prior.name: held}, scores

    def rules_out(self, values: Values) -> BoolArray:
        return np.zeros(1, dtype=bool)

    def loses_digits(self, values: Values) -> bool:
        """Whether some shape is huge, or some share between the bounds is tiny."""
        prior = self.effects.prior
        before, after = self._parameters(values)
        if any((shape > _LARGEST_SHAPE).any() for shape in before[: 2 if prior.family == "dbeta" else 1]):
            return True
        return bool(prior.stochastic.bounds_letter) and any(
            (prior.distribution.log_mass(parameters, *self.effects.bounds) < LEAST_LOG_DIFFERENCE).any()
            for parameters in (before, after)
        )


def _owners_of_probabilities(graph: Graph, prior: Plate, rows: Plate) -> IntArray | None:
    """Return each row's effect, if the row's probability is that effect itself."""
    form = Linear(graph).predictor(rows, rows.stochastic.arguments[0])
    if form is None or not form.is_multiple:
        return None
    [term] = form.terms
    is_itself = term.name == prior.name and (term.weights == 1).all()
    return graph.instances_by_cell(prior)[term.cells] if is_itself else None


def _successes_and_failures(effects: _Effects, _: Values) -> list[FloatArray]:
    return [effects.counts, effects.totals(trials_of(effects.graph, effects.rows)[None]) - effects.counts]


def _write_beta_binomial(draft: Draft, effects: _Effects) -> None:
    successes, failures = (own[0] for own in _successes_and_failures(effects, {}))
    firsts, repeats = _distinct(effects, successes, failures)
    a, b = draft.arguments(effects.prior.take(firsts))
    columns = {"s": successes, "f": failures, "n": successes + failures}
    data = {key: draft.numbers(f"{effects.rows.name}.{key}", own[firsts]) for key, own in columns.items()}
    log_probability = filled(_BETA_BINOMIAL, a=a, b=b, **data)
    if effects.prior.stochastic.bounds_letter:
        low, high = (None if bound is None else Number(bound.item()) for bound in effects.bounds)
        updated = [call("+", a, data["s"]), call("+", b, data["f"])]
        after, before = (probability_between("dbeta", shapes, low, high) for shapes in (updated, [a, b]))
        log_probability = call("+", log_probability, call("log", call("/", after, before)))
    _observe_zeros(draft, effects, log_probability, repeats)


def _owners_of_proportions(graph: Graph, prior: Plate, rows: Plate) -> IntArray | None:
    """Return each row's effect, if the row's weights are that effect's whole vector."""
    weights = rows.stochastic.arguments[0]
    if not isinstance(weights, Name) or weights.text != prior.name or weights not in rows.cells:
        return None
    cells = rows.cells[weights].reshape(len(rows.cells[weights]), -1)
    owners = graph.instances_by_cell(prior)[cells[:, 0]]
    return owners if np.array_equal(prior.target[owners], cells) else None


def _write_dirichlet_multinomial(draft: Draft, effects: _Effects) -> None:
    counts = effects.counts[0]
    firsts, repeats = _distinct(effects, *counts.T)
    [weights] = draft.arguments(effects.prior.take(firsts))
    y = Name(draft.table(f"{effects.rows.name}.total", counts[firsts]), (draft.counter, None))
    n = draft.numbers(f"{effects.rows.name}.n", counts[firsts].sum(axis=1))
    _observe_zeros(draft, effects, filled(_DIRICHLET_MULTINOMIAL, a=weights, y=y, n=n), repeats)


def _distinct(effects: _Effects, *columns: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the first of each set of effects with the same prior and data, and the sizes of the sets."""
    priors, _ = Fingerprints(effects.graph).groups(
        effects.prior, call("c", *effects.prior.stochastic.arguments)
    )
    groups, firsts = group_rows(priors, *columns)
    return firsts, np.bincount(groups)


def _observe_zeros(draft: Draft, effects: _Effects, log_probability: Expression, repeats: IntArray) -> None:
    """Add multiples of a log probability to the likelihood. `0 ~ dpois(1 - x)` has the log density x - 1."""
    name = effects.rows.name
    total = call("*", draft.numbers(f"{name}.count", repeats), log_probability)
    zero = draft.column(f"{name}.zero", np.zeros(len(repeats)))
    draft.add(
        len(repeats),
        Stochastic(zero, "dpois", (call("-", Number(1), total),), line=effects.rows.relation.line),
    )


def _owners_of_rates(graph: Graph, prior: Plate, rows: Plate) -> IntArray | None:
    """Return each row's effect, if the row's mean is that effect times something else."""
    if _degree(graph, prior.name, rows.stochastic.arguments[0], frozenset()) != 1:
        return None
    found = sole_parent_cells(graph, prior.name, [rows])
    return None if found is None or (found[0] < 0).any() else graph.instances_by_cell(prior)[found[0]]


def _degree(graph: Graph, name: str, expression: Expression, visited: frozenset[str]) -> int | None:
    """Return the power of the variable to which the expression is proportional, or None if there is none."""
    if name not in parent_names(graph, names_in(expression)):
        return 0
    if isinstance(expression, Call) and expression.function in ("*", "/"):
        first, *rest = (_degree(graph, name, part, visited) for part in expression.arguments)
        if first is None or None in rest or (expression.function == "/" and rest != [0]):
            return None
        return first + sum(filter(None, rest))
    if not isinstance(expression, Name) or expression.text in visited:
        return None
    if expression.text == name:
        return 1
    plates = select(graph.definitions.get(expression.text, []), graph.informative)
    degrees = {_degree(graph, name, plate.expression, visited | {expression.text}) for plate in plates}
    return degrees.pop() if len(degrees) == 1 else None


def _counts_and_exposures(effects: _Effects, values: Values) -> list[FloatArray]:
    """Return each effect's total count, and the total of its rows' means where the effect is 1."""
    graph = effects.graph
    ones = graph.known[effects.prior.name].copy()
    ones[:, effects.prior.target] = 1
    given = graph.complete(values | {effects.prior.name: ones}, inputs_to([effects.rows]))
    return [effects.counts, effects.totals(graph.scope(effects.rows, given).parameters()[0][0])]


def _write_negative_binomial(draft: Draft, effects: _Effects) -> None:
    """Make each effect's total count negative binomial, and share it among its rows by their exposures."""
    prior = effects.prior
    order = np.argsort(effects.owners, kind="stable")
    rows = effects.rows.take(order)
    owners = effects.owners[order]
    line = rows.relation.line
    # With the effects set to 1, the rows' own formulas give the exposures.
    draft.add(prior.size, Deterministic(draft.cell(prior.name, prior.target[:, 0]), Number(1)))
    each = draft.fresh(f"{rows.name}.exposure")
    draft.define(each, rows, rows.stochastic.arguments[0])
    exposure: Expression = Name(each, (draft.counter,))
    if rows.size > prior.size:
        totals = draft.fresh(f"{prior.name}.exposure")
        lasts = np.bincount(owners).cumsum()
        span = call(
            ":", draft.numbers(f"{each}.from", np.r_[0, lasts[:-1]] + 1), draft.numbers(f"{each}.to", lasts)
        )
        draft.add(prior.size, Deterministic(Name(totals, (draft.counter,)), call("sum", Name(each, (span,)))))
        counts = effects.graph.scope(rows).outcome()[0]
        share = call("/", exposure, Name(totals, (draft.numbers(f"{totals}.at", owners + 1),)))
        # All trials succeed, which gives the share to the power of the count.
        trials = draft.numbers(f"{rows.name}.trials", counts)
        draft.add(
            rows.size,
            Stochastic(draft.column(f"{rows.name}.power", counts), "dbin", (share, trials), line=line),
        )
        exposure = Name(totals, (draft.counter,))
    shape, rate = draft.arguments(prior)
    total = draft.column(f"{rows.name}.total", effects.counts[0])
    chance = call("/", rate, call("+", rate, exposure))
    draft.add(prior.size, Stochastic(total, "dnegbin", (chance, shape), line=line))


_CONJUGATES = {
    "dbeta": _Conjugate(
        ("dbern", "dbin"), _owners_of_probabilities, _write_beta_binomial, _successes_and_failures
    ),
    "dgamma": _Conjugate(("dpois",), _owners_of_rates, _write_negative_binomial, _counts_and_exposures),
    "ddirch": _Conjugate(
        ("dcat", "dmulti"),
        _owners_of_proportions,
        _write_dirichlet_multinomial,
        lambda effects, _: [effects.counts],
    ),
}
