"""Replace normal rows by their QR factors.

With y = X b + e, the likelihood depends on the rows only through R, Q'y and the residual sum of
squares, which is gamma given the precision. Group effects are factored group by group, so R stays sparse.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.tree import Expression, Number, Stochastic
from jagsbridge.model.evaluate import Plate
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.equal_rows import Fingerprints, group_rows
from jagsbridge.structure.linear import Affine, Linear, Term, compact

# The rows are replaced only if that leaves at most this share of JAGS's nodes.
_WORTHWHILE = 0.85
# A column that shrinks to this share of its length depends on the earlier ones.
_DEPENDENT = 1e-14


@dataclass(frozen=True)
class _Rows:
    """Rows of R. Each takes its cells and its precision from the old row at its origin."""

    origins: IntArray
    # As (terms + 1, rows), with the rows' values last.
    table: FloatArray


@dataclass(frozen=True)
class _Residuals:
    """For each precision: an old row that has it, the degrees of freedom left, and the sum of squares."""

    origins: IntArray
    freedom: IntArray
    squares: FloatArray


def compress_normals(plan: Plan) -> Plan:
    """Replace normal and lognormal rows by their sufficient statistics, where that leaves fewer nodes."""
    draft = Draft(plan, Kind.COMPRESS)
    graph = plan.graph
    linear = Linear(graph)
    fingerprints = Fingerprints(graph)
    for plate in graph.observed:
        relation = plate.stochastic
        if plate.family in ("dnorm", "dlnorm") and not (relation.lower or relation.upper) and plate.size > 1:
            _compress(draft, plate, linear, fingerprints)
    return draft.finish()


def _compress(draft: Draft, plate: Plate, linear: Linear, fingerprints: Fingerprints) -> None:
    """Replace one plate's rows by their QR factors and their residual sum of squares.

    With X = Q R and the precision tau, |y - X b|^2 = |Q'y - R b|^2 + RSS. So the rows become
    Q'y ~ N(R b, tau), and RSS / 2 ~ gamma((rows - rank) / 2, tau).
    """
    relation = plate.stochastic
    name = plate.name
    stand_ins: list[Callable[[], None]] = []

    def as_one_term(role: str, expression: Expression) -> Affine:
        """Return a nonlinear expression as one term, on a new vector of its distinct values."""
        groups, firsts = fingerprints.groups(plate, expression)
        vector = draft.fresh(f"{name}.{role}")
        stand_ins.append(partial(draft.define, vector, plate.take(firsts), expression))
        return Affine(np.zeros(plate.size), (Term(vector, groups, np.ones(plate.size)),))

    mean = linear.predictor(plate, relation.arguments[0]) or as_one_term("mean", relation.arguments[0])
    precision = linear.predictor(plate, relation.arguments[1])
    if precision is None or (precision.terms and not precision.is_multiple):
        precision = as_one_term("precision", relation.arguments[1])
    [scale] = precision.terms or [Term("", np.zeros(plate.size, dtype=np.intp), precision.offset)]
    outcome = draft.graph.scope(plate).outcome()[0]
    outcome = np.log(outcome) if relation.distribution == "dlnorm" else outcome
    terms = sorted(mean.terms, key=lambda term: term.is_shared)
    table = np.array([*(term.weights for term in terms), outcome - mean.offset]) * np.sqrt(scale.weights)
    parts, residuals = _factor(table, [term.cells for term in terms if not term.is_shared], scale.cells)
    forms = [_mean_of(part, terms) for part in parts]
    spare = (residuals.freedom > 0) & bool(scale.name)
    cost = sum(len(form.offset) * (len(form.terms) + 2) for form in forms) + 2 * spare.sum()
    # A sum of squares of 0 has no gamma density.
    if cost > _WORTHWHILE * plate.size * (len(terms) + 2) or (residuals.squares[spare] <= 0).any():
        return

    def observe(
        role: str, values: FloatArray, distribution: str, first: Expression, origins: IntArray
    ) -> None:
        second = draft.cell(scale.name, scale.cells[origins]) if scale.name else Number(1)
        target = draft.column(f"{name}.{role}", values)
        draft.add(len(values), Stochastic(target, distribution, (first, second), line=relation.line))

    for define in stand_ins:
        define()
    for part, form in zip(parts, forms, strict=True):
        observe("qr", part.table[-1], "dnorm", draft.sum_of(form), part.origins)
    if spare.any():
        shape = draft.numbers(f"{name}.shape", residuals.freedom[spare] / 2)
        observe("half.rss", residuals.squares[spare] / 2, "dgamma", shape, residuals.origins[spare])
    draft.remove(plate)
    count = sum(len(part.origins) for part in parts) + spare.sum()
    draft.notes.append(
        f"Replaced the {plate.size:,} normal rows of {name} by {count:,} sufficient statistics (QR factors)."
        if count < plate.size
        else f"Wrote the statistics of {name} in the sampled nodes."
    )


def _mean_of(rows: _Rows, terms: list[Term]) -> Affine:
    pairs = zip(terms, rows.table, strict=False)
    taken = tuple(Term(term.name, term.cells[rows.origins], weights) for term, weights in pairs)
    return compact(Affine(np.zeros(len(rows.origins)), taken))


def _factor(
    table: FloatArray, group_cells: list[IntArray], precision_cells: IntArray
) -> tuple[list[_Rows], _Residuals]:
    """Return the rows of R and the residuals, by modified Gram-Schmidt, which overwrites the table.

    The table is (terms + 1, rows), with the group terms first and the outcome last.
    """
    classes = group_rows(precision_cells)
    groups = group_rows(precision_cells, *group_cells)
    n_local = len(group_cells)
    n_terms = len(table) - 1
    partitions = [groups] * n_local + [classes] * (n_terms - n_local)

    def sums(partition: tuple[IntArray, IntArray], a: FloatArray, b: FloatArray) -> FloatArray:
        members, firsts = partition
        return np.bincount(members, a * b) if len(firsts) > 1 else np.atleast_1d(np.einsum("i,i", a, b))

    lengths = [
        np.sqrt(sums(partition, column, column)) for partition, column in zip(partitions, table, strict=False)
    ]
    parts = []
    for at, partition in enumerate(partitions):
        members, firsts = partition
        of_row = members if len(firsts) > 1 else 0
        rows = np.zeros((len(table), len(firsts)))
        rows[at] = np.sqrt(sums(partition, table[at], table[at]))
        independent = rows[at] > _DEPENDENT * lengths[at]
        direction = table[at] / np.where(independent, rows[at], np.inf)[of_row]
        for later in range(at + 1, len(table)):
            rows[later] = sums(partition, direction, table[later])
            table[later] -= direction * rows[later][of_row]
            # Where most of a column cancels, as that of a covariate far from 0 does, a part is left behind.
            remainder = sums(partition, direction, table[later])
            table[later] -= direction * remainder[of_row]
            rows[later] += remainder
        parts.append(_Rows(firsts[independent], rows[:, independent]))
    if shared := parts[n_local:]:
        origins, tables = zip(*((part.origins, part.table) for part in shared), strict=True)
        parts[n_local:] = [_Rows(np.concatenate(origins), np.hstack(tables))]
    members, firsts = classes
    freedom = np.bincount(members)
    for part in parts:
        freedom -= np.bincount(members[part.origins], minlength=len(firsts))
    residuals = _Residuals(firsts, freedom, sums(classes, table[-1], table[-1]))
    return [part for part in parts if len(part.origins)], residuals
