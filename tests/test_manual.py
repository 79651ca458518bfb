"""The manual's code runs, page by page, in an empty folder and with warnings as errors."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import jagsbridge as jb

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def page_name(page):
    return page.name


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p != TUTORIAL and BLOCK.search(p.read_text("utf-8"))], ids=page_name
)
def test_each_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines keep a traceback's line numbers those of the page.
        code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(code, page, "exec"), namespace)


def test_the_tutorial_runs_in_a_notebook_that_shows_each_figure_once(tmp_path, monkeypatch):
    # The kernel must be this Python, whichever others are registered.
    install = [sys.executable, "-m", "ipykernel", "install", "--name", "manual", "--prefix", tmp_path]
    subprocess.run(install, check=True, capture_output=True)
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "share" / "jupyter"))
    monkeypatch.delenv("MPLBACKEND")
    strict = "import warnings\nfor kind in UserWarning, RuntimeWarning: warnings.simplefilter('error', kind)"
    blocks = [
        strict,
        *BLOCK.findall(TUTORIAL.read_text("utf-8")),
        "line.plot('a'); line.plot_trace('a')",
        "line.explain()",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(block) for block in blocks])
    NotebookClient(notebook, kernel_name="manual", resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "tutorial.ipynb")
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.outputs]
    assert any("The chains have converged" in data.get("text/html", "") for data in shown)
    counts = [
        sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in notebook.cells
    ]
    assert counts == [block.count(".plot") for block in blocks]
    assert shown[-1]["text/plain"].startswith("Samplers of JAGS")
    pictures = set(re.findall(r"\(images/(.+?)\)", TUTORIAL.read_text("utf-8")))
    assert {path.name for path in tmp_path.glob("*.png")} == pictures


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name_and_argument():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "reference.md").read_text("utf-8")))
    public = {name: getattr(jb, name) for name in jb.__all__}
    public |= {name: member for name, member in inspect.getmembers(jb.Fit) if not name.startswith("_")}
    arguments = {
        parameter.name
        for member in filter(inspect.isfunction, public.values())
        for parameter in inspect.signature(member).parameters.values()
        if parameter.kind != parameter.VAR_KEYWORD
    }
    assert (public.keys() | arguments) - words - {"self"} == set()
