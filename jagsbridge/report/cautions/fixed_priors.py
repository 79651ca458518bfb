"""The parameters whose priors the user wrote in numbers, and what the rest of the model says of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.builtins.distribution import Distribution
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, where
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.structure.dependencies import has_unknown_parents

# A `dcat` with this many equal weights is BUGS's way to write a uniform prior for a count.
_FEWEST_FOR_A_COUNT = 10


@dataclass(frozen=True, eq=False)
class Prior:
    """The univariate prior of each of some cells. The arrays are (1, cells)."""

    plate: Plate
    cells: IntArray
    distribution: Distribution
    arguments: list[FloatArray]
    low: FloatArray
    high: FloatArray

    def only(self, at: int) -> "Prior":
        """The prior of the cell at one position."""
        low, high, *arguments = (array[:, [at]] for array in (self.low, self.high, *self.arguments))
        return Prior(self.plate, self.cells[[at]], self.distribution, arguments, low, high)


@dataclass(frozen=True, eq=False)
class FixedPriors:
    """The priors with no unknown parents, and the likelihood of their nodes under the rest of the model."""

    model: Model
    sample: Sample

    @property
    def graph(self) -> Graph:
        return self.sample.graph

    def _is_fixed(self, plate: Plate) -> BoolArray:
        return ~has_unknown_parents(self.graph, plate) & (plate.name not in self.model.responses)

    @cached_property
    def priors(self) -> list[Prior]:
        fixed = where(self.graph.parameters, self._is_fixed)
        return [prior for plate in fixed for prior in _priors_of(self.graph, plate)]

    @cached_property
    def dependants(self) -> list[Plate]:
        """The other stochastic nodes: observations, and parameters with unknown parents."""
        return [*self.graph.observed, *where(self.graph.parameters, lambda plate: ~self._is_fixed(plate))]

    def draws(self, name: str, cells: IntArray) -> FloatArray:
        """The draws of some cells as (draws, cells), in the order of `Sample.values`."""
        return self.sample.variables[name].of(cells).reshape(-1, len(cells))

    def copies(self, draw: int, count: int, names: Collection[str]) -> Values:
        """One draw, with `count` copies of the named variables, which the caller may change."""
        values = self.sample.values(np.array([draw]))
        return values | {name: np.repeat(values[name], count, axis=0) for name in names}

    def log_likelihood(self, point: Values) -> FloatArray:
        """The log density of all but the fixed priors, for each draw; -inf where it is undefined."""
        return self.graph.log_density_of(self.dependants, point)


def _priors_of(graph: Graph, plate: Plate) -> Iterator[Prior]:
    """The plate's prior, cell by cell. Of multivariate priors, only a normal's margins are given."""
    arguments, lower, upper = graph.scope(plate).parameters()
    distribution = plate.distribution
    if plate.family in ("dmnorm", "dmnorm.vcov"):
        covariance = np.linalg.inv(arguments[1]) if plate.family == "dmnorm" else arguments[1]
        margins = (arguments[0], 1 / np.diagonal(covariance, axis1=-2, axis2=-1))
        distribution = DISTRIBUTIONS["dnorm"]
        arguments = [np.broadcast_to(margin[0], plate.target.shape).reshape(1, -1) for margin in margins]
    elif plate.family == "dcat":
        count = arguments[0].shape[-1]
        if count < _FEWEST_FOR_A_COUNT or np.ptp(arguments[0]):
            return
        distribution = DISTRIBUTIONS["dunif"]
        arguments = [np.ones((1, 1)), np.full((1, 1), float(count))]
    elif distribution.law is None:
        return
    low, high, *arguments = (
        np.broadcast_to(np.asarray(value, dtype=float), (1, plate.target.size))
        for value in (*distribution.bounds(arguments, lower, upper), *arguments)
    )
    yield Prior(plate, plate.target.ravel(), distribution, arguments, low, high)
