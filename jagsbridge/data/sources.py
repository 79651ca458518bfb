"""Whatever was passed as `data`, merged into one mapping from names to Variables."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.data.coding import is_xarray, to_pandas, to_variable
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError

# Where a value is from, for messages, and how to fetch it.
type Offer = tuple[str, Callable[[], object]]


@dataclass(frozen=True)
class File:
    """What `read_data` found in a file, with the name by which messages call it."""

    name: str
    contents: pd.DataFrame | dict[str, object]


class OfferedData(Mapping[str, Variable]):
    """Every name on offer. A value is converted when first looked up, so an unused one cannot raise."""

    def __init__(self, offers: dict[str, list[Offer]]) -> None:
        self._offers = offers
        self._converted: dict[str, Variable] = {}

    def __getitem__(self, name: str) -> Variable:
        if name not in self._converted:
            self._converted[name] = _agreed_value(name, self._offers[name])
        return self._converted[name]

    def as_given(self, name: str) -> object:
        """Return a name's value before it is coded. If several sources give it, they must agree."""
        (_, fetch), *others = self._offers[name]
        if others:
            _agreed_value(name, self._offers[name])
        return fetch()

    def __contains__(self, name: object) -> bool:
        return name in self._offers

    def __iter__(self) -> Iterator[str]:
        return iter(self._offers)

    def __len__(self) -> int:
        return len(self._offers)


def gather(data: object, origin: str = "data") -> OfferedData:
    """The names in a table, a mapping, a file, or a list of these."""
    offers: dict[str, list[Offer]] = {}
    for name, offer in _offers(data, origin):
        if isinstance(name, str):
            offers.setdefault(name, []).append(offer)
    return OfferedData(offers)


def _offers(source: Any, origin: str) -> Iterator[tuple[object, Offer]]:
    """Each name in a source, with the offer of its value."""
    if source is None:
        return
    if isinstance(source, list | tuple):
        for position, item in enumerate(source):
            yield from _offers(item, f"{origin}[{position}]")
    elif isinstance(source, str | os.PathLike):
        # The readers load lark, which data held in memory do not need.
        from jagsbridge.data.files import read_data

        yield from _offers(File(os.fspath(source), read_data(source)), origin)
    elif isinstance(source, File):
        contents = source.contents
        yield from _offers(contents, source.name)
        # An R file that holds just one data frame offers its columns too.
        if isinstance(contents, dict) and len(contents) == 1:
            ((name, only),) = contents.items()
            if isinstance(only, pd.DataFrame):
                yield from _columns(only.drop(columns=name, errors="ignore"), source.name)
    elif isinstance(source, pd.DataFrame):
        yield from _columns(source, origin)
    elif isinstance(source, Mapping):
        for name in getattr(source, "variables", source):  # An xarray Dataset's coordinates count too.
            yield name, (origin, partial(getitem, source, name))
    elif isinstance(source, pd.Series) and isinstance(source.name, str):
        yield from _columns(source.to_frame(), origin)
    elif is_xarray(source, "DataArray") and isinstance(source.name, str):
        yield from _offers({**source.coords, source.name: source}, origin)
    elif hasattr(source, "to_pandas") and not is_xarray(source, "DataArray"):
        yield from _offers(to_pandas(source), origin)
    else:
        raise DataError(
            f"`{origin}` is of type {type(source).__name__}, which gives the model no names to find values "
            'by. Pass a DataFrame, a mapping such as {"y": values}, a path, or a list of these.'
        )


def _columns(frame: pd.DataFrame, origin: str) -> Iterator[tuple[object, Offer]]:
    names = frame.columns.tolist()
    for position, name in enumerate(names):
        where = origin if frame.columns.is_unique else f"column {position + 1} of {origin}"
        yield name, (where, partial(_column_at, frame, position))
    for position, name in enumerate(frame.index.names):
        if name not in names:
            yield name, (f"the index of {origin}", partial(_index_level, frame.index, position))


def _column_at(frame: pd.DataFrame, position: int) -> pd.Series:
    return frame.iloc[:, position]


def _index_level(index: pd.Index, position: int) -> pd.Series:
    return pd.Series(index.get_level_values(position), index=index)


def _agreed_value(name: str, offers: list[Offer]) -> Variable:
    """The Variable of the first offer. Any other offer must have the same values and levels."""
    first, *others = (to_variable(name, fetch()) for _, fetch in offers)
    for other, (origin, _) in zip(others, offers[1:], strict=True):
        same_values = np.array_equal(first.values, other.values, equal_nan=True)
        if not same_values or _level_list(first) != _level_list(other):
            raise DataError(
                f"`{name}` is given twice with different values, in {offers[0][0]} and in {origin}. "
                "Drop or rename one of them."
            )
    return first


def _level_list(variable: Variable) -> list[object] | None:
    return None if variable.levels is None else variable.levels.tolist()
