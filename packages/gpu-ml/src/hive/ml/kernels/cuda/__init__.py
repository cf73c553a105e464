"""Kernels for the GPU: cuBLAS on tiles that fit its free memory, then small CUDA kernels."""

from hive.ml.kernels.cuda.self_check import cluster_sums, nearest, top_k

__all__ = ["cluster_sums", "nearest", "top_k"]
