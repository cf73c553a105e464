"""Launch machines and run commands on them."""
