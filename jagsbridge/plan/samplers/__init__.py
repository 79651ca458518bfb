"""Which of JAGS's samplers a model may use, and how its nodes are kept from the others."""
