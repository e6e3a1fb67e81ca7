// The hash grid, a block of points at a time.
#pragma once

#include <type_traits>

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/hash_grid.h"

namespace ngp {

template <int N>
using Constant = std::integral_constant<int, N>;

// Calls body(D, F) with the grid's sizes as compile-time constants.
template <class AnyGrid, class Body>
auto with_sizes(const AnyGrid& grid, const Body& body) {
  const auto with_features = [&](auto dims) {
    if (grid.n_features == 1) return body(dims, Constant<1>{});
    if (grid.n_features == 2) return body(dims, Constant<2>{});
    if (grid.n_features == 4) return body(dims, Constant<4>{});
    return body(dims, Constant<8>{});
  };
  if (grid.n_dims == 2) return with_features(Constant<2>{});
  if (grid.n_dims == 3) return with_features(Constant<3>{});
  return with_features(Constant<4>{});
}

// Writes the features of `n` <= kBlock points as rows, `stride` floats apart. Coordinate `a` of
// point `i` is at coordinates[a * axis_stride + i], readable up to the next multiple of kLanes.
using Encoder = void (*)(const Grid& grid, const float* coordinates, int axis_stride, int n,
                         float* features, int stride);

// Whether the points of a block are neighbours, which find their entries in the cache.
enum class Access { kCoherent, kScattered };
Encoder encoder_for(const Grid& grid, Access access);

// A run of one level's entries, whose gradient one thread sums.
struct Slice {
  int level;
  int64_t begin, end;  // within the level; multiples of 16
};

// Turns gradients by the features into gradients by the table.
//
// Each slice is summed by one thread in the order of the points. That takes no atomics, and gives
// the same bits for any number of threads.
class TableGradient {
 public:
  TableGradient(const Grid& grid, int64_t n_points, const float* points, const float* d_features,
                const Host& host, Arena& arena);

  // Calls consume(first, count, gradient) for runs of values that make up the active levels.
  // `consume` must leave `gradient` zeroed.
  template <class Consume>
  void for_each_slice(const Consume& consume) {
    prepare();
    parallel_tasks(host_, grid_.n_active_levels * n_slices_, [&](int64_t task, int thread) {
      const Slice slice = slice_of(task);
      if (slice.begin == slice.end) return;
      consume((grid_.levels[slice.level].start + slice.begin) * grid_.n_features,
              (slice.end - slice.begin) * grid_.n_features, sum(slice, thread));
    });
  }

 private:
  void prepare();
  Slice slice_of(int64_t task) const;
  float* sum(const Slice& slice, int thread);

  const Grid& grid_;
  const int64_t n_points_;
  const float* points_;
  const float* d_features_;
  const Host& host_;
  int64_t n_slices_;  // of each level
  Shares<float> coordinates_;
  Shares<float> sums_;
  Shares<int64_t> n_zeroed_;
};

}  // namespace ngp
