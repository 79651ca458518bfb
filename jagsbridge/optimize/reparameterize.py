"""Centre random effects or not, by how much their own data say about them."""

import numpy as np

from jagsbridge.modes.mode import Mode
from jagsbridge.optimize.approximation import Roles
from jagsbridge.optimize.conditionals import conditionals, random_normals
from jagsbridge.optimize.rewrites.centre import centre
from jagsbridge.optimize.rewrites.restate import restate_predictors
from jagsbridge.optimize.rewrites.standardise import LEAST_SHARE, standardise
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Plan
from jagsbridge.structure.regression import Predictors

_STRONG_SHARE = 0.7


def reparameterize_effects(
    plan: Plan, mode: Mode | None, predictors: Predictors, verifier: Verifier, all_fitted: bool
) -> Plan:
    graph = plan.graph
    roles = Roles(graph, predictors)
    if not random_normals(graph) and not any(map(roles.is_grouped, graph.parameter_cells)):
        return plan
    given = {}
    if mode and mode.is_settled:
        given = {
            p: own for p, own in conditionals(mode, graph, roles.spreads).items() if roles.is_grouped(p.name)
        }
    is_unknown = plan.vectorised and any(plate not in given for plate in random_normals(graph))
    is_weak = (all_fitted or plan.vectorised) and (
        is_unknown or any(np.median(own.share) < _STRONG_SHARE for own in given.values())
    )
    way = "centred"
    if is_weak:
        way = "partly" if any(np.median(own.share) > LEAST_SHARE for own in given.values()) else "non"
    if way != "centred":
        return verifier.apply(standardise, plan, given if way == "partly" else {}, predictors.grouped)
    centred = verifier.apply(centre, plan, predictors)
    # Only once it is restated does the likelihood lose what has cancelled.
    return plan if centred is plan else verifier.apply(restate_predictors, centred)
