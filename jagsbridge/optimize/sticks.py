"""Sample Dirichlet proportions as the breaks of a stick, where they have no conjugate sampler.

JAGS would use a random walk. The share b[k] that p[k] takes of what is left is beta(a[k], sum(a[(k + 1):K])),
independently of the others, and gets a slice sampler.
"""

import numpy as np

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.bugs.tree import Deterministic, Expression, Name, Number, Stochastic, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import densities_with

# Each break costs a slice update of its own.
_MOST_CATEGORIES = 8


def break_sticks(plan: Plan) -> Plan:
    """Replace each Dirichlet parameter that a sum has left without its conjugate sampler by beta shares."""
    if not plan.vectorised:
        return plan
    graph = plan.graph
    draft = Draft(plan, Kind.DECORRELATE)
    broken = []
    for plate in (plate for plate in graph.parameters if plate.family == "ddirch"):
        children = densities_with(graph, plate.name, [*graph.observed, *graph.parameters])
        is_conjugate = all(child.family in ("ddirch", "dcat", "dmulti") for child in children)
        if not is_conjugate and _can_break(graph, plate):
            _break(draft, plate, _weights(graph, plate))
            broken.append(plate)

    def log_jacobian(point: Values) -> FloatArray:
        return sum((np.log(_left_over(plate, point)).sum(axis=(1, 2)) for plate in broken), np.zeros(1))

    draft.log_jacobian = log_jacobian
    names = listing(list(dict.fromkeys(plate.name for plate in broken)))
    draft.notes.append(f"Sampled {names} as independent shares of what the earlier categories leave.")
    return draft.finish()


def needs_conjugate_sampler(graph: Graph, plate: Plate) -> bool:
    """Whether the plate is a Dirichlet that cannot be broken, with spikes that defeat a random walk."""
    if plate.family != "ddirch" or _can_break(graph, plate):
        return False
    weights = _weights(graph, plate)
    return bool(((weights > 0) & (weights < 1)).any())


def _can_break(graph: Graph, plate: Plate) -> bool:
    return bool((_weights(graph, plate) > 0).all()) and 1 < plate.target.shape[1] <= _MOST_CATEGORIES


def _weights(graph: Graph, plate: Plate) -> FloatArray:
    return np.broadcast_to(graph.scope(plate).parameters()[0][0][0], plate.target.shape)


def _left_over(plate: Plate, point: Values) -> FloatArray:
    """Return what is left before each category but the last, as (draws, instances, categories - 1)."""
    proportions = point[plate.name][:, plate.target]
    return np.asarray(proportions[..., ::-1].cumsum(axis=2)[..., :0:-1])


def _break(draft: Draft, plate: Plate, weights: FloatArray) -> None:
    """Define the plate's proportions by new beta shares."""
    left: Expression = Number(1)
    for category, cells in enumerate(plate.target.T[:-1]):
        name = draft.fresh(f"{plate.name}.share")
        share = Name(name, (draft.counter,))
        shapes = (weights[:, category], weights[:, category + 1 :].sum(axis=1))
        prior = Stochastic(share, "dbeta", tuple(draft.numbers(f"{name}.shape", shape) for shape in shapes))
        draft.add(plate.size, prior, Deterministic(draft.cell(plate.name, cells), call("*", left, share)))
        left = call("*", left, call("-", Number(1), share))

        def shares(point: Values, category: int = category) -> FloatArray:
            return point[plate.name][:, plate.target[:, category]] / _left_over(plate, point)[..., category]

        draft.new_parameters[name] = shares
    draft.add(plate.size, Deterministic(draft.cell(plate.name, plate.target[:, -1]), left))
    draft.remove(plate)
