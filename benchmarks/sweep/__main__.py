"""Runs the sweep, and exits with status 1 if a case fails or the whole of it misses a sampler.

python -m benchmarks.sweep ["PART OF A NAME" ...] [--way WAY] [--seed N] [--jobs N] [--list]
"""

import argparse
import sys
from collections import Counter
from functools import partial

from loky import ProcessPoolExecutor

from benchmarks.sweep.crosses import CROSSES
from benchmarks.sweep.edges import EDGES
from benchmarks.sweep.judge import ALLOWED, WAYS, judge
from benchmarks.sweep.structures import STRUCTURES


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep")
    parser.add_argument("parts", nargs="*", help="run only the cases whose names hold all of these")
    parser.add_argument("--way", choices=WAYS, help="by default, both")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="cases to run at once")
    parser.add_argument("--list", action="store_true", help="only print the names")
    options = parser.parse_args()
    cases = [
        case for case in STRUCTURES + CROSSES + EDGES if all(part in case.name for part in options.parts)
    ]
    if not cases:
        parser.error("no case has such a name")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    verdicts, ways = [], [options.way] if options.way else list(WAYS)
    # The cases fill the cores, so threads in BLAS would only contend.
    with ProcessPoolExecutor(options.jobs, env={"OMP_NUM_THREADS": "1"}) as pool:
        for own in pool.map(partial(judge, ways=ways, seed=options.seed), cases):
            verdicts += own
            for verdict in own:
                if verdict.faults:
                    print(verdict, flush=True)

    fits = Counter(name for verdict in verdicts for name in verdict.samplers)
    failed = [verdict for verdict in verdicts if verdict.faults]
    failures = Counter(name for verdict in failed for name in verdict.samplers)
    print(f"\n{'Sampler':28}{'Fits':>6}{'Failed':>8}")
    for name in sorted({*ALLOWED, *fits}):
        print(f"{name:28}{fits[name]:6}{failures[name]:8}")
    n_refused = sum(verdict.is_refused for verdict in verdicts)
    print(f"{len(cases)} cases, {len(verdicts)} fits: {len(failed)} failed, {n_refused} rightly refused.")
    unreached = [] if options.parts or options.way else [name for name in ALLOWED if not fits[name]]
    if unreached:
        print("Never reached:", ", ".join(unreached))
    return int(bool(failed or unreached))


if __name__ == "__main__":
    sys.exit(main())
