"""CPU kernels: matrix products on cache-sized tiles, fused with the loops around them."""

from hive.ml.kernels.cpu.kmeans import cluster_sums, nearest
from hive.ml.kernels.cpu.neighbors import top_k

__all__ = ["cluster_sums", "nearest", "top_k"]
