"""A DataTree, a header, arrays and indexes in one netCDF file.

Other programs see names and labels simplified to what netCDF allows. The manifest holds the exact ones.

HDF5's own checksums miss parts of a file, and its parser can crash or hang on damage there. So the whole
file is checked before HDF5 sees it, against a last line that HDF5 ignores: the seal.
"""

import glob
import json
import math
import os
import re
import shutil
import uuid
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.errors import DataError, either
from jagsbridge.model.labels import label_text
from jagsbridge.storage.labels import (
    NUMERIC_KINDS,
    Get,
    Json,
    decode_index,
    decode_value,
    encode_index,
    encode_value,
)

_MARKER = "jagsbridge_format"
_PRIVATE = "jagsbridge"
# The longest text that is copied into a netCDF attribute.
_LONGEST_ATTRIBUTE = 4000
# Attributes by which a netCDF reader would reinterpret the values.
_RESERVED = {"coordinates", "scale_factor", "add_offset", "missing_value", "dtype"}

FORMAT_VERSION = 1

_SEAL = re.compile(rb"\njagsbridge \d{4} crc32 ([0-9a-f]{8})\n")
_SEAL_BYTES = 32
# The checksum's eight digits and the last newline, which it does not cover.
_CHECKSUM_BYTES = 9
_CHUNK_BYTES = 2**20


def write(
    path: str | os.PathLike[str],
    tree: xr.DataTree,
    header: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    indexes: Mapping[str, pd.Index],
) -> None:
    """Save everything to `path`. If that fails, a file already there is left as it was."""
    pool = _ArrayPool()
    simple, described = _simplified(tree, pool)
    manifest = {
        "header": header,
        "tree": described,
        "arrays": {key: pool.put(array) for key, array in arrays.items()},
        "indexes": {key: encode_index(index, pool.put) for key, index in indexes.items()},
    }
    # NumPy's scalars become Python's.
    text = np.frombuffer(json.dumps(manifest, default=np.generic.item).encode("ascii"), dtype=np.uint8)
    simple[_PRIVATE] = xr.Dataset(pool.variables() | {"manifest": ("manifest_byte", text)})
    simple.attrs[_MARKER] = FORMAT_VERSION
    # The file is made in memory, since HDF5 crashes the process if it sees the disk fill up.
    _write_sealed(path, simple.to_netcdf(engine="h5netcdf"))


def read(
    path: str | os.PathLike[str],
) -> tuple[xr.DataTree, dict[str, Any], dict[str, np.ndarray], dict[str, pd.Index]]:
    """Return the tree, header, arrays and indexes that `write` saved, all in memory, with the file closed."""
    try:
        raw = Path(path).expanduser().open("rb")
    except OSError as error:
        raise DataError(f"Cannot open the saved fit {path}: {error.strerror}. Check the path.") from error
    with raw:
        start = raw.read(2**16)  # enough to hold the root group's attributes
        _check_seal(raw, path)
        if not (start.startswith(b"\x89HDF") and _MARKER.encode() in start):
            advice = either(
                "Open other programs' netCDF files with arviz.from_netcdf, and data files with read_data.",
                "Name a file that --output wrote.",
            )
            raise DataError(f"{path} is not a fit saved by jagsbridge. {advice}")
        try:
            with h5netcdf.File(raw, "r") as file:
                if (version := file.attrs[_MARKER]) > FORMAT_VERSION:
                    raise DataError(f"{path} is in format {version}, which is newer. Upgrade jagsbridge.")
                stored = file.groups[_PRIVATE].variables
                manifest = json.loads(stored["manifest"][...].tobytes())
                get = partial(_from_pool, stored)
                tree = _read_group(file, manifest["tree"], get)
                arrays = {key: get(place) for key, place in manifest["arrays"].items()}
                indexes = {key: decode_index(index, get) for key, index in manifest["indexes"].items()}
                ours = {own["stored"] for own in manifest["tree"]["children"].values()}
                added = set(file.groups) - ours - {_PRIVATE}
            for name in sorted(added):
                tree[name] = xr.load_datatree(raw.name, group=name, engine="h5netcdf")
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise _damaged(path, f"it was cut short or changed ({error})") from error
    return tree, manifest["header"], arrays, indexes


