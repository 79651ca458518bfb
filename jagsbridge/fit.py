"""The result of a run. It holds the record and delegates the rest, importing each feature when first used."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import FloatArray
from jagsbridge.engine.resources import read_resources
from jagsbridge.errors import ConvergenceWarning, DataError, ModelError, warn
from jagsbridge.model.binding import rebind
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE, program_of
from jagsbridge.model.selection import as_params
from jagsbridge.posterior import likelihood, penalties
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import data_tree, public_name
from jagsbridge.posterior.record import Record
from jagsbridge.prediction import dummies
from jagsbridge.prediction import simulate as prediction
from jagsbridge.report import criteria, tables
from jagsbridge.report.cautions.search import cautions_for
from jagsbridge.report.printout import Printout, printout
from jagsbridge.report.summary import Summary
from jagsbridge.report.verdict import Convergence, convergence_of
from jagsbridge.run import pipeline
from jagsbridge.run.other_priors import with_priors
from jagsbridge.settings import DaskClient, Data, FilePath, Inits, Settings, Stream, whole_number
from jagsbridge.structure.tricks import Trick, tricks_in

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData
    from matplotlib.figure import Figure
    from statsmodels.base.model import Results
    from statsmodels.base.wrapper import ResultsWrapper

    from jagsbridge.classical.comparison import Comparison
    from jagsbridge.report.sensitivity import Sensitivity

type Names = str | Sequence[str] | None


class Fit:
    """Posterior draws, with the model and data that they came from. `jags()` and `load()` make one."""

    def __init__(self, record: Record, model: Model | None = None, idata: xr.DataTree | None = None) -> None:
        self._record, self._summary = record, Summary(record.posterior)
        # What is already at hand goes where the cached properties would put it.
        if model is not None:
            self._model = model
        if idata is not None:
            self.idata = idata

    def __reduce__(self) -> tuple[object, ...]:
        return Fit, (self._record, None, vars(self).get("idata"))

    @cached_property
    def _model(self) -> Model:
        return rebind(self._record.source, program_of(self._record.source), self._record.data)

    @cached_property
    def _convergence(self) -> Convergence:
        return convergence_of(self._record, self._model, self._summary)

    @cached_property
    def _tricks(self) -> list[Trick]:
        return tricks_in(self._model)

    @cached_property
    def _cautions(self) -> list[str]:
        return cautions_for(self._record, self._model, self._tricks)

    def _sample(self, feature: str) -> Sample:
        return self._record.sample(self._model.graph_for(feature))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws and the data, for ArviZ."""
        return data_tree(self._model, self._record.posterior)

    @property
    def settings(self) -> Settings:
        """The chains, iterations, thinning and seed, with every default filled in."""
        return self._record.settings

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def cut_short(self) -> bool:
        """Whether Ctrl-C or a failure left fewer draws than were asked for."""
        return bool(self._record.cut_short)

    def summary(self, var_names: Names = None) -> pd.DataFrame:
        """Mean, sd, percentiles, R-hat and effective sample sizes, one row per node."""
        return self._summary.table(var_names)

    def to_dataframe(self) -> pd.DataFrame:
        """The draws, indexed by chain and draw, one column per node."""
        nodes, posterior = self._summary.nodes, self._record.posterior
        index = pd.MultiIndex.from_product([posterior.indexes["chain"], posterior.indexes["draw"]])
        by_node = nodes.draws().reshape(len(nodes), -1)
        return pd.DataFrame(by_node.T, index=index, columns=nodes.names, copy=False)

    def _printout(self) -> Printout:
        try:
            dic = str(self.dic()) if DEVIANCE in self._record.posterior else ""
        except ModelError as refusal:
            dic = str(refusal)
        return printout(self._record, self._convergence, dic, self._cautions)

    def __repr__(self) -> str:
        return tables.as_text(**vars(self._printout()))

    def _repr_html_(self) -> str:
        return tables.as_html(**vars(self._printout()))

    def explain(self) -> str:
        """The samplers in use, the rewrites applied, and the BUGS code that ran."""
        return self._record.explanation

    @cached_property
    def _deviance(self) -> FloatArray | None:
        if DEVIANCE not in self._record.posterior:
            return None
        if self._tricks or likelihood.is_censored(self._model):
            return likelihood.deviance(self._model, self._sample("The deviance"))
        return self._record.posterior.variables[DEVIANCE].values

    def dic(self, penalty: str = "variance") -> criteria.Dic:
        """DIC with the penalty of R2jags ("variance"), WinBUGS ("plugin") or rjags ("plummer")."""
        if penalty not in criteria.PENALTIES:
            raise ValueError(
                f"penalty must be one of {', '.join(map(repr, criteria.PENALTIES))}; it is {penalty!r}."
            )
        if self._deviance is None:
            raise ModelError("This fit has no deviance. That takes an observed node, and dic=True.")
        likelihood.check_uncertain([self._deviance])
        mean = float(self._deviance.mean())
        if penalty == "variance":
            size = criteria.variance_penalty(self._deviance)
        elif penalty == "plugin":
            size = mean - penalties.deviance_at_means(self._model, self._sample("The plug-in penalty"))
        else:
            size = penalties.plummer_penalty(self._model, self._sample("Plummer's penalty"), self._rng(None))
        determined = likelihood.determined(self._model.graph) if self._model.graph else []
        remarks = criteria.remarks_on_deviance(self._tricks, determined)
        return criteria.Dic(mean + size, size, mean, penalty, likelihood.is_censored(self._model), remarks)

    def log_likelihood(self) -> xr.Dataset:
        """Each observation's log-likelihood at each draw, also put in `idata`."""
        if "log_likelihood" not in self.idata.children:
            self.idata["log_likelihood"] = likelihood.log_likelihood(
                self._model, self._sample("The log-likelihood")
            )
        return self.idata["log_likelihood"].to_dataset()

    def loo(self) -> ELPDData:
        """ArviZ's PSIS-LOO, over the observations of all observed nodes."""
        pointwise, graph = self.log_likelihood(), self._model.graph_for("LOO")
        likelihood.check_uncertain(found.values for found in pointwise.values())
        if total := next((trick for trick in self._tricks if trick.is_total), None):
            raise ModelError(
                f"{self._model.at(total.plate)}: this {total.title} has one term for all its data, so LOO "
                "cannot leave one observation out. Give each observation a dummy of its own."
            )
        pinned = likelihood.pinned_states(self._sample("LOO")) if likelihood.discrete_parents(graph) else []
        return criteria.loo(pointwise, pinned)

    def _rng(self, seed: int | None) -> np.random.Generator:
        settings = self.settings
        if seed is not None:
            settings = replace(settings, seed=whole_number("seed", seed, 0, np.inf))
        return settings.rng(Stream.PREDICTION)

    def predict(
        self, new_data: Data = None, var_names: Names = None, *, seed: int | None = None
    ) -> xr.Dataset:
        """Posterior predictive draws, for the fitted cases or new ones. `var_names` may name any node."""
        draws, rng = self._sample("Prediction"), self._rng(seed)
        var_names = dummies.without_dummies(self._model, self._tricks, var_names)
        if new_data is None:
            return prediction.replicates(self._model, draws, var_names, rng)
        return prediction.new_cases(self._model, draws, new_data, var_names, rng)

    def prior_predictive(self, n_draws: int = 1000, *, seed: int | None = None) -> xr.Dataset:
        """Every node drawn from the model with no response observed."""
        dummies.check_prior_can_be_drawn(self._model, self._tricks)
        draws = prediction.prior_draws(self._model, whole_number("n_draws", n_draws, 1), self._rng(seed))
        return draws.drop_vars({public_name(trick.plate.name) for trick in self._tricks})

    def plot(self, var_names: Names = None) -> Figure:
        """Each node's intervals, one colour per chain."""
        from jagsbridge.report.plots import chains

        return chains.plot_intervals(self._record.posterior, var_names)

    def plot_trace(self, var_names: Names = None) -> Figure:
        from jagsbridge.report.plots import chains

        return chains.plot_trace(self._record.posterior, var_names)

    def plot_density(self, var_names: Names = None) -> Figure:
        from jagsbridge.report.plots import chains

        return chains.plot_density(self._record.posterior, var_names)

    def plot_autocorr(self, var_names: Names = None) -> Figure:
        from jagsbridge.report.plots import chains

        return chains.plot_autocorr(self._record.posterior, var_names)

    def plot_ppc(self, var_names: Names = None) -> Figure:
        """The observations beside replicates drawn from the fit."""
        from jagsbridge.report.plots.ppc import plot_ppc

        few = self._sample("A predictive check").thinned_to(200)
        # This refuses a dummy that was asked for by name.
        dummies.without_dummies(self._model, self._tricks, var_names)
        responses = dummies.without_dummies(self._model, self._tricks, None)
        replicates = prediction.replicates(self._model, few, responses, self._rng(None))
        observed = prediction.modelled_data(self._model)
        return plot_ppc(prediction.censored_alike(few.graph, replicates), observed, var_names)

    def frequentist(
        self, reference: Results | ResultsWrapper | None = None, terms: Mapping[str, str] | None = None
    ) -> Comparison:
        """The posterior beside a statsmodels fit: `reference`, or one derived from the model."""
        from jagsbridge.classical.counterpart import compare_classically

        unknown_constant = any(trick.log_constant is None and not trick.is_prior for trick in self._tricks)
        deviance = None if unknown_constant else self._deviance
        return compare_classically(self._model, self._record, self._summary, deviance, reference, terms)

    def sensitivity(
        self,
        priors: Mapping[str, Mapping[str, str]],
        *,
        inits: Inits = None,
        n_jobs: int | None = None,
        executor: Executor | DaskClient | None = None,
        progress: bool | None = None,
    ) -> Sensitivity:
        """Refit under each labelled set of other priors, such as `{"wide": {"tau": "dgamma(1, 1)"}}`."""
        from jagsbridge.report.sensitivity import sensitivity_report

        if not isinstance(priors, Mapping) or not priors or "original" in priors:
            raise ValueError(
                'Give one or more alternatives, none named "original", '
                'as in {"wide": {"tau": "dgamma(1, 1)"}}.'
            )
        sources = {label: with_priors(self._model, label, changes) for label, changes in priors.items()}
        data, params = self._record.data, as_params(self._record.requests)
        resources = read_resources(n_jobs, executor, progress)
        fits = {"original": self}
        for label, source in sources.items():
            request = pipeline.Request(source, data, params, inits, self.settings)
            fits[label] = finished(pipeline.run, request, resources)
        summaries = {label: fit._summary.moments(fit._summary.nodes) for label, fit in fits.items()}
        return sensitivity_report(summaries)

    def update(
        self,
        n_iter: float,
        *,
        n_jobs: int | None = None,
        executor: Executor | DaskClient | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """A new Fit with the draws of `n_iter` more iterations appended."""
        n_iter = whole_number("n_iter", n_iter, self.settings.n_thin)
        resources = read_resources(n_jobs, executor, progress)
        return finished(pipeline.extend, self._record, self._model, n_iter, resources)

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, which `load` and ArviZ both open."""
        from jagsbridge.storage.fit_file import save_record

        save_record(path, self._record, self.idata)


def finished[*Arguments](
    steps: Callable[[*Arguments], tuple[Record, Model]], *arguments: *Arguments, judge: bool = True
) -> Fit:
    """The fit that some steps of the pipeline make, with its warnings; or their error, with any draws."""
    try:
        fit = Fit(*steps(*arguments))
    except pipeline.Unfinished as unfinished:
        error, record = unfinished.error, unfinished.record
        error.fit = Fit(record)
        error.add_note(f"The error's `fit` holds the {record.n_draws:,} draws per chain made so far.")
        raise error from None
    if fit.cut_short:
        warn(f"This fit is cut short: {fit._record.cut_short} Use update() to go on.")
    elif judge and (message := fit._convergence.warning()):
        warn(message, ConvergenceWarning)
    for caution in fit._cautions:
        warn(caution)
    return fit


def load(path: FilePath) -> Fit:
    """A fit that `Fit.save` wrote."""
    from jagsbridge.storage.fit_file import load_record

    record, idata = load_record(path)
    return Fit(record, idata=idata)


def compare(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """DIC and LOO of fits to the same observations, with the best LOO first."""
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ValueError('compare takes fits by name, as in compare({"full": full, "additive": additive}).')
    observations = {name: likelihood.observations(fit._model) for name, fit in fits.items()}
    (first, expected), *others = observations.items()
    for name, found in others:
        if not np.array_equal(found, expected):
            raise DataError(
                f"{first!r} and {name!r} were fitted to different observations "
                f"({len(expected):,} and {len(found):,} values), so their DIC and LOO cannot be compared. "
                "Fit both to the same response, untransformed and in one order."
            )
    deviances = {name: fit._deviance for name, fit in fits.items()}
    return criteria.comparison_table({name: fit.loo() for name, fit in fits.items()}, deviances)
