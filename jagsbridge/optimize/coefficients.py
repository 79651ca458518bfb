"""The parameters that enter a model's linear predictors, numbered as the columns of one design matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.bugs.tree import Call, Deterministic
from jagsbridge.model.evaluate import Block, right_side
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.model.linear import Affine, Linear, Term
from jagsbridge.model.regression import Regression, regression_of
from jagsbridge.model.vocabulary import INVERSE_LINKS

# A fixed factor with more levels than this is treated as a random effect is: one cell per row, kept sparse.
_MOST_FIXED_LEVELS = 12
MOST_GLOBAL = 100


@dataclass(frozen=True, eq=False)
class Prior:
    """Roughly: each row of `deviation` is normal about 0 with that precision, NaN if it is a parameter."""

    block: Block
    deviation: Affine
    precision: FloatArray
    # The prior is exactly that normal.
    is_fixed_normal: bool


@dataclass(frozen=True, eq=False)
class Coefficients:
    graph: Graph
    regressions: list[Regression]
    # Predictors behind a link that feed some other kind of node.
    other_predictors: list[Affine]
    # Columns follow the cells of these priors' targets, in order.
    priors: list[Prior]
    # The variables with a cell per group, as against the global coefficients.
    grouped: set[str]

    @cached_property
    def _columns(self) -> dict[str, IntArray]:
        columns = {
            prior.block.name: np.full(self.graph.known[prior.block.name].shape[1], -1)
            for prior in self.priors
        }
        start = 0
        for block in (prior.block for prior in self.priors):
            columns[block.name][block.target.ravel()] = np.arange(start, start := start + block.target.size)
        return columns

    def columns_of(self, name: str, cells: IntArray) -> IntArray:
        """-1 for a cell that is not a coefficient."""
        return self._columns[name][cells] if name in self._columns else np.full(cells.shape, -1)

    @cached_property
    def is_global(self) -> BoolArray:
        return np.concatenate(
            [np.full(p.block.target.size, p.block.name not in self.grouped) for p in self.priors]
        )

    @property
    def count(self) -> int:
        return len(self.is_global)

    @property
    def global_priors(self) -> list[Prior]:
        return [prior for prior in self.priors if prior.block.name not in self.grouped]

    @property
    def is_whole_story(self) -> bool:
        """Nothing that the glm module could sample, and nothing in a predictor, lies outside the columns."""
        terms = (term for regression in self.regressions for term in regression.predictor.terms)
        normal = (
            block
            for block in self.graph.parameters
            if block.stochastic.distribution.startswith(("dnorm", "dmnorm"))
        )
        return (
            not self.other_predictors
            and all((self.columns_of(term.name, term.cells) >= 0).all() for term in terms)
            and all((self.columns_of(block.name, block.target) >= 0).all() for block in normal)
        )


def find_coefficients(graph: Graph) -> Coefficients | None:
    exact, rough = Linear(graph), Linear(graph, lenient=True)
    regressions = [found for block in graph.observed if (found := regression_of(exact, block))]
    covered = {regression.block for regression in regressions}
    others = _other_predictors(
        rough, [block for block in (*graph.observed, *graph.parameters) if block not in covered]
    )
    forms = [*(regression.predictor for regression in regressions), *others]
    marks, priors = graph.marks(), list[Prior]()
    local: set[str] = set()
    recursive = {name for stage in graph.stages if stage.is_recursive for name in stage.names}
    while terms := [term for form in forms for term in form.terms if term.name not in recursive]:
        fresh = graph.marks()
        for term in terms:
            fresh[term.name][term.cells] = ~marks[term.name][term.cells]
            local |= set() if term.is_shared else {term.name}
        found_priors = [
            prior for block in select(graph.parameters, fresh) if (prior := _prior_of(rough, block))
        ]
        marks = {name: marks[name] | fresh[name] for name in marks}
        priors += found_priors
        forms = [
            Affine(p.deviation.offset, p.deviation.terms[1:]) for p in found_priors if not p.is_fixed_normal
        ]
    sizes = {name: sum(p.block.target.size for p in priors if p.block.name == name) for name in local}
    grouped = {
        p.block.name
        for p in priors
        if p.block.name in local and (np.isnan(p.precision).any() or sizes[p.block.name] > _MOST_FIXED_LEVELS)
    }
    names = {prior.block.name for prior in priors}
    # A global coefficient's prior must not depend on another coefficient, or shifting one by the other would be circular.
    priors = [
        p
        for p in priors
        if (p.block.name in grouped and not p.block.distribution.rank)
        or (p.block.name not in grouped and not _depends_on(graph, p.block, names))
    ]
    found = Coefficients(graph, regressions, others, priors, grouped)
    return found if priors and found.is_global.sum() <= MOST_GLOBAL else None


def _depends_on(graph: Graph, block: Block, names: set[str]) -> bool:
    return any(stage.names & names for stage in graph.leading_to(inputs_to([block])))


def _other_predictors(linear: Linear, blocks: list[Block]) -> list[Affine]:
    graph, wanted, predictors = linear.graph, inputs_to(blocks), []
    for stage in reversed(graph.formulas):
        if stage.names & wanted:
            wanted |= stage.parents
            for block in select(stage.blocks, graph.informative):
                assert isinstance(block.relation, Deterministic)
                match right_side(block.relation):
                    case Call(function, (argument,)) if function in INVERSE_LINKS.values():
                        if (found := linear.predictor(block, argument)) and len(found.terms) > 1:
                            predictors.append(found)
    return predictors


def _prior_of(linear: Linear, block: Block) -> Prior | None:
    relation, scope = block.stochastic, linear.graph.scope(block)
    arguments, lower, upper = scope.parameters()
    is_known = not any(np.isnan(value).any() for value in arguments)
    if relation.distribution == "dmnorm" and is_known and block.size == 1:
        root = np.linalg.cholesky(arguments[1][0, 0]).T
        terms = tuple(
            Term(block.name, np.full(len(root), cell), column)
            for cell, column in zip(block.target[0], root.T, strict=True)
        )
        return Prior(block, Affine(-root @ arguments[0][0, 0], terms), np.ones(len(root)), True)
    if not block.distribution.locations:
        return None
    first, second = (np.broadcast_to(value[0], block.size) for value in arguments[:2])
    if relation.distribution == "dunif":
        mean, precision = Affine((first + second) / 2) if is_known else None, 12 / (second - first) ** 2
    else:
        mean = linear.predictor(block, relation.arguments[0])
        precision = second if relation.distribution in ("dnorm", "dt") else second**2 / 2
    if mean is None:
        return None
    own = Term(block.name, block.target[:, 0], np.ones(block.size))
    deviation = Affine(-mean.offset, (own, *mean.times(np.array(-1.0)).terms))
    return Prior(
        block,
        deviation,
        precision,
        relation.distribution == "dnorm" and is_known and lower is None and upper is None,
    )
