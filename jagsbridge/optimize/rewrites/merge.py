"""Merge Bernoulli, binomial and Poisson rows that have the same parameter into one count."""

import numpy as np

from jagsbridge.bugs.tree import Stochastic, call
from jagsbridge.optimize.draft import Draft, Version
from jagsbridge.structure.equal_rows import Fingerprints, group_rows
from jagsbridge.structure.linear import Linear
from jagsbridge.structure.regression import regression_of

# A binomial density costs more than a Bernoulli one, so a slight saving of rows is none.
_WORTHWHILE = 0.6


def drop_empty_rows(version: Version) -> Version:
    """A logistic regression's rows of 0 trials say nothing, and would cost it the block sampler."""
    draft, graph = Draft(version), version.graph
    for block in (block for block in graph.observed if block.family == "dbin"):
        is_empty = np.broadcast_to(
            graph.scope(block).value(block.stochastic.arguments[1])[0] == 0, block.size
        )
        if is_empty.any() and not is_empty.all() and regression_of(Linear(graph), block):
            draft.remove(block.take(is_empty))
            draft.notes.append(f"Left out the {is_empty.sum():,} row(s) of {block.name} that have no trials.")
    return draft.finish()


def merge_rows(version: Version, most_trials: float = np.inf) -> Version:
    draft, graph = Draft(version), version.graph
    fingerprints = Fingerprints(graph)
    for block in graph.observed:
        relation, scope = block.stochastic, graph.scope(block)
        kind = block.family
        if kind not in ("dbern", "dbin", "dpois") or relation.lower or relation.upper:
            continue
        sizes = np.broadcast_to(scope.value(relation.arguments[1])[0] if kind == "dbin" else 1.0, block.size)
        if np.isnan(sizes).any():
            continue
        groups, firsts = fingerprints.groups(block, relation.arguments[0])
        if kind != "dpois" and np.bincount(groups, sizes).max() > most_trials:
            places = np.empty(block.size, dtype=np.intp)
            places[np.argsort(groups, kind="stable")] = np.arange(block.size)
            places -= places[firsts][groups]
            groups, firsts = group_rows(groups, places // max(1, most_trials // sizes.max()))
        if len(firsts) > _WORTHWHILE * block.size:
            continue
        parameter = draft.borrowed(block.take(firsts), relation.arguments[0])
        total = draft.column(f"{block.name}.total", np.bincount(groups, scope.outcome()[0]))
        count = draft.numbers(f"{block.name}.count", np.bincount(groups, sizes))
        arguments = (call("*", count, parameter),) if kind == "dpois" else (parameter, count)
        draft.remove(block)
        draft.add(
            len(firsts), Stochastic(total, kind.replace("dbern", "dbin"), arguments, line=relation.line)
        )
        draft.notes.append(
            f"Merged the {block.size:,} rows of {block.name} into {len(firsts):,} totals of equal rows."
        )
    return draft.finish()
