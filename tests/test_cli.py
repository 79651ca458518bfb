import csv
import re
import shutil
import subprocess
import sys

import pandas as pd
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


def test_the_options_that_a_doubtful_file_asks_for_settle_it(run, tmp_path):
    (tmp_path / "sum.bug").write_text("model { total <- sum(y) + n[1]; a ~ dnorm(0, 1) }")
    (tmp_path / "y.txt").write_text("1,5\n2,5\n")
    (tmp_path / "n.txt").write_text("n\n100\n")
    line = "fit sum.bug y.txt n.txt --params total a --seed 1 --csv out.csv"

    def total(options):
        assert run(f"{line} {options}")[0] == 0
        return pd.read_csv("out.csv", index_col=0).loc["total", "mean"]

    assert re.search("--sep ','.*--decimal ','", run(line)[2])
    assert total("--decimal ,") == 104
    assert re.search("--header y.txt.*--no-header y.txt", run(f"{line} --sep ,")[2])
    assert total("--sep , --no-header y.txt") == 113
    assert total("--sep , --header y.txt --rename 5=y") == 105


def test_a_terminal_escape_in_a_label_is_spelled_out_everywhere(run, tmp_path):
    model = "model { for (i in 1:N) { y[i] ~ dnorm(m[g[i]], 1) }; for (k in 1:2) { m[k] ~ dnorm(0, 1) } }"
    (tmp_path / "groups.bug").write_text(model)
    (tmp_path / "groups.csv").write_text("g,y\n\x1b[2Ja,1\nb,2\n")
    printout = run("fit groups.bug groups.csv --params m --seed 1 --csv out.csv --coda coda")[1]
    for text in printout, (tmp_path / "out.csv").read_text(), (tmp_path / "coda/CODAindex.txt").read_text():
        assert r"m[\x1b[2Ja]" in text and "\x1b" not in text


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
        (f"{FIT} --n-iter -5", 1, "--n-iter must be"),
        ("fit line.bug line.csv --params c", 1, "`c`"),
        (f"{FIT} --output absent/fit.nc", 1, "Cannot write"),
        (f"{FIT} --output line.csv", 1, "overwrite"),
        (f"{FIT} --output draws.csv", 1, "use --csv"),
        (f"{FIT} --csv line.csv", 1, "overwrite"),
        (f"{FIT} --csv a.nc --output a.nc", 1, "overwrite the fit"),
        (f"{FIT} --auto --checkpoint run", 2, "not allowed"),
        (f"{FIT} --factor tanin", 1, "Did you mean `tannin`"),
        (f"{FIT} --factor tannin=1,2", 1, "each level"),
        (f"{FIT} --wide Y=growth", 1, "NAME=VALUES:ROWS,COLUMNS"),
        (f"{FIT} --set N=nine", 1, "`nine` is none"),
        (f"{FIT} --sheet one", 1, "`--sheet` is for Excel"),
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


GROUPS = "model { for (i in 1:N) { y[i] ~ dnorm(m[id[i]], 100) }; for (j in 1:J) { m[j] ~ dnorm(0, 0.01) } }"


def means_in(path):
    return pd.read_csv(path, index_col="node")["mean"].drop("deviance").round().to_dict()


def test_numeric_ids_fit_with_the_option_that_the_error_names(run, tmp_path):
    (tmp_path / "m.bug").write_text(GROUPS)
    (tmp_path / "d.csv").write_text("subject,y\n309,5\n308,2\n309,5\n")
    line = "fit m.bug d.csv --params m --rename subject=id --csv out.csv"
    status, _, errors = run(line)
    assert status == 1 and "astype" not in errors
    assert run(f"{line} {re.search('`(--factor .*?)`', errors)[1]}")[0] == 0
    assert means_in("out.csv") == {"m[308]": 2, "m[309]": 5}
    run(f"{line} --factor subject=309,308")
    assert list(means_in("out.csv").items()) == [("m[309]", 5), ("m[308]", 2)]


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize("times", ["--rename week=x", "--set x=2,4,6,8,10", "--wide x=week:week"])
def test_a_long_table_in_a_workbook_fits_as_it_does_in_python(run, example, times):
    with pd.ExcelWriter("roots.xlsx") as book:
        jb.example_data("regression").to_excel(book, sheet_name="pilot", index=False)
        jb.example_data("growth").to_excel(book, sheet_name="roots", index=False)
    data, _, model = example("growth")
    line = f"fit {model} roots.xlsx --params beta --n-iter 100 --seed 1 --csv out.csv"
    assert "--sheet 'pilot'" in run(line)[2]
    assert "--wide Y=" in run(f"{line} --sheet roots --rename root=Y week=x")[2]
    assert run(f"{line} --sheet roots --wide Y=root:plant,week {times}")[0] == 0
    expected = jb.jags(data, "beta", model, n_iter=100, seed=1).summary()
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", index_col=0).rename_axis(None), expected)


