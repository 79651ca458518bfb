"""Integrate out normal effects, or the states of a linear normal series, under a normal likelihood.

Let the effects x have the prior L x = m + e, with L constant and e of the precision tau. Let the rows be
y = Z x + f + noise, of the precision omega. With Z L^-1 = U S V', the rotated rows U'(y - f - Z L^-1 m)
are independent, with the variances S^2 / tau + 1 / omega. A Kalman filter would give the same density,
in many more of JAGS's nodes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, Values
from jagsbridge.bugs.tree import Expression, Number, Stochastic, call, names_in
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.optimize.blocks import is_linear_model
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import densities_with, parent_names
from jagsbridge.structure.equal_rows import Fingerprints
from jagsbridge.structure.latent import random_normals
from jagsbridge.structure.linear import Affine, Linear, Term
from jagsbridge.structure.regression import Predictors

# The decomposition takes the cube of the rows, and each rotated row has every other term.
_MOST_ROWS = 800
_MOST_OTHERS = 16
# With fewer rows than this for each, normal effects and their variance mix badly in the block sampler.
_FEW_ROWS_PER_EFFECT = 3
# Singular values are rounded to this many bits, so that equal ones give rows that can merge.
_BITS = 44

type _Cell = tuple[str, int]


@dataclass(frozen=True, eq=False)
class _Normals:
    """A plate of normal nodes, read as a linear model in the effects x and some other cells z.

    Its mean is on_effects x + on_others z + offset, and its precisions are multiples of one number.
    """

    plate: Plate
    on_effects: FloatArray
    on_others: dict[_Cell, FloatArray]
    offset: FloatArray
    # The square roots of those multiples, and whether the number is simply 1.
    roots: FloatArray
    is_known: bool

    def rest(self, values: Values) -> FloatArray:
        parts = (values[name][:, [cell]] * column for (name, cell), column in self.on_others.items())
        return sum(parts, self.offset[None])

    def precision(self, graph: Graph, values: Values) -> FloatArray:
        return np.ones((1, 1)) if self.is_known else graph.scope(self.plate, values).parameters()[0][1][:, :1]

    def variance(self, draft: Draft, multiples: Expression) -> Expression:
        first = self.plate.take(np.array([0]))
        return (
            multiples
            if self.is_known
            else call("/", multiples, draft.borrowed(first, first.stochastic.arguments[1]))
        )


def _normals(graph: Graph, plate: Plate, effects: Plate) -> _Normals | None:
    """Read a plate as a linear model in the effects; None if it is not one, or is too large."""
    if (
        plate.family != "dnorm"
        or plate.stochastic.bounds_letter
        or max(plate.size, effects.size) > _MOST_ROWS
    ):
        return None
    mean, precision = plate.stochastic.arguments
    form = Linear(graph).predictor(plate, mean)
    known = graph.scope(plate).value(precision)[0]
    is_known = not np.isnan(known).any()
    if form is None or not (is_known or len(Fingerprints(graph).groups(plate, precision)[1]) == 1):
        return None
    other_names = {term.name for term in form.terms} - {effects.name}
    # A cell that is computed may be computed from the others, as under a sum-to-zero constraint.
    if effects.name in graph.definitions or effects.name in parent_names(
        graph, other_names | names_in(precision)
    ):
        return None
    columns = graph.instances_by_cell(effects)
    on_effects = np.zeros((plate.size, effects.size))
    on_others = dict[_Cell, FloatArray]()
    for term in form.terms:
        own = columns[term.cells] if term.name == effects.name else np.full(plate.size, -1)
        np.add.at(on_effects, (np.flatnonzero(own >= 0), own[own >= 0]), term.weights[own >= 0])
        for cell in np.unique(term.cells[own < 0]).tolist()[: _MOST_OTHERS + 1]:
            on_others[term.name, cell] = on_others.get((term.name, cell), 0) + term.weights * (
                term.cells == cell
            )
    roots = np.broadcast_to(np.sqrt(known) if is_known else 1.0, plate.size)
    return _Normals(plate, on_effects, on_others, form.offset, roots, is_known)


@dataclass(frozen=True, eq=False)
class _Rotated:
    """The rotation that makes the rows independent, which also draws the effects afterwards."""

    graph: Graph
    prior: _Normals
    rows: _Normals
    # L^-1; then U' times the rows' roots; the diagonal of S, as long as the rows or the effects are; and V.
    propagation: FloatArray
    turn: FloatArray
    sizes: FloatArray
    directions: FloatArray

    @classmethod
    def of(cls, graph: Graph, prior: _Normals, rows: _Normals) -> "_Rotated":
        propagation = np.linalg.inv(np.eye(prior.plate.size) - prior.on_effects)
        left, sizes, right = np.linalg.svd(rows.roots[:, None] * (rows.on_effects @ propagation))
        mantissas, exponents = np.frexp(sizes)
        sizes = np.ldexp(np.round(mantissas * 2**_BITS), exponents - _BITS)
        sizes = np.pad(sizes, (0, abs(rows.plate.size - prior.plate.size)))
        return cls(graph, prior, rows, propagation, left.T * rows.roots, sizes, right.T)

    def draw(
        self, values: Values, rng: Generator, with_log_probability: bool = False
    ) -> tuple[Values, FloatArray]:
        """Draw the effects given the other parameters.

        Given a rotated residual r, the matching cell of V'e has the precision p = tau + omega s^2, and the
        mean omega s r / p.
        """
        graph = self.graph
        prior = self.prior
        rows = self.rows
        n_draws = max(map(len, values.values()))
        n_effects = prior.plate.size
        given = graph.complete(values, inputs_to([prior.plate, rows.plate]))
        expected = prior.rest(given) @ self.propagation.T
        residuals = graph.scope(rows.plate).outcome() - rows.rest(given) - expected @ rows.on_effects.T
        rotated = np.pad(residuals @ self.turn.T, ((0, 0), (0, len(self.sizes) - rows.plate.size)))
        sizes = self.sizes[:n_effects]
        omega = rows.precision(graph, given)
        precision = prior.precision(graph, given) + omega * sizes**2
        noise = rng.normal(size=(n_draws, n_effects))
        with np.errstate(all="ignore"):
            steps = omega * sizes * rotated[:, :n_effects] / precision + noise / np.sqrt(precision)
            scores = (np.log(precision) - noise**2).sum(axis=1) / 2
        held = np.broadcast_to(given[prior.plate.name], (n_draws, graph.known[prior.plate.name].size)).copy()
        held[:, prior.plate.target[:, 0]] = expected + steps @ (self.propagation @ self.directions).T
        return values | {prior.plate.name: held}, scores

    def rules_out(self, values: Values) -> BoolArray:
        return np.zeros(1, dtype=bool)


def _reads(graph: Graph, plate: Plate, name: str) -> bool:
    return name in parent_names(graph, inputs_to([plate]))


def _integrable(plan: Plan) -> tuple[_Normals, _Normals] | None:
    """Find the largest plate of random effects whose only children are one plate of observations."""
    graph = plan.graph
    outputs = plan.outputs
    for effects in sorted(random_normals(graph), key=lambda plate: -plate.size):
        children = densities_with(graph, effects.name, [*graph.observed, *graph.parameters])
        # The first state of a series may have a prior of its own, and then stays.
        children = [
            plate for plate in children if plate is not effects and _reads(graph, plate, effects.name)
        ]
        if len(children) != 1 or children[0] not in graph.observed or effects.name not in outputs:
            continue
        prior = _normals(graph, effects, effects)
        rows = _normals(graph, children[0], effects)
        if prior and rows and len(prior.on_others | rows.on_others) <= _MOST_OTHERS:
            return prior, rows
    return None


def integrate_normal_effects(plan: Plan, predictors: Predictors) -> Plan:
    """Integrate out one plate of normal effects, unless they have rows enough for the block sampler."""
    if not (found := _integrable(plan)):
        return plan
    n_rows = sum(plate.size for plate in predictors.graph.observed)
    if n_rows > _FEW_ROWS_PER_EFFECT * found[0].plate.size and is_linear_model(predictors):
        return plan
    (prior, rows) = found
    draft = Draft(plan, Kind.INTEGRATE)
    draft.conditional_draw = rotated = _Rotated.of(plan.graph, prior, rows)
    name = prior.plate.name
    n_rows = rows.plate.size
    through_effects = rows.on_effects @ rotated.propagation
    draft.outputs = plan.outputs | {name: np.setdiff1d(plan.outputs[name], prior.plate.target)}
    draft.outputs = {other: cells for other, cells in draft.outputs.items() if len(cells)}
    columns = dict(rows.on_others)
    for cell, column in prior.on_others.items():
        columns[cell] = columns.get(cell, 0) + through_effects @ column
    terms = (
        Term(other, np.full(n_rows, cell), rotated.turn @ column) for (other, cell), column in columns.items()
    )
    outcome = plan.graph.scope(rows.plate).outcome()[0] - rows.offset - through_effects @ prior.offset
    squares = draft.numbers(f"{name}.size", rotated.sizes[:n_rows] ** 2)
    precision = call(
        "/", Number(1), call("+", prior.variance(draft, squares), rows.variance(draft, Number(1)))
    )
    arguments = (draft.sum_of(Affine(np.zeros(n_rows), tuple(terms))), precision)
    target = draft.column(f"{rows.plate.name}.rotated", rotated.turn @ outcome)
    draft.add(n_rows, Stochastic(target, "dnorm", arguments, line=rows.plate.relation.line))
    draft.remove(prior.plate)
    draft.remove(rows.plate)
    draft.notes.append(
        f"Integrated out {prior.plate.size:,} normal cells of {name}. They are drawn afterwards."
    )
    return draft.finish()
