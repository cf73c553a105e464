"""Runs: the one way in which hive starts a user's program."""
