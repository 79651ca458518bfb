"""Sample scalar parameters in coordinates where they are nearly independent and uniform.

The user's nodes stay in the model, as functions of the new ones. Their priors, times the Jacobian, enter
through the zeros trick, which takes any prior.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Deterministic, Expression, Name, Number, call
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to
from jagsbridge.modes.mode import Mode, mode_at
from jagsbridge.modes.transform import Transform
from jagsbridge.optimize import quantiles
from jagsbridge.optimize.approximation import Findings, Roles, mode_of_scalars
from jagsbridge.optimize.float_ends import continuation, lost_share
from jagsbridge.optimize.formulas import filled
from jagsbridge.optimize.probes import Location
from jagsbridge.optimize.vectorise import plates_for_vectors
from jagsbridge.plan.draft import Draft, enlargement
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.plan.samplers.choice import likely_samplers
from jagsbridge.structure.dependencies import parent_names
from jagsbridge.structure.equal_rows import group_rows
from jagsbridge.structure.linear import Affine, Term

# Scalars range more widely than they do while the effects are held. Too wide a guess costs a slice sampler
# an evaluation or two, and too narrow a one costs its mixing.
_WIDENING = 2
_WIDENING_IF_ROUGH = 6
# A weaker coupling, left in place, costs under a tenth of a parameter's variance. Undoing it costs nodes.
# The rougher the approximation, and so the more it is widened, the stronger a coupling must be.
_LEAST_COUPLING = 0.3
# A start this far below the mode, on the log scale, is not in another that matters.
_NO_MODE = 50
# This many sds out, a quantile takes more evaluations than a tuned slice sampler would.
_FAR = 10
# A longer sum is written as one inner product.
_MOST_TERMS = 3
# No float has a larger log density, and a Jacobian adds less than 100.
_PRIOR_CEILING = 850


def whiten(plan: Plan, findings: Findings, location: Location, rng: Generator) -> Plan:
    """Sample the scalar parameters as quantiles of their normal approximation, along uncorrelated directions.

    If the search had to leave some parameters at their starts, the approximation shows correlations but not
    where the mass lies. Then only coefficients that are strongly correlated get new coordinates.
    """
    graph = plan.graph
    predictors = findings.predictors
    if findings.is_complete:
        roles = Roles(graph, predictors)
        only_if_coupled = _staying_conjugate(plan)
        widening = 1 if roles.are_scalars(graph.parameters) else _WIDENING
    else:
        only_if_coupled = set(graph.parameter_cells)
        coefficients = {name for name, mask in predictors.coefficients.items() if mask.any()}
        roles = Roles(graph, predictors, frozenset(only_if_coupled - coefficients))
        widening = _WIDENING_IF_ROUGH
    found = mode_of_scalars(roles, findings, location, rng) if roles.scalars else None
    if found is None or not found.is_usable:
        return plan
    return _whitened(plan, found, roles.scalars, only_if_coupled, widening)


def _staying_conjugate(plan: Plan) -> set[str]:
    """Return the variables that have a conjugate sampler, and will keep it."""
    # A precision that has entered a mean, or a sum of variances, is conjugate only in appearance.
    if any(rewrite.kind in (Kind.STANDARDISE, Kind.INTEGRATE) for rewrite in plan.rewrites):
        return set()
    names = {name for name, sampler in likely_samplers(plan.graph).items() if "Conjugate" in sampler}
    return names - parent_names(plan.graph, inputs_to(plates_for_vectors(plan)))


def _whitened(
    plan: Plan, found: Mode, plates: list[Plate], only_if_coupled: set[str], widening: float
) -> Plan:
    """Return the plan with new coordinates for the plates' cells, which are the mode's scalars.

    On their working scales they have the covariance A A', with A upper triangular, and they become
    mode + A z. So a move of one z changes only earlier scalars, which are those that cost least to change.
    """
    mode, basis = found.covering_normal(widening)
    owners = np.repeat(np.arange(len(plates)), [plate.target.size for plate in plates])
    # The peak of a double exponential prior has no curvature, so the spread is measured along its own axis.
    if (has_kink := np.array([plate.family == "ddexp" for plate in plates])[owners]).any():
        axes = np.diag(np.linalg.norm(basis, axis=0))[has_kink]
        along_axes = mode_at(found.surface, found.context, found.position, axes, is_settled=True)
        basis = np.vstack([basis, along_axes.covering_normal(1)[1]])
    root = np.linalg.qr(basis[:, ::-1], mode="r").T[::-1, ::-1]
    is_coupled = _is_coupled(root, _LEAST_COUPLING * widening)
    is_wanted = is_coupled.any(axis=0) | is_coupled.any(axis=1)
    is_wanted |= [name not in only_if_coupled for name, _ in found.scalars.nodes]
    chosen = np.setdiff1d(owners[is_wanted], owners[_differs_in_another_mode(plan, found, mode, root)])
    moved = [plates[at] for at in chosen]
    if not moved:
        return plan
    chosen_cells = np.flatnonzero(np.isin(owners, chosen))
    root = (root * (is_coupled | np.eye(len(root), dtype=bool)))[np.ix_(chosen_cells, chosen_cells)]
    return _rewritten(plan, moved, found, chosen_cells, mode[chosen_cells], root)


def _differs_in_another_mode(plan: Plan, found: Mode, mode: FloatArray, root: FloatArray) -> BoolArray:
    """Flag each scalar that is far away in a chain that starts in another mode."""
    scalars = found.scalars
    starts = plan.start_point
    is_far = np.abs(scalars.working(scalars.read(starts)) - mode) > _FAR * np.linalg.norm(root, axis=1)
    if not is_far.any():
        return np.zeros(len(mode), bool)
    log_densities, [peak] = (plan.graph.log_densities(point).sum(axis=0) for point in (starts, found.point))
    return np.asarray(is_far[log_densities > peak - _NO_MODE].any(axis=0))


def _is_coupled(root: FloatArray, least: float) -> BoolArray:
    """Flag each pair of scalars of which a move of the later would push the earlier off its ridge."""
    sds = np.linalg.norm(root, axis=1)
    conditional_sds = sds / np.linalg.norm(np.linalg.inv(root / sds[:, None]), axis=0)
    return np.asarray(np.abs(np.triu(root, 1)) > least * conditional_sds[:, None])


def _rewritten(
    plan: Plan, plates: list[Plate], found: Mode, chosen_cells: IntArray, mode: FloatArray, root: FloatArray
) -> Plan:
    """Return the plan with the plates' cells defined as mode + root z, and with their priors as penalties."""
    draft = Draft(plan, Kind.DECORRELATE)
    scalars = found.scalars.take(chosen_cells)
    positions, deviates, slopes = (draft.fresh(hint) for hint in ("quantile", "whitened", "log.slope"))
    position, deviate, slope = (Name(name, (draft.counter,)) for name in (positions, deviates, slopes))
    values = quantiles.deviate_and_log_slope(position)
    draft.add(len(mode), quantiles.uniform(position, -1), *map(Deterministic, (deviate, slope), values))
    draft.untuned[positions] = quantiles.EVALUATIONS
    start = 0
    remainders = []
    for plate in plates:
        rows = start + np.arange(plate.target.size)
        working = [_working_value(draft, deviates, mode[at], root[at]) for at in rows]
        remainder = _define(draft, plate, scalars.take(rows), working)
        draft.remove(plate)
        _add_prior(draft, plate, scalars, start, slopes, remainder)
        remainders += [remainder] if remainder else []
        start += plate.target.size
    bounded = scalars.take(np.flatnonzero(~scalars.is_linear))

    def positions_at(working: FloatArray) -> FloatArray:
        return quantiles.position_of(_back_solved(root, working - mode))

    def positions_of(point: Values) -> FloatArray:
        found = _back_solved(root, scalars.working(scalars.read(point)) - mode)
        # A start that is out of reach moves straight towards the mode, and so stays within any bounds.
        excess = np.abs(found).max(axis=1, keepdims=True) / quantiles.FURTHEST
        return quantiles.position_of(found / np.where(np.isfinite(excess), np.maximum(excess, 1), 1))

    def log_jacobian(point: Values) -> FloatArray:
        beyond = rewritten.graph.complete(point, remainders)
        logs = [quantiles.log_slope_at(point[positions]), bounded.log_distances(bounded.read(point))]
        logs += [beyond[name] for name in remainders]
        return np.asarray(sum(own.sum(axis=1) for own in logs))

    def to_new(working: FloatArray) -> tuple[Values, FloatArray]:
        point = rewritten.rewrites[-1].forward(found.point) | {positions: positions_at(working)}
        return point, quantiles.log_slope_at(point[positions]).sum(axis=1)

    draft.new_parameters[positions] = positions_of
    draft.log_jacobian = log_jacobian
    draft.lost_share = partial(lost_share, found, scalars, found.position[chosen_cells], to_new)
    names = listing(list(dict.fromkeys(plate.name for plate in plates)), 8)
    manner = "along uncorrelated directions, " * bool(np.triu(root, 1).any())
    draft.notes.append(f"Sampled {names} {manner}as quantiles of a normal approximation with heavier tails.")
    rewritten = draft.finish()
    return rewritten


