"""How far the data, and data replicated from the fit, lie from what each draw expects.

`sets` holds the data and a replicate, as (2, draws, cells). `counts` holds those two, their mean and their
variance, as (4, draws, categories or 1, cells).
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import Generator
from scipy import special

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.builtins.distribution import EPSILON
from jagsbridge.model.graph import inputs_to
from jagsbridge.posterior.draws import Sample
from jagsbridge.prediction.responses import Response
from jagsbridge.prediction.simulate import replicated

type Statistic = str | Callable[[FloatArray], float]

_TENTHS = 10
_FEWEST_DRAWS = 200
_MOST_DRAWS = 1000
_MOST_CELLS = 4_000_000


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
    if all(plate.distribution.law for plate in response.plates):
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
