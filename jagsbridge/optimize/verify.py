"""The proof, before any sampling, that a rewritten model has the original's posterior."""

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.model.graph import Graph
from jagsbridge.model.plan import translated
from jagsbridge.optimize.draft import Version

N_PROBES = 3
_TOLERANCE = 1e-9


def with_probes(graph: Graph, point: Values, rng: Generator) -> Values:
    """The chains' starts, followed by points near them at which to compare densities."""
    fixed = {
        b.name for b in graph.blocks if b.is_random and (b.distribution.discrete or b.distribution.degenerate)
    }
    fixed |= {block.name for block in graph.observed}
    limited = {
        block.name
        for block in graph.parameters
        if block.distribution.rank == 2 or block.distribution.open_ends
    }
    extended = {}
    for name, values in point.items():
        probes = values[np.arange(N_PROBES) % len(values)]
        if name not in fixed:
            # A slight monotone shrinking keeps cells in order, and proportions and matrices valid.
            cells, noise = graph.parameter_cells[name], 0.002 * rng.random((3, N_PROBES, 1))
            x, is_free = probes[:, cells], name not in limited
            probes[:, cells] = x * (1 - noise[0] - is_free * noise[1] * np.tanh(x) ** 2) + is_free * noise[
                2
            ] * (x == 0)
        extended[name] = np.concatenate([values, probes])
    return extended


def is_equivalent(original: Graph, version: Version) -> bool:
    """The log-likelihoods differ by one constant at every point, and so do the log priors."""
    probes = {name: values[-N_PROBES:] for name, values in version.point.items()}
    before, after = _densities(original, version.graph, probes)
    if not np.isfinite(before).all():
        # A probe crossed a constraint. The starts cross none, but may lie far out, where rounding is worse.
        before, after = _densities(original, version.graph, version.point)
        valid = np.isfinite(before).all(axis=0)
        before, after = before[:, valid], after[:, valid]
    if len(np.unique(before.sum(axis=0))) < 2:
        return False
    if not version.keeps_deviance:
        before, after = before.sum(axis=0, keepdims=True), after.sum(axis=0, keepdims=True)
    scale = np.abs(before).max(axis=1) + np.abs(after).max(axis=1) + 1
    return bool(np.isfinite(after).all() and (np.ptp(before - after, axis=1) <= _TOLERANCE * scale).all())


def _densities(original: Graph, rewritten: Graph, point: Values) -> tuple[FloatArray, FloatArray]:
    """For each model, the log-likelihood and the log prior at each draw."""
    size = len(next(iter(point.values())))
    before, after = (
        np.array(
            [np.broadcast_to(density(values), size) for density in (graph.log_likelihood, graph.log_prior)]
        )
        for graph, values in ((original, translated(point, rewritten, original)), (rewritten, point))
    )
    return before, after
