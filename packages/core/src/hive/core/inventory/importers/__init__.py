"""Parsers for the files in which other tools list their hosts."""
