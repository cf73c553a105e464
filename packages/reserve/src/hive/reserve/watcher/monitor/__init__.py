"""The loops that read the nodes and record what they find."""
