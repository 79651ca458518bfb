"""Merge Bernoulli, binomial and Poisson rows that have the same parameter into one count."""

import numpy as np

from jagsbridge.bugs.tree import Stochastic, call
from jagsbridge.model.samplers import family
from jagsbridge.optimize.draft import Draft, Version
from jagsbridge.optimize.rows import Fingerprints, group_rows

# A binomial density costs more than a Bernoulli one, so a slight saving of rows is none.
_WORTHWHILE = 0.6


def merge_rows(version: Version, most_trials: float = np.inf) -> Version:
    draft, graph = Draft(version), version.graph
    fingerprints = Fingerprints(graph)
    for block in graph.observed:
        relation, scope = block.stochastic, graph.scope(block)
        kind = family(relation)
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
