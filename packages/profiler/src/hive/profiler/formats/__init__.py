"""Readers. Each gives the same columnar trace."""
