"""Expected figures are R 4.5's."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.stats.anova import anova_lm

from jagsbridge import DataError, JagsBridgeWarning, example_data, glm, lm

SEEDS = "cbind(count, sample - count) ~ Orobanche * extract"


@pytest.fixture
def tannin():
    return example_data("regression")


@pytest.fixture
def seeds():
    return example_data("germination")


def test_the_tannin_regression_has_the_textbook_figures(tannin):
    fit = lm("growth ~ tannin", tannin)
    assert fit.params.to_dict() == approx({"Intercept": 11.75555556, "tannin": -1.21666667})
    assert list(fit.bse) == approx([1.04079911, 0.21861154])
    assert (fit.ssr, -2 * fit.llf, fit.aic) == approx((20.0722222, 32.7599043, 38.7599043))


def test_refitted_results_and_summaries_keep_rs_aic(tannin):
    for fit in [lm("growth ~ tannin", tannin), glm("growth ~ tannin", tannin)]:
        assert fit.model.fit(cov_type="HC1").aic == approx(38.7599043)
    assert "38.76" in str(lm("growth ~ tannin", tannin).summary())


def test_quasibinomial_germination_has_rs_dispersion_and_t_tests(seeds):
    fit = glm(SEEDS, seeds, "quasibinomial")
    assert list(fit.params) == approx([-0.412244795, -0.145926949, 0.540078167, 0.778103704])
    assert list(fit.bse) == approx([0.2513095, 0.3045076, 0.3408672, 0.4181249], rel=1e-5)
    assert list(fit.pvalues) == approx([0.1192955, 0.6378868, 0.1315222, 0.0801390], rel=1e-4)
    assert (fit.scale, fit.df_resid) == approx((1.861832, 17), rel=1e-5)
    assert (fit.deviance, fit.null_deviance) == approx((33.2777857, 98.7194571))
    assert np.isnan(fit.aic)
    assert "extract[T.cucumber]" in str(fit.summary())


def test_binomial_germination_has_z_tests_and_a_likelihood(seeds):
    fit = glm(SEEDS, seeds, "binomial")
    assert (fit.bse.iloc[3], fit.pvalues.iloc[3], fit.aic) == approx((0.306433, 0.0111097, 117.874), rel=1e-4)


@pytest.mark.parametrize(
    ("family", "link", "slope", "se", "p", "dispersion", "aic"),
    [
        ("gaussian", None, -1.216667, 0.218612, 8.46074e-4, 2.867460, 38.75990),
        ("poisson", None, -0.184693, 0.0526095, 4.47026e-4, 1, 40.66972),
        ("quasipoisson", None, -0.184693, 0.0393444, 2.223385e-3, 0.559291, np.nan),
        ("Gamma", None, 0.0270048, 0.00767775, 9.76331e-3, 0.143146, 44.01620),
        ("gamma", "log", -0.200411, 0.0410304, 1.784515e-3, 0.101010, 41.34752),
    ],
)
def test_each_family_agrees_with_r(tannin, family, link, slope, se, p, dispersion, aic):
    fit = glm("growth ~ tannin", tannin, family, link=link)
    found = (fit.params["tannin"], fit.bse["tannin"], fit.pvalues["tannin"], fit.scale, fit.aic)
    assert found == approx((slope, se, p, dispersion, aic), rel=2e-4, nan_ok=True)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("growth ~ tannin + I(tannin^2)", [11.80606061, -1.25995671, 0.00541125541]),
        ("growth ~ tannin^2", [11.75555556, -1.21666667]),
        ("growth ~ .", [11.75555556, -1.21666667]),
        ("growth ~ poly(tannin, 2)", [6.888888889, -9.424259476, 0.094967147]),
        ("growth ~ poly(tannin, 2, raw=TRUE)", [11.80606061, -1.25995671, 0.00541125541]),
        ("log(growth) ~ scale(tannin)", [1.765874437, -0.565143316]),
    ],
)
def test_formulas_mean_what_they_do_in_r(tannin, formula, expected):
    fit = lm(formula, tannin)
    assert list(fit.params) == approx(expected)
    assert list(fit.predict(tannin.head(3))) == approx(list(fit.fittedvalues[:3]))


def test_offsets_enter_with_coefficient_one(seeds):
    fit = glm("count ~ extract + offset(log(sample))", seeds, "poisson")
    assert list(fit.params) == approx([-0.981673491, 0.524432114])
    assert fit.null_deviance == approx(49.5448543)


@pytest.mark.parametrize("response", ["extract", 'extract == "cucumber"'])
def test_a_binary_response_models_its_second_level(seeds, response):
    assert list(glm(f"{response} ~ count", seeds, "binomial").params) == approx([-0.8290274866, 0.0476207629])


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.convert_dtypes])
def test_incomplete_rows_are_dropped(seeds, convert):
    seeds["count"] = seeds["count"].mask(seeds.index == 1)
    seeds.loc[4, "extract"] = None
    fit = glm(SEEDS, convert(seeds.assign(unused=np.nan)).set_axis([7] * 21), "quasibinomial")
    assert (fit.params.iloc[3], fit.scale, fit.df_resid) == approx((0.860893, 2.04743, 15), rel=1e-5)


def test_a_row_of_no_trials_counts_for_nothing(seeds):
    seeds.loc[21] = [0, 0, "a75", "bean"]
    assert glm(SEEDS, seeds, "quasibinomial").scale == approx(1.861832, rel=1e-5)


@pytest.mark.parametrize(
    ("levels", "term", "effect"),
    [
        (["B", "B", "a", "a"], "f[T.B]", -4),
        (pd.Categorical(["x", "x", "y", "y"], ["unused", "y", "x"]), "f[T.x]", -4),
        ([False, False, True, True], "f[T.True]", 4),
    ],
)
def test_the_baseline_is_rs_first_level(levels, term, effect):
    fit = lm("y ~ f", pd.DataFrame({"y": [1, 2, 5, 6], "f": levels}))
    assert fit.params.drop("Intercept").to_dict() == approx({term: effect})


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("tannin.pct", "tannin.pct"),
        ("yield", "yield"),
        ("a b", "`a b`"),
        ("a b", "Q('a b')"),
        ("1/0'\")", "."),
    ],
)
def test_any_column_name_stays_a_name(tannin, name, spelling):
    fit = lm(f"dry.mass ~ {spelling}", tannin.set_axis(["dry.mass", name], axis=1))
    assert fit.params[name] == approx(-1.21666667)


@pytest.mark.parametrize("name", ["Q", "I", "exp"])
def test_a_column_may_share_its_name_with_a_function(tannin, name):
    fit = lm(f"log(exp(growth)) ~ I({name}^1)", tannin.rename(columns={"tannin": name}))
    assert fit.params[f"I({name} ** 1)"] == approx(-1.21666667)


def test_small_integers_do_not_overflow_and_name_their_levels(tannin):
    tannin = tannin.assign(tannin=(tannin["tannin"] * 10).astype("int8"), block=[1, 2, 3] * 3)
    assert lm("growth ~ tannin + I(tannin^2)", tannin).params.iloc[2] == approx(0.00541125541 / 100)
    assert lm("growth ~ factor(block)", tannin).params["factor(block)[T.3]"] == approx(6 - 25 / 3)


def test_the_callers_table_is_left_alone(seeds):
    glm(SEEDS, seeds, "binomial")
    pd.testing.assert_frame_equal(seeds, example_data("germination"))


@pytest.mark.parametrize(
    ("formula", "family", "error", "message"),
    [
        ("count ~ Extract", "poisson", DataError, "Did you mean `extract`"),
        ("count ~ extract", "poison", ValueError, "Did you mean `poisson`"),
        ("sample ~ log(count)", "poisson", DataError, "infinite"),
        ("count", "poisson", ValueError, "response ~ terms"),
        ("count ~ sample +", "poisson", ValueError, "cannot be worked out"),
        ("count ~ lg(sample)", "poisson", ValueError, "no function `lg`"),
        ("count ~ (1 | extract)", "poisson", ValueError, "random effects"),
        ("count ~ extract", "binomial", DataError, r"is 10 in row 1 .index 0.*cbind"),
        ("count ~ extract", "gamma", DataError, "is 0 in row 16"),
        ("cbind(count, count - sample) ~ 1", "binomial", DataError, "10, -29 in row 1"),
        ("cbind(count, sample) ~ 1", "poisson", ValueError, "binomial"),
        ("extract ~ count", "gaussian", DataError, "must be numbers"),
        ("count ~ sample + I(2 * sample)", "gaussian", DataError, r"`I\(2 \* sample\)` cannot be estimated"),
    ],
)
def test_mistakes_are_explained(seeds, formula, family, error, message):
    with pytest.raises(error, match=message):
        glm(formula, seeds, family)


@pytest.fixture
def counts():
    return pd.DataFrame(
        {
            "x": [-2, -1, 0, 1, 2, 9],
            "z": [1, 0, 1, 0, 1, 1],
            "c": [1, 0, 3, 2, 6, 9],
            "n": [4, 5, 6, 7, 8, 12],
            "w": [2, 1, 0, 3, 4, 0.5],
            "k": [2, 1, 0, 3, 4, 1],
        }
    )


@pytest.mark.parametrize(
    ("terms", "null_deviance", "null_df", "aic"),
    [
        ("0 + x", 40.41542, 6, 28.81186),
        ("0 + x + offset(z)", 16.16167, 6, 21.62197),
        ("x + offset(z)", 11.86144, 5, 23.58052),
    ],
)
def test_the_null_model_keeps_the_offset_and_any_intercept(counts, terms, null_deviance, null_df, aic):
    fit = glm(f"c ~ {terms}", counts, "poisson")
    assert (fit.null_deviance, fit.df_model + fit.df_resid) == approx((null_deviance, null_df))
    assert (fit.aic, fit.info_criteria("aic")) == approx((aic, aic))
    assert 2 * (fit.llf - fit.llnull) == approx(null_deviance - fit.deviance)


def test_r_squared_is_uncentred_with_no_intercept(counts):
    fit = lm("c ~ 0 + factor(z)", counts)
    assert (fit.rsquared, fit.rsquared_adj, fit.fvalue) == approx((0.7041985, 0.5562977, 4.76129))


@pytest.mark.parametrize("given", [lambda w: w.name, lambda w: w, list, np.array])
def test_weighted_least_squares_agrees_with_r(counts, given):
    fit = lm("c ~ x + z", counts, weights=given(counts["w"]))
    found = (fit.params["x"], fit.bse["x"], fit.rsquared, fit.aic, fit.bic)
    assert found == approx((0.8444748, 0.2339968, 0.9137852, 20.75953, 19.19728))
    assert list(anova_lm(fit)["F"][:2]) == approx([16.28467, 4.913193])
    assert list(fit.get_prediction({"x": 3, "z": 1}).conf_int()[0]) == approx([2.701465, 9.541373])


@pytest.mark.parametrize(
    ("formula", "family", "weights", "expected"),
    [
        ("c ~ x", "gaussian", "n", (0.7631543, 0.1467313, 60.32522, 468.2857, 4, 25.57746)),
        ("c ~ x", "poisson", "w", (0.1847744, 0.04952302, 11.98243, 23.14384, 3, 44.47991)),
        ("c ~ x + offset(z)", "quasipoisson", "w", (0.1470448, 0.06737667, 7.352434, 15.03232, 3, np.nan)),
        ("c + 1 ~ x", "gamma", "w", (-0.02317527, 0.01305833, 2.684997, 4.24009, 3, 49.15958)),
        ("c / n ~ x", "binomial", "n", (0.2174463, 0.09022723, 7.572573, 14.53874, 4, 22.95344)),
        ("c / n ~ x", "quasibinomial", "w", (0.4377715, 0.3483687, 1.914732, 3.553788, 3, np.nan)),
        ("cbind(c, n - c) ~ x", "binomial", "w", (0.3511892, 0.1459084, 13.83568, 22.93715, 3, 38.83426)),
        ("z ~ x", "binomial", "k", (0.2093473, 0.2890764, 13.76268, 14.4206, 3, 17.76268)),
    ],
)
def test_each_family_takes_weights_as_r_does(counts, formula, family, weights, expected):
    fit = glm(formula, counts, family, weights=weights)
    found = (fit.params["x"], fit.bse["x"], fit.deviance, fit.null_deviance, fit.df_resid, fit.aic)
    assert found == approx(expected, rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("weight", [0, None])
def test_a_proportion_of_no_trials_or_unknown_trials_is_left_out(counts, weight):
    counts.loc[6] = [3, 0, 2, 1, 0, 0]
    fit = glm("c / n ~ x", counts, "binomial", weights=[4, 5, 6, 7, 8, 12, weight])
    assert (fit.nobs, fit.aic) == approx((6, 22.95344))


def test_weights_that_give_fractional_successes_are_doubted(counts):
    with pytest.warns(JagsBridgeWarning, match="is 0.5 in row 1 .index 0., which is not a whole number"):
        glm("c / n ~ x", counts, "binomial", weights="w")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("W", "Did you mean `w`"),
        ("x", "is -2 in row 1"),
        ([1, 1, np.inf, 1, 1, 1], "is inf in row 3"),
        ([1, 2], "the table has 6 rows"),
        (list("abcdef"), "holds labels"),
        ([0] * 6, "nothing to fit"),
        (pd.Series(1, index=range(5, -1, -1)), "different index"),
    ],
)
def test_unsuitable_weights_are_explained(counts, weights, message):
    with pytest.raises(DataError, match=message):
        lm("c ~ x", counts, weights=weights)
