"""Each mistake has a message that says what, where and what to do."""

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb
from jagsbridge import DataError, ModelError

NA = np.nan
PRIORS = "m ~ dnorm(0, 1); r ~ dgamma(1, 1); p ~ dbeta(1, 1)\n"


def rows(relations):
    """A model whose relations are on line 4."""
    return f"{PRIORS}for (i in 1:N) {{\n{relations}\n}}"


def plots(**columns):
    return pd.DataFrame(columns, index=["plot-5", "plot-6", "plot-7"])


Y = plots(y=[1, 0, 2])
NORMAL = rows("y[i] ~ dnorm(m, r)")
SLOPE = rows("y[i] ~ dnorm(m * x[i], r)")
LOGGED = """data { for (i in 1:N) { z[i] <- log(y[i]) } }
model { m ~ dnorm(0, 1); for (i in 1:N) { z[i] ~ dnorm(m, 1) } }"""
DEEP = "a[1] <- m; for (t in 2:30001) { a[t] <- (a[t - 1] + 1) * 0.5 - 1 }\n"
GROUPS = "for (j in 1:J) { a[j] ~ dnorm(0, 1) }\nfor (i in 1:N) { y[i] ~ dnorm(a[g[i]], 1) }"

# The model, the data, and phrases that the message holds, between bars.
IN_THE_DATA = {
    "a code for missing": (
        rows("y[i] ~ dpois(r)"),
        plots(y=[1, -99, -99]),
        "line 4, `y[i] ~ dpois(r)`|y is -99 in row 'plot-6'|NaN|1 more row is like it: 'plot-7'",
    ),
    "many bad rows": (rows("y[i] ~ dpois(r)"), {"y": -np.ones(500)}, "499 more rows|2, 3, 4 and 496 more"),
    "a fractional count": (
        rows("y[i] ~ dpois(r)"),
        plots(y=[1, 1.5, 2]),
        "y is 1.5 in row 'plot-6'|whole number",
    ),
    "a nearly whole count": (rows("y[i] ~ dpois(r)"), plots(y=[1, 2.000001, 2]), "y is 2.000001"),
    "2 in a Bernoulli": (rows("y[i] ~ dbern(p)"), Y, "y is 2 in row 'plot-7'|0 or 1"),
    "text in a Bernoulli": (
        rows("y[i] ~ dbern(p)"),
        plots(y=["no", "yes", "no"]),
        "map({'no': ..., 'yes': ...})",
    ),
    "more successes than trials": (
        rows("y[i] ~ dbin(p, n[i])"),
        plots(y=[1, 2, 14], n=12),
        "y is 14 in row 'plot-7', but n is only 12",
    ),
    "fractional trials": (
        rows("y[i] ~ dbin(p, n[i])"),
        plots(y=0, n=[1, 2.5, 3]),
        "n[i] is 2.5 in row 'plot-6'|number of trials",
    ),
    "R's order in dbin": (rows("y[i] ~ dbin(n[i], p)"), plots(y=0, n=5), "n[i] is 5|between 0 and 1"),
    "1 in a beta": (
        rows("y[i] ~ dbeta(r, r)"),
        plots(y=[0.5, 1, 0.5]),
        "y is 1 in row 'plot-6'|strictly between",
    ),
    "0 in a gamma": (rows("y[i] ~ dgamma(r, r)"), Y, "y is 0 in row 'plot-6'|above 0"),
    "0 in a lognormal": (rows("y[i] ~ dlnorm(m, r)"), Y, "y is 0 in row 'plot-6'|above 0"),
    "a zero-based category": ("q ~ ddirch(c(1, 1, 1))\n" + rows("y[i] ~ dcat(q)"), Y, "y is 0|add 1"),
    "a category too high": (rows("y[i] ~ dcat(c(p, 1))"), plots(y=[1, 2, 3]), "y is 3|outside 1 to 2"),
    "beyond a truncation": (rows("y[i] ~ dnorm(m, r) T(0.5,)"), Y, "y is 0|truncation"),
    "a wrong total": (
        "q ~ ddirch(c(1, 1)); y ~ dmulti(q, n)",
        {"y": [1, 2], "n": 4},
        "n is 4|add up to the total",
    ),
    "proportions that do not add up": (PRIORS + "y ~ ddirch(c(r, r))", {"y": [0.5, 0.7]}, "add up to 1"),
    "a precision of 0": (
        rows("y[i] ~ dnorm(m, w[i])"),
        plots(y=1, w=[1, 0, 1]),
        "w[i] is 0 in row 'plot-6'|precision",
    ),
    "a standard error of 0": (
        rows("y[i] ~ dnorm(m, pow(s[i], -2))"),
        plots(y=1, s=[1, 0, 1]),
        "line 4|s is 0 in row 'plot-6'|divides by zero",
    ),
    "the logarithm of a negative": (
        rows("y[i] ~ dnorm(m * log(x[i]), r)"),
        plots(y=1, x=[1, -2, 1]),
        "line 4|x is -2 in row 'plot-6'|log(x[2])",
    ),
    "a matrix that is no precision": (
        PRIORS + "y ~ dmnorm(c(m, m), P)",
        {"y": [1, 2], "P": [[1, 2], [2, 1]]},
        "line 3|positive definite",
    ),
    "a contradicted censoring flag": (
        rows("c[i] ~ dinterval(y[i], 1.5); y[i] ~ dexp(r)"),
        Y.assign(c=0),
        "c is 0 in row 'plot-7'",
    ),
    "a missing covariate": (
        SLOPE,
        plots(y=1, x=[1, NA, 2]),
        "`x` is missing in row 'plot-6'|Supply the true",
    ),
    "a missing index": (GROUPS, plots(y=1, g=[1, NA, 2]), "`g` is missing in row 'plot-6'"),
    "a missing limit": (
        rows("for (j in 1:n[i]) { y[i, j] ~ dnorm(m, r) }"),
        {"y": np.ones((2, 2)), "n": [2, NA]},
        "n[i] is missing in row 2",
    ),
    "a fractional limit": (NORMAL, [Y, {"N": 2.5}], "N is 2.5|whole number"),
    "a partly missing vector": (
        PRIORS + "y ~ dmnorm(c(m, m), P)",
        {"y": [1, NA], "P": np.eye(2)},
        "part of a multivariate",
    ),
    "a loop past the end": (NORMAL, [Y, {"N": 4}], "subscript i is 4|`y` has a length of only 3"),
    "a lag before the start": (rows("y[i] ~ dnorm(y[i - 1], r)"), Y, "i - 1 is 0 at i = 1|counts from 1"),
    "zero-based groups": (
        GROUPS,
        [plots(y=1, g=[0, 1, 1]), {"J": 2}],
        "g[i] is 0 in row 'plot-5'|Categorical",
    ),
    "group IDs": (GROUPS, plots(y=1, g=[101, 205, 205]), "101, 205|not 1..K|Categorical"),
    "a group past the end": (GROUPS, [plots(y=1, g=[1, 2, 3]), {"J": 2}], "g[i] is 3 in row 'plot-7'|only 2"),
    "a long table for a matrix": (rows("y[i, 1] ~ dnorm(m, r)"), Y, "2 subscript(s)|wide()"),
    "a matrix for a vector": (NORMAL, {"y": np.ones((2, 2))}, "of shape (2, 2)"),
    "a misspelt covariate": (
        rows("y[i] ~ dnorm(m * tanin[i], r)"),
        Y.assign(tannin=1),
        "`tanin`|Did you mean `tannin`?",
    ),
    "a response in another case": (NORMAL, plots(Y=1), "drawn from the prior|Did you mean `Y`?"),
    "lengths that disagree": (
        SLOPE,
        {"y": [1, 2, 3], "x": [1, 2]},
        "cannot be inferred|`x` number 2|`y` number 3",
    ),
    "a split that is not given": (
        NORMAL + "for (i in (N + 1):M) { y[i] ~ dnorm(0, r) }",
        Y,
        "`N` is not given|goes on from it",
    ),
    "labels in another order": (SLOPE, {"y": Y["y"], "x": Y["y"][::-1]}, "different orders|'plot-7'|reindex"),
    "a factor as a number": (SLOPE, plots(y=1, x=["a", "b", "c"]), "factor with 3 levels|effect[x[i]]"),
    "a copied factor as a number": (
        rows("u[i] <- x[i]; y[i] ~ dnorm(m * u[i], r)"),
        plots(y=1, x=["a", "b", "c"]),
        "factor with 3 levels",
    ),
    "a data block with no result": (LOGGED, plots(y=[1, -1, 2]), "line 1|`z` has no value in row 'plot-6'"),
    "a data block with an infinite result": (LOGGED, Y, "z is -inf in row 'plot-6'|logarithm of 0"),
    "data for a computed node": (
        rows("mu[i] <- m; y[i] ~ dnorm(mu[i], r)"),
        Y.assign(mu=1),
        "computes `mu`|drop or rename",
    ),
    "data that the prior forbids": (
        "top ~ dunif(0, 1); for (i in 1:N) { y[i] ~ dunif(0, top) }",
        Y,
        "y is 2 in row 'plot-7'|priors allow|JAGS said",
    ),
}
IN_THE_MODEL = {
    "an unknown distribution": (rows("y[i] ~ dnrom(m, r)"), "line 4|Did you mean `dnorm`?"),
    "Stan's distribution": (rows("y[i] ~ normal(m, r)"), "no distribution `normal`|dnorm(mean, 1 / sd^2)"),
    "an unknown function": (rows("y[i] ~ dnorm(sqr(r), r)"), "no function `sqr`|JAGS manual"),
    "an alias as a function": (NORMAL + "d <- dbinom(1, p, 2)", "no function `dbinom`"),
    "an unknown link": (NORMAL + "sqrt(s) <- m", "not a link function"),
    "a missing parameter": (rows("y[i] ~ dnorm(m)"), "dnorm(mean, precision)"),
    "a missing argument": (NORMAL + "s <- pow(r)", "takes 2 argument(s)"),
    "an arrow for a tilde": (NORMAL + "s <- dnorm(0, 1)", "Write `~`"),
    "a tilde for an arrow": (NORMAL + "s ~ sqrt(r)", "Write `<-`"),
    "a module not loaded": (rows("y[i] ~ dbetabin(r, r, 5)"), 'modules=["mix"]'),
    "a negative precision": (NORMAL + "s ~ dnorm(0, -1)", "-1|above 0"),
    "limits the wrong way round": (NORMAL + "s ~ dunif(5, 1)", "lower limit, 5|Swap"),
    "a node defined twice": (NORMAL + "\nm ~ dnorm(1, 1)", "line 6|already defined in line 2"),
    "a prior inside a loop": (rows("s ~ dnorm(0, 1); y[i] ~ dnorm(s, r)"), "defined 3 times|out of the loop"),
    "a cycle": (NORMAL + "a <- b; b ~ dnorm(a, 1)", "cycle|a, b"),
    "an update in place": (NORMAL + "s <- s + 1", "cycle"),
    "a cell that nothing defines": (rows("y[i] ~ dnorm(a[i], r)") + "a[1] <- m; a[3] <- m", "reads a[2]"),
    "subscripts that differ": (rows("a[i] <- m; y[i] ~ dnorm(a[i, 1], r)"), "2 subscript(s)|has 1"),
    "a counter as a node": (rows("i <- m"), "loop's counter"),
    "a vector for a number": (rows("a[i] <- m; y[i] ~ dnorm(a, r)"), "line 4|subscript|JAGS said"),
    "a vector in exp": (
        NORMAL + "\ns <- exp(m * y)",
        "line 6|Add a subscript|JAGS said: |Invalid vector argument to exp",
    ),
    "sides that differ": (NORMAL + "\ns[1:2] <- m * y", "line 6|differ in length|JAGS said"),
    "a vector for a bound": (NORMAL + "\ns ~ dnorm(0, 1) T(y,)", "line 6|single numbers|JAGS said"),
    "a random index past the end": (NORMAL + "z ~ dcat(rep(1, 4)); s <- y[z]", "within its array|y[4]"),
    "a vector for a limit": (NORMAL + "\nfor (j in 1:y) { a[j] <- m }", "line 6|not a single number"),
    "a truncated uniform": (
        NORMAL + "\ns ~ dunif(0, 9) T(1,)",
        "line 6|cannot truncate dunif|its own two limits",
    ),
    "a real number of trials": (rows("y[i] ~ dbin(p, 2 + r)"), "line 4|round()"),
    "a Wishart with no sampler": (
        "P ~ dwish(R, 3); y[1] ~ dnorm(P[1, 1], 1); \nR[1, 1:2] <- c(1, 0); R[2, 1:2] <- c(0, 1)",
        "line 2|conjugate",
    ),
    "a limit that the model computes": (
        NORMAL + "\nn <- 2; for (j in 1:n) { a[j] <- m }",
        "line 6|data block",
    ),
    "too many passes": (
        NORMAL + "for (i in 1:65536) { for (j in 1:65536) { a[i, j] <- m } }",
        "4,294,967,296 nodes",
    ),
    "too large an array": (NORMAL + "a[65536, 65536] <- m", "4,294,967,296 nodes"),
    "too long a range": (NORMAL + "a <- sum(1:1e12)", "line 5|1,000,000,000,000 nodes"),
    "too deep a recursion": (PRIORS + DEEP + "y[3] ~ dnorm(a[30001], 1)", "90,000 operations deep"),
    "WinBUGS I": (rows("y[i] ~ dnorm(m, r) I(0,)"), "censoring or truncation|T(,)|C(,)"),
    "WinBUGS dflat": (NORMAL + "s ~ dflat()", "proper priors|dnorm(0, 1.0E-6)"),
    "WinBUGS dloglik": (rows("y[i] ~ dloglik(m)"), "zeros trick"),
    "WinBUGS car.normal": (NORMAL + "s[1:3] ~ car.normal(a[], w[], n[], r)", "dmnorm"),
    "WinBUGS cut": (NORMAL + "s <- cut(m)", "first model alone"),
}
IN_THE_INITS = {
    "a wrong shape": ({"m": [1, 2]}, "chain 1|`m` has the shape (2,)"),
    "outside the support": ([{"p": 0.5}, {"p": 1.5}], "chain 2|p is 1.5"),
    "a negative precision": ({"r": -1}, "chain 1|r is -1"),
    "text": ({"m": "low"}, "`m` is text"),
    "a bare number": (3, "`inits` is of type int"),
    "a value for data": ({"y": [5, 5, 5]}, "row 'plot-5'|observed"),
}
DOUBTFUL = {
    "rows left unused": (NORMAL, [Y, {"N": 2}], "leaves 1 of the 3 rows of `y` unused: 'plot-7'"),
    "a standard deviation": (rows("y[i] ~ dnorm(m, sigma)") + "sigma <- r", Y, "precision|pow(sigma, -2)"),
    "a range without brackets": (NORMAL + "s <- sum(1:N+1)", Y, "`(1:N) + 1`|`1:(N + 1)`"),
    "nothing observed": (NORMAL, {"N": 3, "weight": [1, 2, 3]}, "from the prior|weight"),
}


