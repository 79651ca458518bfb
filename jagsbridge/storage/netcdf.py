"""A DataTree, a header, arrays and indexes in one netCDF file.

Other programs see names and labels simplified to what netCDF allows. The manifest holds the exact ones.
"""

import json
import math
import os
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.errors import DataError
from jagsbridge.model.labels import label_text
from jagsbridge.storage.labels import (
    NUMERIC_KINDS,
    Json,
    decode_index,
    decode_value,
    encode_index,
    encode_value,
)
from jagsbridge.storage.seal import FORMAT_VERSION, MARKER, sealing, verified

_PRIVATE = "jagsbridge"
# The most that is copied at a time from an array that is not contiguous.
_CHUNK_BYTES = 8 * 2**20
# The longest text that is copied into a netCDF attribute.
_LONGEST_ATTRIBUTE = 4000
# Attributes by which a netCDF reader would reinterpret the values.
_RESERVED = {"coordinates", "scale_factor", "add_offset", "missing_value", "dtype"}


def write(
    path: str | os.PathLike[str],
    tree: xr.DataTree,
    header: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    indexes: Mapping[str, pd.Index],
) -> None:
    """Save everything to `path`. If that fails, a file already there is left as it was."""
    with sealing(path) as raw, h5netcdf.File(raw, "w") as file:
        file.attrs[MARKER] = FORMAT_VERSION
        pool = _Pool()
        manifest = {
            "header": header,
            "tree": _write_group(file, tree, pool),
            "arrays": {key: pool.put(array) for key, array in arrays.items()},
            "indexes": {key: encode_index(index, pool.put) for key, index in indexes.items()},
        }
        private = file.create_group(_PRIVATE)
        pool.write(private)
        # NumPy's scalars become Python's.
        text = np.frombuffer(json.dumps(manifest, default=np.generic.item).encode("ascii"), dtype=np.uint8)
        private.dimensions["manifest_byte"] = text.size
        _write_numbers(private, "manifest", ["manifest_byte"], text)


def read(
    path: str | os.PathLike[str],
) -> tuple[xr.DataTree, dict[str, Any], dict[str, np.ndarray], dict[str, pd.Index]]:
    """The tree, header, arrays and indexes that `write` saved, all in memory, with the file closed."""
    with verified(path) as raw:
        try:
            with h5netcdf.File(raw, "r") as file:
                private = file.groups[_PRIVATE]
                manifest = json.loads(private.variables["manifest"][...].tobytes())
                pool = _Pool(private)
                return (
                    _read_group(file, manifest["tree"], pool),
                    manifest["header"],
                    {key: pool.get(place) for key, place in manifest["arrays"].items()},
                    {key: decode_index(index, pool.get) for key, index in manifest["indexes"].items()},
                )
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise DataError(
                f"The saved fit {path} cannot be read ({type(error).__name__}: {error}). "
                "Open it with the version of jagsbridge that wrote it, or fit and save again."
            ) from error


class _Pool:
    """Arrays of any shape, end to end in one variable per dtype: netCDF is slow with many small ones."""

    def __init__(self, group: h5netcdf.Group | None = None) -> None:
        self._stored = {} if group is None else dict(group.variables)
        self._waiting: dict[str, list[tuple[int, np.ndarray]]] = {}
        self._sizes: dict[str, int] = {}

    def put(self, array: np.ndarray) -> Json:
        """Queue the array for `write`, and return the reference by which `get` finds it."""
        array = np.asarray(array)
        name = _storable(array).dtype.name
        start = self._sizes.get(name, 0)
        if array.size:
            self._waiting.setdefault(name, []).append((start, _storable(array)))
            self._sizes[name] = start + array.size
        return {"in": name, "start": start, "shape": array.shape, "dtype": array.dtype.name}

    def write(self, group: h5netcdf.Group) -> None:
        for name, arrays in self._waiting.items():
            group.dimensions[f"{name}_cell"] = self._sizes[name]
            variable = group.create_variable(name, (f"{name}_cell",), name)
            for start, array in arrays:
                for _, chunk in _chunks(array):
                    variable[start : start + chunk.size] = chunk.reshape(-1)
                    start += chunk.size

    def get(self, place: Json) -> np.ndarray:
        start, size = place["start"], math.prod(place["shape"])
        values = self._stored[place["in"]][start : start + size] if size else np.empty(0, place["in"])
        return _restored(values, place["dtype"]).reshape(place["shape"])