def _define(draft: Draft, plate: Plate, scalars: Transform, working: list[Expression]) -> str:
    """Define the plate's cells by their working values.

    Returns the name of a vector with the part of their log priors that lies beyond their floats, if any does.
    """
    found = None if scalars.is_linear.any() else continuation(draft.graph, plate)
    remainder = draft.fresh(f"{plate.name}.beyond") if found else ""
    for at, value in enumerate(working):
        instance = np.array([at])
        if found:
            formula, lowest, highest = found
            unlimited = value
            value = call("max", value, Number(lowest))
            value = call("min", value, Number(highest)) if np.isfinite(highest) else value
            arguments = [draft.borrowed(plate.take(instance), own) for own in plate.stochastic.arguments]
            beyond = filled(formula, unlimited, *arguments, v=value)
            draft.add(1, Deterministic(Name(remainder, (Number(at + 1),)), beyond))
        value = value if scalars.is_linear[at] else _natural(value, scalars.low[at], scalars.high[at])
        draft.add(1, Deterministic(draft.cell(plate.name, scalars.cells[instance]), value))
    return remainder


def _back_solved(upper: FloatArray, rows: FloatArray) -> FloatArray:
    """Return for each row r the x with upper x = r. SciPy's solver would leave a thread spinning."""
    solved = np.zeros(rows.shape)
    for at in reversed(range(len(upper))):
        solved[:, at] = (rows[:, at] - solved[:, at + 1 :] @ upper[at, at + 1 :]) / upper[at, at]
    return solved


