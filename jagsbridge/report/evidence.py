"""Marginal likelihoods and Bayes factors, and the cases in which they would mislead."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.random import Generator

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import DataError, ModelError, either, listing, option, warn
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.joint import joint_of
from jagsbridge.posterior.labelling import node_name
from jagsbridge.report.bridge import log_integral
from jagsbridge.report.priors import FixedPriors
from jagsbridge.report.symmetry import with_unvisited_image
from jagsbridge.report.verdict import POOR_ESS, Convergence

_MOST_DRAWS = 20_000
_MOST_PARAMETERS = 2000
# A larger error rests on so few of the draws that it is itself unreliable.
_LARGEST_ERROR = 0.3
# A prior is vague if it is this many times as wide as the information in one observation.
_VAGUE = 10


@dataclass(frozen=True, repr=False)
class MarginalLikelihood:
    """The probability of the data, averaged over the priors, as `Fit.marginal_likelihood` gives it.

    Attributes
    ----------
    log : float
        Its natural logarithm.
    error : float
        The Monte Carlo standard error of `log`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(1, 1); germinated ~ dbin(p, 18) }"
    >>> found = jb.jags({"germinated": 5}, "p", model_code=code, seed=1).marginal_likelihood()
    >>> round(found.log, 1), found.error < 0.01
    (-2.9, True)
    """

    log: float
    error: float

    def __repr__(self) -> str:
        return f"Log marginal likelihood {self.log:.3f} (Monte Carlo error {self.error:.3f})."


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """How many times more probable the data are under one model than another. `bayes_factor` gives it.

    Attributes
    ----------
    value : float
        The Bayes factor. Above 1, the data favour the first model.
    log : float
        Its natural logarithm.
    error : float
        The Monte Carlo standard error of `log`, which is about the relative error of `value`.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> free = jb.jags({"y": 5}, "p", model_code="model { p ~ dbeta(1, 1); y ~ dbin(p, 18) }", seed=1)
    >>> even = jb.jags({"y": 5}, "p", model_code="model { p ~ dbeta(999, 999); y ~ dbin(p, 18) }", seed=1)
    >>> round(jb.bayes_factor(free, even).log, 1)
    0.5
    """

    log: float
    error: float

    @property
    def value(self) -> float:
        """The Bayes factor itself. Above 1, the data favour the first model."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    def __repr__(self) -> str:
        return (
            f"Bayes factor {self.value:.3g} (log {self.log:.3f}, Monte Carlo error {self.error:.3f}): "
            f"the data favour the {'first' if self.log > 0 else 'second'} model"
            f"{', but only weakly' if abs(self.log) < np.log(3) else ''}."
        )


@dataclass(frozen=True, eq=False)
class Evidence:
    """A fit's marginal likelihood, with what is needed to compare it fairly."""

    model: Model
    sample: Sample
    estimate: MarginalLikelihood


def evidence_of(model: Model, sample: Sample, convergence: Convergence, rng: Generator) -> Evidence:
    """Estimate the marginal likelihood by bridge sampling, or raise a ModelError that says why not."""
    if not sample.graph.observed:
        raise ModelError("The model has no observed node, so it has no marginal likelihood.")
    sample = sample.thinned_to(_MOST_DRAWS)
    joint = joint_of(model, sample)
    if not joint.size:
        return Evidence(model, sample, MarginalLikelihood(joint.log_density(np.empty((1, 0))).item(), 0.0))
    if joint.size > _MOST_PARAMETERS:
        raise ModelError(
            f"The marginal likelihood can be estimated for up to {_MOST_PARAMETERS:,} continuous parameters, "
            f"and this model has {joint.size:,}. Compare by cross-validation."
        )
    _check_draws(sample, convergence)
    draws = joint.points(model, sample).reshape(sample.n_chains, -1, joint.size)
    with np.errstate(all="ignore"):
        log, error = log_integral(joint.log_density, draws, rng)
    if not error < _LARGEST_ERROR:
        raise ModelError(
            f"These draws are too few to estimate the marginal likelihood of {joint.size:,} parameters: its "
            f"log would have an error of {_LARGEST_ERROR} or more. Keep ten times as many, with a larger "
            f"{option('n_iter')} and {either('n_thin=1', '--n-thin 1')}, or compare by cross-validation."
        )
    return Evidence(model, sample, MarginalLikelihood(log, error))


