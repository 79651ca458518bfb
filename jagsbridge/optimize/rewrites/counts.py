"""Write the likelihood of a Poisson or binomial regression in the form that JAGS evaluates fastest.

JAGS spends most of its time going from node to node. Rows that share their coefficients are therefore
summed in a few vector nodes, and enter through the zeros trick: `0 ~ dpois(x)` has the log density -x.
"""

import math

import numpy as np
from scipy.special import xlogy

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import Call, Expression, Name, Number, Stochastic, call
from jagsbridge.optimize.draft import Draft, Version, compact
from jagsbridge.optimize.rewrites.restate import restate
from jagsbridge.structure.equal_rows import group_rows
from jagsbridge.structure.linear import Affine, Linear
from jagsbridge.structure.regression import Regression, regression_of

LEAST_ROWS_PER_GROUP = 4


def rewrite_counts(version: Version) -> Version:
    draft, linear = Draft(version), Linear(version.graph)
    for block in version.graph.observed:
        if (regression := regression_of(linear, block)) and regression.family != "dnorm":
            form = compact(regression.predictor)
            groups, firsts = group_rows(np.zeros(block.size), *(term.cells for term in form.terms))
            if regression.inverse_link in ("exp", "ilogit") and block.size >= LEAST_ROWS_PER_GROUP * len(
                firsts
            ):
                _pool(draft, regression, form, groups, firsts)
            elif version.notes:
                restate(draft, regression)
    return draft.finish()


def _pool(draft: Draft, regression: Regression, form: Affine, groups: IntArray, firsts: IntArray) -> None:
    block, name, y, n = regression.block, regression.block.name, regression.outcome, regression.trials
    columns = [term.weights for term in form.terms]
    coefficients: list[Expression] = [draft.cell(term.name, term.cells[firsts]) for term in form.terms]
    # A matrix with one column would be a vector to JAGS.
    if form.offset.any() or len(columns) < 2:
        columns, coefficients = [*columns, form.offset], [*coefficients, Number(1)]
    design, is_poisson = np.column_stack(columns), regression.family == "dpois"
    if not is_poisson:
        # Counted as failures, rows of all successes cannot overflow, however large their predictor.
        design, y = design * np.where(y == n, -np.sign(n), 1)[:, None], np.where(y == n, 0, y)
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    rows = call(
        ":",
        draft.numbers(f"{name}.first", sizes.cumsum() - sizes + 1),
        draft.numbers(f"{name}.last", sizes.cumsum()),
    )
    vector = Call("c", tuple(coefficients))
    # exp takes no vector in JAGS, and a power does.
    odds = call(
        "^",
        Number(math.e),
        call("%*%", Name(draft.table(f"{name}.design", design[order]), (rows, None)), vector),
    )
    terms = odds if is_poisson else call("log", call("+", Number(1), odds))
    total = (
        call("sum", terms)
        if (n == 1).all()
        else call("inprod", Name(draft.table(f"{name}.trials", n[order]), (rows,)), terms)
    )
    statistics = np.column_stack([np.bincount(groups, y * column) for column in design.T])
    explained = call("inprod", Name(draft.table(f"{name}.sums", statistics), (draft.counter, None)), vector)
    # The best that any coefficients can do, and a margin for rounding, keep the Poisson mean positive.
    best = np.bincount(groups, xlogy(y, y) - y if is_poisson else 0 * y)
    floor = draft.numbers(f"{name}.floor", best + 1 + 1e-6 * np.abs(best))
    zero = draft.column(f"{name}.zero", np.zeros(len(firsts)))
    draft.remove(block)
    draft.add(
        len(firsts),
        Stochastic(zero, "dpois", (call("-", call("+", floor, total), explained),), line=block.relation.line),
    )
    draft.notes.append(
        f"Summed the log-likelihood of the {block.size:,} rows of {name} in {len(firsts):,} vector node(s)."
    )
