import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest

from jagsbridge.engine.messages import Job, Monitor, State, seeded_stream

# The posterior of p is Beta(8, 14). The uniform prior makes JAGS use a slice sampler, which is tuned.
COIN = "model { p ~ dunif(0, 1); y ~ dbin(p^1, 20); again ~ dbin(p, 20) }"


@pytest.fixture(scope="session")
def coin():
    return {"data": {"y": 7}, "params": ["p", "again"], "model_code": COIN, "seed": 1}


@pytest.fixture(scope="session")
def job():
    """Makes a job for the engine alone, which no check or rewrite sees."""

    def make(code, data, names, n_draws=200, n_burnin=0, n_thin=1, n_adapt=None, modules=(), factories=None):
        arrays = {name: np.array(value, dtype=float) for name, value in data.items()}
        monitors = tuple(map(Monitor, names))
        return Job(
            code=code,
            data=arrays,
            modules=modules,
            factories=factories,
            monitors=monitors,
            n_adapt=n_adapt,
            n_burnin=n_burnin,
            n_draws=n_draws,
            n_thin=n_thin,
        )

    return make


@pytest.fixture
def start():
    return State({}, seeded_stream(np.random.SeedSequence(1)))


@pytest.fixture(scope="session")
def until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "It never happened."
            time.sleep(0.02)

    return wait


@pytest.fixture(scope="session")
def worker_processes():
    def find(parent=None):
        children = psutil.Process(parent).children()
        return [c for c in children if c.status() != "zombie" and "popen_loky" in " ".join(c.cmdline())]

    return find


@pytest.fixture
def script(tmp_path):
    """Starts a Python script, with no `__main__` guard, in a process group of its own."""
    started = []

    def start(code, **environment):
        path = tmp_path / f"script{len(started)}.py"
        path.write_text(f"import jagsbridge as jb\nCOIN = {COIN!r}\n{textwrap.dedent(code)}")
        process = subprocess.Popen(
            [sys.executable, path],
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def output_of(script):
    """The lines that a script prints. It must succeed, and say nothing on stderr."""

    def run(code, **environment):
        process = script(code, **environment)
        output, errors = process.communicate(timeout=240)
        assert (process.returncode, errors) == (0, "")
        return output.splitlines()

    return run


@pytest.fixture
def when_shown(monkeypatch):
    """Calls a function, once, when the progress bar first shows a word."""

    def arrange(word, action):
        pending = [action]

        class Screen:
            def write(self, text):
                if word in text and pending:
                    pending.pop()()

            def isatty(self):
                return True

            def flush(self):
                pass

        monkeypatch.setattr(sys, "stderr", Screen())

    return arrange
