"""The posterior predictive check: its statistics, the Bayesian p-value and c-hat.

`sets` holds the data and a replicate, as (2, draws, cells). `counts` holds those two, their mean and their
variance, as (4, draws, categories or 1, cells).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Names, Values
from jagsbridge.bugs.tree import Name
from jagsbridge.errors import ModelError, listing, warn
from jagsbridge.model.axes import LEVELS
from jagsbridge.model.builtins.distribution import EPSILON, TINY
from jagsbridge.model.builtins.moments import has_moments, is_categorical, moments
from jagsbridge.model.builtins.multivariate import interval_ends
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, leading_to
from jagsbridge.model.labels import label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import CellFinder, Requests
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.prediction.simulate import outcomes_of, replicated
from jagsbridge.report.criteria import LikelihoodTerms
from jagsbridge.structure.regression import trials_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Statistics that differ by this share are equal but for the order of their sums.
_TIE = 1e-9
type Statistic = str | Callable[[FloatArray], float]

_TENTHS = 10
_FEWEST_DRAWS = 200
_MOST_DRAWS = 1000
_MOST_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Response:
    """An observed variable, with the mean, variance and residuals that a predictive check needs."""

    model: Model
    name: str
    # The subscripts of the parts to check.
    parts: list[str]

    @property
    def graph(self) -> Graph:
        return self.model.graph_for("A predictive check")

    @cached_property
    def plates(self) -> list[Plate]:
        return [plate for plate in self.graph.plates if plate.is_random and plate.name == self.name]

    @cached_property
    def is_compared(self) -> BoolArray:
        """For each cell, whether it has a distribution, and is observed or read by another response.

        A censored time or an unseen animal's distance is missing because of its value. It counts with its
        draws, since the observed values alone would not look like replicates.
        """
        graph = self.graph
        is_read = graph.ancestry(graph.masks(plate for plate in graph.observed if plate.name != self.name))
        is_known = graph.masks(graph.observed)[self.name] | is_read[self.name]
        return is_known & graph.masks(self.plates)[self.name]

    @cached_property
    def cells(self) -> IntArray:
        """The cells that are compared, among the parts to check."""
        is_named = CellFinder.of(self.model, self.name, self.model.shapes[self.name]).mask(self.parts)
        return np.flatnonzero(self.is_compared & is_named.ravel())

    @cached_property
    def censoring_times(self) -> FloatArray:
        """For each cell, the limit that a `dinterval` says it exceeds, with none above; otherwise NaN."""
        times = np.full(len(self.is_compared), np.nan)
        for plate in self.graph.observed:
            value = plate.stochastic.arguments[0]
            if plate.distribution.censors and value in plate.cells and value.text == self.name:
                scope = self.graph.scope(plate)
                (_, cuts), _, _ = scope.parameters()
                low, high = interval_ends(scope.outcome(), cuts)
                times[plate.cells[value]] = np.where(np.isposinf(high), low, np.nan)[0]
        return times

    @cached_property
    def codes(self) -> FloatArray:
        """The numbers of a categorical response's categories; empty for any other."""
        if not all(is_categorical(plate.distribution) for plate in self.plates):
            return np.empty(0)
        ends = (plate.distribution.support(*self.graph.scope(plate).parameters()[0]) for plate in self.plates)
        return np.arange(1.0, max(last for _, last in ends) + 1)

    @cached_property
    def trials(self) -> FloatArray | None:
        """The trials of each binomial or Bernoulli cell; None unless the data give them all."""
        if not all(plate.family in ("dbin", "dbern") for plate in self.plates):
            return None
        trials = np.ones(len(self.is_compared))
        for plate in self.plates:
            trials[plate.target[:, 0]] = trials_of(self.graph, plate)
        return None if np.isnan(trials[self.is_compared]).any() else trials

    @property
    def is_binary(self) -> bool:
        return self.trials is not None and bool((self.trials[self.is_compared] <= 1).all())

    @property
    def categories(self) -> dict[float, str]:
        """The label of each value of a binary or categorical response; empty for any other."""
        if self.is_binary:
            return {0: "0", 1: "1"}
        texts = label_texts(self.model.labels.get((self.name, LEVELS), pd.Index([])))
        return {code: texts[at] if at < len(texts) else f"{code:g}" for at, code in enumerate(self.codes)}

    def moments(self, values: Values, n_draws: int) -> FloatArray:
        """The mean and the variance, as (2, draws, categories or 1, cells). A category counts as 0 or 1."""
        found = np.zeros((2, n_draws, max(1, len(self.codes)), len(self.is_compared)))
        for plate in self.plates:
            arguments, lower, upper = self.graph.scope(plate, values).parameters()
            for row, code in enumerate(self.codes):
                share = np.exp(plate.distribution.log_density(np.full((1, 1), code), arguments))
                found[0, :, row][:, plate.target[:, 0]] = share
                found[1, :, row][:, plate.target[:, 0]] = share * (1 - share)
            if not len(self.codes):
                for held, moment in zip(found, moments(plate.family, arguments, lower, upper), strict=True):
                    held[:, 0][:, plate.target] = moment.reshape(*moment.shape[:2], -1)
        return found

    def quantile_residuals(self, sets: FloatArray, values: Values, rng: Generator) -> FloatArray:
        """The normal score of P(Y <= y) for each value, which is standard normal if the model is true."""
        log_shares = np.full(sets.shape, np.nan)
        for plate, (data, found) in product(self.plates, zip(sets, log_shares, strict=True)):
            arguments, lower, upper = self.graph.scope(plate, values).parameters()
            distribution = plate.distribution
            cells = plate.target[:, 0]
            log_share = distribution.log_mass(arguments, lower, data[:, cells]) - distribution.log_mass(
                arguments, lower, upper
            )
            if distribution.discrete:
                # A count gets a random point within its own probability.
                own = np.exp(distribution.log_density(data[:, cells], arguments, lower, upper) - log_share)
                log_share = log_share + np.log1p(-rng.uniform(size=own.shape) * own)
            found[:, cells] = log_share
        # Logs keep the digits of both tails, for as far as a float can hold a tail's area.
        return np.asarray(special.ndtri_exp(log_shares.clip(np.log(TINY), -TINY)))


