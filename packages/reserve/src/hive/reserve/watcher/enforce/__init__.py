"""Enforces bookings: unbooked use, idle bookings, failed GPUs and reminders."""
