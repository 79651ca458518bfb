"""Checks the posteriors of many small models, which between them reach every sampler, against SciPy."""
