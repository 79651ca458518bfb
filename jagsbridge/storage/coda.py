"""Draws as the CODA text files that R's coda package reads."""

import re
from os import PathLike
from pathlib import Path

from jagsbridge.report.nodes import Nodes

_NUMBERS_AT_ONCE = 1_000_000


def write_coda(folder: str | PathLike[str], nodes: Nodes, iterations: range) -> None:
    """Write CODAindex.txt and a file for each chain, in place of any that the folder has."""
    path = Path(folder).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    n_chains, n_draws = nodes.sample_shape
    # With the index gone first and written last, files that were left half done cannot be read.
    index = path / "CODAindex.txt"
    index.unlink(missing_ok=True)
    for earlier in path.glob("CODAchain*.txt"):
        if re.fullmatch(r"CODAchain\d+", earlier.stem):
            earlier.unlink()
    one_node = "".join(f"{iteration} %r\n" for iteration in iterations)
    step = max(1, _NUMBERS_AT_ONCE // (n_chains * n_draws))
    for start in range(0, len(nodes), step):
        draws = nodes.take(slice(start, start + step)).draws()
        for chain in range(n_chains):
            text = "".join(one_node % tuple(values) for values in draws[:, chain].tolist())
            with (path / f"CODAchain{chain + 1}.txt").open("a", encoding="ascii") as file:
                file.write(text.replace("nan", "NA").replace("inf", "Inf"))
    lines = (
        f"{_quoted(name)} {at * n_draws + 1} {(at + 1) * n_draws}\n" for at, name in enumerate(nodes.names)
    )
    index.write_text("".join(lines), encoding="utf-8")


def _quoted(name: str) -> str:
    """Return the name as R's `read.table` needs it: quoted, if it has a space, a quotation mark or a `#`."""
    if not re.search(r"""[\s"'#]""", name):
        return name
    return '"' + re.sub(r"\s", " ", name).replace('"', '\\"') + '"'
