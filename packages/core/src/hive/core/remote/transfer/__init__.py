"""Copies files and trees: one round trip to learn what differs, and one tar stream to send it."""
