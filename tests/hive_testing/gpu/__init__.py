"""Stands in for a GPU: a strict CuPy, whose CUDA kernels run on the CPU under sanitizers."""
