"""Write the likelihood of a Poisson or binomial regression in the form that JAGS evaluates fastest.

JAGS spends most of its time going from node to node. Rows that share their coefficients are therefore
summed in a few vector nodes, and enter through the zeros trick: `0 ~ dpois(x)` has the log density -x.
"""

import math

import numpy as np
from scipy.special import xlogy

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import Call, Expression, Name, Number, Stochastic, call
from jagsbridge.optimize.draft import Draft, compact
from jagsbridge.optimize.rewrites.restate import restate
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.equal_rows import group_rows
from jagsbridge.structure.linear import Affine, Linear
from jagsbridge.structure.regression import Regression, regression_of

# A group takes about as many nodes as this many rows do.
LEAST_ROWS_PER_GROUP = 4
_MARGIN = 1e-6


def vectorise_counts(plan: Plan) -> Plan:
    draft, linear = Draft(plan, Kind.VECTORISE), Linear(plan.graph)
    for plate in plan.graph.observed:
        regression = regression_of(linear, plate)
        if regression is None or regression.family == "dnorm":
            continue
        form = compact(regression.predictor)
        groups, firsts = group_rows(np.zeros(plate.size), *(term.cells for term in form.terms))
        if regression.inverse_link in ("exp", "ilogit") and plate.size >= LEAST_ROWS_PER_GROUP * len(firsts):
            _sum_by_group(draft, regression, form, groups, firsts)
        elif plan.rewrites:
            restate(draft, regression)
    return draft.finish()


def _sum_by_group(
    draft: Draft, regression: Regression, form: Affine, groups: IntArray, firsts: IntArray
) -> None:
    """With eta = X b, a group's log-likelihood is (X'y) b - sum(n A(eta)), up to a constant.

    A(eta) is exp(eta) for a Poisson outcome, whose n is 1, and log(1 + exp(eta)) for a binomial one.
    """
    plate, name, y, n = regression.plate, regression.plate.name, regression.outcome, regression.trials
    columns = [term.weights for term in form.terms]
    coefficients: list[Expression] = [draft.cell(term.name, term.cells[firsts]) for term in form.terms]
    # A matrix with one column would be a vector to JAGS.
    if form.offset.any() or len(columns) < 2:
        columns, coefficients = [*columns, form.offset], [*coefficients, Number(1)]
    design, b, is_poisson = (
        np.column_stack(columns),
        Call("c", tuple(coefficients)),
        regression.family == "dpois",
    )
    if not is_poisson:
        # Counted as failures, rows of all successes cannot overflow, however large their predictor.
        design, y = design * np.where(y == n, -np.sign(n), 1)[:, None], np.where(y == n, 0, y)

    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    first = draft.numbers(f"{name}.first", sizes.cumsum() - sizes + 1)
    rows = call(":", first, draft.numbers(f"{name}.last", sizes.cumsum()))
    eta = call("%*%", Name(draft.table(f"{name}.design", design[order]), (rows, None)), b)
    # exp takes no vector in JAGS, and a power does.
    exp_eta = call("^", Number(math.e), eta)
    cumulants = exp_eta if is_poisson else call("log", call("+", Number(1), exp_eta))
    total = call("sum", cumulants)
    if (n != 1).any():
        total = call("inprod", Name(draft.table(f"{name}.trials", n[order]), (rows,)), cumulants)

    statistics = np.column_stack([np.bincount(groups, y * column) for column in design.T])
    explained = call("inprod", Name(draft.table(f"{name}.sums", statistics), (draft.counter, None)), b)
    # The best that any coefficients can do, and a margin for rounding, keep the Poisson mean positive.
    best = np.bincount(groups, xlogy(y, y) - y if is_poisson else 0 * y)
    ceiling = draft.numbers(f"{name}.ceiling", best + 1 + _MARGIN * np.abs(best))
    shortfall = call("-", call("+", ceiling, total), explained)
    zero = draft.column(f"{name}.zero", np.zeros(len(firsts)))
    draft.remove(plate)
    draft.add(len(firsts), Stochastic(zero, "dpois", (shortfall,), line=plate.relation.line))
    draft.notes.append(
        f"Summed the log-likelihood of the {plate.size:,} rows of {name} in {len(firsts):,} vector node(s)."
    )
