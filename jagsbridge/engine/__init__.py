"""Chains of JAGS in worker processes."""
