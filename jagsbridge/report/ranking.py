"""The table that compares fits, and the checks that they predict the same things."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import DataError, ModelError, either, option
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.record import Record
from jagsbridge.report import criteria, dic
from jagsbridge.report.units import Groups, Units


@dataclass(frozen=True, eq=False)
class Entry:
    record: Record
    units: Units
    deviance: FloatArray | None


def ranking(entries: Mapping[str, Entry], only_some: bool, by: str | None) -> pd.DataFrame:
    """`only_some` says that the user chose the responses, so that the fits' others may differ."""
    fits = {name: entry.units for name, entry in entries.items()}
    difference = _difference({name: likelihood.observations(units.model) for name, units in fits.items()})
    # DIC is of all the responses.
    has_dic = not difference
    if only_some:
        difference = _difference({name: _responses(units) for name, units in fits.items()})
    if difference:
        raise DataError(difference)
    groups = _groups(fits, by)
    if by is not None and (lacking := [name for name in fits if groups[name] is None]):
        raise ModelError(f"In the fit {lacking[0]!r}, {fits[lacking[0]].refusal(by)}")
    if pair := _unlike_pair(fits, groups):
        raise DataError(_unlike_message(fits, pair, by))
    rows, pointwise = {}, {}
    for name, entry in entries.items():
        loo = criteria.loo(entry.record, entry.units, groups[name], f" for {name!r}")
        pointwise[name] = loo.elpd_i.values.ravel()
        rows[name] = _dic_columns(entry.deviance if has_dic else None) | {
            "elpd_loo": loo.elpd,
            "se": loo.se,
            "p_loo": loo.p,
            "elpd_diff": np.nan,
            "se_diff": np.nan,
            "high_k": int((~(loo.pareto_k <= loo.good_k)).sum()),
        }
    best = max(pointwise.values(), key=np.sum)
    for name, elpd in pointwise.items():
        rows[name] |= {"elpd_diff": (elpd - best).sum(), "se_diff": np.sqrt(len(best) * (elpd - best).var())}
    return pd.DataFrame.from_dict(rows, orient="index").sort_values("elpd_loo", ascending=False)


def _dic_columns(deviance: FloatArray | None) -> dict[str, float]:
    if deviance is None:
        return dict.fromkeys(["dic", "dic_mcse", "p_dic"], np.nan)
    penalty = dic.variance_penalty(deviance)
    return {"dic": deviance.mean() + penalty, "dic_mcse": dic.monte_carlo_error(deviance), "p_dic": penalty}


def _responses(units: Units) -> FloatArray:
    """The observed values of the responses that have terms."""
    data = units.model.data
    values = np.concatenate([[], *(data[name].values.ravel() for name in units.sizes if name in data)])
    return values[~np.isnan(values)]


def _difference(observations: Mapping[str, FloatArray]) -> str:
    """A message if the fits' observations differ; otherwise empty."""
    (first, expected), *others = observations.items()
    for name, found in others:
        if not np.array_equal(found, expected) and _is_rescaled(found, expected):
            return (
                f"{first!r} and {name!r} were fitted to different observations: one response on different "
                f"scales, as after standardising it or taking its log, so their DIC and LOO cannot be "
                f"compared. Fit both to it on one scale."
            )
        if not np.array_equal(found, expected):
            return (
                f"{first!r} and {name!r} were fitted to different observations "
                f"({len(expected):,} and {len(found):,} values), so their DIC and LOO cannot be compared. "
                "Fit both to the same response, untransformed and in one order. "
                f"If one has further responses, list the shared ones in `{option('var_names')}`."
            )
    return ""


def _is_rescaled(one: FloatArray, other: FloatArray) -> bool:
    one_ranks, other_ranks = (np.unique(found, return_inverse=True)[1] for found in (one, other))
    return len(one) > 2 and np.array_equal(one_ranks, other_ranks)


def _layout(units: Units) -> list[list[tuple[int | str, int]]]:
    """Each response's dimensions and sizes. Its own axes go by number, since only one fit may label them."""
    return [
        [(next((axis for _, axis in units.axes_of(dim, [name])), dim), size) for dim, size in sizes.items()]
        for name, sizes in units.sizes.items()
    ]


def _alike(one: Units, other: Units) -> bool:
    return _layout(one) == _layout(other) and all(map(np.array_equal, one.observed, other.observed))


def _groups(fits: Mapping[str, Units], by: str | None) -> dict[str, Groups | None]:
    """A model that does not use `by` takes its groups from a fit with the same terms whose model does."""
    own = {name: units.find_groups(by) if isinstance(by, str) else None for name, units in fits.items()}
    return {
        name: own[name] or next((own[at] for at in fits if own[at] and _alike(units, fits[at])), None)
        for name, units in fits.items()
    }


def _unlike_pair(fits: Mapping[str, Units], groups: Mapping[str, Groups | None]) -> tuple[str, str] | None:
    """Two fits that would not leave out the same things, if there are any."""
    for first, second in combinations(fits, 2):
        one, other = groups[first], groups[second]
        if one is None or other is None:
            agree = _alike(fits[first], fits[second])
        elif _layout(fits[first]) == _layout(fits[second]):
            agree = all(map(np.array_equal, one.members, other.members))
        else:
            agree = one.labels.equals(other.labels)
        if not agree:
            return first, second
    return None


def _unlike_message(fits: Mapping[str, Units], pair: tuple[str, str], by: str | None) -> str:
    advice = "Give both the same data, in one shape and with the same cells missing."
    for choice in dict.fromkeys(choice for units in fits.values() for choice in units.choices()):
        groups = _groups(fits, choice)
        if all(groups.values()) and not _unlike_pair(fits, groups):
            advice = (
                f"Pass {either(f'by={choice!r}', f'--by {choice}')} to leave out the same groups from each."
            )
            break
    one, other = (fits[name] for name in pair)
    if by is not None:
        cause = f"by={by!r} makes other groups in each"
    elif _layout(one) == _layout(other):
        cause = "other cells are missing in each"
    else:
        cause = f"the terms are {_shapes(one)} in one and {_shapes(other)} in the other"
    return f"{pair[0]!r} and {pair[1]!r} have different units to leave out: {cause}. {advice}"


def _shapes(units: Units) -> str:
    return " and ".join(
        f"{name}[{', '.join(f'{dim}: {size:,}' for dim, size in sizes.items())}]"
        for name, sizes in units.sizes.items()
    )
