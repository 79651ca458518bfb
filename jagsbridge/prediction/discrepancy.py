"""How far the data, and data replicated from the fit, lie from what each draw expects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import sparse

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.errors import ModelError
from jagsbridge.model.builtins.moments import has_moments, moments
from jagsbridge.model.graph import inputs_to
from jagsbridge.posterior.draws import Sample
from jagsbridge.prediction.responses import Response
from jagsbridge.prediction.simulate import replicated

type Statistic = str | Callable[[FloatArray], float]


def _root(values: FloatArray) -> FloatArray:
    """With its sign, since a normal's mean may stray below 0 however positive the data are."""
    return np.sign(values) * np.sqrt(np.abs(values))


def _freeman_tukey(data: FloatArray, expected: FloatArray, _: FloatArray) -> FloatArray:
    return np.square(_root(data) - _root(expected))


def _chi_square(data: FloatArray, expected: FloatArray, variance: FloatArray) -> FloatArray:
    # A count that is certain, as at an empty site, adds nothing.
    return np.square(data - expected) / np.where(variance > 0, variance, np.inf)


STATISTICS = {"freeman-tukey": _freeman_tukey, "chi-square": _chi_square}


@dataclass(frozen=True, eq=False)
class Discrepancy:
    response: Response
    statistic: Statistic
    # The cells that count, and the group in which each is totalled, if any.
    cells: IntArray
    groups: IntArray | None

    def draws(self, sample: Sample, rng: Generator) -> tuple[FloatArray, FloatArray]:
        """The statistic of the data and of a replicate, as (chain, draw). A censored value takes its draw."""
        name, plates = self.response.name, self.response.plates
        self._check()

        def both(values: Values, n_draws: int) -> Values:
            sets = {
                "observed": values[name],
                "replicated": replicated(sample.graph, [name], values, rng, n_draws)[name],
            }
            if callable(self.statistic):
                return {kind: self._of_function(self.statistic, data) for kind, data in sets.items()}
            expected, variance = (self._totals(part) for part in self._moments(values, n_draws))
            terms = STATISTICS[self.statistic]
            return {
                kind: terms(self._totals(self._counted(data)), expected, variance).sum(axis=(1, 2))[:, None]
                for kind, data in sets.items()
            }

        found = sample.gather({name, *inputs_to(plates)}, both, rng)
        return found["observed"][..., 0], found["replicated"][..., 0]

    def _check(self) -> None:
        if callable(self.statistic):
            return
        if self.statistic not in STATISTICS:
            raise ValueError(
                f"statistic must be {', '.join(map(repr, STATISTICS))} or a function of one data set, such "
                f"as np.max; it is {self.statistic!r}."
            )
        for plate in self.response.plates:
            if not has_moments(plate.family):
                raise ModelError(
                    f"{self.response.model.at(plate)}: jagsbridge has no expected value for "
                    f"`{plate.family}`. Pass a function of the data as `statistic`."
                )

    @cached_property
    def _codes(self) -> FloatArray:
        return np.arange(1.0, self.response.n_categories + 1)[:, None]

    def _counted(self, data: FloatArray) -> FloatArray:
        """As (draws, categories or 1, cells). A category counts 1 in its own row."""
        chosen = data[:, None, self.cells]
        return 1.0 * (chosen == self._codes) if len(self._codes) else chosen

    def _moments(self, values: Values, n_draws: int) -> FloatArray:
        """The mean and the variance of what `_counted` gives."""
        found = np.zeros((2, n_draws, max(1, len(self._codes)), len(self.response.is_recorded)))
        for plate in self.response.plates:
            arguments, lower, upper = self.response.graph.scope(plate, values).parameters()
            for row, code in enumerate(self._codes):
                share = np.exp(plate.distribution.log_density(code[None], arguments))
                found[0, :, row][:, plate.target[:, 0]] = share
                found[1, :, row][:, plate.target[:, 0]] = share * (1 - share)
            if not len(self._codes):
                for held, moment in zip(found, moments(plate.family, arguments, lower, upper), strict=True):
                    held[:, 0][:, plate.target] = moment.reshape(*moment.shape[:2], -1)
        return found[..., self.cells]

    @cached_property
    def _membership(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self.cells)), (self.groups, np.arange(len(self.cells)))))

    def _totals(self, values: FloatArray) -> FloatArray:
        if self.groups is None:
            return values
        totals = self._membership @ values.reshape(-1, len(self.cells)).T
        return np.asarray(totals.T.reshape(*values.shape[:-1], -1))

    def _of_function(self, function: Callable[[FloatArray], float], data: FloatArray) -> FloatArray:
        """The function gets the groups' totals, or else the response in its own shape with NaN for gaps."""
        if self.groups is None:
            sets = np.full(data.shape, np.nan)
            sets[:, self.cells] = data[:, self.cells]
            sets = sets.reshape(len(data), *self.response.graph.shapes[self.response.name])
        else:
            sets = self._totals(data[:, self.cells])
        results = np.array([function(one) for one in sets], dtype=float).reshape(len(data), -1)
        if results.shape[1] != 1:
            raise ValueError(f"`statistic` must give one number for a data set, but gave {results.shape[1]}.")
        if np.isnan(results).any() and np.isnan(sets).any():
            raise ValueError(
                f"`statistic` gave NaN, and `{self.response.name}` has NaN where it is missing. "
                "Use a function that skips those, such as np.nanmax."
            )
        return results
