"""What the watcher does about intruders, idle bookings and failed GPUs."""
