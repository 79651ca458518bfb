"""R's binary files, .rds and .RData."""

import bz2
import gzip
import lzma
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from rdata.conversion import convert_char
from rdata.parser import DEFAULT_ALTREP_MAP, RObjectType, parse_data
from rdata.parser._parser import BYTECODE_SPECIAL_SET
from rdata.parser._xdr import ParserXDR

from jagsbridge.data.coding import Unusable
from jagsbridge.data.r_objects import RObject, RVector, to_python
from jagsbridge.errors import DataError

# R's codes for kinds of object that rdata lacks, each with one that it knows and that is stored alike: a raw
# vector as a string, a package as a namespace, and the base namespace and the unbound value as nothing.
_STORED_ALIKE = {24: 9, 248: 249, 250: 242, 252: 242}
_PACKINGS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
}


def read_r_binary(content: bytes, where: str, default_name: str) -> object:
    """The objects of a workspace by name, or the one object of an .rds file."""
    try:
        # rdata warns when the extension that it is told does not match the content.
        with warnings.catch_warnings(action="ignore"):
            root = _parsed(content)
        # rdata's own converter stops at the first object that it does not know, and drops some shapes.
        if root.info.type.name == "LIST":
            return {name: to_python(name, value) for name, value in _pairs(root)}
        return to_python(default_name, _object(root))
    # rdata reports what it cannot read with whatever exception it happens to meet.
    except Exception as error:
        raise DataError(
            f"{where} cannot be read as an R data file ({type(error).__name__}: {error}). It may also hold "
            "an object that is not data, such as a fitted model. In R, save the data alone: "
            f'load("{where}"); save(y, x, file = "data.RData"). If it is a compressed table, unpack it.'
        ) from error


def _integer_sequence(state: Any) -> tuple[Any, np.ndarray]:
    """Expand R's `a:b`. rdata 1.1 cuts a falling one short, but not if it is of real numbers."""
    return DEFAULT_ALTREP_MAP[b"compact_realseq"](state)


def _numbers_as_text(state: Any) -> tuple[Any, list[Any]]:
    """Expand R's `as.character(numbers)`. rdata 1.1 spells NA as a word."""
    numbers, scipen = state.value
    known = replace(numbers, value=np.ma.filled(numbers.value, 0))
    if numbers.info.type.name == "INT":
        # R writes integers in full.
        scipen = replace(scipen, value=10)
    info, texts = DEFAULT_ALTREP_MAP[b"deferred_string"](replace(state, value=(known, scipen)))
    is_missing = np.ma.getmaskarray(numbers.value) | np.isnan(known.value)
    return info, [replace(text, value=None) if is_missing[at] else text for at, text in enumerate(texts)]


_EXPANDERS = {
    **DEFAULT_ALTREP_MAP,
    b"compact_intseq": _integer_sequence,
    b"deferred_string": _numbers_as_text,
}


def _parsed(content: bytes) -> Any:
    try:
        return parse_data(content, altrep_constructor_dict=_EXPANDERS).object
    except (NotImplementedError, ValueError):
        unpack = next((unpack for start, unpack in _PACKINGS.items() if content.startswith(start)), bytes)
        body = unpack(content)
        # R's default form: a workspace's mark or none, and big-endian numbers.
        if not (start := re.match(rb"(?:RDX[23]\n)?X\n", body)):
            raise
    parser = _PatientParser(
        memoryview(body)[start.end() :], expand_altrep=True, altrep_constructor_dict=_EXPANDERS
    )
    return parser.parse_all().object


class _PatientParser(ParserXDR):
    """A parser that gets past the parts of fitted models, such as lme4's, at which rdata's own stops."""

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None
    ) -> Any:
        if info_int is not None and RObjectType(info_int) in BYTECODE_SPECIAL_SET:
            return super().parse_R_object(reference_list, bytecode_rep_list, info_int)
        # Any other constant of compiled code is an ordinary object.
        with self.file.getbuffer() as content:
            kind = self.file.tell() + 3
            content[kind] = _STORED_ALIKE.get(content[kind], content[kind])
        return super().parse_R_object(reference_list)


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
    """Convert a node of an R binary file to an R object."""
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
