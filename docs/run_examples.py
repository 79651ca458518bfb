"""Run the manual's examples, and write their output and figures into its pages.

python -m docs.run_examples [PAGE ...]

A `python` block's output is the `text` block that follows it. Its figure is the image that follows those.
"""

import contextlib
import io
import re
import sys
import tempfile
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"""
    ^```python\n(?P<code>(?:(?!```).*\n)*)```\n
    (?:\n```text\n(?P<output>(?:(?!```).*\n)*)```\n)?
    (?P<picture>\n!\[.*\]\((?P<image>.+)\)\n)?
    """,
    re.MULTILINE | re.VERBOSE,
)
WIDTH = 110


@dataclass(frozen=True)
class Result:
    output: str
    figures: list[plt.Figure]


def examples_of(page):
    return list(EXAMPLE.finditer(page.read_text("utf-8")))


def run_page(page, seed=1):
    """The result of each example. They run in order, in one namespace and an empty folder."""
    namespace = {"__name__": "__main__"}
    wide_tables = pd.option_context("display.width", WIDTH, "display.max_columns", 20)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), wide_tables:
        return [run_example(example, page, seed, namespace) for example in examples_of(page)]


def run_example(example, page, seed, namespace):
    # Blank lines keep a traceback's line numbers those of the page.
    padding = "\n" * example.string.count("\n", 0, example.start("code"))
    code = padding + example["code"].replace("seed=1", f"seed={seed}")
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
        warnings.showwarning = print_warning
        exec(compile(code, page, "exec"), namespace)
    figures = [plt.figure(number) for number in plt.get_fignums()]
    plt.close("all")
    lines = [textwrap.fill(line, WIDTH) + "\n" for line in printed.getvalue().splitlines()]
    return Result("".join(lines), figures)


def print_warning(message, category, *_):
    print(f"{category.__name__}: {message}")


def refresh(page):
    """Replace the page's output and figures with what its examples give now."""
    results = iter(run_page(page))

    def refreshed(example):
        result = next(results)
        if example["image"]:
            [figure] = result.figures
            figure.savefig(page.parent / example["image"], dpi=80, metadata={"Software": None})
        output = f"\n```text\n{result.output}```\n" if result.output else ""
        return f"```python\n{example['code']}```\n{output}{example['picture'] or ''}"

    page.write_text(EXAMPLE.sub(refreshed, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for chosen in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        refresh(chosen)