def lacking(phrases, message):
    return [phrase for phrase in phrases.split("|") if phrase not in str(message)]


@pytest.mark.parametrize("name", IN_THE_DATA)
def test_a_mistake_in_the_data_is_explained(name, check):
    code, data, phrases = IN_THE_DATA[name]
    with pytest.raises(DataError) as caught:
        check(code, data)
    assert not lacking(phrases, caught.value), caught.value


@pytest.mark.parametrize("name", IN_THE_MODEL)
def test_a_mistake_in_the_model_is_explained(name, check):
    code, phrases = IN_THE_MODEL[name]
    with pytest.raises(ModelError) as caught:
        check(code, Y)
    assert not lacking(phrases, caught.value), caught.value


@pytest.mark.parametrize("name", IN_THE_INITS)
def test_a_mistake_in_the_inits_is_explained(name, check):
    inits, phrases = IN_THE_INITS[name]
    with pytest.raises(DataError) as caught:
        check(NORMAL, Y, inits=inits)
    assert not lacking(phrases, caught.value), caught.value


@pytest.mark.parametrize("name", DOUBTFUL)
def test_what_is_legal_but_doubtful_gets_a_warning(name, check):
    code, data, phrases = DOUBTFUL[name]
    with pytest.warns(jb.JagsBridgeWarning) as caught:
        check(code, data)
    assert not lacking(phrases, caught[0].message), caught[0].message


