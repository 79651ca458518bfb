import numpy as np
import pytest

import jagsbridge as jb
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.report.stuck import stuck_cell

TWINS = "model { a ~ dbern(p); b ~ dbern(p); one ~ dbern(equals(a, b)); m ~ dnorm(0, 1); y ~ dnorm(m, 1) }"
SUM = "x[1] ~ dpois(rate); x[2] ~ dpois(1); total ~ sum(x)"
TABLE = "for (i in 1:3) { x[i, 1:3] ~ dmulti(P[i, ], 4) }; t ~ dsum(x[1, ], x[2, ], x[3, ])"
OPTIONS = {"model_code": TWINS, "seed": 1, "n_jobs": 1, "optimize": False}


@pytest.mark.parametrize("fit", [jb.jags, jb.autojags])
@pytest.mark.parametrize("starts", [(1, 1, 1), (1, 0, 1)])
def test_nodes_that_can_change_only_together_have_not_converged(fit, starts):
    inits = [{"a": start, "b": start} for start in starts]
    with pytest.warns(jb.ConvergenceWarning, match="not converged.* [ab] never moves"):
        found = fit({"one": 1, "y": 0, "p": 0.5}, "m", inits=inits, **OPTIONS)
    assert "have not converged" in repr(found)


def test_a_value_too_rare_for_the_run_raises_no_alarm():
    # The other state has a probability of 1 in 10,000.
    fit = jb.jags({"one": 1, "y": 0, "p": 0.99}, "m", inits={"a": 1, "b": 1}, **OPTIONS)
    assert "have converged" in repr(fit)


@pytest.mark.parametrize(
    ("code", "data", "value", "is_stuck"),
    [
        (SUM, {"total": 1, "rate": 0.02}, [0, 1], True),
        (SUM, {"total": 1, "rate": 0.0002}, [0, 1], False),
        (SUM, {"total": 0, "rate": 1}, [0, 0], False),
        # Only six cells at once can change.
        (TABLE, {"t": [4, 4, 4], "P": [[0, 2, 1], [1, 0, 1], [1, 1, 0]]}, [0, 2, 2, 2, 0, 2, 2, 2, 0], True),
        (TABLE, {"t": [4, 4, 4], "P": [[1, 1, 1], [0, 1, 1], [0, 0, 1]]}, [4, 0, 0, 0, 4, 0, 0, 0, 4], False),
        (
            "for (i in 1:3) { x[i] ~ dbern(0.5); y[i] ~ dbin(x[i] / 2, 3) }",
            {"y": [1, 2, 3]},
            [1, 1, 1],
            False,
        ),
    ],
)
def test_constant_draws_are_stuck_only_if_another_value_is_probable(read, code, data, value, is_stuck):
    draws = CellDraws(np.arange(len(value)), np.tile(value, (3, 1000, 1)))
    sample = Sample(read(code, data).graph, 3, range(1000), {"x": draws})
    assert (stuck_cell(sample, ()) is not None) == is_stuck
