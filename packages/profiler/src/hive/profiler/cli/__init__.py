"""`hive profile`."""
