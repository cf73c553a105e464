"""`hive reserve`."""
