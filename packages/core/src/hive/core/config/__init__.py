"""Layered settings: reading, checking and editing them."""
