"""The table that compares fits, and the checks that they predict the same things."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import DataError, ModelError, either, listing, option, warn
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.effects import GroupEffects
from jagsbridge.report import criteria, dic
from jagsbridge.report.criteria import Groups, LikelihoodTerms
from jagsbridge.report.kfold import KFold
from jagsbridge.structure.latent import discrete_parents, imputed
from jagsbridge.structure.tricks import tricks_in


@dataclass(frozen=True, eq=False)
class Entry:
    pointwise: criteria.Pointwise
    deviance: FloatArray | None
    # Cross-validates those groups by refits, if that is wanted in place of LOO.
    refit: Callable[[criteria.Pointwise, Groups | None], KFold] | None = None


def _score(name: str, entry: Entry, groups: Groups | None) -> tuple[Any, int]:
    """Return a fit's LOO or K-fold result, and the number of units for which it is unreliable."""
    if entry.refit:
        kfold = entry.refit(entry.pointwise, groups)
        return kfold, int(kfold.is_unreliable.sum())
    loo = criteria.loo(entry.pointwise, groups, f" for {name!r}")
    return loo, int((~(loo.pareto_k <= loo.good_k)).sum())


def ranking(entries: Mapping[str, Entry], only_some: bool, by: str | None) -> pd.DataFrame:
    """Return the table of `compare`. If the user chose `only_some` responses, the fits' others may differ."""
    fits = {name: entry.pointwise.units for name, entry in entries.items()}
    of_all = _difference({name: likelihood.observations(units.model) for name, units in fits.items()})
    of_chosen = (
        _difference({name: _responses(units) for name, units in fits.items()}) if only_some else of_all
    )
    if of_chosen:
        raise DataError(of_chosen)
    _check_data_of_tricks(fits)
    groups = _groups(fits, by)
    if by is not None and (lacking := [name for name in fits if groups[name] is None]):
        raise ModelError(f"In the fit {lacking[0]!r}, {fits[lacking[0]].no_groups_message(by)}")
    if pair := _unlike_pair(fits, groups):
        raise DataError(_unlike_message(fits, pair, by))
    # DIC is of all the responses, and never of new groups.
    has_dic = not of_all and by is None and _have_like_deviances([at.pointwise for at in entries.values()])
    scores = {name: _score(name, entry, groups[name]) for name, entry in entries.items()}
    best = max((loo for loo, _ in scores.values()), key=lambda loo: loo.elpd)
    rows = {}
    for name, (loo, n_unreliable) in scores.items():
        rows[name] = {
            "elpd_loo": loo.elpd,
            "se": loo.se,
            "p_loo": loo.p,
            "elpd_diff": loo.elpd - best.elpd,
            "se_diff": criteria.standard_error(loo.elpd_i.values.ravel() - best.elpd_i.values.ravel()),
            "high_k": n_unreliable,
        } | _dic_columns(entries[name].deviance if has_dic else None)
    return pd.DataFrame.from_dict(rows, orient="index").sort_values("elpd_loo", ascending=False)


def _have_like_deviances(fits: list[criteria.Pointwise]) -> bool:
    """Whether no deviance is given latent data, and all or none are given an effect for each observation."""
    graphs = [fit.layout.graph for fit in fits]
    if any(discrete_parents(graph) or imputed(graph) or likelihood.determined(graph) for graph in graphs):
        return False
    kinds = set()
    for fit in fits:
        terms = np.arange(sum(len(cells) for _, _, cells in fit.layout.parts))
        kinds.add(len(GroupEffects(fit.layout, terms).groups_with_effects) > len(terms) / 2)
    return len(kinds) == 1


