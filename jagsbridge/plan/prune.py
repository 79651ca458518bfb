"""Take out of JAGS whatever no likelihood depends on. The evaluator works it out afterwards."""

from jagsbridge.errors import listing
from jagsbridge.model.graph import masked_instances, where
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan


def prune(plan: Plan) -> Plan:
    """Return the plan without the nodes that no likelihood depends on."""
    graph = plan.graph
    draft = Draft(plan, Kind.PRUNE)
    idle = where(graph.plates, lambda plate: ~masked_instances(plate, graph.informative))
    for plate in idle:
        draft.remove(plate)
    variables = dict.fromkeys(plate.name for plate in idle)
    names = [f"some cells of {name}" if graph.informative[name].any() else name for name in variables]
    draft.notes.append(f"Left out of JAGS, since no likelihood depends on them: {listing(names, 8)}.")
    return draft.finish()


def without_predictive_nodes(plan: Plan) -> Plan:
    """Return the pruned plan, unless that would be empty or have no valid start.

    JAGS will not start where a node is undefined, as a ratio is at 0 / 0, even if no data depend on it.
    """
    return prune(plan) if plan.graph.observed and plan.starts.complete else plan
