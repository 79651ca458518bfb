"""The BUGS text of a formula's model, as a person would write it, for the user to read and edit."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.parser import parse_distribution
from jagsbridge.bugs.printer import expression_text, relation_text
from jagsbridge.bugs.tree import Name, Number, call
from jagsbridge.classical.fits import checked_design, choice
from jagsbridge.classical.formula import ModelFrame, as_frame, expand, split_random
from jagsbridge.classical.formula_expressions import Column, Expression, FormulaCall, columns_in, parse
from jagsbridge.classical.formula_terms import Grouping, Table, Term, terms_of
from jagsbridge.errors import DataError, did_you_mean, listing

# As in rstanarm, a coefficient's prior sd is this many times the largest effect that the data could show.
_PRIOR_WIDTH = 2.5


@dataclass(frozen=True)
class _Family:
    """A family's lines. In them, each word in braces is a node, and `y` and `n` are the data."""

    # The family of `glm` that has the same rules for a response.
    like: str
    default_link: str
    rows: tuple[str, ...]
    # The nodes of the spread, each with its prior. `scale` is the response's sd.
    priors: Mapping[str, str] = field(default_factory=dict)
    formulas: tuple[str, ...] = ()


_SIGMA = {"sigma": "dexp(1 / {scale})"}
_FAMILIES = {
    "gaussian": _Family("gaussian", "identity", ("{y} ~ dnorm({mu}, 1 / {sigma}^2)",), _SIGMA),
    "student": _Family(
        "gaussian",
        "identity",
        ("{y} ~ dt({mu}, 1 / {sigma}^2, {df})",),
        _SIGMA | {"df": "dgamma(2, 0.1) T(1,)"},
    ),
    "gamma": _Family(
        "gamma",
        "inverse",
        ("{y} ~ dgamma({shape}, {shape} / {mu})",),
        {"cv": "dexp(1)"},
        ("{shape} <- 1 / {cv}^2",),
    ),
    "poisson": _Family("poisson", "log", ("{y} ~ dpois({mu})",)),
    "negative_binomial": _Family(
        "poisson",
        "log",
        ("{y} ~ dnegbin({size} / ({size} + {mu}), {size})",),
        {"cv": "dexp(1)"},
        ("{size} <- 1 / {cv}^2  # The variance is the mean times (1 + mean / size).",),
    ),
    "quasipoisson": _Family(
        "poisson",
        "log",
        ("{y} ~ dnegbin(1 / {dispersion}, {mu} / {excess})",),
        {"excess": "dlnorm(0, 0.25)"},
        ("{dispersion} <- 1 + {excess}  # The variance is the mean times this.",),
    ),
    "binomial": _Family("binomial", "logit", ("{y} ~ dbin({mu}, {n})",)),
    "quasibinomial": _Family(
        "binomial",
        "logit",
        ("{y} ~ dbin({own}, {n})", "{own} ~ dbeta({mu} * {size}, (1 - {mu}) * {size})"),
        {"rho": "dbeta(1, 4)"},
        ("{size} <- 1 / {rho} - 1  # rho is the correlation between two trials of one row.",),
    ),
}
_ALIASES = dict.fromkeys(("negbin", "negativebinomial", "nb"), "negative_binomial") | {
    **dict.fromkeys(("t", "studentt"), "student"),
    "normal": "gaussian",
}


# For each link: its line, its value at a mean, and its typical spread at a mean and an sd of the response.
_LINKS: dict[str, tuple[str, Any, Any]] = {
    "identity": ("{mu} <- {eta}", lambda mean: mean, lambda _, sd: sd),
    "log": ("log({mu}) <- {eta}", np.log, lambda *_: 1),
    "logit": ("logit({mu}) <- {eta}", lambda _: 0, lambda *_: 1),
    "probit": ("probit({mu}) <- {eta}", lambda _: 0, lambda *_: 0.6),
    "cloglog": ("cloglog({mu}) <- {eta}", lambda _: 0, lambda *_: 1),
    "inverse": ("{mu} <- 1 / ({eta})", lambda mean: 1 / mean, lambda mean, _: 1 / abs(mean)),
    "sqrt": ("{mu} <- ({eta})^2", np.sqrt, lambda mean, _: np.sqrt(mean)),
}


@dataclass(frozen=True, eq=False)
class Written:
    code: str
    data: dict[str, Any]
    params: list[str]


