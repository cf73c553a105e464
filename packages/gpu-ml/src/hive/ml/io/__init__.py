"""The files that hive.ml reads and writes: tables and models."""