def test_a_log_of_sightings_is_filled(run, tmp_path):
    code = "model { for (i in 1:N) { for (t in 1:T) { y[i, t] ~ dbern(p) } }; p ~ dbeta(1, 1) }"
    (tmp_path / "m.bug").write_text(code)
    (tmp_path / "log.csv").write_text("animal,year\na,2001\nb,2003\n")
    run(
        "fit m.bug log.csv --params p --wide y=1:animal,year --fill 0 --factor year=2001,2002,2003 --csv "
        "p.csv"
    )
    assert pd.read_csv("p.csv")["mean"][0] == pytest.approx(3 / 8, abs=0.02)


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_saved_fits_are_updated_written_out_and_compared(run, tmp_path):
    assert run(f"{FIT} --auto --n-iter 100 --output =1+1.nc")[0] == 0
    before = jb.load("=1+1.nc")
    assert before.summary()["ess_bulk"].min() >= 400
    run("update =1+1.nc --n-iter 300 --output longer.nc")
    run("update longer.nc --n-iter 200")
    assert jb.load("=1+1.nc").settings == before.settings
    assert jb.load("longer.nc").settings.n_iter == before.settings.n_iter + 500
    run("summary longer.nc --coda coda")
    assert (tmp_path / "coda" / "CODAchain3.txt").exists()
    status, output, _ = run("compare =1+1.nc longer.nc --csv table.csv")
    assert status == 0 and "elpd_diff" in output
    rows = {row["fit"]: row for row in csv.DictReader((tmp_path / "table.csv").read_text().splitlines())}
    assert float(rows["'=1+1.nc"]["dic"]) == pytest.approx(before.dic().value)
    assert run("compare =1+1.nc longer.nc --kfold 3 --csv table.csv")[0] == 0
    rows = {row["fit"]: row for row in csv.DictReader((tmp_path / "table.csv").read_text().splitlines())}
    assert float(rows["'=1+1.nc"]["elpd_loo"]) == pytest.approx(before.kfold(3).elpd)
    status, output, _ = run("compare =1+1.nc longer.nc --bayes-factor")
    assert status == 0 and f"{before.marginal_likelihood().log:.3f}" in output
    assert float(output.split()[-1]) == pytest.approx(1, abs=0.05)
    assert "neither --var-names nor --by" in run("compare longer.nc --bayes-factor --by x")[2]


BOOK = {
    "regression": "regression.txt --params a b",
    "growth": "fertilizer.txt --wide Y=root:plant,week --rename week=x --params beta.c alpha.c",
    "germination": "germination.txt --rename count=r sample=n Orobanche=x1 extract=x2 --params alpha12",
}
CHECKED = {"regression": "b", "growth": "beta.c", "germination": "alpha12"}


@pytest.mark.parametrize("name", BOOK)
def test_the_books_analyses_need_no_python(run, reference_data, tmp_path, name):
    files = f"{jb.example_model(name)} {reference_data / 'r-book'}/{BOOK[name]}"
    assert run(f"fit {files} --auto --seed 1 --csv out.csv --coda coda --plots plots")[::2] == (0, "")
    node, reference = CHECKED[name], pd.read_csv(reference_data / "r-book" / "posteriors.csv")
    [(mean, sd)] = reference.loc[
        (reference["model"] == name) & (reference["node"] == node), ["mean", "sd"]
    ].to_numpy()
    assert pd.read_csv("out.csv", index_col=0).loc[node, "mean"] == pytest.approx(mean, abs=0.2 * sd)
    assert len(list(tmp_path.glob("plots/*.png"))) == len(list(tmp_path.glob("coda/*.txt"))) == 4


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jagsbridge", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "summary" in done.stdout and "argparse" in loaded and not loaded & {"numpy", "loky", "lark"}
