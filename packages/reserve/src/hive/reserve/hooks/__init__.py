"""What reserve does when the rest of hive calls its plugin hooks."""
