"""Exact rewrites of a model for speed. Each pass takes a model and gives an equivalent one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.optimize.draft import Version
from jagsbridge.optimize.rewrites.fix_states import settle_states
from jagsbridge.optimize.strategy import rewritten
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Plan


def optimized(plan: Plan, kept: Sequence[str], can_defer: bool, rng: Generator) -> Plan:
    """A faster plan with the same posterior, or else the plan itself.

    `can_defer` says that every parameter is recorded at every draw, so JAGS can skip the kept nodes.
    """
    if plan.graph is None or not plan.starts.complete or not plan.graph.parameters:
        return plan
    graph = replace(plan.graph, anchors=plan.graph.parameter_cells)
    cells = {} if can_defer else {name: np.arange(graph.known[name].shape[1]) for name in kept}
    version = Version(plan.program, plan.data, graph, graph.point(plan.starts.chains), cells)
    verifier = Verifier(version, rng)
    try:
        with np.errstate(all="ignore"):
            if can_defer:
                version = verifier.apply(settle_states, version)
            version, uses_blocks = rewritten(version, plan.starts.chosen, verifier)
    except Exception as error:
        # The model as written is always right, so no trouble with a rewrite may cost the user a fit.
        return replace(plan, setbacks=(*verifier.setbacks, f"Choosing rewrites failed with {error!r}."))
    chains = [version.graph.chain(version.point, chain) for chain in range(len(plan.starts.chains))]
    chosen, parameters = plan.starts.chosen, version.graph.parameter_cells.keys()
    # A new parameter is ours to choose only if all those that it stands for were.
    if graph.parameter_cells.keys() - parameters <= chosen:
        chosen |= parameters - graph.parameter_cells.keys()
    elif parameters - graph.parameter_cells.keys():
        chosen = frozenset()
    return Plan(
        program=version.program,
        data=version.data,
        graph=version.graph,
        starts=replace(plan.starts, chains=chains, chosen=chosen),
        uses_blocks=uses_blocks,
        rewrites=version.notes,
        setbacks=tuple(verifier.setbacks),
        defers=can_defer,
        keeps_deviance=version.keeps_deviance,
    )
