"""Decisions about the columns of all files together: their roles, types and labels."""
