"""What kind of data a response holds, for checks that must suit them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jagsbridge.arrays import BoolArray, FloatArray
from jagsbridge.model.axes import LEVELS
from jagsbridge.model.builtins.moments import is_categorical
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.model.labels import label_texts
from jagsbridge.model.model import Model
from jagsbridge.prediction.censoring import Censoring, censoring_of
from jagsbridge.structure.regression import trials_of


@dataclass(frozen=True, eq=False)
class Response:
    model: Model
    name: str

    @property
    def graph(self) -> Graph:
        return self.model.graph_for("A predictive check")

    @cached_property
    def plates(self) -> list[Plate]:
        return [plate for plate in self.graph.plates if plate.is_random and plate.name == self.name]

    @cached_property
    def censoring(self) -> Censoring | None:
        return censoring_of(self.graph, self.name)

    @cached_property
    def is_recorded(self) -> BoolArray:
        """For each cell, whether it has a distribution and was observed, if only as censored."""
        mask = self.graph.masks(self.graph.observed)[self.name]
        if self.censoring:
            mask[self.censoring.cells] = True
        return mask & self.graph.masks(self.plates)[self.name]

    @cached_property
    def n_categories(self) -> int:
        """0 unless the values are categories."""
        if not all(is_categorical(plate.distribution) for plate in self.plates):
            return 0
        return max(
            plate.distribution.support(*self.graph.scope(plate).parameters()[0])[1] for plate in self.plates
        )

    @cached_property
    def trials(self) -> FloatArray | None:
        """The trials of each binomial or Bernoulli cell; None unless the data give them all."""
        if not all(plate.family in ("dbin", "dbern") for plate in self.plates):
            return None
        trials = np.ones(len(self.is_recorded))
        for plate in self.plates:
            trials[plate.target[:, 0]] = trials_of(self.graph, plate)
        return None if np.isnan(trials[self.is_recorded]).any() else trials

    @property
    def is_binary(self) -> bool:
        return self.trials is not None and bool((self.trials[self.is_recorded] <= 1).all())

    @property
    def categories(self) -> dict[float, str]:
        """The label of each value of a binary or categorical response; empty for any other."""
        if self.is_binary:
            return {0: "0", 1: "1"}
        levels = self.model.labels.get((self.name, LEVELS), pd.Index([]))
        texts = label_texts(levels)
        return {
            code: texts[code - 1] if code <= len(texts) else str(code)
            for code in range(1, self.n_categories + 1)
        }
