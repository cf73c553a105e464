"""The launcher: the only code in hive that starts a user's program on nodes."""
