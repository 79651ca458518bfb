"""Figures, drawn with matplotlib and ArviZ."""
