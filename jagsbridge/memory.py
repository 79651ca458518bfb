"""Refuse a request whose results cannot fit in memory, before any time is spent on it."""

import math
import resource
from pathlib import Path

import psutil

# Labelling and summarising the draws takes some room beside them.
_HEADROOM = 2
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_TOO_SMALL_TO_ASK = 20_000_000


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


def check_room(bytes_per_draw: float, n_draws: int, n_thin: int | None = None) -> None:
    needed = bytes_per_draw * n_draws
    if needed > _TOO_SMALL_TO_ASK and _HEADROOM * needed > (available := available_bytes()):
        # A tenth to spare, so that the advice still holds a moment later.
        factor = 1.1 * _HEADROOM * needed / available
        advice = (
            f"n_thin={math.ceil(n_thin * factor)} or more"
            if n_thin
            else f"{math.ceil(factor)} times fewer draws"
        )
        raise ValueError(
            f"The draws would take {needed / 1e9:,.1f} GB, and working with them {_HEADROOM} times that, but "
            f"{available / 1e9:,.1f} GB is free. Use {advice}, or ask for fewer nodes."
        )