def response_of(model: Model, name: str, parts: list[str]) -> Response:
    """The response to check. A `dinterval` or `dround` only describes another node, which takes its place."""
    if name not in model.responses:
        raise ModelError(f"`{name}` is not observed. Name one of these: {listing(outcomes_of(model), 10)}.")
    response = Response(model, name, parts)
    plate = response.plates[0]
    value = plate.stochastic.arguments[0]
    if plate.family in ("dinterval", "dround") and isinstance(value, Name):
        described = Response(model, value.text, parts)
        return described if described.plates else response
    return response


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
    units = LikelihoodTerms(model, Labeller(model).dataset({name: terms}, range(1)))
    factors = [by] if isinstance(by, str) else list(by or [])
    if statistic is None and not factors:
        return _overall(response, units, few_draws(sample, response), rng)
    statistic = statistic or _usual_statistic(response)
    if response.categories and not factors and not callable(statistic):
        # Single 0s, 1s or categories fit whatever the model, so a table of them is totalled by rows.
        factors = list(units.sizes[public_name(name)])[:-1][:1]
        if not factors:
            warn(f"`{name}` holds single outcomes, which pass this test in any model. Leave out `statistic`.")
    groups = _groups(units, factors, response.cells) if factors else None
    compute = partial(_one_statistic, response, statistic, groups)
    [pair] = gather_sets(response, sample, rng, compute).values()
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


def _overall(response: Response, units: LikelihoodTerms, sample: Sample, rng: Generator) -> PredictiveCheck:
    """Combine several tests, by the most sds that any statistic lies above its replicates' mean."""
    # Other data, such as a censoring indicator, may be made from the response itself.
    given = set().union(*(stage.parents for stage in leading_to(sample.graph.stages, [response.name])))
    choices = [by for by in units.choices() if by in given or by in units.terms.sizes]
    # The total of a multivariate node may be fixed, as a Dirichlet's is.
    is_multivariate = response.plates[0].distribution.rank > 0
    found = {} if is_multivariate else {by: _groups(units, [by], response.cells) for by in choices}
    groupings = {by: groups for by, groups in found.items() if np.bincount(groups).max() > 1}
    compute = partial(_overall_statistics, response, groupings, rng)
    pairs = gather_sets(response, sample, rng, compute)
    parts = {part: _checked(f"The test of {part}", pair, sample) for part, pair in pairs.items()}
    scores = {part: (pair - pair[1].mean()) / max(pair[1].std(), _TIE) for part, pair in pairs.items()}
    # Only a dispersion can also be too small.
    distances = [abs(score) if part == "dispersion" else score for part, score in scores.items()]
    return replace(_checked(f"Overall check of {response.name}", np.max(distances, 0), sample), parts=parts)


def _groups(units: LikelihoodTerms, factors: list[str], cells: IntArray) -> IntArray:
    """For each cell, the number of its combination of the factors' levels."""
    levels = [found.members[0].ravel()[cells] for found in map(units.groups, factors) if found]
    return np.unique(levels, axis=1, return_inverse=True)[1].ravel()


def _signed_root(values: FloatArray) -> FloatArray:
    """The signed square root, since a normal's mean may fall below 0 however positive the data are."""
    return np.sign(values) * np.sqrt(np.abs(values))


def _freeman_tukey(counts: FloatArray) -> FloatArray:
    return _signed_root(counts[:2]) - _signed_root(counts[2])


def _pearson(counts: FloatArray) -> FloatArray:
    # A count that is certain, as at an empty site, adds nothing.
    variances = np.where(counts[3] > 0, counts[3], np.inf)
    return np.asarray((counts[:2] - counts[2]) / np.sqrt(variances))


# Each statistic is the sum of the squares of these residuals.
STATISTICS = {"freeman-tukey": _freeman_tukey, "chi-square": _pearson}


def _sum_of_squares(statistic: str, counts: FloatArray) -> FloatArray:
    return np.asarray(np.square(STATISTICS[statistic](counts)).sum(axis=(2, 3)))


