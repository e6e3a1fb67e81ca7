// Multiresolution hash encoding (Mueller et al. 2022). D is the number of dimensions and F the
// features of a level. Indices are worked out with a point in each lane; a lookup then puts the 2F
// values of a pair of vertices in the lanes.
#include <algorithm>

#include "ngp/cpu/kernels/hash_grid.h"

namespace ngp {
namespace {

// With `Prefetch`, one level's entries are on their way from memory while the one before is
// blended.
template <int D, int F, class T, bool Prefetch>
void encode(const Grid& grid, const float* coordinates, int axis_stride, int n, float* features,
            int stride) {
  const auto table_of = [&](int l) {
    return opaque(static_cast<const T*>(grid.table) + grid.levels[l].start * F);
  };
  Cells<D> both[2];
  both[0].locate(grid.levels[0], coordinates, axis_stride, n);
  for (int l = grid.n_active_levels; l < grid.n_levels; ++l)
    for (int i = 0; i < n; ++i) store(features + i * stride + l * F, Vector<float, F>{});
  for (int l = 0; l < grid.n_active_levels; ++l) {
    const int next = min(l + 1, grid.n_active_levels - 1);
    const T *table = table_of(l), *next_table = table_of(next);
    Cells<D>&cells = both[l % 2], &next_cells = both[next % 2];
    if (next != l) next_cells.locate(grid.levels[next], coordinates, axis_stride, n);
    for (int i = 0; i < n; ++i) {
      Vector<float, 2 * F> edge = {};
#pragma GCC unroll 8
      for (int pair = 0; pair < cells.kPairs; ++pair) {
        if (Prefetch) __builtin_prefetch(next_table + size_t(next_cells.entries[pair][i]) * F);
        const T* values = table + size_t(cells.entries[pair][i]) * F;
        edge += cells.weights[pair][i] * load_floats<2 * F>(values);
      }
      const auto low = load<F>((const float*)&edge), high = load<F>((const float*)&edge + F);
      store(features + i * stride + l * F, low + cells.fractions[i] * (high - low));
    }
  }
}

}  // namespace

Encoder encoder_for(const Grid& grid, Access access) {
  return with_sizes(grid, [&](auto D, auto F) -> Encoder {
    if (access == Access::kCoherent)
      return grid.storage == kHalf ? encode<D, F, Half, false> : encode<D, F, float, false>;
    return grid.storage == kHalf ? encode<D, F, Half, true> : encode<D, F, float, true>;
  });
}

void transpose_points(const float* points, int n_dims, int n, float* coordinates) {
  for (int axis = 0; axis < n_dims; ++axis)
    for (int i = 0; i < round_up(n, kLanes); ++i)
      coordinates[axis * kBlock + i] = i < n ? points[i * n_dims + axis] : 0.f;
}

NGP_KERNEL(HashGridForward) {
  const Grid& grid = args.grid;
  const int width = grid.n_levels * grid.n_features;
  const Encoder encoder = encoder_for(grid, Access::kScattered);
  parallel_ranges(host, args.n_points, 16 * kBlock, [&](int64_t begin, int64_t end, int) {
    for_blocks(begin, end, kBlock, [&](int64_t first, int n) {
      float coordinates[4 * kBlock];
      transpose_points(args.points + first * grid.n_dims, grid.n_dims, n, coordinates);
      encoder(grid, coordinates, kBlock, n, args.features + first * width, width);
    });
  });
  return 0;
}

}  // namespace ngp
