"""Which of a node's inputs vary along a curve, and at what values the others can be held."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from jagsbridge.arrays import BoolArray, FloatArray, IntArray
from jagsbridge.bugs import tree
from jagsbridge.bugs.tree import Name, Relation, Stochastic, ancestors_of, children_of, names_in
from jagsbridge.errors import ModelError, did_you_mean, listing
from jagsbridge.model.axes import LEVELS, Axis, is_range
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.labels import label_text, label_texts
from jagsbridge.model.model import Model
from jagsbridge.model.selection import CellFinder, one_node, read_choice
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.prediction.new_data.inputs import formulas_of_data_block, statements_of
from jagsbridge.prediction.new_data.layout import NewLayout
from jagsbridge.structure.latent import is_random_effect

_GRID_POINTS = 50
# An average evaluates every row at each point.
_AVERAGED_POINTS = 20
# A number with more values than this, given as `by`, is set to these quantiles.
_MOST_CURVES = 5
_CURVE_QUANTILES = (0.1, 0.5, 0.9)
# A formula holds if it leaves less than this share of the variance, which allows for rounded data.
_MOST_RESIDUAL = 1e-4
# A curve may turn this often, if a random order would be as smooth with less than this chance.
_MOST_TURNS = 2
_MOST_CHANCE = 1e-3
_MOST_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Setting:
    """The values that some cells of an input take, or the positions that are read on an axis of the node."""

    title: str
    # The values as the user writes them, and as the model reads them.
    shown: pd.Index
    codes: FloatArray
    name: str = ""
    cells: IntArray = field(default_factory=lambda: np.empty(0, np.intp))
    axis: int | None = None
    is_continuous: bool = False


@dataclass(frozen=True, eq=False)
class EffectInputs:
    """The arguments of `Fit.effect`, and the value that they give to each input of the node."""

    model: Model
    node: str
    # The text between the node's brackets.
    inside: str
    along: str
    by: str | None
    at: Mapping[str, object]
    # Whether to average over the fitted rows and new random effects, in place of holding typical values.
    average: bool = False

    @cached_property
    def layout(self) -> NewLayout:
        return NewLayout(self.model, {}, ancestors_of([self.node], statements_of(self.model)))

    @cached_property
    def grid(self) -> CellFinder:
        return CellFinder.of(self.model, self.node, self.model.shapes[self.node])

    @cached_property
    def _in_subscripts(self) -> set[str]:
        """The variables that choose cells, as `g` does in `a[g[i]]`."""
        parts = (part for relation, _ in self.layout.relations for part in tree.parts_of(relation))
        names = names_in(*(inner for part in parts if isinstance(part, Name) for inner in children_of(part)))
        return ancestors_of(names, statements_of(self.model), through_random=False)

    @cached_property
    def _structural(self) -> set[str]:
        """The variables that say which cells exist, such as the number of visits to each site."""
        names: set[str] = set()
        for relation, loops in self.layout.relations:
            ranges = filter(is_range, tree.parts_of(relation))
            names |= names_in(*children_of(relation.target), *ranges, *(loop.values for loop in loops))
        return names

    def fitted(self, name: str) -> FloatArray:
        return self.layout.graph.known[name][0]

    def _levels(self, name: str) -> pd.Index | None:
        return self.model.data[name].levels if name in self.model.data else None

    def is_index(self, name: str) -> bool:
        return name in self._in_subscripts and not (self.fitted(name) % 1 > 0).any()

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """The setting of `by`, of `along` and of each key of `at`, in that order."""
        titles = dict.fromkeys([*filter(None, [self.by]), self.along, *self.at])
        return {title: self._setting(title) for title in titles}

    @cached_property
    def varied(self) -> list[Setting]:
        """The settings of `by`, if there is one, and of `along`."""
        return [self.settings[title] for title in (self.by, self.along) if title]

    @cached_property
    def followers(self) -> list[Setting]:
        """The inputs that `at` gives a value for each of `along`'s."""
        return [
            found for found in self.settings.values() if found not in self.varied and len(found.codes) > 1
        ]

    def _setting(self, title: str) -> Setting:
        """Return the input or dimension that a name in `along` or `at` refers to."""
        name, inside = self._find(title)
        if name is None:
            axis = self._dimensions[title]
            _, labels = Labeller(self.model).coordinate(self.node, axis, np.arange(self.grid.shape[axis]))
            positions = _positions(title, labels, self.at.get(title, labels))
            is_ordered = labels.dtype.kind in "fiuM" and len(positions) > _MOST_CURVES
            return Setting(title, labels[positions], 1.0 * positions, axis=axis, is_continuous=is_ordered)
        cells = CellFinder.of(self.model, name, self.model.shapes[name]).cells(inside)
        if (levels := self._levels(name)) is not None:
            in_use = levels[np.isin(np.arange(len(levels)) + 1, self.fitted(name))]
            positions = _positions(title, levels, self.at.get(title, in_use))
            return Setting(title, levels[positions], positions + 1.0, name, cells)
        values = (
            _numbers(title, self.at[title]) if title in self.at else self._default_values(title, name, cells)
        )
        is_continuous = len(values) > 2 and not self.is_index(name)
        shown = pd.Index(values if (values % 1).any() or is_continuous else values.astype(int))
        return Setting(title, shown, values, name, cells, is_continuous=is_continuous)

    def _default_values(self, title: str, name: str, cells: IntArray) -> FloatArray:
        fitted = self.fitted(name) if self.is_index(name) else self.fitted(name)[cells]
        fitted = fitted[np.isfinite(fitted)]
        distinct = np.unique(fitted)
        if not len(distinct):
            raise ModelError(
                f"`{title}` has no values in the data. Give some, as in at={{{title!r}: [0, 1]}}."
            )
        if self.is_index(name) or len(distinct) <= (_MOST_CURVES if title == self.by else 2):
            return distinct
        if title == self.by:
            return np.unique(np.quantile(fitted, _CURVE_QUANTILES, method="nearest"))
        return np.linspace(distinct[0], distinct[-1], _AVERAGED_POINTS if self.average else _GRID_POINTS)

    @cached_property
    def _dimensions(self) -> dict[str, int]:
        """The node's axes, by the names that results give them."""
        labeller = Labeller(self.model)
        lengths = enumerate(self.grid.shape)
        return {labeller.coordinate(self.node, axis, np.arange(length))[0]: axis for axis, length in lengths}

    def _find(self, title: str) -> tuple[str | None, str]:
        """The variable and subscripts that a title means; no variable for a dimension of the node."""
        known = sorted((self.layout.needed & self.model.shapes.keys()) - self._structural - {self.node})
        columns: dict[str, list[str]] = {}
        # The data block's results share the labels of its inputs, but not their units.
        for name in sorted(self.model.data.keys() & known, key=self._formulas.__contains__):
            if len(self.model.shapes[name]) == 2 and not self.is_population((name, 1)):
                for text in label_texts(self.model.labels.get((name, 1), pd.Index([]))):
                    columns.setdefault(text, []).append(name)
        if not isinstance(title, str):
            raise ValueError(f"A covariate is named by text, not by {title!r}.")
        if title.partition("[")[0].strip() in known:
            return read_choice([title], known, ()).taken[0]
        if title in columns:
            if len(matrices := [name for name in columns[title] if name not in self._formulas]) > 1:
                raise ModelError(
                    f"{listing(matrices)} all have that column. Name one, as in `{matrices[0]}[, {title}]`."
                )
            return columns[title][0], f",{title}"
        if title in self._dimensions:
            return None, ""
        choices = [*(name for name in known if name in self.model.data), *columns, *self._dimensions]
        raise ModelError(
            f"`{self.node}` does not depend on a covariate or a dimension called `{title}`."
            f"{did_you_mean(title, choices)} It has: {listing(choices, 12) or 'none'}."
        )

    @cached_property
    def _outcome_axes(self) -> set[Axis]:
        """The axes within one outcome, such as the distance classes of a `dcat` or a `dmulti`."""
        axes: set[Axis] = set()
        for plate in self.layout.graph.observed:
            axes.update([(plate.name, LEVELS), *self.layout.spanned_axes(plate.relation.target)])
        return axes

    def is_population(self, axis: Axis) -> bool:
        """Whether the axis runs over cases or groups, and not over categories or a design's columns."""
        family = self.layout.family(axis)
        if any(name in self._in_subscripts for name, position in family if position == LEVELS):
            return True
        if any(other[0] in self.model.responses and other not in self._outcome_axes for other in family):
            return True
        return self.node in self.layout.variables_along(axis) and self._outcome_axes.isdisjoint(family)

    @cached_property
    def _pinned(self) -> set[Axis]:
        """The axes whose positions were named, so that each keeps its own covariates and effects."""
        axes = [(self.node, axis) for axis, text in enumerate(self.grid.subscripts(self.inside)) if text]
        for setting in self.settings.values():
            axes.append((setting.name, LEVELS) if setting.axis is None else (self.node, setting.axis))
        return {other for axis in axes for other in self.layout.family(axis)}

    def _free_axes(self, name: str) -> tuple[int, ...]:
        """The variable's axes that run over cases or groups, and on which no position was named."""
        axes = self.layout.axes_of(name)
        return tuple(axis[1] for axis in axes if self.is_population(axis) and axis not in self._pinned)

    @cached_property
    def _given(self) -> set[str]:
        return {setting.name for setting in self.settings.values() if setting.name}

    @cached_property
    def _censored(self) -> set[str]:
        """The variables that a `dinterval` reads. Its mean is taken over their whole distribution."""
        return inputs_to(plate for plate in self.layout.graph.observed if plate.distribution.censors)

    def _is_state(self, name: str) -> bool:
        return any(plate.distribution.discrete for plate in self.layout.graph.priors_of(name))

    @cached_property
    def averaged(self) -> set[str]:
        """The stochastic variables that take their mean: random effects, states, and any without draws."""
        graph = self.layout.graph
        names: set[str] = set()
        for name in {plate.name for plate in graph.plates if plate.is_random} - self._given:
            priors = graph.priors_of(name)
            if name in self.model.responses:
                is_downstream = not self._given.isdisjoint(ancestors_of([name], statements_of(self.model)))
                is_averaged = (
                    name == self.node or self._is_state(name) or is_downstream or name in self._censored
                )
            elif priors:
                is_effect = self._is_state(name) or is_random_effect(graph, priors)
                is_averaged = is_effect and bool(self._free_axes(name))
            else:
                is_averaged = True
            if is_averaged and (self.average or name == self.node or not self.is_index(name)):
                names.add(name)
        return names

    @cached_property
    def needed(self) -> set[str]:
        """The variables that the node is worked out from."""

        def if_followed(relation: Relation) -> Relation | None:
            name = relation.target.text
            is_input = name in self._given or (isinstance(relation, Stochastic) and name not in self.averaged)
            return None if is_input else relation

        statements = tree.defining(self.model.axes.program.data, self._formulas) + self.model.program.model
        return ancestors_of([self.node], tree.map_relations(statements, if_followed))

    @cached_property
    def _formulas(self) -> set[str]:
        return formulas_of_data_block(self.model)

    @cached_property
    def held(self) -> dict[str, FloatArray]:
        """Every input that is set, in its own shape: at its mean, or its first level, unless `at` says."""
        graph = self.layout.graph
        held: dict[str, FloatArray] = {}
        states = {name for name in graph.parameter_cells if self.is_index(name) and self._free_axes(name)}
        covariates = self.model.data.keys() - self._formulas - self._structural - self.averaged
        for name in sorted(self.needed & {*covariates, *(states - self.averaged), *self._given}):
            if self._free_axes(name) or name in self._given:
                held[name] = self._typical(name)
        for setting in self.settings.values():
            if setting.name:
                held[setting.name].flat[setting.cells] = setting.codes[0]
        for name in self.needed & self.averaged & self.model.data.keys():
            # A response's cells with no distribution, such as the first of a series, are its covariates.
            values = self.model.data[name].values
            is_random = graph.masks(plate for plate in graph.plates if plate.is_random)[name]
            is_kept = self.average or (name != self.node and self._is_state(name))
            others = values if is_kept else np.nanmean(values)
            held[name] = np.where(is_random.reshape(values.shape), np.nan, others)
        return held

    @cached_property
    def still(self) -> dict[str, BoolArray]:
        """For each input that the node reads, the cells that are the same at every point."""
        still = {name: ~np.isnan(values) for name, values in self.held.items() if name not in self.averaged}
        for setting in (*self.varied, *self.followers):
            if setting.name:
                still[setting.name].flat[setting.cells] = False
        for name in list(still):
            effects = self.layout.variables_along((name, LEVELS)) & self.layout.graph.parameter_cells.keys()
            if effects and effects <= self.averaged:
                del still[name]
        return still

    def _typical(self, name: str) -> FloatArray:
        """The variable with its mean or first level all along its free axes; for an average, as fitted."""
        fitted = self.fitted(name).reshape(self.model.shapes[name])
        if self.average:
            return fitted.copy()
        axes = self._free_axes(name)
        graph = self.layout.graph
        if self.is_index(name) and name in graph.parameter_cells:
            typical: Any = graph.bounds({})[name][0, graph.parameter_cells[name]].min()
        elif self._levels(name) is not None or self.is_index(name):
            typical = np.fmin.reduce(fitted, axes, keepdims=True)
        else:
            counts = np.sum(~np.isnan(fitted), axes, keepdims=True)
            with np.errstate(invalid="ignore"):
                typical = np.nansum(fitted, axes, keepdims=True) / counts
        return np.broadcast_to(typical, fitted.shape).copy()

    def description(self) -> str:
        """Where the other inputs are held, as in "rain = 3.2, soil = clay"."""
        means = sorted((self.averaged & self.needed) - self._censored - {self.node})
        if self.average:
            new = f" and new values of {listing(means)}" if means else ""
            fixed = (found for found in self.settings.values() if found.name and len(found.codes) == 1)
            given = [f"{found.title} = {label_text(found.shown[0])}" for found in fixed]
            return ", ".join([*given, f"the average over the fitted rows{new}"])
        parts = []
        for name, is_still in self.still.items():
            if not len(distinct := np.unique(self.held[name][is_still])):
                continue
            levels = self._levels(name)
            if len(distinct) > 1:
                parts.append(f"{name} at its means")
            else:
                shown = f"{distinct[0]:.4g}" if levels is None else label_text(levels[int(distinct[0]) - 1])
                parts.append(f"{name} = {shown}")
        priors = [plate for name in means for plate in self.layout.graph.priors_of(name)]
        if any(
            not plate.distribution.discrete and plate.name not in self.model.responses for plate in priors
        ):
            parts.insert(0, "a typical subject or group (not the average over them)")
        return ", ".join(parts + ([f"{listing(means)} at the population's mean"] if means else []))


