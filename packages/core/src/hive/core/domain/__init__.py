"""The value types that every layer uses: nodes, targets, runs and name ranges."""
