"""Stata's .dta files, which pandas reads."""

import io
import re
import warnings
from itertools import count, takewhile

import pandas as pd
from pandas.io.stata import StataReader

from jagsbridge.errors import DataError

# Since Stata 13 a tag; before that the release, the byte order and the file's type.
STATA_START = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")


def read_stata(content: bytes, where: str) -> pd.DataFrame:
    """The file's own codes. A column is a factor only if its labels name the codes 1..K, each its own."""
    try:
        with warnings.catch_warnings(action="ignore"), StataReader(io.BytesIO(content)) as reader:
            table = reader.read(convert_categoricals=False)
            label_sets = reader.value_labels()
            # pandas has no public way to tell which set of labels a column uses.
            set_names = reader._lbllist
    # pandas reports a damaged file with whatever exception it happens to meet.
    except Exception as error:
        raise DataError(
            f"{where} cannot be read as a Stata file ({error}). In Stata, write it with `export delimited`."
        ) from error
    for name, set_name in zip(table.columns, set_names, strict=True):
        labels = label_sets.get(set_name, {})
        # Codes above a gap, such as 99 for "refused" or Stata's own missing values, are no levels.
        levels = list(takewhile(bool, map(labels.get, count(1))))
        is_named = table[name].dropna().isin(range(1, len(levels) + 1)).all()
        if levels and is_named and 0 not in labels and len(set(levels)) == len(levels):
            table[name] = pd.Categorical.from_codes(table[name].fillna(0).astype(int) - 1, levels, True)
    return table
