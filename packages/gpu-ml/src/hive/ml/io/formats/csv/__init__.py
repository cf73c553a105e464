"""The CSV reader, which works out how a file was saved before it reads the rows."""
