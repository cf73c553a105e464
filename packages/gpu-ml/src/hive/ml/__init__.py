"""Fit models across cores and machines on Dask."""
