"""Extend a run until it meets its targets for convergence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jagsbridge.engine.runner import Resources
from jagsbridge.errors import ConvergenceWarning, listing, warn
from jagsbridge.fit import Fit
from jagsbridge.report.summary import shortfalls
from jagsbridge.settings import whole_number

# Beyond this many draws per chain, or ten for each effective draw wanted, the run is thinned.
_MOST_DRAWS = 4000
_SUSPECTS = 20


@dataclass(frozen=True)
class Targets:
    rhat: float
    min_ess: int
    max_iter: int


def read_targets(rhat: Any, min_ess: Any, max_iter: Any) -> Targets:
    if not isinstance(rhat, int | float) or not rhat > 1:
        raise ValueError(f"rhat must be above 1, such as 1.01; it is {rhat!r}.")
    return Targets(rhat, whole_number("min_ess", min_ess, 1), whole_number("max_iter", max_iter, 8))


def run_until(fit: Fit, targets: Targets, resources: Resources) -> Fit:
    most_draws = max(_MOST_DRAWS, 10 * targets.min_ess // fit.settings.n_chains)
    while not fit.cut_short:
        later = _thinned(fit, fit._record.n_draws // 2, 1)
        # Half the draws can be worth more than all only if the first half had not converged.
        fit = later if _least_ess(later) > _least_ess(fit) and _misses(fit, targets) else fit
        if not (misses := _misses(fit, targets)):
            break
        growth = np.clip(1.2 * targets.min_ess / max(_least_ess(fit), 1) - 1, 0.5, 4)
        settings = fit.settings
        n_iter = min(
            max(int(growth * (settings.n_iter - settings.n_burnin)), 100), targets.max_iter - settings.n_iter
        )
        while fit._record.n_draws + n_iter // fit.settings.n_thin > most_draws:
            fit = _thinned(fit, 0, 2)
        if n_iter < fit.settings.n_thin:
            warn(
                f"autojags stopped at max_iter ({targets.max_iter:,}) short of R-hat {targets.rhat} and ESS {targets.min_ess}: "
                f"{listing(misses, 3)}. Raise max_iter, or check that the data identify these nodes.",
                ConvergenceWarning,
            )
            break
        try:
            fit = fit._extended(n_iter - n_iter % fit.settings.n_thin, resources, judge=False)
        except KeyboardInterrupt:
            warn(
                "autojags was interrupted before it met its targets. These are the draws so far.",
                ConvergenceWarning,
            )
            break
    return fit


def _thinned(fit: Fit, start: int, step: int) -> Fit:
    return Fit(fit._record.thinned(start, step), fit._model)


def _least_ess(fit: Fit) -> float:
    table = fit._summary.diagnostics(fit._summary.suspects(_SUSPECTS))
    return float(np.nan_to_num(table[["ess_bulk", "ess_tail"]].min(axis=None)))


def _misses(fit: Fit, targets: Targets) -> list[str]:
    """Every node is checked only once the likeliest to fail have passed."""
    summary = fit._summary
    if fit._record.n_draws < 4:
        return ["too few draws to judge"]
    for nodes in (summary.suspects(_SUSPECTS), summary.nodes):
        if misses := shortfalls(summary.diagnostics(nodes), targets.rhat, targets.min_ess, tails=True):
            return misses
    return []
