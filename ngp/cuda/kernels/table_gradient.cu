// From gradients by the features to the gradient by the table, summed by atomics.
#include "ngp/cuda/kernels/atomic.cuh"
#include "ngp/cuda/kernels/hash_grid.cuh"
#include "ngp/cuda/kernels/table_gradient.cuh"
#include "ngp/native/include/adam.h"

namespace ngp {

struct Scatter {
  Grid grid;
  int64_t n_points;
  const float* points;      // [n_points, grid.n_dims]
  const float* d_features;  // [n_points, grid.n_levels * grid.n_features]
  TableSums sums;
};

// What some points in one cell add to its corners.
struct CellGradient {
  uint32_t entries[GridCell::kPairs] = {};
  float pairs[GridCell::kPairs][2 * kFeatures] = {};

  NGP_INLINE bool is_of(const GridCell& cell) const {
    bool same = true;
    for (int pair = 0; pair < GridCell::kPairs; ++pair) same &= entries[pair] == cell.entries[pair];
    return same;
  }

  NGP_INLINE void take(const GridCell& cell, const Pack<float, kFeatures>& d_level, float scale) {
    NGP_UNROLL
    for (int pair = 0; pair < GridCell::kPairs; ++pair) {
      const float both = scale * cell.weights[pair], high = both * cell.fraction[0];
      entries[pair] = cell.entries[pair];
      for (int k = 0; k < kFeatures; ++k) {
        pairs[pair][k] += (both - high) * d_level[k];
        pairs[pair][kFeatures + k] += high * d_level[k];
      }
    }
  }

  template <class Sum>
  NGP_INLINE void add_to(Sum* sums) const {
    NGP_UNROLL
    for (int pair = 0; pair < GridCell::kPairs; ++pair) {
      Sum* to = sums + uint64_t(entries[pair]) * kFeatures;
      if (2 * kFeatures <= kMostInOneAtomic<Sum> && entries[pair] % 2 == 0) {
        add<2 * kFeatures>(to, pairs[pair]);
      } else {
        add<kFeatures>(to, pairs[pair]);
        add<kFeatures>(to + kFeatures, pairs[pair] + kFeatures);
      }
    }
  }
};

// No sum can exceed that of every point's largest gradient.
NGP_KERNEL(ScatterBound, Scatter) {
  float bound = 0;
  for_each_thread(args.n_points, [&](int64_t index) {
    float largest = 0;
    NGP_UNROLL
    for (int column = 0; column < kEncoded; column += 4) {
      const Quad quad = load_quad<kEncoded>(args.d_features + index * kEncoded, column);
      for (int k = 0; k < 4; ++k)
        largest = abs(quad[k]) < kLargestGradient ? max(abs(quad[k]), largest) : largest;
    }
    bound += largest;
  });
  add_to_total(args.sums.bound, bound);
}

// A thread takes one level of NGP_RUN points in a row. Samples of a ray share their coarse cells,
// where atomics would queue up, so it adds to memory only when the cell changes.
NGP_KERNEL(Scatter, Scatter) {
  constexpr int kLevels = kEncoded / kFeatures;
  const TableSums& sums = args.sums;
  for_each_thread(ceil_div(args.n_points, NGP_RUN) * kLevels, [&](int64_t item) {
    const int number = int(item % kLevels);
    if (number >= args.grid.n_active_levels) return;
    const Level level = args.grid.levels[number];
    const int64_t start = level.start * kFeatures;
    const bool in_halves = start >= sums.n_floats;
    const float scale = in_halves ? scale_for(*sums.bound) : 1.f;
    const int64_t first = item / kLevels * NGP_RUN, end = min(first + NGP_RUN, args.n_points);
    CellGradient gradient;
    const auto hand_in = [&] {
      if (!in_halves) gradient.add_to(sums.floats + start);
      if constexpr (kFeatures > 1)
        if (in_halves) gradient.add_to(sums.halves + (start - sums.n_floats));
      gradient = {};
    };
    for (int64_t index = first; index < end; ++index) {
      float point[kDims];
      load_point(args.points, index, point);
      const auto d_level = load<kFeatures>(args.d_features + index * kEncoded + number * kFeatures);
      const GridCell cell(level, point);
      if (index > first && !gradient.is_of(cell)) hand_in();
      gradient.take(cell, d_level, scale);
    }
    hand_in();
  });
}

}  // namespace ngp
