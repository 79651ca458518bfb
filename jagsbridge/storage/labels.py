"""Labels of any type as JSON plus numeric arrays, and back. Reading builds only the types listed here."""

import datetime as dt
import uuid
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from jagsbridge.errors import warn

type Json = Any
type Put = Callable[[np.ndarray], Json]  # stores an array, and says where
type Get = Callable[[Json], np.ndarray]

# Booleans, integers, floats, durations and times: the dtypes that are stored as arrays.
NUMERIC_KINDS = "biufmM"
_STORED_AS_TEXT = (Decimal, Fraction, complex, uuid.UUID)


def encode_index(index: pd.Index, put: Put) -> Json:
    """Return the index as JSON, with its arrays of numbers stored by `put`."""
    content: dict[str, Json]
    match index:
        case pd.RangeIndex():
            content = {"range": [index.start, index.stop, index.step]}
        case pd.MultiIndex():
            levels = [encode_index(level, put) for level in index.levels]
            content = {"levels": levels, "codes": [put(codes) for codes in index.codes]}
        case pd.CategoricalIndex():
            categories = encode_index(index.categories, put)
            content = {"categories": categories, "codes": put(index.codes), "ordered": bool(index.ordered)}
        case pd.IntervalIndex():
            ends = [encode_index(index.left, put), encode_index(index.right, put)]
            content = {"intervals": ends, "closed": index.closed}
        case pd.PeriodIndex():
            content = {"periods": put(index.asi8), "dtype": str(index.dtype)}
        case pd.DatetimeIndex() if index.tz is not None:
            content = {"utc": put(index.tz_convert(None).to_numpy()), "zone": _encode_zone(index.tz)}
        case _ if isinstance(index.dtype, np.dtype) and index.dtype.kind in NUMERIC_KINDS:
            content = {"numbers": put(index.to_numpy())}
        case _:
            content = {"objects": list(map(encode_value, index.tolist())), "dtype": str(index.dtype)}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        content["freq"] = index.freqstr
    return content | {"names": [encode_value(name) for name in index.names]}


def decode_index(content: Json, get: Get) -> pd.Index:
    """Return the index that `encode_index` described, with its arrays fetched by `get`."""
    index: pd.Index
    match content:
        case {"range": bounds}:
            index = pd.RangeIndex(*bounds)
        case {"levels": levels, "codes": codes}:
            index = pd.MultiIndex([decode_index(level, get) for level in levels], [get(c) for c in codes])
        case {"categories": categories, "codes": codes, "ordered": ordered}:
            values = pd.Categorical.from_codes(get(codes), decode_index(categories, get), ordered)
            index = pd.CategoricalIndex(values)
        case {"intervals": [left, right], "closed": closed}:
            index = pd.IntervalIndex.from_arrays(decode_index(left, get), decode_index(right, get), closed)
        case {"periods": ordinals, "dtype": dtype}:
            index = pd.PeriodIndex.from_ordinals(get(ordinals), freq=pd.api.types.pandas_dtype(dtype).freq)
        case {"utc": times, "zone": zone}:
            index = pd.DatetimeIndex(get(times)).tz_localize("UTC").tz_convert(_decode_zone(zone))
        case {"numbers": numbers}:
            index = pd.Index(get(numbers))
        case _:
            labels = np.fromiter(map(decode_value, content["objects"]), dtype=object)
            index = pd.Index(labels, dtype=object)
            # The labels matter more than their dtype, which may need a library that the reader lacks.
            with suppress(TypeError, ValueError, ImportError, NotImplementedError):
                index = index.astype(content["dtype"])
    if "freq" in content:
        with suppress(ValueError):  # a calendar with its own holidays has no name
            index = type(index)(index, freq=content["freq"])
    return index.set_names([decode_value(name) for name in content["names"]])


def encode_value(value: Any) -> Json:
    """Return the value as JSON: a scalar of JSON's own, or a list that starts with the name of its type."""
    if type(value) in (str, int, bool, type(None)):
        return value
    if value is pd.NA or value is pd.NaT:
        return ["NA" if value is pd.NA else "NaT"]
    match value:
        case np.datetime64():
            return encode_value(pd.Timestamp(value))
        case np.timedelta64():
            return encode_value(pd.Timedelta(value))
        case float() | np.floating():
            return float(value) if np.isfinite(value) else ["float", str(value)]
        case np.generic():
            return encode_value(value.item())
        case str() | int():
            return value
        case tuple() | list() | frozenset():
            kind = next(kind for kind in (tuple, list, frozenset) if isinstance(value, kind))
            return [kind.__name__, *map(encode_value, value)]
        case dict():
            return ["dict", *map(encode_value, value.items())]
        case np.ndarray():
            return ["array", encode_value(value.tolist())]
        case pd.Timestamp():
            moment = value.to_datetime64()  # in UTC if it has a zone
            return ["Timestamp", int(moment.view("int64")), value.unit, _encode_zone(value.tzinfo)]
        case dt.datetime():
            return ["datetime", encode_value(pd.Timestamp(value))]
        case dt.date() | dt.time():
            return ["date" if isinstance(value, dt.date) else "time", value.isoformat()]
        case pd.Timedelta():
            return ["Timedelta", int(value.to_timedelta64().view("int64")), value.unit]
        case dt.timedelta():
            return ["timedelta", value.days, value.seconds, value.microseconds]
        case pd.Period():
            return ["Period", value.ordinal, value.freqstr]
        case pd.Interval():
            return ["Interval", encode_value(value.left), encode_value(value.right), value.closed]
        case bytes():
            return ["bytes", value.hex()]
        case _ if type(value) in _STORED_AS_TEXT:
            return [type(value).__name__, str(value)]
    warn(f"Labels of type {type(value).__name__} are saved as their text, since a saved fit holds no code.")
    return str(value)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "float": float,
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *items: dict(items),
    "array": np.array,
    "Timestamp": lambda ticks, unit, zone: _timestamp(np.datetime64(ticks, unit), zone),
    "datetime": lambda moment: moment.to_pydatetime(),
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "Timedelta": lambda ticks, unit: pd.Timedelta(np.timedelta64(ticks, unit)),
    "timedelta": dt.timedelta,
    "Period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "Interval": pd.Interval,
    "bytes": bytes.fromhex,
    **{kind.__name__: kind for kind in _STORED_AS_TEXT},
}


def decode_value(content: Json) -> Any:
    """Return the value that `encode_value` described."""
    if not isinstance(content, list):
        return content
    return _BUILDERS[content[0]](*map(decode_value, content[1:]))


def _timestamp(moment: np.datetime64, zone: Json) -> pd.Timestamp:
    stamp = pd.Timestamp(moment)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_decode_zone(zone))


def _encode_zone(zone: dt.tzinfo | None) -> Json:
    """Return the zone's IANA name, or else its seconds east of UTC."""
    if zone is None:
        return None
    # zoneinfo, pytz and dateutil each keep the name in a place of their own.
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    _, in_database, name = getattr(zone, "_filename", "").rpartition("zoneinfo/")
    return name if in_database else (zone.utcoffset(None) or dt.timedelta()).total_seconds()


def _decode_zone(zone: Json) -> dt.tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))
