"""Sample coefficients in coordinates where they are nearly independent, with exactly transformed priors.

The user's nodes stay in the model, as linear functions of the new ones.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Deterministic, Expression, Name, Stochastic, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Block
from jagsbridge.optimize.coefficients import Coefficients, Prior
from jagsbridge.optimize.curvature import Curvature, dense, solve
from jagsbridge.optimize.draft import Draft, Version, enlargement
from jagsbridge.structure.linear import Affine, Term

# Group effects absorb the coefficients wholly once the data outweigh their prior by this much.
_FULL_CENTRING = 0.3
# Below this variance inflation, the coordinates are good as they are.
_INFLATION = 1.5
# Slanted coordinates run into a bound that cuts the posterior, which only strong correlation makes up for.
_INFLATION_AT_A_BOUND = 10


def decorrelate(
    version: Version, coefficients: Coefficients, curvature: Curvature, chosen: frozenset[str], rng: Generator
) -> Version:
    """Starting values that were `chosen` for the user move near the mode; the user's own are kept."""
    priors, is_global, basis = coefficients.global_priors, coefficients.is_global, curvature.basis
    top, low = np.flatnonzero(is_global), np.flatnonzero(~is_global)
    total = curvature.likelihood + curvature.prior
    conditional = precision = dense(total[top][:, top])
    nodes = [(p.block.name, int(cell)) for p in priors for cell in p.block.target.ravel()]
    shifts = np.zeros((len(low), len(top)))
    if len(low):
        shifts = _absorbed(curvature, top, low)
        cross = shifts.T @ dense(total[low][:, top])
        precision = precision - cross - cross.T + shifts.T @ (total[low][:, low] @ shifts)
    root, shifts = np.linalg.cholesky(precision).T @ basis, shifts @ basis
    # SciPy's triangular solver would leave a thread spinning, which takes a core from the chains.
    unit = np.linalg.inv(root)
    variances, mode = np.square(unit).sum(axis=1), curvature.mode[top]
    is_cut = _bound_is_near(version, priors, mode, np.sqrt(variances))
    if is_cut and (variances * (basis * (conditional @ basis)).sum(axis=0)).max() < _INFLATION_AT_A_BOUND:
        return version
    # For outcomes that we cannot fit, the mode is only a guess.
    if all(prior.block.name in chosen for prior in coefficients.priors) and not coefficients.other_predictors:
        n_chains = len(version.point[priors[0].block.name])
        draft = Draft(_moved(version, priors, mode + 1.5 * rng.normal(size=(n_chains, len(top))) @ unit.T))
    else:
        draft = Draft(version)
    if shifts.any():
        _centre(draft, coefficients, nodes, shifts)
    is_correlated = (variances * np.square(root).sum(axis=0)).max() > _INFLATION
    can_rotate = len(top) > 1 and all(prior.is_fixed_normal for prior in priors)
    if can_rotate and (is_correlated or coefficients.is_whole_story):
        _rotate(draft, priors, root, mode)
    elif is_correlated:
        _shear(draft, priors, nodes, root)
    return draft.finish() if draft.notes else version


def _absorbed(curvature: Curvature, top: IntArray, low: IntArray) -> FloatArray:
    """How much of each global coefficient each group effect takes in."""
    own, prior = curvature.likelihood[low][:, low], curvature.prior.diagonal()[low]
    information = own.diagonal()
    # Absorbed wholly, group-level coefficients leave the likelihood, and become cheap and conjugate.
    if (
        np.isclose(abs(own).sum(), information.sum())
        and np.median(information / (information + prior)) > _FULL_CENTRING
    ):
        return (
            dense(curvature.likelihood[low][:, top]) / np.where(information > 0, information, np.inf)[:, None]
        )
    total = curvature.likelihood + curvature.prior
    return solve(total[low][:, low], dense(total[low][:, top]))


def _in_columns(point: Mapping[str, FloatArray], priors: list[Prior]) -> FloatArray:
    """The priors' cells at each draw, side by side."""
    return np.hstack([point[prior.block.name][:, prior.block.target.ravel()] for prior in priors])


def _bound_is_near(version: Version, priors: list[Prior], mode: FloatArray, sds: FloatArray) -> bool:
    low, high = _in_columns(version.graph.bounds({}), priors)
    return bool((np.minimum(mode - low, high - mode) < 2 * sds).any())


def _moved(version: Version, priors: list[Prior], drawn: FloatArray) -> Version:
    """With the global coefficients starting at `drawn`, in the chains for which the model allows that."""
    blocks, moved = [prior.block for prior in priors], dict(version.point)
    pieces = np.split(drawn, np.cumsum([block.target.size for block in blocks])[:-1], axis=1)
    for block, piece in zip(blocks, pieces, strict=True):
        moved[block.name] = moved[block.name].copy()
        moved[block.name][:, block.target.ravel()] = piece
    return version.starting_at(moved)


def _combination(nodes: list[tuple[str, int]], weights: FloatArray) -> Affine:
    used = (pair for pair in zip(nodes, weights.T, strict=True) if pair[1].any())
    return Affine(
        np.zeros(len(weights)),
        tuple(Term(name, np.full(len(weights), cell), column) for (name, cell), column in used),
    )


