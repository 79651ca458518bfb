"""R's binary files, .rds and .RData."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from rdata.conversion import convert_char
from rdata.parser import parse_data

from jagsbridge.data.coding import Unusable
from jagsbridge.data.r_objects import RObject, RVector, to_python
from jagsbridge.errors import DataError


def read_r_binary(content: bytes, where: str, default_name: str) -> object:
    """The objects of a workspace by name, or the one object of an .rds file."""
    try:
        # rdata warns when the extension that it is told does not match the content.
        with warnings.catch_warnings(action="ignore"):
            root = parse_data(content).object
        # rdata's own converter stops at the first object that it does not know, and drops some shapes.
        if root.info.type.name == "LIST":
            return {name: to_python(name, value) for name, value in _pairs(root)}
        return to_python(default_name, _object(root))
    # rdata reports a damaged file with whatever exception it happens to meet.
    except Exception as error:
        raise DataError(
            f"{where} cannot be read as an R data file ({type(error).__name__}: {error}). If it is a "
            "compressed table, unpack it; otherwise save just the data again from R, with save() or dump()."
        ) from error


def _text(node: Any) -> str | None:
    text = convert_char(node, default_encoding="utf-8")
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def _pairs(node: Any) -> Iterator[tuple[str, RObject]]:
    """The names and objects of an R pairlist, which is how workspaces and attributes are stored."""
    while node is not None and node.info.type.name == "LIST":
        symbol = node.tag.referenced_object if node.tag.info.type.name == "REF" else node.tag
        yield _text(symbol.value) or "", _object(node.value[0])
        node = node.value[1]


def _object(node: Any) -> RObject:
    cells: np.ndarray | list[RObject]
    match node.info.type.name:
        case "NILVALUE":
            return None
        case "LGL" | "INT" | "REAL":
            # R's NA is a signalling NaN, on which NumPy's arithmetic warns.
            with np.errstate(invalid="ignore"):
                cells = np.ma.filled(node.value.astype(np.float64), np.nan)
                cells[np.isnan(cells)] = np.nan
        case "STR":
            cells = np.array([_text(item) for item in node.value], dtype=object)
        case "VEC":
            cells = [_object(item) for item in node.value]
        case _:
            return Unusable("it is an R object that holds neither real numbers nor text.")
    attributes = dict(_pairs(node.attributes))
    if isinstance(cells, np.ndarray) and cells.size == 1:
        cells = cells.reshape(())
    return RVector(cells, attributes)
