"""The files that the commands write."""

import csv
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from jagsbridge.fit import Fit

_PLOTS = {"intervals": "plot", "trace": "plot_trace", "density": "plot_density", "autocorr": "plot_autocorr"}
# A spreadsheet runs a cell that starts so as a formula, even within quotation marks.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_destinations(arguments: Namespace, inputs: Sequence[str]) -> None:
    """A long run must not end in finding that it has nowhere to go."""
    given = {name: path for name in ("plots", "coda", "output", "csv") if (path := vars(arguments).get(name))}
    taken = {Path(path).resolve(): f"the input {path}" for path in inputs}
    for name, path in given.items():
        if other := taken.get(path.resolve()):
            raise ValueError(f"--{name} would overwrite {other}. Name another file.")
        if name in ("plots", "coda"):
            path.mkdir(parents=True, exist_ok=True)
            if not os.access(path, os.W_OK):
                raise ValueError(f"Cannot write in {path}. Name a folder that is writable.")
            continue
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"Cannot write {path}. Name a file in a folder that exists and is writable.")
        taken[path.resolve()] = f"the fit in {path}"
    if "output" in given:
        from jagsbridge.storage.fit_file import check_suffix

        check_suffix(given["output"])


def write_results(fit: "Fit", arguments: Namespace) -> None:
    if arguments.csv:
        write_csv(fit.summary(), "node", arguments.csv)
    if arguments.coda:
        fit.to_coda(arguments.coda)
    if arguments.plots:
        from matplotlib import pyplot

        # The figures go to files, so they need no display.
        pyplot.switch_backend("agg")
        for name, method in _PLOTS.items():
            figure = getattr(fit, method)()
            figure.savefig(arguments.plots / f"{name}.png", dpi=150)
            pyplot.close(figure)


def write_csv(table: "pd.DataFrame", first_column: str, path: Path) -> None:
    labels = [
        f"'{label}" if label.lstrip(" ").startswith(_FORMULA_STARTS) else label for label in table.index
    ]
    text = table.set_axis(labels).to_csv(
        index_label=first_column, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    # Excel takes a file for UTF-8 only if it is marked so.
    path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig")
