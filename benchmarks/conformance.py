"""Run volume 1 of JAGS's classic examples through `jags()`, and compare with their published means.

python -m benchmarks.conformance FOLDER [--only seeds rats/test2] [--ways optimized plain no-inits]
"""

import argparse
import logging
import re
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import jagsbridge as jb

# JAGS's own criterion, in published standard deviations.
TOLERANCE = 0.15
WAYS = ("optimized", "plain", "no-inits")


@dataclass(frozen=True)
class Script:
    """What a script for JAGS's terminal asks for."""

    model: Path
    data: Path
    inits: Path | None
    params: list[str]
    n_burnin: int
    n_kept: int


def read_script(path: Path) -> Script:
    text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)

    def files(command: str) -> list[Path]:
        return [path.with_name(name) for name in re.findall(rf'(?:{command}) in "?([^"\s]+)', text)]

    before, _, after = text.partition("monitor")
    n_burnin, n_kept = (sum(map(int, re.findall(r"update\s+(\d+)", part))) for part in (before, after))
    params = re.findall(r"monitor\s+([\w.]+(?:\[.*?\])?)", text)
    inits = next(iter(files("inits|parameters")), None)
    return Script(files("model")[0], files("data")[0], inits, params, n_burnin, n_kept)


def published(path: Path, script: Script) -> pd.DataFrame:
    """The columns Mean and SD, by node."""
    figures = jb.read_data(path.with_name(f"bench-{path.stem}.R"))["benchstats"].to_pandas()
    # R drops the row's name when there is only one node.
    return figures.to_frame(script.params[0]).T if isinstance(figures, pd.Series) else figures


def compared(path: Path, way: str, seed: int, longer: int) -> pd.DataFrame:
    """The summary of the published nodes, with each mean's error in published standard deviations."""
    script = read_script(path)
    fit = jb.jags(
        script.data,
        script.params,
        script.model,
        n_chains=2,
        n_iter=longer * (script.n_burnin + script.n_kept),
        n_burnin=longer * script.n_burnin,
        inits=None if way == "no-inits" else script.inits,
        optimize=way != "plain",
        seed=seed,
        progress=False,
    )
    expected = published(path, script)
    summary = fit.summary().reindex(expected.index)
    gaps = (summary["mean"] - expected["Mean"]).abs()
    # A constant node has no spread to measure by, and a node that the fit lacks is infinitely wrong.
    return summary.assign(error=(gaps / expected["SD"].clip(lower=1e-6)).fillna(np.inf))


def verdict(path: Path, way: str, seed: int, longer: int) -> tuple[bool, str]:
    try:
        table = compared(path, way, seed, longer)
    except jb.JagsBridgeError as error:
        return False, str(error)
    worst = table.loc[table["error"].idxmax()]
    return worst[
        "error"
    ] <= TOLERANCE, f"{worst['error']:.3f} sd at {worst.name}, ESS {worst['ess_bulk']:.0f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="classic-bugs/vol1")
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of names, such as rats/test2")
    parser.add_argument("--ways", nargs="+", default=WAYS, choices=WAYS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--longer", type=int, default=1, help="multiplies each script's iterations")
    options = parser.parse_args()
    scripts = {f"{path.parent.name}/{path.stem}": path for path in options.folder.glob("*/test*.cmd")}
    chosen = sorted(name for name in scripts if name.startswith(tuple(options.only)))
    if not chosen:
        parser.error(f"{options.folder} has no such test scripts")
    warnings.simplefilter("ignore", jb.JagsBridgeWarning)
    # A rewrite that is rejected, or an audit that fails, costs only time, and so is only logged.
    logging.basicConfig(format="     %(message)s", stream=sys.stdout)
    logging.getLogger("jagsbridge").setLevel(logging.INFO)
    passes = []
    for name in chosen:
        for way in options.ways:
            passed, detail = verdict(scripts[name], way, options.seed, options.longer)
            passes.append(passed)
            print(f"{'ok' if passed else 'FAIL':5}{name:15}{way:11}{detail}", flush=True)
    print(f"{sum(passes)} of {len(passes)} runs are within {TOLERANCE} sd.")
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
