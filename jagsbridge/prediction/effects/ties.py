"""Whether the data make one covariate a function of another, so that it cannot stay put."""

from collections.abc import Mapping

import numpy as np
from scipy.special import gammaln

from jagsbridge.arrays import FloatArray

# A formula holds if it leaves less than this share of the variance, which allows for rounded data.
_MOST_RESIDUAL = 1e-4
# A curve may turn this often, if a random order would be as smooth with less than this chance.
_MOST_TURNS, _MOST_CHANCE = 2, 1e-3
_MOST_ROWS = 2000


def tied_to(x: FloatArray, others: Mapping[str, FloatArray]) -> list[str]:
    """The other columns that are smooth functions of x, or products of x and a third."""
    table = np.column_stack([x, *others.values()])[:: 1 + len(x) // _MOST_ROWS]
    x, *columns = table.T
    return [
        name
        for name, z in zip(others, columns, strict=True)
        if _is_curve(x, z)
        or any(_is_formula(z, *terms) for terms in ([x], [x**2], [x, x**2]))
        or any(_is_formula(z, x, w, x * w) and not _is_formula(z, w) for w in columns if w is not z)
    ]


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
