"""The manual's examples run and print what it shows, and its site builds with no broken link."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import jagsbridge as jb
from docs.run_examples import PAGES, ROOT, examples_of, run_page
from jagsbridge import cli

TUTORIAL = ROOT / "docs" / "tutorial.md"
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
OTHER_SEEDS = range(2, 14)
# With an sd from so few runs, and some hundreds of numbers, chance gives gaps of 5 sds.
MOST_SDS = 8


def wording(output):
    return NUMBER.sub("#", output).split()


def numbers(output):
    return np.array([float(text.replace(",", "")) for text in NUMBER.findall(output)])


def disagreements(shown, outputs):
    """What `shown` has that lies beyond the rounding and the Monte Carlo error of those other runs."""
    alike = [numbers(output) for output in outputs if wording(output) == wording(shown)]
    if len(alike) < 3:
        return ["the wording"]
    texts = NUMBER.findall(shown)
    last_digits = np.array([10.0 ** -len(text.partition(".")[2]) for text in texts])
    allowed = MOST_SDS * np.std(alike, axis=0, ddof=1) + 1.001 * last_digits
    is_far = np.abs(numbers(shown) - np.mean(alike, axis=0)) > allowed
    return [text for text, far in zip(texts, is_far, strict=True) if far]


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)], ids=lambda page: page.name)
def test_each_example_prints_what_its_page_shows(page):
    examples, results = examples_of(page), run_page(page)
    assert [len(result.figures) for result in results] == [bool(example["image"]) for example in examples]
    shown = [example["output"] or "" for example in examples]
    if shown == [result.output for result in results] and not os.environ.get("JAGSBRIDGE_THOROUGH"):
        return
    # A seed gives other draws on another machine.
    runs = [run_page(page, seed) for seed in OTHER_SEEDS]
    for text, reruns in zip(shown, zip(*runs, strict=True), strict=True):
        assert disagreements(text, [result.output for result in reruns]) == [], text


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("b -1.22 of 3,000", []),
        ("b -1.52 of 3,000", ["-1.52"]),
        ("b 1.21 of 2,000", ["1.21", "2,000"]),
        ("a -1.21 of 3,000", ["the wording"]),
    ],
)
def test_a_stale_output_is_told_from_monte_carlo_error(shown, expected):
    outputs = [f"b {slope} of 3,000" for slope in (-1.20, -1.21, -1.23, -1.21)]
    assert disagreements(shown, outputs) == expected


def test_the_command_lines_run(tmp_path, monkeypatch, capsys):
    for folder in ("models", "datasets"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    commands = re.findall(r"^jagsbridge (.*)", text, re.MULTILINE)
    assert commands
    for command in commands:
        assert cli.main(shlex.split(command)) == 0
        assert "JAGS fit of" in capsys.readouterr().out


def test_the_tutorial_runs_in_a_notebook_that_shows_each_figure_once(tmp_path, monkeypatch):
    # The kernel must be this Python, whichever others are registered.
    install = [sys.executable, "-m", "ipykernel", "install", "--name", "manual", "--prefix", tmp_path]
    subprocess.run(install, check=True, capture_output=True)
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "share" / "jupyter"))
    monkeypatch.delenv("MPLBACKEND")
    strict = "import warnings\nfor kind in UserWarning, RuntimeWarning: warnings.simplefilter('error', kind)"
    blocks = [
        strict,
        *(example["code"] for example in examples_of(TUTORIAL)),
        "line",
        "line.plot('a'); line.plot_trace('a')",
        "line.explain()",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(block) for block in blocks])
    NotebookClient(notebook, kernel_name="manual", resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.outputs]
    assert any("The chains have converged" in data.get("text/html", "") for data in shown)
    counts = [
        sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in notebook.cells
    ]
    assert counts == [block.count(".plot") for block in blocks]
    assert shown[-1]["text/plain"].startswith("Samplers of JAGS")


def test_the_site_has_no_broken_link_and_has_every_public_name(tmp_path):
    build = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", ROOT / "docs"]
    built = subprocess.run([*build, ROOT, tmp_path], capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")
    anchors = set(re.findall(r'id="([^"]+)"', (tmp_path / "docs" / "reference.html").read_text("utf-8")))
    public = {name for name in jb.__all__ if name != "conjugate"}
    public |= {f"conjugate.{name}" for name in jb.conjugate.__all__}
    public |= {f"Fit.{name}" for name, _ in inspect.getmembers(jb.Fit) if not name.startswith("_")}
    assert {f"jagsbridge.{name}" for name in public} - anchors == set()
