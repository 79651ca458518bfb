"""Replace normal rows by their QR factors.

With y = X b + e, the likelihood depends on the rows only through R, Q'y and the residual sum of
squares, which is gamma given the precision. Group effects are factored group by group, so R stays sparse.
"""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.tree import Expression, Number, Stochastic
from jagsbridge.model.evaluate import Block
from jagsbridge.model.linear import Affine, Linear, Term
from jagsbridge.optimize.draft import Draft, Version, by_pattern
from jagsbridge.optimize.rows import Fingerprints, group_rows

_WORTHWHILE = 0.8
# A column that shrinks to this share of its length depends on the earlier ones.
_DEPENDENT = 1e-12


@dataclass(frozen=True)
class _Factors:
    # For each new row, the old row whose cells it takes; its weights, with its value last.
    origins: IntArray
    rows: FloatArray
    # For each precision, a row that has it, the degrees of freedom left, and the residual sum of squares.
    class_origins: IntArray
    freedom: IntArray
    squares: FloatArray


def compress_normals(version: Version) -> Version:
    draft, graph = Draft(version), version.graph
    linear, fingerprints = Linear(graph), Fingerprints(graph)
    for block in graph.observed:
        relation = block.stochastic
        if (
            relation.distribution in ("dnorm", "dlnorm")
            and not (relation.lower or relation.upper)
            and block.size > 1
        ):
            _compress(draft, block, linear, fingerprints)
    return draft.finish()


def _compress(draft: Draft, block: Block, linear: Linear, fingerprints: Fingerprints) -> None:
    relation = block.stochastic
    stand_ins: dict[str, tuple[Block, Expression]] = {}

    def as_one_term(hint: str, expression: Expression) -> Affine:
        groups, firsts = fingerprints.groups(block, expression)
        stand_ins[hint] = block.take(firsts), expression
        return Affine(np.zeros(block.size), (Term(hint, groups, np.ones(block.size)),))

    mean = linear.predictor(block, relation.arguments[0]) or as_one_term(" mean", relation.arguments[0])
    precision = linear.predictor(block, relation.arguments[1])
    if not precision or (
        precision.terms
        and (len(precision.terms) > 1 or precision.offset.any() or (precision.terms[0].weights <= 0).any())
    ):
        precision = as_one_term(" precision", relation.arguments[1])
    scale = (
        precision.terms[0]
        if precision.terms
        else Term("", np.zeros(block.size, dtype=np.intp), precision.offset)
    )
    outcome = draft.graph.scope(block).outcome()[0]
    outcome = np.log(outcome) if relation.distribution == "dlnorm" else outcome
    terms = sorted(mean.terms, key=lambda term: term.is_shared)
    table = np.array([*(term.weights for term in terms), outcome - mean.offset]) * np.sqrt(scale.weights)
    factors = _factor(table, [term.cells for term in terms if not term.is_shared], scale.cells)
    spare = (factors.freedom > 0) & bool(scale.name)
    sizes = np.abs(factors.rows[:-1])
    cost = (sizes > 1e-13 * sizes.max(axis=0, initial=0)).sum() + 2 * len(factors.origins) + 3 * spare.sum()
    if cost > _WORTHWHILE * block.size * (len(terms) + 2) or (factors.squares[spare] <= 0).any():
        return
    names = {
        hint: draft.named(block.name + hint.replace(" ", "."), *found) for hint, found in stand_ins.items()
    }

    def precision_at(origins: IntArray) -> Expression:
        return (
            draft.cell(names.get(scale.name, scale.name), scale.cells[origins]) if scale.name else Number(1)
        )

    pairs = zip(terms, factors.rows, strict=False)
    form = Affine(
        0 * factors.rows[-1],
        tuple(Term(names.get(t.name, t.name), t.cells[factors.origins], w) for t, w in pairs),
    )
    for rows, part in by_pattern(form) if len(factors.origins) else ():
        value = draft.column(f"{block.name}.qr", factors.rows[-1, rows])
        draft.add(
            len(rows),
            Stochastic(
                value, "dnorm", (draft.sum_of(part), precision_at(factors.origins[rows])), line=relation.line
            ),
        )
    if spare.any():
        shape = draft.numbers(f"{block.name}.shape", factors.freedom[spare] / 2)
        half = draft.column(f"{block.name}.half.rss", factors.squares[spare] / 2)
        draft.add(
            spare.sum(),
            Stochastic(
                half, "dgamma", (shape, precision_at(factors.class_origins[spare])), line=relation.line
            ),
        )
    draft.remove(block)
    count = len(factors.origins) + spare.sum()
    draft.notes.append(
        f"Replaced the {block.size:,} normal rows of {block.name.partition('.qr')[0]} by {count:,} sufficient statistics (QR factors)."
    )


def _factor(table: FloatArray, group_cells: list[IntArray], precision_cells: IntArray) -> _Factors:
    """Modified Gram-Schmidt on (columns, rows), whose last column is the outcome. It is changed in place."""
    classes, groups = group_rows(precision_cells), group_rows(precision_cells, *group_cells)
    partitions = [groups] * len(group_cells) + [classes] * (len(table) - 1 - len(group_cells))

    def sums(members: IntArray, count: int, a: FloatArray, b: FloatArray) -> FloatArray:
        return np.bincount(members, a * b, count) if count > 1 else np.atleast_1d(a @ b)

    lengths = [
        np.sqrt(sums(m, len(f), column, column)) for (m, f), column in zip(partitions, table, strict=False)
    ]
    origins, rows = [np.empty(0, dtype=np.intp)], [np.empty((len(table), 0))]
    for at, (members, firsts) in enumerate(partitions):
        spread = members if len(firsts) > 1 else 0
        row = np.zeros((len(table), len(firsts)))
        row[at] = np.sqrt(sums(members, len(firsts), table[at], table[at]))
        independent = row[at] > _DEPENDENT * lengths[at]
        direction = table[at] / np.where(independent, row[at], np.inf)[spread]
        for later in range(at + 1, len(table)):
            row[later] = sums(members, len(firsts), direction, table[later])
            table[later] -= direction * row[later][spread]
        origins.append(firsts[independent])
        rows.append(row[:, independent])
    members, firsts = classes
    freedom = np.bincount(members) - np.bincount(members[np.concatenate(origins)], minlength=len(firsts))
    return _Factors(
        np.concatenate(origins),
        np.hstack(rows),
        firsts,
        freedom,
        sums(members, len(firsts), table[-1], table[-1]),
    )
