"""Getting traces out of running jobs."""
