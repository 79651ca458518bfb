"""Room for draws: refuse a request that cannot fit, and put large arrays in temporary files."""

import gc
import math
import resource
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

from jagsbridge.errors import JagsBridgeError, either, option

# `allocate` puts a larger array in a temporary file.
MOST_BYTES_IN_MEMORY = 50_000_000
# Labelling and summarising the draws takes some room beside them.
_HEADROOM = 2.5
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_TOO_SMALL_TO_ASK = 20_000_000


class NoRoomError(JagsBridgeError, ValueError):
    """The settings ask for more draws than this machine can hold."""


def _free_address_space() -> float:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit - psutil.Process().memory_info().vms


def available_bytes() -> float:
    limits = [psutil.virtual_memory().available, _free_address_space()]
    for path in _CONTAINER_LIMITS:
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text) - psutil.Process().memory_info().rss)
    return float(max(min(limits), 1))


def has_room(n_bytes: float) -> bool:
    if n_bytes <= _TOO_SMALL_TO_ASK or _HEADROOM * n_bytes <= available_bytes():
        return True
    # A DataTree is a reference cycle, so a fit that was dropped may still hold its draws.
    gc.collect()
    return _HEADROOM * n_bytes <= available_bytes()


def check_room(bytes_per_draw: float, n_draws: int, n_thin: int | None = None) -> None:
    """Refuse draws that do not fit in memory. Given the run's `n_thin`, the error suggests a larger one."""
    if has_room(n_bytes := bytes_per_draw * n_draws):
        return
    # A fifth is spared for what loads later.
    room = max(0.8 * available_bytes() / _HEADROOM, _TOO_SMALL_TO_ASK)
    factor = min(n_draws, math.ceil(n_bytes / room))
    advice = f"{factor:,} times fewer draws"
    if n_thin:
        advice = f"{either('n_thin=', '--n-thin ')}{n_thin * factor} or more"
    raise NoRoomError(
        f"The draws would take {n_bytes / 1e9:,.2f} GB, and working with them {_HEADROOM} times that, but "
        f"{available_bytes() / 1e9:,.2f} GB is free. Use {advice}, or ask for fewer nodes."
    )


def check_disk(n_bytes: float) -> None:
    """Refuse draws that are too large for memory maps of temporary files."""
    if n_bytes <= MOST_BYTES_IN_MEMORY:
        return
    folder = tempfile.gettempdir()
    if n_bytes > (free := min(shutil.disk_usage(folder).free, _free_address_space())):
        raise NoRoomError(
            f"The draws of unmonitored nodes need {n_bytes / 1e9:,.2f} GB in {folder}, but there is room for "
            f"{free / 1e9:,.2f} GB. Raise {option('n_thin')}, set TMPDIR to a larger disk, or lift any "
            "`ulimit -v`."
        )


def allocate(shape: Sequence[int], dtype: DTypeLike = float) -> np.ndarray:
    """Return an empty array, which is a memory map of a temporary file if it is large."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if n_bytes <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    check_disk(n_bytes)
    # The mapping outlives the file's name and handle.
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))


def concatenate(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Join arrays along an axis, into a memory map if the result is large."""
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    return np.concatenate(arrays, axis, out=allocate(shape, np.result_type(*arrays)))
