"""The arithmetic on one block of rows, for the CPU and for CUDA."""
