"""Formats results as tables, text and JSON."""
