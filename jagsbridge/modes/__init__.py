"""Find a posterior's modes, their rough masses and the curvature at them.

`search` disperses points (`dispersal`) and has them all `climb` at once, by `newton`, over the marginal
density of `surface`. The results steer starts, coordinates and the verdict, and never change the posterior.
"""
