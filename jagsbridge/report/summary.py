"""The tables that summarise draws: `summary`, with each node's diagnostics, and `tidy`."""

import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jagsbridge.arrays import SAMPLE_DIMS, FloatArray
from jagsbridge.engine.workers import usable_cores
from jagsbridge.posterior.draws import flat
from jagsbridge.report import diagnostics
from jagsbridge.report.nodes import Nodes, nodes_in, worst_first
from jagsbridge.report.quantiles import probability, quantiles, shortest_intervals

QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)
_NUMBERS_IN_CACHE = 100_000
_FIGURES = ("mean", "sd", "median", "lower", "upper")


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

    def worst_mixed(self, most: int, below: float = np.inf, among: Nodes | None = None) -> Nodes:
        """Up to `most` nodes whose rough ESS is at most `below`: each variable's worst, then the others."""
        nodes = self.nodes if among is None else among
        places = zip(nodes.variables, nodes.cells.tolist(), strict=True)
        rough = np.array([self._rough_ess[name][cell] for name, cell in places])
        sizes = np.array([len(self._rough_ess[name]) for name in nodes.variables])
        order = worst_first(nodes.variables, sizes, rough)
        return nodes.take(order[rough[order] <= below][:most])


def tidy(draws: xr.DataArray | xr.Dataset | xr.DataTree, prob: float = 0.95) -> pd.DataFrame:
    """Summarise draws in a long table, with their labels as columns.

    Parameters
    ----------
    draws : xarray.DataArray or Dataset
        Draws along `chain` and `draw`, such as ``fit.idata.posterior["N"]`` or what `Fit.predict` gives.
    prob : float, default 0.95
        The probability between `lower` and `upper`, with equal tails.

    Returns
    -------
    pandas.DataFrame
        One row per cell that the model defines. The columns are `node` (the variable's name), one for each
        dimension, `mean`, `sd`, `median`, `lower` and `upper`. A dimension is empty for variables without it.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { for (i in 1:N) { y[i] ~ dpois(m[side[i]]) }; m[1] ~ dexp(1); m[2] ~ dexp(1) }"
    >>> fit = jb.jags({"y": [2, 3, 0, 2], "side": ["n", "n", "s", "s"]}, "m", model_code=code, seed=1)
    >>> jb.tidy(fit.idata.posterior["m"])[["node", "side_", "mean"]].round()
      node side_  mean
    0    m     n   2.0
    1    m     s   1.0
    """
    tail = (1 - probability("prob", prob)) / 2
    dataset = _as_dataset(draws)
    nodes = nodes_in(dataset)
    figures = moments(nodes, [0.5, tail, 1 - tail]).set_axis(_FIGURES, axis="columns").reset_index(drop=True)
    variables = np.array(nodes.variables, dtype=object)
    # For each dimension, each row's position on it, or -1.
    positions: dict[str, np.ndarray] = {}
    for name, rows in pd.Series(variables).groupby(variables, sort=False).indices.items():
        sizes = {str(dim): size for dim, size in dataset[name].sizes.items() if dim not in SAMPLE_DIMS}
        for dim, along in zip(sizes, np.unravel_index(nodes.cells[rows], [*sizes.values(), 1]), strict=False):
            positions.setdefault(dim, np.full(len(nodes), -1))[rows] = along
    columns = {"node": pd.Series(nodes.variables)}
    for dim, along in positions.items():
        labels = dataset.indexes.get(dim, pd.RangeIndex(1, dataset.sizes[dim] + 1)).to_flat_index()
        column = pd.Series(labels)
        if (along < 0).any() and column.dtype.kind in "iu":
            column = column.astype("Int64")
        columns[free_name(dim, ["node", *_FIGURES])] = column.reindex(along).reset_index(drop=True)
    return pd.concat([pd.DataFrame(columns), figures], axis="columns")


def free_name(name: str, taken: Collection[str]) -> str:
    """The name, with an underscore added if it is taken."""
    return f"{name}_" if name in taken else name


def _as_dataset(draws: object) -> xr.Dataset:
    if isinstance(draws, xr.DataArray):
        draws = draws.to_dataset(name="value" if draws.name is None else str(draws.name))
    elif isinstance(draws, xr.DataTree):
        draws = draws.children.get("posterior", draws).to_dataset()
    if not isinstance(draws, xr.Dataset) or not all("draw" in found.dims for found in draws.values()):
        raise ValueError(
            "tidy takes a DataArray or Dataset with the dimensions `chain` and `draw`, such as "
            'fit.idata.posterior["b"] or fit.predict().'
        )
    return draws if "chain" in draws.dims else draws.expand_dims("chain")
