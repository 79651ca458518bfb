"""The container of a saved fit: one netCDF file, described in docs/saved-format.md."""

from jagsbridge.storage.netcdf import read, write

__all__ = ["read", "write"]
