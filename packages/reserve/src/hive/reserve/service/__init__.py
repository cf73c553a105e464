"""The use cases, which take the acting user and plain values, and run in a transaction."""
