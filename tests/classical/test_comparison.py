import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

from jagsbridge import example_data, glm, lm
from jagsbridge.classical.comparison import coding_note, compare_with_reference

TANNIN = example_data("regression")
X = sm.add_constant(TANNIN["tannin"].to_numpy())


def summary_of(*nodes):
    return pd.DataFrame({"mean": 1.0, "sd": 0.5, "2.5%": 0.0, "97.5%": 2.0, "r_hat": 1.0}, list(nodes))


def words(comparison):
    return " ".join(repr(comparison).split())


@pytest.fixture(scope="module")
def line():
    return lm("growth ~ tannin", TANNIN)


def test_deviance_is_set_beside_the_likelihood_not_the_sum_of_squares(line):
    terms = {"b": "tannin", "a": "Intercept"}
    comparison = compare_with_reference(summary_of("a", "b", "tau"), line, terms, np.array([[36.0, 37.0]]))
    assert " ".join(comparison.table) == "mean sd 2.5% 97.5% estimate se ci_low ci_high"
    assert list(comparison.table.index) == ["a", "b"]
    margin = 2.364624 * 0.2186115  # t on 7 degrees of freedom
    expected = [-1.216667, 0.2186115, -1.216667 - margin, -1.216667 + margin]
    assert list(comparison.table.loc["b", "estimate":]) == approx(expected, rel=1e-5)
    assert "is 36.50. The classical fit's -2 log-likelihood, on the same scale, is 32.76" in words(comparison)
    assert "20.07" not in words(comparison)


def test_a_quasi_fit_has_no_likelihood_and_the_coding_is_explained():
    formula = "cbind(count, sample - count) ~ Orobanche * extract"
    reference = glm(formula, example_data("germination"), "quasibinomial")
    note = coding_note({"x1": ["a73", "a75"], "x2": ["bean", "cucumber"]})
    terms = {"alpha12": "Orobanche[T.a75]:extract[T.cucumber]"}
    comparison = compare_with_reference(summary_of("alpha12"), reference, terms, np.array([100.0]), [note])
    assert comparison.table.loc["alpha12", "se"] == approx(0.4181, abs=1e-4)
    assert comparison.reference_deviance is None
    for phrase in [
        "quasibinomial GLM",
        "no log-likelihood",
        "a73 = 1, a75 = 2",
        "only the highest interaction",
    ]:
        assert phrase in words(comparison)


@pytest.mark.parametrize(("reml", "kind"), [(True, "REML"), (False, "marginal")])
def test_a_mixed_model_gives_its_fixed_effects_and_no_comparable_likelihood(reml, kind):
    roots = example_data("growth")
    reference = smf.mixedlm("root ~ week", roots, groups="plant").fit(reml=reml)
    comparison = compare_with_reference(summary_of("week", "plant Var"), reference, None, np.array([50.0]))
    # In a balanced design the slope is the least-squares one.
    assert comparison.table["estimate"].to_dict() == approx(
        {"week": np.polyfit(roots.week, roots.root, 1)[0]}
    )
    assert kind in words(comparison)
    assert "not comparable" in words(comparison)


@pytest.mark.parametrize(
    "fit",
    [
        lambda y: sm.OLS(y, X).fit(),
        lambda y: sm.OLS(y, X).fit_regularized(alpha=0.01),
        lambda y: sm.RLM(y, X).fit(),
        lambda y: sm.Poisson(y, X).fit(disp=0),
        lambda y: sm.GEE(y, X, np.arange(9) % 3).fit(),
        lambda y: sm.MixedLM(y + np.arange(9) % 3 * 4, X, np.arange(9) % 3).fit(),
    ],
)
def test_results_fitted_to_arrays_serve(fit):
    reference = fit(TANNIN["growth"].to_numpy())
    comparison = compare_with_reference(summary_of("b"), reference, {"b": "x1"}, None)
    assert comparison.table.loc["b", "estimate"] == reference.params[1]


def test_a_multinomial_fit_names_terms_by_equation():
    reference = sm.MNLogit(np.arange(9) % 3, X).fit(disp=0)
    row = compare_with_reference(summary_of("b"), reference, {"b": "const[1]"}, None).table.loc["b"]
    assert row["estimate"] == reference.params[0, 1]
    assert row["ci_high"] == approx(reference.params[0, 1] + 1.959964 * reference.bse[0, 1])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (None, "nodes are: a, b. The reference's terms are: Intercept, tannin"),
        ({"b": "Tannin"}, "Did you mean `tannin`"),
        ({"tannin": "b"}, "Nodes are its keys"),
    ],
)
def test_terms_are_never_guessed(line, terms, message):
    with pytest.raises(ValueError, match=message):
        compare_with_reference(summary_of("a", "b"), line, terms, None)


def test_an_unfitted_model_is_refused(line):
    with pytest.raises(ValueError, match=r"fit\(\) first"):
        compare_with_reference(summary_of("a"), line.model, None, None)


def test_labels_stay_text_in_html_and_in_the_plot(line):
    node = "b[<i>$^$]"
    comparison = compare_with_reference(summary_of(node), line, {node: "tannin"}, None, ["<script>"])
    assert "<i>" not in comparison._repr_html_()
    assert "&lt;script&gt;" in comparison._repr_html_()
    figure = comparison.plot()
    figure.savefig(io.BytesIO(), dpi=30)
    posterior, classical = figure.axes[0].lines[:2]
    assert list(posterior.get_xdata()[:2]) == [0, 2]
    assert list(classical.get_xdata()[:2]) == approx(list(line.conf_int().loc["tannin"]))
