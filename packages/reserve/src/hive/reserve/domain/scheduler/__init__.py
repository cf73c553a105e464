"""Which job starts when, and where. Times are microseconds, as in `spans`."""
