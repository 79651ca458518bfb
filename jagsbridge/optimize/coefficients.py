"""The parameters that enter a model's linear predictors, numbered as the columns of one design matrix."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.bugs.tree import Call
from jagsbridge.model.builtins.functions import INVERSE_LINKS
from jagsbridge.model.evaluate import Block
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.plan.samplers.table import NORMALS
from jagsbridge.structure.linear import Affine, Linear, Term
from jagsbridge.structure.regression import Regression, regression_of

# A fixed factor with more levels than this is treated as a random effect is, which keeps it sparse.
_MOST_FIXED_LEVELS = 12
_MOST_GLOBAL = 100


@dataclass(frozen=True, eq=False)
class Prior:
    """Roughly: each row of `deviation` is normal about 0 with that precision, NaN if it is a parameter."""

    block: Block
    deviation: Affine
    precision: FloatArray
    # The terms of the prior's mean.
    parents: tuple[Term, ...] = ()
    # The prior is exactly that normal, with known parameters.
    is_fixed_normal: bool = False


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
        blocks, start = [prior.block for prior in self.priors], 0
        columns = {block.name: np.full(self.graph.known[block.name].shape[1], -1) for block in blocks}
        for block in blocks:
            columns[block.name][block.target.ravel()] = np.arange(start, start := start + block.target.size)
        return columns

    def columns_of(self, name: str, cells: IntArray) -> IntArray:
        """-1 for a cell that is not a coefficient."""
        return self._columns[name][cells] if name in self._columns else np.full(cells.shape, -1)

    @cached_property
    def is_global(self) -> BoolArray:
        flags = [prior.block.name not in self.grouped for prior in self.priors]
        return np.repeat(flags, [prior.block.target.size for prior in self.priors])

    @property
    def count(self) -> int:
        return len(self.is_global)

    @property
    def global_priors(self) -> list[Prior]:
        return [prior for prior in self.priors if prior.block.name not in self.grouped]

    @property
    def is_whole_story(self) -> bool:
        """Nothing that the glm module could sample, and nothing in a predictor, lies outside the columns."""
        cells = [(term.name, term.cells) for found in self.regressions for term in found.predictor.terms]
        cells += [(block.name, block.target) for block in self.graph.parameters if block.family in NORMALS]
        modelled = {found.block for found in self.regressions}
        names = {prior.block.name for prior in self.priors}
        elsewhere = (block for block in self.graph.observed if block not in modelled)
        return (
            not self.other_predictors
            and all((self.columns_of(*pair) >= 0).all() for pair in cells)
            and not any(_depends_on(self.graph, block, names) for block in elsewhere)
        )


def find_coefficients(graph: Graph) -> Coefficients | None:
    exact, rough = Linear(graph), Linear(graph, lenient=True)
    regressions = [found for block in graph.observed if (found := regression_of(exact, block))]
    modelled = {regression.block for regression in regressions}
    others = _other_predictors(rough, [b for b in (*graph.observed, *graph.parameters) if b not in modelled])
    terms = [term for form in (*(found.predictor for found in regressions), *others) for term in form.terms]
    priors = _priors_of(rough, terms)
    local = {term.name for term in (*terms, *(t for p in priors for t in p.parents)) if not term.is_shared}
    sizes: Counter[str] = Counter()
    for prior in priors:
        sizes[prior.block.name] += prior.block.target.size
    random = {prior.block.name for prior in priors if prior.parents or np.isnan(prior.precision).any()}
    grouped = {name for name in local & sizes.keys() if name in random or sizes[name] > _MOST_FIXED_LEVELS}

    def can_move(block: Block) -> bool:
        # Shifting a global coefficient by one that its own prior depends on would be circular.
        return (
            not block.distribution.rank
            if block.name in grouped
            else not _depends_on(graph, block, set(sizes))
        )

    priors = [prior for prior in priors if can_move(prior.block)]
    coefficients = Coefficients(graph, regressions, others, priors, grouped)
    return coefficients if priors and 0 < coefficients.is_global.sum() <= _MOST_GLOBAL else None


def _depends_on(graph: Graph, block: Block, names: set[str]) -> bool:
    return any(stage.names & names for stage in graph.leading_to(inputs_to([block])))


def _other_predictors(linear: Linear, blocks: list[Block]) -> list[Affine]:
    graph, wanted, predictors = linear.graph, inputs_to(blocks), []
    for stage in reversed(graph.formulas):
        if stage.names & wanted:
            wanted |= stage.parents
            for block in select(stage.blocks, graph.informative):
                match block.expression:
                    case Call(function, (argument,)) if function in INVERSE_LINKS.values():
                        if (found := linear.predictor(block, argument)) and len(found.terms) > 1:
                            predictors.append(found)
    return predictors


def _priors_of(linear: Linear, terms: list[Term]) -> list[Prior]:
    """The priors of the terms' cells, and of the cells in those priors' means, up the hierarchy."""
    graph, priors = linear.graph, list[Prior]()
    unseen = {name: ~flags for name, flags in graph.marks().items()}
    for name in (name for stage in graph.stages if stage.is_recursive for name in stage.names):
        unseen[name][:] = False
    while terms:
        fresh = graph.marks()
        for term in terms:
            fresh[term.name][term.cells] = unseen[term.name][term.cells]
        blocks = select(graph.parameters, fresh)
        for block in blocks:
            unseen[block.name][block.target] = False
        found = [prior for block in blocks if (prior := _prior_of(linear, block))]
        priors, terms = priors + found, [term for prior in found for term in prior.parents]
    return priors


def _prior_of(linear: Linear, block: Block) -> Prior | None:
    relation = block.stochastic
    arguments, lower, upper = linear.graph.scope(block).parameters()
    is_known = not any(np.isnan(value).any() for value in arguments)
    if relation.distribution == "dmnorm" and is_known and block.size == 1:
        root = np.linalg.cholesky(arguments[1][0, 0]).T
        pairs = zip(block.target[0], root.T, strict=True)
        terms = tuple(Term(block.name, np.full(len(root), cell), column) for cell, column in pairs)
        return Prior(block, Affine(-root @ arguments[0][0, 0], terms), np.ones(len(root)), (), True)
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
    is_fixed_normal = relation.distribution == "dnorm" and is_known and lower is None and upper is None
    return Prior(block, deviation, precision, mean.terms, is_fixed_normal)
