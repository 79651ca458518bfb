"""Questions about a graph, on models whose answers can be read off."""

import numpy as np
import pytest

from jagsbridge.structure import dependencies
from jagsbridge.structure.latent import is_random_effect

CODE = """
for (i in 1:3) { y[i] ~ dnorm(mu[i], tau); mu[i] <- a + u[g[i]] + s * w[i]; w[i] ~ dnorm(0, 1) }
for (j in 1:3) { u[j] ~ dnorm(0, spread); fixed[j] ~ dnorm(0, 1); v[j] ~ dnorm(fixed[j], 1) }
a ~ dnorm(0, 1); s ~ dunif(0, 1); tau ~ dgamma(1, 1); spread ~ dgamma(1, 1); again ~ dnorm(a, 1)
"""


@pytest.fixture(scope="module")
def graph(read):
    return read(CODE, {"y": [1, 2, 3], "g": [1, 1, 3], "v": [0, 0, 0]}).graph


def plates(graph, name):
    return [plate for plate in graph.plates if plate.name == name]


def test_parents_are_found_cell_by_cell_and_stop_at_random_nodes(graph):
    parents = dependencies.parents(graph, plates(graph, "y"))
    assert parents["u"].tolist() == [True, False, True]
    assert parents["a"].all() and not parents["spread"].any()
    of_precision = dependencies.parents_of_arguments(graph, plates(graph, "y"), slice(1, 2))
    assert {name for name, mask in of_precision.items() if mask.any()} == {"tau"}


def test_an_ancestor_need_not_be_a_parent(graph):
    [y] = plates(graph, "y")
    assert dependencies.depends_on(graph, y, {"spread"})
    assert "spread" not in dependencies.parent_names(graph, {"mu"})
    changed = dependencies.densities_with(graph, "spread", [*graph.observed, *graph.parameters])
    assert {plate.name for plate in changed} == {"spread", "u"}


def test_figures_pass_between_cells_and_their_children(graph):
    y = plates(graph, "y")
    [of_parents] = dependencies.largest_among_parents(graph, "u", np.array([5.0, 6, 7]), y)
    assert of_parents.tolist() == [5, 5, 7]
    assert dependencies.largest_among_children(graph, y, [np.array([1.0, 2, 3])])["u"].tolist() == [2, 0, 3]


def test_a_random_effect_has_hyperparameters_or_is_scaled_by_one(graph):
    found = {name: is_random_effect(graph, plates(graph, name)) for name in ("u", "w", "fixed", "a")}
    assert found == {"u": True, "w": True, "fixed": False, "a": False}


def test_a_node_that_data_inform_is_never_drawn_from_its_prior(graph):
    values = graph.simulate({"a": np.zeros((5, 1))}, np.random.default_rng(0), 5)
    assert np.isfinite(values["again"]).all()
    assert np.isnan(values["tau"]).all() and np.isnan(values["u"]).all()
