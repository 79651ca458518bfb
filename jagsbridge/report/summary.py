"""The table of a posterior, and each node's diagnostics."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import FloatArray
from jagsbridge.posterior.draws import flat
from jagsbridge.report import diagnostics
from jagsbridge.report.nodes import Names, Nodes, select_nodes

_PERCENTILES = (2.5, 25, 50, 75, 97.5)
_NUMBERS_IN_CACHE = 400_000
# Enough to be worth sharing among workers.
_NUMBERS_AT_ONCE = 16_000_000


class Summary:
    """Works out each node's diagnostics at most once, and only when asked."""

    def __init__(self, posterior: xr.Dataset) -> None:
        self.posterior = posterior
        self._diagnosed: dict[str, FloatArray] = {}

    @cached_property
    def nodes(self) -> Nodes:
        return select_nodes(self.posterior)

    def table(self, var_names: Names = None) -> pd.DataFrame:
        return self.table_of(self.nodes if var_names is None else select_nodes(self.posterior, var_names))

    def table_of(self, nodes: Nodes) -> pd.DataFrame:
        return pd.concat([self.moments(nodes), self.diagnostics(nodes)], axis=1)

    def moments(self, nodes: Nodes) -> pd.DataFrame:
        rows = [np.empty((0, 2 + len(_PERCENTILES)))]
        for piece in self._pieces(nodes, _NUMBERS_IN_CACHE):
            draws = piece.draws().reshape(len(piece), -1)
            with np.errstate(all="ignore"):
                spread = draws.std(axis=1, ddof=1) if draws.shape[1] > 1 else np.full(len(draws), np.nan)
                rows.append(np.column_stack([draws.mean(axis=1), spread, _percentiles(draws)]))
        columns = ["mean", "sd", *(f"{level:g}%" for level in _PERCENTILES)]
        return pd.DataFrame(np.concatenate(rows), nodes.names, columns)

    def diagnostics(self, nodes: Nodes) -> pd.DataFrame:
        pending = nodes.take([at for at, name in enumerate(nodes.names) if name not in self._diagnosed])
        for piece in self._pieces(pending, _NUMBERS_AT_ONCE):
            self._diagnosed.update(zip(piece.names, diagnostics.diagnose(piece.draws()), strict=True))
        rows = np.reshape([self._diagnosed[name] for name in nodes.names], (-1, len(diagnostics.COLUMNS)))
        return pd.DataFrame(rows, nodes.names, diagnostics.COLUMNS)

    def _pieces(self, nodes: Nodes, numbers: int) -> list[Nodes]:
        """The nodes in runs whose draws make at most about this many numbers."""
        step = max(1, numbers // (self.posterior.sizes["chain"] * self.posterior.sizes["draw"]))
        return [nodes.take(slice(start, start + step)) for start in range(0, len(nodes), step)]

    @cached_property
    def _rough_ess(self) -> dict[str, FloatArray]:
        """The screen's estimate of each cell's ESS, by variable."""
        arrays = {str(name): flat(self.posterior.variables[name].values) for name in self.posterior.data_vars}
        # Scalars are screened together, since a call costs more than their numbers do.
        rough, scalars = {}, [name for name, array in arrays.items() if array.shape[2] == 1]
        if scalars:
            together = diagnostics.rough_ess(np.concatenate([arrays.pop(name) for name in scalars], axis=2))
            rough = dict(zip(scalars, together[:, None], strict=True))
        return rough | {name: diagnostics.rough_ess(array) for name, array in arrays.items()}

    @property
    def least_rough_ess(self) -> float:
        return min((rough.min() for rough in self._rough_ess.values()), default=np.inf)

    def suspects(self, most: int, below: float = np.inf) -> Nodes:
        """The nodes likeliest to have mixed worst."""
        places = zip(self.nodes.variables, self.nodes.cells.tolist(), strict=True)
        rough = np.array([self._rough_ess[name][cell] for name, cell in places])
        order = np.argsort(rough, kind="stable")[:most]
        return self.nodes.take(order[rough[order] <= below])


def _percentiles(draws: FloatArray) -> FloatArray:
    """Each row's _PERCENTILES, interpolated as NumPy's are: (1 - f) x[k] + f x[k + 1], k + f = p (n - 1).

    Sorting first is several times faster, and this stays right beside infinite draws.
    """
    ordered, places = np.sort(draws), np.array(_PERCENTILES) / 100 * (draws.shape[1] - 1)
    below, above = ordered[:, np.floor(places).astype(int)], ordered[:, np.ceil(places).astype(int)]
    between = np.where(below == above, below, below * (1 - places % 1) + above * (places % 1))
    return np.where(np.isnan(ordered[:, -1:]), np.nan, between)
