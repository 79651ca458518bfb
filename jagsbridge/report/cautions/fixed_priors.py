"""The parameters whose priors the user wrote in numbers, and what the rest of the model says of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.builtins.distribution import Distribution, per_instance
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Block, Scope
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample

# A `dcat` with this many equal weights is BUGS's way to write a uniform prior for a count.
_FEWEST_FOR_A_COUNT = 10


@dataclass(frozen=True, eq=False)
class Prior:
    """One number's prior, for each of some cells. The arrays are (1, cells)."""

    block: Block
    cells: IntArray
    distribution: Distribution
    arguments: list[FloatArray]
    low: FloatArray
    high: FloatArray

    def only(self, at: int) -> "Prior":
        one = slice(at, at + 1)
        arguments = [argument[:, one] for argument in self.arguments]
        return Prior(
            self.block, self.cells[one], self.distribution, arguments, self.low[:, one], self.high[:, one]
        )


@dataclass(frozen=True, eq=False)
class FixedPriors:
    model: Model
    sample: Sample

    @property
    def graph(self) -> Graph:
        return self.sample.graph

    @cached_property
    def _split(self) -> tuple[list[Block], list[Block]]:
        """The parameters with no parameter above them, and all other nodes that have a density."""
        fixed, rest = [], list(self.graph.observed)
        for block in self.graph.parameters:
            is_fixed = np.full(block.size, block.name not in self.model.responses)
            for name, cells in block.reads:
                is_unknown = np.isnan(self.graph.known[name.text][0][cells])
                is_fixed &= ~is_unknown.reshape(len(cells), -1).any(axis=1)
            fixed += [block.take(is_fixed)] if is_fixed.any() else []
            rest += [block.take(~is_fixed)] if not is_fixed.all() else []
        return fixed, rest

    @cached_property
    def priors(self) -> list[Prior]:
        return [prior for block in self._split[0] for prior in _priors_of(self.graph, block)]

    @property
    def dependants(self) -> list[Block]:
        return self._split[1]

    def draws(self, name: str, cells: IntArray) -> FloatArray:
        """As (draws, cells), in the order of `Sample.values`."""
        found = self.sample.variables[name]
        return found.draws[..., np.searchsorted(found.cells, cells)].reshape(-1, len(cells))

    def copies(self, draw: int, count: int, names: Collection[str]) -> Values:
        """One draw, with `count` copies of the named variables, which the caller may change."""
        values = self.sample.values(np.array([draw]))
        return values | {name: np.repeat(values[name], count, axis=0) for name in names}

    def log_support(self, point: Values) -> FloatArray:
        """The log density of all but the fixed priors, for each draw; -inf where it is undefined."""
        graph, wanted = self.graph, inputs_to(self.dependants)
        total = np.zeros(max(map(len, point.values())))
        for rows in graph.batches(len(total), wanted | {block.name for block in self.dependants}):
            given = {name: draws[rows] if len(draws) > 1 else draws for name, draws in point.items()}
            values = graph.complete(given, wanted)
            for block in self.dependants:
                density = _log_density_if_valid(graph.scope(block, values))
                total[rows] += np.broadcast_to(density, (len(density), block.size)).sum(axis=1)
        return np.where(np.isfinite(total), total, -np.inf)


def _log_density_if_valid(scope: Scope) -> FloatArray:
    """A formula may give a number where JAGS would not, as for a success whose probability is above 1."""
    density, (arguments, _, _) = scope.log_density(), scope.parameters()
    for parameter, value in zip(
        scope.block.distribution.parameters_for(len(arguments)), arguments, strict=True
    ):
        density = np.where(per_instance(parameter.domain.excess(value)) > 0, -np.inf, density)
    return density


def _priors_of(graph: Graph, block: Block) -> Iterator[Prior]:
    """A multivariate normal gives its margins. Other priors for several numbers give nothing."""
    arguments, lower, upper = graph.scope(block).parameters()
    distribution = block.distribution
    if block.family in ("dmnorm", "dmnorm.vcov"):
        covariance = np.linalg.inv(arguments[1]) if block.family == "dmnorm" else arguments[1]
        margins = (arguments[0], 1 / np.diagonal(covariance, axis1=-2, axis2=-1))
        distribution = DISTRIBUTIONS["dnorm"]
        arguments = [np.broadcast_to(margin[0], block.target.shape).reshape(1, -1) for margin in margins]
    elif block.family == "dcat":
        count = arguments[0].shape[-1]
        if count < _FEWEST_FOR_A_COUNT or np.ptp(arguments[0]):
            return
        distribution, arguments = DISTRIBUTIONS["dunif"], [np.ones((1, 1)), np.full((1, 1), float(count))]
    elif distribution.law is None:
        return
    low, high, *arguments = (
        np.broadcast_to(np.asarray(value, dtype=float), (1, block.target.size))
        for value in (*distribution.bounds(arguments, lower, upper), *arguments)
    )
    yield Prior(block, block.target.ravel(), distribution, arguments, low, high)
