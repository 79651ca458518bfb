"""How long JAGS takes over an iteration of a plan, counted from its graph and never from a clock.

A sampler evaluates all that depends on its node several times, and JAGS recomputes a vector whole.
The times are rough, in nanoseconds, from JAGS 4.3.2 on one x86-64 core. Only their ratios decide anything.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.bugs.tree import Call, Expression, Name, children_of, inputs_of
from jagsbridge.model.evaluate import Plate, Scope
from jagsbridge.model.graph import Graph, inputs_to, leading_to, select

NODE_TIME = 6
_ARITHMETIC_TIME = 5
_COPY_TIME = 0.7
_DENSITY_TIME = 70
_FUNCTION_TIMES = {"inprod": 0.3, "%*%": 0.9, "sum": 1, "c": 3, "log": 8, "exp": 10, "^": 21, "pow": 21}
_FUNCTION_TIMES |= {"logit": 12, "ilogit": 14, "icloglog": 25, "phi": 50, "loggam": 70, "logfact": 70}
_DENSITY_TIMES = {"dbern": 20, "dnorm": 35, "dexp": 25, "dunif": 20, "ddexp": 22, "dcat": 12, "dinterval": 15}
_DENSITY_TIMES |= {"dlogis": 40, "dlnorm": 45, "dmulti": 10, "dmnorm": 300, "dwish": 300, "dpois": 50}
_DENSITY_TIMES |= {"dbin": 95, "dgamma": 190, "dbeta": 150, "dnegbin": 120}
_ZEROS_TRICK_TIME = 15
_TRUNCATION_TIME = 110
# The binomial slicer works out a binomial's density in this share of the time.
_BINOMIAL_SLICER_SHARE = 0.25
# How often a sampler evaluates what depends on its node.
SLICE_EVALUATIONS = 6.0
_OTHER_EVALUATIONS = 3.0
# A conjugate sampler reads its children's values and no densities, which is worth this much of an evaluation.
_CONJUGATE_EVALUATIONS = 0.6
# A few cells of each variable stand for the rest, and fewer in a graph of this many cells.
_MOST_PROBES = 4
_PROBED_CELLS = 2_000_000


def element_time(function: str) -> float:
    """Return the nanoseconds that a function takes for each element of its result."""
    is_density = function.startswith("logdensity") or (function[0] in "dpq" and function != "prod")
    return _FUNCTION_TIMES.get(function, _DENSITY_TIME if is_density else _ARITHMETIC_TIME)


def _evaluations(sampler: str) -> float:
    if "Conjugate" in sampler:
        return _CONJUGATE_EVALUATIONS
    return SLICE_EVALUATIONS if "Slice" in sampler else _OTHER_EVALUATIONS


def sampling_time(
    graph: Graph,
    samplers: Mapping[str, str],
    densities: list[Plate],
    untuned: Mapping[str, float] | None = None,
) -> float:
    """Return the nanoseconds that an iteration spends on those densities, and on their arguments.

    A variable whose sampler is not given is taken to have a slice sampler.
    """
    counter = _Counter.for_moves_of(graph, samplers, untuned or {})
    for stage in leading_to(graph.deterministic, inputs_to(densities)):
        plates = stage.plates if stage.is_long_recursion else stage.steps
        for plate in select(plates, graph.informative):
            changes = counter.expression(graph.scope(plate), plate.expression)
            counter.changed[plate.name][:, plate.target] = changes[..., None]
    for plate in densities:
        scope = graph.scope(plate)
        changes = counter.changed[plate.name][:, plate.target].any(axis=2)
        for argument in inputs_of(plate.relation):
            changes = changes | counter.expression(scope, argument)
        shares = np.where(counter.is_binomial_slicer & (plate.family == "dbin"), _BINOMIAL_SLICER_SHARE, 1)
        counter.add(changes * shares[:, None], _density_time(scope))
    return counter.time


def _density_time(scope: Scope) -> float:
    plate = scope.plate
    relation = scope.plate.stochastic
    if plate.family == "dpois" and (scope.outcome() == 0).all():
        return _ZEROS_TRICK_TIME
    time = _DENSITY_TIMES.get(plate.family, _DENSITY_TIME) * plate.target.shape[1]
    return time + (_TRUNCATION_TIME if relation.lower or relation.upper else 0)


@dataclass(eq=False)
class _Counter:
    """Adds up the time of the nodes that JAGS recomputes when each of a few probe cells moves."""

    # For each variable, as (probes, cells): whether the probe's move changes the cell.
    changed: dict[str, BoolArray]
    # How many evaluations each probe stands for.
    weights: FloatArray
    is_binomial_slicer: BoolArray
    time: float = 0.0

    @classmethod
    def for_moves_of(
        cls, graph: Graph, samplers: Mapping[str, str], untuned: Mapping[str, float]
    ) -> "_Counter":
        """Return a counter that probes a few cells of each parameter."""
        plates = graph.parameters
        n_cells = sum(known.size for known in graph.known.values())
        most = int(np.clip(_PROBED_CELLS // (n_cells * len(plates) + 1), 1, _MOST_PROBES))
        probes = []
        for plate in plates:
            count = min(most, plate.size)
            sampler = samplers.get(plate.name, "Slicer")
            evaluations = untuned.get(plate.name) if "Slice" in sampler else None
            weight = (evaluations or _evaluations(sampler)) * plate.size / count
            probes += [(plate, int((at + 0.5) * plate.size / count), weight) for at in range(count)]
        changed = {name: np.zeros((len(probes), known.size), bool) for name, known in graph.known.items()}
        for row, (plate, instance, _) in enumerate(probes):
            changed[plate.name][row, plate.target[instance]] = True
        is_binomial = [samplers.get(plate.name, "").endswith("BinomSlicer") for plate, _, _ in probes]
        return cls(changed, np.array([weight for _, _, weight in probes]), np.array(is_binomial, bool))

    def add(self, changes: BoolArray | FloatArray, time: float) -> None:
        self.time += time * float(self.weights @ changes.sum(axis=1))

    def expression(self, scope: Scope, expression: Expression) -> BoolArray:
        """Count the expression's time, and return where it is recomputed, as (probes, instances or 1)."""
        return self._visit(scope, expression)[0]

    def _visit(self, scope: Scope, expression: Expression) -> tuple[BoolArray, int]:
        """Count the expression's time, and return where it is recomputed and how many elements it has."""
        plate = scope.plate
        if isinstance(expression, Name) and expression in plate.cells:
            cells = plate.cells[expression]
            changes = self.changed[expression.text][:, cells.reshape(len(cells), -1)].any(axis=2)
            if cells.ndim > 1 and expression not in plate.runs:
                self.add(changes, NODE_TIME + _COPY_TIME * cells[0].size)
            return changes, cells[0].size
        changes = np.zeros((len(self.weights), 1), bool)
        length = 1
        for part in children_of(expression):
            own, own_length = self._visit(scope, part)
            changes = changes | own
            length = max(length, own_length)
        for reference, cells in plate.reads:
            if reference == expression:
                changes = changes | self.changed[reference.text][:, cells].any(axis=2)
        if not changes.any():
            return changes, 1
        function = expression.function if isinstance(expression, Call) else "ifelse"
        self.add(changes, NODE_TIME + element_time(function) * length)
        return changes, math.prod(scope.value(expression).shape[2:]) if length > 1 else 1
