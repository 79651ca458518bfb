"""Exact rewrites of a model for speed."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.optimize.strategy import rewritten
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Plan
from jagsbridge.starts.search import Starts


def optimized(plan: Plan, near: Starts, rng: Generator, widening: int) -> Plan:
    """A faster plan with the same posterior, or else the plan itself.

    The posterior is looked for from the starts `near`. For `widening`, see `summed_out`.
    """
    if not plan.starts.complete or not plan.graph.parameters:
        return plan
    anchored = replace(plan, graph=replace(plan.graph, anchors=plan.outputs))
    verifier = Verifier(replace(anchored, starts=near), rng)
    try:
        with np.errstate(all="ignore"):
            return replace(rewritten(anchored, verifier, widening), setbacks=tuple(verifier.setbacks))
    except Exception as error:
        # The model as written is always right, so no trouble with a rewrite may cost the user a fit.
        return replace(plan, setbacks=(*verifier.setbacks, f"Choosing rewrites failed with {error!r}."))