class _ArrayPool:
    """Arrays of any shape, end to end in one variable per dtype: netCDF is slow with many small ones."""

    def __init__(self) -> None:
        self._arrays: dict[str, list[np.ndarray]] = {}
        self._sizes: Counter[str] = Counter()

    def put(self, array: np.ndarray) -> Json:
        """Add the array, and return the reference by which `_from_pool` finds it."""
        array = np.asarray(array)
        name = _storable(array).dtype.name
        place = {"in": name, "start": self._sizes[name], "shape": array.shape, "dtype": array.dtype.name}
        self._arrays.setdefault(name, []).append(_storable(array))
        self._sizes[name] += array.size
        return place

    def variables(self) -> dict[str, tuple[str, np.ndarray]]:
        return {name: (f"{name}_cell", np.concatenate(own, axis=None)) for name, own in self._arrays.items()}


def _from_pool(stored: Mapping[str, Any], place: Json) -> np.ndarray:
    start = place["start"]
    size = math.prod(place["shape"])
    values = stored[place["in"]][start : start + size] if size else np.empty(0, place["in"])
    return _restored(values, place["dtype"]).reshape(place["shape"])


def _simplified(node: xr.DataTree, pool: _ArrayPool) -> tuple[xr.DataTree, Json]:
    """Return the node and its children as netCDF can hold them, and their entry in the manifest."""
    dataset = node.to_dataset(inherit=False)
    names = _netcdf_names([*dataset.sizes, *dataset.variables, *node.children])
    entries = []
    stored = {}
    for name, variable in (*dataset.coords.variables.items(), *dataset.data_vars.variables.items()):
        is_coord = name in dataset.coords
        entry = {"name": encode_value(name), "dims": encode_value(variable.dims), "coord": is_coord}
        values = None
        if name in dataset.xindexes:
            index = dataset.xindexes[name].to_pandas_index()
            if isinstance(index, pd.MultiIndex) and name not in dataset.sizes:
                continue  # a level, which comes back with its MultiIndex
            entry["index"] = encode_index(index, pool.put)
            values = _plain_labels(index)
        elif isinstance(variable.dtype, np.dtype) and variable.dtype.kind in NUMERIC_KINDS:
            entry |= {"stored": names[name], "dtype": variable.dtype.name}
            values = _storable(variable.values)
        else:
            cells = variable.values.reshape(-1).astype(object)
            dtype = variable.dtype.str if isinstance(variable.dtype, np.dtype) else "object"
            entry |= {"objects": encode_value(list(cells)), "shape": variable.shape, "dtype": dtype}
        if values is not None:
            dims = [names[dim] for dim in variable.dims]
            stored[names[name]] = dims, values, _plain_attrs(variable.attrs)
        entries.append(entry | {"attrs": encode_value(dict(variable.attrs))})
    coords = [names[name] for name in dataset.coords if names[name] in stored]
    simple = xr.DataTree(xr.Dataset(stored, attrs=_plain_attrs(dataset.attrs)).set_coords(coords))
    children = {}
    for name, child in node.children.items():
        simple[names[name]], described = _simplified(child, pool)
        children[name] = {"stored": names[name]} | described
    return simple, {"variables": entries, "attrs": encode_value(dict(dataset.attrs)), "children": children}


def _read_group(group: h5netcdf.Group, content: Json, get: Get) -> xr.DataTree:
    dataset = xr.Dataset(attrs=decode_value(content["attrs"]))
    data: dict[Hashable, xr.Variable] = {}
    for entry in content["variables"]:
        name, dims, attrs = (decode_value(entry[key]) for key in ("name", "dims", "attrs"))
        if "index" in entry:
            index = decode_index(entry["index"], get)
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
        name: _read_group(group.groups[child["stored"]], child, get)
        for name, child in content["children"].items()
    }
    return xr.DataTree(dataset.assign(data), children)


