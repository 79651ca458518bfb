"""Single cells of parameters, each on the scale on which its posterior is nearest to normal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from jagsbridge.arrays import BoolArray, FloatArray, Masks, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph


@dataclass(frozen=True, eq=False)
class Scales:
    """A cell with one bound has the log of its distance from that, and a cell with two their logit.

    Arrays are (draws, cells).
    """

    cells: list[tuple[str, int]]
    low: FloatArray
    high: FloatArray
    # Such a cell keeps its own scale. A coefficient does, since its ridges are straight there.
    is_linear: BoolArray

    @classmethod
    def of(cls, graph: Graph, plates: list[Plate], coefficients: Masks) -> "Scales":
        cells = [(plate.name, cell) for plate in plates for cell in plate.target.ravel().tolist()]
        bounds = graph.bounds({})
        ends = np.array([bounds[name][:, cell] for name, cell in cells]).reshape(-1, 2)
        low, high = np.where(np.isnan(ends), [-np.inf, np.inf], ends).T
        can_shift = [bool(plate.distribution.locations) for plate in plates for _ in plate.target.flat]
        is_coefficient = [coefficients[name][cell] if name in coefficients else False for name, cell in cells]
        is_free = np.isinf(low) & np.isinf(high)
        return cls(cells, low, high, is_free | (np.array(can_shift, bool) & np.array(is_coefficient, bool)))

    def take(self, positions: np.ndarray) -> "Scales":
        cells = [self.cells[at] for at in positions]
        return Scales(cells, self.low[positions], self.high[positions], self.is_linear[positions])

    @cached_property
    def _kinds(self) -> list[BoolArray]:
        return [self.is_linear, np.isinf(self.high), np.isinf(self.low)]

    def read(self, point: Values) -> FloatArray:
        columns = [point[name][:, cell] for name, cell in self.cells]
        return np.column_stack(np.broadcast_arrays(*columns)) if columns else np.zeros((1, 0))

    def written(self, point: Values, natural: FloatArray) -> Values:
        """The point, with these draws of the cells."""
        names = {name for name, _ in self.cells}
        values = {
            name: np.broadcast_to(point[name], (len(natural), point[name].shape[1])).copy() for name in names
        }
        for (name, cell), column in zip(self.cells, natural.T, strict=True):
            values[name][:, cell] = column
        return point | values

    def working(self, natural: FloatArray) -> FloatArray:
        above, below = np.log(natural - self.low), np.log(self.high - natural)
        return np.select(self._kinds, [natural, above, -below], above - below)

    def natural(self, working: FloatArray) -> FloatArray:
        options = [working, self.low + np.exp(working), self.high - np.exp(-working)]
        return np.select(self._kinds, options, self.low + (self.high - self.low) * expit(working))

    def log_room(self, natural: FloatArray) -> FloatArray:
        """The log of the distances from the bounds, multiplied. Up to a constant, it is the log Jacobian."""
        above = np.where(np.isinf(self.low), 0, np.log(natural - self.low))
        return np.asarray(above + np.where(np.isinf(self.high), 0, np.log(self.high - natural)))

    def slopes(self, natural: FloatArray) -> FloatArray:
        """Of the natural values by the working ones."""
        width = np.where(np.isfinite(self.high - self.low), self.high - self.low, 1)
        return np.where(self.is_linear, 1, np.exp(self.log_room(natural)) / width)