@dataclass(eq=False)
class _Text:
    """The lines that follow the likelihood, and the nodes that they define."""

    table: Table
    # The user's priors that have not been used yet.
    chosen: dict[str, str]
    lines: list[str] = field(default_factory=list)
    params: list[str] = field(default_factory=list)
    with_priors: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.counters = [self.table.new_name(hint) for hint in "jkl"]

    def prior(self, node: str, default: str) -> str:
        """Return the user's prior for the node, or else the default."""
        self.params.append(node)
        self.with_priors.append(node)
        if node not in self.chosen:
            return default
        return relation_text(parse_distribution(self.chosen.pop(node))).partition(" ~ ")[2]

    def in_loops(self, node: str, ranges: list[range], right: str) -> str:
        """Return the line that defines some cells, with a loop for each axis on which it has several."""
        while len(self.counters) < len(ranges):
            self.counters.append(self.table.new_name("k"))
        pairs = list(zip(self.counters, ranges, strict=False))
        subscripts = [counter if len(own) > 1 else str(own.stop) for counter, own in pairs]
        line = f"{node}[{', '.join(subscripts)}] {right}" if ranges else f"{node} {right}"
        for counter, own in reversed(pairs):
            line = f"for ({counter} in {own.start + 1}:{own.stop}) {{ {line} }}" if len(own) > 1 else line
        return line


def write(
    formula: str, frame: Any, family: str, link: str | None, priors: Mapping[str, str] | None
) -> Written:
    """Return the text, the data and the nodes to monitor of a formula's model."""
    key = re.sub(r"[\W_]", "", str(family).lower())
    family = choice("family", _ALIASES.get(key, family), _FAMILIES)
    kind = _FAMILIES[family]
    link = choice("link", link or kind.default_link, _LINKS)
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
    variables, products = expand(
        formula, right, [Column(name) for name in frame if name not in columns_in(left)]
    )
    offsets = [own for own in variables if isinstance(own, FormulaCall) and own.function == "offset"]
    terms = terms_of(table, [own for own in products if set(own).isdisjoint(offsets) and own != (left,)])
    effects = [
        (terms_of(table, own.products), _groups(table, own.groups), own.is_correlated) for own in random
    ]
    names = _response(table, left, design, response, family)

    text = _Text(table, dict(priors or {}))
    centre, spread = _centre_and_spread(design, response, link)
    parts = list(_coefficients(text, terms, centre, spread))
    for own in effects:
        parts += _random_effects(text, *own, spread)
    parts += [expression_text(part.expression) for own in offsets for part in table.parts(own)]  # type: ignore[union-attr]
    rows = _likelihood(text, kind, link, names, parts, float(response.iloc[:, 0].std()))
    if text.chosen:
        node = next(iter(text.chosen))
        hint = did_you_mean(node, text.with_priors) or f" Those are: {listing(text.with_priors, 12)}."
        raise ValueError(f"priors names `{node}`, which is no node with a prior in this model.{hint}")
    header = [f"{ascii(formula)[1:-1]}: {family} family with the {link} link"]
    if n_dropped := len(frame) - len(design.rows):
        header.append(f"{n_dropped:,} of {len(frame):,} rows are dropped, since they lack a value.")
    lines = [*(f"# {comment}" for comment in header + table.comments), "model {"]
    lines += [f"  {line}" if line else "" for line in (*rows, *text.lines)]
    return Written("\n".join([*lines, "}", ""]), table.data, text.params)


def _response(
    table: Table, left: Expression, design: ModelFrame, response: pd.DataFrame, family: str
) -> dict[str, str]:
    """Put the response in the data, and return the text for it and for any trials."""
    values = response.to_numpy()
    if _FAMILIES[family].like in ("binomial", "poisson") and len(
        rows := np.flatnonzero((values % 1).any(axis=1))
    ):
        raise DataError(
            f"The response `{design.response_name}` is no whole number in row "
            f"{design.row_text(rows[0])}, but the {family} family is for counts. For a rate, "
            "give the count and `offset(log(effort))`."
        )
    trials = "1"
    match left:
        case FormulaCall(_, "cbind", [successes, failures]):
            left = successes
            is_rest = (
                isinstance(failures, FormulaCall)
                and failures.function == "-"
                and failures.arguments[1:] == (left,)
            )
            label = failures.arguments[0].label if is_rest else f"{left.label} + {failures.label}"  # type: ignore[union-attr]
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
    _, linked, spread_at = _LINKS[link]
    with np.errstate(all="ignore"):
        centre, spread = linked(mean), spread_at(mean, sd)
    if not (np.isfinite(centre) and 0 < spread < np.inf):
        raise DataError(
            f"The response `{design.response_name}` has the mean {mean:g} and the sd {sd:g}, which give no "
            f"scale for priors under the {link} link. Check the response, or choose another link."
        )
    return centre - (0 if design.offset is None else design.offset.mean()), spread


