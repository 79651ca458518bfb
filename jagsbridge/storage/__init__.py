"""The container of a saved fit: one netCDF file, described in docs/saved-format.md."""
