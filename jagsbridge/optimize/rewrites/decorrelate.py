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
from jagsbridge.model.evaluate import Plate
from jagsbridge.optimize.coefficients import Coefficients, NormalPrior, with_columns
from jagsbridge.optimize.curvature import Curvature, dense, solve
from jagsbridge.optimize.draft import Draft, enlargement
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.linear import Affine, Term

# Group effects absorb the coefficients wholly once the data outweigh their prior by this much.
_FULL_CENTRING = 0.3
# Below this variance inflation, the coordinates are good as they are.
INFLATION = 1.5
# Slanted coordinates run into a bound that cuts the posterior, which only strong correlation makes up for.
_INFLATION_AT_A_BOUND = 10
# In posterior sds: how far apart the chains start, and how near a bound must be to cut the posterior.
_SCATTER, NEAR = 1.5, 2


def decorrelate(plan: Plan, coefficients: Coefficients, curvature: Curvature, rng: Generator) -> Plan:
    """Group effects u become u + S b, for the global coefficients b, which are then rotated or sheared.

    With the curvature H in blocks, b given u + S b has the precision H_bb - S'H_ub - H_bu S + S'H_uu S,
    which is root' root. Starts that were chosen for the user move near the mode.
    """
    priors, is_global, basis = coefficients.global_priors, coefficients.is_global, curvature.basis
    top, low = np.flatnonzero(is_global), np.flatnonzero(~is_global)
    total = curvature.likelihood + curvature.prior
    conditional = precision = dense(total[top][:, top])
    nodes = [(p.plate.name, int(cell)) for p in priors for cell in p.plate.target.ravel()]
    shifts = np.zeros((len(low), len(top)))
    if len(low):
        shifts = _absorbed(curvature, top, low)
        cross = shifts.T @ dense(total[low][:, top])
        precision = precision - cross - cross.T + shifts.T @ (total[low][:, low] @ shifts)
    root, shifts = np.linalg.cholesky(precision).T @ basis, shifts @ basis
    # SciPy's triangular solver would leave a thread spinning, which takes a core from the chains.
    unit = np.linalg.inv(root)
    variances, mode = np.square(unit).sum(axis=1), curvature.mode[top]
    is_cut = _bound_is_near(plan, priors, mode, np.sqrt(variances))
    if is_cut and (variances * (basis * (conditional @ basis)).sum(axis=0)).max() < _INFLATION_AT_A_BOUND:
        return plan
    # For outcomes that we cannot fit, the mode is only a guess.
    is_ours = all(prior.plate.name in plan.starts.chosen for prior in coefficients.priors)
    moved = plan
    if is_ours and not coefficients.other_predictors:
        noise = rng.normal(size=(len(plan.starts.chains), len(top)))
        moved = _moved(plan, priors, mode + _SCATTER * noise @ unit.T)
    draft = Draft(moved, Kind.DECORRELATE)
    if shifts.any():
        _centre(draft, coefficients, nodes, shifts)
    is_correlated = (variances * np.square(root).sum(axis=0)).max() > INFLATION
    can_rotate = len(top) > 1 and all(prior.is_fixed_normal for prior in priors)
    if can_rotate and (is_correlated or coefficients.is_exhaustive):
        _rotate(draft, priors, root, mode)
    elif is_correlated:
        _shear(draft, priors, nodes, root)
    new = draft.finish()
    return plan if new is moved else new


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


def _in_columns(point: Mapping[str, FloatArray], priors: list[NormalPrior]) -> FloatArray:
    """The priors' cells at each draw, side by side."""
    return np.hstack([point[prior.plate.name][:, prior.plate.target.ravel()] for prior in priors])


def _bound_is_near(plan: Plan, priors: list[NormalPrior], mode: FloatArray, sds: FloatArray) -> bool:
    low, high = _in_columns(plan.graph.bounds({}), priors)
    return bool((np.minimum(mode - low, high - mode) < NEAR * sds).any())


def _moved(plan: Plan, priors: list[NormalPrior], drawn: FloatArray) -> Plan:
    """With the global coefficients starting at `drawn`, in the chains for which the model allows that."""
    moved = {name: values.copy() for name, values in plan.start_point.items()}
    for prior, columns in with_columns(priors):
        moved[prior.plate.name][:, prior.plate.target.ravel()] = drawn[:, columns]
    return plan.starting_at(moved)


def combination(nodes: list[tuple[str, int]], weights: FloatArray) -> Affine:
    used = (pair for pair in zip(nodes, weights.T, strict=True) if pair[1].any())
    return Affine(
        np.zeros(len(weights)),
        tuple(Term(name, np.full(len(weights), cell), column) for (name, cell), column in used),
    )


