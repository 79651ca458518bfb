import errno
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import jagsbridge as jb
from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.source import read_source
from jagsbridge.engine import runner
from jagsbridge.plan.plan import Kind, Rewrite
from jagsbridge.run import pipeline


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "run.lock"}


def same(first, second):
    return first.to_dataframe().equals(second.to_dataframe())


def test_a_checkpoint_changes_no_draw_and_a_finished_one_is_only_read(coin, tmp_path, monkeypatch):
    plain = jb.jags(**coin)
    assert same(plain, jb.jags(**coin, checkpoint=tmp_path / "new" / "folder"))
    monkeypatch.delattr(runner.Tasks, "start")
    assert same(plain, jb.jags(**coin, checkpoint=tmp_path / "new" / "folder"))


def test_a_call_with_no_seed_and_random_inits_resumes(coin, tmp_path):
    call = coin | {"seed": None, "inits": lambda: {"p": np.random.default_rng().uniform(0.1, 0.9)}}
    assert same(jb.jags(**call, checkpoint=tmp_path), jb.jags(**call, checkpoint=tmp_path))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 2}, "seed"),
        ({"data": {"y": 8}}, "data"),
        ({"model_code": "model { p ~ dbeta(1, 1); y ~ dbin(p, 20); again ~ dbern(p) }"}, "model"),
        ({"n_iter": 3000}, "n_iter"),
        ({"n_chains": 2}, "n_chains"),
        ({"params": "p"}, "params"),
        ({"inits": {"p": 0.5}}, "initial values"),
    ],
)
def test_another_run_is_refused_and_nothing_is_overwritten(coin, tmp_path, change, named):
    jb.jags(**coin, checkpoint=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"differs in its {named}"):
        jb.jags(**coin | change, checkpoint=tmp_path)
    assert contents(tmp_path) == before


def test_a_second_run_in_a_busy_folder_is_refused(coin, tmp_path, when_shown):
    refusals = []

    def second():
        with pytest.raises(ValueError, match="Another run is using") as caught:
            jb.jags(**coin, checkpoint=tmp_path)
        refusals.append(caught)

    when_shown("Compiling", second)
    assert not jb.jags(**coin, checkpoint=tmp_path, progress=True).cut_short
    assert refusals


@pytest.mark.parametrize("name", ["run.json", "chain-0.npz", "chain-1-0.draws"])
def test_damage_is_reported(coin, tmp_path, name):
    jb.jags(**coin, checkpoint=tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[::-1])
    with pytest.raises(jb.DataError, match="damaged"):
        jb.jags(**coin, checkpoint=tmp_path)


def test_a_file_is_no_folder(coin, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="Cannot use"):
        jb.jags(**coin, checkpoint=tmp_path / "file")


@pytest.mark.parametrize("n_writes", [0, 2, 5])
def test_a_full_disk_loses_no_draws_and_leaves_a_folder_that_resumes(coin, tmp_path, monkeypatch, n_writes):
    room = iter(range(n_writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    # The clock may put a write in mid-chain, from where only a sampler with no tuning repeats its draws.
    call = coin | {"model_code": "model { p ~ dbeta(1, 1); y ~ dbin(p, 20); again ~ dbin(p, 20) }"}
    plain = jb.jags(**call)
    with monkeypatch.context() as patch, pytest.warns(jb.JagsBridgeWarning, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        assert same(plain, jb.jags(**call, checkpoint=tmp_path))
    assert same(plain, jb.jags(**call, checkpoint=tmp_path))


def test_a_failed_start_leaves_the_folder_free(coin, tmp_path):
    unsampled = "model { w[1:3] ~ dmulti(c(1, 1, 1), 3); W ~ dwish(I, 3); y ~ dnorm(W[1, 1] + w[1], 1) }"
    with pytest.raises(jb.ModelError, match="sampler"):
        jb.jags({"y": 1, "I": np.eye(2)}, "W", model_code=unsampled, checkpoint=tmp_path)
    assert not jb.jags(**coin, checkpoint=tmp_path).cut_short


def test_a_run_that_fell_back_on_the_written_model_resumes(coin, tmp_path, monkeypatch, fallback_reasons):
    broken, _ = parse(read_source(None, "model { y ~ dnorm(absent, 1) }"))
    rewrites = (Rewrite(Kind.RESTATE, ("Broke it.",)),)
    monkeypatch.setattr(
        pipeline, "optimized", lambda written, *_: replace(written, program=broken, rewrites=rewrites)
    )
    assert same(jb.jags(**coin, checkpoint=tmp_path), jb.jags(**coin, checkpoint=tmp_path))
    [only] = fallback_reasons()
    assert "could not start the rewritten model" in only


# Chunks of 100 draws make the kill land with draws still to go, however fast the machine is.
KILLED_AFTER_A_WRITE = """
    import os, signal
    from jagsbridge.engine import chain, checkpoint, workers

    workers.can_start_workers = lambda: False
    chain._CHUNK_BYTES = 100 * 8 * 4
    write = checkpoint.Checkpoint._write

    def write_and_die(self, run, number, setup):
        write(self, run, number, setup)
        if run.job.draws_by(run.states[number].iteration):
            os.killpg(0, signal.SIGKILL)

    checkpoint.Checkpoint._write = write_and_die
    checkpoint.Checkpoint.save_if_due = checkpoint.Checkpoint._save
"""


def test_killed_runs_resume_to_the_right_posterior_with_every_draw(coin, script, tmp_path):
    call = coin | {"n_iter": 21_000, "n_burnin": 1000, "n_chains": 2, "checkpoint": str(tmp_path / "run")}
    draws, n_saved = tmp_path / "run" / "chain-0-0.draws", 0
    for hash_seed in ("1", "2"):
        process = script(f"{KILLED_AFTER_A_WRITE}\n    jb.jags(**{call!r})", PYTHONHASHSEED=hash_seed)
        assert process.wait() == -signal.SIGKILL
        n_before, n_saved = n_saved, len(np.fromfile(draws))
        assert n_before < n_saved < 1000
    saved = np.fromfile(draws)
    p = jb.jags(**call).idata.posterior["p"].values
    assert p.shape == (2, 1000) and len(np.unique(p)) == p.size
    np.testing.assert_array_equal(p[0, :n_saved], saved)
    # The draws depend on when the kills land, so the bound is one that chance never reaches.
    assert stats.kstest(p.ravel(), stats.beta(8, 14).cdf).statistic < 0.08
