"""What this package adds to hive."""