def shift(draft: Draft, plate: Plate, amount: Affine) -> None:
    """Sample the plate's nodes plus `amount`. A location family's prior moves along with them."""
    relation, name = plate.stochastic, draft.fresh(f"{plate.name}.centred")
    shifted, by = Name(name, (draft.counter,)), draft.sum_of(amount)

    def placed(expression: Expression, moves: bool = True) -> Expression:
        if not moves:
            return draft.borrowed(plate, expression)
        known = np.broadcast_to(draft.graph.scope(plate).value(expression)[0], plate.size)
        if np.isfinite(known).all():
            return draft.sum_of(replace(amount, offset=known))
        return call("+", draft.borrowed(plate, expression), by)

    arguments = tuple(
        placed(part, at in plate.distribution.locations) for at, part in enumerate(relation.arguments)
    )
    lower, upper = (bound and placed(bound) for bound in (relation.lower, relation.upper))
    letter = "T" if lower or upper else ""
    prior = replace(
        relation, target=shifted, arguments=arguments, lower=lower, upper=upper, bounds_letter=letter
    )
    draft.remove(plate)
    draft.add(
        plate.size, prior, Deterministic(draft.cell(plate.name, plate.target[:, 0]), call("-", shifted, by))
    )

    def shifted_draws(point: Values) -> FloatArray:
        moves = (point[term.name][:, term.cells] * term.weights for term in amount.terms)
        return point[plate.name][:, plate.target[:, 0]] + sum(moves)

    draft.new_parameters[name] = shifted_draws


def _centre(
    draft: Draft, coefficients: Coefficients, nodes: list[tuple[str, int]], shifts: FloatArray
) -> None:
    grouped = [prior for prior in coefficients.priors if prior.plate.name in coefficients.grouped]
    for prior, rows in with_columns(grouped):
        if (amount := combination(nodes, shifts[rows])).terms:
            shift(draft, prior.plate, amount)
            absorbed = list(dict.fromkeys(term.name for term in amount.terms))
            draft.notes.append(f"Centred {prior.plate.name} hierarchically, on {listing(absorbed, 8)}.")


def _rotate(draft: Draft, priors: list[NormalPrior], root: FloatArray, mode: FloatArray) -> None:
    """Under normal priors, one rotation makes both the prior and the likelihood's curvature diagonal.

    The prior says that P b + c is standard normal. With P root^-1 = U D V', the coordinates
    w = V' root (b - mode) have independent priors, with the means -U'(P mode + c) / D and precisions D^2.
    """
    prior_root, prior_offset = np.zeros_like(root), np.zeros(len(root))
    for prior, rows in with_columns(priors):
        scale = np.sqrt(prior.precision)
        if prior.plate.distribution.rank:
            prior_root[rows, rows] = np.transpose([term.weights for term in prior.deviation.terms])
        else:
            prior_root[rows, rows] = np.diag(scale)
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
    for prior, rows in with_columns(priors):
        plate = prior.plate
        weights = draft.table(f"{plate.name}.rotation", backward[rows] * factors[rows, None])
        move = call("inprod", Name(weights, (draft.counter, None)), Name(name))
        if (factors[rows] > 1).any():
            move = call("/", move, draft.numbers(f"{plate.name}.divisor", factors[rows]))
        value = call("+", draft.numbers(f"{plate.name}.mode", mode[rows]), move)
        draft.remove(plate)
        draft.add(plate.target.size, Deterministic(draft.cell(plate.name, plate.target.ravel()), value))
    draft.notes.append(f"Whitened {_names(priors)}: they are sampled along uncorrelated directions.")


def _shear(draft: Draft, priors: list[NormalPrior], nodes: list[tuple[str, int]], root: FloatArray) -> None:
    """Under other priors, each coefficient is shifted by the later ones, as an intercept is by centring."""
    shifts = root / root.diagonal()[:, None] - np.eye(len(root))
    for prior, rows in with_columns(priors):
        if prior.plate.distribution.rank:
            continue
        for instance, row in enumerate(shifts[rows]):
            if (amount := combination(nodes, row[None])).terms:
                shift(draft, prior.plate.take(np.array([instance])), amount)
    draft.notes.append(f"Centred {_names(priors)} on one another, with their priors shifted to match.")


def _names(priors: list[NormalPrior]) -> str:
    return listing(list(dict.fromkeys(prior.plate.name for prior in priors)), 8)
