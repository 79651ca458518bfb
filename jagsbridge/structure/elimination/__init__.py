"""Sum discrete latent states out of a model by variable elimination, and draw them again afterwards.

Start at `summation.summed_out`. docs/architecture.md works through two sites. The words used here:

- A *state* is one discrete unknown, such as `z[3]`. States are numbered from 1.
- Its *support* is the run of whole numbers that it may take, and an *index* is a position in that run.
  A count with no upper limit is *capped*: its support ends where we choose.
- A *table* has an *entry* for each combination of the values of a few states, which are its *scope*.
- An entry is a constant or a node of the *circuit*, which records arithmetic on the other parameters.
  Equal nodes are made once, so sites with equal histories merge by themselves.
- A *factor* is a table of densities.
- A *component* is all the stochastic instances that states tie together, such as those of one site.
"""
