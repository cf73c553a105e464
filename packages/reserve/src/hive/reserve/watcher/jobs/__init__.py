"""Running jobs: the watcher's duty, and handing a job in from the user's own machine."""
