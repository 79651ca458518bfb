"""Where the chains start: at the user's values, or at valid ones near the posterior's modes."""
