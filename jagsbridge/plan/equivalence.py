"""Whether two models have one posterior, judged by their densities at some points."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.model.graph import Graph
from jagsbridge.plan.plan import ConditionalDraw, Rewrite

# An error this small in a log density is far below what any run could show.
_NEGLIGIBLE = 1e-5
# Of a sum of many terms.
_RELATIVE_ERROR = 1e-10
# A density that is this far below the best on the log scale underflows, so it may as well be 0.
_UNDERFLOW = 700
# Out there, a probability or a mean may have only a few digits left.
_REMOTE_ERROR = 1e-4
_ROUNDING_TRIALS = 4
_ROUNDING_MARGIN = 4


def translated(
    point: Values,
    rewritten: Graph,
    original: Graph,
    conditional_draws: Sequence[ConditionalDraw],
    rng: Generator,
) -> tuple[Values, FloatArray]:
    """Return the original's parameters at points of a rewritten model, and the log probability of draws."""
    names = original.parameter_cells.keys() & rewritten.known.keys()
    computed = rewritten.complete(point, names)
    values = {name: np.fmax(computed[name], original.known[name]) for name in names}
    log_probability = np.zeros(1)
    for conditional_draw in conditional_draws:
        values, own = conditional_draw.draw(values, rng, with_log_probability=True)
        log_probability = log_probability + own
    return values, log_probability


def rounding_error(graph: Graph, compute: Callable[[Graph], FloatArray]) -> FloatArray:
    """Estimate how far rounding can move a result, by computing it again with random rounding errors.

    So a tolerance needs no knowledge of the data's units, nor of what cancels.
    """
    exact = compute(graph)
    rounded = replace(graph, rounding=np.random.default_rng(0))
    error = np.zeros(exact.shape)
    for _ in range(_ROUNDING_TRIALS):
        other = compute(rounded)
        with np.errstate(all="ignore"):
            change = np.nan_to_num(np.abs(other - exact), nan=np.inf, posinf=np.inf)
        error = np.maximum(error, np.where(other == exact, 0, change))
    return _ROUNDING_MARGIN * error


def is_constant(differences: FloatArray, tolerances: FloatArray) -> bool:
    """Whether one number lies within the tolerance of every difference."""
    lowest, highest = differences - tolerances, differences + tolerances
    return bool(lowest.max(initial=-np.inf) <= highest.min(initial=np.inf))


def discrepancy(original: Graph, rewritten: Graph, point: Values, rewrites: Sequence[Rewrite]) -> str:
    """Say how the models differ at the rewritten one's points; return an empty string if they do not.

    They must rule out the same points. Elsewhere, with the recovered parameters z drawn from q,
    log p(y, theta, z) - log q(z | y, theta) - log p_new(y, theta) must be one constant, once any
    Jacobian is counted. With nothing to recover, that holds for the likelihood and the prior separately.
    """
    conditional_draws = [
        rewrite.conditional_draw for rewrite in reversed(rewrites) if rewrite.conditional_draw
    ]
    back, log_probability = translated(
        point, rewritten, original, conditional_draws, np.random.default_rng(0)
    )
    before, after = np.broadcast_arrays(original.log_densities(back), rewritten.log_densities(point))
    jacobians = [rewrite.log_jacobian for rewrite in rewrites if rewrite.log_jacobian]
    both = rewritten.complete(point, original.parameter_cells) | back if jacobians else back
    log_jacobian = sum(jacobian(both) for jacobian in jacobians)
    corrected = np.stack([before[0] - log_probability, before[1] + log_jacobian])
    before = np.where(np.isfinite(before), corrected, before)
    keeps_deviance = not conditional_draws
    if not _discrepancy(before, after, np.zeros(before.shape), keeps_deviance):
        return ""
    errors = rounding_error(original, lambda graph: graph.log_densities(back))
    errors = errors + rounding_error(rewritten, lambda graph: graph.log_densities(point))
    return _discrepancy(before, after, errors, keeps_deviance)


def _discrepancy(before: FloatArray, after: FloatArray, errors: FloatArray, keeps_deviance: bool) -> str:
    """Say how two arrays of log-likelihoods and log priors, as (2, points), differ beyond a constant."""
    totals = np.array([before.sum(axis=0), after.sum(axis=0)])
    is_possible = np.isfinite(totals)
    is_telling = np.isfinite(errors).all(axis=0)
    # Far out, either form of a likelihood may overflow first.
    is_remote = (totals <= totals.max(axis=1, keepdims=True) - _UNDERFLOW).all(axis=0)
    is_overflow = is_remote & np.isfinite(before[1]) & np.isfinite(after[1])
    if ((is_possible[0] != is_possible[1]) & is_telling & ~is_overflow).any():
        return "one allows values that the other rules out"
    used = is_possible.all(axis=0) & is_telling
    before = before[:, used]
    after = after[:, used]
    errors = errors[:, used]
    differences = before - after
    relative = np.where(is_remote[used], _REMOTE_ERROR, _RELATIVE_ERROR)
    tolerances = _NEGLIGIBLE + relative * (np.abs(before) + np.abs(after)) + errors
    if not keeps_deviance:
        is_same = is_constant(differences.sum(axis=0), tolerances.sum(axis=0))
        return "" if is_same else "their densities differ"
    for part, label in enumerate(("likelihoods", "priors")):
        if not is_constant(differences[part], tolerances[part]):
            return f"their {label} differ"
    return ""