def _check_data_of_tricks(fits: Mapping[str, LikelihoodTerms]) -> None:
    """Refuse tricks for different data. Nothing marks their response, so all that they read is compared."""
    arrays = {
        name: {
            variable: units.model.data[variable].values.tobytes()
            for trick in tricks_in(units.model)
            if trick.plate.name in units.terms
            for variable in trick.data
        }
        for name, units in fits.items()
    }
    for (first, one), (second, other) in combinations(arrays.items(), 2):
        changed = [name for name in one.keys() & other.keys() if one[name] != other[name]]
        only_one = [f"`{name}`" for name in one if one[name] not in other.values()]
        only_other = [f"`{name}`" for name in other if other[name] not in one.values()]
        difference = (
            f"The zeros or ones tricks of {first!r} and {second!r} read different data: {listing(only_one)} "
            f"in one, and {listing(only_other)} in the other."
        )
        if only_one and only_other and (changed or len(only_one) == len(one)):
            raise DataError(
                f"{difference} Fit both to one response, and give unlike covariates unlike names."
            )
        if only_one and only_other:
            warn(f"{difference} The ranking holds only if those are covariates, and not the response.")


def _dic_columns(deviance: FloatArray | None) -> dict[str, float]:
    if deviance is None:
        return dict.fromkeys(["dic", "dic_mcse", "p_dic"], np.nan)
    penalty = dic.variance_penalty(deviance)
    return {"dic": deviance.mean() + penalty, "dic_mcse": dic.monte_carlo_error(deviance), "p_dic": penalty}


def _responses(units: LikelihoodTerms) -> FloatArray:
    """Return the observed values of the responses that have terms."""
    data = units.model.data
    values = np.concatenate([[], *(data[name].values.ravel() for name in units.sizes if name in data)])
    return values[~np.isnan(values)]


def _difference(observations: Mapping[str, FloatArray]) -> str:
    """Return a message if the fits' observations differ, and otherwise an empty text."""
    (first, expected), *others = observations.items()
    for name, found in others:
        if not np.array_equal(found, expected):
            return (
                f"{first!r} and {name!r} were fitted to different observations ({len(expected):,} and "
                f"{len(found):,} values) or on different scales, so their DIC and LOO cannot be compared. "
                "Fit both to the same response, untransformed and in one order. "
                f"If one has further responses, list the shared ones in `{option('var_names')}`."
            )
    return ""


def _layout(units: LikelihoodTerms) -> list[list[tuple[int | str, int]]]:
    """Return each response's dimensions and sizes. Its own axes go by number, as one fit may lack labels."""
    return [
        [(next((axis for _, axis in units.axes_of(dim, [name])), dim), size) for dim, size in sizes.items()]
        for name, sizes in units.sizes.items()
    ]


def _alike(one: LikelihoodTerms, other: LikelihoodTerms) -> bool:
    return _layout(one) == _layout(other) and all(map(np.array_equal, one.observed, other.observed))


def _groups(fits: Mapping[str, LikelihoodTerms], by: str | None) -> dict[str, Groups | None]:
    """Return each fit's groups. A model that does not use `by` takes those of a fit with the same terms."""
    own = {name: units.find_groups(by) if isinstance(by, str) else None for name, units in fits.items()}
    return {
        name: own[name] or next((own[at] for at in fits if own[at] and _alike(units, fits[at])), None)
        for name, units in fits.items()
    }


def _unlike_pair(
    fits: Mapping[str, LikelihoodTerms], groups: Mapping[str, Groups | None]
) -> tuple[str, str] | None:
    """Return two fits that would not leave out the same things, or None."""
    for first, second in combinations(fits, 2):
        one = groups[first]
        other = groups[second]
        if one is None or other is None:
            agree = _alike(fits[first], fits[second])
        elif _layout(fits[first]) == _layout(fits[second]):
            agree = all(map(np.array_equal, one.members, other.members))
        else:
            agree = one.labels.equals(other.labels)
        if not agree:
            return first, second
    return None


def _unlike_message(fits: Mapping[str, LikelihoodTerms], pair: tuple[str, str], by: str | None) -> str:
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


def _shapes(units: LikelihoodTerms) -> str:
    return " and ".join(
        f"{name}[{', '.join(f'{dim}: {size:,}' for dim, size in sizes.items())}]"
        for name, sizes in units.sizes.items()
    )
