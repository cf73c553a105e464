"""What reserve does on nodes over SSH, for the service, the watcher and the client alike."""
