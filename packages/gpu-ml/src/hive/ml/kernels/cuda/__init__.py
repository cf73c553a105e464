"""GPU kernels: cuBLAS on tiles that fit the free memory, followed by small CUDA kernels."""

from hive.ml.kernels.cuda.self_check import cluster_sums, nearest, top_k

__all__ = ["cluster_sums", "nearest", "top_k"]
