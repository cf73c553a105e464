"""Turns traces into totals, findings and comparisons, with no input or output."""
