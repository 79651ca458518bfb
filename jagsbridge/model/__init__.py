"""A syntax tree bound to data: shapes, labels, evaluation, checks and starting values."""
