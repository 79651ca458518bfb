"""The log-likelihood that a fit keeps in its `idata`, told apart from one that is the user's own."""

import zlib
from collections.abc import Callable

import numpy as np
import xarray as xr

GROUP = "log_likelihood"


def _checksums(terms: xr.Dataset) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(found.values).data) for found in terms.values()]


class LikelihoodCache:
    def __init__(self) -> None:
        # It shares its arrays with the group, so only the checksums show a change made in place.
        self._terms = xr.Dataset()
        self._checksums: list[int] | None = None

    def _is_in(self, idata: xr.DataTree) -> bool:
        group = idata.children.get(GROUP)
        return (
            group is not None
            and not group.children
            and group.to_dataset(inherit=False).identical(self._terms)
            and _checksums(self._terms) == self._checksums
        )

    def fetch(self, idata: xr.DataTree, compute: Callable[[], xr.Dataset]) -> xr.Dataset:
        """The log-likelihood, which is also put in `idata` unless the user has one there."""
        if self._is_in(idata):
            return self._terms.copy()
        terms = compute()
        if GROUP not in idata.children:
            idata[GROUP] = terms.copy()
            self._terms, self._checksums = terms.copy(), _checksums(terms)
        return terms

    def left_out_of(self, idata: xr.DataTree) -> xr.DataTree:
        """`idata` without what can be computed again."""
        return idata.drop_nodes(GROUP) if self._is_in(idata) else idata
