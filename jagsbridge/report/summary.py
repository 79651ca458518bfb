"""The table of a posterior, and each node's diagnostics."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jagsbridge.arrays import FloatArray
from jagsbridge.engine.workers import usable_cores
from jagsbridge.posterior.draws import flat
from jagsbridge.report import diagnostics
from jagsbridge.report.nodes import Nodes, nodes_in
from jagsbridge.report.quantiles import probability, quantiles, shortest_intervals

QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)
_NUMBERS_IN_CACHE = 100_000


def _by_pieces(
    nodes: Nodes, columns: Sequence[str], compute: Callable[[FloatArray], FloatArray]
) -> pd.DataFrame:
    """Tabulate what `compute` gives for draws of (node, chain, draw), a few nodes at a time in threads."""
    step = max(1, _NUMBERS_IN_CACHE // math.prod(nodes.sample_shape))

    def rows(start: int) -> FloatArray:
        with np.errstate(all="ignore"):
            return compute(nodes.take(slice(start, start + step)).draws()).reshape(-1, len(columns))

    with ThreadPoolExecutor(usable_cores()) as pool:
        pieces = list(pool.map(rows, range(0, len(nodes), step)))
    return pd.DataFrame(np.concatenate([np.empty((0, len(columns))), *pieces]), nodes.names, columns)


def moments(nodes: Nodes, levels: Sequence[float] = QUANTILES) -> pd.DataFrame:
    """Each node's mean, sd and quantiles."""

    def compute(draws: FloatArray) -> FloatArray:
        sd = draws.std(axis=(1, 2), ddof=1) if draws[0].size > 1 else np.full(len(draws), np.nan)
        return np.column_stack([draws.mean(axis=(1, 2)), sd, quantiles(draws, levels)])

    return _by_pieces(nodes, ["mean", "sd", *(f"{100 * level:.10g}%" for level in levels)], compute)


def summary_table(nodes: Nodes, levels: ArrayLike, hdi: float | None, mcse: bool) -> pd.DataFrame:
    """The table of `Fit.summary`: moments, quantiles, any HDI and MCSE, and diagnostics."""
    given = np.ravel(levels)
    if given.dtype.kind not in "fiu" or not ((given >= 0) & (given <= 1)).all():
        raise ValueError(f"quantiles must be probabilities, as in (0.05, 0.5, 0.95); it is {levels!r}.")
    parts = [moments(nodes, given.tolist())]
    if hdi is not None:
        intervals = partial(shortest_intervals, prob=probability("hdi", hdi))
        parts.append(_by_pieces(nodes, ["hdi_low", "hdi_high"], intervals))
    if mcse:
        parts.append(_by_pieces(nodes, ["mcse"], diagnostics.error_of_mean))
    return pd.concat([*parts, _by_pieces(nodes, diagnostics.COLUMNS, diagnostics.diagnose)], axis=1)


class Summary:
    """A posterior's nodes. It works out each one's diagnostics at most once, and only when asked."""

    def __init__(self, posterior: xr.Dataset) -> None:
        self.posterior = posterior
        self._diagnosed: dict[str, FloatArray] = {}

    @cached_property
    def nodes(self) -> Nodes:
        return nodes_in(self.posterior)

    def diagnostics(self, nodes: Nodes) -> pd.DataFrame:
        pending = nodes.take([at for at, name in enumerate(nodes.names) if name not in self._diagnosed])
        if len(pending):
            found = _by_pieces(pending, diagnostics.COLUMNS, diagnostics.diagnose)
            self._diagnosed.update(zip(pending.names, found.to_numpy(), strict=True))
        rows = np.reshape([self._diagnosed[name] for name in nodes.names], (-1, len(diagnostics.COLUMNS)))
        return pd.DataFrame(rows, nodes.names, diagnostics.COLUMNS)

    @cached_property
    def _rough_ess(self) -> dict[str, FloatArray]:
        """A quick estimate of each cell's ESS, by variable."""
        arrays = {str(name): self.posterior.variables[name].values for name in self.posterior.data_vars}
        return {name: diagnostics.rough_ess(flat(array)) for name, array in arrays.items()}

    @property
    def least_rough_ess(self) -> float:
        return min((rough.min() for rough in self._rough_ess.values()), default=np.inf)

    def suspects(self, most: int, below: float = np.inf, among: Nodes | None = None) -> Nodes:
        """Up to `most` nodes with the lowest rough ESS, among those whose rough ESS is at most `below`."""
        nodes = self.nodes if among is None else among
        places = zip(nodes.variables, nodes.cells.tolist(), strict=True)
        rough = np.array([self._rough_ess[name][cell] for name, cell in places])
        order = np.argsort(rough, kind="stable")[:most]
        return nodes.take(order[rough[order] <= below])
