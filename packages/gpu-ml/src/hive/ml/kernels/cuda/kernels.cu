// The loops that follow cuBLAS's products. Real is float or double, and arrays are in row order.
//
// A block is a whole number of warps, which never talk to each other. There are no atomics, whose
// order would change the rounding from run to run.

typedef long long Index;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int COSINE = 1, INNER_PRODUCT = 2;
// How many of its products a lane loads before it looks at the first, to hide the wait for them.
constexpr int AHEAD = 4;

__device__ inline Index thread_number() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

// Every lane gets the same bits.
__device__ inline double warp_sum(double value) {
  for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

// A warp for each row. Scales it to length one for the cosine, and subtracts the origin.
template <typename Real>
__global__ void shift_rows(const Real* X, const Real* origin, Index rows, Index width, Index metric,
                           double largest_norm, Real* tile, double* norms, double* scales) {
  const Index row = thread_number() / WARP;
  const int lane = threadIdx.x % WARP;
  if (row >= rows) return;
  const Real* x = X + row * width;
  double scale = 1, norm = 0;
  if (metric == COSINE) {
    double squares = 0;
    for (Index j = lane; j < width; j += WARP) squares += (double)x[j] * x[j];
    squares = warp_sum(squares);
    scale = squares > 0 ? 1 / sqrt(squares) : 0;
  }
  for (Index j = lane; j < width; j += WARP) {
    const Real value = (Real)(x[j] * scale - origin[j]);
    tile[row * width + j] = value;
    norm += (double)value * value;
  }
  norm = warp_sum(norm);
  if (lane == 0) {
    norms[row] = norm < largest_norm ? norm : infinity();
    scales[row] = scale;
  }
}

// A thread for each row. The products are laid out centres by rows, so that loads coalesce.
template <typename Real>
__global__ void argmin(const Real* X, const double* centres, const Real* products,
                       const Real* half_norms, const double* margins, Index rows, Index width,
                       Index count, int* labels) {
  const Index row = thread_number();
  if (row >= rows) return;
  Real best = (Real)infinity(), second = best;
  int label = 0;
  for (Index centre = 0; centre < count; ++centre) {
    const Real score = half_norms[centre] - products[centre * rows + row];
    if (score < best) {
      second = best;
      best = score;
      label = (int)centre;
    } else if (score < second) {
      second = score;
    }
  }
  const double cutoff = best + margins[row];
  if (!(second > cutoff)) {
    double least = infinity();
    for (Index centre = 0; centre < count; ++centre) {
      if (half_norms[centre] - products[centre * rows + row] > cutoff) continue;
      double squared = 0;
      for (Index j = 0; j < width; ++j) {
        const double gap = X[row * width + j] - centres[centre * width + j];
        squared += gap * gap;
      }
      if (squared < least) {
        least = squared;
        label = (int)centre;
      }
    }
  }
  labels[row] = label;
}

// A warp for each row: its squared distance to its own centre.
template <typename Real>
__global__ void measure(const Real* X, const double* centres, const int* labels, Index rows,
                        Index width, double* distances) {
  const Index row = thread_number() / WARP;
  const int lane = threadIdx.x % WARP;
  if (row >= rows) return;
  double squared = 0;
  for (Index j = lane; j < width; j += WARP) {
    const double gap = X[row * width + j] - centres[labels[row] * width + j];
    squared += gap * gap;
  }
  squared = warp_sum(squared);
  if (lane == 0) distances[row] = squared;
}

// A thread for each value of `sums`, which is clusters by parts by columns, with the weight as the
// last column. Cluster c has the rows order[edges[c]] up to order[edges[c + 1]].
template <typename Real>
__global__ void accumulate(const Real* X, const double* weights, const double* origin,
                           const Index* order, const Index* edges, Index weighted, Index width,
                           Index count, Index parts, double* sums) {
  const Index number = thread_number(), column = number % (width + 1);
  const Index part = number / (width + 1) % parts, cluster = number / (width + 1) / parts;
  if (cluster >= count) return;
  const Index end = edges[cluster + 1];
  double sum = 0;
  for (Index at = edges[cluster] + part; at < end; at += parts) {
    const Index row = order[at];
    const double value = column < width ? X[row * width + column] - origin[column] : 1;
    sum += weighted ? weights[row] * value : value;
  }
  sums[number] = sum;
}

template <typename Real>
__device__ double warp_key(const double* query, const Real* x, double scale, Index width,
                           Index metric, int lane) {
  double total = 0;
  bool has_length = false;
  for (Index j = lane; j < width; j += WARP) {
    const double gap = query[j] - x[j] * scale;
    total += metric == INNER_PRODUCT ? -query[j] * x[j] : gap * gap / 2;
    has_length |= query[j] != 0;
  }
  if (metric == COSINE && (scale == 0 || !__ballot_sync(ALL_LANES, has_length))) return 1;
  return warp_sum(total);
}

// Keeps the list in order of key and then of index, and returns its last key.
__device__ inline double insert(double* keys, Index* indices, Index count, double key, Index index) {
  Index at = count;
  for (; at && (key < keys[at - 1] || (key == keys[at - 1] && index < indices[at - 1])); --at) {
    if (at < count) {
      keys[at] = keys[at - 1];
      indices[at] = indices[at - 1];
    }
  }
  if (at < count) {
    keys[at] = key;
    indices[at] = index;
  }
  return keys[count - 1];
}

// A warp for each query. Its lanes look for rows whose lower bound is not above the k-th key, and
// all measure each such row together. Only the first lane touches the list.
template <typename Real>
__global__ void top_k(const Real* X, const double* scales, const double* exact,
                      const Real* products, const double* query_bounds, const Real* row_bounds,
                      Index queries, Index rows, Index width, Index metric, Index start,
                      Index count, double* keys, Index* indices) {
  const Index query = thread_number() / WARP;
  const int lane = threadIdx.x % WARP;
  if (query >= queries) return;
  keys += query * count;
  indices += query * count;
  double last = lane == 0 ? keys[count - 1] : 0;
  Real threshold = (Real)(__shfl_sync(ALL_LANES, last, 0) - query_bounds[query]);
  for (Index first = 0; first < rows; first += AHEAD * WARP) {
    Real bounds[AHEAD];
#pragma unroll
    for (int step = 0; step < AHEAD; ++step) {
      const Index row = first + step * WARP + lane;
      bounds[step] = row < rows ? row_bounds[row] - products[query * rows + row] : 0;
    }
#pragma unroll
    for (int step = 0; step < AHEAD; ++step) {
      const Index base = first + step * WARP;
      unsigned waiting =
          __ballot_sync(ALL_LANES, base + lane < rows && !(bounds[step] > threshold));
      while (waiting) {
        const Index row = base + __ffs((int)waiting) - 1;
        const double key =
            warp_key(exact + query * width, X + row * width, scales[row], width, metric, lane);
        if (lane == 0) last = insert(keys, indices, count, key, start + row);
        threshold = (Real)(__shfl_sync(ALL_LANES, last, 0) - query_bounds[query]);
        waiting &= (waiting - 1) & __ballot_sync(ALL_LANES, !(bounds[step] > threshold));
      }
    }
  }
}
