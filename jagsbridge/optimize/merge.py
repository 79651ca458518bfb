"""Replace multivariate normal rows that have the same parameters by their mean and their scatter matrix."""

import numpy as np

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import Name, Stochastic, call
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import parent_names
from jagsbridge.structure.equal_rows import Fingerprints

# Rows whose correlation matrix has a smaller eigenvalue have no Wishart density to speak of.
_SINGULAR = 1e-8


def merge_vectors(plan: Plan) -> Plan:
    """Merge each group of multivariate normal rows with equal parameters into two nodes."""
    graph = plan.graph
    draft = Draft(plan, Kind.MERGE)
    fingerprints = Fingerprints(graph)
    for plate in graph.observed:
        if plate.family in ("dmnorm", "dmnorm.vcov") and not has_wishart_parent(graph, plate):
            _merge(draft, plate, *fingerprints.groups(plate, call("c", *plate.stochastic.arguments)))
    return draft.finish()


def has_wishart_parent(graph: Graph, plate: Plate) -> bool:
    """Whether a matrix parameter feeds the plate. JAGS can sample one only if all its children are normal."""
    parents = parent_names(graph, inputs_to([plate]))
    return any(other.distribution.rank > 1 and other.name in parents for other in graph.parameters)


def _merge(draft: Draft, plate: Plate, groups: IntArray, firsts: IntArray) -> None:
    """Replace the plate by each group's mean and scatter matrix, if all the groups have rows enough.

    Of n rows with the precision P, the mean has the precision n P, and the scatter is dwish(P, n - 1).
    """
    sizes = np.bincount(groups)
    rows = draft.graph.scope(plate).outcome()[0]
    if rows.shape[1] < 2 or sizes.min() <= rows.shape[1]:
        return
    members = np.split(rows[np.argsort(groups, kind="stable")], sizes.cumsum()[:-1])
    for own in members:
        if not np.ptp(own, axis=0).all() or np.linalg.eigvalsh(np.corrcoef(own.T))[0] <= _SINGULAR:
            return
    means = np.array([own.mean(axis=0) for own in members])
    scatters = np.array([(len(own) - 1) * np.cov(own.T) for own in members])
    mean, matrix = draft.arguments(plate.take(firsts))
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
    draft.remove(plate)
    draft.notes.append(
        f"Merged the {plate.size:,} rows of {plate.name} into {len(firsts):,} set(s) of totals."
    )
