"""The transform between parameters' natural values and their working scales, which have no bounds."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Masks, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph

# Floats end here on the working scale: exp(-700) is 1e-304, and 1 - ilogit(30) keeps three digits.
LOWEST = -700.0
HIGHEST_LOG = 700.0
HIGHEST_LOGIT = 30.0
# The logs of proportions are fixed only up to a constant, so their mean is given this normal sd.
_SD_OF_MEAN_LOG = 0.01


@dataclass(frozen=True, eq=False)
class Transform:
    """Takes a cell with one bound to the log of its distance from that, and one with two to their logit.

    Dirichlet proportions go to their logs, less the mean of those. Arrays are (draws, cells).
    """

    # For each cell, its variable and its position there.
    names: np.ndarray
    cells: IntArray
    low: FloatArray
    high: FloatArray
    # The cells that are not transformed: unbounded ones, and coefficients, whose ridges would become curved.
    is_linear: BoolArray
    # For each cell, the number of its set of proportions, or -1.
    simplex: IntArray

    @classmethod
    def of(cls, graph: Graph, plates: list[Plate], coefficients: Masks) -> "Transform":
        """Build the transform of the plates' cells, in order. Their bounds must not depend on parameters."""
        bounds = graph.bounds({})
        sizes = [plate.target.size for plate in plates]
        cells = np.zeros(sum(sizes), np.intp)
        low, high = np.zeros((2, len(cells)))
        is_coefficient = np.zeros(len(cells), bool)
        simplex = np.full(len(cells), -1)
        for plate, own in zip(plates, np.split(np.arange(len(cells)), np.cumsum(sizes)), strict=False):
            cells[own] = plate.target.ravel()
            low[own], high[own] = bounds[plate.name][:, cells[own]]
            if plate.distribution.locations and plate.name in coefficients:
                is_coefficient[own] = coefficients[plate.name][cells[own]]
            if plate.family == "ddirch":
                simplex[own] = own[0] + np.arange(len(own)) // plate.target.shape[1]
                high[own] = np.inf
        names = np.repeat(np.array([plate.name for plate in plates], str), sizes)
        return cls(names, cells, low, high, is_coefficient | (np.isinf(low) & np.isinf(high)), simplex)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def nodes(self) -> list[tuple[str, int]]:
        return list(zip(self.names.tolist(), self.cells.tolist(), strict=True))

    def take(self, positions: IntArray) -> "Transform":
        return Transform(*(getattr(self, field.name)[positions] for field in fields(self)))

    @cached_property
    def _positions(self) -> dict[str, IntArray]:
        return {name: np.flatnonzero(self.names == name) for name in np.unique(self.names).tolist()}

    @cached_property
    def _simplexes(self) -> list[IntArray]:
        return [np.flatnonzero(self.simplex == at) for at in np.unique(self.simplex[self.simplex >= 0])]

    @property
    def _kinds(self) -> list[BoolArray]:
        return [self.is_linear, np.isinf(self.high), np.isinf(self.low)]

    @cached_property
    def ends(self) -> FloatArray:
        """The lowest and the highest working value that floats can turn back, as (2, cells)."""
        highest = np.where(np.isfinite(self.high - self.low), HIGHEST_LOGIT, HIGHEST_LOG)
        return np.where(self.is_linear, [[-np.inf], [np.inf]], [np.full(len(self), LOWEST), highest])

    def read(self, point: Values) -> FloatArray:
        """Return the cells' natural values at each draw of the point."""
        natural = np.empty((max((len(point[name]) for name in self._positions), default=1), len(self)))
        for name, own in self._positions.items():
            natural[:, own] = point[name][:, self.cells[own]]
        return natural

    def written(self, point: Values, natural: FloatArray) -> Values:
        """Return a copy of the point, with these draws of the cells."""
        values = dict(point)
        for name, own in self._positions.items():
            values[name] = np.broadcast_to(point[name], (len(natural), point[name].shape[1])).copy()
            values[name][:, self.cells[own]] = natural[:, own]
        return values

    def working(self, natural: FloatArray) -> FloatArray:
        if self.is_linear.all():
            return natural
        above, below = np.log(natural - self.low), np.log(self.high - natural)
        working = np.select(self._kinds, [natural, above, -below], above - below)
        for own in self._simplexes:
            working[:, own] -= working[:, own].mean(axis=1, keepdims=True)
        return working

    def natural(self, working: FloatArray) -> FloatArray:
        if self.is_linear.all():
            return working
        working = working.clip(*self.ends)
        options = [working, self.low + np.exp(working), self.high - np.exp(-working)]
        natural = np.select(self._kinds, options, self.low + (self.high - self.low) * expit(working))
        for own in self._simplexes:
            natural[:, own] = softmax(working[:, own], axis=1)
        return natural

    def log_distances(self, natural: FloatArray) -> FloatArray:
        """Return each cell's summed log distances from its bounds: its log Jacobian, up to a constant."""
        logs = np.zeros(natural.shape)
        for bound, side in ((self.low, 1), (self.high, -1)):
            own = np.isfinite(bound)
            logs[:, own] += np.log(side * (natural[:, own] - bound[own]))
        return logs

    def log_density_of_means(self, working: FloatArray) -> FloatArray:
        """Return for each draw the log density that pins the mean of each set of log proportions at 0."""
        means = (working[:, own].mean(axis=1) / _SD_OF_MEAN_LOG for own in self._simplexes)
        return sum((-(mean**2) / 2 for mean in means), np.zeros(len(working)))

    def slopes(self, natural: FloatArray) -> FloatArray:
        """Return the derivatives of the natural values by the working ones."""
        width = np.where(np.isfinite(self.high - self.low), self.high - self.low, 1)
        return np.where(self.is_linear, 1, np.exp(self.log_distances(natural)) / width)
