"""A factor's levels: their order, their spelling, and the codes that stand for them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.errors import DataError, either

# xarray has no categorical type of every rank, so a DataArray keeps a Categorical's levels in this attribute.
LEVELS_ATTRIBUTE = "levels"
# And in this one, a `LevelOrder` if nobody stated their order.
ORDER_ATTRIBUTE = "level_order"

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_DIGITS = re.compile(r"([0-9]+)")
_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf(?:inity)?)", re.I)


def as_factor(name: str) -> str:
    """Advice that completes "If these are labels, ..."."""
    return either("make the column Categorical (`.astype('category')`)", f"pass `--factor {name}`")


def with_levels(name: str, levels: str) -> str:
    """How to list a factor's levels, which are given with commas between them."""
    categories = "[...]" if levels == "..." else f"{levels.split(',')}, ordered=True"
    return either(f"`pd.Categorical(column, categories={categories})`", f"`--factor {name}={levels}`")


def factorize(name: str, cells: pd.Series) -> tuple[IntArray, pd.Index]:
    """Each cell's position among the ordered levels (-1 where missing or blank), and those levels."""
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    if declared:
        codes = cells.cat.codes.to_numpy(np.intp)
        levels = cells.cat.categories
    else:
        codes, levels = pd.factorize(cells)
        levels = levels.infer_objects()
    if levels.dtype.kind in "biufmM" or not any(isinstance(level, str) for level in levels):
        return (codes, levels) if declared else _reorder(codes, levels, levels.argsort())

    originals = levels.tolist()
    texts = [str(level).strip() for level in originals]
    # Case can be meant (genotypes AA, Aa, aa), and a Categorical is the way to say so.
    keys = texts if declared else [_fold(text) for text in texts]
    _refuse_twins(name, originals, keys)
    order = np.arange(len(texts)) if declared else natural_order(keys)
    is_blank = np.array([text == "" for text in texts])
    return _reorder(codes, pd.Index(texts), order[~is_blank[order]])


def skipped_labels(labels: pd.Index) -> list[str]:
    """The holes in numbers or dates that otherwise rise in equal steps, as 2001, 2002, 2004 do."""
    if len(labels) < 3:
        return []
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex):
        times = labels.astype("int64").to_numpy()
    elif pd.api.types.is_numeric_dtype(labels.dtype):
        times = labels.to_numpy(float)
    else:
        times = as_numbers([str(label) for label in labels])
    gaps = np.diff(times)
    if not (gaps > 0).all() or not np.isfinite(gaps).all():
        return []
    steps = gaps / gaps.min()
    is_single = np.isclose(steps, 1)
    if not np.allclose(steps, np.rint(steps)) or 2 * is_single.sum() < len(steps):
        return []
    holes = np.flatnonzero(~is_single)
    ends = zip(labels[holes].astype(str), labels[holes + 1].astype(str), strict=True)
    return [f"from {before} to {after}" for before, after in ends]


def as_numbers(texts: Sequence[str]) -> FloatArray:
    """The number that each text spells, or NaN."""
    return np.array([float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts])


def _fold(text: str) -> str:
    """The text without the differences that a reader would not see or not count."""
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return text.casefold().removesuffix(".") or text


def _reorder(codes: IntArray, levels: pd.Index, order: IntArray) -> tuple[IntArray, pd.Index]:
    """The codes and levels once the levels are taken in `order`. A level left out becomes missing."""
    # The spare last entry is what a code of -1 picks.
    position = np.full(len(levels) + 1, -1)
    position[order] = np.arange(len(order))
    return position[codes], levels.take(order)


def natural_order(texts: list[str]) -> IntArray:
    """The positions that sort the texts: ID2 before ID10, and numbers written as text by their value."""
    if all(_NUMBER.fullmatch(text) for text in texts if text):
        return np.lexsort((np.array(texts), as_numbers(texts)))
    # One split of the joined text is several times faster than one for each level.
    parts = _DIGITS.split("\0".join(text.replace("\0", "") for text in texts))
    width = max(map(len, parts[1::2]), default=0)
    parts[1::2] = [digits.zfill(width) for digits in parts[1::2]]
    keys = list(zip("".join(parts).split("\0"), texts, strict=True))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def _refuse_twins(name: str, levels: list[object], keys: list[str]) -> None:
    """Refuse two levels that have the same key."""
    if len(set(keys)) == len(keys):
        return
    seen: dict[str, object] = {}
    for level, key in zip(levels, keys, strict=True):
        if key and key in seen:
            raise DataError(
                f"`{name}` has the levels {seen[key]!r} and {level!r}, which differ only in case, outer "
                "spaces or the like. Spell them alike"
                f"{either(', for example with .str.strip().str.lower()', '')}. If the case does tell two "
                f"levels apart, {as_factor(name)}."
            )
        seen[key] = level
