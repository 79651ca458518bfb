"""The only file that touches pyjags: one JAGS console with one chain."""

import ctypes
import importlib.machinery
import importlib.util
import sys
import tempfile
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from jagsbridge.arrays import Arrays, FloatArray
from jagsbridge.engine.messages import Job, Snapshot, State
from jagsbridge.errors import did_you_mean

# The order decides which sampler and which monitor JAGS tries first.
_STANDARD_MODULES = ("basemod", "bugs", "dic", "glm")
_DEVIANCE = "deviance"
# These draw from a full conditional, and have nothing to tune.
_DIRECT_SAMPLERS = (
    "bugs::Conjugate",
    "bugs::Shifted",
    "bugs::Censored",
    "base::Finite",
    "glm::",
    "mix::DirichletCat",
)


class JagsFailure(Exception):
    """An error in JAGS's own words. It stands in for pyjags's error, which cannot be pickled."""


@cache
def _package() -> Path:
    """Return the folder in which pyjags is installed, without importing it."""
    spec = importlib.util.find_spec("pyjags")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("jagsbridge needs pyjags here: pip install pyjags")
    return Path(spec.origin).parent


@cache
def extension() -> Any:
    """Load and return pyjags's compiled part alone, since `import pyjags` loads ArviZ, which is slow."""
    name = "pyjags.console"
    if name not in sys.modules:
        spec = importlib.machinery.PathFinder.find_spec(name, [str(_package())])
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def bundled_modules() -> list[str]:
    return sorted(path.stem for path in (_package() / "jags_modules").glob("*.so"))


def check_modules(modules: tuple[str, ...]) -> None:
    known = bundled_modules() if modules else []
    for name in modules:
        if known and name not in known:
            raise ValueError(
                f"JAGS has no module {name!r}.{did_you_mean(str(name), known)} It has: {', '.join(known)}."
            )


@cache
def _open_module(name: str) -> None:
    if name in bundled_modules():
        ctypes.CDLL(str(_package() / "jags_modules" / f"{name}.so"))
    else:  # A pyjags built against the system's JAGS knows where that keeps its modules.
        importlib.import_module("pyjags").load_module(name)


def configure(modules: tuple[str, ...] = (), factories: tuple[str, ...] | None = None) -> None:
    """Load the modules, and switch on the sampler factories; for None, all.

    Both are global to the process, so an earlier job's choices are undone.
    """
    jags = extension()
    wanted = list(dict.fromkeys(_STANDARD_MODULES + modules))
    if jags.Console.listModules() != wanted:
        for name in wanted:
            _open_module(name)
        for name in reversed(jags.Console.listModules()):
            jags.Console.unloadModule(name)
        for name in wanted:
            jags.Console.loadModule(name)
    for name, _ in jags.Console.listFactories(jags.SAMPLER_FACTORY):
        jags.Console.setFactoryActive(name, jags.SAMPLER_FACTORY, factories is None or name in factories)


class Console:
    def __init__(self, job: Job) -> None:
        configure(job.modules, job.factories)
        self._jags = extension()
        self._console = self._jags.Console()
        self._missing = self._jags.Console.na()
        with tempfile.NamedTemporaryFile("w", suffix=".bug") as file:
            file.write(job.code)
            file.flush()
            self._call("checkModel", file.name)
        self._call("compile", self._to_jags(job.data), 1, True)

    def start(self, state: State) -> None:
        values = {name: value for name, value in state.values.items() if not np.isnan(value).all()}
        self._call("setRNGname", "base::Mersenne-Twister", 1)
        self._call("setParameters", self._to_jags(values | {".RNG.state": state.rng}), 1)
        self._call("initialize")

    def state(self, iteration: int) -> State:
        dumped = self._call("dumpState", self._jags.DUMP_PARAMETERS, 1)
        return State(self._nodes(dumped), dumped[".RNG.state"], iteration)

    def update(self, n_iterations: int) -> None:
        self._call("update", n_iterations)

    def step_with_snapshot(self, watched: list[str]) -> Snapshot:
        """Run one iteration, which must be the first since `watch`, and return JAGS's values at it."""
        try:
            if _DEVIANCE not in watched:
                self.watch([_DEVIANCE], 1)
            has_deviance = True
        except JagsFailure:  # No node is observed.
            has_deviance = False
        self.update(1)
        deviance = self._call("dumpMonitors", "trace", False)[_DEVIANCE].item() if has_deviance else None
        if has_deviance and _DEVIANCE not in watched:
            self._call("clearMonitor", _DEVIANCE, "trace")
        return Snapshot(self._nodes(self._call("dumpState", self._jags.DUMP_ALL, 1)), deviance)

    def _nodes(self, dumped: Arrays) -> Arrays:
        return {name: self._from_jags(value) for name, value in dumped.items() if not name.startswith(".RNG")}

    def is_tunable(self) -> bool:
        return bool(self._call("isAdapting"))

    def needs_tuning(self) -> bool:
        return self.is_tunable() and not self._call("checkAdaptation")

    def stop_tuning(self) -> None:
        self._call("adaptOff")

    def samplers(self) -> dict[str, dict[str, int]]:
        """Return, for each kind of sampler, how many nodes of each variable it updates."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for sampler, *nodes in self._call("dumpSamplers"):
            counts[sampler].update(node.partition("[")[0] for node in nodes)
        return {sampler: dict(variables) for sampler, variables in counts.items()}

    def tunable_variables(self) -> set[str]:
        tunable = (
            nodes for sampler, nodes in self.samplers().items() if not sampler.startswith(_DIRECT_SAMPLERS)
        )
        return set().union(*tunable)

    def version(self) -> str:
        return str(self._jags.Console.version())

    def watch(self, names: list[str], n_thin: int) -> None:
        self._call("setMonitors", names, n_thin, "trace")

    def collect(self, names: list[str]) -> Arrays:
        """Return the draws since `watch`, as (draws, *shape), and stop watching."""
        dumped = self._call("dumpMonitors", "trace", False)
        for name in names:
            self._call("clearMonitor", name, "trace")
        return {name: np.moveaxis(self._from_jags(draws)[..., 0], -1, 0) for name, draws in dumped.items()}

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._console, method)(*arguments)
        except self._jags.JagsError as error:
            message = " ".join(str(error).split())
        # Dask pickles an error's context too, and pyjags's error cannot be pickled.
        raise JagsFailure(message)

    def _to_jags(self, values: Arrays) -> Arrays:
        # JAGS takes NaN for a number; its missing value is a particular huge one.
        return {
            name: np.atleast_1d(np.where(np.isnan(value), self._missing, value))
            for name, value in values.items()
        }

    def _from_jags(self, values: FloatArray) -> FloatArray:
        values[values == self._missing] = np.nan
        return values
