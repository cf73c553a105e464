"""The readers of trace files. Every format is read into the same columnar `Trace`."""
