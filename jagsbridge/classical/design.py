"""A model seen as a regression: an offset, fixed columns and random effects."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Number, names_in
from jagsbridge.errors import ModelError
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model
from jagsbridge.structure.effects import is_random_effect, scales_of
from jagsbridge.structure.linear import Affine, Linear, Term
from jagsbridge.structure.regression import Regression, regression_of


@dataclass(frozen=True, eq=False)
class RandomEffect:
    term: Term
    prior: Plate
    # It is drawn from a standard distribution, and a parameter scales it in the predictor.
    is_standardised: bool = False

    @cached_property
    def _places(self) -> tuple[IntArray, IntArray]:
        """For each row, the pass through the prior's loops that defines its effect, and its element."""
        cells = self.prior.target.ravel()
        order = np.argsort(cells)
        found = order[np.searchsorted(cells[order], self.term.cells).clip(max=len(cells) - 1)]
        passes, elements = np.divmod(found, self.prior.target.shape[1])
        return passes, elements

    @property
    def passes(self) -> IntArray:
        return self._places[0]

    @property
    def element(self) -> int | None:
        """Its position in a multivariate node, with whose other elements it is correlated."""
        if not self.prior.distribution.rank:
            return None
        elements = self._places[1][self.term.weights != 0]
        if np.ptp(elements):
            raise refusal(f"the rows use different elements of the multivariate `{self.term.name}`")
        return int(elements[0])

    @property
    def label(self) -> str:
        """Such as `u`, `B[,2]` or, for one of several lines that define a variable, `B[j,2]`."""
        target = self.prior.relation.target
        if self.element is not None:
            return f"{target.text}[,{self.element + 1}]"
        is_part = any(isinstance(part, Number) for part in target.subscripts)
        return expression_text(target).replace(" ", "") if is_part else target.text


@dataclass(frozen=True)
class Design:
    regression: Regression
    offset: FloatArray
    # The column of each fixed coefficient, by its variable and cell.
    fixed: dict[tuple[str, int], FloatArray]
    random: list[RandomEffect]
    # Known multiples of the precision of a normal outcome.
    weights: FloatArray


def refusal(reason: str) -> ModelError:
    return ModelError(
        f"This model has no classical counterpart that jagsbridge can derive: {reason}. "
        "Fit one with lm, glm or statsmodels, and pass it as frequentist(reference, terms)."
    )


def design_of(model: Model, graph: Graph) -> Design:
    """The model as a regression: its predictor as an offset, fixed columns and random effects."""
    if len(graph.observed) != 1:
        raise refusal(f"it has {len(graph.observed)} observed lines, where a regression has one")
    scales = {name: scales_of(graph, name) for name in graph.parameter_cells}
    # With its scale held at 1, an effect such as `sigma * z[j]` is linear.
    units = {scale: np.ones((1, 1)) for scale in chain(*scales.values()) if not graph.shapes[scale]}
    linear = Linear(replace(graph, known=graph.complete(units)) if units else graph)
    [plate] = graph.observed
    if (regression := regression_of(linear, plate)) is None:
        raise refusal(
            f"{model.at(plate)} is not a normal, binomial or Poisson outcome with a linear predictor"
        )
    offset, pending = regression.predictor.offset, list(regression.predictor.terms)
    fixed: dict[tuple[str, int], FloatArray] = {}
    random = []
    while pending:
        term = pending.pop(0)
        priors = _priors_of(graph, term)
        if scales[term.name] & units.keys():
            random.append(RandomEffect(term, priors[0], is_standardised=True))
        elif not term.is_shared and is_random_effect(graph, priors):
            random.append(RandomEffect(term, priors[0]))
            mean = _population_mean(linear, random[-1], is_only_prior=len(priors) == 1)
            offset, pending = offset + mean.offset, [*pending, *mean.terms]
        else:
            for cell in np.unique(term.cells[term.weights != 0]).tolist():
                column = np.where(term.cells == cell, term.weights, 0.0)
                fixed[term.name, cell] = fixed.get((term.name, cell), 0.0) + column
    is_normal = regression.family == "dnorm"
    weights = _precision_weights(Linear(graph), plate) if is_normal else np.ones(plate.size)
    return Design(regression, offset, fixed, random, weights)


def _priors_of(graph: Graph, term: Term) -> list[Plate]:
    candidates = (prior for prior in graph.parameters if prior.name == term.name)
    priors = [prior for prior in candidates if np.isin(term.cells, prior.target).any()]
    if not priors or any(prior.distribution.discrete for prior in priors):
        raise refusal(f"its predictor is not linear in continuous parameters, because of `{term.name}`")
    return priors


def _population_mean(linear: Linear, effect: RandomEffect, is_only_prior: bool) -> Affine:
    """What a random effect's mean adds to each row's predictor."""
    prior, relation = effect.prior, effect.prior.stochastic
    is_normal = (
        is_only_prior and prior.family in ("dnorm", "dmnorm", "dmnorm.vcov") and not relation.bounds_letter
    )
    mean = linear.predictor(prior, relation.arguments[0], element=effect.element) if is_normal else None
    if mean is None or not _has_one_spread(linear, prior):
        raise refusal(f"the random effect `{prior.name}` is not one normal population with a linear mean")
    return mean.map(lambda array: array[effect.passes]).times(effect.term.weights)


def _has_one_spread(linear: Linear, prior: Plate) -> bool:
    if prior.distribution.rank:
        return not names_in(prior.stochastic.arguments[1]) & prior.counters.keys()
    return not np.ptp(_precision_weights(linear, prior))


def _precision_weights(linear: Linear, plate: Plate) -> FloatArray:
    """The known factors by which the rows' precisions differ from one unknown one."""
    expression = plate.stochastic.arguments[1]
    precision = linear.predictor(plate, expression)
    if precision and precision.is_multiple and precision.terms[0].is_shared:
        return precision.terms[0].weights
    if precision is None and not names_in(expression) & plate.counters.keys():
        return np.ones(plate.size)
    raise refusal(f"`{plate.name}` does not have one unknown variance")
