"""Readers of what other booking systems keep."""
