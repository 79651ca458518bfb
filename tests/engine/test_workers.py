"""Worker processes in the places that people call from, and Ctrl-C."""

import os
from contextlib import suppress

import psutil
import pytest

import jagsbridge as jb
from jagsbridge.engine import workers


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(scope="module")
def expected(coin):
    return str(jb.jags(**coin).to_dataframe()["p"].sum())


def test_workers_stay_warm_and_load_nothing_heavy(coin, worker_processes):
    workers.stop_idle()
    jb.jags(**coin, n_jobs=1)
    (before,) = worker_processes()
    jb.jags(**coin, n_jobs=1)
    assert worker_processes() == [before]
    worker = workers.take()
    loaded = worker.submit(lambda: set(__import__("sys").modules)).result()
    workers.give_back(worker)
    assert "pyjags.console" in loaded
    assert not loaded & {"arviz", "pandas", "scipy", "xarray", "matplotlib", "pyjags"}


def test_scripts_forks_daemons_and_pyjags_users_all_get_the_same_draws(output_of, expected):
    code = """
        import multiprocessing, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")

        def show(**resources):
            fit = jb.jags({"y": 7}, "p again", model_code=COIN, seed=1, **resources)
            print(fit.to_dataframe()["p"].sum(), flush=True)

        show()
        for daemon in (False, True):
            child = multiprocessing.get_context("fork").Process(target=show, daemon=daemon)
            child.start()
            child.join()

        import pyjags
        from concurrent.futures import ThreadPoolExecutor
        own = pyjags.Model("model { x ~ dnorm(0, 1) }", chains=1, progress_bar=False)
        show()
        show(executor=ThreadPoolExecutor(2))
        print(own.sample(5, ["x"])["x"].size)
    """
    assert output_of(code) == [expected] * 5 + ["5"]


def test_a_notebook_gets_the_same_draws(coin, expected):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    cell = nbformat.v4.new_code_cell(
        f"import jagsbridge as jb; print(jb.jags(**{coin!r}).to_dataframe()['p'].sum())"
    )
    nbclient.execute(nbformat.v4.new_notebook(cells=[cell]))
    assert [output.text for output in cell.outputs if output.name == "stdout"] == [f"{expected}\n"]


def test_no_process_outlives_a_killed_caller(script, until):
    caller = script("""
        jb.jags({"y": 7}, "p", model_code=COIN)
        print(flush=True)
        jb.jags({"y": 7}, "p", model_code=COIN, n_iter=1e9, n_chains=1)
    """)
    caller.stdout.readline()
    children = psutil.Process(caller.pid).children(recursive=True)
    caller.kill()
    assert children
    until(lambda: all(map(is_gone, children)))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_permitted_core_gets_one_worker():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert workers.worker_count(8, None) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(("n_chains", "expected"), [(1, 1), (2, 2), (3, 3), (4, 2), (100, 2)])
def test_two_cores_stay_busy_to_the_end(monkeypatch, n_chains, expected):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    assert workers.worker_count(n_chains, None) == expected


def test_ctrl_c_keeps_what_was_drawn_and_leaves_no_worker(output_of):
    code = """
        import os, re, signal, sys, warnings, psutil

        class Screen:
            def __init__(self, cue):
                self.cue = cue
            def write(self, text):
                if self.cue and re.search(self.cue, text):
                    self.cue = None
                    os.killpg(0, signal.SIGINT)
            def flush(self):
                pass

        def interrupted(cue, function, *arguments, **keywords):
            sys.stderr = Screen(cue)
            with warnings.catch_warnings(record=True, action="always") as caught:
                try:
                    result = function(*arguments, progress=True, **keywords)
                except KeyboardInterrupt:
                    result = None
            sys.stderr = sys.__stderr__
            assert not [c for c in psutil.Process().children() if "popen_loky" in str(c.cmdline())]
            return result, " ".join(str(warning.message) for warning in caught)

        coin = dict(data={"y": 7}, params="p", model_code=COIN, seed=1)
        print(interrupted("Compiling", jb.jags, **coin, n_iter=1e9)[0])
        print(interrupted("Burning", jb.jags, **coin, n_iter=1e9)[0])

        fit, said = interrupted("Sampling", jb.jags, **coin, n_iter=1e9, n_burnin=0, n_thin=100, n_chains=1)
        print(fit.cut_short, "cut short" in said, "CUT SHORT" in str(fit))
        longer, said = interrupted("Sampling", fit.update, 1e9)
        print(longer.cut_short, len(longer.to_dataframe()) > len(fit.to_dataframe()))
        whole = longer.update(1e5)
        print(whole.cut_short, "cut_short" in whole.idata.posterior.attrs)

        fit, said = interrupted("Sampling(?!: 100)", jb.autojags, **coin, min_ess=1e7, max_iter=1e9)
        print(fit.cut_short, "interrupted" in said)

        many = [coin.pop("data")] * 100
        fits, said = interrupted("Fitting: +[1-9]", jb.jags_many, many, **coin, n_iter=1e5, n_jobs=2)
        print(len(fits), any(isinstance(fit, jb.Fit) for fit in fits), "interrupted" in str(fits[-1]))
    """
    shown = ["None", "None", "True True True", "True True", "False False", "True True", "100 True True"]
    assert output_of(code) == shown
