"""Effective draws per second on other people's models, beside plain pyjags. docs/speed.md has the method.

Each model is a subfolder with `model.bug`, `data.R`, `run.json` and perhaps `inits.R`, as
build_published.py writes it.
"""

import argparse
import json
import logging
import sys
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import jagsbridge as jb
from benchmarks import speed_cases
from benchmarks.speed import PEERS, agree, measure
from benchmarks.speed_cases import Case
from benchmarks.speed_peers import PeerFailed, run_jagsbridge
from jagsbridge.bugs.source import Source
from jagsbridge.model.reading import read_model
from jagsbridge.structure.latent import is_random_effect

N_CHAINS = 2
FEWEST_ITERATIONS = 100


def read_case(folder, seconds):
    """The model, with its source's iterations or as many as pyjags makes in `seconds`, whichever is less."""

    def arrays(path):
        return jb.read_data(path) if path.exists() else {}

    run = json.loads((folder / "run.json").read_text())
    affordable = max(FEWEST_ITERATIONS, int(seconds / run["seconds_per_iteration"]))
    return Case(
        code=(folder / "model.bug").read_text(),
        data=arrays(folder / "data.R"),
        params=run["params"],
        n_iter=min(run["n_iter"], affordable),
        inits=arrays(folder / "inits.R"),
        n_chains=N_CHAINS,
    )


def is_hierarchical(case):
    """Whether the model has continuous random effects or latent counts."""
    model, _ = read_model(Source(case.code), case.data, [], np.random.default_rng(0))
    for name, cells in model.graph.parameter_cells.items() if model.graph else ():
        priors = model.graph.priors_of(name)
        is_state = all(plate.family in ("dbern", "dcat", "dinterval") for plate in priors)
        is_missing_data = any(plate.name == name for plate in model.graph.observed)
        if len(cells) > 2 and not (is_state or is_missing_data) and is_random_effect(model.graph, priors):
            return True
    return False


def rates(results):
    """The least and the median ESS per second, each as the median of the runs."""
    return np.median([[r.ess / r.seconds, r.median_ess / r.seconds] for r in results], axis=0)


def compare(name, case, seeds, peers):
    """Print the model's row, and return our rates over those of the best peer that agrees with us."""
    ours = [measure(partial(run_jagsbridge, inits=case.inits or None), case, seed) for seed in seeds]
    theirs = [[measure(PEERS[peer], case, seed) for seed in seeds] for peer in peers]
    right = [results for results in theirs if agree(results, ours)]
    best = max(right or theirs, key=lambda results: rates(results)[0])
    ratios = rates(ours) / rates(best)
    cells = [name, f"{case.n_iter:,}"]
    for results in (ours, best):
        cells += [f"{median(r.seconds for r in results):.2f}", f"{median(r.ess for r in results):,.0f}"]
    cells += [f"{ratio:.2f}" for ratio in ratios]
    print(f"| {' | '.join(cells)} |{'' if right else ' no peer agrees'}", flush=True)
    return ratios


def print_summary(title, ratios):
    for label, column in zip(("least", "median"), np.transpose(ratios), strict=True):
        print(
            f"{title}, {len(column)} models, {label} ESS: geometric mean {geometric_mean(column):.2f}, "
            f"median {median(column):.2f}, range {min(column):.2f} to {max(column):.2f}"
        )


def parser_of_models(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of the models' names")
    parser.add_argument("--aside", action="store_true", help="run the third that nothing is tuned to")
    parser.add_argument("--seconds", type=float, default=10, help="about the longest that pyjags may sample")
    parser.add_argument("--seeds", type=int, default=1)
    return parser


def chosen_cases(options):
    """Yield the name and the case of each model that the options ask for."""
    warnings.simplefilter("ignore", jb.JagsBridgeWarning)
    # A rewrite that is rejected costs only time, and so is only logged.
    logging.basicConfig(format="     %(message)s", stream=sys.stdout)
    logging.getLogger("jagsbridge").setLevel(logging.INFO)
    measure(run_jagsbridge, speed_cases.build(speed_cases.growth), 0)
    for path in sorted(options.folder.glob("*/run.json")):
        name = path.parent.name
        if json.loads(path.read_text())["aside"] == options.aside and name.startswith(tuple(options.only)):
            yield name, read_case(path.parent, options.seconds)


def main():
    parser = parser_of_models(__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["pyjags"])
    options = parser.parse_args()
    groups = {}
    print("| Model | Iterations | Seconds | ESS | Peer's seconds | Peer's ESS | Ratio | Of median ESS |")
    for name, case in chosen_cases(options):
        try:
            ratios = compare(name, case, range(1, options.seeds + 1), options.peers)
        except PeerFailed as error:
            print(f"| {name} | the peer failed: {error} |", flush=True)
            continue
        for title in ("All", "Hierarchical" if is_hierarchical(case) else "Others"):
            groups.setdefault(title, []).append(ratios)
    for title, ratios in sorted(groups.items()):
        print_summary(title, ratios)


if __name__ == "__main__":
    main()
