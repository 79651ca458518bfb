"""The lines of BUGS that each family and each link of a formula's model has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Family:
    """A family's lines. In them, each word in braces is a node, and `y` and `n` are the data."""

    # The family of `glm` that has the same rules for a response.
    like: str
    default_link: str
    rows: tuple[str, ...]
    # The nodes of the spread, each with its prior. `scale` is the response's sd.
    priors: Mapping[str, str] = field(default_factory=dict)
    formulas: tuple[str, ...] = ()


_SIGMA = {"sigma": "dexp(1 / {scale})"}
FAMILIES = {
    "gaussian": Family("gaussian", "identity", ("{y} ~ dnorm({mu}, 1 / {sigma}^2)",), _SIGMA),
    "student": Family(
        "gaussian",
        "identity",
        ("{y} ~ dt({mu}, 1 / {sigma}^2, {df})",),
        _SIGMA | {"df": "dgamma(2, 0.1) T(1,)"},
    ),
    "gamma": Family(
        "gamma",
        "inverse",
        ("{y} ~ dgamma({shape}, {shape} / {mu})",),
        {"cv": "dexp(1)"},
        ("{shape} <- 1 / {cv}^2",),
    ),
    "poisson": Family("poisson", "log", ("{y} ~ dpois({mu})",)),
    "negative_binomial": Family(
        "poisson",
        "log",
        ("{y} ~ dnegbin({size} / ({size} + {mu}), {size})",),
        {"cv": "dexp(1)"},
        ("{size} <- 1 / {cv}^2  # The variance is the mean times (1 + mean / size).",),
    ),
    "quasipoisson": Family(
        "poisson",
        "log",
        ("{y} ~ dnegbin(1 / {dispersion}, {mu} / {excess})",),
        {"excess": "dlnorm(0, 0.25)"},
        ("{dispersion} <- 1 + {excess}  # The variance is the mean times this.",),
    ),
    "binomial": Family("binomial", "logit", ("{y} ~ dbin({mu}, {n})",)),
    "quasibinomial": Family(
        "binomial",
        "logit",
        ("{y} ~ dbin({own}, {n})", "{own} ~ dbeta({mu} * {size}, (1 - {mu}) * {size})"),
        {"rho": "dbeta(1, 4)"},
        ("{size} <- 1 / {rho} - 1  # rho is the correlation between two trials of one row.",),
    ),
}
ALIASES = dict.fromkeys(("negbin", "negativebinomial", "nb"), "negative_binomial") | {
    **dict.fromkeys(("t", "studentt"), "student"),
    "normal": "gaussian",
}


# For each link: its line, its value at a mean, and its typical spread at a mean and an sd of the response.
LINKS: dict[str, tuple[str, Any, Any]] = {
    "identity": ("{mu} <- {eta}", lambda mean: mean, lambda _, sd: sd),
    "log": ("log({mu}) <- {eta}", np.log, lambda *_: 1),
    "logit": ("logit({mu}) <- {eta}", lambda _: 0, lambda *_: 1),
    "probit": ("probit({mu}) <- {eta}", lambda _: 0, lambda *_: 0.6),
    "cloglog": ("cloglog({mu}) <- {eta}", lambda _: 0, lambda *_: 1),
    "inverse": ("{mu} <- 1 / ({eta})", lambda mean: 1 / mean, lambda mean, _: 1 / abs(mean)),
    "sqrt": ("{mu} <- ({eta})^2", np.sqrt, lambda mean, _: np.sqrt(mean)),
}
