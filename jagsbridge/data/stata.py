"""Stata's .dta files, which pandas reads."""

import io
import re
import warnings

import pandas as pd

from jagsbridge.errors import DataError

# Since Stata 13 a tag; before that the release, the byte order and the file's type.
STATA_START = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")


def read_stata(content: bytes, where: str) -> pd.DataFrame:
    """A column whose values all have labels is a factor. One of 0s and 1s stays numbers, as BUGS needs."""
    try:
        with warnings.catch_warnings(action="ignore"):
            numbers = pd.read_stata(io.BytesIO(content), convert_categoricals=False)
            labelled = pd.read_stata(io.BytesIO(content), order_categoricals=False)
    # pandas reports a damaged file with whatever exception it happens to meet.
    except Exception as error:
        raise DataError(
            f"{where} cannot be read as a Stata file ({error}). In Stata, write it with `export delimited`."
        ) from error
    for name, column in labelled.items():
        is_named = isinstance(column.dtype, pd.CategoricalDtype) and all(
            isinstance(level, str) for level in column.cat.categories
        )
        if is_named and not set(numbers[name].dropna()) <= {0, 1}:
            numbers[name] = column.cat.as_ordered()
    return numbers
