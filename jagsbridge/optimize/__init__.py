"""Exact rewrites of a model for speed. Each pass takes a model and gives an equivalent one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.model.plan import Plan
from jagsbridge.optimize.draft import Version
from jagsbridge.optimize.settle import settle_states
from jagsbridge.optimize.strategy import rewritten
from jagsbridge.optimize.verify import is_equivalent, with_probes


def optimized(plan: Plan, kept: Sequence[str], can_defer: bool, rng: Generator) -> Plan:
    """A faster plan with the same posterior, or else the plan itself.

    `can_defer` says that every parameter is recorded at every draw, so JAGS can skip the kept nodes.
    """
    if plan.graph is None or not plan.starts.complete or not plan.graph.parameters:
        return plan
    graph = replace(plan.graph, anchors=plan.graph.parameter_cells)
    point = with_probes(graph, graph.point(plan.starts.chains), rng)
    cells = {} if can_defer else {name: np.arange(graph.known[name].shape[1]) for name in kept}
    original = Version(plan.program, plan.data, graph, point, cells)
    try:
        with np.errstate(all="ignore"):
            version, avoided = rewritten(
                settle_states(original) if can_defer else original, plan.starts.chosen, rng
            )
            if version is original:
                return replace(plan, avoided_samplers=avoided, defers=can_defer)
            is_exact = is_equivalent(plan.graph, version)
    except Exception as error:
        # The model as written is always right, so no trouble with a rewrite may cost the user a fit.
        return replace(plan, rewrites=(f"None: a rewrite was tried, and failed with {error!r}.",))
    if not is_exact:
        return replace(plan, rewrites=("None: a rewrite was tried, but could not be shown to be exact.",))
    chains = [version.graph.chain(version.point, chain) for chain in range(len(plan.starts.chains))]
    starts = replace(plan.starts, chains=chains)
    return Plan(
        version.program,
        version.data,
        version.graph,
        starts,
        avoided,
        version.notes,
        can_defer,
        version.keeps_deviance,
    )