def totals(values: FloatArray, groups: IntArray | None) -> FloatArray:
    """The sums along the last axis within each group; with no groups, the values themselves."""
    if groups is None:
        return values
    order = groups.argsort(kind="stable")
    return np.add.reduceat(values[..., order], np.unique(groups[order], return_index=True)[1], axis=-1)


def by_tenths(values: FloatArray, expected: FloatArray, rng: Generator) -> FloatArray:
    """The sums along the last axis within each tenth of the cells, in order of what each draw expects.

    An order by the posterior mean would not do: a random effect's mean holds the data, so that high values
    would gather in the top tenth. Ties are broken at random, since a table may be sorted by its response.
    """
    n_cells = expected.shape[-1]
    order = np.lexsort([rng.random(expected.shape), expected])
    return totals(np.take_along_axis(values, order[None], axis=-1), np.arange(n_cells) * _TENTHS // n_cells)


def _qq_distance(residuals: FloatArray) -> FloatArray:
    """The mean squared distance of the standardised residuals from the line of a normal Q-Q plot."""
    n_cells = residuals.shape[-1]
    centred = np.sort(residuals) - residuals.mean(axis=-1, keepdims=True)
    standardised = centred / np.maximum(centred.std(axis=-1, keepdims=True), EPSILON)
    return np.asarray(np.square(standardised - special.ndtri((np.arange(n_cells) + 0.5) / n_cells)).mean(-1))


def few_draws(sample: Sample, response: Response) -> Sample:
    """The sample, thinned to enough draws for a plot or a rough p-value. A larger response gets fewer."""
    return sample.thinned_to(
        int(np.clip(_MOST_CELLS // len(response.is_compared), _FEWEST_DRAWS, _MOST_DRAWS))
    )


def gather_sets(
    response: Response, sample: Sample, rng: Generator, compute: Callable[[FloatArray, Values], Values]
) -> Values:
    """Replicate the response for each batch of draws, and join what `compute` makes of the sets and nodes.

    Each result is (2, draws, ...).
    """
    name = response.name
    batches: list[Values] = []
    for rows, values in sample.batches({name, *inputs_to(response.plates)}, rng):
        replicate = replicated(sample.graph, [name], values, rng, rows.stop - rows.start)[name]
        batches.append(compute(np.stack(np.broadcast_arrays(values[name], replicate)), values))
    return {title: np.concatenate([batch[title] for batch in batches], axis=1) for title in batches[0]}


def _one_statistic(
    response: Response, statistic: Statistic, groups: IntArray | None, sets: FloatArray, values: Values
) -> Values:
    """One statistic, as (2, draws), of the groups' totals or else of the cells."""
    if isinstance(statistic, str):
        return {"statistic": _sum_of_squares(statistic, totals(_counts(response, sets, values), groups))}
    given = totals(sets[..., response.cells], groups)
    if groups is None:
        # A function gets the response in its own shape, with NaN for gaps.
        given = np.full((*sets.shape[:2], *response.model.shapes[response.name]), np.nan)
        given.reshape(sets.shape)[..., response.cells] = sets[..., response.cells]
    results = np.array([[np.ravel(statistic(data)) for data in draws] for draws in given], dtype=float)
    if results.shape[2] != 1:
        raise ValueError(f"`statistic` must give one number for a data set, but gave {results.shape[2]}.")
    return {"statistic": results[..., 0]}


def _overall_statistics(
    response: Response, groupings: Mapping[str, IntArray], rng: Generator, sets: FloatArray, values: Values
) -> Values:
    """Each statistic of the overall check that suits the response's kind, as (2, draws)."""
    counts = _counts(response, sets, values)
    statistic = _usual_statistic(response)
    grouped = {
        f"totals by {by}": _sum_of_squares(statistic, totals(counts, found))
        for by, found in groupings.items()
    }
    grouped["trend"] = _sum_of_squares("chi-square", by_tenths(counts, counts[2], rng))
    if response.categories:
        return grouped
    residuals = _pearson(counts)[:, :, 0]
    if all(plate.distribution.cdf for plate in response.plates):
        residuals = response.quantile_residuals(sets, values, rng)[..., response.cells]
    # A count's quantile residual is partly random, which would blur its dispersion.
    dispersion = (
        _sum_of_squares(statistic, counts) if statistic == "freeman-tukey" else (residuals**2).sum(axis=-1)
    )
    return {
        "dispersion": dispersion,
        "outliers": abs(residuals).max(-1),
        "shape": _qq_distance(residuals),
        **grouped,
    }


def _usual_statistic(response: Response) -> str:
    return "freeman-tukey" if response.plates[0].distribution.discrete else "chi-square"


def _counts(response: Response, sets: FloatArray, values: Values) -> FloatArray:
    """The data, a replicate, their mean and their variance, as (4, draws, categories or 1, cells)."""
    counts = sets[:, :, None] == response.codes[:, None] if len(response.codes) else sets[:, :, None]
    return np.concatenate([counts, response.moments(values, sets.shape[1])])[..., response.cells]
