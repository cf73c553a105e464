"""The readers of each file format, which all implement `table.Table`."""
