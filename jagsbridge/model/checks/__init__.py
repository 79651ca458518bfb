"""Mistakes in a model or its data, found before sampling and told in the user's terms."""
