"""The watcher: its lease and loops, its readings, and how it acts as a user."""
