"""A fit's model and draws, carried over to new data. Whatever the fit took from its data holds."""
