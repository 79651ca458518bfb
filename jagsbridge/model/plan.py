"""What JAGS is given in place of the user's model, which may be that model itself."""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import Values
from jagsbridge.bugs.tree import Program, variables_in
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.model.samplers import samplers_to_avoid
from jagsbridge.model.starts import Starts


@dataclass(frozen=True, eq=False)
class Plan:
    """Each of the user's parameters is a node here too."""

    program: Program
    data: Values
    graph: Graph | None
    starts: Starts
    avoided_samplers: tuple[str, ...]
    # A sentence for each rewrite.
    rewrites: tuple[str, ...] = ()
    # Kept nodes that are not parameters are left for the evaluator to work out from the draws.
    defers: bool = False
    # JAGS's deviance is the user's, up to a constant. If not, the plan defers, and that is worked out too.
    keeps_deviance: bool = True

    def parameters_at(self, chain: Values, original: Graph) -> Values:
        """The original model's parameters at a state of this one, as one draw."""
        assert self.graph is not None
        return translated(self.graph.point([chain]), self.graph, original)


def translated(point: Values, rewritten: Graph, original: Graph) -> Values:
    """The original's parameters at a point of the rewritten model, with any constant cells put back."""
    values = rewritten.complete(point, original.parameter_cells)
    return {name: np.fmax(values[name], original.known[name]) for name in original.parameter_cells}


def as_written(model: Model, starts: Starts) -> Plan:
    used = variables_in(model.program)
    data = {name: variable.values for name, variable in model.data.items() if name in used}
    return Plan(model.program, data, model.graph, starts, samplers_to_avoid(model.program, model.graph))
