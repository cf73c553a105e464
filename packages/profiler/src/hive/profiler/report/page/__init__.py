"""The report as a single HTML page that needs nothing but a browser."""
