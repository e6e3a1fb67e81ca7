// The hash grid, a block of points at a time.
#pragma once

#include <type_traits>

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/hash_grid.h"

namespace ngp {

template <int N>
using Constant = std::integral_constant<int, N>;

// These call body(F) and body(D, F) with the grid's sizes as compile-time constants.
template <class AnyGrid, class Body>
auto with_features(const AnyGrid& grid, const Body& body) {
  if (grid.n_features == 1) return body(Constant<1>{});
  if (grid.n_features == 2) return body(Constant<2>{});
  if (grid.n_features == 4) return body(Constant<4>{});
  return body(Constant<8>{});
}

template <class AnyGrid, class Body>
auto with_sizes(const AnyGrid& grid, const Body& body) {
  return with_features(grid, [&](auto features) {
    if (grid.n_dims == 2) return body(Constant<2>{}, features);
    if (grid.n_dims == 3) return body(Constant<3>{}, features);
    return body(Constant<4>{}, features);
  });
}

// Writes the features of `n` <= kBlock points as rows, `stride` floats apart. Coordinate `a` of
// point `i` is at coordinates[a * axis_stride + i], readable up to the next multiple of kLanes.
using Encoder = void (*)(const Grid& grid, const float* coordinates, int axis_stride, int n,
                         float* features, int stride);

// Whether the points of a block are neighbours, which find their entries in the cache.
enum class Access { kCoherent, kScattered };
Encoder encoder_for(const Grid& grid, Access access);

// From `n` <= kBlock rows to [n_dims, kBlock].
void transpose_points(const float* points, int n_dims, int n, float* coordinates);

// The cells that a block of points falls in, at one level.
template <int D>
struct Cells {
  static constexpr int kPairs = 1 << (D - 1);
  alignas(64) uint32_t entries[kPairs][kBlock];
  alignas(64) float weights[kPairs][kBlock];
  alignas(64) float fractions[kBlock];  // along the first axis

  // One copy serves every width and type of table. Inlined, it is most of this file's code.
  __attribute__((noinline)) void locate(const Level& level, const float* coordinates,
                                        int64_t axis_stride, int n) {
    for (int i = 0; i < n; i += kLanes) {
      Floats point[D];
      for (int axis = 0; axis < D; ++axis) point[axis] = load(coordinates + axis * axis_stride + i);
      const Cell<D, Floats, Uints> cell(level, point);
      store(fractions + i, cell.fraction[0]);
      for (int pair = 0; pair < kPairs; ++pair) {
        store(entries[pair] + i, cell.entries[pair]);
        store(weights[pair] + i, cell.weights[pair]);
      }
    }
  }
};

}  // namespace ngp
