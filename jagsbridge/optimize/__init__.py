"""Exact rewrites of a model for speed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jagsbridge.optimize.strategy import Strategy
from jagsbridge.optimize.verify import Verifier
from jagsbridge.plan.plan import AS_WRITTEN, Candidates, Plan, well_started
from jagsbridge.settings import Settings, Stream
from jagsbridge.structure.elimination.summation import CapTooLow


def candidates(plan: Plan, settings: Settings, widening: int, progress: bool | None) -> Candidates:
    """Plans with the same posterior as this one. The last is the model as written.

    For `widening`, see `summed_out`.
    """
    if not plan.starts.complete or not plan.graph.parameters:
        return {AS_WRITTEN: lambda: plan}
    anchored = replace(plan, graph=replace(plan.graph, anchors=plan.outputs))
    verifier, offered = Verifier(settings.rng(Stream.REWRITES)), set[str]()

    def guarded[T](build: Callable[[], T]) -> T | None:
        try:
            with np.errstate(all="ignore"):
                return build()
        except CapTooLow:
            raise
        except Exception as error:
            # The model as written is always right, so no trouble with a rewrite may cost the user a fit.
            verifier.setbacks.append(f"Choosing rewrites failed with {error!r}.")
            return None

    def built(name: str, build: Callable[[], Plan | None]) -> Plan | None:
        found = guarded(build)
        if found is None and name == AS_WRITTEN and not offered:
            found = well_started(plan, settings, progress)
        if found:
            offered.add(name)
        return found and replace(found, candidate=name, setbacks=(*found.setbacks, *verifier.setbacks))

    strategy = Strategy(anchored, verifier, settings, widening, progress)
    builders = (guarded(strategy.builders) or {}) | {AS_WRITTEN: strategy.as_written}
    return {name: partial(built, name, build) for name, build in builders.items()}
