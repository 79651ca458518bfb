"""Draws as a table with one row per cell, and one column per dimension."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS
from jagsbridge.report.nodes import nodes_in
from jagsbridge.report.quantiles import probability
from jagsbridge.report.summary import moments

_FIGURES = ("mean", "sd", "median", "lower", "upper")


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
