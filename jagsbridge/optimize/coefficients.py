"""The parameters that enter a model's linear predictors, numbered as the columns of one design matrix."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.bugs.tree import Call
from jagsbridge.model.builtins.functions import INVERSE_LINKS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, plates_in, select
from jagsbridge.plan.samplers.table import NORMALS
from jagsbridge.structure.dependencies import depends_on, parent_names
from jagsbridge.structure.effects import is_random_effect
from jagsbridge.structure.linear import Affine, Linear, Term
from jagsbridge.structure.regression import Regression, regression_of

# A fixed factor with more levels than this is treated as a random effect is, which keeps it sparse.
_MOST_FIXED_LEVELS = 12
_MOST_GLOBAL = 100


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """Roughly: each row of `deviation` is normal about 0 with that precision, NaN if it is a parameter."""

    plate: Plate
    deviation: Affine
    precision: FloatArray
    # The terms of the prior's mean.
    parents: tuple[Term, ...] = ()
    # The prior is exactly that normal, with known parameters.
    is_fixed_normal: bool = False


def with_columns(priors: list[NormalPrior]) -> Iterator[tuple[NormalPrior, slice]]:
    """Each prior with the columns of its cells, when all are laid side by side."""
    start = 0
    for prior in priors:
        stop = start + prior.plate.target.size
        yield prior, slice(start, stop)
        start = stop


@dataclass(frozen=True, eq=False)
class Coefficients:
    graph: Graph
    regressions: list[Regression]
    # Predictors behind a link that feed some other kind of node.
    other_predictors: list[Affine]
    # Columns follow the cells of these priors' targets, in order.
    priors: list[NormalPrior]
    # The variables with a cell per group, as against the global coefficients.
    grouped: set[str]

    @cached_property
    def _columns(self) -> dict[str, IntArray]:
        names = {prior.plate.name for prior in self.priors}
        columns = {name: np.full(self.graph.known[name].shape[1], -1) for name in names}
        for prior, own in with_columns(self.priors):
            columns[prior.plate.name][prior.plate.target.ravel()] = np.arange(own.start, own.stop)
        return columns

    def columns_of(self, name: str, cells: IntArray) -> IntArray:
        """-1 for a cell that is not a coefficient."""
        return self._columns[name][cells] if name in self._columns else np.full(cells.shape, -1)

    @cached_property
    def is_global(self) -> BoolArray:
        flags = [prior.plate.name not in self.grouped for prior in self.priors]
        return np.repeat(flags, [prior.plate.target.size for prior in self.priors])

    @property
    def count(self) -> int:
        return len(self.is_global)

    @property
    def global_priors(self) -> list[NormalPrior]:
        return [prior for prior in self.priors if prior.plate.name not in self.grouped]

    @property
    def is_exhaustive(self) -> bool:
        """Nothing that the glm module could sample, and nothing in a predictor, lies outside the columns."""
        cells = [(term.name, term.cells) for found in self.regressions for term in found.predictor.terms]
        cells += [(plate.name, plate.target) for plate in self.graph.parameters if plate.family in NORMALS]
        modelled = {found.plate for found in self.regressions}
        names = {prior.plate.name for prior in self.priors}
        elsewhere = (plate for plate in self.graph.observed if plate not in modelled)
        return (
            not self.other_predictors
            and all((self.columns_of(*pair) >= 0).all() for pair in cells)
            and not any(depends_on(self.graph, plate, names) for plate in elsewhere)
        )


def find_coefficients(graph: Graph) -> Coefficients | None:
    exact, rough = Linear(graph), Linear(graph, lenient=True)
    regressions = [found for plate in graph.observed if (found := regression_of(exact, plate))]
    modelled = {regression.plate for regression in regressions}
    others = _other_predictors(rough, [b for b in (*graph.observed, *graph.parameters) if b not in modelled])
    terms = [term for form in (*(found.predictor for found in regressions), *others) for term in form.terms]
    priors = _priors_of(rough, terms)
    local = {term.name for term in (*terms, *(t for p in priors for t in p.parents)) if not term.is_shared}
    sizes: Counter[str] = Counter()
    for prior in priors:
        sizes[prior.plate.name] += prior.plate.target.size
    random = {prior.plate.name for prior in priors if is_random_effect(graph, [prior.plate])}
    grouped = {name for name in local & sizes.keys() if name in random or sizes[name] > _MOST_FIXED_LEVELS}

    def can_move(plate: Plate) -> bool:
        if plate.name in grouped:
            return not plate.distribution.rank
        # Shifting a global coefficient by one that its own prior depends on would be circular.
        return not depends_on(graph, plate, sizes)

    priors = [prior for prior in priors if can_move(prior.plate)]
    coefficients = Coefficients(graph, regressions, others, priors, grouped)
    return coefficients if priors and 0 < coefficients.is_global.sum() <= _MOST_GLOBAL else None


def _other_predictors(linear: Linear, plates: list[Plate]) -> list[Affine]:
    graph, predictors = linear.graph, []
    names = parent_names(graph, inputs_to(plates))
    feeding = (plate for plate in plates_in(reversed(graph.deterministic)) if plate.name in names)
    for plate in select(feeding, graph.informative):
        match plate.expression:
            case Call(function, (argument,)) if function in INVERSE_LINKS.values():
                if (found := linear.predictor(plate, argument)) and len(found.terms) > 1:
                    predictors.append(found)
    return predictors


def _priors_of(linear: Linear, terms: list[Term]) -> list[NormalPrior]:
    """The priors of the terms' cells, and of the cells in those priors' means, up the hierarchy."""
    graph, priors = linear.graph, list[NormalPrior]()
    unseen = {name: ~flags for name, flags in graph.masks().items()}
    for name in (name for stage in graph.stages if stage.is_recursive for name in stage.names):
        unseen[name][:] = False
    while terms:
        fresh = graph.masks()
        for term in terms:
            fresh[term.name][term.cells] = unseen[term.name][term.cells]
        plates = select(graph.parameters, fresh)
        for plate in plates:
            unseen[plate.name][plate.target] = False
        found = [prior for plate in plates if (prior := _prior_of(linear, plate))]
        priors, terms = priors + found, [term for prior in found for term in prior.parents]
    return priors


def _prior_of(linear: Linear, plate: Plate) -> NormalPrior | None:
    relation = plate.stochastic
    arguments, lower, upper = linear.graph.scope(plate).parameters()
    is_known = not any(np.isnan(value).any() for value in arguments)
    if relation.distribution == "dmnorm" and is_known and plate.size == 1:
        root = np.linalg.cholesky(arguments[1][0, 0]).T
        pairs = zip(plate.target[0], root.T, strict=True)
        terms = tuple(Term(plate.name, np.full(len(root), cell), column) for cell, column in pairs)
        return NormalPrior(plate, Affine(-root @ arguments[0][0, 0], terms), np.ones(len(root)), (), True)
    if not plate.distribution.locations:
        return None
    first, second = (np.broadcast_to(value[0], plate.size) for value in arguments[:2])
    if relation.distribution == "dunif":
        mean, precision = Affine((first + second) / 2) if is_known else None, 12 / (second - first) ** 2
    else:
        mean = linear.predictor(plate, relation.arguments[0])
        precision = second if relation.distribution in ("dnorm", "dt") else second**2 / 2
    if mean is None:
        return None
    own = Term(plate.name, plate.target[:, 0], np.ones(plate.size))
    deviation = Affine(-mean.offset, (own, *mean.times(np.array(-1.0)).terms))
    is_fixed_normal = relation.distribution == "dnorm" and is_known and lower is None and upper is None
    return NormalPrior(plate, deviation, precision, mean.terms, is_fixed_normal)
