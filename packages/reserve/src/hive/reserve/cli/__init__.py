"""The commands of `hive reserve`, with one module for each resource."""
