"""What a caller may pass for a run, and its settings, checked and with their defaults filled in."""

import numbers
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from enum import IntEnum
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jagsbridge.errors import option

if TYPE_CHECKING:
    import pandas as pd

type FilePath = str | PathLike[str]
type Data = pd.DataFrame | pd.Series | OtherTable | Mapping[str, object] | FilePath | Sequence[Data] | None
type Inits = Data | Callable[..., Data]

# JAGS counts iterations in 32 bits.
MAX_ITERATIONS = 2_000_000_000
MAX_CHAINS = 1000


class OtherTable(Protocol):
    """A Polars, Arrow or xarray object."""

    def to_pandas(self) -> object: ...


class DaskClient(Protocol):
    def get_executor(self) -> Executor: ...


class Stream(IntEnum):
    """Each use of randomness has its own stream, so that none disturbs another."""

    DATA_BLOCK = 0
    STARTS = 1
    CHAIN = 2
    AFTERWARDS = 3
    PREDICTION = 4
    MANY = 5
    REWRITES = 6
    MODES = 7
    BRIDGE = 8


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of a run, with the defaults filled in. `Fit.settings` holds them.

    Attributes
    ----------
    n_chains : int
        The number of chains.
    n_iter : int
        Iterations per chain, burn-in included.
    n_burnin : int
        Iterations discarded from the start of each chain.
    n_thin : int
        One draw in this many was kept.
    n_adapt : int or None
        The iterations of tuning that were asked for. None leaves the tuning to the burn-in.
    seed : int
        The seed, whether given or chosen.
    dic : bool
        Whether the deviance was asked for.
    modules : tuple of str
        The further JAGS modules that were asked for.
    optimize : bool
        Whether the model could be rewritten for speed.
    n_draws : int
        The draws per chain that these settings give.
    """

    n_chains: int
    n_iter: int
    n_burnin: int
    n_thin: int
    n_adapt: int | None
    seed: int
    dic: bool
    modules: tuple[str, ...]
    optimize: bool

    @property
    def n_draws(self) -> int:
        """The draws per chain that are left after the burn-in and thinning."""
        return (self.n_iter - self.n_burnin) // self.n_thin

    def rng(self, stream: Stream, *position: int) -> np.random.Generator:
        """For the package's own use: the generator that the seed gives for one purpose and position."""
        return np.random.default_rng(seed_sequence(self.seed, stream, *position))


@dataclass(frozen=True)
class Targets:
    """When autojags stops."""

    rhat: float
    min_ess: int
    max_iter: int

    def first_n_iter(self, n_iter: float | None, n_burnin: float | None, n_thin: float | None) -> int:
        """The length of the first stretch: by default the burn-in and 1,000 draws, within `max_iter`."""
        n_burnin = whole_number("n_burnin", n_burnin or 0, 0, self.max_iter - 1)
        after_burnin = 1000 * whole_number("n_thin", n_thin or 1, 1)
        if n_iter is None:
            n_iter = (n_burnin or after_burnin) + after_burnin
        return min(whole_number("n_iter", n_iter, 1), self.max_iter)


def seed_sequence(seed: int, stream: Stream, *position: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(stream, *position))


def whole_number(name: str, value: Any, least: int, most: float = MAX_ITERATIONS) -> int:
    """Return the value as an int, or raise a ValueError that names the setting. 1e5 will do."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value < np.inf and value % 1 == 0):
        limit = f"from {least:,} to {most:,}" if most < np.inf else f"of {least} or more"
        raise ValueError(f"{option(name)} must be a whole number {limit}; it is {value!r}.")
    return int(value)


def read_settings(
    n_chains: float,
    n_iter: float = 2000,
    n_burnin: float | None = None,
    n_thin: float | None = None,
    n_adapt: float | None = None,
    seed: int | None = None,
    dic: bool = True,
    modules: str | Iterable[str] = (),
    optimize: bool = True,
) -> Settings:
    n_iter = whole_number("n_iter", n_iter, 1)
    n_burnin = n_iter // 2 if n_burnin is None else whole_number("n_burnin", n_burnin, 0)
    if n_burnin >= n_iter:
        raise ValueError(
            f"{option('n_burnin')} ({n_burnin:,}) must be below {option('n_iter')} ({n_iter:,}), which "
            "includes the burn-in."
        )
    after_burnin = n_iter - n_burnin
    if n_thin is None:
        n_thin = max(1, after_burnin // 1000)
    return Settings(
        n_chains=whole_number("n_chains", n_chains, 1, MAX_CHAINS),
        n_iter=n_iter,
        n_burnin=n_burnin,
        n_thin=whole_number("n_thin", n_thin, 1, after_burnin),
        n_adapt=None if n_adapt is None else whole_number("n_adapt", n_adapt, 0),
        seed=secrets.randbits(63) if seed is None else whole_number("seed", seed, 0, np.inf),
        dic=bool(dic),
        modules=(modules,) if isinstance(modules, str) else tuple(modules or ()),
        optimize=bool(optimize),
    )


def read_targets(rhat: float, min_ess: float, max_iter: float) -> Targets:
    if not isinstance(rhat, int | float | np.floating) or not rhat > 1:
        raise ValueError(f"rhat must be above 1, such as 1.01; it is {rhat!r}.")
    return Targets(float(rhat), whole_number("min_ess", min_ess, 1), whole_number("max_iter", max_iter, 8))
