"""Refuse a request whose results cannot fit in memory, before any time is spent on it."""

import gc
import math
import resource
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import psutil

from jagsbridge.errors import JagsBridgeError, option

# Labelling and summarising the draws takes some room beside them.
_HEADROOM = 2.5
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_TOO_SMALL_TO_ASK = 20_000_000


class NoRoomError(JagsBridgeError, ValueError):
    """The settings ask for more draws than this machine can hold."""


def available_bytes() -> float:
    used = psutil.Process().memory_info()
    limits = [float(psutil.virtual_memory().available)]
    limits += [
        int(text) - used.rss
        for path in _CONTAINER_LIMITS
        if path.exists() and (text := path.read_text().strip()).isdigit()
    ]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space - used.vms)
    return max(min(limits), 1)


def has_room(n_bytes: float) -> bool:
    if n_bytes <= _TOO_SMALL_TO_ASK or _HEADROOM * n_bytes <= available_bytes():
        return True
    # A DataTree is a reference cycle, so a fit that was dropped may still hold its draws.
    gc.collect()
    return _HEADROOM * n_bytes <= available_bytes()


def no_room(n_bytes: float, advice: str) -> NoRoomError:
    return NoRoomError(
        f"The draws would take {n_bytes / 1e9:,.2f} GB, and working with them {_HEADROOM} times that, but "
        f"{available_bytes() / 1e9:,.2f} GB is free. {advice}, or ask for fewer nodes."
    )


def least_thinning(bytes_when_thinned: Callable[[int], float], most: int) -> int:
    """The factor by which the draws must be thinned to fit, with a fifth to spare for what loads later."""
    factor, room = 1, max(0.8 * available_bytes() / _HEADROOM, _TOO_SMALL_TO_ASK)
    while factor < most and (excess := bytes_when_thinned(factor) / room) > 1:
        factor = min(most, math.ceil(factor * excess))
    return factor


def check_disk(n_bytes: float) -> None:
    folder = tempfile.gettempdir()
    if n_bytes and n_bytes > (free := shutil.disk_usage(folder).free):
        raise NoRoomError(
            f"The kept nodes are worked out from {n_bytes / 1e9:,.2f} GB of draws, which wait in {folder}, "
            f"but {free / 1e9:,.2f} GB is free there. Raise {option('n_thin')}, or set TMPDIR to a larger "
            "disk."
        )


def check_room(bytes_per_draw: float, n_draws: int) -> None:
    if not has_room(needed := bytes_per_draw * n_draws):
        factor = least_thinning(lambda factor: needed / factor, n_draws)
        raise no_room(needed, f"Use {factor:,} times fewer draws")