def _scales(terms: list[Term], n_rows: int) -> list[FloatArray]:
    """Return, for each term's coefficients, 1 over the sd of their columns given the other columns.

    For uncorrelated columns that is 1 over their own sds. A plain sd would make too narrow a prior for an
    intercept or a main effect that lies far outside the data, as beside an interaction with the year.
    """
    columns = [term.columns(n_rows) for term in terms]
    root = np.linalg.qr(np.hstack(columns), mode="r")
    if root.shape[0] < root.shape[1] or (np.abs(root.diagonal()) < 1e-9 * np.linalg.norm(root, axis=0)).any():
        raise DataError(
            "Some terms of the formula repeat others. Write interactions with `*`, or drop a term."
        )
    scales = np.sqrt(n_rows) * np.linalg.norm(np.linalg.inv(root), axis=1)
    return np.split(scales, np.cumsum([own.shape[1] for own in columns])[:-1])


def _number(value: float, precision: float | None = None) -> str:
    """Return the value with two digits, or as many as `precision` has places."""
    digits = 1 - int(np.floor(np.log10(precision or value)))
    return expression_text(Number(round(float(value), digits)))


def _coefficients(text: _Text, terms: list[Term], centre: float, spread: float) -> Iterator[str]:
    """Write each term's priors, and yield its part of the linear predictor."""
    table = text.table
    text.lines += ["", "# Weakly informative priors, scaled to the data: dnorm(mean, pow(sd, -2))"]
    holds_level = [not term.covariates and not any(term.starts) for term in terms]
    spread = spread if any(holds_level) else np.hypot(spread, centre)
    for term, scales, is_level in zip(terms, _scales(terms, table.rows.sum()), holds_level, strict=True):
        node = table.new_name(f"b.{term.label}" if term.label else "intercept")
        sd = _PRIOR_WIDTH * spread * scales.max()
        prior = text.prior(node, f"dnorm({_number(centre * is_level, spread)}, pow({_number(sd)}, -2))")
        sizes = [len(own.values.categories) for own in term.factors]
        estimated = list(map(range, term.starts, sizes))
        for axis in np.flatnonzero(term.starts):
            first_levels = [*estimated[:axis], range(1), *map(range, sizes[axis + 1 :])]
            text.lines.append(text.in_loops(node, first_levels, "<- 0"))
        text.lines.append(text.in_loops(node, estimated, f"~ {prior}"))
        yield term.times(Name(node, tuple(table.at_row(own.name) for own in term.factors)))


def _groups(table: Table, variables: tuple[Expression, ...]) -> Grouping:
    """Return the factor that has a level for each combination of the variables' levels."""
    if len(variables) == 1:
        return table.grouping(variables[0])
    parts = [pd.Series(table.value(own))[table.rows].map("{}".format) for own in variables]
    levels = pd.Categorical([":".join(row) for row in zip(*parts, strict=True)])
    return Grouping(table.column(":".join(own.label for own in variables), levels), levels)