def read_inputs(
    model: Model, node: str, along: str, by: str | None, at: Mapping[str, object] | None, average: bool
) -> EffectInputs:
    """Read and check the arguments of `Fit.effect`."""
    nodes = dict.fromkeys(plate.name for plate in model.graph_for("An effect").plates)
    name, inside = one_node(node, nodes)
    if along == by or not isinstance(at, Mapping | None):
        raise ValueError(
            '`along` and `by` name two covariates, and `at` maps others to values, as in {"rain": 0}.'
        )
    inputs = EffectInputs(model, name, inside, along, by, at or {}, average)
    n_points = len(inputs.settings[along].codes)
    for title, setting in inputs.settings.items():
        follows = along in inputs.at and setting.name and len(setting.codes) == n_points
        if title not in (along, by) and len(setting.codes) != 1 and not follows:
            raise ValueError(
                f"`at` must give `{title}` one value, or one for each that it gives `{along}`. "
                "For a curve at each of several, name it as `by`."
            )
        if setting.name and setting.name not in inputs.needed:
            raise ModelError(
                f"`{name}` depends on `{title}` only through other inputs or fitted effects, so setting it "
                "would change nothing. Drop it, or the `at`, `by` or subscript that fixes those."
            )
    return inputs


def _positions(title: str, labels: pd.Index, wanted: object) -> IntArray:
    texts = {text: at for at, text in enumerate(label_texts(labels))}
    asked = label_texts(pd.Index(wanted if pd.api.types.is_list_like(wanted) else [wanted]))
    if strays := [text for text in asked if text not in texts]:
        raise ValueError(f"`{title}` has no level {strays[0]}. Its levels are {listing(list(texts), 12)}.")
    return np.array([texts[text] for text in asked], dtype=np.intp)


