"""The scheduler, which decides when and where each job starts. Times are as in `spans`."""
