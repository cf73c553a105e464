"""`hive reserve run`, `shell`, `attach` and `env`: programs on booked GPUs."""
