"""A fit's record as the header, arrays and indexes of a saved file. docs/saved-format.md lists the fields."""

from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.bugs.source import Source
from jagsbridge.data.variable import Variable
from jagsbridge.engine.messages import State
from jagsbridge.errors import DataError, either, warn
from jagsbridge.memory import check_room
from jagsbridge.modes.rivals import Rivals
from jagsbridge.modes.transform import Transform
from jagsbridge.posterior.draws import CellDraws
from jagsbridge.posterior.record import Record
from jagsbridge.report.criteria import GROUP
from jagsbridge.settings import Settings
from jagsbridge.storage import netcdf

_OTHER_FORMATS = "csv tsv txt dat xls xlsx json parquet rds rdata rda r coda png pdf svg jpg pkl pickle"


def check_suffix(path: str | PathLike[str]) -> None:
    """Refuse a name that promises another format."""
    if Path(path).suffix.lower().removeprefix(".") in _OTHER_FORMATS.split():
        others = either(
            "summary().to_csv(path), to_coda(folder) or plot().savefig(path)", "--csv, --coda or --plots"
        )
        raise ValueError(
            f"A fit is saved as netCDF, so name the file {Path(path).with_suffix('.nc')}. For a table, draws "
            f"for R or a picture, use {others}."
        )


def save_record(path: str | PathLike[str], record: Record, idata: xr.DataTree) -> None:
    """Write the record and its ArviZ groups to one netCDF file."""
    check_suffix(path)
    # The file is made in memory, where mapped draws may not fit.
    check_room(
        sum(found.draws[:, 0].nbytes for found in record.unmonitored.values()), len(record.complete_draws)
    )
    header = {
        "source": asdict(record.source),
        "data": list(record.data),
        "requests": record.requests,
        "settings": asdict(record.settings),
        "hidden": list(record.unmonitored),
        "hidden_every": record.complete_draws.step,
        "states": [{"iteration": state.iteration, "values": list(state.values)} for state in record.states],
        "explanation": record.explanation,
        "versions": record.versions,
        "cut_short": record.cut_short,
        "derived": dict(record.derived),
        "own_log_likelihood": GROUP in idata.children,
    }
    arrays: dict[str, np.ndarray] = {}
    indexes: dict[str, pd.Index] = {}
    for name, variable in record.data.items():
        arrays[f"data/{name}"] = variable.values
        labels = [*enumerate(variable.axes), ("levels", variable.levels)]
        indexes |= {f"{name}/{axis}": index for axis, index in labels if index is not None}
    for name, unmonitored in record.unmonitored.items():
        arrays |= {f"hidden/{name}/cells": unmonitored.cells, f"hidden/{name}/draws": unmonitored.draws}
    for chain, state in enumerate(record.states):
        arrays[f"rng/{chain}"] = state.rng
        arrays |= {f"state/{chain}/{name}": value for name, value in state.values.items()}
    if rivals := record.rivals:
        scalars = asdict(rivals.scalars)
        header["modes"] = scalars.pop("names").tolist()
        arrays |= {f"modes/{key}": own for key, own in (scalars | vars(rivals)).items() if key != "scalars"}
    netcdf.write(path, idata, header, arrays, indexes)


def load_record(path: str | PathLike[str]) -> tuple[Record, xr.DataTree]:
    """Return the record and the ArviZ groups that `save_record` wrote."""
    idata, header, arrays, indexes = netcdf.read(path)
    if not header.get("own_log_likelihood"):
        # A file without this field may hold one that jagsbridge computed, and by other rules than today's.
        idata = idata.drop_nodes(GROUP, errors="ignore")

    def variable(name: str) -> Variable:
        values = arrays[f"data/{name}"]
        axes = tuple(indexes.get(f"{name}/{axis}") for axis in range(values.ndim))
        return Variable(values, axes, indexes.get(f"{name}/levels"))

    def unmonitored(name: str) -> CellDraws:
        return CellDraws(arrays[f"hidden/{name}/cells"], arrays[f"hidden/{name}/draws"])

    def state(chain: int) -> State:
        listed = header["states"][chain]
        values = {name: arrays[f"state/{chain}/{name}"] for name in listed["values"]}
        return State(values, arrays[f"rng/{chain}"], listed["iteration"])

    def rivals() -> Rivals:
        scalars = (arrays[f"modes/{field.name}"] for field in fields(Transform)[1:])
        figures = (arrays[f"modes/{field.name}"] for field in fields(Rivals)[1:])
        return Rivals(Transform(np.array(header["modes"]), *scalars), *figures)

    try:
        record = Record(
            source=Source(**header["source"]),
            data={name: variable(name) for name in header["data"]},
            requests=header["requests"],
            settings=Settings(**header["settings"] | {"modules": tuple(header["settings"]["modules"])}),
            posterior=idata["posterior"].to_dataset(),
            unmonitored={name: unmonitored(name) for name in header["hidden"]},
            complete_draws=range(0, idata["posterior"].sizes["draw"], header["hidden_every"]),
            states=[state(chain) for chain in range(len(header["states"]))],
            explanation=header["explanation"],
            versions=header["versions"],
            cut_short=header["cut_short"],
            derived=tuple(header.get("derived", {}).items()),
            rivals=rivals() if "modes" in header else None,
        )
    except (KeyError, TypeError) as error:
        raise DataError(f"{path} lacks part of a fit ({error}). Load a file that Fit.save wrote.") from None
    if (step := record.complete_draws.step) > 1:
        warn(
            f"{path} holds its unmonitored parameters for only 1 draw in {step}. Whatever needs them, such "
            "as LOO or a prediction, uses those draws. To use every draw, fit the model again."
        )
    return record, idata
