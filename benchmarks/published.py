"""Effective draws per second on a folder of other people's models, beside pyjags with and without glm.

Each model has a subfolder with `model.bug`, `data.R`, `run.json` (its `params` and `n_iter`) and perhaps
`inits.R`. The peers' figures are kept there in `peers.json`; delete that to time them again.
"""

import argparse
import json
import logging
import math
import sys
import warnings
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import jagsbridge as jb
from benchmarks import speed_cases
from benchmarks.speed import PEERS, SLOW_SECONDS, Result, agree, measure, median_rate
from benchmarks.speed_cases import Case
from benchmarks.speed_peers import run_jagsbridge

PYJAGS = ("pyjags, glm", "pyjags")
N_SEEDS = 3
# A run is lengthened until the better peer has this ESS, or takes this long.
WANTED_ESS, LONG_SECONDS = 200, 6


def read_case(folder):
    def arrays(path):
        return jb.read_data(path) if path.exists() else {}

    run = json.loads((folder / "run.json").read_text())
    code, data, inits = (folder / "model.bug").read_text(), folder / "data.R", folder / "inits.R"
    return Case(code, arrays(data), run["params"], run["n_iter"], arrays(inits))


def time_peers(case):
    """The length of run, and each peer's results at that length."""
    first = {peer: measure(PEERS[peer], case, 1) for peer in PYJAGS}
    best = max(first.values(), key=lambda result: result.rate)
    if (factor := min(math.ceil(WANTED_ESS / best.ess), LONG_SECONDS // best.seconds)) > 1:
        case = replace(case, n_iter=int(factor * case.n_iter))
        first = {peer: measure(PEERS[peer], case, 1) for peer in PYJAGS}
        best = max(first.values(), key=lambda result: result.rate)
    results = {peer: [result] for peer, result in first.items()}
    for peer, result in first.items():
        if result is best or result.seconds < SLOW_SECONDS / 2:
            results[peer] += [measure(PEERS[peer], case, seed) for seed in range(2, N_SEEDS + 1)]
    return case.n_iter, results


def peers_of(folder, case):
    path = folder / "peers.json"
    if not path.exists():
        path.write_text(json.dumps(time_peers(case), default=asdict))
    n_iter, results = json.loads(path.read_text())
    return n_iter, {peer: [Result(**fields) for fields in found] for peer, found in results.items()}


def compare(folder, seeds):
    """Print the model's row, and return our rate over the best right peer's."""
    case = read_case(folder)
    n_iter, theirs = peers_of(folder, case)
    tool = partial(run_jagsbridge, inits=case.inits or None)
    ours = [measure(tool, replace(case, n_iter=n_iter), seed) for seed in seeds]
    right = [results for results in theirs.values() if agree(results, ours)]
    best = max(right or theirs.values(), key=median_rate)
    ratio = median_rate(ours) / median_rate(best)
    cells = [folder.name, f"{n_iter:,}"]
    for results in (ours, best):
        cells += [f"{median(r.seconds for r in results):.2f}", f"{median(r.ess for r in results):,.0f}"]
    print(f"| {' | '.join(cells)} | {ratio:.2f}{'' if right else ' (no peer agrees)'} |", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of the models' names")
    parser.add_argument("--part", choices=("working", "aside", "all"), default="all")
    parser.add_argument("--seeds", type=int, default=N_SEEDS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", jb.JagsBridgeWarning)
    # A rewrite that is rejected costs only time, and so is only logged.
    logging.basicConfig(format="     %(message)s", stream=sys.stdout)
    logging.getLogger("jagsbridge").setLevel(logging.INFO)
    measure(run_jagsbridge, speed_cases.build(speed_cases.growth), 0)
    folders = sorted(path.parent for path in options.folder.glob("*/run.json"))
    # Every third model is set aside, and no rewrite is tuned to it.
    parts = {"working": [folder for at, folder in enumerate(folders) if at % 3 != 2], "aside": folders[2::3]}
    for part, members in parts.items():
        chosen = [folder for folder in members if folder.name.startswith(tuple(options.only))]
        if chosen and options.part in (part, "all"):
            print("\n| Model | Iterations | Seconds | ESS | Peer's seconds | Peer's ESS | Ratio |")
            ratios = [compare(folder, range(1, options.seeds + 1)) for folder in chosen]
            print(f"Geometric mean ({part}, {len(ratios)} models): {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
