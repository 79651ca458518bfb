"""Extend a run until it meets its targets for convergence."""

from functools import partial

import numpy as np

from jagsbridge.engine.resources import Resources
from jagsbridge.errors import ConvergenceWarning, either, listing, option, warn
from jagsbridge.model.model import Model
from jagsbridge.posterior.record import Record
from jagsbridge.report.diagnostics import FEWEST_DRAWS
from jagsbridge.report.verdict import FEW_SUSPECTS, Convergence, convergence_of, shortfalls
from jagsbridge.run.pipeline import extend
from jagsbridge.settings import Targets

# Beyond this many draws per chain, or ten for each effective draw wanted, the run is thinned.
_MOST_DRAWS = 4000
_LEAST_FURTHER_DRAWS = 100
# An extension aims this far past the target, and grows the run by no less and no more than these shares.
_MARGIN = 1.4
_LEAST_GROWTH = 0.5
_MOST_GROWTH = 4
# R-hat and ESS work on ranks, and so pass a short approach from far away that would distort the moments.
# A run that had to be extended therefore discards at least this share of its iterations.
_LEAST_BURNIN = 0.2
# Chains that do cross between modes, or along a ridge, raise their ESS by this factor in an extension.
_LEAST_PROGRESS = 1.4


def extend_until(targets: Targets, record: Record, model: Model, resources: Resources) -> Record:
    """Go on from an earlier fit as `sample_until` does, even if the fit was cut short."""
    if record.cut_short:
        record, _ = extend(record, model, _LEAST_FURTHER_DRAWS * record.settings.n_thin, resources)
    return sample_until(targets, record, model, resources)


def sample_until(targets: Targets, record: Record, model: Model, resources: Resources) -> Record:
    """Extend a run until it meets the targets, reaches `max_iter`, stalls or is interrupted."""
    # The least ESS at the last look, if the chains then had a fault that iterations do not mend.
    stalled_ess = 0.0
    try:
        while not record.cut_short:
            convergence = convergence_of(record, model)
            if not (misses := _misses(convergence, targets)):
                if convergence.reasons:
                    warn(convergence.warning(), ConvergenceWarning)
                break
            ess = convergence.least_ess()
            n_iter = _further_iterations(record, ess, targets)
            if n_iter < record.settings.n_thin:
                _warn_of_stop(f"at {option('max_iter')} ({targets.max_iter:,})", misses, convergence, targets)
                break
            if convergence.is_incurable and ess < _LEAST_PROGRESS * stalled_ess:
                _warn_of_stop(f"after {record.settings.n_iter:,} iterations,", misses, convergence, targets)
                break
            stalled_ess = ess if convergence.is_incurable else 0
            later = record.thinned(record.n_draws // 2, 1)
            # Half the draws can be worth more than all only if the first half had not converged.
            is_better = convergence_of(later, model).least_ess() > ess
            thinned = _with_room_for(n_iter, later if is_better else record, targets)
            record, _ = extend(thinned, model, n_iter - n_iter % thinned.settings.n_thin, resources)
            record = record if record.cut_short else _burnt_in(record)
    except KeyboardInterrupt:
        record = record.marked_short("the run was interrupted before it met its targets.")
    return record


def _warn_of_stop(where: str, misses: list[str], convergence: Convergence, targets: Targets) -> None:
    advice = convergence.advice(f"Raise {option('max_iter')}, or check that the data identify these nodes.")
    warn(
        f"{either('autojags', '--auto')} stopped {where} short of R-hat {targets.rhat} and ESS "
        f"{targets.min_ess}: {listing(misses, 3)}. "
        f"{' '.join([*convergence.reasons, convergence.mirror_images() or advice])}",
        ConvergenceWarning,
    )


def _burnt_in(record: Record) -> Record:
    """Return the record with at least the share _LEAST_BURNIN of its iterations discarded."""
    settings = record.settings
    excess = int(_LEAST_BURNIN * settings.n_iter - settings.n_burnin) // settings.n_thin
    return record.thinned(excess, 1) if excess > 0 else record


def _further_iterations(record: Record, ess: float, targets: Targets) -> int:
    """Return how many more iterations should bring the ESS safely past its target, within limits."""
    settings = record.settings
    growth = np.clip(_MARGIN * targets.min_ess / max(ess, 1) - 1, _LEAST_GROWTH, _MOST_GROWTH)
    wanted = max(int(growth * (settings.n_iter - settings.n_burnin)), _LEAST_FURTHER_DRAWS * settings.n_thin)
    return min(wanted, targets.max_iter - settings.n_iter)


def _with_room_for(n_iter: int, record: Record, targets: Targets) -> Record:
    """Return the record, thinned so that `n_iter` more iterations do not give too many draws."""
    most = max(_MOST_DRAWS, 10 * targets.min_ess // record.settings.n_chains)
    while record.n_draws + n_iter // record.settings.n_thin > most and 2 * record.settings.n_thin <= n_iter:
        record = record.thinned(0, 2)
    return record


def _misses(convergence: Convergence, targets: Targets) -> list[str]:
    """Describe the nodes that miss the targets. All are checked only once the suspects have passed."""
    if convergence.monitored.posterior.sizes["draw"] < FEWEST_DRAWS:
        return ["too few draws to judge"]
    missing_in = partial(shortfalls, rhat=targets.rhat, ess=targets.min_ess, tails=True)
    return missing_in(convergence.worst_mixed(FEW_SUSPECTS)) or missing_in(convergence.thorough())
