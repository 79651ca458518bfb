"""Exact rewrites of a model for speed."""
