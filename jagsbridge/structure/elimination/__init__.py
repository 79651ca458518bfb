"""Sum discrete latent states out of a model by variable elimination, and draw them again afterwards.

The evaluator runs once on symbols (`tracing`). What depends on states becomes a table over their values
(`tables`), whose entries are nodes of a circuit in the other parameters (`circuit`). Each density is such a
table of weights (`factors`), and `eliminate` multiplies and sums them until no state is left. Equal nodes
are made once, so equal histories merge by themselves.
"""
