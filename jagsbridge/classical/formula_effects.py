"""The lines of BUGS for a formula's random effects."""

from collections.abc import Iterator

import pandas as pd

from jagsbridge.bugs.tree import Name, Number, call
from jagsbridge.classical.formula_expressions import Expression
from jagsbridge.classical.formula_functions import factor
from jagsbridge.classical.formula_terms import Grouping, Table, Term
from jagsbridge.classical.formula_text import Text, rounded, scales_of
from jagsbridge.model.labels import label_text


def groups_of(table: Table, variables: tuple[Expression, ...]) -> Grouping:
    """Return the factor that has a level for each combination of the variables' levels."""
    if len(variables) == 1:
        return table.grouping(variables[0])
    parts = [factor(table.value(own))[table.rows] for own in variables]
    codes, combinations = pd.MultiIndex.from_arrays(parts).factorize(sort=True)
    labels = pd.Index([":".join(map(label_text, own)) for own in combinations])
    # Levels that hold a colon could make two groups' labels the same.
    levels = pd.Categorical.from_codes(
        codes, labels if labels.is_unique else pd.RangeIndex(1, len(labels) + 1)
    )
    return Grouping(table.column(":".join(own.label for own in variables), levels), levels)


def random_effects(
    text: Text, terms: list[Term], groups: Grouping, is_correlated: bool, spread: float
) -> Iterator[str]:
    """Write the effects of one grouping and their priors, and yield their parts of the linear predictor."""
    table = text.table
    n_groups = table.new_name(f"n.{groups.name}")
    table.data[n_groups] = len(groups.values.categories)
    group = table.at_row(groups.name)
    counter = text.counters[0]
    loop = f"for ({counter} in 1:{n_groups})"
    text.lines += ["", f"# Random effects of {groups.name}"]
    slopes = []
    for term, scales in zip(terms, scales_of(terms, table.rows.sum()), strict=True):
        for cell, scale in zip(term.cells, scales, strict=True):
            tests = [
                call("==", table.at_row(own.name), Number(at + 1))
                for own, at in zip(term.factors, cell, strict=True)
            ]
            label = f"{groups.name}.{term.label}{''.join(str(at + 1) for at in cell)}"
            sd = table.new_name(f"sd.{label}")
            text.lines.append(f"{sd} ~ {text.prior(sd, f'dexp(1 / {rounded(spread * scale)})')}")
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


def _covariance(text: Text, groups: str, sds: list[str]) -> str:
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
