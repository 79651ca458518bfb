"""The last steps of every candidate."""

from jagsbridge.optimize.rewrites.units import rescale
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import Plan
from jagsbridge.plan.prune import prune


def tidied(plan: Plan, verifier: Verifier) -> Plan:
    plan = verifier.apply(prune, plan)
    return verifier.apply(rescale, plan, verifier.location(plan))
