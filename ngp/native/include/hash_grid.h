// The grid encoding in the layout of the fused path, with kernels that know no other.
//
// The first coordinate is added to the hash of the others, not mixed into it. The two ends of a
// cell's edge along that axis (a "pair") are then always neighbours in memory: one load and mostly
// one cache line serve both, which halves the cost of a lookup. A hashed level has spare entries
// past its mask for the last pair.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Level {
  int64_t resolution;  // cells along an axis
  int64_t hash_mask;   // 0 where every vertex has an entry of its own
  int64_t start;       // first entry in the table
  int64_t n_entries;   // a multiple of 16
};

struct Grid {
  int32_t n_dims;
  int32_t n_features;  // of one level
  int32_t n_levels;
  int32_t n_active_levels;  // the finer ones give zeros and learn nothing
  Storage storage;
  int64_t n_entries;
  const Level* levels;  // [n_levels]
  void* table;          // [n_entries, n_features] float or Half by storage, in place
};

struct HashGridForward {
  Grid grid;
  int64_t n_points;
  const float* points;  // [n_points, grid.n_dims]: clamped to the unit cube; NaN counts as 0
  float* features;      // [n_points, grid.n_levels * grid.n_features]
};

struct HashGridDTable {
  Grid grid;
  int64_t n_points;
  const float* points;      // [n_points, grid.n_dims]
  const float* d_features;  // [n_points, grid.n_levels * grid.n_features]
  float* d_table;           // [grid.n_entries, grid.n_features]
};

// The first entry of each of a cell's 2^(D-1) pairs. Bit a-1 of a pair's number is its side on
// axis a.
template <int D, class Uint>
NGP_INLINE void pair_entries(const Level& level, const Uint (&cell)[D],
                             Uint (&pairs)[1 << (D - 1)]) {
  constexpr uint32_t kPrimes[] = {1u, 2654435761u, 805459861u, 3674653429u};
  const uint32_t mask = uint32_t(level.hash_mask);
  uint32_t stride = 1;
  pairs[0] = Uint{};
  for (int axis = 1, n = 1; axis < D; ++axis, n *= 2) {
    stride = mask ? kPrimes[axis] : stride * uint32_t(level.resolution + 1);
    const Uint low = cell[axis] * stride, high = low + stride;
    for (int pair = 0; pair < n; ++pair) {
      pairs[pair + n] = mask ? pairs[pair] ^ high : pairs[pair] + high;
      pairs[pair] = mask ? pairs[pair] ^ low : pairs[pair] + low;
    }
  }
  for (Uint& pair : pairs) pair = (pair + cell[0]) & (mask ? mask : ~0u);
}

// The multilinear weight of each pair, from the point's place in its cell.
template <int D, class T>
NGP_INLINE void pair_weights(const T (&fraction)[D], T (&weights)[1 << (D - 1)]) {
  weights[0] = splat<T>(1.f);
  for (int axis = 1, n = 1; axis < D; ++axis, n *= 2) {
    for (int pair = 0; pair < n; ++pair) {
      weights[pair + n] = weights[pair] * fraction[axis];
      weights[pair] -= weights[pair + n];
    }
  }
}

// Where a point falls at one level. It is clamped to the unit cube, and NaN counts as 0.
template <int D, class T, class Uint>
struct Cell {
  static constexpr int kPairs = 1 << (D - 1);
  Uint entries[kPairs];
  T weights[kPairs];
  T fraction[D];

  NGP_INLINE Cell(const Level& level, const T (&point)[D]) {
    const int32_t resolution = int32_t(level.resolution);
    Uint corner[D];
    for (int axis = 0; axis < D; ++axis) {
      const T scaled = clamp(point[axis], 0.f, 1.f) * float(resolution);
      const auto whole = min(truncate(scaled), splat<decltype(truncate(scaled))>(resolution - 1));
      corner[axis] = Uint(whole);
      fraction[axis] = scaled - to_floats(whole);
    }
    pair_entries<D>(level, corner, entries);
    pair_weights<D>(fraction, weights);
  }
};

}  // namespace ngp
