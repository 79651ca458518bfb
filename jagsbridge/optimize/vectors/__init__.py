"""Write a log-likelihood for JAGS in a few vector nodes."""
