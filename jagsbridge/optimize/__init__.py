"""Exact rewrites of a model for speed. `sequence` applies them, in one fixed order."""
