"""Runs programs on booked GPUs, for `hive reserve run`, `shell`, `attach` and `env`."""
