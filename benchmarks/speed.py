"""Effective draws per second, beside R2jags and pyjags. docs/speed.md gives the method and the results."""

import argparse
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, median

import numpy as np
from arviz_stats.base import array_stats

import jagsbridge as jb
from benchmarks import general_cases, latent_cases, speed_cases
from benchmarks.speed_peers import run_jagsbridge, run_pyjags, run_r2jags

PEERS = {
    "R2jags": partial(run_r2jags, function="jags"),
    "jags.parallel": partial(run_r2jags, function="jags.parallel"),
    "pyjags, glm": partial(run_pyjags, glm=True),
    "pyjags": partial(run_pyjags, glm=False),
}
GROUPS = {
    "main": speed_cases.MAIN,
    "further": speed_cases.FURTHER,
    "general": general_cases.GENERAL,
    "awkward": general_cases.AWKWARD,
    "latent": latent_cases.LATENT,
}
# Of a long monitored vector, this many evenly spaced nodes are diagnosed.
MOST_NODES = 100
SLOW_SECONDS = 5


@dataclass(frozen=True)
class Result:
    seconds: float
    # For each node: the mean, the sd and the bulk ESS.
    nodes: dict

    @property
    def ess(self):
        return min(ess for _, _, ess in self.nodes.values())

    @property
    def median_ess(self):
        return median(ess for _, _, ess in self.nodes.values())

    @property
    def rate(self):
        return self.ess / self.seconds


def measure(tool, case, seed):
    seconds, draws = tool(case, seed)
    counts = {name: sum(node.startswith(f"{name}[") for node in draws) for name in case.params}

    def is_diagnosed(node):
        name, _, position = node.rstrip("]").partition("[")
        return counts[name] <= MOST_NODES or int(position.split(",")[0]) % (counts[name] // MOST_NODES) == 0

    chosen = {node: found for node, found in draws.items() if is_diagnosed(node) and np.ptp(found) > 0}
    return Result(
        seconds, {node: (x.mean(), x.std(), float(array_stats.ess(x))) for node, x in chosen.items()}
    )


def agree(results, others):
    """Every mean is within 0.1 sd, beyond four Monte Carlo standard errors."""
    for node in set.intersection(*(set(result.nodes) for result in (*results, *others))):
        (mean, _, ess), (other_mean, sd, other_ess) = (
            np.mean([r.nodes[node] for r in side], axis=0) for side in (results, others)
        )
        if abs(mean - other_mean) > sd * (
            0.1 + 4 * np.sqrt(1 / (ess * len(results)) + 1 / (other_ess * len(others)))
        ):
            return False
    return True


def median_rate(results):
    return median(result.rate for result in results)


def compare(name, case, n_seeds, peers):
    """Print the case's row, and return our rate over the best right peer's."""
    ours, theirs = [], {peer: [] for peer in peers}
    running = list(peers)
    for seed in range(1, n_seeds + 1):
        ours.append(measure(run_jagsbridge, case, seed))
        for peer in running:
            theirs[peer].append(measure(PEERS[peer], case, seed))
        right = {peer: median_rate(results) for peer, results in theirs.items() if agree(results, ours)}
        # Of the slow peers, only the best needs more seeds.
        best = max(right, key=right.get, default=None)
        running = [peer for peer in peers if peer == best or theirs[peer][0].seconds < SLOW_SECONDS]
    cells = [
        f"{median_rate(results):,.1f}" + ("" if peer in right else " (wrong)")
        for peer, results in theirs.items()
    ]
    # If no peer is right, all count, which can only understate our lead.
    ratio = median_rate(ours) / max(right.values() or map(median_rate, theirs.values()))
    seconds, ess = median(r.seconds for r in ours), median(r.ess for r in ours)
    row = [name, f"{seconds:.3f}", f"{ess:,.0f}", f"{median_rate(ours):,.0f}", *cells, f"{ratio:.2f}"]
    print(f"| {' | '.join(row)} |", flush=True)
    return ratio


def cold_start():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "jagsbridge", "demo"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"cases, or groups ({', '.join(GROUPS)}); default: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    names = set(arguments.cases or GROUPS)
    if unknown := names - {*GROUPS, *(make.__name__ for makers in GROUPS.values() for make in makers)}:
        parser.error(f"no such case or group: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", jb.ConvergenceWarning)
    print(f"Cold start of `jagsbridge demo`: {median(cold_start() for _ in range(3)):.2f} s")
    measure(run_jagsbridge, speed_cases.build(speed_cases.germination), 0)
    for group, makers in GROUPS.items():
        if chosen := [make for make in makers if names & {group, make.__name__}]:
            print(f"\n| Case | Seconds | ESS | jagsbridge | {' | '.join(arguments.peers)} | Ratio |")
            ratios = [
                compare(make.__name__, speed_cases.build(make), arguments.seeds, arguments.peers)
                for make in chosen
            ]
            print(f"Geometric mean ({group}): {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