def _shift(draft: Draft, block: Block, shift: Affine) -> None:
    """Sample the block's nodes plus `shift`. A location family's prior moves along with them."""
    relation, name = block.stochastic, draft.fresh(f"{block.name}.centred")
    shifted, by = Name(name, (draft.counter,)), draft.sum_of(shift)

    def placed(expression: Expression, moves: bool = True) -> Expression:
        if not moves:
            return draft.borrowed(block, expression)
        known = np.broadcast_to(draft.graph.scope(block).value(expression)[0], block.size)
        if np.isfinite(known).all():
            return draft.sum_of(replace(shift, offset=known))
        return call("+", draft.borrowed(block, expression), by)

    arguments = tuple(
        placed(part, at in block.distribution.locations) for at, part in enumerate(relation.arguments)
    )
    lower, upper = (bound and placed(bound) for bound in (relation.lower, relation.upper))
    letter = "T" if lower or upper else ""
    prior = replace(
        relation, target=shifted, arguments=arguments, lower=lower, upper=upper, bounds_letter=letter
    )
    draft.remove(block)
    draft.add(
        block.size, prior, Deterministic(draft.cell(block.name, block.target[:, 0]), call("-", shifted, by))
    )

    def shifted_draws(point: Values) -> FloatArray:
        moves = (point[term.name][:, term.cells] * term.weights for term in shift.terms)
        return point[block.name][:, block.target[:, 0]] + sum(moves)

    draft.new_parameters[name] = shifted_draws


def _centre(
    draft: Draft, coefficients: Coefficients, nodes: list[tuple[str, int]], shifts: FloatArray
) -> None:
    blocks = [prior.block for prior in coefficients.priors if prior.block.name in coefficients.grouped]
    for block, rows in zip(
        blocks, np.split(shifts, np.cumsum([block.size for block in blocks])[:-1]), strict=True
    ):
        if (shift := _combination(nodes, rows)).terms:
            _shift(draft, block, shift)
            absorbed = list(dict.fromkeys(term.name for term in shift.terms))
            draft.notes.append(f"Centred {block.name} hierarchically, on {listing(absorbed, 8)}.")


def _rotate(draft: Draft, priors: list[Prior], root: FloatArray, mode: FloatArray) -> None:
    """Under normal priors, one rotation makes both the prior and the likelihood's curvature diagonal."""
    prior_root, prior_offset, start = np.zeros_like(root), np.zeros(len(root)), 0
    for prior in priors:
        rows, scale = slice(start, start := start + len(prior.precision)), np.sqrt(prior.precision)
        is_joint = prior.block.distribution.rank
        prior_root[rows, rows] = (
            np.transpose([t.weights for t in prior.deviation.terms]) if is_joint else np.diag(scale)
        )
        prior_offset[rows] = scale * prior.deviation.offset
    unit = np.linalg.inv(root)
    directions, strengths, rotation = np.linalg.svd(prior_root @ unit)
    # A prior that is vague enough rounds to none at all, which JAGS does not take.
    strengths = np.maximum(strengths, 1e-100)
    forward, backward, name = rotation @ root, unit @ rotation.T, draft.fresh("whitened")
    arguments = (
        draft.numbers(f"{name}.mean", -directions.T @ (prior_root @ mode + prior_offset) / strengths),
        draft.numbers(f"{name}.precision", strengths**2),
    )
    draft.add(len(root), Stochastic(Name(name, (draft.counter,)), "dnorm", arguments))
    draft.new_parameters[name] = lambda point: (_in_columns(point, priors) - mode) @ forward.T
    factors = enlargement(np.abs(backward).max(axis=1))
    start = 0
    for block in (prior.block for prior in priors):
        rows = slice(start, start := start + block.target.size)
        weights = draft.table(f"{block.name}.rotation", backward[rows] * factors[rows, None])
        move = call("inprod", Name(weights, (draft.counter, None)), Name(name))
        if (factors[rows] > 1).any():
            move = call("/", move, draft.numbers(f"{block.name}.divisor", factors[rows]))
        value = call("+", draft.numbers(f"{block.name}.mode", mode[rows]), move)
        draft.remove(block)
        draft.add(block.target.size, Deterministic(draft.cell(block.name, block.target.ravel()), value))
    draft.notes.append(f"Whitened {_names(priors)}: they are sampled along uncorrelated directions.")


def _shear(draft: Draft, priors: list[Prior], nodes: list[tuple[str, int]], root: FloatArray) -> None:
    """Under other priors, each coefficient is shifted by the later ones, as an intercept is by centring."""
    shifts, start = root / root.diagonal()[:, None] - np.eye(len(root)), 0
    for block in (prior.block for prior in priors):
        for instance in range(0 if block.distribution.rank else block.size):
            row = shifts[start + instance, None]
            if (shift := _combination(nodes, row)).terms:
                _shift(draft, block.take(np.array([instance])), shift)
        start += block.target.size
    draft.notes.append(f"Centred {_names(priors)} on one another, with their priors shifted to match.")


def _names(priors: list[Prior]) -> str:
    return listing(list(dict.fromkeys(prior.block.name for prior in priors)), 8)
