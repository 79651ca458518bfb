"""The BUGS text of a formula's model, as a person would write it, for the user to read and edit."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Name
from jagsbridge.classical.fits import checked_design, choice
from jagsbridge.classical.formula import ModelFrame, as_frame, split_random
from jagsbridge.classical.formula_effects import groups_of, random_effects
from jagsbridge.classical.formula_expressions import Expression, FormulaCall, parse
from jagsbridge.classical.formula_families import ALIASES, FAMILIES, LINKS, Family
from jagsbridge.classical.formula_terms import Covariate, Table, Term, terms_of
from jagsbridge.classical.formula_text import Text, rounded, scales_of
from jagsbridge.errors import DataError, did_you_mean, listing

# As in rstanarm, a coefficient's prior sd is this many times the largest effect that the data could show.
_PRIOR_WIDTH = 2.5


def write(
    formula: str, frame: Any, family: str, link: str | None, priors: Mapping[str, str] | None
) -> tuple[str, dict[str, Any], list[str]]:
    """Return the text, the data and the nodes to monitor of a formula's model."""
    key = re.sub(r"[\W_]", "", str(family).lower())
    family = choice("family", ALIASES.get(key, key), FAMILIES)
    kind = FAMILIES[family]
    link = choice("link", link or kind.default_link, LINKS)
    if not isinstance(priors, Mapping | None) or not all(
        isinstance(text, str) for text in (priors or {}).values()
    ):
        raise ValueError('priors maps nodes to BUGS text, as in {"sigma": "dunif(0, 10)"}.')

    frame = as_frame(frame)
    _, left, right = parse(formula, list(frame.columns))
    right, random = split_random(formula, right)
    design, response = checked_design(
        formula, frame, kind.like, right, [part for own in random for part in own.variables]
    )
    table = Table(frame, np.isin(np.arange(len(frame)), design.positions))
    terms = terms_of(table, design.terms)
    effects = [
        (terms_of(table, own.products), groups_of(table, own.groups), own.is_correlated) for own in random
    ]
    names = _response(table, left, design, response, family)

    text = Text(table, dict(priors or {}))
    centre, spread = _centre_and_spread(design, response, link)
    parts = list(_coefficients(text, terms, centre, spread))
    for own in effects:
        parts += random_effects(text, *own, spread)
    for offset in design.offsets:
        parts += [
            expression_text(part.expression) for part in table.parts(offset) if isinstance(part, Covariate)
        ]
    rows = _likelihood(text, kind, link, names, parts, float(response.iloc[:, 0].std()))
    if text.chosen:
        node = next(iter(text.chosen))
        hint = did_you_mean(node, text.with_priors) or f" Those are: {listing(text.with_priors, 12)}."
        raise ValueError(f"priors names `{node}`, which is no node with a prior in this model.{hint}")
    header = [f"{ascii(formula)[1:-1]}: {family} family with the {link} link"]
    if n_dropped := len(frame) - len(design.rows):
        header.append(f"{n_dropped:,} of {len(frame):,} rows are dropped, since they are incomplete.")
    lines = [*(f"# {comment}" for comment in header + table.comments), "model {"]
    lines += [f"  {line}" if line else "" for line in (*rows, *text.lines)]
    return "\n".join([*lines, "}", ""]), table.data, text.params


def _response(
    table: Table, left: Expression, design: ModelFrame, response: pd.DataFrame, family: str
) -> dict[str, str]:
    """Put the response in the data, and return the text for it and for any trials."""
    values = response.to_numpy()
    rows = np.flatnonzero((values % 1).any(axis=1))
    if len(rows) and FAMILIES[family].like in ("binomial", "poisson"):
        raise DataError(
            f"The response `{design.response_name}` is no whole number in row "
            f"{design.row_text(rows[0])}, but the {family} family is for counts. For a rate, "
            "give the count and `offset(log(effort))`."
        )
    trials = "1"
    match left:
        case FormulaCall(_, "cbind", [successes, failures]):
            left = successes
            label = f"{successes.label} + {failures.label}"
            match failures:
                case FormulaCall(_, "-", [total, taken]) if taken == successes:
                    label = total.label
            trials = expression_text(table.at_row(table.column(label, values.sum(axis=1))))
        case _ if family == "quasibinomial":
            raise DataError(
                "Single 0s and 1s cannot be overdispersed. Use cbind(successes, failures), or binomial."
            )
    name = table.column(left.label, values[:, 0])
    if isinstance(design.response, pd.Categorical):
        table.comments.append(f"{name} is 0 for {design.response.categories[0]!a}, and otherwise 1.")
    return {"y": expression_text(table.at_row(name)), "n": trials}


