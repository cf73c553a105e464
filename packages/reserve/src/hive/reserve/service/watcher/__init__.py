"""What users ask about the watcher, and every transaction that the watcher makes."""
