"""Presents a report as text, CSV, Perfetto JSON or an HTML page."""
