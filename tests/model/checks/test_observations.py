"""Data that are absent or wrongly coded get a message, and following it gives the right answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jagsbridge as jb

NA = np.nan


def mean(fit, node):
    return fit.summary().loc[node, "mean"]


NORMAL_DATA = {"y": [4.0, 5.0, 6.0, 5.0]}
TRICKS = {
    "zeros": ("zeros[i] ~ dpois(phi[i]); phi[i] <- 0.5 * (y[i] - m)^2 + 100", 0),
    "Zero": ("Zero[i] ~ dpois(100 - ll[i]); ll[i] <- logdensity.norm(y[i], m, 1)", 0),
    "ones": ("ones[i] ~ dbern(exp(-0.5 * (y[i] - m)^2))", 1),
    "one": ("one[i] ~ dbern(p[i]); p[i] <- L[i] / 10; L[i] <- dnorm(y[i], m, 1)", 1),
}


@pytest.mark.parametrize("beside", ["", "w ~ dnorm(m, 1.0E-4)"])
@pytest.mark.parametrize("name", TRICKS)
def test_a_trick_without_its_constant_data_gets_a_warning(name, beside, read, run):
    relations, value = TRICKS[name]
    code = f"m ~ dunif(0, 20); {beside}\nfor (i in 1:N) {{ {relations} }}"
    data = NORMAL_DATA | ({"w": 5} if beside else {})
    with pytest.warns(jb.JagsBridgeWarning, match=f"line 3.*no `{name}`.*give `{name}` as {value} in every"):
        read(code, data)
    fit = run(code, data | {name: np.full(4, value)}, "m", n_iter=1000)
    assert mean(fit, "m") == pytest.approx(5, abs=0.1)


def test_a_second_response_without_data_gets_a_warning_unless_it_is_given_as_missing(read):
    code = (
        "m ~ dnorm(0, 1); b ~ dnorm(0, 1)\nfor (i in 1:N) { y[i] ~ dnorm(m, 1); w[i] ~ dnorm(b * x[i], 1) }"
    )
    data = NORMAL_DATA | {"x": [1, 2, 3, 4]}
    with pytest.warns(jb.JagsBridgeWarning, match="no `w`, so the draws of b will come from the prior"):
        read(code, data)
    assert read(code, data | {"w": [NA] * 4}).responses == ["y"]


@pytest.mark.parametrize(
    "prediction",
    [
        "again[i] ~ dpois(mu[i])",
        "zeros[i] ~ dpois(mu[i])",
        "u[i] ~ dnorm(b, 1); new[i] ~ dpois(exp(u[i] * x_new[i] + log(x_new[i])))",
        "half[i] ~ dbern(ilogit(b * x_new[i]) / 2)",
        "before[i] ~ dpois(exp(b_prior * x[i]))",
        "again[i] ~ dpois(mu[i]); high[i] ~ dinterval(again[i], x_new[i])",
    ],
)
def test_a_prediction_needs_no_data(prediction, read):
    code = f"""b ~ dnorm(0, 1); b_prior ~ dnorm(0, 1)
    for (i in 1:N) {{ y[i] ~ dpois(mu[i]); log(mu[i]) <- b * x[i]; {prediction} }}"""
    assert read(code, {"y": [1, NA], "x": [1, 2], "x_new": [3, 4], "notes": "none"}).responses == ["y"]


SURVIVAL = """rate ~ dgamma(0.001, 0.001)
for (i in 1:N) { cens[i] ~ dinterval(time[i], lim[i]); time[i] ~ dexp(rate) }"""
LAST_SEEN = np.tile([1.0, 5, 2, 5, 4, 5, 3, 5], 4)
CENSORED = 1.0 * (LAST_SEEN == 5)
TIMES = np.where(CENSORED, NA, LAST_SEEN)
FOLLOW_UP = np.full(len(TIMES), 5.0)
RATE = pytest.approx((1 - CENSORED).sum() / LAST_SEEN.sum(), rel=0.08)


def rate_of(run, data):
    return mean(run(SURVIVAL, data, "rate", n_iter=2000), "rate")


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ({}, ""),
        ({"censd": CENSORED}, "Did you mean `censd`"),
        ({"cens": CENSORED * NA}, ""),
        ({"time": LAST_SEEN}, ""),
    ],
)
def test_a_censoring_indicator_that_is_absent_gets_a_warning(given, hint, read):
    with pytest.warns(jb.JagsBridgeWarning, match=f"no `cens`, so no value of `time` counts as cens.*{hint}"):
        read(SURVIVAL, {"time": TIMES, "lim": FOLLOW_UP} | given)


def test_a_second_interval_on_a_censored_value_is_a_prediction(read):
    code = SURVIVAL + "for (i in 1:N) { late[i] ~ dinterval(time[i], 8) }"
    assert read(code, {"time": TIMES, "lim": FOLLOW_UP, "cens": CENSORED}).responses == ["cens", "time"]


@pytest.mark.parametrize("limits", [FOLLOW_UP, LAST_SEEN], ids=["follow-up", "own time"])
@pytest.mark.parametrize("times", [TIMES, LAST_SEEN], ids=["blank", "left in"])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_following_the_advice_on_any_survival_table_gives_events_over_exposure(
    limits, times, is_flipped, run
):
    data = {"time": times, "lim": limits, "cens": 1 - CENSORED if is_flipped else CENSORED}
    if is_flipped or times is LAST_SEEN:
        with pytest.raises(
            jb.DataError, match=r"cens is \d in row \d, but time is \d and lim is \d"
        ) as caught:
            rate_of(run, data)
        assert "above `lim` (right-censored): `time` is NaN, and `cens` is 1" in str(caught.value)
        data["time"] = np.where(CENSORED, NA, times)
        data["cens"] = np.where(CENSORED, 1, times > limits)
    assert rate_of(run, data) == RATE


def test_censored_times_just_above_their_limits_get_a_warning(read):
    with pytest.warns(jb.JagsBridgeWarning, match="none as censored. Set `time` to NaN"):
        read(SURVIVAL, {"time": LAST_SEEN, "lim": FOLLOW_UP - 0.01, "cens": CENSORED})


def test_events_without_a_limit_are_kept(run):
    data = {"time": TIMES, "lim": np.where(CENSORED, 5, NA), "cens": CENSORED}
    with pytest.raises(jb.DataError, match=r"(?s)keep the row.*the value as its own limit"):
        rate_of(run, data)
    assert rate_of(run, data | {"lim": np.fmax(data["lim"], TIMES)}) == RATE


def test_limits_of_zero_for_events_are_mended_and_the_indicator_is_not_flipped(run):
    data = {"time": [2, 4, 6, NA, NA, NA], "cens": [0, 0, 0, 1, 1, 1], "lim": [0, 0, 0, 10, 10, 10]}
    with pytest.raises(jb.DataError, match="give the value as its own limit, with `cens` as 0") as caught:
        rate_of(run, data)
    assert "1 - cens" not in str(caught.value)
    fit = run(SURVIVAL, data | {"lim": [2, 4, 6, 10, 10, 10]}, "rate", n_iter=4000)
    assert mean(fit, "rate") == pytest.approx(3 / 42, rel=0.06)
    assert "Values of time: 3 exact, 3 right-censored." in str(fit)


def test_the_printout_counts_the_censored_values_on_each_side(run):
    data = {
        "time": [2, NA, NA, NA, NA, NA],
        "cens": [1, 0, 1, 1, 2, 1],
        "lim": [[1, 3]] * 5 + [[1, np.inf]],
    }
    printed = str(run(SURVIVAL.replace("lim[i]", "lim[i, ]"), data, "rate"))
    assert "Values of time: 1 exact, 2 interval-censored, 1 left-censored, 2 right-censored." in printed


SQUARES = ["pow(se[i], -2)", "1 / se[i]^2", "1 / (se[i] * se[i])", "(1 / se[i])^2", "1 / (v[i] + 0.1)"]


@pytest.mark.parametrize("precision", SQUARES)
@pytest.mark.parametrize("se", [-0.4, -99])
def test_a_negative_standard_error_gets_a_warning_that_names_its_row(read, precision, se):
    code = f"m ~ dnorm(0, 1)\nfor (i in 1:N) {{ v[i] <- pow(se[i], 2); y[i] ~ dnorm(m, {precision}) }}"
    with pytest.warns(jb.JagsBridgeWarning, match=f"se is {se} in row 'Lee'"):
        read(code, pd.DataFrame({"y": [1, 2], "se": [0.3, se]}, index=["Kim", "Lee"]))


@pytest.mark.parametrize("arguments", ["m * x[i], 1 / (1 + x[i]^2)", "m, 1 / (5 + x[i])", "m, exp(x[i]^2)"])
def test_a_covariate_of_a_variance_may_be_negative(read, arguments):
    code = f"m ~ dnorm(0, 1)\nfor (i in 1:N) {{ y[i] ~ dnorm({arguments}) }}"
    assert read(code, {"y": [1, 2], "x": [-1, 1]}).responses == ["y"]


def test_a_value_outside_its_interval_is_shown_with_all_its_limits(read):
    with pytest.raises(
        jb.DataError, match=r"but t is 3 and ends is 1, 2\.\n`k` must be the number of limits"
    ):
        read("t ~ dexp(1); k ~ dinterval(t, ends)", {"t": 3, "k": 1, "ends": [1, 2]})


CAPTURES = "p ~ dbeta(1, 1)\nfor (i in 1:N) { for (t in 1:T) { y[i, t] ~ dbern(p) } }"


def test_a_log_of_captures_leads_to_zeros_and_to_the_year_with_no_captures(read, run):
    log = pd.DataFrame({"animal": list("aabbcd"), "year": [2001, 2002, 2002, 2004, 2005, 2001], "seen": 1})
    with pytest.warns(jb.JagsBridgeWarning, match=r"nothing but 1s and gaps.*fill=0"):
        read(CAPTURES, {"y": jb.wide(log, "animal", "year")})
    with pytest.warns(jb.JagsBridgeWarning, match=r"skips from 2002 to 2004.*pd.Categorical"):
        jb.wide(log, "animal", "year", fill=0)
    log["year"] = pd.Categorical(log["year"], categories=range(2001, 2006))
    fit = run(CAPTURES, {"y": jb.wide(log, "animal", "year", fill=0)}, "p", n_iter=2000)
    assert mean(fit, "p") == pytest.approx((6 + 1) / (20 + 2), abs=0.01)


@pytest.mark.parametrize("relation", ["dbin(p, 1)", "dbern(p * (1 + y[i, t - 1]) / 2)"])
def test_ones_and_gaps_are_noticed_in_other_spellings(relation, read):
    code = CAPTURES.replace("1:T", "2:T").replace("dbern(p)", relation)
    with pytest.warns(jb.JagsBridgeWarning, match="nothing but 1s and gaps"):
        read(code, {"y": [[1, NA, 1], [1, 1, NA]]})


def test_a_state_may_be_given_as_one_where_it_is_known(read):
    code = "p ~ dbeta(1, 1)\nfor (i in 1:N) { z[i] ~ dbern(0.5); y[i] ~ dbern(p * z[i]) }"
    assert read(code, {"y": [1, 0], "z": [1, NA]}).responses == ["z", "y"]


def test_gaps_in_a_multinomial_are_filled_with_zeros(run):
    code = "q ~ ddirch(c(1, 1))\nfor (i in 1:2) { y[i, ] ~ dmulti(q, n[i]) }"
    long = pd.DataFrame({"site": ["a", "a", "b"], "kind": ["x", "y", "x"], "count": [1, 3, 4]})
    with pytest.raises(jb.DataError, match=r"If a gap is a count of 0.*fill=0"):
        run(code, {"y": jb.wide(long, "site", "kind"), "n": [4, 4]}, "q")
    fit = run(code, {"y": jb.wide(long, "site", "kind", fill=0), "n": [4, 4]}, "q", n_iter=2000)
    assert mean(fit, "q[x]") == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_recoding_a_binary_factor_as_advised_keeps_its_gaps(dtype, run):
    code = "p ~ dbeta(1, 1)\nfor (i in 1:N) { y[i] ~ dbern(p) }"
    column = pd.Series(["dead "] * 3 + ["live "] + [None] * 6, dtype=dtype)
    with pytest.raises(jb.DataError, match=r"column.str.strip\(\).map\(\{'dead': ..., 'live': ...\}\)"):
        run(code, {"y": column}, "p")
    fit = run(code, {"y": column.str.strip().map({"dead": 1, "live": 0})}, "p", n_iter=2000)
    assert mean(fit, "p") == pytest.approx(4 / 6, abs=0.02)


def test_categorical_counts_are_not_replaced_by_their_codes(run):
    code, column = (
        "m ~ dgamma(1, 1)\nfor (i in 1:N) { y[i] ~ dpois(m) }",
        pd.Series([0, 7, 7], dtype="category"),
    )
    with pytest.raises(jb.DataError, match=r"astype\(float\)"):
        run(code, {"y": column}, "m")
    assert mean(run(code, {"y": column.astype(float)}, "m", n_iter=2000), "m") == pytest.approx(
        15 / 4, rel=0.03
    )


def test_a_zero_that_is_the_last_category_is_replaced_by_its_number(run):
    code = """p ~ dbeta(1, 1); q <- c(p / 2, p / 2, 1 - p)\nfor (i in 1:N) { y[i] ~ dcat(q) }"""
    history = np.array([1, 2, 0, 0, 0, 0, 0, 0])
    with pytest.raises(jb.DataError, match="capture history, replace 0 with 3 and keep the other codes"):
        run(code, {"y": history}, "p")
    fit = run(code, {"y": np.where(history == 0, 3, history)}, "p", n_iter=2000)
    assert mean(fit, "p") == pytest.approx(3 / 10, abs=0.02)


def test_a_real_zero_is_given_a_distribution_and_not_dropped(run):
    code, data = "r ~ dgamma(1, 1)\nfor (i in 1:N) { y[i] ~ dgamma(2, r) }", {"y": [0, 0, 3]}
    with pytest.raises(jb.DataError, match="If it is real, choose a distribution") as caught:
        run(code, data, "r")
    assert "NaN" not in str(caught.value)
    fit = run(code.replace("dgamma(2, r)", "dexp(r)"), data, "r", n_iter=2000)
    assert mean(fit, "r") == pytest.approx(1, abs=0.05)


def test_doses_as_subscripts_become_groups_and_are_not_rounded(run):
    code = "for (j in 1:2) { a[j] ~ dnorm(0, 0.01) }\nfor (i in 1:N) { y[i] ~ dnorm(a[dose[i]], 1.0E4) }"
    table = pd.DataFrame({"dose": [1.1, 1.4], "y": [3, 7]})
    with pytest.raises(jb.DataError, match=r"not a whole number\.\n.*Categorical"):
        run(code, table, "a")
    fit = run(code, table.astype({"dose": "category"}), "a", dic=False)
    assert fit.summary()["mean"].tolist() == pytest.approx([3, 7], abs=0.01)


def test_a_trick_whose_constant_is_too_small_is_told_to_raise_it(run):
    code = "m ~ dunif(4, 6)\nfor (i in 1:N) { zeros[i] ~ dpois(C + 0.5 * (y[i] - m)^2 - 50) }"
    data = NORMAL_DATA | {"zeros": np.zeros(4)}
    with pytest.raises(jb.JagsBridgeError, match="raise the constant"):
        run(code, data | {"C": 1}, "m")
    assert mean(run(code, data | {"C": 100}, "m", n_iter=1000), "m") == pytest.approx(5, abs=0.1)


GRADES = ["low", "medium", "high"]
CUMULATIVE = """logit(Q[i, 1]) <- cuts[1] - b * x[i]; logit(Q[i, 2]) <- cuts[2] - b * x[i]
p[i, 1] <- Q[i, 1]; p[i, 2] <- max(Q[i, 2] - Q[i, 1], 0); p[i, 3] <- 1 - Q[i, 2]; y[i] ~ dcat(p[i, ])"""
NORMALISED = "for (k in 1:3) {{ {}; p[i, k] <- e[i, k] / sum(e[i, ]) }}\ny[i] ~ dcat(p[i, ])"


def graded(relations):
    return f"b ~ dnorm(0, 0.01); cuts <- c(-1, 1)\nfor (i in 1:N) {{\n{relations}\n}}"


@pytest.fixture(scope="module")
def grades():
    """Each grade as often as a slope of 1.2 leads one to expect."""
    rows = []
    for x in (-1, 1):
        shares = np.diff([0, *expit(np.array([-1, 1]) - 1.2 * x), 1])
        rows += [(x, grade) for grade in np.repeat(GRADES, np.rint(50 * shares).astype(int))]
    return pd.DataFrame(rows, columns=["x", "y"])


def test_text_as_an_ordinal_response_is_refused_and_its_order_gives_the_slope(grades, run):
    with pytest.raises(jb.DataError, match=r"alphabet's: 'high', 'low', 'medium'.*ordered=True"):
        run(graded(CUMULATIVE), grades, "b")
    ordered = grades.assign(y=pd.Categorical(grades["y"], categories=GRADES, ordered=True))
    assert mean(run(graded(CUMULATIVE), ordered, "b", n_iter=600), "b") == pytest.approx(1.2, abs=0.1)


@pytest.mark.parametrize(
    "relations",
    [
        "y[i] ~ dordered.logit(b * x[i], cuts)",
        NORMALISED.format("log(e[i, k]) <- (k - 1) * b * x[i]"),
        NORMALISED.format("eta[i, k] <- b * x[i]; e[i, k] <- exp(sum(eta[i, 1:k]))"),
        "e[i, 1] <- 1; for (k in 2:3) { e[i, k] <- e[i, k - 1] * exp(b * x[i]) }\ny[i] ~ dcat(e[i, ])",
    ],
)
def test_other_ordinal_models_refuse_text_too(relations, grades, read):
    with pytest.raises(jb.DataError, match="in order"):
        read(graded(relations), grades)
    read(graded(relations), grades.assign(y=pd.Categorical(grades["y"], categories=GRADES)))


@pytest.mark.parametrize(
    "relations",
    [
        NORMALISED.format("u[i, k] ~ dnorm(0, 1); log(e[i, k]) <- u[i, k] - b * x[i] * equals(k, 1)"),
        "e[i, 1] <- 1; for (k in 2:3) { log(e[i, k]) <- cuts[k - 1] * b * x[i] }\ny[i] ~ dcat(e[i, ])",
        "p[i, 1] <- 0.1; p[i, 2] <- ilogit(b) / 2; p[i, 3] <- 1 - p[i, 1] - p[i, 2]; y[i] ~ dcat(p[i, ])",
        "p[i, 1:3] ~ ddirch(c(1, 1, 1)); y[i] ~ dcat(p[i, ])",
    ],
)
def test_categories_in_no_order_may_be_text(relations, grades, read):
    assert read(graded(relations), grades).data["y"].levels.tolist() == ["high", "low", "medium"]


@pytest.mark.parametrize("is_widened", [False, True])
def test_an_order_that_nobody_stated_is_known_for_that_after_reshaping(is_widened, grades, read):
    def read_with(column):
        table = grades.assign(y=column).rename_axis("row")
        data = {name: jb.wide(table, "row", values=name) for name in table} if is_widened else table
        return read(graded(CUMULATIVE), data)

    with pytest.raises(jb.DataError, match="alphabet"):
        read_with(grades["y"])
    with pytest.warns(jb.JagsBridgeWarning, match="alphabet"):
        read_with(grades["y"].astype("category"))
    read_with(grades["y"].astype("category").cat.as_ordered())


def test_an_ordered_factor_from_r_has_a_stated_order(read, tmp_path):
    path = tmp_path / "grades.R"
    path.write_text(
        'x <- 1:3\ny <- structure(1:3, levels = c("A", "B", "C"), class = c("ordered", "factor"))'
    )
    assert read(graded(CUMULATIVE), path).data["y"].values.tolist() == [1, 2, 3]