def _write_group(group: h5netcdf.Group, node: xr.DataTree, pool: _Pool) -> Json:
    """Write the node and its children, and return their entry in the manifest."""
    dataset = node.to_dataset(inherit=False)
    names = _netcdf_names([*dataset.sizes, *dataset.variables, *node.children])
    for dim, size in dataset.sizes.items():
        group.dimensions[names[dim]] = size
    variables = []
    # Coordinates go first, or HDF5 unties and reties each variable that already uses their dimension.
    for name, variable in (*dataset.coords.variables.items(), *dataset.data_vars.variables.items()):
        dims = [names[dim] for dim in variable.dims]
        is_coord = name in dataset.coords
        entry = {"name": encode_value(name), "dims": encode_value(variable.dims), "coord": is_coord}
        if name in dataset.xindexes:
            index = dataset.xindexes[name].to_pandas_index()
            if isinstance(index, pd.MultiIndex) and name not in dataset.sizes:
                continue  # a level, which comes back with its MultiIndex
            entry["index"] = encode_index(index, pool.put)
            _write_labels(group, names[name], dims, index)
        elif isinstance(variable.dtype, np.dtype) and variable.dtype.kind in NUMERIC_KINDS:
            entry |= {"stored": names[name], "dtype": variable.dtype.name}
            _write_numbers(group, names[name], dims, variable.values)
        else:
            cells = variable.values.reshape(-1).astype(object)
            dtype = variable.dtype.str if isinstance(variable.dtype, np.dtype) else "object"
            entry |= {"objects": encode_value(list(cells)), "shape": variable.shape, "dtype": dtype}
        if names[name] in group.variables:
            _write_attrs(group.variables[names[name]], variable.attrs)
        variables.append(entry | {"attrs": encode_value(dict(variable.attrs))})
    _write_attrs(group, dataset.attrs)
    auxiliary = [names[name] for name in dataset.coords if name not in dataset.sizes]
    if written := [name for name in auxiliary if name in group.variables]:
        group.attrs["coordinates"] = " ".join(written)
    children = {
        name: {"stored": names[name]} | _write_group(group.create_group(names[name]), child, pool)
        for name, child in node.children.items()
    }
    return {"variables": variables, "attrs": encode_value(dict(dataset.attrs)), "children": children}


def _read_group(group: h5netcdf.Group, content: Json, pool: _Pool) -> xr.DataTree:
    dataset = xr.Dataset(attrs=decode_value(content["attrs"]))
    data: dict[Hashable, xr.Variable] = {}
    for entry in content["variables"]:
        name, dims, attrs = (decode_value(entry[key]) for key in ("name", "dims", "attrs"))
        if "index" in entry:
            index = decode_index(entry["index"], pool.get)
            dataset = dataset.assign_coords(_coordinates(name, dims[0], index))
            dataset.variables[name].attrs = attrs
            continue
        if "stored" in entry:
            values = _restored(np.asarray(group.variables[entry["stored"]][...]), entry["dtype"])
        else:
            cells = np.fromiter(decode_value(entry["objects"]), dtype=object)
            values = cells.astype(entry["dtype"]).reshape(entry["shape"])
        if entry["coord"]:
            dataset = dataset.assign_coords(xr.Coordinates({name: (dims, values, attrs)}, indexes={}))
        else:
            data[name] = xr.Variable(dims, values, attrs)
    children = {
        name: _read_group(group.groups[child["stored"]], child, pool)
        for name, child in content["children"].items()
    }
    return xr.DataTree(dataset.assign(data), children)


