"""Book GPUs and run programs on them."""
