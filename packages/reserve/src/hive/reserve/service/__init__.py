"""The use cases. Each takes the acting user and plain values, and is one transaction."""
