"""One syntax chooses nodes in `params` and in every `var_names`."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jagsbridge as jb
from jagsbridge.model.selection import CellFinder, read_choice

CODE = """for (i in 1:N) { b[i] ~ dnorm(0, 1)
          for (j in 1:T) { B[i, j] <- b[i] + j; Y[i, j] ~ dnorm(B[i, j], tau) } }
          tau ~ dgamma(1, 1); sigma <- 1 / sqrt(tau); sigma.2 <- 1 / tau"""
Y = pd.DataFrame([[0, 2], [1.5, 1], [2, 3.5]], ["ID7", "ID 8", "a, b"], pd.Index([2001, 2002], name="year"))
CHOICES = [
    ("b", ["b[ID7]", "b[ID 8]", "b[a, b]"]),
    ("b[2]", ["b[ID 8]"]),
    ("b[1:2]", ["b[ID7]", "b[ID 8]"]),
    ("B[2, ]", ["B[ID 8,2001]", "B[ID 8,2002]"]),
    ("B[a, b, 2002], tau", ["B[a, b,2002]", "tau"]),
    ("B[ID7, 2001:2002]", ["B[ID7,2001]", "B[ID7,2002]"]),
    ("sigma*", ["sigma", "sigma.2"]),
    (["sigma*", "~sigma.2", "b", "~b[ID7]"], ["sigma", "b[ID 8]", "b[a, b]"]),
]


@pytest.fixture(scope="module")
def bare(run):
    return run(CODE, {"Y": Y}, "tau")


@pytest.mark.parametrize(("names", "nodes"), CHOICES)
def test_a_choice_gives_the_same_draws_whether_or_not_params_made_it(run, bare, names, nodes):
    kept = run(CODE, {"Y": Y}, names)
    assert list(kept.summary("~deviance").index) == nodes
    pd.testing.assert_frame_equal(bare.summary(names), kept.summary("~deviance"))
    pd.testing.assert_frame_equal(kept.summary(names), kept.summary("~deviance"))
    assert list(kept.update(10).summary("~deviance").index) == nodes
    assert jb.tidy(bare.predict(var_names=names))["mean"].tolist() == pytest.approx(
        list(kept.summary(nodes)["mean"])
    )


def test_nodes_come_in_the_order_asked_and_once(bare):
    assert list(bare.summary(["b[ID 8]", "tau", "b"]).index) == ["b[ID 8]", "tau", "b[ID7]", "b[a, b]"]


def test_a_pattern_matches_nodes_and_not_inputs(run):
    fit = run("s.a ~ dnorm(0, s.prior); s.b <- 2 * s.a", {"s.prior": 1}, "s*")
    assert list(fit.summary().index) == list(fit.summary("s*").index) == ["s.a", "s.b"]


def test_params_can_leave_the_deviance_out(run):
    assert list(run(CODE, {"Y": Y}, ["tau", "~deviance"]).summary().index) == ["tau"]


def test_a_number_is_a_position_in_params_and_a_label_in_results(run):
    y = pd.Series([-9.0, 0, 9], pd.Index([2, 4, 6], name="dose"))
    fit = run("for (i in 1:N) { y[i] ~ dnorm(u[i], 100); u[i] ~ dnorm(0, 0.01) }", {"y": y}, "u[2]")
    assert fit.summary("u")["mean"].round().to_dict() == {"u[4]": 0}
    assert fit.summary(["u[2]", "u[3]"])["mean"].round().to_dict() == {"u[2]": -9, "u[6]": 9}


def test_a_part_of_a_response_has_only_its_own_terms(bare):
    whole, part = bare.log_likelihood()["Y"], bare.log_likelihood("Y[, 2002]")["Y"]
    assert part.sel(year=2001).isnull().all() and part.sel(year=2002).equals(whole.sel(year=2002))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("Sigma", "Did you mean `sigma`"),
        ("b[id7]", "Did you mean `ID7`"),
        ("b[4]", "positions from 1 to 3"),
        ("B[1]", "1 subscript"),
        ("b[1", "closing bracket"),
        ("x*", "not a node"),
        ("~tau, ~deviance", "leaves every node out"),
    ],
)
def test_a_wrong_choice_is_explained(bare, names, message):
    with pytest.raises(jb.ModelError, match=message):
        bare.summary(names)


LABELS = st.lists(
    st.text("ab1 ()-", min_size=1, max_size=4).map(str.strip).filter(bool),
    min_size=1,
    max_size=4,
    unique=True,
)


@given(LABELS, LABELS, st.data())
def test_a_printed_name_chooses_its_own_cell(rows, columns, data):
    rows = [f"{row},x" for row in rows]
    row, column = data.draw(st.sampled_from(rows)), data.draw(st.sampled_from(columns))
    _, (name, inside), _ = read_choice(f"a, B[{row},{column}] c", ["a", "B", "c"], ()).taken
    grid = CellFinder(name, (len(rows), len(columns)), [pd.Index(rows), pd.Index(columns)])
    assert grid.cells(inside).tolist() == [rows.index(row) * len(columns) + columns.index(column)]


DYNAMIC = """psi[1] ~ dunif(0, 1); phi ~ dunif(0, 1); for (t in 2:T) { psi[t] <- psi[t - 1] * phi }
    for (t in 1:T) { p[t] ~ dunif(0, 1); place[t] ~ dunif(0, 1) }
    odds <- p / (1 - p)
    for (i in 1:N) { z[i, 1] ~ dbern(psi[1]); for (t in 2:T) { z[i, t] ~ dbern(z[i, t - 1] * phi) }
                     for (t in 1:T) { y[i, t] ~ dbern(z[i, t] * p[t]) } }"""


def test_a_series_has_the_years_of_the_others_and_a_forecast_goes_on_with_them(run):
    y = pd.DataFrame([[1, 0, 1], [0, 0, 0]], columns=pd.Index([2001, 2002, 2003], name="year"))
    fit = run(DYNAMIC, {"y": y}, ["psi[1]", "p[1]", "odds[1]", "place[1]"])
    # A loop's limit alone does not say that `place` runs over years.
    assert list(fit.summary("~deviance").index) == ["psi[2001]", "p[2001]", "odds[2001]", "place[1]"]
    assert fit.predict({"T": 5}, "psi")["year"].values.tolist() == [2001, 2002, 2003, 2004, 2005]
