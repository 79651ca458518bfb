"""What each pass of the optimiser gains on other people's models, found by switching it off."""

from contextlib import ExitStack
from functools import partial, wraps
from statistics import geometric_mean
from unittest.mock import patch

from benchmarks.published import chosen_cases, parser_of_models, rates
from benchmarks.speed import measure
from benchmarks.speed_peers import run_jagsbridge
from jagsbridge.optimize import sequence

PASSES = [
    "integrate_censored",
    "integrate_thinned",
    "integrate_conjugate_effects",
    "sum_out",
    "merge_vectors",
    "compress_normals",
    "integrate_normal_effects",
    "split_vector_effects",
    "centre_effects",
    "standardise_effects",
    "break_sticks",
    "whiten",
    "collect_factors",
    "vectorise",
    "restate_predictors",
    "prune",
    "rescale",
    "skip_tuning",
]
WORTHWHILE = 1.5


def rate_of(case, seeds):
    """The geometric mean of the least and the median ESS per second, which is steadier than the least."""
    tool = partial(run_jagsbridge, inits=case.inits or None)
    return geometric_mean(rates([measure(tool, case, seed) for seed in seeds]))


def rate_and_passes(case, seeds):
    """The rate with every pass on, and the names of those that changed what JAGS ran."""
    applied = set()

    def watched(rewrite):
        @wraps(rewrite)
        def run(plan, *arguments):
            new = rewrite(plan, *arguments)
            if new.graph is not plan.graph or new.untuned != plan.untuned:
                applied.add(rewrite.__name__)
            return new

        return run

    with ExitStack() as stack:
        for name in PASSES:
            stack.enter_context(patch.object(sequence, name, watched(getattr(sequence, name))))
        return rate_of(case, seeds), applied


def rate_without(name, case, seeds):
    with patch.object(sequence, name, lambda plan, *_: plan):
        return rate_of(case, seeds)


def main():
    parser = parser_of_models(__doc__)
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=PASSES)
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    gains = {name: [] for name in options.passes}
    for model, case in chosen_cases(options):
        rate, applied = rate_and_passes(case, seeds)
        for name in (name for name in gains if name in applied):
            gains[name].append(rate / rate_without(name, case, seeds))
            print(f"{model} {name} {gains[name][-1]:.2f}", flush=True)
    print(f"\n| Pass | Models | Gains of {WORTHWHILE} or more | Geometric mean | Range |")
    for name, found in gains.items():
        if found:
            n_worthwhile = sum(gain >= WORTHWHILE for gain in found)
            figures = f"{geometric_mean(found):.2f} | {min(found):.2f} to {max(found):.2f}"
            print(f"| {name} | {len(found)} | {n_worthwhile} | {figures} |")


if __name__ == "__main__":
    main()
