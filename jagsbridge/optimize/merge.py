"""Merge rows that have the same parameters into their sufficient statistics."""

import numpy as np

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import Name, Stochastic, call
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import parent_names
from jagsbridge.structure.equal_rows import Fingerprints
from jagsbridge.structure.regression import trials_of

# A binomial density costs more than a Bernoulli one, so a slight saving of rows is none.
_WORTHWHILE = 0.6
# Rows whose correlation matrix has a smaller eigenvalue have no Wishart density to speak of.
_SINGULAR = 1e-8


def merge_rows(plan: Plan) -> Plan:
    """Replace Bernoulli, binomial and Poisson rows that have the same parameter by their totals."""
    draft = Draft(plan, Kind.MERGE)
    graph = plan.graph
    fingerprints = Fingerprints(graph)
    for plate in graph.observed:
        relation = plate.stochastic
        scope = graph.scope(plate)
        kind = plate.family
        if kind not in ("dbern", "dbin", "dpois") or relation.lower or relation.upper:
            continue
        sizes = trials_of(graph, plate)
        if np.isnan(sizes).any():
            continue
        groups, firsts = fingerprints.groups(plate, relation.arguments[0])
        if len(firsts) > _WORTHWHILE * plate.size:
            continue
        parameter = draft.borrowed(plate.take(firsts), relation.arguments[0])
        total = draft.column(f"{plate.name}.total", np.bincount(groups, scope.outcome()[0]))
        count = draft.numbers(f"{plate.name}.count", np.bincount(groups, sizes))
        arguments = (call("*", count, parameter),) if kind == "dpois" else (parameter, count)
        draft.remove(plate)
        family = "dpois" if kind == "dpois" else "dbin"
        draft.add(len(firsts), Stochastic(total, family, arguments, line=relation.line))
        draft.notes.append(
            f"Merged the {plate.size:,} rows of {plate.name} into {len(firsts):,} totals of equal rows."
        )
    return draft.finish()


def merge_vectors(plan: Plan) -> Plan:
    """Replace categorical, multinomial and multivariate normal rows with equal parameters by totals."""
    draft = Draft(plan, Kind.MERGE)
    fingerprints = Fingerprints(plan.graph)
    for plate in plan.graph.observed:
        arguments = plate.stochastic.arguments
        is_normal = plate.family in ("dmnorm", "dmnorm.vcov")
        if plate.family not in ("dcat", "dmulti") and not is_normal:
            continue
        groups, firsts = fingerprints.groups(plate, call("c", *arguments[: 1 + is_normal]))
        merge = _merge_normal_vectors if is_normal else _merge_categories
        if len(firsts) <= _WORTHWHILE * plate.size and merge(draft, plate, groups, firsts):
            draft.remove(plate)
            draft.notes.append(
                f"Merged the {plate.size:,} rows of {plate.name} into {len(firsts):,} set(s) of totals."
            )
    return draft.finish()


def _merge_categories(draft: Draft, plate: Plate, groups: IntArray, firsts: IntArray) -> bool:
    """Add a multinomial of each group's totals to the draft. Return whether that was possible."""
    scope = draft.graph.scope(plate)
    outcome = scope.outcome()[0]
    (weights, *trials) = scope.parameters()[0]
    is_mixture = any(reference not in plate.cells for reference, _ in plate.reads)
    if is_mixture or any(np.isnan(count).any() for count in trials) or weights.shape[-1] < 2:
        return False
    totals = np.zeros((len(firsts), weights.shape[-1]))
    if plate.family == "dcat":
        np.add.at(totals, (groups, outcome.astype(np.intp) - 1), 1)
    else:
        np.add.at(totals, groups, outcome)
    target = Name(draft.table(f"{plate.name}.total", totals), (draft.counter, None))
    shares = draft.borrowed(plate.take(firsts), plate.stochastic.arguments[0])
    count = draft.numbers(f"{plate.name}.count", totals.sum(axis=1))
    draft.add(len(firsts), Stochastic(target, "dmulti", (shares, count), line=plate.relation.line))
    return True


def _merge_normal_vectors(draft: Draft, plate: Plate, groups: IntArray, firsts: IntArray) -> bool:
    """Add each group's mean and scatter matrix to the draft. Return whether that was possible.

    Of n rows with the precision P, the mean has the precision n P, and the scatter is dwish(P, n - 1).
    """
    graph = draft.graph
    sizes = np.bincount(groups)
    rows = graph.scope(plate).outcome()[0]
    parents = parent_names(graph, inputs_to([plate]))
    # JAGS has no sampler for a Wishart parameter whose children are not all normal.
    if any(other.distribution.rank > 1 and other.name in parents for other in graph.parameters):
        return False
    if rows.shape[1] < 2 or sizes.min() <= rows.shape[1]:
        return False
    members = np.split(rows[np.argsort(groups, kind="stable")], sizes.cumsum()[:-1])
    means = np.array([own.mean(axis=0) for own in members])
    scatters = np.array([(len(own) - 1) * np.cov(own.T) for own in members])
    if not all(
        np.ptp(own, axis=0).all() and np.linalg.eigvalsh(np.corrcoef(own.T))[0] > _SINGULAR for own in members
    ):
        return False
    mean, matrix = (draft.borrowed(plate.take(firsts), argument) for argument in plate.stochastic.arguments)
    precision = matrix if plate.family == "dmnorm" else call("inverse", matrix)
    line = plate.relation.line
    average = Name(draft.table(f"{plate.name}.mean", means), (draft.counter, None))
    scatter = Name(draft.table(f"{plate.name}.scatter", scatters), (draft.counter, None, None))
    of_average = call("*", draft.numbers(f"{plate.name}.count", sizes), precision)
    freedom = draft.numbers(f"{plate.name}.freedom", sizes - 1)
    draft.add(
        len(firsts),
        Stochastic(average, "dmnorm", (mean, of_average), line=line),
        Stochastic(scatter, "dwish", (precision, freedom), line=line),
    )
    return True