def _coordinates(name: Hashable, dim: Hashable, index: pd.Index) -> xr.Coordinates:
    if isinstance(index, pd.MultiIndex):
        return xr.Coordinates.from_pandas_multiindex(index, dim)
    wrapped = xr.indexes.PandasIndex(index.rename(name), dim)
    return xr.Coordinates(wrapped.create_variables(), {name: wrapped})


def _plain_labels(index: pd.Index) -> np.ndarray:
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf" and index.is_unique:
        return index.to_numpy()
    # ArviZ cannot summarise labels that repeat.
    return np.array(_distinct(map(label_text, index.tolist())), dtype=str)


def _storable(array: np.ndarray) -> np.ndarray:
    """Return the array in a dtype that netCDF has, which excludes booleans, times and half floats."""
    if array.dtype.kind in "bmM":
        return array.view("int8" if array.dtype.kind == "b" else "int64")
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _restored(values: np.ndarray, dtype: str) -> np.ndarray:
    return values.view(dtype) if np.dtype(dtype).kind in "bmM" else values.astype(dtype, copy=False)


def _plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the attributes that netCDF holds as they are."""
    plain = {}
    for key, value in attrs.items():
        text = type(value) is str and value.isprintable() and 0 < len(value) < _LONGEST_ATTRIBUTE
        number = type(value) is float or (type(value) is int and abs(value) < 2**63)
        if (text or number) and re.fullmatch(r"[a-z]\w*", str(key)) and key not in _RESERVED:
            plain[key] = value
    return plain


def _netcdf_names(names: list[Hashable]) -> dict[Hashable, str]:
    """Return, for each name, a distinct one that netCDF allows."""
    names = list(dict.fromkeys(names))
    allowed = (re.sub(r"^\W|[/\x00-\x1f\x7f\ud800-\udfff]|\s$", "_", str(name)) or "_" for name in names)
    return dict(zip(names, _distinct([_PRIVATE, *allowed])[1:], strict=True))


def _distinct(texts: Iterable[str]) -> list[str]:
    """Return the texts, with `_2`, `_3`, ... added to repeats."""
    repeats: dict[str, int] = {}
    for text in texts:
        candidate = text
        while candidate in repeats:
            repeats[text] += 1
            candidate = f"{text}_{repeats[text]}"
        repeats[candidate] = 1
    return list(repeats)


def _write_sealed(path: str | os.PathLike[str], content: memoryview) -> None:
    """Write the content and its seal to a draft, which then takes the place of `path` in one step."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: there is no folder {target.parent}. Create it first."
        )
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Name a file, such as fit.nc.")
    # Named for the target, but short enough for any file system.
    prefix = f"{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}"
    # A save that was killed left its draft.
    for stale in target.parent.glob(f"{glob.escape(prefix)}*.partial"):
        stale.unlink(missing_ok=True)
    draft = target.with_name(f"{prefix}{uuid.uuid4().hex[:8]}.partial")
    version = b"\njagsbridge %04d crc32 " % FORMAT_VERSION
    try:
        with draft.open("xb") as file:
            file.writelines([content, version, b"%08x\n" % zlib.crc32(version, zlib.crc32(content))])
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there may be no earlier file
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _check_seal(file: BinaryIO, path: object) -> None:
    """Refuse a file whose seal does not match. One that another program has added to has lost its seal."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _SEAL_BYTES))
    if seal := _SEAL.fullmatch(file.read()):
        file.seek(0)
        checksum = 0
        while left := size - _CHECKSUM_BYTES - file.tell():
            checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, left)), checksum)
        if checksum != int(seal[1], 16):
            raise _damaged(path, "its checksum does not match")


def _damaged(path: object, cause: object) -> DataError:
    return DataError(f"The saved fit {path} is damaged: {cause}. Restore a copy, or fit and save again.")
