"""The `hive profile` and `capture_tpu_profile` commands."""
