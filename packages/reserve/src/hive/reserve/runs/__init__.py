"""Keeping runs in step with their bookings: from the watcher, and from a user's own machine."""
