"""Dask workers on hive's nodes, started as a run and reached through a tunnel."""
