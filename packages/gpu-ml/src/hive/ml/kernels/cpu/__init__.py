"""Kernels for the CPU: products of tiles that fit the cache, with the loops around it fused."""

from hive.ml.kernels.cpu.kmeans import cluster_sums, nearest
from hive.ml.kernels.cpu.neighbors import top_k

__all__ = ["cluster_sums", "nearest", "top_k"]
