"""Run BUGS models in JAGS from pandas, and get ArviZ data back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jagsbridge import conjugate as conjugate
    from jagsbridge.api import autojags as autojags
    from jagsbridge.api import check as check
    from jagsbridge.api import jags as jags
    from jagsbridge.api import jags_many as jags_many
    from jagsbridge.classical.fits import glm as glm
    from jagsbridge.classical.fits import lm as lm
    from jagsbridge.data.files import read_data as read_data
    from jagsbridge.data.reshape import wide as wide
    from jagsbridge.examples import example_data as example_data
    from jagsbridge.examples import example_model as example_model
    from jagsbridge.fit import Fit as Fit
    from jagsbridge.fit import compare as compare
    from jagsbridge.fit import load as load

from jagsbridge.errors import ConvergenceWarning as ConvergenceWarning
from jagsbridge.errors import DataError as DataError
from jagsbridge.errors import JagsBridgeError as JagsBridgeError
from jagsbridge.errors import JagsBridgeWarning as JagsBridgeWarning
from jagsbridge.errors import ModelError as ModelError
from jagsbridge.errors import SamplingError as SamplingError

__version__ = "0.1.0"

# Loaded on first use, so that workers and `--help` start without pandas, ArviZ or matplotlib.
_HOMES = {
    "jags": "api",
    "autojags": "api",
    "jags_many": "api",
    "check": "api",
    "Fit": "fit",
    "load": "fit",
    "compare": "fit",
    "wide": "data.reshape",
    "read_data": "data.files",
    "example_data": "examples",
    "example_model": "examples",
    "lm": "classical.fits",
    "glm": "classical.fits",
}

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "JagsBridgeError",
    "JagsBridgeWarning",
    "ModelError",
    "SamplingError",
    "conjugate",
]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "conjugate":
        return import_module("jagsbridge.conjugate")
    if name not in _HOMES:
        raise AttributeError(f"module 'jagsbridge' has no attribute {name!r}")
    return getattr(import_module(f"jagsbridge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
