"""Reads, validates and edits hive's layered settings."""
