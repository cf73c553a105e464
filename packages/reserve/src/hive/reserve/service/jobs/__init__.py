"""The job queue's use cases. `calls.Jobs` has the ones that users make."""
