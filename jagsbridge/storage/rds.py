"""A fit as an R list, with the names that jagsUI's result has."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata
import xarray as xr
from rdata.conversion.to_r import build_r_object
from rdata.parser import RObject, RObjectType

from jagsbridge.arrays import SAMPLE_DIMS
from jagsbridge.model.labels import label_texts
from jagsbridge.posterior.record import Record

_R_COLUMNS = {"r_hat": "Rhat", "ess_bulk": "n.eff", "ess_tail": "n.eff.tail"}


def write_rds(path: str | PathLike[str], record: Record, summary: pd.DataFrame) -> None:
    """Write the draws, their summaries and the model's text, for R's `readRDS`."""
    posterior = {str(name): draws.transpose(*SAMPLE_DIMS, ...) for name, draws in record.posterior.items()}
    pooled = {name: _pooled(draws) for name, draws in posterior.items()}
    settings = record.settings

    def of_each(statistic: Any, **options: Any) -> dict[str, xr.DataArray]:
        with np.errstate(invalid="ignore"):
            return {name: draws.reduce(statistic, "draw", **options) for name, draws in pooled.items()}

    contents = {
        "sims.list": pooled,
        "mean": of_each(np.mean),
        "sd": of_each(np.std, ddof=1),
        "q2.5": of_each(np.quantile, q=0.025),
        "q50": of_each(np.quantile, q=0.5),
        "q97.5": of_each(np.quantile, q=0.975),
        "summary": xr.DataArray(summary.rename(columns=_R_COLUMNS)),
        "model": record.source.text,
        "mcmc.info": {
            "n.chains": record.posterior.sizes["chain"],
            "n.iter": settings.n_iter,
            "n.burnin": settings.n_burnin,
            "n.thin": settings.n_thin,
        },
    }
    constructors: dict[type, Any] = {xr.DataArray: _r_array}
    rdata.write_rds(Path(path).expanduser(), contents, constructor_dict=constructors)


def _pooled(draws: xr.DataArray) -> xr.DataArray:
    """Return the draws with one chain after another, along an axis with no labels."""
    labels = {dim: draws.indexes[dim] for dim in draws.dims[2:] if dim in draws.indexes}
    return xr.DataArray(draws.values.reshape(-1, *draws.shape[2:]).astype(float), labels, draws.dims[1:])


def _r_array(array: xr.DataArray, converter: Any) -> RObject:
    """Return R's vector or array, which goes down the columns first, with any labels as its dimnames."""
    names = {}
    for dim in array.dims:
        labels = array.indexes.get(dim)
        is_plain = labels is None or labels.equals(pd.RangeIndex(1, len(labels) + 1))
        names[str(dim)] = None if labels is None or is_plain else np.array(label_texts(labels), str)
    attributes: dict[str, Any] = {}
    if array.ndim > 1:
        attributes["dim"] = np.array(array.shape, np.int32)
    if any(own is not None for own in names.values()):
        attributes |= (
            {"dimnames": list(names.values())} if array.ndim > 1 else {"names": next(iter(names.values()))}
        )
    return build_r_object(
        RObjectType.REAL,
        value=np.asarray(array.values, float).ravel(order="F"),
        attributes=converter.convert_to_r_attributes(attributes) if attributes else None,
    )