def _numbers(title: str, wanted: Any) -> FloatArray:
    values = np.ravel(wanted)
    if values.dtype.kind not in "fiub" or not values.size or not np.isfinite(values).all():
        raise ValueError(f"`at` must give numbers for `{title}`; it gives {wanted!r}.")
    return values.astype(float)


def check_ties(inputs: EffectInputs) -> None:
    """Refuse to hold a column constant by default if the data make it a function of one that varies."""
    named = [found for found in inputs.settings.values() if found.name]
    for setting in (found for found in inputs.varied if found.name and not inputs.is_index(found.name)):
        rows = slice(None, None, 1 + len(setting.cells) // _MOST_ROWS)
        x = inputs.fitted(setting.name)[setting.cells][rows]
        columns = list(_columns_beside(setting, inputs))
        values = [inputs.fitted(name)[cells][rows] for _, name, cells in columns]
        for (title, name, cells), z in zip(columns, values, strict=True):
            is_named = any(found.name == name and cells[0] in found.cells for found in named)
            if not is_named and _is_tied(z, x, values):
                raise ModelError(
                    f"In the data, `{title}` follows from `{setting.title}`, so it cannot stay still "
                    f"while that varies. Compute it from `{setting.title}` in the model, or give its values: "
                    f"at={{{inputs.along!r}: [...], {title!r}: [...]}} moves the two together."
                )


def _columns_beside(setting: Setting, inputs: EffectInputs) -> Iterator[tuple[str, str, IntArray]]:
    """The title, variable and cells of each input, or column of a design matrix, with the setting's rows."""
    model = inputs.model
    rows = inputs.layout.family((setting.name, 0))
    for name in (name for name in inputs.still if (name, 0) in rows):
        cells = np.arange(inputs.fitted(name).size).reshape(model.shapes[name])
        if cells.size == len(setting.cells):
            yield name, name, cells.ravel()
        elif cells.ndim == 2 and len(cells) == len(setting.cells) and not inputs.is_population((name, 1)):
            labels = label_texts(model.labels.get((name, 1), pd.RangeIndex(1, cells.shape[1] + 1)))
            for label, column in zip(labels, cells.T, strict=False):
                yield f"{name}[, {label}]", name, column


def _is_tied(z: FloatArray, x: FloatArray, others: list[FloatArray]) -> bool:
    """Whether z is a smooth function of x, or the product of x and one of the others."""
    if _is_curve(x, z) or any(_is_formula(z, *terms) for terms in ([x], [x**2], [x, x**2])):
        return True
    # The second form allows for columns that were centred or scaled after they were multiplied.
    products = (w for w in others if _is_formula(z, x * w) or _is_formula(z, x, w, x * w))
    return any(not _is_formula(z, w) for w in products)


def _distinct_rows(*columns: FloatArray) -> FloatArray:
    """The complete rows, in order and each once. A site's repeats are no evidence of a tie."""
    table = np.column_stack(columns)
    return np.unique(table[np.isfinite(table).all(axis=1)], axis=0)


def _is_formula(z: FloatArray, *terms: FloatArray) -> bool:
    """Whether z is a constant plus multiples of the terms, in more rows than that could fit by chance."""
    table = np.column_stack([z, *terms])
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < 3 or not np.ptp(table, axis=0).all():
        return False
    standard = (table - table.mean(axis=0)) / table.std(axis=0)
    weights, _, rank, _ = np.linalg.lstsq(standard[:, 1:], standard[:, 0])
    residual = np.mean((standard[:, 0] - standard[:, 1:] @ weights) ** 2)
    # Two columns with two values each, like the dummies of one factor, are tied if they always agree.
    return bool(residual < _MOST_RESIDUAL) and len(_distinct_rows(table)) > rank + (rank > 1)


def _is_curve(x: FloatArray, z: FloatArray) -> bool:
    """Whether z has one value for each x, and rises and falls in a few long runs, like a log or a spline."""
    x, z = _distinct_rows(x, z).T
    if len(x) < 3 or not np.diff(x).all() or not np.ptp(z):
        return False
    steps = np.diff(z)
    n_runs = 1 + np.count_nonzero(np.diff(np.sign(steps[steps != 0])))
    # Of all the orders of z's values, at most 2 runs^n have so few runs.
    log_orders = gammaln(len(z) + 1) - gammaln(np.unique(z, return_counts=True)[1] + 1).sum()
    log_chance = np.log(2) + len(z) * np.log(n_runs) - log_orders
    return bool(n_runs <= _MOST_TURNS + 1 and log_chance < np.log(_MOST_CHANCE))
