"""The implementations of reserve's plugin hooks, which the rest of hive calls."""
