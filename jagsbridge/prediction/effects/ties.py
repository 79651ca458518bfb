"""Whether the data make one covariate a function of another, so that it cannot be held constant."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import gammaln

from jagsbridge.arrays import FloatArray, IntArray
from jagsbridge.errors import ModelError
from jagsbridge.model.labels import label_texts
from jagsbridge.prediction.effects.inputs import EffectInputs, Setting

# A formula holds if it leaves less than this share of the variance, which allows for rounded data.
_MOST_RESIDUAL = 1e-4
# A curve may turn this often, if a random order would be as smooth with less than this chance.
_MOST_TURNS, _MOST_CHANCE = 2, 1e-3
_MOST_ROWS = 2000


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
                    f"In the data, `{title}` follows from `{setting.title}`, so it cannot stay at its mean "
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
