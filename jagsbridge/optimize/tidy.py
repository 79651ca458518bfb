"""The last steps of every candidate."""

from dataclasses import replace

from jagsbridge.optimize.rewrites.prune import prune
from jagsbridge.optimize.rewrites.units import rescale
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Plan


def tidied(plan: Plan, verifier: Verifier) -> Plan:
    plan = verifier.apply(prune, plan)
    plan = verifier.apply(rescale, plan, verifier.location(plan))
    return replace(plan, starts=replace(plan.starts, chosen=frozenset()))