def _random_effects(
    text: _Text, terms: list[Term], groups: Grouping, is_correlated: bool, spread: float
) -> Iterator[str]:
    """Write the effects of one grouping and their priors, and yield their parts of the linear predictor."""
    table = text.table
    if len(groups.values.categories) < 2:
        raise DataError(f"`{groups.name}` has one level, but random effects need two or more groups.")
    n_groups = table.new_name(f"n.{groups.name}")
    table.data[n_groups] = len(groups.values.categories)
    group = table.at_row(groups.name)
    counter = text.counters[0]
    loop = f"for ({counter} in 1:{n_groups})"
    text.lines += ["", f"# Random effects of {groups.name}"]
    slopes = []
    for term, scales in zip(terms, _scales(terms, table.rows.sum()), strict=True):
        for cell, scale in zip(term.cells, scales, strict=True):
            tests = [
                call("==", table.at_row(own.name), Number(at + 1))
                for own, at in zip(term.factors, cell, strict=True)
            ]
            label = f"{groups.name}.{term.label}{''.join(str(at + 1) for at in cell)}"
            sd = table.new_name(f"sd.{label}")
            text.lines.append(f"{sd} ~ {text.prior(sd, f'dexp(1 / {_number(spread * scale)})')}")
            slopes.append((term, tests, label, sd))
    if len(slopes) == 1 or not is_correlated:
        for term, tests, label, sd in slopes:
            node = table.new_name(f"u.{label}")
            text.lines.append(f"{loop} {{ {node}[{counter}] ~ dnorm(0, 1 / {sd}^2) }}")
            yield term.times(Name(node, (group,)), *tests)
        return
    node = table.new_name(f"u.{groups.name}")
    covariance = _covariance(text, groups.name, [sd for *_, sd in slopes])
    # JAGS's block sampler takes `dmnorm`, and not `dmnorm.vcov`.
    precision = table.new_name(f"prec.{groups.name}")
    zeros = table.new_name(f"mean.{groups.name}")
    prior = f"dmnorm({zeros}, {precision})"
    text.lines.append(f"{zeros} <- c({', '.join('0' * len(slopes))})")
    text.lines.append(f"{precision} <- inverse({covariance})")
    text.lines.append(f"{loop} {{ {node}[{counter}, 1:{len(slopes)}] ~ {prior} }}")
    for at, (term, tests, _, _) in enumerate(slopes):
        yield term.times(Name(node, (group, Number(at + 1))), *tests)


def _covariance(text: _Text, groups: str, sds: list[str]) -> str:
    """Write the covariance matrix of correlated effects, and return its name."""
    table = text.table
    covariance = table.new_name(f"cov.{groups}")
    correlation = table.new_name(f"cor.{groups}")
    size = len(sds)
    if size == 2:
        first, second = sds
        text.lines += [
            f"{correlation} ~ {text.prior(correlation, 'dunif(-1, 1)')}",
            f"{covariance}[1, 1] <- {first}^2",
            f"{covariance}[2, 2] <- {second}^2",
            f"{covariance}[1, 2] <- {correlation} * {first} * {second}",
            f"{covariance}[2, 1] <- {covariance}[1, 2]",
        ]
        return covariance
    partial, root, rest, scales = (
        table.new_name(f"{hint}.{groups}") for hint in ("partial", "L", "rest", "sds")
    )
    j, k = text.counters[:2]
    text.params.append(correlation)
    text.lines += [
        f"# Any partial correlations give valid correlations, through their Cholesky factor {root}.",
        f"for ({j} in 1:{size}) {{",
        f"  {rest}[{j}, 1] <- 1",
        f"  for ({k} in 1:({j} - 1)) {{",
        f"    {partial}[{j}, {k}] ~ dunif(-1, 1)",
        f"    {root}[{j}, {k}] <- {partial}[{j}, {k}] * sqrt({rest}[{j}, {k}])",
        f"    {root}[{k}, {j}] <- 0",
        f"    {rest}[{j}, {k} + 1] <- {rest}[{j}, {k}] * (1 - {partial}[{j}, {k}]^2)",
        "  }",
        f"  {root}[{j}, {j}] <- sqrt({rest}[{j}, {j}])",
        "}",
        f"{correlation} <- {root} %*% t({root})",
        f"{scales} <- c({', '.join(sds)})",
        f"for ({j} in 1:{size}) {{",
        f"  {covariance}[{j}, 1:{size}] <- {correlation}[{j}, ] * ({scales}[{j}] * {scales})",
        "}",
    ]
    return covariance


def _likelihood(
    text: _Text, kind: _Family, link: str, data: dict[str, str], parts: list[str], scale: float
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
        default = prior.format(scale=_number(scale)) if word == "sigma" else prior
        text.lines.append(f"{names[word]} ~ {text.prior(names[word], default)}")
    text.lines += [line.format(**names) for line in kind.formulas]
    text.params += [line.format(**names).split()[0] for line in kind.formulas]
    n_rows = table.new_name("N")
    table.data[n_rows] = int(table.rows.sum())
    rows = [line.format(**names) for line in (*kind.rows, _LINKS[link][0])]
    if kind.like == "binomial" and data["n"] == "1":
        rows[0] = "{y} ~ dbern({mu})".format(**names)
    return [f"for ({table.counter} in 1:{n_rows}) {{", *(f"  {line}" for line in rows), "}"]
