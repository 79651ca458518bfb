"""Questions about a model's graph, which the rewrites, the posterior and the classical fits share."""
