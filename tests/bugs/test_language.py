import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.printer import program_text
from jagsbridge.bugs.source import Source, read_source
from jagsbridge.bugs.tree import Call, Deterministic, Loop, Name, Number, Program, Stochastic
from jagsbridge.errors import ModelError

BINARY = ["||", "&&", "<", "<=", ">", ">=", "==", "!=", "+", "-", "*", "/", "%*%", ":", "^"]
words = st.sampled_from(
    ["a", "tau.c", "x_1", "T", "I", "C", "e1", "form", "index", "variance", "data1", "model2"]
)


def tuples(parts, least=1, most=3):
    return st.lists(parts, min_size=least, max_size=most).map(tuple)


expressions = st.recursive(
    st.builds(Number, st.floats(0, allow_infinity=False)) | st.builds(Name, words),
    lambda inner: (
        st.builds(Call, st.sampled_from(BINARY), tuples(inner, 2, 2))
        | st.builds(Call, st.sampled_from(["+", "*", "max"]), tuples(inner, 2))
        | st.builds(Call, st.just("neg"), tuples(inner, 1, 1))
        | st.builds(Name, words, tuples(st.none() | inner))
    ),
    max_leaves=8,
)
targets = st.builds(Name, words, tuples(st.none() | expressions, 0, 2))
bounds = st.none() | expressions
statements = st.recursive(
    st.builds(Deterministic, targets, expressions, st.sampled_from([None, "logit"]))
    | st.builds(Stochastic, targets, st.just("dnorm"), tuples(expressions))
    | st.builds(Stochastic, targets, st.just("dt"), tuples(expressions), bounds, bounds, st.just("T")),
    lambda inner: st.builds(Loop, words, expressions, tuples(inner)),
    max_leaves=3,
)
declarations = tuples(st.builds(Name, words, tuples(expressions, 0, 2)), 0, 2)


def tree(text):
    return parse(Source(text))[0]


@given(st.builds(Program, tuples(statements), tuples(statements, 0, 1), declarations))
def test_a_printed_program_parses_to_itself(program):
    assert tree(program_text(program)) == program


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"{}[](),;~#\n\r\x0c\0é-:1.xT", "<-", "/*", "for", " in ", "model {", "1e999"]))
)
def test_any_text_is_parsed_or_refused_in_our_words(pieces):
    with contextlib.suppress(ModelError):
        program = tree("model { x " + "".join(pieces))
        assert tree(program_text(program)) == program


PLAIN = "model {\n  fit ~ dnorm(-1, 2 * a)\n}\n"


@pytest.mark.parametrize(
    "pasted",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("~", "\u223c").replace("-", "\u2212").replace("*", "\u2217"),
        PLAIN.replace(" ", "\u00a0").replace("fi", "\ufb01"),
        PLAIN.replace("\n", " # écart { type\r\n"),
        PLAIN.replace("\n", " # old Mac\r"),
        PLAIN + "# no newline",
        "/* model { \n */" + PLAIN,
        PLAIN.replace("model", "model;"),
    ],
)
def test_pasted_text_means_the_same(pasted):
    assert tree(pasted) == tree(PLAIN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_file_is_read_however_windows_saved_it(encoding, tmp_path):
    (tmp_path / "a.bug").write_text("# écart\n" + PLAIN, encoding=encoding)
    assert parse(read_source(tmp_path / "a.bug", None))[0] == tree(PLAIN)


def test_a_syntax_error_points_at_its_place():
    with pytest.raises(ModelError) as caught:
        tree("model {\n  a <- 1\n  b <- a * / 2\n}")
    assert "line 3: unexpected `/`.\n      b <- a * / 2\n               ^\n" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("# nothing", "no code"),
        ("a ~ dnorm(0, 1)", "inside `model"),
        ("model { a ~ dnorm(0, 1)", "`{` without its partner"),
        ("model { a ~ dnorm(0, 1) }\nb ~ dnorm(0, 1) }", "`}` without its partner"),
        ("model { if (a > 0) { b <- 1 } }", "ifelse"),
        ("model { log(y) ~ dnorm(0, 1) }", "Transform the data"),
        ("model { a <- d$x }", "table"),
        ("model <- function() { a <- 1 }", "R function"),
        ("model { a <- 1e999 }", "too large"),
        ("model { a <- " + "exp(" * 2000 + "1" + ")" * 2000 + "}", "nests more than"),
        ("model {" + "for (i in 1:2) {" * 2000 + "a <- 1" + "}" * 2001, "nest more than"),
    ],
    ids=lambda text: text[:30],
)
def test_text_that_is_not_bugs_gets_a_hint(text, phrase):
    with pytest.raises(ModelError, match=phrase):
        tree(text)


def test_a_long_sum_is_not_deep():
    assert len(tree("model { a <- " + " + ".join(["b"] * 1000) + "}").model[0].expression.arguments) == 1000
