"""The commands, with their flags and their help."""
