"""A fitted row's prediction does not depend on which other rows are asked for, or in what order."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

N_ROWS = 12
# Each part of a model is a term of the mean, and the statements that the term needs.
COVARIATES = [
    ("x[i]", ""),
    ("(x[i] - mean(x)) / sd(x[])", ""),
    ("x[i] - total / N", "total <- sum(x[1:N])"),
    ("x[i] / N", ""),
    ("x[i] - x[1]", ""),
    ("x[i] / max(x) + x[N]", ""),
    ("scaled[i]", "scaled <- (x - min(x)) / length(x)"),
    ("curve[i] - mean(curve)", "for (i in 1:N) { curve[i] <- exp(a * x[i] / 50) }"),
    ("w[i] - mean(w)", "for (i in 1:N) { w[i] ~ dnorm(0, 1) }"),
]
GROUPS = [
    ("u[g[i]]", "for (j in 1:J) { u[j] ~ dnorm(0, tau) }"),
    ("u[g[i]] / sqrt(tau)", "for (j in 1:J) { u[j] ~ dnorm(0, 1) }"),
    ("u[g[i]] - mean(u)", "for (j in 1:J) { u[j] ~ dnorm(0, tau) }"),
    ("u[g[i]] / J", "for (j in 1:J) { u[j] ~ dnorm(0, tau) }"),
    ("u[g[i]]", "u[1] <- -sum(u[2:J]); for (j in 2:J) { u[j] ~ dnorm(0, tau) }"),
    ("u[g[i]]", "u[J] <- -sum(u[1:(J - 1)]); for (j in 1:(J - 1)) { u[j] ~ dnorm(0, tau) }"),
    ("u[g[i]]", "u <- raw - mean(raw); for (j in 1:J) { raw[j] ~ dnorm(0, tau) }"),
]
ROW_EFFECTS = [
    ("0", ""),
    ("e[i]", "for (i in 1:N) { e[i] ~ dnorm(0, tau) }"),
    ("e[i] - mean(e[])", "for (i in 1:N) { e[i] ~ dnorm(0, tau) }"),
]
OUTCOMES = ["dnorm(mu[i], tau)", "dpois(exp(mu[i] / 10))"]


def plots():
    rng = np.random.default_rng(1)
    x, w = rng.normal(size=(2, N_ROWS + 3))
    w[2] = np.nan
    groups = [*"ABCD" * 3, "B", "new", "AA"]
    index = pd.Index([f"plot{row}" for row in range(N_ROWS + 3)], name="plot")
    return pd.DataFrame({"x": x, "w": w, "g": groups, "y": rng.poisson(3, N_ROWS + 3)}, index)


@st.composite
def models(draw):
    parts = [draw(st.sampled_from(choices)) for choices in (COVARIATES, GROUPS, ROW_EFFECTS)]
    covariate, group, row = (term for term, _ in parts)
    statements = "\n".join(statement for _, statement in parts)
    return f"""model {{
        for (i in 1:N) {{
            y[i] ~ {draw(st.sampled_from(OUTCOMES))}
            mu[i] <- a + b * ({covariate}) + {group} + {row}
        }}
        {statements}
        a ~ dnorm(0, 1); b ~ dnorm(0, 1); tau ~ dgamma(2, 2)
    }}"""


@settings(max_examples=50)
@given(models(), st.permutations(range(N_ROWS + 3)), st.integers(4, N_ROWS + 3))
def test_fitted_rows_keep_their_draws_in_any_order_subset_or_superset(code, order, count):
    table = plots()
    data = [table[:N_ROWS], {"J": 4}]
    fit = jb.jags(data, "mu", model_code=code, n_iter=40, n_chains=1, n_jobs=1, optimize=False, seed=1)
    # JAGS worked these out, so they owe nothing to the code that predicts.
    expected = fit.idata.posterior["mu"]
    for new in (table.iloc[order[:count]], table, table[:N_ROWS]):
        predicted = fit.predict(new, ["mu", "y"])
        assert list(predicted["plot"].values) == list(new.index)
        assert np.isfinite(predicted["y"]).all()
        known = new.index.intersection(table.index[:N_ROWS]).tolist()
        np.testing.assert_allclose(predicted["mu"].sel(plot=known), expected.sel(plot=known), atol=1e-9)
