"""The watcher's work on jobs: planning the queue, and supervising each attempt."""
