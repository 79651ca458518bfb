"""Running a fit: the pipeline, and the ways to repeat and extend it."""
