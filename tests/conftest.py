import inspect
import logging
import os
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import jagsbridge as jb
from jagsbridge.bugs.source import Source
from jagsbridge.model.reading import read_model
from jagsbridge.optimize import sequence

# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ["MPLBACKEND"] = "agg"

# `make test-all` sets this, and tests that repeat a check over seeds then use five times as many.
THOROUGHNESS = 5 if os.environ.get("JAGSBRIDGE_THOROUGH") else 1

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25 * THOROUGHNESS, database=None
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fallback_reasons(request, caplog):
    """A fit is right even if a rewrite or an audit fails, so such a failure must fail the test itself.

    A test that is about one asks for this fixture, and gets a function that lists them.
    """
    caplog.set_level(logging.INFO, "jagsbridge")

    def logged(*phases):
        records = (record for phase in phases or ["call"] for record in caplog.get_records(phase))
        return [record.getMessage() for record in records if record.name == "jagsbridge"]

    yield logged
    if "fallback_reasons" not in inspect.signature(request.function).parameters:
        assert logged("setup", "call") == []


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture(scope="session")
def seeds():
    """For a number of seeds that is quick to run, those to use."""
    return lambda count: range(count * THOROUGHNESS)


@pytest.fixture
def without_blocks(monkeypatch):
    """Linear models get new coordinates, as other models do, in place of the block sampler."""
    monkeypatch.setattr(sequence, "suits_block_sampler", lambda *_: False)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party files, which the project may not ship."""
    folder = os.environ.get("JAGSBRIDGE_REFERENCE_DATA")
    if not folder:
        pytest.skip("JAGSBRIDGE_REFERENCE_DATA names no folder")
    return Path(folder)


@pytest.fixture(scope="session")
def example():
    """The data, the usual nodes and the model of a shipped example, as `jags` takes them."""

    def arguments(name):
        table = jb.example_data(name.removesuffix("_additive"))
        data, params = table, ["a", "b", "tau", "sigma"]
        if name == "growth":
            roots = jb.wide(table, "plant", "week", "root")
            data, params = {"Y": roots, "x": roots["week"]}, ["alpha", "beta", "alpha.c", "beta.c", "sigma"]
        elif name.startswith("germination"):
            data = table.rename(columns={"count": "r", "sample": "n", "Orobanche": "x1", "extract": "x2"})
            params = ["alpha0", "alpha1", "alpha2", "sigma", *["alpha12"] * (name == "germination")]
        elif name == "occupancy":
            data = {
                "y": jb.wide(table, "site", "visit", "y"),
                "forest": jb.wide(table, "site", values="forest"),
            }
            params = ["alpha", "beta", "p"]
        elif name == "capture_recapture":
            data = {
                "y": jb.wide(table, "animal", "occasion", "y"),
                "first": jb.wide(table, "animal", values="first"),
            }
            params = ["phi", "p"]
        elif name == "survival":
            params = ["alpha", "beta", "shape"]
        return data, params, jb.example_model(name)

    return arguments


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
