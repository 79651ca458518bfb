"""A node against one covariate, with all else held at a typical value."""