def _check_draws(sample: Sample, convergence: Convergence) -> None:
    """Refuse draws that do not stand for the whole posterior."""
    if len(sample) < POOR_ESS or len(sample.draws) < POOR_ESS / 4:
        raise ModelError(f"The marginal likelihood needs more draws. Raise {option('n_iter')}.")
    switching = sorted(convergence.mirrored & sample.graph.parameter_cells.keys())
    if mirrored := switching or with_unvisited_image(sample):
        raise ModelError(
            f"The marginal likelihood counts every order or sign of {listing(mirrored)} that fits equally "
            "well, but the chains do not move between them. Allow only one, with a prior such as "
            "`mu[2] ~ dnorm(0, 0.01) T(mu[1],)` or `T(0,)`."
        )
    if warning := convergence.warning():
        raise ModelError(f"The marginal likelihood needs chains that have converged. {warning}")


def check_same_data(models: Mapping[str, Model]) -> None:
    """Refuse models whose observed nodes, covariates that have a distribution among them, differ."""
    (first, expected), *others = ((name, _observed(model)) for name, model in models.items())
    for name, found in others:
        if not np.array_equal(found, expected):
            raise DataError(
                f"A Bayes factor compares models of the same data, but {first} and {name} have different "
                f"observations ({len(expected):,} and {len(found):,} values). Fit both to the same response, "
                "untransformed and in one order. A covariate that has a distribution in one needs it in both."
            )


def _observed(model: Model) -> FloatArray:
    graph = model.graph_for("A Bayes factor")
    masks = graph.masks(graph.observed)
    return np.concatenate([[], *(graph.known[name][0][masks[name]] for name in sorted(masks))])


def bayes_factor(first: Evidence, second: Evidence) -> BayesFactor:
    """Return the Bayes factor in favour of the first, with a warning if vague priors decide it."""
    log = first.estimate.log - second.estimate.log
    one, other = _without_shared(list(_priors(first)), list(_priors(second)))
    cost = sum(prior.cost for prior in one) - sum(prior.cost for prior in other)
    if abs(cost) > max(1, abs(log) / 10):
        names = [prior.node for prior in (one if cost > 0 else other) if prior.cost]
        warn(
            f"This Bayes factor is decided by the vague prior of {listing(names)}, which the models do not "
            f"share. That counts against its model by a factor of about {np.exp(min(abs(cost), 700)):.2g}, "
            "and a wider prior would count for more, whatever the data. Use a prior that covers only "
            "plausible values, or compare by cross-validation."
        )
    return BayesFactor(log, float(np.hypot(first.estimate.error, second.estimate.error)))


def evidence_table(fits: Mapping[str, Evidence]) -> pd.DataFrame:
    """Return each fit's marginal likelihood, and its Bayes factor against the best, which comes first."""
    best, *others = sorted(fits, key=lambda name: -fits[name].estimate.log)
    factors = {best: BayesFactor(0.0, 0.0)} | {name: bayes_factor(fits[name], fits[best]) for name in others}
    rows = {
        name: {
            "log_ml": fits[name].estimate.log,
            "error": fits[name].estimate.error,
            "log_bf": factor.log,
            "error_bf": factor.error,
            "bayes_factor": factor.value,
        }
        for name, factor in factors.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


@dataclass(frozen=True)
class _CellPrior:
    node: str
    # The family, its arguments and its bounds.
    form: tuple[object, ...]
    # What its vagueness takes from the log marginal likelihood; 0 if it is not vague.
    cost: float = field(compare=False)


def _priors(evidence: Evidence) -> Iterator[_CellPrior]:
    """Yield each fixed prior. One that holds about one observation's information costs nothing.

    Such a prior is sqrt(n) times as wide as the posterior, so it has 1 / sqrt(n) of its mass there.
    """
    fixed = FixedPriors.of(evidence.model, evidence.sample)
    n_observations = len(_observed(evidence.model))
    for prior in fixed.priors:
        # A probability or a correlation cannot have a wider prior.
        if prior.plate.distribution.discrete or (prior.low.min() >= -1 and prior.high.max() <= 1):
            continue
        excesses = 1 / (fixed.mass_under_posterior(prior) * np.sqrt(n_observations))
        forms = np.vstack([*prior.arguments, prior.low, prior.high]).T.tolist()
        for cell, form, excess in zip(prior.cells, forms, excesses, strict=True):
            name = node_name(evidence.model, prior.plate.name, cell)
            yield _CellPrior(name, (prior.plate.family, *form), np.log(excess) if excess > _VAGUE else 0.0)


def _without_shared(one: list[_CellPrior], other: list[_CellPrior]) -> list[list[_CellPrior]]:
    """Return each model's priors without those that the other has, under the same name or else another."""
    lists = [[prior for prior in own if prior not in rest] for own, rest in ((one, other), (other, one))]
    shared = Counter(prior.form for prior in lists[0]) & Counter(prior.form for prior in lists[1])
    unshared: list[list[_CellPrior]] = []
    for own in lists:
        left = shared.copy()
        unshared.append([])
        for prior in own:
            left[prior.form] -= 1
            if left[prior.form] < 0:
                unshared[-1].append(prior)
    return unshared
