"""The nodes that hive knows, and the selectors that pick among them."""
