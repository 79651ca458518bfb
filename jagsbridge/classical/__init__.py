"""Least squares and maximum likelihood, as in R, to set beside a posterior."""
