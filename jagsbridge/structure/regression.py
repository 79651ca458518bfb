"""Read a model as a regression: its generalised linear outcomes, and its linear predictors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import FloatArray, Masks
from jagsbridge.bugs.tree import Call, Expression, inputs_of, walk
from jagsbridge.model.builtins.functions import INVERSE_LINKS
from jagsbridge.model.evaluate import Plate, logistic_argument
from jagsbridge.model.graph import Graph, plates_in, select
from jagsbridge.structure.dependencies import densities_with, sole_parent_cells
from jagsbridge.structure.latent import is_random_effect
from jagsbridge.structure.linear import Affine, Linear

# The inverse links that each family may have; "" is the identity.
_INVERSE_LINKS = {
    "dnorm": ("",),
    "dpois": ("exp",),
    "dbin": ("ilogit", "phi", "icloglog"),
}
# A fixed factor with more levels than this is treated as a random effect is, which keeps it sparse.
_MOST_FIXED_LEVELS = 12
# A covariate that is this much larger than what the others leave of it has a square with six digits.
_WORST_CONDITION = 1e5


@dataclass(frozen=True, eq=False)
class Regression:
    plate: Plate
    # "dnorm", "dpois" or "dbin", which includes Bernoulli outcomes.
    family: str
    inverse_link: str
    predictor: Affine
    outcome: FloatArray
    # All 1 except for a binomial.
    trials: FloatArray


def trials_of(graph: Graph, plate: Plate) -> FloatArray:
    """Return each instance's number of trials: NaN if it is latent, and 1 for any node but a binomial."""
    is_binomial = plate.family == "dbin"
    trials = graph.scope(plate).value(plate.stochastic.arguments[1])[0] if is_binomial else 1.0
    return np.broadcast_to(trials, plate.size)


def regression_of(linear: Linear, plate: Plate) -> Regression | None:
    """Read an observed plate as a generalised linear model; None if it is not one."""
    relation = plate.stochastic
    graph = linear.graph
    trials = trials_of(graph, plate)
    if relation.lower or relation.upper or np.isnan(trials).any():
        return None
    family = "dbin" if plate.family == "dbern" else plate.family
    for inverse_link in _INVERSE_LINKS.get(family, ()):
        predictor = linear.predictor(plate, relation.arguments[0], inverse_link)
        if predictor and predictor.terms:
            return Regression(plate, family, inverse_link, predictor, graph.scope(plate).outcome()[0], trials)
    return None


@dataclass(frozen=True, eq=False)
class Predictors:
    """A model's linear predictors, whatever they feed, and the parts that its parameters play in them."""

    graph: Graph

    @cached_property
    def forms(self) -> list[Affine]:
        """The arguments of inverse links, and the observations' locations, as far as they are linear."""
        linear = Linear(self.graph, lenient=True)
        plates = [*select(plates_in(self.graph.deterministic), self.graph.informative), *self.graph.observed]
        found = (linear.predictor(plate, part) for plate in plates for part in _possible_predictors(plate))
        return [form for form in found if form and form.terms]

    @cached_property
    def coefficients(self) -> Masks:
        """The cells that share a predictor with others."""
        masks = self.graph.masks()
        for term in (term for form in self.forms if len(form.terms) > 1 for term in form.terms):
            masks[term.name][term.cells] = True
        return masks

    @cached_property
    def grouped(self) -> list[str]:
        """The variables with a cell per group, so that no observation has two. The largest comes first."""
        graph = self.graph
        found = []
        for name, cells in graph.parameter_cells.items():
            priors = graph.priors_of(name)
            if len(cells) > _MOST_FIXED_LEVELS or (len(cells) > 2 and is_random_effect(graph, priors)):
                children = densities_with(graph, name, graph.observed)
                if priors[0].distribution.rank or sole_parent_cells(graph, name, children) is not None:
                    found.append(name)
        return sorted(found, key=lambda name: -len(graph.parameter_cells[name]))

    @cached_property
    def is_ill_conditioned(self) -> bool:
        """Whether samplers that work with the squares of the covariates would lose them to rounding."""
        for form in self.forms:
            columns = [term.weights for term in form.terms if term.is_shared and np.ptp(term.weights)]
            if columns and len(form.terms) > 1:
                root = np.abs(np.linalg.qr(np.column_stack([np.ones(len(columns[0])), *columns]), mode="r"))
                if (root.max(axis=0)[: len(root)] > _WORST_CONDITION * root.diagonal()).any():
                    return True
        return False


def _possible_predictors(plate: Plate) -> list[Expression]:
    found = []
    for part in walk(*inputs_of(plate.relation)) if plate.is_random else walk(plate.expression):
        if isinstance(part, Call) and part.function in INVERSE_LINKS.values():
            found.append(part.arguments[0])
        elif isinstance(part, Call) and part.function == "/" and (log_odds := logistic_argument(part)):
            # Its own `exp` holds the same predictor.
            return [log_odds]
    if plate.is_random and (plate.distribution.locations == (0,) or plate.family == "dlnorm"):
        found.append(plate.stochastic.arguments[0])
    return found
