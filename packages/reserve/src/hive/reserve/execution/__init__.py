"""Operations on nodes over SSH, which the service, the watcher and the client all use."""
