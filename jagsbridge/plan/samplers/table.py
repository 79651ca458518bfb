"""Every sampler that JAGS 4.3.2 can choose, with the conditions under which it is exact.

The conditions come from the samplers' source, in the modules `basemod`, `bugs`, `glm` and `mix`.
A factory that is not listed stays off. `python -m benchmarks.sweep` checks the table against exact answers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, Masks
from jagsbridge.bugs.tree import Stochastic
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.checks.values import arguments_with_fixed_zeros
from jagsbridge.model.evaluate import Plate, family
from jagsbridge.model.graph import Graph, select, where
from jagsbridge.plan.samplers.children import Children, Test
from jagsbridge.structure.dependencies import (
    has_unknown_parents,
    parents,
    parents_of_arguments,
    zeros_by_cell,
)
from jagsbridge.structure.regression import trials_of

type PriorTest = Callable[[Stochastic], bool]

BLOCK_FACTORY = "glm::Generic"
BINOMIAL_FACTORY = "bugs::BinomSlice"
SLICE_FACTORY = "base::Slice"
SUM_FACTORY = "bugs::Sum"
WALK_FACTORY = "bugs::RW1"
COUNT_SLICER = "base::DiscreteSlicer"
# Up to here glm::Generic draws Pólya-gamma variables, which is exact.
MOST_EXACT_TRIALS = 19
NORMALS = ("dnorm", "dmnorm")
# glm::Generic makes these for the precisions of the effects in its block, so they have no switch.
PRECISION_SAMPLERS = {
    "dgamma": "glm::REGamma2",
    "dscaled.gamma": "glm::REScaledGamma2",
    "dscaled.wishart": "glm::REScaledWishart2",
}
PRECISION_FLAW = "it moves a precision without rescaling its effects"
# base::Finite takes a count whose fixed support is narrower than this.
_FINITE_WIDTH = 100


def _any(*_: object) -> bool:
    return True


@dataclass(frozen=True)
class Flaw:
    """A case in which a sampler is not exact."""

    reason: str
    # It concerns the nodes with such a prior, and of those only the cells that this finds, if given.
    prior: PriorTest = _any
    cells: Callable[[Children], Masks] | None = None
    # Where no other sampler can stand in: how to write the model instead.
    restatement: str = ""


@dataclass(frozen=True)
class Sampler:
    # As JAGS reports them. The first is the one that `explain()` names.
    names: tuple[str, ...]
    factory: str
    # JAGS chooses it only for a node with such a prior, all of whose children pass this test.
    prior: PriorTest = _any
    children: Test = _any
    flaws: tuple[Flaw, ...] = ()
    # A slice or Metropolis sampler, which needs nothing but the density, can take its nodes instead.
    has_substitute: bool = True


def _prior(*families: str) -> PriorTest:
    return lambda relation: family(relation) in families


def _is_truncated(relation: Stochastic) -> bool:
    return bool(relation.lower or relation.upper)


def _is_continuous_scalar(relation: Stochastic) -> bool:
    distribution = DISTRIBUTIONS.get(relation.distribution)
    return distribution is None or not (distribution.discrete or distribution.rank)


def _is_count(relation: Stochastic) -> bool:
    return family(relation) in ("dpois", "dbin", "dnegbin", "dbetabin", "dhyper")


def _untruncated(*families: str) -> Test:
    return lambda _, child: child.family in families and not _is_truncated(child.stochastic)


def _parent_of(test: Test) -> Callable[[Children], Masks]:
    return lambda children: children.parents_of(test)


def _is_binomial_of_known_trials(graph: Graph, child: Plate) -> BoolArray | bool:
    return child.family == "dbin" and ~np.isnan(trials_of(graph, child))


def _unchecked_probabilities(children: Children) -> Masks:
    """Flag the parents of binomials whose probability may leave 0..1, and whose trials may all end alike."""

    def is_unchecked(graph: Graph, child: Plate) -> BoolArray | bool:
        if child.family != "dbin" or children.is_probability(child, child.stochastic.arguments[0]):
            return False
        successes = graph.scope(child).outcome()[0]
        return ~((successes > 0) & (successes < trials_of(graph, child)))

    return children.parents_of(is_unchecked)


def _with_unknown_parameters(children: Children) -> Masks:
    graph = children.graph
    return graph.masks(where(graph.parameters, lambda plate: has_unknown_parents(graph, plate)))


def _with_certain_success(children: Children) -> Masks:
    graph = children.graph
    binomials = (plate for plate in graph.parameters if plate.family == "dbin")
    return graph.masks(plate for plate in binomials if (graph.scope(plate).parameters()[0][0] == 1).any())


def _with_steep_spikes(children: Children) -> Masks:
    """Flag the betas that may round to 0 or 1. With the shape b, a share of about 1e-16^b does."""
    graph = children.graph
    betas = (plate for plate in graph.parameters if plate.family == "dbeta")
    return graph.masks(where(betas, lambda plate: np.fmin(*graph.scope(plate).parameters()[0])[0] < 0.5))


def _not_thinned_cell_by_cell(children: Children) -> Masks:
    """Flag the parents of binomials whose trials are not one cell that no other binomial has."""
    graph = children.graph
    uses = zeros_by_cell(graph)
    odd = []
    for plate in children.where(lambda graph, child: np.isnan(trials_of(graph, child))):
        form = children.linear.predictor(plate, plate.stochastic.arguments[1])
        if form is None:
            odd.append(plate)
            continue
        is_cell = (form.offset == 0) & (sum(term.weights != 0 for term in form.terms) == 1)
        if not is_cell.all():
            odd.append(plate.take(~is_cell))
        for term in form.terms:
            np.add.at(uses[term.name], term.cells, np.abs(term.weights))
    return {name: mask | (uses[name] > 1) for name, mask in parents(graph, odd).items()}


def _is_sliced(graph: Graph, count: Plate) -> BoolArray:
    """Flag the counts whose support is too wide for base::Finite, or not fixed."""
    arguments, lower, upper = graph.scope(count).parameters()
    low, high = count.distribution.bounds(arguments, lower, upper)
    ends = (*count.distribution.support(*arguments), lower, upper)
    is_unknown = np.isnan(sum(end for end in ends if end is not None))
    return np.ravel(is_unknown | (high - low >= _FINITE_WIDTH))


def sliced_counts(children: Children) -> Masks:
    """Flag the counts that base::DiscreteSlicer takes, unless a conjugate sampler does."""
    graph = children.graph
    counts = where(graph.parameters, lambda plate: _is_count(plate.stochastic) and _is_sliced(graph, plate))
    terms = children.parents_of(_untruncated("dsum", "sum"))
    return {name: mask & ~terms[name] for name, mask in graph.masks(counts).items()}


def _discrete_or_entangled_terms(children: Children) -> Masks:
    """Flag the terms of a `sum` that are discrete, or parents of one another or of a discrete node."""
    graph = children.graph
    tied = children.tied_terms("sum")
    if not (terms := select(graph.parameters, tied)):
        return tied
    discrete = children.where(lambda _, child: child.distribution.discrete)
    is_discrete = graph.masks(discrete)
    is_parent = parents(graph, [*terms, *discrete])
    return {name: mask & (is_discrete[name] | is_parent[name]) for name, mask in tied.items()}


def _rows_of_sparse_tables(children: Children) -> Masks:
    """Flag the multinomials in a `dsum` of which three or more have structural zeros, in different places.

    Swaps within 2 by 2 blocks reach every table unless the open cells form a longer ring with no shortcut,
    and such a ring passes through three rows that each lack another of its columns.
    """
    graph = children.graph
    sparse = graph.masks()
    is_zero = graph.masks()
    for plate in select(graph.parameters, children.tied_terms("dsum")):
        if plate.family == "dmulti":
            weights, _ = arguments_with_fixed_zeros(graph, graph.scope(plate))
            is_zero[plate.name][plate.target] = weights[0] == 0
    for _, _, terms in children.plain_totals("dsum"):
        patterns = {tuple(is_zero[name][cells]) for name, cells in terms if is_zero[name][cells].any()}
        for name, cells in terms:
            sparse[name][cells] |= len(patterns) >= 3
    return sparse


def _degrees_of_scaled_wisharts(children: Children) -> Masks:
    wisharts = [plate for plate in children.plates if plate.family == "dscaled.wishart"]
    return parents_of_arguments(children.graph, wisharts, slice(1, 2))


def _totals_of_latent_multinomials(children: Children) -> Masks:
    graph = children.graph
    latent = [plate for plate in graph.parameters if plate.family == "dmulti"]
    seen = select(latent, parents(graph, graph.observed, only_certain=True)) if latent else []
    return parents_of_arguments(graph, seen, slice(1, 2))


def is_drawn_wrongly(plate: Plate) -> bool:
    """Whether JAGS may err in drawing such a node from its prior, as it does one that no data depend on.

    Its quantile functions fail far in a tail, and its draws of dsample do not follow that density.
    """
    return _is_truncated(plate.stochastic) or plate.family == "dsample"


_CELLS_IN_TURN = (
    "Draw the cells in turn, as in `N[1] ~ dbin(p[1], total)`, `N[2] ~ dbin(p[2] / (1 - p[1]), "
    "total - N[1])` and `N[3] <- total - N[1] - N[2]`."
)
_LOST_SLOPE = Flaw(
    "it finds a slope by adding 1, which rounding swallows at this scale",
    cells=lambda children: children.with_lost_slopes,
)
_ROUNDED_TAIL = Flaw("it truncates by a distribution function that rounds to 1 in a tail", _is_truncated)
_WRONG_WISHART_CONSTANT = Flaw(
    "its density for dscaled.wishart is wrong as a function of the degrees of freedom",
    cells=_degrees_of_scaled_wisharts,
    restatement="Give the degrees of freedom a fixed value, such as 2.",
)
_FROZEN_TOTAL = Flaw(
    "the total of a latent multinomial cannot move while its cells stay, and they cannot leave the total",
    cells=_totals_of_latent_multinomials,
    restatement=f"{_CELLS_IN_TURN} For a Poisson total, make each cell Poisson.",
)

SAMPLERS = (
    Sampler(
        ("base::RealSlicer", "base::MSlicer"),
        SLICE_FACTORY,
        flaws=(_WRONG_WISHART_CONSTANT, _FROZEN_TOTAL),
        has_substitute=False,
    ),
    # It is exact while each full conditional has one mode. Only the draws can show that, so the audit checks.
    Sampler((COUNT_SLICER,), SLICE_FACTORY, _is_count, has_substitute=False),
    Sampler(("base::Finite",), "base::Finite", has_substitute=False),
    Sampler(("bugs::MNormalMetropolis",), "bugs::MNormal", _prior("dmnorm"), has_substitute=False),
    Sampler(("bugs::DirichletMetropolis",), "bugs::Dirichlet", _prior("ddirch"), has_substitute=False),
    Sampler(
        ("bugs::RW1",),
        WALK_FACTORY,
        _prior("drw1"),
        flaws=(Flaw("it jumps to zeros if it rejects its first move"),),
        has_substitute=False,
    ),
    Sampler(("bugs::RealDSum", "bugs::DiscreteDSum"), "bugs::DSum", has_substitute=False),
    Sampler(
        ("bugs::DMultiDSum",),
        "bugs::DSum",
        _prior("dmulti"),
        flaws=(
            Flaw(
                "its sampler for multinomials with a known sum swaps counts within 2 by 2 blocks, which may "
                "not reach every table if some cells have the probability 0",
                cells=_rows_of_sparse_tables,
                restatement="Give those cells a small probability, such as 0.05, and keep only the draws in "
                "which they are all 0.",
            ),
        ),
        has_substitute=False,
    ),
    Sampler(
        ("bugs::Sum",),
        SUM_FACTORY,
        flaws=(
            Flaw(
                "it needs terms that are continuous and independent, with continuous children",
                cells=_discrete_or_entangled_terms,
            ),
        ),
        has_substitute=False,
    ),
    Sampler(
        ("bugs::BinomSlicer",),
        BINOMIAL_FACTORY,
        _is_continuous_scalar,
        _is_binomial_of_known_trials,
        (
            Flaw(
                "it ignores the truncation of a binomial",
                cells=_parent_of(lambda _, child: _is_truncated(child.stochastic)),
            ),
            Flaw(
                "it lets a probability leave 0..1 when all trials end alike", cells=_unchecked_probabilities
            ),
            Flaw(
                "it may stick at an end where the density is infinite",
                _prior("dbeta"),
                _with_steep_spikes,
            ),
        ),
    ),
    Sampler(
        ("bugs::Censored",),
        "bugs::Censored",
        _is_continuous_scalar,
        _untruncated("dinterval"),
        (Flaw("this quantile function is wrong far in a tail", _prior("dbeta", "ddexp", "dnt", "dnchisqr")),),
    ),
    Sampler(
        ("bugs::ConjugateBeta",),
        "bugs::Conjugate",
        _prior("dbeta", "dunif"),
        _untruncated("dbern", "dbin", "dnegbin"),
        (_ROUNDED_TAIL,),
    ),
    Sampler(
        ("bugs::ConjugateGamma",),
        "bugs::Conjugate",
        _prior("dgamma", "dexp"),
        _untruncated("dexp", "dpois", "dgamma", "dnorm", "ddexp", "dweib", "dlnorm"),
        (_ROUNDED_TAIL, _LOST_SLOPE),
    ),
    Sampler(
        ("bugs::ConjugateNormal", "bugs::ConjugateMNormal"),
        "bugs::Conjugate",
        _prior(*NORMALS, "dexp"),
        _untruncated(*NORMALS),
        (
            Flaw(
                "it ignores the truncation of an exponential prior",
                lambda relation: family(relation) == "dexp" and _is_truncated(relation),
            ),
            _LOST_SLOPE,
        ),
    ),
    Sampler(
        ("bugs::ConjugateDirichlet",), "bugs::Conjugate", _prior("ddirch"), _untruncated("dcat", "dmulti")
    ),
    Sampler(
        ("bugs::ConjugateWishart",),
        "bugs::Conjugate",
        _prior("dwish"),
        _untruncated("dmnorm"),
        has_substitute=False,
    ),
    Sampler(
        ("bugs::ShiftedCount",),
        "bugs::Conjugate",
        _prior("dpois", "dbin", "dnegbin"),
        _untruncated("dbin"),
        (
            Flaw("it takes the wrong size for a negative binomial", _prior("dnegbin")),
            Flaw("it may compute 0 / 0 for a probability of 1", _prior("dbin"), _with_certain_success),
        ),
    ),
    Sampler(
        ("bugs::ShiftedMultiNomial",),
        "bugs::Conjugate",
        _prior("dmulti"),
        _untruncated("dbin"),
        (
            Flaw(
                "its sampler for a latent multinomial is right only if each cell is the number of trials "
                "of one binomial at most",
                _prior("dmulti"),
                _not_thinned_cell_by_cell,
                _CELLS_IN_TURN,
            ),
        ),
        has_substitute=False,
    ),
    Sampler(
        ("glm::Generic", "glm::Generic-Gibbs"),
        BLOCK_FACTORY,
        _prior(*NORMALS),
        _untruncated(*NORMALS, "dbern", "dbin", "dpois", "dlogis", "dordered.logit", "dordered.probit"),
        (
            Flaw("it approximates Poisson outcomes", cells=_parent_of(_untruncated("dpois"))),
            Flaw(
                f"it approximates binomials whose trials are latent, or more than {MOST_EXACT_TRIALS}",
                cells=_parent_of(lambda graph, child: ~(trials_of(graph, child) <= MOST_EXACT_TRIALS)),
            ),
            Flaw(
                "it gives NaN for a binomial of 0 trials",
                cells=_parent_of(lambda graph, child: trials_of(graph, child) == 0),
            ),
            Flaw(
                "it ignores a dmnorm of length 1",
                cells=_parent_of(lambda _, child: child.family == "dmnorm" and child.target.shape[1] == 1),
            ),
            Flaw("it takes the rate of dlogis for a precision", cells=_parent_of(_untruncated("dlogis"))),
            Flaw("it approximates dordered.logit", cells=_parent_of(_untruncated("dordered.logit"))),
            _LOST_SLOPE,
        ),
    ),
    # glm::Holmes-Held is left out: it approximates logit outcomes, and glm::Generic takes all its nodes.
    Sampler(
        ("glm::ScaledGamma",),
        "glm::ScaledGamma",
        _prior("dscaled.gamma"),
        _untruncated("dnorm"),
        (Flaw("its auxiliary variable goes stale when the prior changes", cells=_with_unknown_parameters),),
    ),
    Sampler(("glm::ScaledWishart",), "glm::ScaledWishart", _prior("dscaled.wishart"), has_substitute=False),
    Sampler(("mix::DirichletCat",), "mix::DirichletCat", _prior("ddirch"), _untruncated("dcat")),
    # mix::NormMix is left out: it tempers through hundreds of levels at each update, and swaps the labels.
    # mix::LDA is left out: it draws topics with their probabilities summed out, and leaves those stale.
)
