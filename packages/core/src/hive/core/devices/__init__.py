"""Probes nodes, and parses the output of the GPU vendors' tools into typed readings."""