def _working_value(draft: Draft, deviates: str, offset: float, weights: FloatArray) -> Expression:
    """Return an expression for the offset plus the weighted sum of the deviates."""
    used = np.flatnonzero(weights)
    if len(used) <= _MOST_TERMS or (enlargement(np.abs(weights[used])) > 1).any():
        terms = tuple(Term(deviates, np.array([at]), weights[[at]]) for at in used)
        return draft.sum_of(Affine(np.array([offset]), terms))
    cells = Name(deviates, (call(":", Number(int(used[0]) + 1), Number(int(used[-1]) + 1)),))
    table = Name(draft.table(f"{deviates}.weights", weights[used[0] : used[-1] + 1]))
    return call("+", Number(float(offset)), call("inprod", table, cells))


def _natural(working: Expression, low: float, high: float) -> Expression:
    """Return an expression that takes a working value back between its bounds."""
    if np.isinf(low):
        return call("-", Number(float(high)), call("exp", call("neg", working)))
    value = call("exp" if np.isinf(high) else "ilogit", working)
    if high - low not in (1, np.inf):
        value = call("*", Number(float(high - low)), value)
    return call("+", Number(float(low)), value) if low else value


def _add_prior(
    draft: Draft, plate: Plate, scalars: Transform, start: int, slopes: str, remainder: str
) -> None:
    """Add the plate's log prior and its log Jacobian to the draft, as a penalty.

    The plate's cells are the scalars from `start` on. A truncation adds only a constant.
    """
    rows = start + np.arange(plate.target.size).reshape(plate.target.shape)
    first = rows[:, 0]
    kinds = group_rows(scalars.is_linear[first], np.isinf(scalars.low[first]), np.isinf(scalars.high[first]))[
        0
    ]
    for is_chosen in (kinds == kind for kind in range(kinds.max() + 1)):
        own = plate.take(is_chosen)
        own_rows = rows[is_chosen]
        node = draft.borrowed(own, plate.relation.target)
        terms: list[Expression] = [draft.cell(slopes, column) for column in own_rows.T]
        if plate.family != "dunif":
            arguments = (draft.borrowed(own, argument) for argument in plate.stochastic.arguments)
            terms.append(call(f"logdensity.{plate.family[1:]}", node, *arguments))
        if remainder:
            terms.append(draft.cell(remainder, own_rows[:, 0] - start))
        terms += _bound_terms(draft, node, scalars.take(own_rows[:, 0]), plate.name)
        draft.add_to_prior(
            own.size,
            plate.name,
            call("-", Number(_PRIOR_CEILING), call("+", *terms) if terms[1:] else terms[0]),
        )


def _bound_terms(draft: Draft, node: Expression, scalars: Transform, hint: str) -> list[Expression]:
    """Return the log Jacobian of a log or logit; or, on the node's own scale, log 1 inside its bounds."""
    terms: list[Expression] = []
    for ends, is_low in ((scalars.low, True), (scalars.high, False)):
        if np.isfinite(ends[0]):
            end = draft.numbers(f"{hint}.bound", ends)
            upper, lower = (node, end) if is_low else (end, node)
            distance = upper if lower == Number(0) else call("-", upper, lower)
            terms.append(call("log", call(">=", upper, lower) if scalars.is_linear[0] else distance))
    return terms
