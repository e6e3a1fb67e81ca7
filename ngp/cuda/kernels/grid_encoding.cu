// The grid encoding. NGP_DIMS and NGP_FEATURES are its sizes, NGP_VALUE is its table's type, and
// NGP_TANGENTS says whether there are any.
#include "ngp/cuda/kernels/atomic.cuh"
#include "ngp/cuda/kernels/memory.cuh"
#include "ngp/native/include/grid_encoding.h"

namespace ngp {

constexpr int kDims = NGP_DIMS, kFeatures = NGP_FEATURES, kCorners = 1 << kDims;
using Features = Pack<float, kFeatures>;

NGP_INLINE Features entry_at(const GridEncoding& grid, int64_t at) {
  return load_floats<kFeatures>(static_cast<const NGP_VALUE*>(grid.table) + at);
}

NGP_INLINE float wanted(const Jet<float>& jet) { return NGP_TANGENTS ? jet.rate : jet.value; }

template <class Args>
NGP_INLINE Stencil<kDims, float, uint32_t> stencil_at(const Args& args, int level, int64_t index) {
  float point[kDims], tangent[kDims];
  for (int axis = 0; axis < kDims; ++axis) {
    point[axis] = args.points[index * kDims + axis];
    tangent[axis] = NGP_TANGENTS ? args.tangents[index * kDims + axis] : 0.f;
  }
  return {args.grid, level, point, tangent};
}

// Calls visit(where in the table, weight) for the corners of one level of one point. `item` counts
// levels fastest, as the features do.
template <class Args, class Visit>
NGP_INLINE void for_each_corner(const Args& args, int64_t item, const Visit& visit) {
  const int level = int(item % args.grid.n_levels);
  const auto stencil = stencil_at(args, level, item / args.grid.n_levels);
  uint32_t entries[kCorners];
  Jet<float> weights[kCorners];
  stencil.locate(entries);
  stencil.weigh(weights);
  const int64_t start = args.grid.levels[level].start;
  NGP_UNROLL
  for (int corner = 0; corner < kCorners; ++corner)
    visit((start + entries[corner]) * kFeatures, wanted(weights[corner]));
}

NGP_KERNEL(GridEncodingForward, GridEncodingForward) {
  for_each_thread(args.n_points * args.grid.n_levels, [&](int64_t item) {
    Features sum = {};
    for_each_corner(args, item, [&](int64_t at, float weight) {
      const Features values = entry_at(args.grid, at);
      for (int k = 0; k < kFeatures; ++k) sum[k] += weight * values[k];
    });
    store(args.features + item * kFeatures, sum);
  });
}

// `d_table` must start at zero.
NGP_KERNEL(GridEncodingDTable, GridEncodingBackward) {
  constexpr int kAtOnce = NGP_ALIGNED ? kFeatures : 1;
  for_each_thread(args.n_points * args.grid.n_levels, [&](int64_t item) {
    const Features d_level = load<kFeatures>(args.d_features + item * kFeatures);
    for_each_corner(args, item, [&](int64_t at, float weight) {
      float terms[kFeatures];
      for (int k = 0; k < kFeatures; ++k) terms[k] = weight * d_level[k];
      for (int k = 0; k < kFeatures; k += kAtOnce) add<kAtOnce>(args.d_table + at + k, terms + k);
    });
  });
}

NGP_KERNEL(GridEncodingDPoints, GridEncodingBackward) {
  const GridEncoding& grid = args.grid;
  for_each_thread(args.n_points, [&](int64_t index) {
    float d_point[kDims] = {};
    for (int level = 0; level < grid.n_levels; ++level) {
      const auto stencil = stencil_at(args, level, index);
      const int64_t item = index * grid.n_levels + level, start = grid.levels[level].start;
      const Features d_level = load<kFeatures>(args.d_features + item * kFeatures);
      uint32_t entries[kCorners];
      stencil.locate(entries);
      Jet<float> corners[kCorners] = {};  // their features dotted with that gradient
      NGP_UNROLL
      for (int corner = 0; corner < kCorners; ++corner) {
        const Features values = entry_at(grid, (start + entries[corner]) * kFeatures);
        for (int k = 0; k < kFeatures; ++k) corners[corner].value += values[k] * d_level[k];
      }
      NGP_UNROLL
      for (int axis = 0; axis < kDims; ++axis)
        d_point[axis] += wanted(stencil.slope(axis, corners));
    }
    for (int axis = 0; axis < kDims; ++axis) args.d_points[index * kDims + axis] = d_point[axis];
  });
}

}  // namespace ngp
