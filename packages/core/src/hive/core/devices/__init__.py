"""From the output of vendors' tools to typed readings."""
