import shutil
import subprocess
import sys

import pytest

import jagsbridge as jb
from jagsbridge.cli import main

FIT = "fit line.bug line.csv --params a b --seed 1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds the regression example, for its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(jb.example_model("regression"), "line.bug")
    jb.example_data("regression").to_csv("line.csv", index=False)

    def command(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


def test_fit_prints_saves_and_plots_what_python_would(run, tmp_path):
    expected = f"{jb.jags('line.csv', 'a b', 'line.bug', n_iter=3000, n_chains=2, seed=1)}\n"
    assert run(f"{FIT} --n-iter 3e3 --n-chains 2 --output out/fit.nc --plots out") == (0, expected, "")
    assert run("summary out/fit.nc") == (0, expected, "")
    pictures = {path.stem: path.read_bytes()[1:4] for path in tmp_path.glob("out/*.png")}
    assert pictures == dict.fromkeys(["intervals", "trace", "density", "autocorr"], b"PNG")


def test_a_checkpoint_brings_back_an_unseeded_run(run):
    line = "fit line.bug line.csv --params a --checkpoint run --no-optimize"
    assert run(line) == run(line)


def test_columns_can_be_renamed_and_even_swapped(run):
    table = jb.example_data("regression")
    table.rename(columns={"growth": "tannin", "tannin": "growth"}).to_csv("swapped.csv", index=False)
    swapped = FIT.replace("line.csv", "swapped.csv")
    assert run(f"{swapped} --rename growth=tannin tannin=growth") == run(FIT)


def test_check_and_demo(run):
    assert run("check line.bug line.csv") == (0, "The model and the data pass every check.\n", "")
    status, output, _ = run("demo")
    assert status == 0 and "have converged" in output


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line(run):
    status, _, errors = run(f"{FIT} --n-iter 20")
    assert status == 0 and errors.startswith("Warning: The chains have not") and errors.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "COMMAND"),
        ("fit line.bug line.csv", 2, "--params"),
        (f"{FIT} --n-iter many", 2, "'many' is not a number"),
        (f"{FIT} --n-iter -5", 1, "n_iter must be"),
        (f"{FIT} --params c", 1, "`c`"),
        (f"{FIT} --output absent/fit.nc", 1, "Cannot write"),
        (f"{FIT} --output line.csv", 1, "overwrite"),
        (f"{FIT} --plots line.csv", 1, "line.csv"),
        (f"{FIT} --rename grwoth=y", 1, "Did you mean `growth`"),
        (f"{FIT} --inits absent.json", 1, "absent.json"),
        (f"{FIT} --modules mixx", 1, "Did you mean `mix`"),
        ("check absent.bug line.csv", 1, "absent.bug"),
        ("check line.bug absent.csv", 1, "absent.csv"),
        ("check line.csv line.bug", 1, "ModelError"),
        ("check line.bug", 1, "DataError"),
        ("summary line.csv", 1, "not a fit"),
        ("summary absent.nc", 1, "absent.nc"),
    ],
)
def test_an_error_is_a_message_and_a_status(run, line, status, words):
    found, output, errors = run(line)
    assert (found, output) == (status, "") and words in errors


def test_a_failed_run_saves_its_draws(run, tmp_path):
    (tmp_path / "fails.bug").write_text("model { x ~ dnorm(0, 1); z ~ dpois(3 - x) }")
    status, _, errors = run("fit fails.bug --params z --n-iter 1e4 --n-burnin 0 --seed 1 --output part.nc")
    assert status == 1 and "draws made so far are in part.nc" in errors
    assert jb.load("part.nc").cut_short


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jagsbridge", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "summary" in done.stdout and "argparse" in loaded and not loaded & {"numpy", "loky", "lark"}
