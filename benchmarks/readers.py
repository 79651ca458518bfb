"""CPU time of wide() against DataFrame.pivot, and of the file readers, at two sizes.

python benchmarks/readers.py [SCALE ...]    (default: 1 10)
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from jagsbridge.data.files import read_data
from jagsbridge.data.reshape import wide

ROWS = 1_000_000
FILE_BYTES = 10_000_000


def cpu_seconds(job: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def long_table(rows: int, weeks: int, text_ids: bool) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    plant, week = np.divmod(rng.permutation(rows), weeks)
    ids = pd.Index([f"ID{number}" for number in range(rows // weeks)]).take(plant) if text_ids else plant
    return pd.DataFrame({"plant": ids, "week": week, "root": rng.normal(size=rows)})


def files(size: int) -> Iterator[tuple[str, str]]:
    rng = np.random.default_rng(1)

    def filled(items: list[str], separator: str) -> str:
        piece = separator.join(items)
        return separator.join([piece] * (size // len(piece) + 1))

    reals = [repr(number) for number in rng.normal(size=1000).tolist()]
    counts = [f"{number}L" if number else "NA" for number in rng.poisson(2, 1000)]
    yield "R dump, reals", f"y <- c({filled(reals, ', ')})\n"
    yield "R dump, counts", f"y <- c({filled(counts, ', ')})\n"
    yield "R dump, text", "y <- c({})\n".format(filled([f'"plot {number}"' for number in range(1000)], ", "))
    yield "WinBUGS list", f"list(y = c({filled(reals, ', ')}))\n"
    yield "WinBUGS rectangular", "x[] y[]\n{}\nEND\n".format(filled([f"1 {real}" for real in reals], "\n"))
    yield "Matrix", filled([" ".join(reals[at : at + 10]) for at in range(0, 1000, 10)], "\n")
    yield "MARK", filled([f"{number:010b} 1 0 {real};" for number, real in enumerate(reals)], "\n")
    yield "CSV with accents", "site,y\n" + filled([f"Zürich,{real}" for real in reals], "\n")
    yield "CSV", long_table(size // 300 * 10, 10, text_ids=True).to_csv(index=False)


def main(scales: list[int]) -> None:
    for scale in scales:
        repeats = 3 if scale == 1 else 1
        for weeks, text_ids in [(10, False), (10, True), (1000, True)]:
            frame = long_table(ROWS * scale, weeks, text_ids)
            ours = cpu_seconds(partial(wide, frame, "plant", "week", "root"), repeats)
            pivot = cpu_seconds(partial(frame.pivot, index="plant", columns="week", values="root"), repeats)
            print(
                f"{len(frame):,} rows, {weeks} weeks, {'text' if text_ids else 'integer'} IDs: "
                f"wide {ours:.2f} s, pivot {pivot:.2f} s, ratio {ours / pivot:.2f}"
            )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "data.txt")
            for name, text in files(FILE_BYTES * scale):
                path.write_text(text, encoding="cp1252")
                print(f"{name}, {len(text) / 1e6:.0f} MB: {cpu_seconds(partial(read_data, path), 1):.2f} s")
            long_table(FILE_BYTES * scale // 160 * 10, 10, text_ids=False).to_stata(path, write_index=False)
            print(
                f"Stata, {path.stat().st_size / 1e6:.0f} MB: {cpu_seconds(partial(read_data, path), 1):.2f} s"
            )


if __name__ == "__main__":
    main([int(scale) for scale in sys.argv[1:]] or [1, 10])
