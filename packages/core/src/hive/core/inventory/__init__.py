"""Loads, edits and imports the list of nodes that hive knows."""
