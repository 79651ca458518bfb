"""Take out of JAGS whatever no likelihood depends on. The evaluator works it out afterwards."""

from jagsbridge.errors import listing
from jagsbridge.model.graph import masked_instances, where
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan


def prune(plan: Plan) -> Plan:
    graph, draft = plan.graph, Draft(plan, Kind.PRUNE)
    idle = where(graph.plates, lambda plate: ~masked_instances(plate, graph.informative))
    for plate in idle:
        draft.remove(plate)
    variables = dict.fromkeys(plate.name for plate in idle)
    names = [f"some cells of {name}" if graph.informative[name].any() else name for name in variables]
    draft.notes.append(f"Left out of JAGS, since no likelihood depends on them: {listing(names, 8)}.")
    return draft.finish()


def without_leaves(plan: Plan) -> Plan | None:
    """The pruned plan; None if it would be the same or empty, or if the rest has no valid start.

    JAGS will not start where a node is undefined, as a ratio is at 0 / 0, even if no data depend on it.
    """
    pruned = prune(plan) if plan.graph.observed and plan.starts.complete else plan
    return None if pruned is plan else pruned
