import warnings

import numpy as np
import pytest

import jagsbridge as jb
from jagsbridge.bugs.source import Source
from jagsbridge.model.reading import read_model


def _whole(code):
    return code if "model" in code else f"model {{\n{code}\n}}"


@pytest.fixture(scope="session")
def plain_jags():
    """Draws, as (draws, *shape), from JAGS with nothing of ours in between."""
    import pyjags

    def draws(code, data, names, n_draws=1):
        for module in ("basemod", "bugs", "dic", "glm", "mix"):
            pyjags.load_module(module)
        model = pyjags.Model(
            _whole(code),
            data={name: np.ma.masked_invalid(np.atleast_1d(value) * 1.0) for name, value in data.items()},
            init={".RNG.name": "base::Mersenne-Twister", ".RNG.seed": 1},
            chains=1,
            adapt=0,
            progress_bar=False,
        )
        found = model.sample(n_draws, vars=names)
        return {name: np.moveaxis(values[..., 0], -1, 0) for name, values in found.items()}

    return draws


@pytest.fixture(scope="session")
def read():
    """The bound and checked model. Here and below, the code may leave out `model { }`."""
    return lambda code, data=None: read_model(Source(_whole(code)), data, ["mix"], np.random.default_rng(1))[
        0
    ]


@pytest.fixture(scope="session")
def check():
    return lambda code, data=None, **options: jb.check(data, model_code=_whole(code), **options)


@pytest.fixture(scope="session")
def run():
    """A short fit of the model as written."""

    def fit(code, data, params, **options):
        options = {"n_chains": 2, "n_iter": 200, "seed": 1, "optimize": False} | options
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jb.ConvergenceWarning)
            return jb.jags(data, params, model_code=_whole(code), **options)

    return fit
