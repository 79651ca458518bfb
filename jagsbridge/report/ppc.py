"""A posterior predictive test: the Bayesian p-value and c-hat."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Names
from jagsbridge.errors import ModelError, listing, warn
from jagsbridge.model.builtins.moments import has_moments
from jagsbridge.model.graph import leading_to
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Requests
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.prediction import discrepancy
from jagsbridge.prediction.discrepancy import STATISTICS, Statistic
from jagsbridge.prediction.responses import Response, response_of
from jagsbridge.prediction.simulate import outcomes_of
from jagsbridge.report.units import Units

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Statistics that differ by this share are equal but for the order of their sums.
_TIE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """A posterior predictive test, as `Fit.ppc` gives it.

    Attributes
    ----------
    title : str
        The statistic, the response, and any groups.
    observed, replicated : numpy.ndarray
        The statistic of the data and of a replicate, as (chain, draw).
    parts : dict of str to PredictiveCheck
        The tests that the overall check combines, such as "outliers". Empty for any other check.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { m ~ dexp(0.1); for (i in 1:N) { y[i] ~ dpois(m) } }"
    >>> check = jb.jags({"y": [0, 0, 1, 0, 14, 0, 21, 2]}, "m", model_code=code, seed=1).ppc()
    >>> check.p_value < 0.01, check.c_hat > 5
    (True, True)
    """

    title: str
    observed: FloatArray
    replicated: FloatArray
    parts: dict[str, "PredictiveCheck"] = field(default_factory=dict)

    @property
    def p_value(self) -> float:
        """The share of draws at which the replicate's statistic is at least the data's."""
        is_tied = np.isclose(self.replicated, self.observed, rtol=_TIE, atol=0)
        return float(((self.replicated > self.observed) | is_tied).mean())

    @property
    def c_hat(self) -> float:
        """The data's mean statistic over the replicates'. Well above 1, the data are overdispersed."""
        if self.parts:
            return next(iter(self.parts.values())).c_hat
        with np.errstate(all="ignore"):
            return float(self.observed.mean() / self.replicated.mean())

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Plot the replicates' statistic against the data's.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The panel to draw in. By default, that of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            A point for each draw; or a histogram, if the data's statistic is one number.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> jb.jags(data, "b", model, seed=1).ppc(statistic="chi-square").plot().savefig("ppc.png")
        """
        from jagsbridge.report.plots.ppc import plot_statistics

        result = f"p = {self.p_value:.3f}, c-hat = {self.c_hat:.2f}"
        return plot_statistics(self.observed.ravel(), self.replicated.ravel(), f"{self.title}\n{result}", ax)

    def __repr__(self) -> str:
        result = f"{self.title}: Bayesian p-value {self.p_value:.3f}, c-hat {self.c_hat:.2f}."
        parts = ", ".join(f"{title} {part.p_value:.3f}" for title, part in self.parts.items())
        return f"{result}\nIts parts: {parts}." if parts else result


def predictive_check(
    model: Model, sample: Sample, requests: Requests, statistic: Statistic | None, by: Names, rng: Generator
) -> PredictiveCheck:
    """Test one statistic if `statistic` or `by` is given, and otherwise run the overall check."""
    first, *others = requests.items()
    if others:
        raise ModelError(f"ppc tests one response. Name one of these: {listing(outcomes_of(model), 10)}.")
    response = response_of(model, *first)
    name = response.name
    _check_statistic(response, statistic)
    if not len(response.cells):
        raise ModelError(f"None of those cells of `{name}` was observed. Name others.")
    terms = np.full((1, 1, *model.shapes[name]), np.nan)
    terms.put(response.cells, 0)
    units = Units(model, Labeller(model).dataset({name: terms}, range(1)))
    factors = [by] if isinstance(by, str) else list(by or [])
    if statistic is None and not factors:
        return _overall(response, units, discrepancy.few_draws(sample, response), rng)
    statistic = statistic or discrepancy._usual_statistic(response)
    if response.categories and not factors and not callable(statistic):
        # Single 0s, 1s or categories fit whatever the model, so a table of them is totalled by rows.
        factors = list(units.sizes[public_name(name)])[:-1][:1]
        if not factors:
            warn(f"`{name}` holds single outcomes, which pass this test in any model. Leave out `statistic`.")
    groups = _groups(units, factors, response.cells) if factors else None
    compute = partial(discrepancy._one_statistic, response, statistic, groups)
    [pair] = discrepancy.gather_sets(response, sample, rng, compute).values()
    kind = statistic.title() if isinstance(statistic, str) else getattr(statistic, "__name__", "statistic")
    totalled = f", totalled by {' and '.join(factors)}" if factors else ""
    return _checked(f"{kind.strip('<>')} of {name}{totalled}", pair, sample)


def _checked(title: str, pair: FloatArray, sample: Sample) -> PredictiveCheck:
    """The check of a statistic's values, given as (2, draws). Raises a ValueError if any is NaN."""
    if share := np.isnan(pair).any(axis=0).mean():
        raise ValueError(
            f"{title} is NaN at {share:.0%} of the draws. Use another `statistic`; where values are missing, "
            "one that skips them, such as np.nanmax."
        )
    return PredictiveCheck(title, *pair.reshape(2, sample.n_chains, -1))


def _check_statistic(response: Response, statistic: Statistic | None) -> None:
    if callable(statistic):
        return
    if statistic not in (None, *STATISTICS):
        raise ValueError(
            f"statistic must be {', '.join(map(repr, STATISTICS))} or a function of one data set, such "
            f"as np.max; it is {statistic!r}."
        )
    for plate in response.plates:
        if not has_moments(plate.family):
            raise ModelError(
                f"{response.model.at(plate)}: jagsbridge has no expected value for "
                f"`{plate.family}`. Pass a function of the data as `statistic`."
            )


def _overall(response: Response, units: Units, sample: Sample, rng: Generator) -> PredictiveCheck:
    """Combine several tests, by the most sds that any statistic lies above its replicates' mean."""
    # Other data, such as a censoring indicator, may be made from the response itself.
    given = set().union(*(stage.parents for stage in leading_to(sample.graph.stages, [response.name])))
    choices = [by for by in units.choices() if by in given or by in units.terms.sizes]
    # The total of a multivariate node may be fixed, as a Dirichlet's is.
    is_multivariate = response.plates[0].distribution.rank > 0
    found = {} if is_multivariate else {by: _groups(units, [by], response.cells) for by in choices}
    groupings = {by: groups for by, groups in found.items() if np.bincount(groups).max() > 1}
    compute = partial(discrepancy._overall_statistics, response, groupings, rng)
    pairs = discrepancy.gather_sets(response, sample, rng, compute)
    parts = {part: _checked(f"The test of {part}", pair, sample) for part, pair in pairs.items()}
    scores = {part: (pair - pair[1].mean()) / max(pair[1].std(), _TIE) for part, pair in pairs.items()}
    # Only a dispersion can also be too small.
    distances = [abs(score) if part == "dispersion" else score for part, score in scores.items()]
    return replace(_checked(f"Overall check of {response.name}", np.max(distances, 0), sample), parts=parts)


def _groups(units: Units, factors: list[str], cells: IntArray) -> IntArray:
    """For each cell, the number of its combination of the factors' levels."""
    levels = [found.members[0].ravel()[cells] for found in map(units.groups, factors) if found]
    return np.unique(levels, axis=1, return_inverse=True)[1].ravel()
