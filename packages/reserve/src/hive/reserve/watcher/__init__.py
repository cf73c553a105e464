"""The background process that monitors nodes, enforces bookings, runs jobs and sends notices."""
