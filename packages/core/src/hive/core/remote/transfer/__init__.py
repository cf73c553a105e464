"""Copies files and folders: one round trip finds what differs, and one tar stream sends it."""
