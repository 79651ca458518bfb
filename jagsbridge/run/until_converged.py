"""Extend a run until it meets its targets for convergence."""

from functools import partial

import numpy as np

from jagsbridge.engine.resources import Resources
from jagsbridge.errors import ConvergenceWarning, listing, warn
from jagsbridge.model.model import Model
from jagsbridge.posterior.record import Record
from jagsbridge.report.verdict import FEW_SUSPECTS, Judge, judge_of, least_ess, shortfalls
from jagsbridge.run.pipeline import Outcome, extend
from jagsbridge.settings import Targets

# Beyond this many draws per chain, or ten for each effective draw wanted, the run is thinned.
_MOST_DRAWS = 4000
# R-hat splits each chain in two, and needs a few draws in each half.
_FEWEST_DRAWS = 8
# R-hat and ESS work on ranks, and so pass a short approach from far away that would distort the moments.
# A run that had to be extended therefore discards at least this share of its iterations.
_LEAST_BURNIN = 0.2


def run_until(targets: Targets, model: Model, outcome: Outcome, resources: Resources) -> Outcome:
    try:
        while (record := outcome.record) and not record.cut_short and not outcome.error:
            judge = judge_of(record, model)
            if not (misses := _misses(judge, targets)):
                break
            n_iter = _next_stretch(record, _least_ess(judge), targets)
            if n_iter < record.settings.n_thin:
                warn(
                    f"autojags stopped at max_iter ({targets.max_iter:,}) short of R-hat {targets.rhat} and "
                    f"ESS {targets.min_ess}: {listing(misses, 3)}. "
                    "Raise max_iter, or check that the data identify these nodes.",
                    ConvergenceWarning,
                )
                break
            later = record.thinned(record.n_draws // 2, 1)
            # Half the draws can be worth more than all only if the first half had not converged.
            if _least_ess(judge_of(later, model)) > _least_ess(judge):
                record = later
            record = _with_room_for(n_iter, record, targets)
            outcome = extend(model, record, n_iter - n_iter % record.settings.n_thin, resources)
            if outcome.record and not outcome.record.cut_short and not outcome.error:
                outcome = Outcome(_burnt_in(outcome.record))
    except KeyboardInterrupt:
        assert outcome.record is not None
        return Outcome(outcome.record.marked_short("autojags was interrupted before it met its targets."))
    return outcome


def _burnt_in(record: Record) -> Record:
    settings = record.settings
    excess = int(_LEAST_BURNIN * settings.n_iter - settings.n_burnin) // settings.n_thin
    return record.thinned(excess, 1) if excess > 0 else record


def _next_stretch(record: Record, ess: float, targets: Targets) -> int:
    """The iterations that should bring the ESS safely past its target, within limits."""
    settings = record.settings
    growth = np.clip(1.4 * targets.min_ess / max(ess, 1) - 1, 0.5, 4)
    wanted = max(int(growth * (settings.n_iter - settings.n_burnin)), 100 * settings.n_thin)
    return min(wanted, targets.max_iter - settings.n_iter)


def _with_room_for(n_iter: int, record: Record, targets: Targets) -> Record:
    most = max(_MOST_DRAWS, 10 * targets.min_ess // record.settings.n_chains)
    while record.n_draws + n_iter // record.settings.n_thin > most and 2 * record.settings.n_thin <= n_iter:
        record = record.thinned(0, 2)
    return record


def _least_ess(judge: Judge) -> float:
    if judge.kept.posterior.sizes["draw"] < _FEWEST_DRAWS:
        return 0
    return least_ess(judge.suspects(FEW_SUSPECTS))


def _misses(judge: Judge, targets: Targets) -> list[str]:
    """The other nodes are checked only once the likeliest to fail have passed."""
    if judge.kept.posterior.sizes["draw"] < _FEWEST_DRAWS:
        return ["too few draws to judge"]
    missing_in = partial(shortfalls, rhat=targets.rhat, ess=targets.min_ess, tails=True)
    return missing_in(judge.suspects(FEW_SUSPECTS)) or missing_in(judge.thorough())
