"""Bookings and placement as pure values and functions: no I/O, and the time is passed in."""