@pytest.mark.parametrize(
    ("params", "phrases"),
    [
        ("M", "Did you mean `m`?"),
        ("y[4]", "from 1 to 3"),
        ("y[1,1]", "2 subscript(s)"),
        ("y[1", "closing bracket"),
        ("none", "loop that defines it is empty"),
    ],
)
def test_a_mistake_in_params_is_explained(params, phrases, run):
    with pytest.raises(ModelError) as caught:
        run(NORMAL + "for (j in 1:0) { none[j] <- m }", Y, params)
    assert not lacking(phrases, caught.value), caught.value


def test_a_failure_while_sampling_names_the_line_and_keeps_the_words_of_jags(run):
    code = "m ~ dnorm(0, 1)\ny ~ dnorm(m, 1)\nk ~ dpois(m + 1)"
    with pytest.raises(jb.SamplingError, match=r"(?s)line 4, `k ~ dpois.*left its range.*JAGS said"):
        run(code, {"y": 0}, "k", inits={"m": 1}, n_iter=2000)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"model_code": None, "model_file": 3}, "must be a path"),
        ({"model_code": None, "model_file": "model { y ~ dnorm(0, 1) }"}, "Pass it as model_code"),
        ({"model_code": "growth.bug"}, "Give a path as model_file"),
        ({"params": 3}, "params must name"),
        ({"inits": lambda i: {"m": i}}, "only `chain` and `rng`"),
        ({"inits": [{}, {}]}, "2 sets of values for 3 chains"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_explained(arguments, phrase):
    with pytest.raises(ValueError, match=phrase):
        jb.jags(**{"data": Y, "params": "m", "model_code": f"model {{ {NORMAL} }}"} | arguments)


def test_a_deep_recursion_that_no_observation_depends_on_is_allowed(read):
    assert read(NORMAL + DEEP, Y).shapes["a"] == (30001,)


def test_an_animal_marked_on_the_last_occasion_is_no_unused_row(example, run):
    data = {"y": [[1, 0, 1], [0, 0, 1]], "first": [1, 3]}
    assert run(example("capture_recapture")[2].read_text(), data, "z").summary().loc["z[2,3]", "mean"] == 1