def _centre_and_spread(design: ModelFrame, response: pd.DataFrame, link: str) -> tuple[float, float]:
    """Return a typical value of the linear predictor without its offset, and how far it could well vary."""
    values = response.to_numpy()
    mean = values[:, 0].sum() / (values.sum() if values.shape[1] == 2 else len(values))
    sd = 0.5 if values.shape[1] == 2 else values.std()
    _, linked, spread_at = LINKS[link]
    with np.errstate(all="ignore"):
        centre, spread = linked(mean), spread_at(mean, sd)
    if not (np.isfinite(centre) and 0 < spread < np.inf):
        raise DataError(
            f"The response `{design.response_name}` has the mean {mean:g} and the sd {sd:g}, which give no "
            f"scale for priors under the {link} link. Check the response, or choose another link."
        )
    return centre - (0 if design.offset is None else design.offset.mean()), spread


def _coefficients(text: Text, terms: list[Term], centre: float, spread: float) -> Iterator[str]:
    """Write each term's priors, and yield its part of the linear predictor."""
    table = text.table
    text.lines += ["", "# Weakly informative priors, scaled to the data: dnorm(mean, pow(sd, -2))"]
    holds_level = [not term.covariates and not any(term.starts) for term in terms]
    spread = spread if any(holds_level) else np.hypot(spread, centre)
    for term, scales, is_level in zip(terms, scales_of(terms, table.rows.sum()), holds_level, strict=True):
        node = table.new_name(f"b.{term.label}" if term.label else "intercept")
        sd = _PRIOR_WIDTH * spread * scales.max()
        prior = text.prior(node, f"dnorm({rounded(centre * is_level, spread)}, pow({rounded(sd)}, -2))")
        sizes = [len(own.values.categories) for own in term.factors]
        estimated = list(map(range, term.starts, sizes))
        for axis in np.flatnonzero(term.starts):
            first_levels = [*estimated[:axis], range(1), *map(range, sizes[axis + 1 :])]
            text.lines.append(text.in_loops(node, first_levels, "<- 0"))
        text.lines.append(text.in_loops(node, estimated, f"~ {prior}"))
        yield term.times(Name(node, tuple(table.at_row(own.name) for own in term.factors)))


def _likelihood(
    text: Text, kind: Family, link: str, data: dict[str, str], parts: list[str], scale: float
) -> list[str]:
    """Write the priors of the family's own nodes, and return the loop over the rows."""
    table = text.table
    templates = (*kind.rows, *kind.formulas)
    words = dict.fromkeys(
        word for line in templates for word in re.findall(r"\{(\w+)\}", line) if word not in data
    )
    hints = {"mu": "p", "own": "p.row"} if kind.like == "binomial" else {}
    names = {word: table.new_name(hints.get(word, word)) for word in words}
    names |= {word: expression_text(table.at_row(names[word])) for word in names.keys() & {"mu", "own"}}
    names |= data | {"eta": (" +\n      " if len(" + ".join(parts)) > 70 else " + ").join(parts)}
    text.lines += ["", "# The spread of the response"] if kind.priors else []
    for word, prior in kind.priors.items():
        default = prior.format(scale=rounded(scale)) if word == "sigma" else prior
        text.lines.append(f"{names[word]} ~ {text.prior(names[word], default)}")
    text.lines += [line.format(**names) for line in kind.formulas]
    text.params += [line.format(**names).split()[0] for line in kind.formulas]
    n_rows = table.new_name("N")
    table.data[n_rows] = int(table.rows.sum())
    rows = [line.format(**names) for line in (*kind.rows, LINKS[link][0])]
    if kind.like == "binomial" and data["n"] == "1":
        rows[0] = "{y} ~ dbern({mu})".format(**names)
    return [f"for ({table.counter} in 1:{n_rows}) {{", *(f"  {line}" for line in rows), "}"]
