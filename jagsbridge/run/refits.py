"""Cross-validation by refits: each fold is left out of the data, and predicted by a fit to the rest."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jagsbridge.arrays import Arrays, BoolArray, FloatArray, IntArray, Masks, Names, Values
from jagsbridge.bugs.printer import program_text
from jagsbridge.bugs.source import Source
from jagsbridge.data.variable import Variable
from jagsbridge.engine.resources import Resources
from jagsbridge.errors import ConvergenceWarning, JagsBridgeWarning, ModelError, option, warn
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE, rebind, reread
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.posterior.record import Record
from jagsbridge.report.criteria import Groups, Pointwise
from jagsbridge.report.kfold import KFold, folds_of, kfold_of, predictive_densities, units_of_terms
from jagsbridge.report.verdict import convergence_of
from jagsbridge.run import pipeline
from jagsbridge.run.batch import run_each, with_own_seed
from jagsbridge.settings import Settings, Stream
from jagsbridge.structure.dependencies import CellGraph


@dataclass(frozen=True, eq=False)
class _Fold:
    """What a worker needs to refit without some observations, and then to predict them."""

    source: Source
    data: dict[str, Variable]
    # The same without the fold's observations.
    rest: dict[str, Variable]
    inits: list[Arrays]
    settings: Settings
    var_names: Names
    # For each term of the log-likelihood, the number of its unit within the fold, or -1.
    units: IntArray


def cross_validate(
    record: Record,
    var_names: Names,
    k: int,
    seed: int,
    resources: Resources,
    pointwise: Pointwise,
    groups: Groups | None,
) -> KFold:
    """Refit without each of `k` folds of the units, and return how well those are predicted."""
    model = pointwise.units.model
    units = units_of_terms(pointwise, groups)
    folds = folds_of(int(units.max()) + 1, k, seed)
    # The data block is not run again, since it may be random or may make the response.
    source = Source(program_text(model.program), model.source.name)
    cells = CellGraph(pointwise.layout.graph)
    terms, held = pointwise.layout.held_cells(cells)
    # Leaving data out makes no value impossible, so the fit's last draws are valid starts.
    inits = [state.values for state in record.states]

    def fold(number: int) -> _Fold:
        is_out = (units >= 0) & (folds[units] == number)
        rest = _without(model, cells.split(np.isin(cells.firsts, held[is_out[terms]])))
        settings = replace(with_own_seed(record.settings, number), n_chains=len(inits), dic=True)
        within = np.where(is_out, np.flatnonzero(folds == number).searchsorted(units), -1)
        return _Fold(source, model.data, rest, inits, settings, var_names, within)

    numbers = range(folds.max() + 1)
    keys = [f"fold {number + 1}" for number in numbers]
    results = run_each((partial(_predict, fold(number)) for number in numbers), keys, resources)
    if len(results) < len(keys):
        raise KeyboardInterrupt
    scores = np.empty((2, len(folds)))
    for number, (key, result) in enumerate(results.items()):
        if isinstance(result, Exception):
            result.add_note(f"This happened in the refit without {key}.")
            raise result
        scores[:, folds == number] = result
    return kfold_of(pointwise, groups, folds, *scores)


def _without(model: Model, cells: Masks) -> dict[str, Variable]:
    """Return the data without these cells and their censoring. A model that still needs them is refused."""
    graph = model.graph_for("Cross-validation")
    for plate in (plate for plate in graph.observed if plate.distribution.censors):
        for reference, read in plate.reads:
            is_gone: BoolArray = np.broadcast_to(cells[reference.text][read].any(axis=1), plate.size)
            cells[plate.name][plate.target[is_gone]] = True
    is_observed = graph.masks(graph.observed)
    blanks = {
        name: mask for name in model.data.keys() & cells if (mask := cells[name] & is_observed[name]).any()
    }
    rest = model.data | {name: model.data[name].without(mask) for name, mask in blanks.items()}
    without = rebind(model.source, model.program, rest).graph
    is_read = without and without.ancestry(without.masks(without.observed), by_step=True)
    for name, mask in blanks.items():
        if not is_read or is_read[name][mask].any():
            raise ModelError(
                f"Some of `{name}` cannot be left out, since the model of the other observations reads it, "
                f"as a series reads its past or a prior may read `mean({name})`. Leave out whole series or "
                f"sites with `{option('by')}`, or pass what is read as data of its own."
            )
    return rest


def _predict(fold: _Fold, resources: Resources) -> FloatArray:
    """Refit, and return the log predictive density of each unit left out, and its effective draws."""
    request = pipeline.Request(fold.source, fold.rest, [DEVIANCE], fold.inits, fold.settings)
    # The fit itself has given any warning about the model.
    with warnings.catch_warnings(action="ignore", category=JagsBridgeWarning):
        try:
            record, refitted = pipeline.run(request, resources)
        except pipeline.Unfinished as unfinished:
            raise unfinished.error from None
    if record.cut_short:
        raise KeyboardInterrupt
    if message := convergence_of(record, refitted).warning():
        warn(message, ConvergenceWarning)
    model = reread(fold.source, fold.data)
    sample = _for_all_data(record.sample(refitted.graph_for("Cross-validation")), model, fold.settings)
    return predictive_densities(sample, likelihood.layout_of(model, sample, fold.var_names), fold.units)


def _for_all_data(sample: Sample, model: Model, settings: Settings) -> Sample:
    """Return a refit's draws for the whole model, with new draws of what only the fold would inform."""
    graph = model.graph_for("Cross-validation")
    cells = graph.parameter_cells

    def parameters(values: Values, _: int) -> Values:
        return {name: values[name][:, own] for name, own in cells.items()}

    draws = sample.gather(cells, parameters, settings.rng(Stream.PREDICTION))
    variables = {name: CellDraws(cells[name], found) for name, found in draws.items()}
    return replace(sample, graph=graph, variables=variables)
