"""Capture traces from running jobs and say why they are slow."""