def _coordinates(name: Hashable, dim: Hashable, index: pd.Index) -> xr.Coordinates:
    if isinstance(index, pd.MultiIndex):
        return xr.Coordinates.from_pandas_multiindex(index, dim)
    wrapped = xr.indexes.PandasIndex(index.rename(name), dim)
    return xr.Coordinates(wrapped.create_variables(), {name: wrapped})


def _write_labels(group: h5netcdf.Group, name: str, dims: list[str], index: pd.Index) -> None:
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf" and index.is_unique:
        _write_numbers(group, name, dims, index.to_numpy())
        return
    # ArviZ cannot summarise labels that repeat, and HDF5 cannot hold a NUL.
    texts = _distinct(re.sub(r"[\x00\ud800-\udfff]", "_", label_text(label)) for label in index.tolist())
    variable = group.create_variable(name, tuple(dims), h5py.string_dtype())
    if texts:
        variable[:] = np.array(texts, dtype=object)


def _write_numbers(group: h5netcdf.Group, name: str, dims: list[str], values: np.ndarray) -> None:
    values = _storable(values)
    variable = group.create_variable(name, tuple(dims), values.dtype)
    if values.size:
        for place, chunk in _chunks(values):
            variable[place or ...] = chunk


def _chunks(array: np.ndarray, at: tuple[int, ...] = ()) -> Iterable[tuple[tuple[Any, ...], np.ndarray]]:
    """The array in pieces, each with its subscripts, so that a strided array is never copied whole."""
    if array.flags.c_contiguous or array.nbytes <= _CHUNK_BYTES:
        yield at, array
    elif rows := _CHUNK_BYTES // array[0].nbytes:
        for start in range(0, len(array), rows):
            yield (*at, slice(start, min(start + rows, len(array)))), array[start : start + rows]
    else:
        for position, row in enumerate(array):
            yield from _chunks(row, (*at, position))


def _storable(array: np.ndarray) -> np.ndarray:
    """The array in a dtype that netCDF has, which excludes booleans, times and half floats."""
    if array.dtype.kind in "bmM":
        return array.view("int8" if array.dtype.kind == "b" else "int64")
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _restored(values: np.ndarray, dtype: str) -> np.ndarray:
    return values.view(dtype) if np.dtype(dtype).kind in "bmM" else values.astype(dtype, copy=False)


def _write_attrs(target: Any, attrs: Mapping[Any, Any]) -> None:
    """Copy for other programs the attributes that netCDF holds as they are."""
    for key, value in attrs.items():
        text = type(value) is str and value.isprintable() and 0 < len(value) < _LONGEST_ATTRIBUTE
        number = type(value) is float or (type(value) is int and abs(value) < 2**63)
        if (text or number) and re.fullmatch(r"[a-z]\w*", str(key)) and key not in _RESERVED:
            target.attrs[key] = value


def _netcdf_names(names: list[Hashable]) -> dict[Hashable, str]:
    """For each name, a distinct one that netCDF allows."""
    names = list(dict.fromkeys(names))
    allowed = (re.sub(r"^\W|[/\x00-\x1f\x7f\ud800-\udfff]|\s$", "_", str(name)) or "_" for name in names)
    return dict(zip(names, _distinct([_PRIVATE, *allowed])[1:], strict=True))


def _distinct(texts: Iterable[str]) -> list[str]:
    """The texts, with `_2`, `_3`, ... added to repeats."""
    repeats: dict[str, int] = {}
    for text in texts:
        candidate = text
        while candidate in repeats:
            repeats[text] += 1
            candidate = f"{text}_{repeats[text]}"
        repeats[candidate] = 1
    return list(repeats)
