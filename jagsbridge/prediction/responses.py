"""A response as the predictive checks see it: its kind, and what each draw expects of it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Name
from jagsbridge.errors import ModelError, listing
from jagsbridge.model.axes import LEVELS
from jagsbridge.model.builtins.distribution import TINY
from jagsbridge.model.builtins.moments import is_categorical, moments
from jagsbridge.model.builtins.multivariate import interval_ends
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.model.labels import label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Grid
from jagsbridge.prediction.simulate import outcomes_of
from jagsbridge.structure.regression import trials_of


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
        is_named = Grid.of(self.model, self.name, self.model.shapes[self.name]).mask(self.parts)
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
