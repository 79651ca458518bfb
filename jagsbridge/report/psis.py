"""ArviZ's Pareto-smoothed importance sampling for many terms: equal ones once, and the rest on all cores."""

from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.engine import workers
from jagsbridge.engine.tasks import Lost, Tasks

# Fewer are done before a worker has imported ArviZ.
_NUMBERS_WORTH_WORKERS = 20_000_000
_NUMBERS_PER_TASK = 500_000
_TERMS_FOR_EFFICIENCY = 30


class LeftOut(NamedTuple):
    """Each has the terms as its first axis."""

    elpd: FloatArray
    p: FloatArray
    pareto_k: FloatArray
    log_weights: FloatArray


def log_mean_exp(terms: FloatArray) -> FloatArray:
    """For each term of (term, chain, draw). SciPy's logsumexp takes several times as long."""
    peak = terms.max(axis=(1, 2), keepdims=True)
    return np.asarray(np.log(np.exp(terms - peak).mean(axis=(1, 2))) + peak[:, 0, 0])


def untied(terms: FloatArray) -> FloatArray:
    # ArviZ refuses ties among the largest weights, which discrete parents and constant terms give.
    # Noise this small breaks them and changes no figure.
    return terms + 1e-10 * np.random.default_rng(0).random(terms.shape[1:])


def relative_efficiency(terms: FloatArray) -> float:
    """ArviZ would judge the chains by every kept node, which may be thousands or none that matter."""
    from arviz_stats.base import array_stats

    some = untied(terms[:: -(-len(terms) // _TERMS_FOR_EFFICIENCY)])
    return float(np.median(array_stats.ess(some, method="mean", relative=True)))


def _leave_out(terms: FloatArray, efficiency: float) -> LeftOut:
    """elpd = log sum(weight * likelihood). ArviZ's `loo` spends half its time on such sums, term by term."""
    from arviz_stats.base import array_stats

    terms = untied(terms)
    log_weights, pareto_k = array_stats.psislw(terms, r_eff=efficiency, axis=[1, 2])
    elpd = log_mean_exp(terms + log_weights) + np.log(terms[0].size)
    return LeftOut(elpd, log_mean_exp(terms) - elpd, pareto_k, log_weights)


def leave_out(terms: FloatArray) -> LeftOut:
    """PSIS-LOO for each log-likelihood of (term, chain, draw)."""
    hashes = [hash(term.tobytes()) for term in terms]
    _, distinct, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    size, efficiency = len(distinct) * terms[0].size, relative_efficiency(terms)
    pieces = np.array_split(distinct, np.clip(size // _NUMBERS_PER_TASK, 1, len(distinct)))
    cores = workers.usable_cores() if size > _NUMBERS_WORTH_WORKERS else 1
    done = {}
    if cores > 1 and workers.can_start_workers():
        with closing(Tasks()) as tasks:
            calls = (partial(_leave_out, terms[piece], efficiency) for piece in pieces)
            done = {at: found for at, found in tasks.map(calls, cores) if not isinstance(found, Lost)}
    results = (done.pop(at, None) or _leave_out(terms[piece], efficiency) for at, piece in enumerate(pieces))
    joined = [np.concatenate(parts) for parts in zip(*results, strict=True)]
    return LeftOut(*(found[copy_of] for found in joined))
