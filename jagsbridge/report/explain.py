"""The text of `Fit.explain`: how a run was carried out."""

from collections.abc import Sequence

from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.source import Source
from jagsbridge.engine.messages import Setup
from jagsbridge.model.dialects import translations
from jagsbridge.plan.plan import Plan


class Text(str):
    """Lines that a notebook or a prompt shows as they are, and not as one quoted line."""

    def __repr__(self) -> str:
        return str(self)


def explanation(source: Source, plan: Plan, setup: Setup, code: str) -> str:
    """Return the text that lists a run's samplers, its rewrites and its BUGS code."""
    samplers = [
        f"{sampler}: "
        + ", ".join(name if count == 1 else f"{name} ({count:,} nodes)" for name, count in nodes.items())
        for sampler, nodes in setup.samplers.items()
    ]
    rewrites = [f"{rewrite.kind}: {note}" for rewrite in plan.rewrites for note in rewrite.notes]
    tuning = "which need no tuning"
    if setup.n_adapt is not None:
        tuning = f"tuned until the burn-in ended, and for at least {setup.n_adapt:,} iterations"
    lines = [
        *_section("Translated for JAGS", translations(source, parse(source)[0])),
        *_section(
            f"Samplers of JAGS {setup.version}, {tuning}",
            samplers or ["none: every node is drawn from its prior"],
        ),
        *_section("Samplers avoided, as they would not be exact", plan.script.avoided),
        *_section("Rewrites", rewrites or ["none"]),
        *_section("Not summed out", plan.left_to_jags),
        *_section("Tried and given up", plan.fallback_reasons),
    ]
    return "\n".join([*lines, "BUGS code that ran:", code])


def _section(heading: str, lines: Sequence[str]) -> list[str]:
    return [f"{heading}:", *(f"  {line}" for line in lines)] if lines else []
