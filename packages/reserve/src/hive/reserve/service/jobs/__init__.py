"""The use cases for jobs. Start with `service.JobService`."""
