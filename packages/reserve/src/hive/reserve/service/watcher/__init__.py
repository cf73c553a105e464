"""The use cases that ask about the watcher, and the transactions that the watcher runs."""
