"""Models with a word changed at random are read, or refused with one of our own errors."""

import contextlib
import random
import re
import warnings

import numpy as np

import jagsbridge as jb
from jagsbridge.model.builtins.functions import DISTRIBUTIONS, FUNCTIONS
from jagsbridge.starts.search import find_starts

CODE = """var P[2, 2];
data { d <- dim(X); for (i in 1:d[1]) { v[i] <- log(x[i]) } }
model {
  b ~ dmnorm(c(0, 0), P); P ~ dwish(R, 3); w[1:2] ~ ddirch(rep(1, 2)); s ~ dt(0, 1, 3) T(0, )
  for (j in 1:J) { a[j] ~ dnorm(0, pow(s, -2)) }
  e[1] <- 0
  for (i in 1:N) {
    z[i] ~ dcat(w[]); e[i + 1] <- e[i] + v[i] * b[z[i]]
    logit(p[i]) <- inprod(X[i, ], b) + a[g[i]] + sum(e[1:i]) / 10
    y[i] ~ dbin(p[i], n[i]); t[i] ~ dexp(s); over[i] ~ dinterval(t[i], x[i])
  }
}"""
DATA = {
    "X": np.arange(6).reshape(3, 2),
    "R": np.eye(2),
    "x": [1, 2, 3],
    "g": ["a", "b", "a"],
    "y": [0, 2, 1],
    "n": [2, 2, 3],
    "t": [0.5, np.nan, 1],
    "over": [0, 1, 0],
}
WORDS = re.findall(r"[\w.]+|<-|\S", CODE)
VALUES = [
    *DATA,
    *("b", "P", "w", "a", "e", "p", "z", "i", "j", "N", "d", "0", "1", "2", "-1", "0.5", "1e9"),
    *("1e300", "1:2", "2:1", "X[i,]", "X[,1]", "c(1,2)", "z[i]", "0/0"),
]


def mutated(rng):
    words = list(WORDS)
    for at in rng.sample(range(len(words) - 1), rng.choice([1, 2, 3, 5])):
        if words[at + 1] == "(" and words[at] in {*FUNCTIONS, *DISTRIBUTIONS} - set("+-*/"):
            words[at] = rng.choice(sorted(DISTRIBUTIONS if words[at - 1] == "~" else FUNCTIONS))
        elif words[at][0].isalnum():
            words[at] = rng.choice(VALUES if words[at + 1] != "[" else VALUES[:15])
        elif words[at] in "+*/:":
            words[at] = rng.choice(["-", "^", ":", "%*%", "==", "&&"])
        elif rng.random() < 0.1:
            words[at] = rng.choice(["", *WORDS])
    return " ".join(words)


def read_and_start(code, read):
    with warnings.catch_warnings(), contextlib.suppress(jb.JagsBridgeError):
        warnings.simplefilter("ignore", jb.JagsBridgeWarning)
        return find_starts(read(code, DATA), [{}, {}], np.random.default_rng(1))


def test_the_unchanged_model_starts(read):
    assert read_and_start(CODE, read).complete


def test_no_mutation_raises_a_foreign_exception(read, seeds):
    rng = random.Random(0)
    outcomes = [read_and_start(mutated(rng), read) for _ in seeds(40)]
    assert any(outcomes) and not all(outcomes)
