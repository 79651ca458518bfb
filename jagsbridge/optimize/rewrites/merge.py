"""Merge Bernoulli, binomial and Poisson rows that have the same parameter into one count."""

import numpy as np

from jagsbridge.bugs.tree import Stochastic, call
from jagsbridge.optimize.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.equal_rows import Fingerprints, group_rows
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.regression import regression_of, trials_of

# A binomial density costs more than a Bernoulli one, so a slight saving of rows is none.
_WORTHWHILE = 0.6


def drop_empty_rows(plan: Plan) -> Plan:
    """A logistic regression's rows of 0 trials say nothing, and would cost it the block sampler."""
    draft, graph = Draft(plan, Kind.MERGE), plan.graph
    for plate in (plate for plate in graph.observed if plate.family == "dbin"):
        is_empty = trials_of(graph, plate) == 0
        if is_empty.any() and not is_empty.all() and regression_of(Linear(graph), plate):
            draft.remove(plate.take(is_empty))
            draft.notes.append(f"Left out the {is_empty.sum():,} row(s) of {plate.name} that have no trials.")
    return draft.finish()


def merge_rows(plan: Plan, most_trials: float = np.inf) -> Plan:
    draft, graph = Draft(plan, Kind.MERGE), plan.graph
    fingerprints = Fingerprints(graph)
    for plate in graph.observed:
        relation, scope = plate.stochastic, graph.scope(plate)
        kind = plate.family
        if kind not in ("dbern", "dbin", "dpois") or relation.lower or relation.upper:
            continue
        sizes = trials_of(graph, plate)
        if np.isnan(sizes).any():
            continue
        groups, firsts = fingerprints.groups(plate, relation.arguments[0])
        if kind != "dpois" and np.bincount(groups, sizes).max() > most_trials:
            # Each group is cut into runs of rows that stay within the limit.
            places = np.empty(plate.size, dtype=np.intp)
            places[np.argsort(groups, kind="stable")] = np.arange(plate.size)
            places -= places[firsts][groups]
            groups, firsts = group_rows(groups, places // max(1, most_trials // sizes.max()))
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
