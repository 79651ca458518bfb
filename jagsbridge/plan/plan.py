"""What JAGS is given in place of the user's model, which may be that model itself."""

from dataclasses import dataclass, replace
from functools import cached_property

from jagsbridge.arrays import Values
from jagsbridge.bugs.tree import Program, ancestors_of, defining, targets_in, variables_in
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.model import Model
from jagsbridge.plan.equivalence import translated
from jagsbridge.plan.samplers.choice import Script, script_for
from jagsbridge.plan.samplers.table import is_drawn_wrongly
from jagsbridge.starts.search import Starts


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """Each of the user's parameters is a node here too."""

    program: Program
    data: Values
    graph: Graph | None
    starts: Starts
    # False where the glm module's block sampler would be the slower.
    uses_blocks: bool = True
    # Slice and Metropolis samplers take every node that they can.
    is_general: bool = False
    # A sentence for each rewrite, and for each thing that was tried and given up.
    rewrites: tuple[str, ...] = ()
    setbacks: tuple[str, ...] = ()
    # Kept nodes that are not parameters are left for the evaluator to work out from the draws.
    defers: bool = False
    # JAGS's deviance is the user's, up to a constant. If not, the plan defers, and that is worked out too.
    keeps_deviance: bool = True

    @cached_property
    def script(self) -> Script:
        starts = self.graph.point(self.starts.chains) if self.graph else None
        return script_for(
            self.program,
            self.data,
            self.graph,
            starts,
            uses_blocks=self.uses_blocks,
            is_general=self.is_general,
        )

    def parameters_at(self, chain: Values, original: Graph) -> Values:
        """The original model's parameters at a state of this one, as one draw."""
        assert self.graph is not None
        return translated(self.graph.point([chain]), self.graph, original)


def without_leaves(plan: Plan) -> Plan | None:
    """The plan less the variables that no data depend on; None if it has none.

    JAGS will not start where one is undefined, as a ratio is at 0 / 0, though the posterior is not affected.
    """
    graph = plan.graph
    if graph is None or plan.program.data:
        return None
    informative = {name for name, flags in graph.informative.items() if flags.any()}
    needed = ancestors_of(informative, plan.program.model)
    if not informative or targets_in(plan.program.model) <= needed:
        return None
    declarations = tuple(name for name in plan.program.declarations if name.text in needed)
    program = Program(defining(plan.program.model, needed), (), declarations)
    return replace(
        plan,
        program=program,
        data={name: values for name, values in plan.data.items() if name in variables_in(program)},
        graph=replace(graph, blocks=[block for block in graph.blocks if block.name in needed]),
        defers=True,
    )


def as_written(model: Model, starts: Starts, can_defer: bool = False) -> Plan:
    """`can_defer` says that every parameter is recorded at every draw."""
    graph = model.graph
    leaves = (
        select(graph.latent, {name: ~flags for name, flags in graph.informative.items()}) if graph else []
    )
    used = variables_in(model.program)
    data = {name: variable.values for name, variable in model.data.items() if name in used}
    defers = can_defer and any(map(is_drawn_wrongly, leaves))
    return Plan(program=model.program, data=data, graph=graph, starts=starts, defers=defers)
