"""Draws of observations that were not made."""
